"""Profile limits and ratio tests from Firth's penalised likelihood (Heinze and Schemper 2002).

A fit with contrasts held keeps the penalty of the full model, as in R's logistf.

The penalty costs an information matrix wherever it is evaluated. But with the leverages kept as
at the maximum it is just the likelihood of some pseudo-observations, which profile.py solves for
many contrasts in each pass. The true penalty then corrects those answers.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from probreg.array_types import Array
from probreg.inference.firth import Jeffreys, leverages
from probreg.inference.mle import MaximumLikelihood, Subspace, not_reached
from probreg.inference.variance.profile import maxima_together, upper_limits_together
from probreg.likelihood.block import Block
from probreg.likelihood.kernels import with_information, with_score
from probreg.likelihood.likelihood import Likelihood

_MOST_IN_A_PASS, _NUMBERS_AT_A_TIME = 64, 10_000_000
_MOST_STEPS, _MOST_HALVINGS = 1_000, 30
# Of each kind of random start: how many are drawn, and how many of the highest are climbed.
_STARTS, _STARTS_CLIMBED = 100, 12
# The error allowed in a log-likelihood. The larger one moves a limit by 0.00005 standard errors,
# and saves most of the work where an information matrix takes many operations.
_TOLERANCE, _TOLERANCE_IF_COSTLY, _COSTLY = 1e-11, 1e-4, 1e6


class _Point(NamedTuple):
    """The penalised likelihood at theta, and its quadratic model with some contrasts held.

    `step` leads to the model's maximum, which is higher by `rise`. That maximum has the gradient
    `slopes` in the contrasts, and moves by a row of `path` for a unit change in each.
    """

    theta: Array
    value: float
    step: Array
    rise: float
    slopes: Array
    path: Array


class PenalisedProfile:
    """`theta` is flat, and maximises the penalised likelihood."""

    def __init__(self, likelihood: Likelihood, theta: Array) -> None:
        self.likelihood, self._theta = likelihood, theta
        self._free = likelihood.parameters.identified
        subspace = Subspace.of(self._free)
        self._objective = Jeffreys(likelihood, subspace)
        is_costly = likelihood.n_rows * likelihood.size**2 > _COSTLY
        self._tolerance = _TOLERANCE_IF_COSTLY if is_costly else _TOLERANCE
        counts, size = likelihood.schema.class_weights, likelihood.size
        # The fewer the rows for each coefficient, the more maxima there may be.
        self._has_few_rows = not is_costly and min(counts) < 10 * size
        # In more dimensions, random starts seldom land near a maximum.
        self._is_tiny = sum(counts) < 6 * size and size <= 12
        self._batch = int(np.clip(_NUMBERS_AT_A_TIME // size**2, 1, _MOST_IN_A_PASS))
        self._top = float(self._values(theta[None])[0])

        def at_maximum(rows: Likelihood) -> MaximumLikelihood:
            value, _, information = rows.evaluate(theta, information=True)
            assert information is not None
            covariance = subspace.covariance(subspace.project(information))
            return MaximumLikelihood(theta, covariance, value, int(self._free.sum()))

        shape = likelihood.schema.shape
        covariance = at_maximum(likelihood).covariance.reshape(*shape, *shape)
        augment = partial(_augmented, theta=theta, covariance=covariance)
        self._augmented = replace(likelihood, rows=likelihood.rows.transformed(augment))
        self._maximum = at_maximum(self._augmented)

    def limits(self, contrasts: Array, level: float) -> Array:
        """(2, contrasts): the lower and upper limits, for rows of weights on theta."""
        drop = special.chdtri(1, 1 - level) / 2
        # A lower limit is minus the upper limit of the opposite contrast.
        sides = np.concatenate([-contrasts, contrasts]) * self._free
        limits: list[float] = []
        for first in range(0, len(sides), self._batch):
            limits.extend(self._upper_limits(sides[first : first + self._batch], drop))
        return np.reshape(limits, (2, -1)) * [[-1], [1]]

    def deviances(self, held: Sequence[Array]) -> Array:
        """For each set of independent contrasts, twice what is lost by holding them at zero."""
        drops = np.zeros(len(held))
        open_ = [i for i, contrasts in enumerate(held) if len(contrasts)]
        for first in range(0, len(open_), self._batch):
            some = open_[first : first + self._batch]
            drops[some] = self._drops([held[i] * self._free for i in some])
        return 2 * np.maximum(drops, 0)

    def _upper_limits(self, contrasts: Array, drop: float) -> Array:
        target = self._maximum.loglik - drop
        limits, thetas = upper_limits_together(self._augmented, self._maximum, contrasts, target)
        thetas[np.isnan(limits)] = self._theta
        excess = self._values(thetas) - (self._top - drop)
        # So near a limit, one Newton step leaves an error of about the excess squared.
        near = ~np.isnan(limits) & (excess**2 < self._tolerance * min(drop, 1))
        if near.any():
            gradients = self._augmented.rows.reduce(with_score, thetas[near])[1]
            rows = contrasts[near]
            slopes = np.vecdot(gradients, rows) / np.vecdot(rows, rows)
            limits[near] -= excess[near] / slopes
        for i in np.flatnonzero(~near):
            limits[i] = self._upper_limit(contrasts[i], thetas[i], drop)
        return limits

    def _drops(self, held: list[Array]) -> Array:
        maxima, thetas = maxima_together(self._augmented, self._maximum, held)
        for i in np.flatnonzero(np.isnan(maxima)):
            starts = self._starts(held[i], np.zeros(len(held[i])))
            thetas[i] = starts[self._values(starts).argmax()]
        drops = self._top - self._values(thetas)
        gaps = drops - (self._maximum.loglik - maxima)
        # Where a drop is large, its error matters only in proportion.
        for i in np.flatnonzero(~(gaps**2 < self._tolerance * drops * np.maximum(drops, 1))):
            point = self._highest(self._climbed(thetas[i], held[i]), held[i])
            drops[i] = self._top - point.value - point.rise
        return drops

    def _starts(self, held: Array, values: Array) -> Array:
        """With held @ theta = values: near the full fit, and near the intercepts' fit."""
        origins = np.array([self._theta, self.likelihood.parameters.start()])
        covariances, shortfalls = held @ self._maximum.covariance, values - origins @ held.T
        return np.concatenate(
            [
                origins + shortfalls @ np.linalg.solve(way @ held.T, way)
                for way in (covariances, held)
            ]
        )

    def _highest(self, point: _Point, held: Array) -> _Point:
        """With few rows for each coefficient there may be several maxima, so try other starts."""
        starts = [*self._starts(held, held @ point.theta)] if self._has_few_rows else []
        for some in self._random_starts(point.theta, held) if self._is_tiny else ():
            starts.extend(some[np.argsort(-self._values(some))[:_STARTS_CLIMBED]])
        for start in starts:
            other = self._climbed(start, held, to_beat=point.value)
            point = other if other.value > point.value + 1e-6 else point
        return point

    def _random_starts(self, theta: Array, held: Array) -> tuple[Array, Array]:
        """Some standard errors away, and with sets of rows at even odds, as the penalty favours."""
        rng, covariance = np.random.default_rng(0), self._maximum.covariance
        scatter = 3 * rng.multivariate_normal(0 * theta, covariance, _STARTS) * self._free
        scatter -= scatter @ held.T @ np.linalg.solve(held @ covariance @ held.T, held @ covariance)
        each = np.eye(len(theta))
        axes: Any = Subspace.of(self._free, held).axes
        blocks = self.likelihood.rows.map(lambda block: block.predictor.logits(block.z, each))
        logits = np.concatenate(blocks, axis=2).reshape(len(theta), -1).T
        sets = rng.choice(logits, (_STARTS, axes.shape[1]))
        moves = np.linalg.pinv(sets @ axes) @ (sets @ theta)[..., None]
        return theta + scatter, theta - moves[..., 0] @ axes.T

    def _climbed(self, start: Array, held: Array, to_beat: float = -np.inf) -> _Point:
        """A maximum with the contrasts as at `start`. It gives up on one below `to_beat`."""
        point = self._at(start, held)
        for _ in range(_MOST_STEPS):
            enough = self._tolerance * max(self._top - point.value, 1e-3)
            hope = 1e3 * point.rise
            if self._is_tiny:
                # With many starts, each is given up sooner.
                hope = 10 * point.rise if point.rise > 1e-3 else 0
            if point.rise < enough or point.value + hope < to_beat:
                return point
            last, point = point, self._moved(point, point.step, held, point.value)
            if point is last or np.isinf(point.value):
                break
        if np.isfinite(to_beat):
            return point
        raise not_reached("a maximum of Firth's penalised likelihood with a term held")

    def _upper_limit(self, contrast: Array, start: Array, drop: float) -> float:
        """Newton's method on the profile, with the other coefficients refitted as it goes."""
        held, target = contrast[None], self._top - drop
        stride = np.sqrt(2 * drop * contrast @ self._maximum.covariance @ contrast)
        point, overshoot = self._at(start, held), drop
        for _ in range(_MOST_STEPS):
            excess, slope = point.value + point.rise - target, point.slopes[0]
            if max(point.rise, excess**2) < self._tolerance * min(drop, 1) and slope < 0:
                reached, point = point, self._highest(point, held)
                if point is reached:
                    return float(contrast @ point.theta - excess / slope)
                # A stride far past the limit could lose the higher maximum again.
                overshoot /= 100
                continue
            if point.rise > abs(excess) / 10:
                point = self._moved(point, point.step, held, point.value)
                continue
            # Each stride is a share of the distance so far, since the profile may be nearly flat.
            distance = contrast @ (point.theta - self._theta)
            longest = max(stride, distance) if excess > 0 else distance / 2
            change = (
                -excess / slope if abs(excess) < -slope * longest else np.sign(excess) * longest
            )
            floor = min(point.value, target) - overshoot
            point = self._moved(point, point.step + change * point.path[0], held, floor)
        raise not_reached("a limit of Firth's penalised profile likelihood")

    def _moved(self, point: _Point, step: Array, held: Array, floor: float) -> _Point:
        """After the step, halved until the value stays above `floor`. Failing that, `point`."""
        for halvings in range(_MOST_HALVINGS):
            moved = self._at(point.theta + step / 2**halvings, held)
            if moved.value >= floor - 1e-12 * (1 + abs(floor)):
                return moved
        return point

    def _at(self, theta: Array, held: Array) -> _Point:
        value, gradient, information = self._objective.evaluate(theta, information=True)
        assert information is not None
        free, solved = self._free, np.zeros((len(held) + 1, len(theta)))
        root, singular = linalg.lapack.dpotrf(information[free][:, free])
        if singular or not np.isfinite(value):
            return _Point(theta, -np.inf, solved[0], np.inf, np.zeros(len(held)), solved[1:])
        solved[:, free] = linalg.lapack.dpotrs(root, np.vstack([gradient, held])[:, free].T)[0].T
        path = np.linalg.solve(solved[1:] @ held.T, solved[1:])
        step = solved[0] - held @ solved[0] @ path
        return _Point(theta, value, step, gradient @ step / 2, path @ gradient, path)

    def _values(self, thetas: Array) -> Array:
        """The penalised log-likelihood of each row, in one pass."""
        logliks, informations = self.likelihood.rows.in_numpy().reduce(_informations, thetas)
        signs, logs = np.linalg.slogdet(informations[:, self._free][:, :, self._free])
        return np.where(signs > 0, logliks + logs / 2, -np.inf)


def _augmented(block: Block, theta: Array, covariance: Array) -> Block:
    """With half an observation added for each unit of leverage, so that y holds class shares."""
    rows = block.distribution(theta)
    leverage, gradient = leverages(block, rows, covariance)
    p, total = block.y - rows.score(), 1 + leverage / 2
    shares = (block.y + (gradient + p * leverage) / 2) / total
    return block._replace(y=shares, weights=block.weighted(total))


def _informations(block: Block, thetas: Array) -> tuple[Array, Array]:
    """The log-likelihood and the information at each of a batch."""
    if block.predictor.shape[0] > 1:
        logliks, _, informations = zip(*(with_information(block, t) for t in thetas), strict=True)
        return np.array(logliks), np.array(informations)
    rows = block.distribution(thetas)
    return block.total(rows.log_prob()), block.z.grams(
        block.weighted(rows.curvature().values[:, 0])
    )
