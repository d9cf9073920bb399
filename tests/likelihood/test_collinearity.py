"""Aliased terms are NaN and named, and everything else is as without them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import simulated
from numpy.testing import assert_allclose
from statsmodels.genmod.families import Binomial

import probreg as pr

NUMBERS = ["estimate", "std_error", "lower", "upper"]
EXTRAS = {
    "duplicate": lambda frame: frame.age,
    "constant": lambda frame: 7.0,
    "zero": lambda frame: 0.0,
    "combination": lambda frame: 2000 + 12 * frame.age - frame.smoker,
}
TABLES = {
    "wald": lambda model: model.mle().coefficients(),
    "profile": lambda model: model.mle().coefficients(interval="profile"),
    "robust": lambda model: model.mle(robust=True).coefficients(),
    "firth": lambda model: model.firth().coefficients(),
    "descent": lambda model: model.gradient_descent().coefficients(),
}


def aliased_fit(formula, frame, **keywords):
    with pytest.warns(pr.CollinearityWarning):
        return pr.Model(formula, frame).mle(**keywords)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("kind", TABLES)
def test_the_aliased_term_is_nan_and_the_rest_are_clean(classes, extra, kind):
    frame = simulated(classes=classes).assign(extra=EXTRAS[extra])
    with pytest.warns(pr.CollinearityWarning, match="'extra'") as caught:
        table = TABLES[kind](pr.Model("y ~ age + smoker + extra + dose", frame))
    assert len(caught) == 1
    clean = TABLES[kind](pr.Model("y ~ age + smoker + dose", frame))
    assert table[table.term == "extra"][NUMBERS].isna().all(axis=None)
    assert_allclose(table[table.term != "extra"][NUMBERS], clean[NUMBERS], rtol=1e-5)


def test_criteria_do_not_count_an_aliased_term():
    frame = simulated().assign(copy=lambda f: f.age)
    fit, expected = aliased_fit("y ~ age + copy", frame), smf.logit("y ~ age", frame).fit(disp=0)
    assert (fit.aic, fit.bic) == pytest.approx((expected.aic, expected.bic))


@pytest.mark.parametrize("robust", [False, True])
def test_a_term_that_another_can_replace_has_nothing_to_test(robust):
    frame = simulated().assign(north=lambda f: (f.region == "north") * 1.0)
    table = aliased_fit("y ~ region + north + age", frame, robust=robust).test_terms()
    frame["south"] = (frame.region == "south") * 1.0
    expected = pr.Model("y ~ south + north + age", frame).mle(robust=robust).test_terms()
    assert table.df.tolist() == [1, 0, 1]
    assert_allclose(table.statistic, expected.statistic * [1, np.nan, 1], rtol=1e-5)


def test_an_empty_cell_has_no_term_and_no_prediction():
    frame = simulated().query("not (region == 'south' and smoker == 1)")
    with pytest.warns(pr.CollinearityWarning, match=r"region\[T.south\]:smoker"):
        fit = pr.Model("y ~ region * smoker", frame).mle()
    assert fit.test_terms().df.tolist() == [2, 1, 1]
    cells = pd.DataFrame({"region": "south", "smoker": [0, 1]})
    with pytest.warns(pr.ProbregWarning, match="region='south', smoker=1"):
        predicted = fit.predict_proba(cells)[1]
    assert_allclose(predicted, [frame.y[frame.region == "south"].mean(), np.nan])


def test_powers_of_a_year_are_not_aliased():
    frame = simulated(1_000).assign(year=lambda f: 2000 + f.index % 21, t=lambda f: f.year - 2010)
    raw = pr.Model("y ~ year + I(year**2) + I(year**3)", frame).mle()
    centred = pr.Model("y ~ t + I(t**2) + I(t**3)", frame).mle()
    ours, expected = (fit.coefficients(interval="profile")[NUMBERS][3:] for fit in (raw, centred))
    assert_allclose(ours, expected, rtol=1e-5)
    assert raw.test_terms().statistic[2] == pytest.approx(centred.test_terms().statistic[2], 1e-5)


def test_a_model_whose_only_term_is_aliased_still_fits():
    frame = simulated().assign(nothing=0.0)
    with pytest.warns(pr.CollinearityWarning):
        fits = [getattr(pr.Model("y ~ 0 + nothing", frame), name)() for name in ("mle", "firth")]
    assert [fit.loglik for fit in fits] == pytest.approx([300 * np.log(0.5)] * 2)


def people():
    frame = simulated(600).assign(id=lambda f: f.index % 12 + 1)
    return frame.assign(gender=np.where(frame.id % 3, "f", "m"), ward=frame.id % 4)


@pytest.mark.parametrize("method", ["mle", "firth", "gradient_descent"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("terms", ["gender + C(id)", "C(id) + gender", "C(ward) + gender + C(id)"])
def test_a_term_that_adds_nothing_is_the_one_aliased(method, sign, terms):
    frame = people().assign(id=lambda f: sign * f.id)
    with pytest.warns(pr.CollinearityWarning, match=r"'gender\[T.m\]'"):
        fit = getattr(pr.Model(f"y ~ {terms} + age", frame), method)()
    table = fit.coefficients().set_index("term")[NUMBERS]
    clean = getattr(pr.Model("y ~ C(id) + age", frame), method)().coefficients().set_index("term")
    assert_allclose(table.loc[clean.index], clean[NUMBERS], rtol=1e-4, atol=1e-5)
    assert table.drop(clean.index).isna().all(axis=None)


def test_the_choice_holds_beside_nearly_collinear_columns():
    frame = people().assign(year=lambda f: 2000 + f.index % 23, t=lambda f: f.year - 2010)
    table = aliased_fit("y ~ gender + year + I(year**2) + I(year**3) + C(id)", frame).coefficients()
    expected = smf.logit("y ~ C(id) + t + I(t**2) + I(t**3)", frame).fit(disp=0).params
    assert table.term[table.estimate.isna()].tolist() == ["gender[T.m]"]
    assert_allclose(table.estimate[table.term.str.contains("id")], expected[1:12], rtol=1e-5)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("baseline", range(4))
@pytest.mark.parametrize("formula", ["y ~ C(a) + C(b) + age", "y ~ age + C(b) + C(a)"])
def test_a_coefficient_is_printed_only_if_the_rows_determine_it(kind, baseline, formula):
    frame = simulated(400).assign(a=lambda f: f.index % 4)
    # Two separate studies: levels 0 and 1 of each factor never meet levels 2 and 3 of the other.
    frame["b"] = (frame.a // 2 * 2 + frame.index // 4 % 2 + baseline) % 4
    with pytest.warns(pr.CollinearityWarning, match="arbitrary") as caught:
        table = TABLES[kind](pr.Model(formula, frame)).set_index("term")
    peer = smf.glm(formula, frame, family=Binomial())
    estimable = np.isclose((np.linalg.pinv(peer.exog) @ peer.exog).diagonal(), 1)
    table = table.loc[peer.exog_names]
    assert table[estimable][NUMBERS].notna().all(axis=None)
    assert table[~estimable].drop(columns="outcome").isna().all(axis=None)
    assert all(repr(term) in str(caught[0].message) for term in table.index[~estimable])
    if kind != "firth":
        assert_allclose(table.estimate[estimable], peer.fit().params[estimable], rtol=1e-5)


def test_an_interaction_does_not_stand_in_for_its_main_effect():
    frame = simulated().query("not (region == 'east' and smoker == 1)")
    table = aliased_fit("y ~ smoker * region", frame).coefficients()
    assert table.estimate.isna().tolist() == table.term.str.contains("smoker").tolist()


@pytest.mark.parametrize("code", [1e8, 1e12])
def test_a_shared_outlier_neither_makes_nor_hides_an_alias(code):
    frame = simulated()
    frame.loc[[5, 6], ["age", "dose"]], frame.loc[[5, 6], "y"] = code, [0, 1]
    frame["total"] = frame.age + 0.3 * frame.smoker
    table = aliased_fit("y ~ age + dose + smoker + total", frame).coefficients()
    assert table.term[table.estimate.isna()].tolist() == ["total"]
    # The two rows force the slopes to cancel, and then say nothing more.
    rest = smf.logit("y ~ I(dose - age) + smoker", frame.drop([5, 6])).fit(disp=0)
    assert_allclose(table.estimate[2:4], rest.params[1:], rtol=1e-3)
    assert_allclose(table.std_error[2:4], rest.bse[1:], rtol=1e-3)


def test_a_model_with_arbitrary_coefficients_is_validated():
    frame = simulated().query("not (region == 'east' and smoker == 1)")
    assert pr.Model("y ~ smoker * region", frame).validate().passed
