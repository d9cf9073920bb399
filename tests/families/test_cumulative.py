"""The cumulative family's formulas, and the fits that follow from them."""

import numpy as np
import ordered
import pandas as pd
import pytest
from brute_force import slope
from cases import beside, design_case
from numpy.testing import assert_allclose
from ordered import design_of, flat, graded
from scipy import special, stats

import probreg as pr
from probreg.families import Cumulative, Family

LIKERT = ["strongly disagree", "disagree", "neutral", "agree", "strongly agree"]


def fitted(formula, frame, method="mle", ordinal=True, **options):
    return getattr(pr.Model(formula, frame, ordinal=ordinal, **options), method)()


def whole(curvature, size):
    matrix = np.zeros((size, size))
    matrix[curvature.j, curvature.k] = matrix[curvature.k, curvature.j] = curvature.values[:, 0]
    return matrix


@pytest.mark.parametrize("label", range(4))
def test_derivatives_match_finite_differences(label):
    logits, root = np.array([1.3, 0.2, -0.4]), np.random.default_rng(0).normal(size=(3, 3))
    covariance = root @ root.T

    def at(values):
        return Cumulative(values[:, None], Cumulative.encode(np.array([label]), 4).astype(float))

    expected = -np.diff([1, *special.expit(logits), 0])[label]
    assert_allclose(np.exp(at(logits).log_prob()), expected)
    assert_allclose(at(logits).score(), slope(lambda v: at(v).log_prob(), logits), atol=1e-8)
    second = slope(lambda v: at(v).score()[:, 0], logits)
    assert_allclose(whole(at(logits).curvature(), 3), -second, atol=1e-8)
    third = slope(lambda v: np.trace(whole(at(v).curvature(), 3) @ covariance), logits)
    assert_allclose(at(logits).leverage_gradient(covariance[..., None])[:, 0], third, atol=1e-7)


@pytest.mark.parametrize("cuts", [1, 2, 5])
@pytest.mark.parametrize("method", ["probabilities", "log_probabilities"])
def test_all_classes_at_once_equal_one_at_a_time(cuts, method):
    rng = np.random.default_rng(cuts)
    logits = -np.sort(rng.normal(0, 8, (3, cuts, 20)), axis=1)
    logs = Family.log_probabilities.__func__(Cumulative, logits)
    expected = np.exp(logs) if method == "probabilities" else logs
    assert_allclose(getattr(Cumulative, method)(logits), expected, 1e-9, 1e-14)
    change = rng.normal(size=logits.shape)
    rates = Family.log_probability_derivative.__func__(Cumulative, logits, change)
    assert_allclose(Cumulative.log_probability_derivative(logits, change), rates, atol=1e-10)


def test_housing_equals_r():
    frame, answers = design_case("housing_ordered")
    fit = pr.Model(answers["formula"], frame, **answers["options"]).mle()
    assert_allclose(fit.loglik, answers["loglik"], atol=1e-5, rtol=0)
    table = beside(fit.coefficients(), answers["coefficients"])
    cutpoints = pd.DataFrame(answers["cutpoints"])
    for column in ("estimate", "std_error"):
        assert_allclose(table[column], table[f"{column}_r"], 1e-5)
        assert_allclose(fit.cutpoints()[column], cutpoints[column], 1e-5)
    assert list(fit.cutpoints().between) == ["Low | Medium", "Medium | High"]
    tests = beside(fit.test_proportional_odds(), answers["proportional_odds_tests"])
    assert list(tests.df) == list(tests.df_r)
    assert_allclose(tests.statistic, tests.statistic_r, 1e-5)
    assert_allclose(tests.p_value, stats.chi2.sf(tests.statistic_r, tests.df_r), 1e-5)


def test_cutpoints_are_printed_as_they_are_with_their_errors():
    frame = pd.DataFrame({"y": np.repeat([0, 1, 2], [31, 44, 25])})
    table, below = fitted("y ~ 1", frame).cutpoints(), np.array([0.31, 0.75])
    errors = (100 * below * (1 - below)) ** -0.5
    assert_allclose(table.estimate, special.logit(below), 1e-6)
    assert_allclose(table.std_error, errors, 1e-5)
    assert_allclose(table.upper, special.logit(below) + 1.959964 * errors, 1e-5)


