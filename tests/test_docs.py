"""Runs the manual's examples. `python tests/test_docs.py` rewrites the output shown under them."""

import contextlib
import io
import re
import tempfile
import warnings
from pathlib import Path

import matplotlib
import pytest

import probreg as pr

TOP = Path(__file__).resolve().parents[1]
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
PAGES = [
    page
    for page in [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]
    if EXAMPLE.search(page.read_text(encoding="utf-8"))
]


def with_fresh_output(text):
    """The page, with what each example prints now. A page's examples share their variables."""
    matplotlib.use("agg")
    variables = {}

    def run(example):
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed), warnings.catch_warnings():
            warnings.simplefilter("ignore", pr.SeparationWarning)
            exec(example[1], variables)
        output = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return f"```python\n{example[1]}```" + (f"\n\n```text\n{output}```" if output else "")

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return EXAMPLE.sub(run, text)


def words(text):
    """Draws differ from one platform to the next, so the numbers are other tests' business."""
    return re.findall(r"[A-Za-z]{2,}", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_the_page_shows(page):
    text = page.read_text(encoding="utf-8")
    assert words(with_fresh_output(text)) == words(text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_fresh_output(page.read_text(encoding="utf-8")), encoding="utf-8")
