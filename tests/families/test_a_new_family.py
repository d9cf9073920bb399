"""A family of three methods, defined here, gets every fit on every back end."""

import dask
import dask.dataframe as dd
import jax
import numpy as np
import pytest
import statsmodels.formula.api as smf
from cases import simulated, two_by_two
from jax.scipy import special as jax_special
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import probreg as pr
from probreg.families import FAMILIES
from probreg.families.family import Curvature, Family


class Probit(Family):
    def __init__(self, logits, y, xp=np):
        super().__init__(logits, y, xp)
        self.sign = 2 * y - 1
        self.margin = self.sign * logits
        self.log_p = (special if xp is np else jax_special).log_ndtr(self.margin)
        self.hazard = xp.exp(-(self.margin**2) / 2 - self.log_p) / (2 * np.pi) ** 0.5

    def log_prob(self):
        return self.log_p[..., 0, :]

    def score(self):
        return self.sign * self.hazard

    def curvature(self):
        return Curvature.of_one_logit(self.hazard * (self.hazard + self.margin))


FORMULA, FRAME = "y ~ age + dose", simulated(2_000)
EXPECTED = smf.probit(FORMULA, FRAME).fit(disp=False, tol=1e-12)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "bernoulli", Probit)


@pytest.fixture(params=["memory", "dask", "jax"])
def model(request):
    data = dd.from_pandas(FRAME, npartitions=2) if request.param == "dask" else FRAME
    device = jax.devices()[0] if request.param == "jax" else "cpu"
    with dask.config.set(scheduler="synchronous"):
        yield pr.Model(FORMULA, data, device=device)


def test_the_mle_and_what_follows_are_statsmodels(model):
    fit, slopes = model.mle(), EXPECTED.get_margeff()
    table, effects = fit.coefficients(), fit.effects()
    assert_allclose([table.estimate, table.std_error], [EXPECTED.params, EXPECTED.bse], rtol=1e-5)
    assert_allclose(fit.loglik, EXPECTED.llf)
    assert_allclose(fit.predict_proba(FRAME)[1], EXPECTED.predict(), rtol=1e-6)
    assert_allclose(effects[["estimate", "std_error"]].T, [slopes.margeff, slopes.margeff_se], 1e-5)
    limits = fit.predict_interval(FRAME[:50]).query("outcome == 1")[["lower", "upper"]]
    assert_allclose(limits, EXPECTED.get_prediction(FRAME[:50]).conf_int(), atol=2e-3)


def test_the_map_maximises_the_penalised_likelihood(model):
    def slope(beta):
        return EXPECTED.model.score(beta) - beta / 0.1**2

    fit = model.map(dict.fromkeys(model.terms, pr.Normal(0, 0.1)))
    assert_allclose(fit.coefficients().estimate, optimize.root(slope, np.zeros(3)).x, rtol=1e-6)


def test_the_posterior_of_many_rows_is_nearly_the_mles_gaussian(model):
    fit, slopes = model.posterior(seed=1), EXPECTED.get_margeff()
    table, effects = fit.coefficients(), fit.effects()
    assert_allclose((table.estimate - EXPECTED.params.values) / table.std_error, 0, atol=0.1)
    assert_allclose(table.std_error, EXPECTED.bse, rtol=0.06)
    assert_allclose((effects.estimate - slopes.margeff) / slopes.margeff_se, 0, atol=0.1)
    assert_allclose(fit.predict_proba(FRAME[:50])[1], EXPECTED.predict()[:50], atol=3e-3)


def test_separation_is_named():
    with pytest.warns(pr.SeparationWarning):
        fit = pr.Model("y ~ x", two_by_two((5, 20), (8, 8))).mle()
    assert_allclose(fit.coefficients().estimate, [stats.norm.ppf(0.25), np.inf])


@pytest.mark.parametrize("method", ["firth", "gradient_descent", "to_pymc"])
def test_a_fit_that_needs_more_of_the_family_is_refused(method):
    with pytest.raises(pr.DataError, match="Probit"):
        getattr(pr.Model(FORMULA, FRAME), method)()
