"""The checks of a grouped posterior, against brute force."""

import functools

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from grouped_cases import simulated
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
PRIOR = {"Intercept": pr.Normal(0, 1), "g": pr.HalfNormal(4)}


def exact_loo(frame):
    """For y ~ 1 + (1 | g), by leaving out each row in turn from sums over a grid."""
    intercept, sd = np.linspace(-4, 4, 33), np.arange(0.125, 16, 0.25)
    u = np.linspace(-5, 5, 1001)
    p = special.expit(intercept[:, None, None] + sd[:, None] * u)
    prior = np.outer(stats.norm.pdf(intercept), stats.norm.pdf(sd, 0, 4))

    @functools.cache
    def integral(events, trials):
        return p**events * (1 - p) ** (trials - events) @ stats.norm.pdf(u) * (u[1] - u[0])

    def evidence(counts):
        totals = frame[["y", "n"]].mul(counts, axis=0).groupby(frame.g).sum()
        return (prior * np.prod([integral(*each) for each in totals.to_numpy()], axis=0)).sum()

    without = [evidence(frame.copies - (frame.index == row)) for row in frame.index]
    values = np.log(evidence(frame.copies) / np.array(without) * special.comb(frame.n, frame.y))
    return np.repeat(values, frame.copies)


TINY = {
    "pairs": {"g": np.arange(23) // 2, "y": [0] * 10 + [1] * 9 + [0, 1, 1, 1], "n": 1},
    "a row of trials each": {"g": range(8), "y": [2, 40, 110, 15, 170, 60, 0, 90], "n": 200},
    "counts": {"g": [0, 0, 1, 2, 3, 3, 4], "y": [0, 1, 0, 1, 0, 1, 1], "n": 1}
    | {"copies": [5, 1, 3, 2, 1, 1, 4]},
}


@pytest.mark.parametrize("name", TINY)
def test_loo_of_tiny_groups_is_that_of_leaving_each_row_out(name):
    frame = pd.DataFrame({"copies": 1} | TINY[name])
    options = {"trials": "n"} if frame.n.max() > 1 else {"weights": "copies"}
    loo = pr.Model("y ~ 1 + (1 | g)", frame, **options).posterior(PRIOR, seed=1).loo()
    exact = exact_loo(frame)
    assert_allclose(loo.elpd_i, exact, atol=0.1)
    assert loo.elpd == pytest.approx(exact.sum(), abs=0.25)
    assert not loo.warning


DATA = simulated(rows=45, levels=21, sd=1.5).assign(grade=simulated(45, 21, 3, 1.5).y)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + (1 + x | a) + (1 | b)", {"offset": "shift"}),
        ("grade ~ x + (1 | a)", {"ordinal": True}),
        ("grade ~ x + (1 | a)", {}),
    ],
    ids=["slopes", "ordinal", "softmax"],
)
def test_loo_is_that_of_a_refit_for_the_row_that_matters_most(formula, options):
    fit = pr.Model(formula, DATA, **options).posterior(seed=1, draws=500)
    outcomes = DATA[formula.split()[0]].to_numpy()
    loo = fit.loo().elpd_i.values
    fitted = np.log(fit.predict_proba().to_numpy()[DATA.index, outcomes])
    row = (fitted - loo).argmax()
    refit = pr.Model(formula, DATA.drop(row), **options).posterior(seed=1, draws=500)
    exact = np.log(refit.predict_proba(DATA.loc[[row]], groups="any").iloc[0, outcomes[row]])
    assert fitted[row] - exact > 0.8
    assert loo[row] == pytest.approx(exact, abs=0.25)


