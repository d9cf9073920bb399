"""Predictions and effects with group-level effects, against integration by brute force."""

import functools

import numpy as np
import pandas as pd
import pytest
from cases import design_case
from numpy.testing import assert_allclose
from scipy import special

import probreg as pr

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


@functools.cache
def frame(classes=2):
    rng = np.random.default_rng(classes)
    g, h, x = rng.integers(40, size=900), rng.integers(12, size=900), rng.normal(3, 1, 900)
    effects = rng.normal(0, [[1.0], [0.5], [0.6]], (classes, 3, 40))
    logits = effects[:, 0, g] + (effects[:, 1, g] + 0.4 * np.arange(classes)[:, None]) * (x - 3)
    y = (logits + effects[:, 2, h] + rng.gumbel(size=logits.shape)).argmax(axis=0)
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h, "o": rng.normal(0, 0.3, 900)})


def averaged(logits, sd):
    return special.expit(np.asarray(logits)[..., None] + np.multiply.outer(sd, NODES)) @ WEIGHTS


def slope_risks(values, x, offset):
    """For (1 + x | g): the two coefficients, the two sds and the correlation."""
    a, b, s, t, r = values
    return averaged(a + b * x + offset, np.sqrt(s**2 + 2 * r * s * t * x + (t * x) ** 2))


@functools.cache
def slope_fit():
    fit = pr.Model("y ~ x + (1 + x | g)", frame(), offset="o").mle()
    return fit, np.r_[
        fit.coefficients().estimate, fit.group_sds().sd, fit.group_correlations().correlation
    ]


def delta_error(fit, function):
    groups = fit._estimates.groups
    vector, parameters = groups.uncertainty.theta, fit._parameters

    def at(v):
        return function(
            np.append(parameters.to_data_units(v[:2]), groups.scales.reported(v[2:])[0])
        )

    jacobian = np.array([at(vector + h) - at(vector - h) for h in 1e-5 * np.eye(5)]) / 2e-5
    return np.sqrt(
        np.einsum("i...,ij,j...->...", jacobian, groups.uncertainty.covariance, jacobian)
    )


def test_an_average_prediction_integrates_over_the_groups_and_their_slopes():
    (fit, values), new = slope_fit(), frame()[["x", "o"]][:30]
    x, offset = new.to_numpy().T
    table = fit.predict_interval(new, groups="average").query("outcome == 1")
    assert_allclose(table.probability, slope_risks(values, x, offset), atol=1e-6)
    error = delta_error(fit, lambda v: special.logit(slope_risks(v, x, offset)))
    assert_allclose(special.logit(table.upper) - special.logit(table.lower), 3.919928 * error, 1e-4)


def test_a_slope_is_that_of_the_population_average():
    (fit, values), (x, offset) = slope_fit(), frame()[["x", "o"]].to_numpy().T

    def slope(v):
        return (slope_risks(v, x + 1e-4, offset) - slope_risks(v, x - 1e-4, offset)).mean() / 2e-4

    row = fit.effects().iloc[0]
    assert_allclose([row.estimate, row.std_error], [slope(values), delta_error(fit, slope)], 1e-4)


@pytest.mark.parametrize("temperature", [1, 2.5])
def test_known_groups_add_their_effects_and_unseen_ones_are_averaged(temperature):
    fit = pr.Model("y ~ x + (1 | g) + (1 | h)", frame()).map()
    effects = fit.group_effects().set_index(["group", "level"]).estimate
    (a, b), (s, t) = fit.coefficients().estimate, fit.group_sds().sd
    new = pd.DataFrame({"x": 2.0, "g": [3, 99, 3, 99, None], "h": [5, 5, 99, 99, 5]})
    known = np.array([effects["g", 3], effects["h", 5]])
    is_known = np.array([[1, 1], [0, 1], [1, 0], [0, 0], [0, 1]])
    logits, sd = a + 2 * b + is_known @ known, np.sqrt((1 - is_known) @ [s**2, t**2])
    expected = averaged(logits / temperature, sd / temperature)
    assert_allclose(fit.predict_proba(new, temperature, groups="any")[1], expected, atol=1e-6)
    assert_allclose(fit.predict_proba(new.iloc[[0, 4]], temperature)[1], [expected[0], np.nan])
    with pytest.raises(pr.DataError, match="99.*groups=.any"):
        fit.predict_proba(new)
    with pytest.raises(pr.DataError, match="no column 'g'.*average"):
        fit.predict_proba(new[["x"]])


def test_an_interval_for_a_known_group_includes_its_uncertainty():
    """With no coefficient but a slope, a row's logit at x = 0 is its group's effect."""
    fit = pr.Model("y ~ 0 + x + (1 | g)", frame()).mle()
    table = fit.predict_interval({"x": np.zeros(40), "g": np.arange(40)}).query("outcome == 1")
    expected = fit.group_effects()[["estimate", "lower", "upper"]]
    assert_allclose(special.logit(table[["probability", "lower", "upper"]]), expected, atol=1e-8)
    assert (expected.upper - expected.lower > 1).all()


@pytest.mark.parametrize("classes", [3, 4])
def test_a_softmax_average_treats_the_classes_alike(classes):
    fit = pr.Model("y ~ x + (1 | g)", frame(classes)).mle(nodes=1)
    logits = np.append(0, fit.coefficients().estimate.to_numpy().reshape(-1, 2) @ [1, 4])
    noise = np.random.default_rng(0).normal(0, fit.group_sds().sd[0] / 2**0.5, (10**6, classes))
    expected = special.softmax(logits + noise, axis=1).mean(axis=0)
    assert_allclose(fit.predict_proba({"x": [4]}, groups="average").iloc[0], expected, atol=1e-3)


def test_an_ordered_average_integrates_each_cut():
    fit = pr.Model("y ~ x + (1 | g)", frame(4), ordinal=True).mle()
    above = averaged(
        4 * fit.coefficients().estimate[0] - fit.cutpoints().estimate, fit.group_sds().sd[0]
    )
    found = fit.predict_proba({"x": [4]}, groups="average").iloc[0]
    assert_allclose(found, -np.diff(np.r_[1, above, 0]), atol=1e-6)


def test_a_new_patients_risk_is_not_that_of_an_effect_of_zero():
    rows, answers = design_case("toenail")
    fit = pr.Model(answers["formula"], rows).mle()
    event = fit.classes[1]
    observed = (rows[fit._schema.outcome_name] == event).mean()
    assert fit.predict_proba(groups="average")[event].mean() == pytest.approx(observed, abs=0.01)
    assert fit.evaluate().log_loss < fit.evaluate(groups="average").log_loss


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_separated_and_aliased_terms_keep_their_limits():
    rows = frame().assign(safe=lambda f: (f.y == 0) & (f.index < 60), twin=lambda f: 2 * f.x)
    fit = pr.Model("y ~ x + twin + safe + (1 | g)", rows).mle()
    new = pd.DataFrame({"x": 2.0, "twin": [4, 4, 5], "safe": [False, True, False], "g": 1})
    clean = pr.Model("y ~ x + (1 | g)", rows[~rows.safe]).mle()
    for groups in ("known", "average"):
        expected = [clean.predict_proba(new, groups=groups)[1][0], 0, np.nan]
        assert_allclose(fit.predict_proba(new, groups=groups)[1], expected, rtol=1e-4)
