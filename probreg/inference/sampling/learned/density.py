"""The joint posterior of the coefficients and their learned sd, in the form that `Sweeps` moves.

The coefficients are prior mean + x @ axes. Along those axes the Laplace approximation and the
learned part of the prior are both independent, so a change of sd only shifts and stretches each x.
As with groups, z is x standardised for the sd, and psi is the sd's cube root.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.inference.learned import at_marginal_mode
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.ordering import Ordering
from probreg.inference.sampling.transitions import State
from probreg.inference.sampling.whitening import Whitened
from probreg.priors.learned import LearnedSd

_GROWTHS = (0.0, *np.geomspace(0.05, 50, 19))
# A floor on the gradient's correlation with the draws, which keeps a noisy curvature positive.
_LEAST_CORRELATION = 0.1


@dataclass(frozen=True, eq=False)
class Linearised:
    """The log prior is -(`precision` · x² / sd² + |`fixed` @ x|²) / 2, and a term in the sd.

    The first axes have no `precision`. For the rest of the density, the Gaussian
    `linear` · u - `curvature` · u² / 2 stands in, but only to choose z. `ordering` acts on x.

    Here u = x / hypot(1, `growth` sd). Where the slopes can separate the classes, the likelihood
    fixes little but their direction, so what it says of x grows in step with the sd.
    """

    target: LogPosterior
    learned: LearnedSd
    centre: Array
    axes: Array
    ordering: Ordering | None
    precision: Array
    fixed: Array
    curvature: Array
    linear: Array
    growth: float = 0.0
    # Where the coefficients start in x, which has no group effects before them.
    first = 0

    @classmethod
    def of(cls, target: LogPosterior) -> "Linearised":
        """By the Laplace approximation at the sd's marginal mode."""
        target, mode = at_marginal_mode(target)
        laplace = Whitened.at_mode(target, mode)
        learned, centre = target.stated.learned, target.prior.mean
        assert learned is not None
        root, unlearned = target.prior.root @ laplace.axes.T, laplace.size - learned.rank
        shares, turn = np.linalg.eigh(root[learned.rows].T @ root[learned.rows])
        shares[:unlearned] = 0
        # Given the others, the first axes become independent in the prior too, as PyMC needs.
        fixed = root[~learned.rows] @ turn[:, :unlearned]
        turn[:, :unlearned] = turn[:, :unlearned] @ np.linalg.eigh(fixed.T @ fixed).eigenvectors
        axes = turn.T @ laplace.axes
        return cls(
            target,
            learned,
            centre,
            axes,
            laplace.ordering and laplace.ordering.in_frame(centre, axes),
            precision=shares * learned.sd**2,
            fixed=root[~learned.rows] @ turn,
            curvature=np.maximum(1 - shares, 0),
            linear=-laplace.position(centre) @ turn,
        )

    @property
    def n_logits(self) -> int:
        return self.target.likelihood.n_logits

    def ordered(self, x: Array) -> tuple[Array, Any]:
        return (x, 0.0) if self.ordering is None else self.ordering.ordered(x)

    def theta(self, ordered: Array) -> Array:
        return self.centre + ordered @ self.axes

    def value(self, x: Array) -> Array:
        """The log density, but for the learned part of the prior."""
        x, log_jacobian = self.ordered(x)
        log_prior = log_jacobian - np.square(x @ self.fixed.T).sum(axis=-1) / 2
        return self.target.likelihood.value(self.theta(x)) + log_prior

    def gradient(self, x: Array) -> Array:
        ordered = self.ordered(x)[0]
        gradient = self.target.likelihood.gradient(self.theta(ordered)) @ self.axes.T
        gradient = gradient - ordered @ self.fixed.T @ self.fixed
        return gradient if self.ordering is None else self.ordering.gradient(x, gradient)

    def refitted(self, x: Array, psi: Array) -> "Linearised":
        """By regressing the gradient on draws, (batches, chains, ...), at the likeliest growth."""
        gradients = np.concatenate([self.gradient(each) for each in x])
        x, psi = np.concatenate(x), np.concatenate(psi)

        def fitted(growth: float) -> Linearised:
            width = np.hypot(1, growth * psi**3)
            u, by_u = x / width, gradients * width
            slope = np.mean((u.mean(axis=0) - u) * by_u, axis=0) / u.var(axis=0)
            curvature = np.maximum(slope, _LEAST_CORRELATION * by_u.std(axis=0) / u.std(axis=0))
            linear = by_u.mean(axis=0) + curvature * u.mean(axis=0)
            return replace(self, curvature=curvature, linear=linear, growth=growth)

        def misfit(each: Linearised) -> float:
            given = each.given(psi)
            return float(np.sum((x * given.root - given.shift) ** 2 / 2 - np.log(given.root)))

        return min(map(fitted, _GROWTHS), key=misfit)

    def given(self, psi: Array) -> "Conditional":
        """psi is (chains, 1). One below 0 has a density that is not a number, and is refused."""
        sd = psi**3
        pull, width = self.precision / sd**2, np.hypot(1, self.growth * sd)
        root = np.sqrt(self.curvature / width**2 + pull)
        log_jacobian = -np.log(root).sum(axis=1) - np.log(psi[:, 0])
        constant = self.learned.log_density(sd[:, 0]) + log_jacobian
        return Conditional(self, psi, sd, pull, root, self.linear / width / root, constant)


class Conditional(NamedTuple):
    """z given psi, for each chain. `entries` holds the sd, and `constant` all that has no z."""

    joint: Linearised
    psi: Array
    entries: Array
    pull: Array
    root: Array
    shift: Array
    constant: Array

    def x(self, z: Array) -> Array:
        return (z + self.shift) / self.root

    def state(self, z: Array) -> State:
        return State(z, self.log_density(z), np.ones(len(z)))

    def log_density(self, z: Array) -> Array:
        x = self.x(z)
        return self.joint.value(x) - np.vecdot(self.pull, x**2) / 2 + self.constant

    def force(self, z: Array) -> Array:
        x = self.x(z)
        return (self.joint.gradient(x) - self.pull * x) / self.root + z
