"""Two exact Markov transitions for a whitened posterior.

A call makes a run of draws for all the chains, so that a device is asked once for many. It gives
the states visited, with a leading axis of draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.backends.rows import Rows
from probreg.inference.sampling.whitening import Frame, Whitened, force, log_density

# A quarter turn of a Gaussian gives an independent draw. The jitter breaks up any cycle.
_SHORTEST_TURN, _LONGEST_TURN = 0.4 * np.pi, 0.65 * np.pi
DRAWS_IN_A_RUN = 100

type OfPosition = Callable[[Tensor], Tensor]


class State(NamedTuple):
    """`position` is (chains, coefficients). `acceptance` is the chance that the last move had."""

    position: Tensor
    log_density: Tensor
    acceptance: Tensor

    @classmethod
    def at(cls, posterior: Whitened, position: Array) -> "State":
        return cls(position, posterior.log_densities(position), np.ones(len(position)))


def last[Run: tuple[Any, ...]](run: Run) -> Run:
    return type(run)(*(part[-1] for part in run))


class Noise(NamedTuple):
    """All that is random in a Hamiltonian draw. A step's angle is (chains, 1)."""

    momentum: Tensor
    kinetic_energy: Tensor
    half_rotation: Tensor
    kick: Tensor
    uniform: Tensor

    @classmethod
    def of(cls, shape: tuple[int, ...], steps: int, rng: np.random.Generator) -> "Noise":
        momentum, (turn, uniform) = rng.standard_normal(shape), rng.random((2, *shape[:-1]))
        angle = (_SHORTEST_TURN + (_LONGEST_TURN - _SHORTEST_TURN) * turn[..., None]) / steps
        return cls(1j * momentum, half_square(momentum), np.exp(-0.5j * angle), 1j * angle, uniform)


def trajectory(rows: Rows, force: OfPosition, phase: Tensor, noise: Noise, steps: int) -> Tensor:
    """Rotate, kick, rotate (Casas, Sanz-Serna and Shaw 2022).

    `phase` is position + i momentum. A standard Normal's dynamics are a rotation of it, which is
    exact, and the kicks add the rest of the posterior.
    """

    def advance(phase: Tensor) -> Tensor:
        phase = phase * noise.half_rotation
        return (phase + noise.kick * force(phase.real)) * noise.half_rotation

    return rows.repeat(steps, advance, phase)


def hamiltonian_draw(
    rows: Rows, force: OfPosition, log_density: OfPosition, steps: int, state: State, noise: Noise
) -> State:
    phase = trajectory(rows, force, state.position + noise.momentum, noise, steps)
    position, xp = phase.real, rows.xp
    density = log_density(position)
    kinetic_gain = half_square(phase.imag, xp) - noise.kinetic_energy
    log_ratio = density - state.log_density - kinetic_gain
    return metropolis(state, position, density, log_ratio, noise.uniform, xp)


def metropolis(
    state: State,
    position: Tensor,
    log_density: Tensor,
    log_ratio: Tensor,
    uniform: Tensor,
    xp: Any = np,
) -> State:
    chance = _chance(log_ratio, xp)
    moves = uniform < chance
    return State(
        xp.where(moves[:, None], position, state.position),
        xp.where(moves, log_density, state.log_density),
        chance,
    )


def _chance(log_ratio: Tensor, xp: Any = np) -> Tensor:
    """min(1, ratio). A ratio that is not a number is a refusal."""
    return xp.fmax(xp.exp(xp.minimum(log_ratio, 0)), 0)


def half_square(values: Tensor, xp: Any = np) -> Tensor:
    return 0.5 * xp.vecdot(values, values)


def describe_hamiltonian(steps: int) -> str:
    return f"split Hamiltonian Monte Carlo ({steps} step{'s' * (steps > 1)} a draw)"


