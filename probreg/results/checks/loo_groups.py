"""Leave-one-out for a model with groups, where a row may be most of what is known of its group.

Importance sampling fails for such a row, since the draws of its group's effects do not reach where
they would lie without it. So those effects are integrated out (Li et al. 2016, Statistics and
Computing 26:881), here by conditional importance sampling, which is unbiased in any dimension.
Each draw is joined by new values of the effects, from an even mixture of their prior and a Normal
near their conditional mode, and all are weighted by the exact conditional posterior.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.source import in_memory
from probreg.data.units import Units, whole_units
from probreg.likelihood.block import Block
from probreg.likelihood.grouped.block import loading
from probreg.results.checks import loo
from probreg.results.checks.psis import leave_one_out
from probreg.results.estimates import Estimates
from probreg.results.uncertainty import batches
from probreg.threads import spans, thread_map

POINTS = 8
_ROWS_AT_ONCE = 60
_DRAWS_FOR_SHARES = 200
# A unit keeps plain importance sampling only if it is within all three of these limits.
_SMALL_GROUP, _SMALL_K, _SMALL_INFLUENCE = 20, 0.5, 0.05
_STEP, _WIDENING = 1e-4, 1.2


def cross_validate_groups(draws: Estimates, chains: int, design: Design) -> loo.LeaveOneOut:
    inputs = in_memory(design.fitted, "loo() with groups", "Pass frame.compute().")
    units, efficiency = Units.of(draws.schema, inputs), loo.efficiency(draws, chains)
    without, with_row, k = loo.pointwise(draws, units, lambda x: leave_one_out(x, efficiency))
    is_influential = (k > _SMALL_K) | (with_row - without > _SMALL_INFLUENCE)
    leading = _leading_factor(draws, units)
    for f, rows in enumerate(units.rows.groups):
        codes = rows.codes[units.edges[:-1]]
        is_small = np.bincount(codes, units.copies)[codes] <= _SMALL_GROUP
        chosen = (leading == f) & (is_small | is_influential)
        for members, found in _integrated(_Factor.of(draws, f), units, codes, chosen, efficiency):
            without[members], _, k[members] = found
    count = len(draws.uncertainty.vectors)
    unreliable, none = k > loo.good_k(count), np.zeros(len(k), bool)
    values = loo.Values(units.copies, without, with_row, k, 0.0 * none, unreliable, none)
    by_row = loo.Pointwise(loo.unit_labels(inputs, units), units.copies, np.arange(len(k)), values)
    return loo.LeaveOneOut.of(values.sums(), count, by_row, refits=False)


def _leading_factor(draws: Estimates, units: Units) -> Array:
    """For each unit, the factor with the largest share in the variance of its logits."""
    if len(units.rows.groups) == 1:
        return np.zeros(len(units), int)
    effects, theta = draws.drawn_effects, draws.uncertainty.vectors
    some = slice(None, None, -(-len(theta) // _DRAWS_FOR_SHARES))

    def of_span(span: slice) -> Array:
        rows = units.rows.take(units.edges[:-1][span])
        parts = [effects.of_factor(f, each, some) for f, each in enumerate(rows.groups)]
        logits = Block.of(draws.parameters, rows).logits(theta[some]) + sum(parts)
        logits -= logits.mean(axis=0)
        return np.argmax([(part * logits).sum(axis=(0, 1)) for part in parts], axis=0)

    return np.concatenate(thread_map(of_span, spans(len(units), 2_000)))


@dataclass(frozen=True, eq=False)
class _Factor:
    """A group's effects are one vector in working units, by term and then logit.

    Under each draw, their prior is `roots @ z` for a standard Normal z.
    """

    draws: Estimates
    position: int
    transform: Array
    roots: Array
    inverses: Array
    log_determinants: Array

    @classmethod
    def of(cls, draws: Estimates, position: int) -> "_Factor":
        assert draws.groups is not None
        scales, to_logits = draws.groups.scales, loading(draws.parameters)
        terms = scales.terms[position]
        roots = scales.root(draws.groups.entries)[:, terms, terms]
        roots = np.kron(roots, to_logits[: to_logits.shape[1]])
        inverses, logs = np.linalg.inv(roots), np.linalg.slogdet(roots)[1]
        return cls(draws, position, scales.transform[terms, terms], roots, inverses, logs)

    def effects(self, levels: Array) -> Array:
        """(draws, effects, levels)."""
        own = self.draws.drawn_effects.by_factor[self.position][:, levels]
        working = np.einsum("st,dgtl->dslg", np.linalg.inv(self.transform), own)
        return working.reshape(len(own), -1, len(levels))


def _integrated(
    factor: _Factor, units: Units, codes: Array, chosen: Array, efficiency: float
) -> list[tuple[Array, Array]]:
    """The chosen units' positions and their `leave_one_out`, for a few whole groups at a time."""
    if not chosen.any():
        return []
    needed = np.flatnonzero(np.isin(codes, codes[chosen]))
    needed = needed[np.argsort(codes[needed], kind="stable")]
    edges = np.append(np.flatnonzero(np.diff(codes[needed], prepend=-1)), len(needed))

    def of_span(span: slice) -> tuple[Array, Array]:
        members = needed[edges[:-1][span][0] : edges[1:][span][-1]]
        rng = np.random.default_rng(span.start)
        log_lik = _Groups(factor, units.take(members)).log_likelihood(chosen[members], rng)
        return members[chosen[members]], leave_one_out(log_lik, efficiency)

    return thread_map(of_span, whole_units(edges, _ROWS_AT_ONCE))


