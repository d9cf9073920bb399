import re
import shutil
import subprocess
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cases import two_by_two
from markdown_it import MarkdownIt

import probreg as pr

TERMS = [
    "$a_b$ 5% & #1",
    "<script>alert(1)</script>",
    "a|b\nc",
    "[é] β≥2",
    "*x* `y` \\z{}~^",
    "_u_",
]
OUTCOMES = ["$5 to $10", "<b>high</b>", "_low"]


class Parsed(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def comparison():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(300, len(TERMS))), columns=TERMS)
    model = pr.Model.from_arrays(x, rng.choice(OUTCOMES, 300))
    return pr.compare(model.mle(), **{"<i>100% & $": model.map()})


def assert_labels_are_text(source):
    parsed = Parsed(source)
    assert not parsed.tags & {"script", "b", "i", "em", "code", "a"}
    assert {term.replace("\n", " ") for term in TERMS} <= set(parsed.texts)
    assert "<b>high</b> vs $5 to $10" in parsed.texts


def test_labels_stay_text_in_html_and_markdown(comparison):
    for result in (comparison, comparison["mle"]):
        assert_labels_are_text(result.to_html())
        assert_labels_are_text(result._repr_html_())
        assert_labels_are_text(
            MarkdownIt("commonmark").enable("table").render(result.to_markdown())
        )


def test_latex_escapes_labels_and_keeps_its_columns(comparison):
    source = comparison.to_latex()
    assert r"\$a\_b\$ 5\% \& \#1 &" in source
    body = source[source.index(r"\midrule") : source.index(r"\bottomrule")].splitlines()[1:]
    rows = [line for line in body if r"\multicolumn" not in line]
    assert [len(re.findall(r"(?<!\\)&", line)) for line in rows] == [2] * 2 * len(TERMS)


def test_latex_keeps_three_fits_with_long_numbers_side_by_side():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1))
    fit = pr.Model.from_arrays(x / 4.5, x[:, 0] + rng.logistic(size=300) < 0).mle()
    source = pr.compare(fit, fit, fit).to_latex()
    assert len(re.search(r"x0 & (.*?) &", source)[1]) >= 22
    assert source.count(r"\begin{table}") == 1


needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="it is not installed")


def compiled(tables, folder):
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}"
    (folder / "t.tex").write_text(document + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "t.tex"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout


@needs_pdflatex
def test_latex_compiles_and_long_tables_stay_on_the_page(comparison, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(600, 30))).add_prefix("a_rather_long_name_for_predictor_")
    model = pr.Model.from_arrays(x, rng.integers(0, 4, 600))
    tables = comparison.to_latex() + pr.compare(*[model.mle()] * 5).to_latex()
    log = compiled(tables, tmp_path)
    assert b"Overfull" not in log
    assert b"too large" not in log


@needs_pdflatex
def test_latin_greek_and_cyrillic_labels_compile(tmp_path):
    letters = "".join(map(chr, [*range(0xA1, 0x250), *range(0x384, 0x500), 0x1EC7]))
    names = ["Śląskie", *(letters[at : at + 8] for at in range(0, len(letters), 8))]
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(600, len(names))), columns=names)
    source = pr.Model.from_arrays(x, rng.choice(["нет", "ναι"], 600)).map().to_latex()
    assert "Śląskie &" in source
    compiled(source, tmp_path)
    assert "Missing character" not in (tmp_path / "t.log").read_text("latin-1")


def test_the_report_is_one_file_with_every_part(comparison, tmp_path):
    open_before = plt.get_fignums()
    comparison.report(tmp_path / "report.html")
    source = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert_labels_are_text(source)
    parsed = Parsed(source)
    assert {"Results", "Forest plot", "Diagnostics", "Methods"} <= set(parsed.texts)
    assert [link[:22] for link in parsed.links] == ["data:image/png;base64,"] * 3
    assert "using 300 observations" in source
    assert plt.get_fignums() == open_before


def test_a_formula_in_markdown_has_no_backslash():
    assert "y ~ x" in pr.Model("y ~ x", two_by_two()).mle().to_markdown()


@pytest.mark.parametrize("name", ["x.docx", "x.pdf", "x.md"])
def test_a_report_is_only_written_as_html(comparison, tmp_path, name):
    with pytest.raises(pr.DataError, match=r"HTML file.*'x\.html'"):
        comparison.report(tmp_path / name)
    assert not list(tmp_path.iterdir())


def verdicts(result, path):
    result.report(path / "report.html")
    return dict(
        re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", (path / "report.html").read_text("utf-8"))
    )


def test_a_report_lists_each_check_of_an_mle(tmp_path):
    with pytest.warns(pr.SeparationWarning):
        found = verdicts(pr.Model("y ~ x", two_by_two((10, 20), (8, 8))).mle(), tmp_path)
    assert found["Separation"].startswith("Warning")
    assert found["Collinearity"].startswith("Passed")
    assert found["Convergence"].startswith("Passed")


def test_a_report_flags_a_prior_that_matters_and_says_what_it_could_not_check(tmp_path):
    fit = pr.Model("y ~ x", two_by_two()).posterior(pr.Normal(-1, 0.3), seed=1)
    found = verdicts(fit, tmp_path)
    assert re.match(r"Warning.*coefficients: .*x", found["Prior sensitivity"])
    assert found["Convergence (R-hat and ESS)"].startswith("Passed")
    assert found["LOO&#x27;s Pareto k"].startswith("Passed")
    fit.save(tmp_path / "fit")
    found = verdicts(pr.load(tmp_path / "fit"), tmp_path)
    assert found["Prior sensitivity"].startswith("Not checked: a saved fit has no training rows")
