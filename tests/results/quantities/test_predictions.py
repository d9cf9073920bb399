"""Probabilities, labels, their intervals, and odds ratios."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cases import simulated, two_by_two
from numpy.testing import assert_allclose
from scipy import special

import probreg as pr
from probreg.results import uncertainty

FORMULA = "y ~ age + np.log(dose) + region"


def draws_of_probabilities(fit, x):
    """(draws, rows, classes), the long way."""
    beta = fit.idata.posterior["beta"].values.reshape(-1, len(fit.classes) - 1, len(fit.terms))
    logits = sm.add_constant(np.asarray(x, float)) @ beta.transpose(0, 2, 1)
    return special.softmax(np.concatenate([0 * logits[..., :1], logits], axis=2), axis=2)


def test_two_class_intervals_match_statsmodels():
    frame, new = simulated(), simulated(20, seed=5)
    table = pr.Model(FORMULA, frame).mle().predict_interval(new, level=0.9)
    fitted = smf.glm(FORMULA, frame, family=sm.families.Binomial()).fit(tol=1e-12)
    theirs = fitted.get_prediction(new).summary_frame(alpha=0.1).drop(columns="mean_se")
    assert_allclose(table.query("outcome == 1").iloc[:, 2:], theirs, rtol=1e-5)
    assert_allclose(table.query("outcome == 0").iloc[:, [2, 4, 3]], 1 - theirs, rtol=1e-5)


def test_softmax_intervals_of_a_saturated_model_have_the_closed_form():
    frame = simulated(200, 4)
    table = pr.Model("y ~ smoker", frame).mle().predict_interval({"smoker": 1})
    counts = frame.query("smoker == 1").y.value_counts().sort_index().to_numpy()
    rest = counts.sum() - counts
    margin = 1.959964 * np.sqrt(1 / counts + 1 / rest)
    expected = special.expit(np.log(counts / rest) + np.outer([0, -1, 1], margin))
    assert_allclose(table[["probability", "lower", "upper"]].T, expected, rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("single_precision", [False, True])
def test_a_posterior_averages_over_draws(classes, single_precision, monkeypatch):
    if single_precision:
        monkeypatch.setattr(uncertainty, "_MOST_LOGITS_IN_DOUBLE_PRECISION", 0)
    frame = simulated(100, classes)
    fit = pr.Model("y ~ age + dose", frame).posterior(seed=1)
    p, close = (
        draws_of_probabilities(fit, frame[["age", "dose"]]),
        1e-5 if single_precision else 1e-10,
    )
    assert_allclose(fit.predict_proba(), p.mean(axis=0), rtol=close)
    limits = np.quantile(p, [0.025, 0.975], axis=0).reshape(2, -1)
    assert_allclose(fit.predict_interval()[["lower", "upper"]].T, limits, rtol=close)
    slopes = fit.idata.posterior["beta"].values[..., 1:]
    assert_allclose(fit.odds_ratios().odds_ratio, np.exp(np.median(slopes, axis=(0, 1))).ravel())


def test_posterior_predictions_never_hold_rows_by_draws_by_classes():
    fit = pr.Model("y ~ age + smoker", simulated(3_000, 5)).posterior(seed=1)
    tracemalloc.start()
    fit.predict_proba(), fit.predict_interval(), fit.effects()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * 3_000 * 4_000 * 5 * 8


@pytest.mark.parametrize("classes", [2, 3])
def test_a_row_comes_out_for_each_row_in(classes):
    frame = simulated(100, classes).set_axis(np.arange(100) // 2)
    frame.iloc[3, 0] = np.nan
    frame = frame.assign(y=frame.y.where(np.arange(100) != 7))
    fit = pr.Model(FORMULA, frame).mle()
    for p in (fit.predict_proba(), fit.predict_proba(frame[frame.columns[::-1]])):
        assert p.index.equals(frame.index)
        assert list(np.flatnonzero(p.isna().any(axis=1))) == [3]
    assert list(np.flatnonzero(fit.predict().isna())) == [3]
    assert_allclose(fit.predict_proba(frame.iloc[[5]]), p.iloc[[5]])
    assert fit.predict_proba(frame.iloc[[3]]).isna().all(axis=None)
    assert fit.predict_proba(frame.iloc[:0]).shape == (0, classes)
    assert len(fit.predict_interval()) == 100 * classes


def test_a_level_seen_only_in_a_dropped_row_has_no_prediction():
    frame = simulated(100).astype({"y": float})
    frame.loc[4, ["region", "y"]] = "west", np.nan
    fit = pr.Model(FORMULA, frame).mle()
    assert list(np.flatnonzero(fit.predict_proba()[0].isna())) == [4]
    with pytest.raises(pr.DataError, match="'region' has the level 'west'"):
        fit.predict_proba(frame)


def test_labels_and_thresholds():
    frame = two_by_two(exposed=(30, 40)).replace({"y": {0: "no", 1: "yes"}})
    fit, new = pr.Model("y ~ x", frame).mle(), {"x": [0, 1]}
    assert list(fit.predict(new)) == ["no", "yes"]
    assert list(fit.predict(new, threshold=0.2)) == ["yes", "yes"]
    with pytest.raises(pr.DataError, match="needs two classes"):
        pr.Model("y ~ age", simulated(90, 3)).mle().predict(threshold=0.5)


def test_a_logit_of_2000_gives_exact_probabilities():
    fit = pr.Model("y ~ age", simulated(200, 3)).mle()
    slopes = np.append(0, fit.coefficients().query("term == 'age'").estimate)
    assert_allclose(fit.predict_proba({"age": 1e7}).iloc[0], np.eye(3)[slopes.argmax()])
    table = fit.predict_interval({"age": 1e7})
    assert ((table.lower >= 0) & (table.upper <= 1)).all()


def test_an_offset_is_used_or_asked_for():
    frame = simulated()
    fit = pr.Model("y ~ age", frame, offset=frame["shift"].to_numpy()).mle()
    with pytest.raises(pr.DataError, match="offset="):
        fit.predict_proba(frame)
    assert_allclose(fit.predict_proba(frame, offset=frame["shift"]), fit.predict_proba())


@pytest.mark.parametrize("method", ["mle", "map"])
def test_odds_ratios_against_another_outcome_equal_a_refit(method):
    frame = simulated(200, 4)
    rebased = getattr(pr.Model(FORMULA, frame), method)().odds_ratios(reference=2)
    refitted = getattr(pr.Model(FORMULA, frame, reference=2), method)().odds_ratios()
    pd.testing.assert_frame_equal(rebased, refitted, rtol=1e-5)


@pytest.mark.parametrize("step", [10, -5])
def test_odds_ratios_per_step_equal_a_change_of_units(step):
    frame = simulated(200, 3)
    stepped = pr.Model(FORMULA, frame).mle().odds_ratios(per={"age": step})
    rescaled = pr.Model(FORMULA, frame.assign(age=frame.age / step)).mle().odds_ratios()
    pd.testing.assert_frame_equal(stepped, rescaled, rtol=1e-5)


@pytest.mark.parametrize("terms", ["age + I(age**2)", "age * smoker", "np.log(age)"])
def test_a_step_of_a_variable_without_a_column_of_its_own_points_to_effects(terms):
    with pytest.raises(pr.DataError, match="effects"):
        pr.Model(f"y ~ {terms}", simulated()).mle().odds_ratios(per={"age": 10})


def test_a_level_given_as_a_percentage_is_refused():
    with pytest.raises(pr.DataError, match="between 0 and 1"):
        pr.Model("y ~ x", two_by_two()).mle().coefficients(95)
