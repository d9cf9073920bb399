"""The paper table in Word, LaTeX, HTML, a plot, the report and the command line."""

import shutil
import subprocess
import sys

import docx
import matplotlib.pyplot as plt
import numpy as np
import pytest
from bs4 import BeautifulSoup
from cases import simulated, two_by_two

import probreg as pr
from probreg.cli import main

AWKWARD = r"<b>50% & $x_1^{2$</b> | \input{a} *=1+1"


@pytest.fixture(scope="module")
def table():
    labels = {"x": AWKWARD, ("x", 1): AWKWARD + "\x00", "y": AWKWARD}
    return pr.Model("y ~ x", two_by_two()).mle().paper_table(crude=True, labels=labels)


def test_word_and_html_hold_the_same_text(table, tmp_path):
    table.to_docx(tmp_path / "table.docx")
    file, page = (
        docx.Document(tmp_path / "table.docx"),
        BeautifulSoup(table.to_html(), "html.parser"),
    )
    in_word = [[" ".join(cell.text.split()) for cell in row.cells] for row in file.tables[0].rows]
    assert in_word == [[cell.text.strip() for cell in row] for row in page.select("tr")]
    # The log of the cross-product ratio, 3, has a variance of 1/10 + 1/30 + 1/20 + 1/20.
    assert in_word[3] == [AWKWARD, "20/40 (50.0)", *["3.00 (1.16, 7.73)", ""] * 2]
    assert in_word[1][0] == AWKWARD and AWKWARD in file.paragraphs[0].text and not page.select("b")


def test_word_refusals(table, tmp_path, monkeypatch):
    with pytest.raises(pr.DataError, match="table.docx"):
        table.to_docx(tmp_path / "table.pdf")
    monkeypatch.setitem(sys.modules, "docx", None)
    monkeypatch.delitem(sys.modules, "probreg.report.tables.word")
    with pytest.raises(pr.MissingExtraError, match="'word' extra"):
        table.to_docx(tmp_path / "table.docx")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_fits_the_page(table, tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{table.to_latex()}\\end{{document}}", "utf-8")
    run = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0 and b"Overfull" not in run.stdout


def test_the_plot_has_the_numbers_beside_their_marks(table):
    figure = table.plot()
    figure.canvas.draw()
    assert [each.get_text() for each in figure.texts].count("3.00 (1.16, 7.73)") == 2
    limits = 3 * np.exp(np.array([-1, 1]) * 1.959964 * np.sqrt(1 / 10 + 1 / 30 + 2 / 20))
    assert sum(np.allclose(line.get_xdata(), limits) for line in figure.axes[0].lines) == 2
    plt.close(figure)


def test_the_report_opens_with_it(tmp_path):
    fit = pr.Model("y ~ age + region", simulated()).mle()
    fit.report(tmp_path / "report.html", crude=True, labels={"age": "Years"}, per={"age": 5})
    first = BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser").table.text
    assert "Years, per 5" in first and "Crude OR" in first and "[T." not in first


def test_the_command_line_writes_it(tmp_path, capsys):
    simulated().to_csv(tmp_path / "rows.csv", index=False)
    command = ["compare", str(tmp_path / "rows.csv"), "y ~ age + smoker", "--seed", "1", "--table"]
    options = ["--crude", "--per", "age=10", "--label", "age=Age"]
    assert main([*command, str(tmp_path / "t.docx"), *options]) == 0
    assert docx.Document(tmp_path / "t.docx").tables[0].cell(1, 0).text == "Age, per 10"
    assert main([*command, str(tmp_path / "t.pdf")]) == 1
    assert "must end in .docx" in capsys.readouterr().err


def test_a_wide_table_is_never_split_between_a_ratio_and_its_p_value():
    fit = pr.Model("y ~ smoker * region + dose", simulated(rows=3000)).mle()
    lines = str(fit.paper_table(crude=True, level=0.9999999)).splitlines()
    headers = [line for line in lines if line.startswith("Variable")]
    assert len(headers) == 2
    assert all(line.split()[-2:] == ["CI)", "p"] for line in headers)