@dataclass(frozen=True)
class Hamiltonian:
    """Split Hamiltonian Monte Carlo: `steps` gradients and one density for each draw."""

    key: ClassVar[str] = "split_hmc"
    posterior: Whitened
    steps: int

    @property
    def most_draws(self) -> int:
        """Over a Dask frame, each draw is slow enough to show on a progress bar."""
        return 1 if self.posterior.target.likelihood.passes_are_costly else DRAWS_IN_A_RUN

    def __call__(self, state: State, rng: np.random.Generator, draws: int) -> State:
        posterior, rows = self.posterior, self.posterior.target.likelihood.rows
        # A device would compile a run of another length afresh, so it gets noise to spare.
        length = draws if rows.device is None else max(draws, DRAWS_IN_A_RUN)
        noise = Noise.of((length, *state.position.shape), self.steps, rng)
        given = posterior.coarse_rows, posterior.resident_frame, self.steps, state, noise, draws
        return State(*(part[:draws] for part in rows.run(_hamiltonian_run, *given)))

    def __str__(self) -> str:
        return describe_hamiltonian(self.steps)


def _hamiltonian_run(
    rows: Rows, coarse_rows: Rows, frame: Frame, steps: int, state: State, noise: Noise, draws: int
) -> State:
    of_position = partial(force, coarse_rows, frame), partial(log_density, rows, frame)
    return rows.scan(draws, partial(hamiltonian_draw, rows, *of_position, steps), state, noise)


@dataclass(frozen=True)
class Independence:
    """Metropolis-Hastings with standard Normal proposals, `tries` of them for each draw.

    The proposals do not depend on the state, so one pass over the rows scores those of a run.
    If `is_skewed`, a proposal is u or -u, chosen in proportion to their densities. That removes
    the posterior's skew from the weights (Pozza, Durante and Szabo 2024).
    """

    key: ClassVar[str] = "independence"
    most_draws: ClassVar[int] = 250
    posterior: Whitened
    tries: int
    is_skewed: bool

    def __call__(self, state: State, rng: np.random.Generator, draws: int) -> State:
        (chains, size), count = state.position.shape, draws * self.tries
        position = np.concatenate([state.position, rng.standard_normal((count * chains, size))])
        density, log_proposal = self._scored(position, chains, rng)
        log_uniform = np.log(rng.random((count, chains)))
        is_exact = np.zeros(len(position), dtype=bool)
        while True:
            weights = (density - log_proposal).reshape(-1, chains)
            held = np.array([*map(_held, weights.T.tolist(), log_uniform.T.tolist())]).T
            held = held * chains + np.arange(chains)
            log_ratio = weights[1:] - weights.flat[held[:-1]]
            # Where rounding could decide a move, both of its points are scored again in float64.
            close = np.flatnonzero(np.abs(log_ratio - log_uniform) < self.posterior.coarse_error)
            doubtful = np.union1d(close + chains, held.flat[close])
            if not len(doubtful := doubtful[~is_exact[doubtful]]):
                break
            density[doubtful] = self.posterior.log_densities(position[doubtful])
            is_exact[doubtful] = True
        kept, last_tries = held[self.tries :: self.tries], slice(self.tries - 1, None, self.tries)
        return State(position[kept], density[kept], _chance(log_ratio[last_tries]))

    def _scored(self, u: Array, chains: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The coarse log densities, and the proposal's. Signs are chosen in place."""
        if not self.is_skewed:
            return self.posterior.coarse_log_densities(u), -half_square(u)
        own, mirrored = self.posterior.both_ways(u)
        flips = rng.logistic(size=len(u)) < mirrored - own
        flips[:chains] = False
        u[flips] *= -1
        density = np.where(flips, mirrored, own)
        return density, density - np.logaddexp(own, mirrored) - half_square(u)

    def __str__(self) -> str:
        kind = "skewed " * self.is_skewed
        return f"Metropolis-Hastings with proposals from the {kind}Laplace approximation"


def _held(log_weights: list[float], log_uniforms: list[float]) -> list[int]:
    """Which point one chain holds, at first and after each proposal. Point 0 is its start."""
    held, current = [0], 0
    for proposal, log_uniform in enumerate(log_uniforms, start=1):
        if log_uniform < log_weights[proposal] - log_weights[current]:
            current = proposal
        held.append(current)
    return held
