"""The command gives the library's answers, and one clear line when it cannot."""

import io
import os
import subprocess
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import simulated, two_by_two

import probreg as pr
from probreg.cli import main

DATA = simulated(120, 3).round(2)
FORMULA = "y ~ age + region"


@pytest.fixture(autouse=True)
def in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)


@pytest.fixture
def run(capsys):
    def run(*arguments, formula=FORMULA):
        status = main(["compare", "data.csv", formula, "--seed", "1", *arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def no_sampling(monkeypatch):
    """For tests of input and output, the comparison is of the MLE alone."""
    monkeypatch.setattr(pr.Model, "compare", lambda self, *_, **__: pr.compare(self.mle()))


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_the_prior_sd_can_be_learned(run):
    assert run("--prior-sd", "learn", "--save", "fit")[0] == 0
    expected = pr.Model(FORMULA, DATA).map(pr.ScaledNormal("learn"))
    np.testing.assert_allclose(pr.load("fit")["map"].slope_sd(), expected.slope_sd(), rtol=1e-6)


def test_a_prior_sd_that_is_neither_a_number_nor_learn_is_refused(run, capsys):
    with pytest.raises(SystemExit):
        run("--prior-sd", "wide")
    assert "give a number or learn, not 'wide'" in capsys.readouterr().err


def test_every_option_reaches_the_model_and_the_files(run):
    options = "--reference 2 --weights count --prior-sd 0.7 --save fit --report out.html"
    status, out, err = run(*options.split())
    model = pr.Model(FORMULA, DATA, reference=2, weights="count")
    expected = model.compare(pr.ScaledNormal(0.7), seed=1)
    assert (status, out, err) == (0, f"{expected}\n", "")
    assert str(pr.load("fit", DATA)) == str(expected)
    assert "region[T.north]" in Path("out.html").read_text("utf-8")


def test_a_grouped_formula_keeps_its_labels_out_of_files_unless_asked(run, no_sampling):
    data, formula = DATA.assign(ward=[f"W{row % 10}" for row in range(120)]), "y ~ age + (1 | ward)"
    data.to_csv("data.csv", index=False)
    with warnings.catch_warnings(action="ignore"):
        expected = pr.compare(pr.Model(formula, data).mle())
    assert run("--save", "fit", formula=formula)[:2] == (0, f"{expected}\n")
    with pytest.raises(pr.DataError, match="saved without its groups"):
        pr.load("fit")["mle"].group_effects()
    assert run("--save", "fit", "--report", "out.html", "--group-effects", formula=formula)[0] == 0
    assert set(pr.load("fit")["mle"].group_effects().level) == set(data.ward)
    assert "<h2>Group effects" in Path("out.html").read_text("utf-8")
    assert "is for --report and --save" in run("--group-effects", formula=formula)[2]


OUTCOMES = DATA.assign(
    grade=DATA.y.map({0: "mild", 1: "not so bad", 2: "grave"}),
    signed=DATA.y - 1.0,
    total=DATA.y + DATA["count"],
    stratum=np.arange(120) // 4,
)
GRADES = ["mild", "not so bad", "grave"]


@pytest.mark.parametrize(
    ("outcome", "arguments", "options"),
    [
        ("y", ["--trials", "total"], {"trials": "total"}),
        ("y", ["--ordinal"], {"ordinal": True}),
        ("signed", ["--ordinal", "1", "0", "-1"], {"ordinal": [1, 0, -1]}),
        ("grade", ["--ordinal", *GRADES], {"ordinal": GRADES}),
        ("grade", ["--ordinal", ", ".join(GRADES)], {"ordinal": GRADES}),
        ("smoker", ["--sets", "stratum"], {"sets": "stratum"}),
    ],
)
def test_kinds_of_outcome(run, no_sampling, outcome, arguments, options):
    OUTCOMES.to_csv("data.csv", index=False)
    expected = pr.compare(pr.Model(f"{outcome} ~ age", OUTCOMES, **options).mle())
    assert run(*arguments, formula=f"{outcome} ~ age") == (0, f"{expected}\n", "")


@pytest.mark.parametrize(
    ("formula", "arguments", "advice"),
    [
        ("grade ~ age", "--ordinal", "as --ordinal LOW ... HIGH,"),
        (
            "grade ~ age",
            "--ordinal mild grave sets=",
            "--ordinal does not list: it has 'mild', 'grave', 'sets='",
        ),
        ("y ~ each_cut(age)", "", "Pass --ordinal too"),
        ("y ~ age", "--ordinal --sets stratum", "--ordinal and --sets are different"),
        ("y ~ age", "--ordinal --reference 1", "in reverse in --ordinal."),
        ("total ~ age", "--trials count", "--trials is the total"),
        ("dose ~ age", "", "the totals as --trials."),
    ],
)
def test_advice_names_options(run, formula, arguments, advice):
    OUTCOMES.to_csv("data.csv", index=False)
    status, out, err = run(*arguments.split(), formula=formula)
    assert (status, out) == (1, "")
    assert advice in err


def test_other_libraries_notices_are_not_shown(run, monkeypatch):
    def compare(self, *_, **__):
        warnings.warn("a refactor is coming", FutureWarning, stacklevel=1)
        return pr.compare(self.mle())

    monkeypatch.setattr(pr.Model, "compare", compare)
    status, _, err = run()
    assert (status, err) == (0, "")


def test_csv_has_the_odds_ratio_of_a_table_and_a_boolean_reference(run, no_sampling):
    two_by_two().astype({"y": bool}).to_csv("data.csv", index=False)
    _, out, _ = run("--format", "csv", "--reference", "TRUE", formula="y ~ x")
    table = pd.read_csv(io.StringIO(out))
    assert list(table) == ["method", "outcome", "term", "odds_ratio", "lower", "upper"]
    assert table.odds_ratio.item() == pytest.approx((10 / 30) / (20 / 20))


@pytest.mark.parametrize("form", ["markdown", "latex"])
def test_the_other_formats(run, no_sampling, form):
    expected = getattr(pr.compare(pr.Model(FORMULA, DATA).mle()), f"to_{form}")()
    assert run("--format", form)[1].strip() == expected.strip()


def test_labels_stay_text_in_a_spreadsheet(run, no_sampling):
    labels = DATA.y.map({0: "a", 1: "=1+1", 2: "@home"})
    DATA.assign(y=labels).rename(columns={"age": "-age"}).to_csv("data.csv", index=False)
    out = run("--format", "csv", "--reference", "a", formula="y ~ `-age`")[1]
    table = pd.read_csv(io.StringIO(out))
    assert (set(table.outcome), set(table.term)) == ({"'=1+1", "'@home"}, {"'-age"})


def test_only_a_column_in_use_can_be_ambiguous(run, no_sampling):
    expected = run()
    ambiguous = DATA.assign(cost=["(1)", "2"] * 60)
    ambiguous.to_csv("data.csv", index=False)
    assert run() == expected
    for formula in ("y ~ np.abs(cost)", "y ~ ."):
        assert "'(1)' in column 'cost'" in run(formula=formula)[2]


def test_a_bad_row_is_named_by_its_line(run, no_sampling):
    Path("data.csv").write_text('Title\n\ny,x,note\n0,1,"a\nb"\n1,inf,c\n1,2,d\n')
    assert "in row 6" in run(formula="y ~ x")[2]


def test_a_stata_file_gives_the_odds_ratio_of_its_table(no_sampling, capsys):
    labels = {"y": {0: "well", 1: "ill"}}
    two_by_two().to_stata("data.dta", value_labels=labels)
    assert main(["compare", "data.dta", "y ~ x", "--format", "csv"]) == 0
    row = pd.read_csv(io.StringIO(capsys.readouterr().out)).iloc[0]
    assert (row.outcome, row.odds_ratio) == ("ill", pytest.approx((20 / 20) / (10 / 30)))


def test_a_warning_is_a_plain_sentence_on_standard_error(run, no_sampling):
    two_by_two(unexposed=(0, 40)).to_csv("data.csv", index=False)
    status, out, err = run("--format", "csv", formula="y ~ x")
    assert status == 0
    assert pd.read_csv(io.StringIO(out)).odds_ratio.item() == np.inf
    assert err.startswith("probreg: warning: Separation") and err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "formula", "cause"),
    [
        ("", "y ~ agee", "Did you mean 'age'"),
        ("", "y ~ (", "cannot be read"),
        ("--reference 7", FORMULA, "no outcome label '7'"),
        ("--weights dose", FORMULA, "whole counts"),
        ("--prior-sd 0", FORMULA, "must be positive"),
        ("--seed -1", FORMULA, "--seed must be"),
        ("--encoding nil", FORMULA, "unknown encoding"),
        ("--save absent/fit", FORMULA, "--save absent.fit cannot be written"),
        ("--report .", FORMULA, "is a folder"),
        ("--report ./data.csv", FORMULA, "overwrite the data"),
        ("--save link.csv", FORMULA, "overwrite the data"),
        ("--save a --report a", FORMULA, "both name a"),
        ("--save a", "y ~ np.sinc(age)", "np.sinc"),
    ],
)
def test_bad_input_gets_one_line_before_any_fit(run, monkeypatch, arguments, formula, cause):
    monkeypatch.delattr(pr.Model, "compare")
    os.link("data.csv", "link.csv")
    status, out, err = run(*arguments.split(), formula=formula)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert pd.Series([err]).str.contains(f"^probreg: error: .*{cause}").item()
    assert sorted(os.listdir()) == ["data.csv", "link.csv"]