class _Groups:
    """Some whole groups, one after another. Effects are (..., effects, levels)."""

    def __init__(self, factor: _Factor, units: Units) -> None:
        self.factor, self.units = factor, units
        self.block = Block.of(factor.draws.parameters, units.rows)
        codes, x = units.rows.groups[factor.position]
        levels, self.first_rows, self.of_row = np.unique(codes, True, True)
        self.x, self.drawn = (x @ factor.transform).T, factor.effects(levels)
        self.weights = self.block.weighted(units.copies.repeat(units.sizes))

    def log_likelihood(self, chosen: Array, rng: np.random.Generator) -> Array:
        """(chosen units, draws): minus the log of an unbiased estimate of 1 / p(y | the rest)."""
        factor, units, theta = self.factor, self.units, self.factor.draws.uncertainty.vectors
        mean, its_level = self.drawn.mean(axis=0), self.of_row[units.edges[:-1]][chosen]
        precision = np.linalg.inv((factor.roots @ factor.roots.mT).mean(axis=0))
        typical = self._other_logits(slice(None, None, -(-len(theta) // 20))).mean(axis=0)[None]
        covariance = np.linalg.inv(self._information(typical, mean) + precision)
        at_typical = self._gradient(typical, mean)
        root = _WIDENING * np.linalg.cholesky(covariance)
        inverse, log_determinant = np.linalg.inv(root), np.linalg.slogdet(root)[1]
        result = np.empty((chosen.sum(), len(theta)))
        for span, _ in batches(theta, POINTS * self.block.size * len(mean), float):
            rest = self._other_logits(span)
            # To first order, the mode moves so as to make up for the rest of the logits.
            pull = (self._gradient(typical + _STEP * (rest - typical), mean) - at_typical) / _STEP
            centre = mean + np.einsum(
                "gij,djg->dig", covariance, pull + at_typical - precision @ mean
            )
            z = rng.standard_normal((POINTS - 1, len(rest), len(mean)))
            offers = np.where(
                rng.random((*z.shape[:2], 1, 1)) < 0.5,
                factor.roots[span] @ z[..., None],
                centre + np.einsum("gij,pdj->pdig", root, z),
            )
            points = np.concatenate([self.drawn[None, span], offers])
            whitened = np.einsum("dij,pdjg->pdig", factor.inverses[span], points)
            log_prior = -(whitened**2).sum(axis=2) / 2 - factor.log_determinants[span, None]
            whitened = np.einsum("gij,pdjg->pdig", inverse, points - centre)
            log_near = -(whitened**2).sum(axis=2) / 2 - log_determinant
            by_row = self._distribution(rest, points).log_prob()
            log_weights = np.add.reduceat(by_row * self.weights, self.first_rows, axis=-1)
            log_weights -= _softplus(log_near - log_prior)
            without = log_weights[..., its_level] - units.total(by_row)[..., chosen]
            result[:, span] = (_log_total(log_weights)[:, its_level] - _log_total(without)).T
        return result + units.log_orders()[chosen, None]

    def _other_logits(self, span: slice) -> Array:
        """Under some draws, with every factor but this one."""
        draws, logits = self.factor.draws, self.block.logits
        return logits(draws.uncertainty.vectors[span]) + sum(
            draws.drawn_effects.of_factor(f, rows, span)
            for f, rows in enumerate(self.units.rows.groups)
            if f != self.factor.position
        )

    def _distribution(self, rest: Array, effects: Array) -> Any:
        by_row = effects[..., self.of_row].reshape(
            *effects.shape[:-2], len(self.x), -1, self.block.size
        )
        logits = rest + np.einsum("...tln,tn->...ln", by_row, self.x)
        return self.block.family(logits, self.block.y)

    def _gradient(self, rest: Array, effects: Array) -> Array:
        score = self._distribution(rest, effects).score() * self.weights
        if self.factor.draws.schema.ordinal:
            score = score.sum(axis=-2, keepdims=True)
        by_row = (self.x[:, None] * score[..., None, :, :]).reshape(len(score), -1, self.block.size)
        return np.add.reduceat(by_row, self.first_rows, axis=-1)

    def _information(self, rest: Array, effects: Array) -> Array:
        """(levels, effects, effects). It only shapes the proposal."""
        steps = _STEP * np.eye(len(effects))[..., None]
        change = (self._gradient(rest, effects - steps) - self._gradient(rest, effects + steps)).T
        values, axes = np.linalg.eigh(change / (2 * _STEP))
        return axes * np.maximum(values, 0)[:, None] @ axes.mT


def _softplus(x: Array) -> Array:
    """These two are several times as fast as np.logaddexp."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log_total(logs: Array) -> Array:
    largest = logs.max(axis=0)
    return largest + np.log(np.exp(logs - largest).sum(axis=0))
