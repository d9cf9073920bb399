"""Two exact Markov transitions for a whitened posterior. Each moves all the chains at once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.backends.rows import Rows
from probreg.inference.sampling.whitening import Frame, Whitened, force

# A quarter turn of a Gaussian gives an independent draw. The jitter breaks up any cycle.
_SHORTEST_TURN, _LONGEST_TURN = 0.4 * np.pi, 0.65 * np.pi


class State(NamedTuple):
    """`position` is (chains, coefficients). `acceptance` is the chance that the last move had."""

    position: Array
    log_density: Array
    acceptance: Array

    @classmethod
    def at(cls, posterior: Whitened, position: Array) -> "State":
        return cls(position, posterior.log_density(position), np.ones(len(position)))


def trajectory(
    rows: Rows,
    frame: Frame,
    position: Tensor,
    momentum: Tensor,
    angle: Tensor,
    steps: int,
    force: Callable[..., Tensor] = force,
) -> tuple[Tensor, Tensor]:
    """Rotate, kick, rotate (Casas, Sanz-Serna and Shaw 2022). `angle` is (chains, 1).

    A standard Normal's dynamics are a rotation of position + i momentum, which is exact. The
    kicks add the rest of the posterior.
    """
    step = angle / steps
    half_rotation = rows.xp.exp(-0.5j * step)

    def advance(phase: Tensor) -> Tensor:
        phase = phase * half_rotation
        return (phase + 1j * step * force(rows, frame, phase.real)) * half_rotation

    phase = rows.repeat(steps, advance, position + 1j * momentum)
    return phase.real, phase.imag


def metropolis(
    state: State, position: Array, log_density: Array, log_ratio: Array, uniform: Array
) -> State:
    """Move each chain with chance min(1, ratio). A ratio that is not a number is a refusal."""
    chance = np.exp(np.minimum(np.fmax(log_ratio, -np.inf), 0))
    moves = uniform < chance
    return State(
        np.where(moves[:, None], position, state.position),
        np.where(moves, log_density, state.log_density),
        chance,
    )


def half_square(values: Array) -> Array:
    return 0.5 * np.vecdot(values, values)


@dataclass(frozen=True)
class Hamiltonian:
    """Split Hamiltonian Monte Carlo: `steps` gradients and one density for each draw."""

    key: ClassVar[str] = "split_hmc"
    posterior: Whitened
    steps: int

    def __call__(self, state: State, rng: np.random.Generator) -> State:
        momentum = rng.standard_normal(state.position.shape)
        turn, uniform = rng.random((2, len(momentum)))
        angle = _SHORTEST_TURN + (_LONGEST_TURN - _SHORTEST_TURN) * turn[:, None]
        position, last_momentum = self._travel(state.position, momentum, angle)
        log_density = self.posterior.log_density(position)
        kinetic_gain = half_square(last_momentum) - half_square(momentum)
        log_ratio = log_density - state.log_density - kinetic_gain
        return metropolis(state, position, log_density, log_ratio, uniform)

    def _travel(self, position: Array, momentum: Array, angle: Array) -> tuple[Array, Array]:
        rows, frame = self.posterior.force_rows, self.posterior.frame
        return rows.run(trajectory, frame, position, momentum, angle, self.steps)

    def __str__(self) -> str:
        return f"split Hamiltonian Monte Carlo ({self.steps} step{'s' * (self.steps > 1)} a draw)"


@dataclass(frozen=True)
class Independence:
    """Metropolis-Hastings with standard Normal proposals, `tries` of them for each draw.

    The proposals do not depend on the state, so one pass over the rows scores those of the
    next `ahead` draws.
    """

    key: ClassVar[str] = "independence"
    posterior: Whitened
    tries: int
    ahead: int
    _scored: list[tuple[Array, Array]] = field(default_factory=list, init=False, repr=False)

    def __call__(self, state: State, rng: np.random.Generator) -> State:
        if not self._scored:
            self._score(len(state.position), rng)
        for _ in range(self.tries):
            position, log_density = self._scored.pop()
            log_ratio = log_density + half_square(position)
            log_ratio -= state.log_density + half_square(state.position)
            state = metropolis(state, position, log_density, log_ratio, rng.random(len(position)))
        return state

    def _score(self, chains: int, rng: np.random.Generator) -> None:
        proposals = rng.standard_normal((self.ahead * self.tries, chains, self.posterior.size))
        densities = self.posterior.log_densities(proposals.reshape(-1, self.posterior.size))
        self._scored.extend(zip(proposals, densities.reshape(-1, chains), strict=True))

    def __str__(self) -> str:
        return "Metropolis-Hastings with proposals from the Laplace approximation"
