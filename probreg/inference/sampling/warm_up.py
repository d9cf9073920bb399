"""Chooses and tunes a transition. Nothing adapts afterwards, so the kept draws are exact MCMC."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from probreg.array_types import Array
from probreg.errors import warn
from probreg.inference.sampling.forks import DRAWS_TO_PART, efficiency_of, fork_count
from probreg.inference.sampling.transitions import (
    Hamiltonian,
    Independence,
    State,
    half_square,
    last,
)
from probreg.inference.sampling.whitening import Whitened
from probreg.inference.variance.laplace_check import PROBE_SDS, probe_gaps
from probreg.threads import spans

# Acceptance, R-hat and effective sample size all miss a tail that the proposals never reach,
# so only probes of the tails can allow them. Past a slight gap they linger in the tails, and
# pay only where passes are costly.
_SLIGHT_GAP, _LARGEST_GAP_IF_COSTLY, _LARGEST_GAP_TO_SKEW = 0.5, 1.0, 1.5
# Skewed proposals are probed in every direction, where 1 in 10,000 of them lands. A point there
# may be this much likelier than a typical one, in logs, for one try a draw and for two.
_FAR_SHARE, _FAR_PROBES, _FAR_GAP_FOR_ONE_TRY, _FAR_GAP_FOR_TWO = 1e-4, 64, 1.8, 2.6
# Below this, a second density for each proposal costs little beside the rest of a run.
_FEW_LOGITS = 600
_PROPOSAL_WARM_UP = 32
_LARGEST_GAP_WITHOUT_REFIT, _MOST_STEPS_WITHOUT_REFIT = 4.0, 3
_ACCEPTANCE, _ACCEPTANCE_AFTER_REFIT = 0.87, 0.92
# Skewed proposals are refused mostly in the tails, where refusals cost most.
_ACCEPTANCE_IF_SKEWED = 0.96
_WINDOW, _REFIT_WINDOW, _MOST_REFITS = 25, 150, 6
_MOST_STEPS = 128
_FEWEST_CHAINS = 4


class Tuned(NamedTuple):
    """A transition, the state that its chains have reached, and the draws that took.

    The state has each chain's `forks` side by side.
    """

    transition: Any
    state: Any
    draws: int
    forks: int = 1

    def __str__(self) -> str:
        forks = f" Each chain joins the draws of {self.forks} forks." * (self.forks > 1)
        after = f"after {self.draws:,} warm-up draws a chain"
        return f"PyMC ran probreg's {self.transition}, {after}.{forks}"


def warm_up(
    laplace: Whitened, chains: int, draws: int, rng: np.random.Generator, tick: Callable[[], None]
) -> Tuned:
    """The cheapest transition that is safe. `tick` is called after each warm-up draw."""
    gap, passes_are_costly = probe_gap(laplace), laplace.target.likelihood.passes_are_costly
    posterior = laplace.recentred(rng) if gap < _LARGEST_GAP_TO_SKEW else laplace
    tuner = _Tuner(posterior, max(chains, _FEWEST_CHAINS), rng, tick)
    if gap < _LARGEST_GAP_TO_SKEW and (independence := tuner.independence(gap)):
        tuner.keep(chains)
        return Tuned(independence, tuner.state, tuner.draws)
    if passes_are_costly:
        _announce_passes(draws)
    transition = tuner.hamiltonian(gap)
    tuner.keep(chains)
    forks = tuner.fork(transition, draws)
    return Tuned(transition, tuner.state, tuner.draws, forks)


def tuned_hamiltonian(laplace: Whitened, rng: np.random.Generator) -> Hamiltonian:
    return _Tuner(laplace, _FEWEST_CHAINS, rng, lambda: None).hamiltonian(probe_gap(laplace))


def probe_gap(laplace: Whitened) -> float:
    return float(np.abs(_gaps(laplace)).max())


def _gaps(laplace: Whitened) -> Array:
    """From a standard Normal, both ways along each coefficient and each gap between cuts."""
    steps = laplace.target.likelihood.parameters.to_data_units(laplace.axes).T
    centre, ordering = np.zeros(laplace.size), laplace.frame.ordering
    if ordering is not None:
        steps = np.vstack([steps, ordering.gradients(centre)])
    steps = PROBE_SDS * steps / np.linalg.norm(steps, axis=1, keepdims=True)
    return probe_gaps(laplace.log_densities, centre, steps)


def _fewest_skewed_tries(posterior: Whitened, rng: np.random.Generator) -> float:
    """For each draw, so that the chains do not linger in a tail. It is inf if none are enough."""
    is_costly = posterior.target.likelihood.passes_are_costly
    along_axes = np.abs(np.logaddexp(*_gaps(posterior)) - np.log(2)).max()
    if not along_axes < (_LARGEST_GAP_IF_COSTLY if is_costly else _SLIGHT_GAP):
        return math.inf
    near = rng.standard_normal((_FAR_PROBES, posterior.size))
    far = (
        near * np.sqrt(special.chdtri(posterior.size, _FAR_SHARE) / np.vecdot(near, near))[:, None]
    )
    u = np.vstack([far, near[:_PROPOSAL_WARM_UP]])
    weights = np.logaddexp(*posterior.both_ways(u)) + half_square(u)
    gap = weights[:_FAR_PROBES].max() - np.median(weights[_FAR_PROBES:])
    if gap < _FAR_GAP_FOR_ONE_TRY:
        return 1
    # In many dimensions the weights vary everywhere, and so less of the gap belongs to a tail.
    excess = gap - _FAR_GAP_FOR_TWO - posterior.size / 36
    return 2 if excess < 0 else 4 if is_costly and excess < 1 else math.inf


def _announce_passes(draws: int) -> None:
    warn(
        "This posterior is too far from Gaussian to score many draws in each pass over the Dask "
        f"frame. It needs at least {2 * (draws + 2 * _WINDOW):,} passes, and typically "
        f"{4 * (draws + 2 * _REFIT_WINDOW):,}. To spend fewer, ask for fewer draws and more "
        "chains, merge rare levels, or load the rows into memory."
    )


class _Tuner:
    def __init__(
        self, posterior: Whitened, chains: int, rng: np.random.Generator, tick: Callable[[], None]
    ) -> None:
        self._posterior, self._rng, self._tick = posterior, rng, tick
        # A draw from the Laplace approximation can land where the posterior is nil, and stick.
        self.state = State.at(posterior, 0.1 * rng.standard_normal((chains, posterior.size)))
        self.draws, self._visited = 0, self.state.position[None]

    def independence(self, gap: float) -> Independence | None:
        """The cheapest whose tails are safe and whose draws move often enough, if there is one."""
        likelihood = self._posterior.target.likelihood
        trial = self._rng.standard_normal((_PROPOSAL_WARM_UP, self._posterior.size))
        self._posterior = self._posterior.with_fast_density(trial)
        if gap < _SLIGHT_GAP and likelihood.n_logits > _FEW_LOGITS:
            plain = Independence(self._posterior, 1, is_skewed=False)
            if self._run(plain, _PROPOSAL_WARM_UP) >= _ACCEPTANCE:
                return plain
        if (fewest := _fewest_skewed_tries(self._posterior, self._rng)) == math.inf:
            return None
        acceptance = self._run(Independence(self._posterior, 1, True), _PROPOSAL_WARM_UP)
        for tries in range(int(fewest), 5 if likelihood.passes_are_costly else 3):
            if 1 - (1 - acceptance) ** tries >= _ACCEPTANCE_IF_SKEWED:
                return Independence(self._posterior, tries, is_skewed=True)
        return None

    def hamiltonian(self, gap: float) -> Hamiltonian:
        trial = self._rng.standard_normal(self.state.position.shape)
        self._posterior = self._posterior.with_fast_force(trial)
        # A single step is accepted often enough on average, but lingers in a skewed tail.
        transition = self._add_steps(1 if gap < _SLIGHT_GAP else 2)
        if gap <= _LARGEST_GAP_WITHOUT_REFIT and transition.steps <= _MOST_STEPS_WITHOUT_REFIT:
            self._run(transition, _WINDOW)
            return transition
        for _ in range(_MOST_REFITS):
            self._run(transition, _REFIT_WINDOW)
            stretch = self._refit(np.concatenate(self._visited))
            # The axes now fit a long tail, and are too coarse for the steep side opposite it.
            steps = max(3, transition.steps * 2 // 3)
            transition = self._add_steps(steps, _ACCEPTANCE_AFTER_REFIT)
            if stretch < 1.5:
                break
        return transition

    def keep(self, chains: int) -> None:
        self.state = State(*(part[:chains] for part in self.state))

    def fork(self, transition: Hamiltonian, draws: int) -> int:
        """Forks each chain if that pays, and says into how many."""
        likelihood, u = self._posterior.target.likelihood, self._visited
        # A device would compile the larger batch afresh.
        if likelihood.passes_are_costly or likelihood.rows.device is not None:
            return 1
        # The distance from the centre shows a chain that lingers in a tail.
        efficiency = efficiency_of(np.dstack([u, half_square(u)]))
        forks = fork_count(efficiency, likelihood.n_logits, self.state.position.shape, draws)
        if forks > 1:
            self.state = State(*(part.repeat(forks, axis=0) for part in self.state))
            self._run(transition, DRAWS_TO_PART)
        return forks

    def _add_steps(self, steps: int, wanted: float = _ACCEPTANCE) -> Hamiltonian:
        while True:
            transition = Hamiltonian(self._posterior, steps)
            acceptance = self._run(transition, _WINDOW)
            if acceptance >= wanted or steps == _MOST_STEPS:
                return transition
            # The rejection rate is proportional to the square of the step's length.
            growth = min(2, math.sqrt((1 - acceptance) / (1 - wanted)))
            steps = min(math.ceil(steps * growth), _MOST_STEPS)

    def _refit(self, positions: Array) -> float:
        """Whiten by these draws. Returns the most that any axis was stretched."""
        old, new = self._posterior, self._posterior.refitted(positions)
        self._posterior = new
        self.state = State.at(new, new.position(old.free(self.state.position)))
        return float(np.linalg.norm(old.position(old.centre + new.axes), 2))

    def _run(self, transition: Hamiltonian | Independence, draws: int) -> float:
        """The mean chance of acceptance. It leaves the positions in `_visited`."""
        runs = []
        for span in spans(draws, transition.most_draws):
            runs.append(transition(self.state, self._rng, span.stop - span.start))
            self.state = last(runs[-1])
            for _ in range(span.start, span.stop):
                self._tick()
        self.draws += draws
        self._visited, _, acceptance = map(np.concatenate, zip(*runs, strict=True))
        return float(acceptance.mean())
