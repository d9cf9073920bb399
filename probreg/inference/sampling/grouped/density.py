"""The joint posterior, in coordinates z that are nearly standard Normal whatever the scales are.

Each row's likelihood is replaced by a fixed Gaussian in its logits. For any scales, that gives
the effects and coefficients x a Gaussian with mean m and precision L L', and x = m + L⁻ᵀ z. The
Gaussian only chooses the coordinates: the density is the exact one, with the Jacobian.

The scales are psi: the sds' cube roots, and then the atanh correlations. The cube root is nearly
Normal even where an sd may be 0, and the log then has a long tail.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.families.family import Curvature, Family
from probreg.inference.optimise.objective import WorkingPrior
from probreg.inference.sampling.grouped.gaussian import Factorisation, Tables, times
from probreg.inference.sampling.ordering import Ordering
from probreg.inference.sampling.transitions import State
from probreg.likelihood.grouped.block import GroupedBlock
from probreg.likelihood.grouped.layout import joined
from probreg.priors.groups import ScalesPrior

# Float32 is quicker from this many rows, and too coarse from this many trials.
_FEWEST_ROWS_FOR_FLOAT32, _MOST_TRIALS_FOR_FLOAT32 = 500, 1e6


@dataclass(frozen=True, eq=False)
class Joint:
    """x is (chains, size): the effects b in working units, and then the free coefficients."""

    block: GroupedBlock
    prior: WorkingPrior
    scales_prior: ScalesPrior
    ordering: Ordering | None

    @cached_property
    def coarse(self) -> GroupedBlock:
        """For forces, whose rounding the Metropolis correction makes harmless."""
        block, rows = self.block, self.block.fixed.size
        trials = block.fixed.total(np.ones(rows))
        if rows < _FEWEST_ROWS_FOR_FLOAT32 or trials > _MOST_TRIALS_FOR_FLOAT32:
            return block
        x, loading = block.x.astype(np.float32), block.loading.astype(np.float32)
        return replace(block, fixed=block.fixed.astype(np.float32), x=x, loading=loading)

    @cached_property
    def first(self) -> int:
        """Where the coefficients start in x."""
        return self.block.layout.size

    @property
    def n_logits(self) -> int:
        return self.block.fixed.size * len(self.block.loading)

    def ordered(self, x: Array) -> tuple[Array, Any]:
        """x with theta in place of the free coefficients, and the log Jacobian."""
        if self.ordering is None:
            return x, 0.0
        theta, log_jacobian = self.ordering.ordered(x[..., self.first :])
        return np.concatenate([x[..., : self.first], theta], axis=-1), log_jacobian

    def value(self, x: Array) -> Array:
        """The log density, but for the effects' prior."""
        x, log_jacobian = self.ordered(x)
        likelihood = _rows(self.block, x).log_likelihood(self.block.fixed.weights)
        return likelihood + self.prior.value(x[:, self.first :]) + log_jacobian

    def gradient(self, x: Array) -> Array:
        block, first, ordered = self.coarse, self.first, self.ordered(x)[0]
        score = _rows(block, ordered.astype(block.x.dtype)).score()
        gradient = _transpose_times(block, block.fixed.weighted(score))
        gradient[:, first:] += self.prior.gradient(ordered[:, first:])
        if self.ordering is not None:
            gradient[:, first:] = self.ordering.gradient(x[:, first:], gradient[:, first:])
        return gradient

    def linearised(self, draws: Array) -> "Linearised":
        """The Gaussian with the mean gradient and curvature of draws, (batches, chains, size)."""
        block, first, mean = self.block, self.first, draws.mean(axis=(0, 1))
        linear = sum(self.gradient(x).mean(axis=0) for x in draws) / len(draws)
        flat, jacobian = draws.reshape(-1, len(mean)).copy(), np.eye(len(mean) - first)
        precision = self.prior.precision
        if (ordering := self.ordering) is not None:
            # Curvature is infinite where two cuts meet, so every draw is given the typical gaps.
            free, theta = mean[first:], flat[:, first:]
            gaps = ordering.gaps(ordering.ordered(free)[0])
            theta += (gaps - ordering.gaps(theta)) @ ordering.directions
            shrinkage, of_gaps = np.exp(-gaps / ordering.scale), ordering.gradients(free)
            jacobian -= (ordering.directions.T * shrinkage) @ of_gaps
            precision = jacobian.T @ precision @ jacobian
            precision += (of_gaps.T * shrinkage / ordering.scale**2) @ of_gaps
        j, k, _ = _rows(block, flat[0]).curvature()
        batches = flat.reshape(draws.shape)
        total = sum(_rows(block, x).curvature().values.sum(axis=0) for x in batches)
        values = block.fixed.weighted(total / len(flat))
        products, own = block.products(Curvature(j, k, values), True), slice(-len(jacobian), None)
        if ordering is not None:
            for table in (products.across, products.corner, products.corner.T):
                table[..., own] = table[..., own] @ jacobian
        products.corner[own, own] += precision

        # The Gaussian's gradient is `linear` less its precision times x.
        logits = block.fixed.predictor.logits(block.fixed.z, jacobian @ mean[first:])
        logits, curved = logits + block.times(mean[:first]), np.zeros(logits.shape)
        np.add.at(curved, j, values * logits[k])
        np.add.at(curved, k[j < k], (values * logits[j])[j < k])
        at_mean = _transpose_times(block, curved)
        at_mean[first:] = at_mean[first:] @ jacobian + precision @ mean[first:]
        return Linearised(self, Tables.of(products), linear + at_mean)


