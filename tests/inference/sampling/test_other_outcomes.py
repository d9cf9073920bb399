"""The posteriors of trials, ordered outcomes and sets, against quadrature."""

import itertools

import arviz_stats
import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import simulated
from quadrature import LEVELS, TOLERANCE, quadrature, worst_error
from scipy import special

import probreg as pr

SD = 3
NORMAL = pr.Normal(0, SD)


def flat(idata):
    """(chains, draws, parameters): `beta`, and then any cutpoints and their gaps."""
    beta = idata.posterior["beta"].to_numpy()
    parts = [beta.reshape(*beta.shape[:2], -1)]
    if "cutpoints" in idata.posterior:
        cutpoints = idata.posterior["cutpoints"].to_numpy()
        parts += [cutpoints[..., :1], np.log(np.diff(cutpoints))]
    return np.concatenate(parts, axis=-1)


def trials():
    frame = pd.DataFrame({"x": [-1, 0, 1], "y": [0, 1, 6], "n": [8, 5, 6]})

    def log_density(a, b):
        logs = (y * (a + b * x) - n * np.logaddexp(0, a + b * x) for x, y, n in frame.to_numpy())
        return sum(logs) - (a**2 + b**2) / (2 * SD**2)

    model = pr.Model("y ~ x", frame, trials="n")
    return model, {"Intercept": NORMAL, "x": NORMAL}, quadrature(log_density, (-9, 5), (-1, 18))


def sets():
    """Three pairs, and a set of five with two cases that counts twice."""
    members = [([1, 0], 1), ([2, 0.5], 1), ([0, 0.2], 1), ([1.5, 1, 0, 1.2, -1], 2)]
    rows = [(s, x, int(i < k), k) for s, (xs, k) in enumerate(members) for i, x in enumerate(xs)]

    def log_density(b):
        total = -(b**2) / (2 * SD**2)
        for xs, k in members:
            subsets = [b * sum(each) for each in itertools.combinations(xs, k)]
            total += k * (subsets[0] - special.logsumexp(subsets, axis=0))
        return total

    frame = pd.DataFrame(rows, columns=["s", "x", "y", "n"])
    model = pr.Model("y ~ x", frame, sets="s", weights="n")
    return model, {"x": NORMAL}, quadrature(log_density, (-3, 18))


def three_grades(counts, low, gap):
    """The log-likelihood of a group whose cutpoints are low and low + gap."""
    middle = special.expit(low + gap) - special.expit(low)
    ends = counts[0] * special.log_expit(low) + counts[2] * special.log_expit(-low - gap)
    return ends + special.xlogy(counts[1], np.maximum(middle, 1e-300))


def graded(counts):
    groups = [(x, y) for x, row in enumerate(counts) for y in np.repeat(range(3), row)]
    return pd.DataFrame(groups, columns=["x", "y"])


def rare_grade(place=lambda frame: frame, **options):
    """One row has the middle grade, so its cutpoints nearly touch."""
    counts = [(60, 1, 30), (1, 0, 9)]

    def log_density(b, low, log_gap):
        gap = np.exp(log_gap)
        prior = log_gap - (b**2 + low**2 + (low + gap) ** 2) / (2 * SD**2)
        return prior + sum(three_grades(row, low - b * x, gap) for x, row in enumerate(counts))

    quantiles = quadrature(log_density, (-2, 13), (-0.7, 2), (-11, 0), points=150)
    model = pr.Model("y ~ x", place(graded(counts)), ordinal=True, **options)
    return model, {"Intercept": NORMAL, "x": NORMAL}, quantiles


def assert_right(fit, quantiles):
    assert worst_error(flat(fit.idata), quantiles) < TOLERANCE
    assert not np.any(fit.idata.sample_stats.get("diverging", False))


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
@pytest.mark.parametrize("case", [trials, sets, rare_grade])
def test_draws_agree_with_quadrature(case, sampler):
    model, prior, quantiles = case()
    fit = model.posterior(prior, sampler=sampler, seed=1, chains=3 if sampler == "nuts" else 16)
    assert ("NUTS" in str(fit)) == (sampler == "nuts")
    assert_right(fit, quantiles)


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_a_rare_grade_on_a_device(sampler):
    model, prior, quantiles = rare_grade(device=jax.devices()[0])
    assert_right(model.posterior(prior, sampler=sampler, seed=1), quantiles)


