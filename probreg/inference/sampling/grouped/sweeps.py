"""The transition: a split Hamiltonian step on z, and then Metropolis steps on psi that hold z."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import ClassVar, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.backends.rows import Rows, stacked
from probreg.inference.sampling.grouped.density import Conditional, Linearised, by_chain
from probreg.inference.sampling.transitions import (
    Noise,
    State,
    describe_hamiltonian,
    hamiltonian_draw,
    metropolis,
)
from probreg.threads import spans

# Of the Student-t proposal. With tails lighter than the posterior's, a chain would stick in them.
_DEGREES_OF_FREEDOM = 5
_LEAST_CURVATURE = 0.1
_ENTRIES_AHEAD, _MOST_AHEAD = 12_000, 25


class Proposal(NamedTuple):
    """Moves that leave a multivariate t unchanged. At a right `angle` they are `fresh` draws."""

    centre: Array
    root: Array
    inverse: Array
    angle: float

    @classmethod
    def of(cls, centre: Array, covariance: Array, angle: float) -> "Proposal":
        root = np.linalg.cholesky(covariance)
        return cls(centre, root, np.linalg.inv(root), angle)

    def fresh(self, count: int, rng: np.random.Generator) -> Array:
        sd = np.sqrt(_DEGREES_OF_FREEDOM / rng.chisquare(_DEGREES_OF_FREEDOM, (count, 1)))
        return self.centre + sd * rng.standard_normal((count, len(self.centre))) @ self.root.T

    def turned(self, psi: Array, rng: np.random.Generator) -> Array:
        """A t is a Normal with an unknown variance. This draws that variance given psi, and then
        turns psi towards a new Normal draw.
        """
        squares = rng.chisquare(_DEGREES_OF_FREEDOM + psi.shape[1], len(psi))
        sd = np.sqrt(self._spread(psi) / squares)[:, None]
        new = sd * rng.standard_normal(psi.shape) @ self.root.T
        return self.centre + np.cos(self.angle) * (psi - self.centre) + np.sin(self.angle) * new

    def log_correction(self, old: Array, new: Array) -> Array:
        """Hastings's."""
        growth = self._spread(new) / self._spread(old)
        return (_DEGREES_OF_FREEDOM + old.shape[1]) / 2 * np.log(growth)

    def _spread(self, psi: Array) -> Array:
        white = (psi - self.centre) @ self.inverse.T
        return _DEGREES_OF_FREEDOM + np.vecdot(white, white)


class Drift(NamedTuple):
    """How z follows psi, where groups are too small for their effects to be Gaussian.

    Each of z's entries moves at a velocity of shift + stretch z + skew √(1 + z²), for each of
    psi's. The three are (scales, entries).
    """

    shift: Array
    stretch: Array
    skew: Array

    @classmethod
    def of(cls, linearised: Linearised, psi: Array, z: Array, rng: np.random.Generator) -> "Drift":
        """The least squares fit that keeps the log density level, from draws in batches.

        With g an entry's gradient, a velocity v changes the log density at the rate v g + v'. By
        Stein's identity, two such rates have the covariance E[v w curvature + v' w'], and one has
        -E[v dg/dpsi] with the slope in psi. These need far fewer draws than the rates would.
        """
        steps = 0.05 * psi.std(axis=(0, 1))
        gram, across = np.zeros((z.shape[-1], 3, 3)), np.zeros((z.shape[-1], 3, len(steps)))
        for own, at in zip(psi, z, strict=True):
            given, nudge = linearised.given(own), rng.choice([-0.05, 0.05], at.shape)
            force = given.force(at)
            # Hutchinson's estimate of the diagonal, which is precise since z is nearly white.
            curvature = np.fmax(1 - (given.force(at + nudge) - force) / nudge, _LEAST_CURVATURE)
            moved = np.array([linearised.given(own + step).force(at) for step in np.diag(steps)])
            ones, root = np.ones(at.shape), np.sqrt(1 + at**2)
            velocity, slope = np.array([ones, at, root]).T, np.array([0 * at, ones, at / root]).T
            gram += (velocity * curvature.T[..., None]).mT @ velocity + slope.mT @ slope
            across += velocity.mT @ ((moved - force).T / steps)
        fitted = np.ascontiguousarray(np.linalg.solve(gram, across).transpose(1, 2, 0))
        return cls(*np.where(np.isfinite(fitted), fitted, 0))

    def __call__(self, z: Array, step: Array) -> tuple[Array, Array]:
        """The moved z and the log Jacobian. The opposite step undoes it.

        The skew adds to arcsinh(z), between two halves of the shift and the stretch.
        """
        shift, log_stretch, sinh = step / 2 @ self.shift, step / 2 @ self.stretch, step @ self.skew
        stretch, cosh = np.exp(log_stretch), np.sqrt(1 + sinh**2)
        z = (z + shift) * stretch
        root = np.sqrt(1 + z**2)
        log_jacobian = (2 * log_stretch + np.log(cosh + z / root * sinh)).sum(axis=1)
        return (z * cosh + root * sinh) * stretch + shift, log_jacobian


