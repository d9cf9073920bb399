"""LOO for rows that decide a coefficient, against quadrature."""

import re

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from cases import simulated, two_by_two
from scipy import special

import probreg as pr

# A refit's Monte Carlo error is about 0.02, and that of an ordinary row up to 0.04.
TOLERANCE = 0.08


def grid(first, second):
    return np.array([each.ravel() for each in np.meshgrid(first, second)])


def left_out(log_lik, log_prior, counts):
    """Each row's exact log predictive density, from log densities on a grid."""
    joint = counts @ log_lik + log_prior
    return special.logsumexp(joint) - special.logsumexp(joint - log_lik, axis=1)


def exact_for_one_slope(frame, sd, slopes):
    a, b = grid(np.linspace(-5, 5, 101), slopes)
    log_lik = special.log_expit((2 * frame[["y"]].to_numpy() - 1) * (a + np.outer(frame.x, b)))
    return left_out(log_lik, -(a**2) / 50 - (b / sd) ** 2 / 2, np.ones(len(frame)))


def posterior_for_one_slope(frame, sd):
    prior = {"Intercept": pr.Normal(0, 5), "x": pr.Normal(0, sd)}
    return pr.Model("y ~ x", frame).posterior(prior, seed=1)


@pytest.mark.parametrize(
    ("exposed", "sd"), [((1, 1), 2.5), ((1, 1), 10), ((1, 1), 1000), ((1, 2), 10)]
)
def test_a_row_that_decides_a_coefficient(exposed, sd):
    frame = two_by_two((4, 20), exposed)
    loo = posterior_for_one_slope(frame, sd).loo()
    exact = exact_for_one_slope(frame, sd, np.linspace(-5 * sd, 5 * sd, 800))
    np.testing.assert_allclose(loo.elpd_i, exact, atol=TOLERANCE)
    assert loo.pareto_k.refitted.values.tolist() == (frame.x == 1).tolist()
    assert loo.elpd == pytest.approx(loo.elpd_i.sum().item()) and not loo.warning


def test_an_outlier_that_flattens_a_slope():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    frame = pd.DataFrame({"x": [*x, 100], "y": [*(rng.logistic(size=60) < 1.5 * x) * 1, 0]})
    exact = exact_for_one_slope(frame, 2.5, np.linspace(-1, 5, 800))
    loo = posterior_for_one_slope(frame, 2.5).loo()
    assert loo.elpd_i[-1] == pytest.approx(exact[-1], abs=TOLERANCE)


def test_softmax_with_counts_and_many_coefficients():
    # With no intercept and independent priors, each group has a posterior of its own.
    groups = [[(0, 1)], [(1, 1)], [(2, 2)], [(0, 9), (1, 1)], [(0, 7), (1, 5), (2, 6)]] * 3
    rows = [(f"g{g}", y, n) for g, cells in enumerate(groups) for y, n in cells]
    frame = pd.DataFrame(rows, columns=["g", "y", "n"])
    logits = grid(*[np.linspace(-30, 30, 201)] * 2)
    log_p = special.log_softmax(np.insert(logits, 0, 0, axis=0), axis=0)
    log_prior = -np.square(logits / 6).sum(axis=0) / 2
    exact = np.concatenate(
        [left_out(log_p[g.y], log_prior, g.n.to_numpy()) for _, g in frame.groupby("g", sort=False)]
    )
    loo = pr.Model("y ~ 0 + g", frame, weights="n").posterior(pr.Normal(0, 6), seed=1).loo()
    errors = (loo.elpd_i - exact.repeat(frame.n))[loo.pareto_k.refitted]
    assert len(errors) >= 9 and not loo.warning
    np.testing.assert_allclose(errors, 0, atol=0.15)
    assert loo.elpd == pytest.approx(exact @ frame.n, abs=0.5)


def test_a_dask_frame_gets_the_same_correction():
    frame = two_by_two((4, 20), (1, 1))
    saved = posterior_for_one_slope(frame, 10)
    lazy = pr.Model("y ~ x", dask.dataframe.from_pandas(frame, npartitions=2))
    remote = type(saved)(**{**vars(saved), "_training": lazy._training}).loo()
    local = saved.loo()
    assert (remote.elpd, remote.se, remote.p) == pytest.approx((local.elpd, local.se, local.p))


def test_rows_past_the_limit_are_counted_and_marked_but_not_named(monkeypatch):
    monkeypatch.setattr("probreg.results.checks.loo._MOST_REFITS", 4)
    frame = two_by_two().set_axis(range(100, 180))
    frame["site"] = [f"lone {row}" if row < 110 else "common" for row in frame.index]
    fit = pr.Model("y ~ x + site", frame).posterior({"site": pr.Normal(0, 6)}, seed=1)
    with pytest.warns(pr.ProbregWarning, match="for 6 of 80 observations") as caught:
        k = fit.loo().pareto_k
    assert not re.search(r"1\d\d", str(caught[0].message))
    assert k.refitted.sum() == 4
    assert k.row[k.refitted | k.unreliable].values.tolist() == list(range(100, 110))


def test_healthy_rows_are_not_refitted():
    fit = pr.Model("y ~ age + dose + smoker + region", simulated(classes=3)).posterior(seed=1)
    assert not fit.loo().pareto_k.refitted.any()
