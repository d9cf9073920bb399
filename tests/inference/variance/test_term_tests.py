"""Type II tests of terms, and the information criteria."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import beside, reference_model, simulated, two_by_two
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr


@pytest.mark.parametrize("name", ["birthwt", "ucb_admissions", "housing", "chile"])
def test_agrees_with_r(name):
    model, answers = reference_model(name)
    table = beside(model.mle().test_terms(), answers["term_tests"])
    for column in ("df", "statistic", "p_value"):
        assert_allclose(table[column], table[f"{column}_r"], rtol=1e-5)


def test_both_models_use_the_same_rows():
    frame = pd.concat([two_by_two(), pd.DataFrame({"x": np.nan, "y": [0] * 10})])
    assert pr.Model("y ~ x", frame).mle().test_terms().statistic[0] == pytest.approx(
        5.412, abs=5e-4
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_term_is_tested_without_the_interactions_that_contain_it(classes):
    frame = simulated(classes=classes)
    models = {
        "age": ("dose + region", "dose + region + age"),
        "dose": ("age * region", "age * region + dose"),
        "region": ("dose + age", "dose + age + region"),
        "age:region": ("dose + age + region", "dose + age * region"),
    }
    table = pr.Model("y ~ age * region + dose", frame).mle().test_terms().set_index("term")
    for term, formulas in models.items():
        small, large = (smf.mnlogit(f"y ~ {each}", frame).fit(disp=0) for each in formulas)
        assert table.df[term] == large.params.size - small.params.size
        assert table.statistic[term] == pytest.approx(2 * (large.llf - small.llf), rel=1e-6)


def test_the_only_term_of_a_model_without_an_intercept_is_tested_against_even_odds():
    table = pr.Model("y ~ 0 + x", two_by_two(exposed=(10, 40))).mle().test_terms()
    expected = 2 * (10 * np.log(0.25) + 30 * np.log(0.75) - 40 * np.log(0.5))
    assert table.statistic[0] == pytest.approx(expected)


def test_the_bic_counts_observations_and_not_rows():
    rows = two_by_two()
    counts = rows.value_counts().reset_index()
    for model in (pr.Model("y ~ x", rows), pr.Model("y ~ x", counts, weights="count")):
        assert model.mle().bic == pytest.approx(109.203, abs=5e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_criteria_agree_with_statsmodels(classes):
    frame = simulated(classes=classes)
    fit = pr.Model("y ~ age + region", frame).mle()
    expected = smf.mnlogit("y ~ age + region", frame).fit(disp=0)
    assert (fit.aic, fit.bic) == pytest.approx((expected.aic, expected.bic))
    assert dict(fit._describe().facts)["McFadden's R²"] == f"{expected.prsquared:.3f}"


def test_the_null_model_of_r_squared_keeps_the_offset():
    frame = simulated().assign(shift=lambda f: f.y + 3 * f["shift"])
    full, null = (smf.logit(f, frame, offset=frame["shift"]).fit(disp=0) for f in ("y~age", "y~1"))
    facts = dict(pr.Model("y ~ age", frame, offset="shift").mle()._describe().facts)
    assert facts["McFadden's R²"] == f"{1 - full.llf / null.llf:.3f}"


def test_a_sandwich_gives_wald_tests_and_says_so():
    frame = simulated()
    table = pr.Model("y ~ region + age", frame).mle(robust=True).test_terms()
    theirs = smf.logit("y ~ region + age", frame).fit(disp=0, cov_type="HC0")
    assert_allclose(table.statistic, theirs.wald_test_terms(scalar=True).statistic[1:], rtol=1e-5)
    assert table.test.str.contains("Wald").all()


def test_clusters_give_f_tests():
    frame = simulated().assign(site=np.arange(300) % 7)
    fit = pr.Model("y ~ region + age", frame).mle(cluster="site")
    region, age = fit.test_terms().itertuples()
    assert age.p_value == pytest.approx(fit.coefficients().p_value.iloc[-1])
    assert region.p_value == pytest.approx(stats.f.sf(region.statistic, 2, 6))


def test_a_type_ii_wald_test_does_not_depend_on_the_coding():
    frame = simulated()
    moved = frame.assign(age=frame.age - 70, region=frame.region.replace({"east": "west"}))
    first, second = (
        pr.Model("y ~ age * region", each).mle(robust=True).test_terms() for each in (frame, moved)
    )
    assert_allclose(first.statistic, second.statistic, rtol=1e-5)


def test_too_few_clusters_for_a_term_is_explained():
    with pytest.warns(pr.ProbregWarning, match="too few clusters: 2 for 4"):
        fit = pr.Model("y ~ region + age", simulated()).mle(cluster=np.arange(300) % 2)
    with pytest.warns(pr.ProbregWarning, match="no Wald test of 'region'"):
        assert fit.test_terms().p_value.isna().tolist() == [True, False]