class Draw(NamedTuple):
    """What is kept of each chain. `effects` are as in `Layout`."""

    theta: Array
    entries: Array
    effects: Array
    log_density: Array
    acceptance: Array


@dataclass
class Sweeps:
    """Where the chains are, and how they move. Only the warm-up changes the settings.

    `chance` is the one that the last Hamiltonian step had. A sweep has `tries` steps on psi, and a
    draw has `repeats` sweeps. `ahead` has factorised proposals, and `noise` is for Hamiltonian
    steps. Neither has been used yet.
    """

    linearised: Linearised
    given: Conditional
    state: State
    proposal: Proposal
    chance: Array
    steps: int
    tries: int
    repeats: int = 1
    drift: Drift | None = None
    ahead: list[Conditional] = field(default_factory=list)
    noise: list[Noise] = field(default_factory=list)

    most_draws: ClassVar[int] = 10

    def __call__(self, _: "Draw", rng: np.random.Generator, draws: int) -> "Draw":
        kept = []
        for _draw in range(draws):
            for _repeat in range(self.repeats):
                self.sweep(rng)
            kept.append(self.draw())
        return stacked(kept)

    def __str__(self) -> str:
        return (
            f"{describe_hamiltonian(self.steps)}, in turn with Metropolis steps on the group "
            f"sds{f', keeping one draw in {self.repeats}' * (self.repeats > 1)}"
        )

    def draw(self) -> "Draw":
        joint, (z, log_density, _) = self.given.joint, self.state
        x = joint.ordered(self.given.x(z))[0]
        effects, theta = x[:, : joint.first].astype(np.float32), x[:, joint.first :]
        return Draw(theta, self.given.entries, effects, log_density, self.chance)

    def sweep(self, rng: np.random.Generator) -> None:
        if not self.noise:
            noise = Noise.of((self._at_once, *self.state.position.shape), self.steps, rng)
            # The force swings within a step, so its value at the middle overstates its mean.
            noise = noise._replace(kick=1j * np.sin(noise.kick.imag))
            self.noise = list(map(Noise, *noise))
        of_position = self.given.force, self.given.log_density
        self.state = hamiltonian_draw(
            Rows(), *of_position, self.steps, self.state, self.noise.pop()
        )
        self.chance = self.state.acceptance
        for _ in range(self.tries):
            self._move_scales(self._proposed(rng), rng.random(len(self.chance)))

    @property
    def _at_once(self) -> int:
        """In a small model, preparing for many sweeps costs little more than for one."""
        return min(max(_ENTRIES_AHEAD // self.state.position.size, 1), _MOST_AHEAD)

    def _proposed(self, rng: np.random.Generator) -> Conditional:
        if self.proposal.angle < np.pi / 2:
            return self.linearised.given(self.proposal.turned(self.given.psi, rng))
        if not self.ahead:
            count = (chains := len(self.chance)) * self._at_once
            batch = self.linearised.given(self.proposal.fresh(count, rng))
            self.ahead = [by_chain(itemgetter(span), count, batch) for span in spans(count, chains)]
        return self.ahead.pop()

    def _move_scales(self, other: Conditional, uniform: Array) -> None:
        z, log_ratio = self.state.position, self.proposal.log_correction(self.given.psi, other.psi)
        if self.drift is not None:
            z, log_jacobian = self.drift(z, other.psi - self.given.psi)
            log_ratio += log_jacobian
        log_density = other.log_density(z)
        log_ratio += log_density - self.state.log_density
        self.state = metropolis(self.state, z, log_density, log_ratio, uniform)
        stays = np.flatnonzero(uniform >= self.state.acceptance)

        def restored(new: Array, old: Array) -> Array:
            new[stays] = old[stays]
            return new

        self.given = by_chain(restored, len(z), other, self.given) if len(stays) else other