def test_an_interrupt_is_quiet(run, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(pr.Model, "compare", interrupted)
    assert run() == (130, "", "")


def test_a_closed_pipe_is_quiet(run, no_sampling, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert run("--save", "fit") == (141, "", "")
    assert list(pr.load("fit")) == ["mle"]


@pytest.mark.parametrize(("form", "written"), [("table", rb"\u5317"), ("csv", "北".encode())])
def test_an_ascii_console_takes_any_label(run, no_sampling, monkeypatch, form, written):
    DATA.replace("north", "北").to_csv("data.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert run("--format", form)[0] == 0
    assert written in sys.stdout.buffer.getvalue()


def test_the_demo_gets_its_plot_and_a_bad_path_is_found_first(monkeypatch):
    plots = []
    monkeypatch.setattr("probreg.demo.run_demo", lambda plot: plots.append(plot))
    statuses = [main(["demo", *more]) for more in ([], ["--plot", "a.png"], ["--plot", "b/a.png"])]
    assert (statuses, plots) == ([0, 0, 1], [None, Path("a.png")])


def test_a_run_loads_only_what_it_uses():
    done = python(
        "import atexit, runpy, sys; atexit.register(lambda: print(*sys.modules));"
        f"sys.argv[1:] = ['compare', 'data.csv', {FORMULA!r}];"
        "runpy.run_module('probreg', run_name='__main__')"
    )
    loaded = set(done.stdout.splitlines()[-1].split())
    assert done.returncode == 0 and "pymc" in loaded
    assert not loaded & {"arviz", "bs4", "matplotlib", "numba", "scipy.stats", "statsmodels"}
    assert not loaded & {"probreg.fits.grouped", "probreg.fits.paper", "probreg.storage.archive"}


def test_help_loads_no_numerical_library():
    done = python(
        "import atexit, runpy, sys; sys.argv[1:] = ['compare', '--help'];"
        "atexit.register(lambda: print('numpy' in sys.modules));"
        "runpy.run_module('probreg', run_name='__main__')"
    )
    assert done.returncode == 0 and "--prior-sd" in done.stdout and done.stdout.endswith("False\n")


def test_a_star_import_loads_no_sampler_or_plots():
    done = python(
        "import sys; from probreg import *;"
        "print(sorted({'pymc', 'arviz', 'matplotlib', 'sklearn'} & set(sys.modules)))"
    )
    assert done.stdout == "[]\n", done.stderr


def test_the_package_lists_its_names_and_its_version():
    assert set(dir(pr)) == {*pr.__all__, "SplitHamiltonian", "__version__"}
    assert all(getattr(pr, name).__name__ == name for name in dir(pr) if name != "__version__")
    assert pr.__version__ == version("probreg")
    with pytest.raises(AttributeError, match="Modle"):
        _ = pr.Modle