CENTRES = pd.DataFrame({"g": np.arange(600) // 100, "x": np.arange(600) % 2}).assign(
    y=lambda d: 1 * (d.index % 100 < np.array([5, 20, 40, 60, 80, 95])[d.g])
)


@functools.cache
def centres(sd=2.5):
    model = pr.Model("y ~ x + (1 + x | g)", CENTRES)
    return model.posterior({"g": pr.HalfNormal(sd)}, draws=500, seed=1)


def test_simulated_outcomes_use_each_rows_group():
    table = centres().predictive_check(by="g", seed=1).table.query("outcome == 1")
    expected = centres().predict_proba()[1].groupby(CENTRES.g).mean()
    assert_allclose(table.replicated, expected, atol=0.01)
    assert_allclose(table.replicated, table.observed, atol=0.03)
    # Rows that differ only in their group are not one row repeated.
    assert centres().predictive_check(seed=1).table.replicated[1] == pytest.approx(0.5, abs=0.01)


def test_the_prior_check_draws_new_groups_from_the_prior():
    narrow = {"Intercept": pr.Normal(0, 0.01), "g": pr.HalfNormal(1.5)}
    fit = pr.Model("y ~ 1 + (1 | g)", CENTRES).posterior(narrow, draws=500, seed=1)
    table, rng = fit.predictive_check("prior", "g", 1, level=0.5).table, np.random.default_rng(0)
    shares = rng.binomial(100, special.expit(rng.normal(0, 1.5, 10**5) * rng.normal(size=10**5)))
    assert_allclose(table.upper, np.quantile(shares / 100, 0.75), atol=0.025)


def test_to_arviz_has_the_groups_in_each_of_its_parts():
    idata = centres().to_arviz(seed=1)
    each = (
        idata.posterior["beta"].values[..., None, 0, :] + idata.posterior["effect_g"].values[..., 0]
    )
    p = special.expit(each[..., CENTRES.g, 0] + each[..., CENTRES.g, 1] * CENTRES.x.to_numpy())
    assert_allclose(idata.log_likelihood["y"], stats.bernoulli.logpmf(CENTRES.y, p), atol=1e-5)
    assert_allclose(
        idata.posterior_predictive["y"].mean(["chain", "draw"]), p.mean((0, 1)), atol=0.05
    )
    # The slope's contrast is 1, and the prior applies at x = 1/2.
    at_zero, slope = np.concatenate(idata.prior["group_sd"].values).T
    covariance = idata.prior["group_correlation"].values.ravel() * at_zero * slope
    middle = np.sqrt(at_zero**2 + covariance + slope**2 / 4)
    correlation = (covariance + slope**2 / 2) / middle / slope
    for values, law in [
        (slope, stats.halfnorm(scale=2.5)),
        (middle, stats.halfnorm(scale=2.5)),
        (correlation, stats.beta(2, 2, -1, 2)),
        (idata.prior["effect_g"].values[..., 0, 0, 0].ravel() / at_zero, stats.norm()),
    ]:
        assert stats.kstest(values, law.cdf).pvalue > 0.001


@pytest.mark.parametrize(("sd", "matters"), [(0.3, True), (50, False)])
def test_prior_sensitivity_covers_the_sds_and_their_prior(sd, matters):
    prior = {"Intercept": pr.Normal(0, 100), "g": pr.HalfNormal(sd)}
    fit = pr.Model("y ~ 1 + (1 | g)", CENTRES).posterior(prior, draws=500, seed=1)
    row, idata = fit.prior_sensitivity().iloc[-1], fit.to_arviz()
    sds = idata.posterior["group_sd"].values.ravel()
    of_sd = stats.halfnorm.logpdf(sds, scale=sd)
    assert np.ptp(idata.log_prior["group_sd"].values.ravel() - of_sd) < 1e-9
    for name, density in [
        ("prior", of_sd + stats.norm.logpdf(idata.posterior["beta"].values.ravel(), 0, 100)),
        ("likelihood", idata.log_likelihood["y"].values.sum(axis=-1).ravel()),
    ]:
        smoothed = (array_stats.power_scale_lw(density, a, prob=0.055) for a in (0.99, 1.01))
        weights = [np.exp(each)[None] for each, _ in smoothed]
        expected = array_stats.power_scale_sense(sds[None], *weights, 0.99, 1.01)
        assert row[name] == pytest.approx(expected, rel=1e-3)
    assert row.term == "sd(Intercept | g)"
    assert (row.diagnosis != "prior matters little") == matters


def test_compare_ranks_by_a_loo_that_uses_the_groups():
    plain = pr.Model("y ~ x", CENTRES).posterior(draws=200, seed=1)
    assert centres().loo().elpd > plain.loo().elpd + 100
    assert "grouped has the highest LOO" in " ".join(
        str(pr.compare(plain=plain, grouped=centres())).split()
    )


def test_the_report_checks_the_sds_prior(tmp_path):
    centres(0.3).report(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "sd(Intercept | g)" in text and "No observation is influential" in text


def test_a_fit_saved_without_its_effects_refuses_the_checks_that_need_them(tmp_path):
    fit, path = centres(), tmp_path / "fit"
    fit.save(path)
    loaded = pr.load(path, CENTRES)
    for call in (loaded.loo, loaded.to_arviz, loaded.prior_sensitivity, loaded.predictive_check):
        with pytest.raises(pr.DataError, match="group_effects=True"):
            call()
    fit.save(path, group_effects=True)
    loaded = pr.load(path, CENTRES)
    assert loaded.loo().elpd == pytest.approx(fit.loo().elpd)
    pd.testing.assert_frame_equal(loaded.prior_sensitivity(), fit.prior_sensitivity())
