"""When a MAP's Laplace intervals are called a poor stand-in for the posterior."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from cases import simulated, two_by_two
from posteriors import independent, posterior_of

from probreg.inference.variance.laplace_check import (
    laplace_problem,
    pareto_k,
    probe_gaps,
    probe_steps,
)


def problem(*arguments):
    target, _ = posterior_of(*arguments)
    mode = target.mode()
    return laplace_problem(target, mode.theta, mode.covariance())


@pytest.mark.parametrize(("rows", "classes"), [(300, 2), (1500, 4), (30_000, 2)])
def test_ordinary_data_pass(rows, classes):
    assert problem("y ~ age + dose + smoker + region", simulated(rows, classes)) is None


def test_a_level_without_events_is_named():
    assert "'x' is far from bell-shaped" in problem("y ~ x", two_by_two(exposed=(0, 40)))


@pytest.mark.parametrize("size", [3, 12, 200])
def test_a_rare_level_is_found_in_tall_data(size):
    frame = simulated(40_000).assign(rare=0)
    frame.loc[: size - 1, ["rare", "y"]] = 1, 0
    assert "'rare'" in problem("y ~ age + dose + rare", frame)


def test_many_slight_skews_add_up():
    groups = np.repeat(np.arange(400), 40)
    frame = pd.DataFrame({"g": groups, "y": np.tile(np.arange(40) < 8, 400)})
    assert "Pareto k" in problem("y ~ 0 + C(g)", frame, independent(2.5))


def test_the_probe_matches_a_closed_form():
    """For 5 events in 50 and a flat prior, the mode is log(1/9) and the variance 1/4.5."""
    target, _ = posterior_of("y ~ 1", pd.DataFrame({"y": np.arange(50) < 5}), independent(1e6))
    mode = target.mode()
    logits = np.log(1 / 9) + np.array([0, 3, -3]) / np.sqrt(4.5)
    values = 5 * logits - 50 * np.log1p(np.exp(logits))
    gap = probe_gaps(target.values, mode.theta, probe_steps(target.likelihood, mode.covariance()))
    np.testing.assert_allclose(gap[:, 0], values[1:] - values[0] + 4.5, rtol=1e-4)


@pytest.mark.parametrize("spread", [0.5, 2, 10])
def test_pareto_k_equals_arviz(spread):
    log_weights = spread * np.random.default_rng(0).standard_normal(1000)
    # psislw negates its input.
    assert pareto_k(log_weights) == pytest.approx(array_stats.psislw(-log_weights)[1])