def test_likert_text_takes_the_declared_order_and_is_never_sorted():
    frame = graded(classes=5)
    expected = flat(fitted("y ~ dose", frame))
    text = frame.assign(y=np.array(LIKERT)[frame.y])
    declared = text.assign(y=pd.Categorical(text.y, LIKERT, ordered=True))
    for fit in fitted("y ~ dose", text, ordinal=LIKERT), fitted("y ~ dose", declared):
        assert fit.classes == LIKERT
        assert_allclose(flat(fit), expected)
    with pytest.raises(pr.DataError, match="text is never sorted"):
        fitted("y ~ dose", text)


def test_negative_levels_are_in_the_order_of_numbers():
    frame = graded(classes=7)
    fit = fitted("y ~ dose", frame.assign(y=frame.y - 3))
    assert fit.classes == [-3, -2, -1, 0, 1, 2, 3]
    assert_allclose(flat(fit), ordered.maximum(design_of(frame, ["dose"]), frame.y)[1], atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*neutral")
@pytest.mark.parametrize("method", ["mle", "map"])
def test_an_empty_middle_category_is_named_and_the_others_keep_their_labels(method):
    frame, present = graded(), LIKERT[:2] + LIKERT[3:]
    fit = fitted("y ~ dose", frame.assign(y=np.array(present)[frame.y]), method, LIKERT)
    assert list(fit.predict_proba()) == present
    assert fit.cutpoints().between[1] == "disagree | agree"
    assert_allclose(flat(fit), flat(fitted("y ~ dose", frame, method)))
    assert "neutral" in str(fit)


@pytest.mark.parametrize("method", ["mle", "map"])
def test_two_ordered_classes_are_logistic_regression(method):
    frame = graded(classes=2)
    options = {"weights": "count", "offset": "shift"}
    fit = fitted("y ~ age * region + dose", frame, method, **options)
    plain = fitted("y ~ age * region + dose", frame, method, False, **options)
    for column in ("estimate", "std_error"):
        assert_allclose(flat(fit, column), np.roll(plain.coefficients()[column], -1), 1e-5)
    assert_allclose(fit.loglik, plain.loglik)
    limits = ["probability", "lower", "upper"]
    assert_allclose(fit.predict_interval()[limits], plain.predict_interval()[limits], 1e-5)


@pytest.mark.parametrize("method", ["mle", "map"])
@pytest.mark.parametrize("formula", ["y ~ age * region + dose", "y ~ age + each_cut(region)"])
def test_reversal_units_and_baselines_change_no_prediction(method, formula):
    frame = graded(120)
    fit, flipped = (fitted(formula, frame, method, order) for order in ([0, 1, 2, 3], [3, 2, 1, 0]))
    assert_allclose(flipped.cutpoints().estimate[::-1], -fit.cutpoints().estimate, atol=1e-6)
    assert_allclose(flipped.coefficients().estimate[0], -fit.coefficients().estimate[0], 1e-6)
    assert_allclose(flipped.predict_proba()[[0, 1, 2, 3]], fit.predict_proba(), atol=1e-7)
    recoded = frame.assign(age=1e4 * frame.age - 3e7, region=frame.region.replace("east", "west"))
    assert_allclose(fitted(formula, recoded, method).predict_proba(), fit.predict_proba(), 1e-5)


@pytest.mark.parametrize("own", [[], ["dose"]])
def test_weights_offsets_predictions_and_effects_equal_brute_force(own):
    frame = graded(seed=1).assign(age=lambda frame: frame.age / 50)
    shared = [name for name in ("age", "dose") if name not in own]
    formula = "y ~ age + " + ("each_cut(dose)" if own else "dose")
    fit = fitted(formula, frame, weights="count", offset="shift")
    y, weights, offset = (frame[name].to_numpy() for name in ("y", "count", "shift"))
    design = design_of(frame, shared, own)
    loglik, beta = ordered.maximum(design, y, weights, offset)
    information = -ordered.hessian(
        lambda b: weights @ ordered.row_logliks(design, y, b, offset), beta
    )
    covariance = np.linalg.inv(information)
    assert_allclose(fit.loglik, loglik, 1e-10)
    assert_allclose(flat(fit), beta, atol=1e-5)
    assert_allclose(flat(fit, "std_error"), np.sqrt(covariance.diagonal()), 1e-4)
    null = ordered.maximum(design_of(frame, []), y, weights, offset)[0]
    assert f"{1 - loglik / null:.3f}" in str(fit).split("McFadden")[1]

    def errors(function):
        jacobian = slope(function, beta)
        return np.sqrt(np.einsum("i...,ij,j...->...", jacobian, covariance, jacobian))

    def log_odds(b):
        return special.logit(ordered.probabilities(design, b, offset)).ravel()

    upper = special.expit(log_odds(beta) + 1.959964 * errors(log_odds))
    assert_allclose(fit.predict_proba(), ordered.probabilities(design, beta, offset), atol=1e-5)
    assert_allclose(fit.predict_interval().upper, upper, atol=1e-5)

    def effect(b):
        moved = (design_of(frame.assign(dose=frame.dose + h), shared, own) for h in (1e-4, -1e-4))
        above, below = (ordered.probabilities(each, b, offset) for each in moved)
        return weights @ (above - below) / 2e-4 / weights.sum()

    assert_allclose(fit.effects("dose").estimate, effect(beta), atol=1e-6)
    assert_allclose(fit.effects("dose").std_error, errors(effect), 1e-3)


def test_a_row_whose_curves_cross_predicts_nan_and_says_so():
    fit = fitted("y ~ each_cut(dose)", graded(2_000, spread=0.2))
    new = pd.DataFrame({"dose": [1.0, -30.0], "y": [1, 0]})
    assert ordered.probabilities(ordered.by_cut(new[[]], new[["dose"]], 4), flat(fit))[1].min() < 0
    with pytest.warns(pr.ProbregWarning, match="curves of two cuts cross"):
        p = fit.predict_proba(new)
    assert p.iloc[0].sum() == pytest.approx(1) and p.iloc[1].isna().all()
    with pytest.warns(pr.ProbregWarning, match="curves of two cuts cross"):
        limits = fit.predict_interval(new)[["probability", "lower", "upper"]]
    assert limits[:4].notna().all(axis=None) and limits[4:].isna().all(axis=None)
    with pytest.warns(pr.ProbregWarning, match="curves of two cuts cross"):
        assert list(fit.predict(new).isna()) == [False, True]
    with pytest.warns(pr.ProbregWarning, match="cross"):
        assert fit.evaluate(new).log_loss == pytest.approx(-np.log(p.iloc[0, 1]))


def test_the_mle_may_cross_at_training_rows_and_then_has_no_average_effect(tmp_path):
    frame = graded(200, spread=0.9)
    with pytest.warns(pr.ProbregWarning, match="cross at some training rows"):
        fit = fitted("y ~ each_cut(dose)", frame)
    design = design_of(frame, [], ["dose"])
    loglik, beta = ordered.maximum(design, frame.y)
    assert_allclose(fit.loglik, loglik, 1e-9)
    with pytest.warns(pr.ProbregWarning, match="cross"):
        unknown = fit.predict_proba().isna().any(axis=1)
    assert list(unknown) == list(ordered.probabilities(design, beta).min(axis=1) < 0)
    with pytest.warns(pr.ProbregWarning, match="cross"):
        assert fit.effects()[["estimate", "lower", "upper"]].isna().all(axis=None)
    fit.save(tmp_path / "fit")
    assert "cross at some training rows" in " ".join(str(pr.load(tmp_path / "fit")).split())


def test_an_effect_has_its_error_where_the_curves_only_touch():
    frame = graded(200, spread=0.9)
    fit = fitted("y ~ each_cut(dose)", frame, "map")
    assert "boundary" in str(fit)
    design, beta = design_of(frame, [], ["dose"]), flat(fit)

    def effect(b):
        return -np.diff(stats.logistic.pdf(design @ b).mean(axis=0) * b[1::2], prepend=0, append=0)

    loglik = ordered.hessian(lambda b: ordered.row_logliks(design, frame.y, b).sum(), beta)
    root = np.array([[0.2, frame.dose.mean() / 5], [0, frame.dose.std(ddof=0) / 2.5]])
    covariance = np.linalg.inv(np.kron(np.eye(3), root.T @ root) - loglik)
    jacobian, table = slope(effect, beta), fit.effects("dose")
    assert_allclose(table.estimate, effect(beta), atol=1e-8)
    assert_allclose(table.std_error**2, np.diag(jacobian.T @ covariance @ jacobian), 1e-3)


def test_firth_is_refused_by_name():
    with pytest.raises(pr.DataError, match=r"firth\(\) is not available with ordinal="):
        fitted("y ~ dose", graded(), "firth")