@pytest.mark.filterwarnings("ignore::probreg.ConvergenceWarning")
def test_a_rare_grade_on_dask():
    model, prior, quantiles = rare_grade(lambda frame: dd.from_pandas(frame, npartitions=2))
    with pytest.warns(UserWarning, match="passes"):
        assert_right(model.posterior(prior, seed=1, chains=64, draws=40), quantiles)


def test_the_step_samples_a_rare_grade_in_a_users_own_call():
    model, prior, quantiles = rare_grade()
    with model.to_pymc(prior):
        options = {"tune": 20, "chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
        idata = pm.sample(step=pr.SplitHamiltonian(), **options)
    assert worst_error(flat(idata), quantiles) < TOLERANCE


@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_each_cut_keeps_the_order_where_a_group_lacks_a_grade(sampler):
    """The mode is on the boundary. With so wide a prior, the groups are problems of their own."""
    counts = [(30, 20, 25), (40, 0, 12)]
    prior = dict.fromkeys(["Intercept", "x"], pr.Normal(0, 1000))
    model = pr.Model("y ~ each_cut(x)", graded(counts), ordinal=True)
    fit = model.posterior(prior, sampler=sampler, seed=1, chains=3 if sampler == "nuts" else 8)
    assert ("NUTS" in str(fit)) == (sampler == "nuts")
    assert not np.any(fit.idata.sample_stats.get("diverging", False))
    draws = fit.idata.posterior
    assert list(draws["outcome"].to_numpy()) == ["above 0", "above 1"]
    for x, row in enumerate(counts):
        cuts = draws["cutpoints"].to_numpy() - x * draws["beta"].sel(term="x").to_numpy()
        found = np.concatenate([cuts[..., :1], np.log(np.diff(cuts))], axis=-1)
        quantiles = quadrature(
            lambda low, g, row=row: g + three_grades(row, low, np.exp(g)), (-2, 4), (-17, 1.5)
        )
        assert worst_error(found, quantiles) < TOLERANCE


def test_each_cut_keeps_the_order_at_every_row():
    frame = simulated(150, classes=4)
    model = pr.Model("y ~ each_cut(age) + each_cut(dose) + smoker", frame, ordinal=True)
    fit = model.posterior(seed=1)
    assert "NUTS" not in str(fit)
    draws = fit.idata.posterior
    beta = draws["beta"].sel(term=["age", "dose"]).to_numpy()
    logits = beta @ frame[["age", "dose"]].to_numpy().T - draws["cutpoints"].to_numpy()[..., None]
    narrowest = -np.diff(logits, axis=2).max(axis=-1)
    assert 0 < narrowest.min() < np.quantile(narrowest, LEVELS[0]) < 0.02


def test_idata_and_the_diagnostics_have_slopes_and_cutpoints():
    frame = simulated(200, classes=3).replace({"y": {0: "low", 1: "mid", 2: "top"}})
    fit = pr.Model("y ~ age + smoker", frame, ordinal=["low", "mid", "top"]).posterior(seed=1)
    beta, cutpoints = fit.idata.posterior["beta"], fit.idata.posterior["cutpoints"]
    assert beta.dims == ("chain", "draw", "outcome", "term")
    assert cutpoints.dims == ("chain", "draw", "between")
    slopes, cuts = fit.coefficients(), fit.cutpoints()
    means = beta.sel(outcome="higher", term=list(slopes.term)).mean(["chain", "draw"])
    np.testing.assert_allclose(means, slopes.estimate)
    means = cutpoints.sel(between=list(cuts.between)).mean(["chain", "draw"])
    np.testing.assert_allclose(means, cuts.estimate)
    r_hat = max(float(arviz_stats.rhat(each).max()) for each in (beta, cutpoints))
    assert f"{r_hat:.3f}" in str(fit)
    assert (fit.to_arviz(seed=1).prior["cutpoints"].diff("between") > 0).all()


def test_the_laplace_check_copes_with_cutpoints_that_nearly_touch():
    rare = pr.Model("y ~ x", graded([(600, 1, 300), (400, 0, 500)]), ordinal=True)
    assert "bell-shaped" not in str(rare.map())
    separated = pr.Model("y ~ x", graded([(600, 1, 300), (0, 0, 50)]), ordinal=True)
    assert "'x' is far from bell-shaped" in " ".join(str(separated.map()).split())
    touching = pr.Model("y ~ each_cut(x)", graded([(300, 200, 250), (400, 0, 120)]), ordinal=True)
    assert "posterior()" in str(touching.map())
