"""Fits the coordinates and tunes the sweeps. Nothing adapts afterwards."""

import math
from typing import NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.inference.sampling.forks import DRAWS_TO_PART, efficiency_of, fork_count
from probreg.inference.sampling.grouped.start import Start
from probreg.inference.sampling.grouped.sweeps import Drift, Proposal, Sweeps
from probreg.inference.sampling.job import Job
from probreg.inference.sampling.warm_up import Tuned

_FEWEST_CHAINS = 4
_SHORT_WINDOW, _MOST_SHORT_WINDOWS, _LONG_WINDOWS = 15, 30, (40, 100, 200, 400)
_ACCEPTANCE, _SCALES_ACCEPTANCE = 0.85, 0.3
# Effective draws for each kept one. With fewer, R-hat would fail by chance.
_EFFICIENCY = 0.35
# Scales that mix as well as this would gain nothing from a drift.
_WITHOUT_A_DRIFT = 0.5
_MOST_STEPS, _MOST_TRIES, _MOST_REPEATS = 64, 4, 10
# The most sweeps of a window that the refit reads.
_FOR_THE_GAUSSIAN, _FOR_THE_DRIFT = 50, 25


class _Window(NamedTuple):
    """Each is (sweeps, chains, ...)."""

    z: Array
    x: Array
    psi: Array
    acceptance: Array
    scales_acceptance: Array


def warm_up(start: Start, job: Job) -> Tuned:
    """Its transition is a `Sweeps`."""
    chains, rng = job.chains, job.rng
    given = start.linearised.given(np.tile(start.psi, (max(chains, _FEWEST_CHAINS), 1)))
    state = given.state(0.5 * rng.standard_normal(given.shift.shape))
    proposal, count = Proposal.of(start.psi, start.covariance, np.pi / 2), 0
    tries = min((len(start.psi) + 1) // 2, _MOST_TRIES)
    sweeps = Sweeps(start.linearised, given, state, proposal, state.acceptance, 4, tries)

    def run(length: int) -> _Window:
        nonlocal count
        visited, count = [], count + length
        for _ in range(length):
            sweeps.sweep(rng)
            z, chances = sweeps.state.position, (sweeps.chance, sweeps.state.acceptance)
            visited.append((z, sweeps.given.x(z), sweeps.given.psi, *chances))
            job.bar.tick()
        return _Window(*map(np.array, zip(*visited, strict=True)))

    # Laplace's mode can be many sds from the posterior's, so the chains first have to arrive.
    for _ in range(_MOST_SHORT_WINDOWS):
        before, window = sweeps.proposal, run(_SHORT_WINDOW)
        _refit(sweeps, window, rng)
        moved = before.inverse @ (window.psi.mean(axis=(0, 1)) - before.centre)
        if np.abs(moved).max() < 0.6 and window.acceptance.mean(axis=0).min() > 0.6:
            break
    for length in _LONG_WINDOWS:
        window = run(length)
        _refit(sweeps, window, rng)
        slow = np.concatenate([window.x[..., given.joint.first :], window.psi], axis=-1)
        efficiency = efficiency_of(slow)
        if length * efficiency > 20 and length > _LONG_WINDOWS[0]:
            break
    sweeps.repeats = math.ceil(min(_EFFICIENCY / efficiency, _MOST_REPEATS))
    if sweeps.repeats > 1 and efficiency_of(window.psi) <= efficiency:
        # The scales are the slowest, and another step on them costs less than another sweep.
        sweeps.tries = max(sweeps.tries, 2)
    psi, z = sweeps.given.psi[:chains], sweeps.state.position[:chains]
    forks = fork_count(efficiency * sweeps.repeats, given.joint.n_logits, z.shape, job.draws)
    _place(sweeps, psi.repeat(forks, axis=0), z.repeat(forks, axis=0))
    if forks > 1:
        run(DRAWS_TO_PART * sweeps.repeats)
    return Tuned(sweeps, sweeps.draw(), count, forks)


def _refit(sweeps: Sweeps, window: _Window, rng: np.random.Generator) -> None:
    length = len(window.x)
    # The rejection rate is proportional to the square of the step's length.
    growth = math.sqrt((1 - window.acceptance.mean()) / (1 - _ACCEPTANCE))
    sweeps.steps = min(math.ceil(sweeps.steps * np.clip(growth, 0.5, 2)), _MOST_STEPS)

    old, psi = sweeps.proposal, window.psi.reshape(-1, window.psi.shape[-1])
    # The old covariance keeps the new one from collapsing where few moves were accepted.
    share = length / (length + _SHORT_WINDOW)
    covariance = share * np.cov(psi.T) + (1 - share) * old.root @ old.root.T
    growth = np.clip(window.scales_acceptance.mean() / _SCALES_ACCEPTANCE, 0.5, 2)
    sweeps.proposal = Proposal.of(psi.mean(axis=0), covariance, min(old.angle * growth, np.pi / 2))

    some = slice(None, None, math.ceil(length / _FOR_THE_GAUSSIAN))
    if length > _SHORT_WINDOW and (sweeps.drift or efficiency_of(window.psi) < _WITHOUT_A_DRIFT):
        few = slice(None, None, math.ceil(length / _FOR_THE_DRIFT))
        sweeps.drift = Drift.of(sweeps.linearised, window.psi[few], window.z[few], rng)
    sweeps.linearised = sweeps.linearised.refitted(window.x[some], window.psi[some])
    _place(sweeps, sweeps.given.psi, sweeps.state.position)


def _place(sweeps: Sweeps, psi: Array, z: Array) -> None:
    sweeps.given, sweeps.ahead, sweeps.noise = sweeps.linearised.given(psi), [], []
    sweeps.state, sweeps.chance = sweeps.given.state(z), np.ones(len(z))
