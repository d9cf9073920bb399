import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import simulated, two_by_two
from rich.cells import cell_len
from scipy import sparse, stats

import probreg as pr
from probreg.report import text


def words(printed):
    return " ".join(str(printed).split())


def row(printed, term):
    return next(line for line in str(printed).splitlines() if line.startswith(term + " "))


@pytest.mark.parametrize("level", [0.95, 0.8])
def test_the_printed_ratio_is_woolfs(level):
    margin = stats.norm.ppf((1 + level) / 2) * np.sqrt(1 / 10 + 1 / 30 + 1 / 20 + 1 / 20)
    summary = pr.Model("y ~ x", two_by_two()).mle().summary(level)
    assert f"3.00 ({3 / np.exp(margin):.2f}, {3 * np.exp(margin):.2f})" in row(summary, "x")
    assert f"{level:.0%} Wald intervals" in summary


def test_a_summary_describes_itself():
    data = simulated(200).assign(y=lambda d: d.y.map({0: "no", 1: "yes"}))
    data.loc[:2, "age"] = np.nan
    fit = pr.Model("y ~ age + region", data, weights="count", offset="shift", reference="yes").map()
    counts = data.dropna().groupby("y")["count"].sum()
    printed = words(fit)
    assert f"no (the event, n={counts['no']}) against yes (the reference" in printed
    assert f"197 used ({counts.sum()} observations), 3 dropped" in printed
    for phrase in ("column count", "column shift", "region = east", "sd 2.5", "95% Laplace"):
        assert phrase in printed
    assert repr(fit.summary()) == str(fit.summary()) == str(fit)
    assert "<table>" in fit.summary()._repr_html_()


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((1.52, 1.081, 2.139), "1.52 (1.08, 2.14)"),
        ((1.003, 1.001, 1.005), "1.0030 (1.0010, 1.0050)"),
        ((3.1, 1.003, 7.0), "3.10 (1.003, 7.00)"),
        ((0.5, 0.25, 0.9996), "0.50 (0.25, 0.9996)"),
        ((2e-9, 1e-12, 3e5), "2.0e-9 (1.0e-12, 3.0e5)"),
        ((np.inf, 3.61, np.inf), "inf (3.61, inf)"),
        ((0.0, 0.0, 0.04), "0 (0, 0.040)"),
        ((np.nan, np.nan, np.nan), "NaN"),
        ((1.003, np.nan, np.nan), "1.0030"),
    ],
)
def test_ratios_keep_the_digits_that_matter(interval, expected):
    assert text.ratios([interval]) == [expected]


def test_only_a_contrast_of_contrasts_is_marked_as_an_interaction():
    data = simulated()
    crossed = pr.Model("y ~ smoker * age", data).mle()
    assert "†" in row(crossed, "smoker:age")
    assert "†" not in row(crossed, "age")
    assert "ratio of odds ratios" in words(crossed)
    assert "†" not in str(pr.Model("y ~ region + region:age", data).mle())
    assert "‡" in row(pr.Model("y ~ 0 + region", data).mle(), "region[east]")


@pytest.mark.parametrize("curve", ["bs(age, df=4)", "poly(age, 2)", "age + I(age**2)"])
def test_curves_have_a_note_and_no_odds_ratios(curve):
    fit = pr.Model(f"y ~ {curve} + smoker", simulated()).mle()
    for term in fit.terms[1:]:
        assert (", " in row(fit, term).removeprefix(term)) == (term == "smoker")
        assert (f"\n{term}  " in str(pr.compare(fit))) == (term == "smoker")
    assert "spline or polynomial (age)" in words(fit)
    assert list(fit.odds_ratios().term) == list(pr.compare(fit).table.term) == ["smoker"]


def in_awkward_units():
    """Income has an interquartile range near 80,000, and molarity one near 0.00001."""
    return simulated().assign(income=lambda d: 1e5 * d.dose, molarity=lambda d: 2e-5 * d["shift"])


