"""Which chains fork, and how their draws are joined."""

from typing import NamedTuple

import numpy as np
import pytest
from cases import simulated
from numpy.testing import assert_array_equal
from scipy import signal

import probreg as pr
from probreg.inference.sampling.engines import run_transition
from probreg.inference.sampling.forks import efficiency_of, fork_count
from probreg.inference.sampling.job import sampling
from probreg.inference.sampling.warm_up import Tuned


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9])
def test_efficiency_is_that_of_an_autoregression(correlation):
    noise = np.random.default_rng(0).normal(size=(20_000, 4, 1))
    draws = signal.lfilter([1], [1, -correlation], noise, axis=0)
    assert efficiency_of(draws) == pytest.approx((1 - correlation) / (1 + correlation), rel=0.05)


def test_only_quick_long_and_small_chains_fork():
    assert fork_count(0.6, 500, (4, 10), draws=1_000) > 1
    assert fork_count(0.1, 500, (4, 10), draws=1_000) == 1
    assert fork_count(0.6, 500, (4, 10), draws=150) == 1
    assert fork_count(0.6, 10**6, (4, 10), draws=1_000) == 1


class Count(NamedTuple):
    value: np.ndarray
    acceptance: np.ndarray


class Counter:
    most_draws = 2

    def __call__(self, state, rng, draws):
        values = state.value + np.arange(1.0, draws + 1)[:, None]
        return Count(values, np.ones(values.shape))


def test_a_chain_has_its_own_forks_end_to_end_and_as_many_draws_as_were_asked_for():
    state = Count(np.array([100.0, 200, 300, 400, 500, 600]), np.ones(6))
    with sampling(pr.Model("y ~ age", simulated())._schema, draws=8, chains=2) as job:
        values, _ = run_transition(Tuned(Counter(), state, 0, forks=3), job)
    first = np.array([101, 102, 103, 201, 202, 203, 301, 302])
    assert_array_equal(values, [first, first + 300])