def _rows(block: GroupedBlock, x: Array) -> Family:
    effects, theta = x[..., : block.layout.size], x[..., block.layout.size :]
    logits = block.fixed.logits(theta)
    logits += block.times(effects)
    return block.fixed.family(logits, block.fixed.y)


def _transpose_times(block: GroupedBlock, by_logit: Array) -> Array:
    by_theta = block.fixed.predictor.transpose_times(block.fixed.z, by_logit)
    return np.concatenate([block.transpose_times(by_logit), by_theta], axis=-1, dtype=float)


class Linearised(NamedTuple):
    """A Gaussian in place of `Joint.value`: linear'x - x' tables x / 2."""

    joint: Joint
    tables: Tables
    linear: Array

    def refitted(self, x: Array, psi: Array) -> "Linearised":
        """To draws in batches. With groups, one Gaussian serves every psi."""
        return self.joint.linearised(x)

    def given(self, psi: Array) -> "Conditional":
        """psi is (chains, scales)."""
        layout, prior = self.joint.block.layout, self.joint.scales_prior
        phi, log_roots = psi.copy(), np.log(psi[:, : len(prior.sds)])
        phi[:, : len(prior.sds)] = 3 * log_roots
        constant = prior.value(phi) - log_roots.sum(axis=1)
        # Scales with no prior density will be rejected. Zeros stand in, to keep the algebra finite.
        usable = np.where(constant[:, None] > -np.inf, phi, 0)
        entries = prior.scales.entries(usable)
        root, precisions = prior.scales.root(entries), []
        for terms, levels in zip(layout.terms, layout.levels, strict=True):
            own = root[:, terms, terms]
            inverse = 1 / own if own.shape[1] == 1 else np.linalg.inv(own)
            precision = inverse.mT @ inverse
            if layout.channels > 1:
                precision = np.kron(precision, np.eye(layout.channels))
            precisions.append(precision[..., None])
            constant -= levels.count * layout.channels * np.log(entries[:, terms]).sum(axis=1)
        factor = Factorisation.of(layout, self.tables, precisions)
        shift = factor.whiten(self.linear[None].repeat(len(phi), axis=0))
        constant += factor.log_jacobian
        return Conditional(self.joint, psi, entries, tuple(precisions), factor, shift, constant)


class Conditional(NamedTuple):
    """z given psi, for each chain. `constant` is the part of the log density that has no z."""

    joint: Joint
    psi: Array
    entries: Array
    precisions: tuple[Array, ...]
    factor: Factorisation
    shift: Array
    constant: Array

    def x(self, z: Array) -> Array:
        return self.factor.unwhiten(z + self.shift)

    def state(self, z: Array) -> State:
        return State(z, self.log_density(z), np.ones(len(z)))

    def log_density(self, z: Array) -> Array:
        """Of z and psi together."""
        x = self.x(z)
        squares = np.vecdot(x[:, : self.joint.first], self._pull(x))
        return self.joint.value(x) - squares / 2 + self.constant

    def force(self, z: Array) -> Array:
        """The gradient of the log density, less that of a standard Normal's."""
        x = self.x(z)
        gradient = self.joint.gradient(x)
        gradient[:, : self.joint.first] -= self._pull(x)
        return self.factor.whiten(gradient) + z

    def _pull(self, x: Array) -> Array:
        """The effects times their prior's precision."""
        parts = (
            times(each, self.factor.layout.part(x, f)) for f, each in enumerate(self.precisions)
        )
        return joined([part.reshape(len(x), -1) for part in parts], axis=1)


def by_chain(function: Callable[..., Array], chains: int, *nests: Any) -> Any:
    """Map over nested tuples of arrays. What the chains share is taken from the first nest."""
    first = nests[0]
    if isinstance(first, tuple):
        parts = [by_chain(function, chains, *each) for each in zip(*nests, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)
    return function(*nests) if isinstance(first, np.ndarray) and len(first) == chains else first