@pytest.mark.parametrize(
    ("label", "step"),
    [
        ("age", 1),
        ("income, per 100,000", 1e5),
        ("molarity, per 0.00001", 1e-5),
        ("income:smoker, per 100,000 of income †", 1e5),
        ("income:molarity, per 100,000 of income and 0.00001 of molarity †", 1),
        ("income:region[T.north], per 100,000 †", 1e5),
    ],
)
def test_an_awkward_unit_is_shown_per_a_round_amount(label, step):
    data, formula = in_awkward_units(), "y ~ age + income * (smoker + molarity + region)"
    rescaled = data.assign(income=data.income / 1e5, molarity=data.molarity / 1e-5)
    expected, term = smf.logit(formula, rescaled).fit(disp=0), label.split(",")[0]
    fit = pr.Model(formula, data).mle()
    line = next(
        line for line in fit.to_markdown().splitlines() if f"| {label} |" in line.replace("\\", "")
    )
    shown = [float(n) for n in re.findall(r"-?[\d.]+", "|".join(line.split("|")[2:5]))]
    ratios = np.exp([expected.params[term], *expected.conf_int().loc[term]])
    np.testing.assert_allclose(shown[:2], [expected.params[term], expected.bse[term]], rtol=0.005)
    np.testing.assert_allclose(shown[2:], ratios, atol=0.005, rtol=0.005)
    per_unit = fit.coefficients().set_index("term").estimate[term]
    assert per_unit * step == pytest.approx(expected.params[term])


def test_three_fits_of_an_awkward_unit_stay_side_by_side():
    comparison = pr.Model("y ~ age + income", in_awkward_units()).compare(seed=1)
    assert row(comparison, "income, per 100,000").count("(") == 3
    assert "income, per 100,000" in comparison.to_latex()
    assert "income, per 100,000" in comparison.to_html()
    assert comparison.table.query("term == 'income'").odds_ratio.between(0.9999, 1.0001).all()


@pytest.mark.parametrize("formula", ["y ~ 0 + region + age", "y ~ C(site) + age"])
def test_age_stays_per_year_in_any_design(formula):
    fit = pr.Model(formula, simulated(1000).assign(site=np.arange(1000) % 80)).map()
    assert ", per " not in str(fit)


def test_a_jump_is_not_a_curve():
    assert "spline" not in str(pr.Model("y ~ age + I(age > 50)", simulated()).mle())


def test_long_and_wide_labels_fit_80_columns_whole():
    names = ["systolic_blood_pressure_at_the_second_follow_up_visit", "年齢" * 12, "z" * 200]
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=names)
    model = pr.Model.from_arrays(x, simulated(classes=3).y)
    for printed in (model.mle(), pr.compare(*[model.mle(), model.map(), model.firth()] * 2)):
        assert max(map(cell_len, str(printed).splitlines())) <= 80
        assert names[0] in str(printed)


def test_a_wide_model_prints_its_first_terms_and_exports_them_all():
    rng = np.random.default_rng(0)
    x = sparse.random_array((200, 200), density=0.05, rng=rng, format="csr")
    fit = pr.Model.from_arrays(x, rng.integers(0, 2, 200)).map()
    assert len(str(fit).splitlines()) < 200
    assert "51 more terms" in words(fit)
    assert "| x199 |" in fit.to_markdown()


def test_a_bad_level_is_refused():
    with pytest.raises(pr.DataError, match="between 0 and 1"):
        pr.Model("y ~ x", two_by_two()).mle().summary(95)


def test_printing_loads_neither_matplotlib_nor_pymc():
    script = (
        "import sys, probreg as pr\n"
        "model = pr.Model.from_arrays([[0], [1], [0], [1], [1]], [0, 0, 1, 1, 1])\n"
        "print(model.mle(), pr.compare(model.mle(), model.map()))\n"
        "assert not {'matplotlib', 'pymc', 'arviz'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_scores_with_sampling_weights_are_shares_and_say_so():
    data = two_by_two(exposed=(30, 40)).assign(w=lambda d: 1 + 2.5 * d.y)
    scores = pr.Model("y ~ x", data, sampling_weights="w").mle().evaluate()
    assert "weighted by the sampling weights" in words(scores)
    # Weighted, events are the majority in both groups: 140 of 180 in all.
    assert f"0 0.0% {40 / 180:.1%} 1 0.0% {140 / 180:.1%}" in words(scores)


def test_a_summary_names_the_columns_that_cost_rows():
    data = simulated()
    data.loc[:1, "age"], data.loc[1:4, "dose"] = np.nan, np.nan
    printed = words(pr.Model("y ~ age + dose + smoker", data).mle())
    assert "295 used, 5 dropped for a missing value in dose (4), age (2)" in printed
