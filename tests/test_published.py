"""Checks that run in any clone: Stata's results, as statsmodels publishes them with its data.

Spector and Mazzeo's grades, the 1996 American National Election Study, and California's 1998
STAR test counts. The tolerances allow for Stata's single-precision copies of the data.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import anes96, spector, star98
from statsmodels.discrete.tests.results import results_glm_logit_constrained as stata_glm
from statsmodels.discrete.tests.results.results_discrete import Anes, Spector
from statsmodels.genmod.tests.results.results_glm import Star98

import probreg as pr

GRADES, FORMULA = spector.load_pandas().data, "GRADE ~ GPA + TUCE + PSI"


def ours(values):
    """Stata has the terms down the rows, and the intercept last."""
    return np.roll(values, 1, axis=0).ravel("F")


def assert_table(table, estimates, errors, rtol=1e-5):
    assert_allclose(table.estimate, ours(estimates), rtol=rtol)
    assert_allclose(table.std_error, ours(errors), rtol=rtol)


def test_logit():
    fit, stata = pr.Model(FORMULA, GRADES).mle(), Spector.logit
    assert_table(fit.coefficients(), stata.params, stata.bse)
    assert_allclose(fit.coefficients().p_value, ours(stata.pvalues), rtol=1e-4)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [stata.llf, stata.aic, stata.bic], rtol=1e-6)
    assert_allclose(fit.predict_proba().iloc[:, 1], stata.phat, atol=1e-6)


def test_average_marginal_effects():
    effects, stata = pr.Model(FORMULA, GRADES).mle().effects(), Spector.logit
    assert_allclose(effects.estimate, stata.margeff_dummy_dydx, rtol=1e-4)
    assert_allclose(effects.std_error, stata.margeff_dummy_dydx_se, rtol=1e-4)


def test_an_offset_is_a_constrained_coefficient():
    fit = pr.Model("GRADE ~ TUCE + PSI", GRADES, offset=2.8 * GRADES.GPA).mle()
    assert_table(fit.coefficients(), *stata_glm.results_constraint1.params_table[1:, :2].T)


@pytest.mark.parametrize(
    ("weights", "options", "correction"),
    [
        (None, {"robust": True}, 32 / 31),
        (np.full(32, 7.5), {}, 32 / 31),
        (None, {"cluster": np.arange(32)}, 1),
    ],
)
def test_sandwich_errors(weights, options, correction):
    """Stata's vce(robust) takes each row for a cluster: it is HC0 times n / (n - 1)."""
    estimates, errors = stata_glm.results_noconstraint_robust.params_table[:, :2].T
    fit = pr.Model(FORMULA, GRADES, sampling_weights=weights).mle(**options)
    assert_table(fit.coefficients(), estimates, errors / correction**0.5)


def test_the_other_routes_to_the_logit():
    model, stata = pr.Model(FORMULA, GRADES), Spector.logit
    assert_table(model.one_vs_rest()[1].coefficients(), stata.params, stata.bse)
    assert_allclose(model.gradient_descent().coefficients().estimate, ours(stata.params), rtol=1e-2)


def test_multinomial_logit():
    voters, stata = anes96.load_pandas().data, Anes.mnlogit_basezero
    fit = pr.Model("PID ~ logpopul + selfLR + age + educ + income", voters).mle()
    assert_table(fit.coefficients(), stata.params, stata.bse)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [stata.llf, stata.aic, stata.bic], rtol=1e-8)
    effects = fit.effects()
    assert_allclose(effects.estimate, stata.margeff_dydx_overall.ravel(), atol=1e-6)
    assert_allclose(effects.std_error, stata.margeff_dydx_overall_se.ravel(), rtol=1e-4)


def pupils():
    schools = star98.load_pandas()
    x, counts = pd.concat([schools.exog] * 2, ignore_index=True), schools.endog.to_numpy()
    passed = np.repeat([1, 0], len(counts))
    return pr.Model.from_arrays(x, passed, weights=counts.ravel("F"))


def test_counts():
    assert_table(pupils().mle().coefficients(), Star98().params, Star98().bse)


def test_firth_removes_the_first_order_bias_from_statas_estimates():
    """The bias is inv(X'WX) X' h (p - 1/2), where h holds the leverages."""
    schools, mle, errors = star98.load_pandas(), ours(Star98().params), ours(Star98().bse)
    x, p = np.insert(schools.exog.to_numpy(), 0, 1, axis=1), Star98().fittedvalues
    w = schools.endog.to_numpy().sum(axis=1) * p * (1 - p)
    solved = np.linalg.solve(x.T * w @ x, x.T)
    bias = solved @ (w * (x.T * solved).sum(axis=0) * (p - 0.5))
    assert np.abs(bias / errors).max() > 0.01
    found = pupils().firth().coefficients().estimate
    assert_allclose((found - (mle - bias)) / errors, 0, atol=1e-3)


WIDE = pr.ScaledNormal(1e3)


@pytest.mark.parametrize(
    ("fit", "tolerance"),
    [
        (lambda model: model.map(WIDE), 0.01),
        # Four Monte Carlo errors of a mean of 1,600 independent draws.
        (lambda model: model.posterior(WIDE, seed=1), 0.1),
    ],
    ids=["map", "posterior"],
)
def test_on_a_quarter_of_a_million_pupils_a_wide_prior_meets_the_mle(fit, tolerance):
    table, errors = fit(pupils()).coefficients(), ours(Star98().bse)
    assert_allclose((table.estimate - ours(Star98().params)) / errors, 0, atol=tolerance)
    assert_allclose(table.std_error, errors, rtol=tolerance)
