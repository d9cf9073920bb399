"""The fit under each set of replicate weights, all of them in the same few passes over the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.backends.rows import MemoryRows, add_up, rows_of
from probreg.data.design import Design
from probreg.data.frames.column import row_label
from probreg.data.input_rows import InputRows
from probreg.errors import ConvergenceError, DataError, listing
from probreg.inference.mle import MaximumLikelihood, supremum
from probreg.inference.variance.sandwich import RowScores
from probreg.likelihood.block import Block, make_blocks
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import check_memory
from probreg.predictors.parameters import Parameters
from probreg.threads import in_shares

_LOGITS_AT_A_TIME, _ROWS_TO_SHOW_RANK, _MOST_PASSES = 40_000, 1_000, 20
# As a share of a replicate's distance from the estimate.
_ERROR_LEFT = 1e-5

# Rows, and their weights as (replicates, rows).
Piece = tuple[Block, Array]


def replicate_weights(rows: InputRows) -> Array:
    """(replicates, rows), for fitted rows."""
    assert rows.survey is not None
    weights, counts = rows.survey.replicate_weights, rows.trial_counts()
    weights = weights if rows.positions is None else weights.take(rows.positions, axis=1)
    return weights if counts is None else weights * counts


def refit_replicates(design: Design, scores: RowScores) -> tuple[Array, int]:
    """theta for each replicate, and the rank of their weights."""
    plan, parameters, mle = design.schema.survey, scores.parameters, scores.mle
    assert plan is not None
    count = len(plan.scale)
    what, way_out = f"The fits of {count:,} replicates", "Use fewer terms, or strata and PSUs."
    check_memory(4 * count * parameters.size**2, what, way_out)
    names = [repr(name) for name in plan.replicates] or [f"number {r + 1}" for r in range(count)]
    parts = design.fitted.map(partial(_Part.of, scores, names))
    totals, gram, from_weights, from_constant = add_up(parts.collect(lambda part: part.sums))
    if from_weights > 2 * from_constant + 0.01 * design.schema.nobs:
        raise DataError(
            "The replicate weights look like multipliers: on average they are the same in every "
            "row, and the survey's weights are not. Multiply each by the weights."
        )
    if (totals <= 0).any():
        raise _no_estimate(names, totals <= 0, "no row that is fitted has any weight")
    # Only their ratios matter, so each set is put on the scale of the full sample's weights.
    sizes = sum(design.schema.class_weights) / totals

    def total(kernel: Callable[..., Array], *arguments: Any) -> Array:
        return add_up(parts.collect(lambda part: kernel(part.pieces, *arguments)))

    if (is_blind := _undetermined(total, mle, sizes)).any():
        raise _no_estimate(names, is_blind, "the rows that determine some term have no weight")
    theta, unfinished = _quasi_newton(total, mle, sizes)
    for r in unfinished:
        rows = rows_of(design.fitted.map(partial(_reweighted, parameters, r, sizes[r])))
        if (found := _maximum(Likelihood(parameters, rows, design.schema.n_rows), mle)) is None:
            raise _no_estimate(names, np.arange(count) == r, "the classes are separated")
        theta[r] = found
    lengths = np.sqrt(gram.diagonal())
    return theta, int((linalg.eigvalsh(gram / np.outer(lengths, lengths)) > 1e-10).sum())


@dataclass(frozen=True)
class _Part:
    rows: InputRows
    weights: Array
    pieces: list[Piece]

    @classmethod
    def of(cls, scores: RowScores, names: list[str], rows: InputRows) -> "_Part":
        weights, pieces, first = replicate_weights(rows), [], 0
        if not np.isfinite(weights.sum()):
            r, row = np.argwhere(~np.isfinite(weights))[0]
            raise DataError(
                f"The replicate weight {names[r]} is missing or infinite in row "
                f"{row_label(rows.index, row)}, which the model uses. Use 0 for a row that a "
                "replicate leaves out."
            )
        length = max(256, _LOGITS_AT_A_TIME // (len(weights) * scores.parameters.schema.shape[0]))
        for block in scores.blocks(rows):
            own = weights[:, first : first + block.size]
            pieces += [(block.take(s).astype(float), own[:, s]) for s in block.spans(length)]
            first += block.size
        return cls(rows, weights, pieces)

    @property
    def sums(self) -> tuple[Any, ...]:
        """Totals, products, and how far the mean replicate is from the weights and a constant."""
        weights, full, counts = self.weights, self.rows.row_weights, self.rows.trial_counts()
        mean, flat = weights.sum(axis=0), np.ones(len(full)) if counts is None else counts
        mean, flat = (each * full.sum() / (each.sum() or 1) for each in (mean, flat))
        gaps = (np.abs(mean - other).sum() for other in (full, flat))
        return weights.sum(axis=1), weights @ weights.T, *gaps


def _quasi_newton(
    total: Callable[..., Array], mle: MaximumLikelihood, sizes: Array
) -> tuple[Array, Array]:
    """BFGS for every replicate at once, from the full sample's estimate and information.

    It has no line search, so it also gives the positions of those that did not converge.
    """
    count = len(sizes)
    theta, inverse = np.tile(mle.theta, (count, 1)), np.tile(mle.covariance, (count, 1, 1))
    active, gradient = np.arange(count), total(_gradients, mle.theta, slice(None)) * sizes[:, None]
    floor, lengths = 1e-6 * np.sqrt(mle.covariance.diagonal().max()), np.zeros(count)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_PASSES):
            step = np.einsum("rij,rj->ri", inverse, gradient)
            theta[active] += step
            distance = np.abs(theta[active] - mle.theta).max(axis=1)
            length = np.abs(step).max(axis=1)
            # The next step would be shorter again by about the same ratio.
            left, lengths[active] = length * np.fmin(length / lengths[active], 1), length
            is_done = left <= _ERROR_LEFT * np.clip(distance, floor, 1)
            active, step, inverse, before = (a[~is_done] for a in (active, step, inverse, gradient))
            if not len(active):
                break
            chosen = slice(None) if len(active) == count else active
            gradient = total(_gradients, theta[active], chosen) * sizes[active, None]
            inverse = _bfgs_update(inverse, step, before - gradient)
    return theta, active


def _bfgs_update(inverse: Array, s: Array, y: Array) -> Array:
    """Of each inverse information. Nocedal and Wright (2006), equation 6.17."""
    moved = np.einsum("rij,rj->ri", inverse, y)
    rho = 1 / (s * y).sum(axis=1, keepdims=True)
    half = rho * ((1 + rho * (y * moved).sum(axis=1, keepdims=True)) * s / 2 - moved)
    change = s[:, :, None] * half[:, None]
    return inverse + change + change.swapaxes(1, 2)


def _gradients(pieces: list[Piece], theta: Array, chosen: Any) -> Array:
    def of_piece(block: Block, weights: Array) -> Array:
        with np.errstate(all="ignore"):
            score = block.distribution(theta).score() * weights[chosen, None]
            return block.predictor.transpose_times(block.z, score)

    return add_up(in_shares(lambda share: add_up(of_piece(*each) for each in share), pieces))


def _undetermined(total: Callable[..., Array], mle: MaximumLikelihood, sizes: Array) -> Array:
    """The replicates whose information is singular. A few of the rows usually show that none is."""
    variances, axes = linalg.eigh(mle.covariance)
    root = (axes * np.sqrt(np.abs(variances)))[:, variances > 1e-14 * variances[-1]]
    doubtful = np.ones(len(sizes), dtype=bool)
    for most in (_ROWS_TO_SHOW_RANK, np.inf):
        if len(chosen := np.flatnonzero(doubtful)):
            whitened = root.T @ total(_informations, mle.theta, chosen, most) @ root
            least = np.linalg.eigvalsh(whitened).min(axis=1, initial=np.inf)
            doubtful[chosen] = least * sizes[chosen] < 1e-9
    return doubtful


def _informations(pieces: list[Piece], theta: Array, chosen: Array, most: float) -> Array:
    def each() -> Iterator[Array]:
        seen = 0
        for block, weights in pieces:
            rows = block.distribution(theta)
            yield np.array([block._replace(weights=w).information(rows) for w in weights[chosen]])
            if (seen := seen + block.size) >= most:
                return

    return add_up(each())


def _reweighted(parameters: Parameters, r: int, size: float, rows: InputRows) -> MemoryRows | None:
    weights = replicate_weights(rows)[r] * size
    observations = parameters.schema.observations(rows)._replace(weights=weights)
    kept = np.flatnonzero(weights)
    return MemoryRows(make_blocks(parameters, observations.take(kept))) if len(kept) else None


def _maximum(likelihood: Likelihood, mle: MaximumLikelihood) -> Array | None:
    """By the optimiser of the fit itself. None if the replicate has a separation of its own."""
    try:
        top = supremum(likelihood, mle.theta)
    except ConvergenceError:
        return None
    own, shared = (len(each.directions) if each else 0 for each in (top.separation, mle.separation))
    return top.optimum.theta if own == shared else None


def _no_estimate(names: list[str], which: Array, cause: str) -> DataError:
    chosen = listing([names[r] for r in np.flatnonzero(which)], 5, str)
    return DataError(
        f"The model has no finite estimate under the replicate weight {chosen}, where {cause}, so "
        "the replicates give no variance. Merge rare levels, use fewer terms or a larger domain, "
        "or give the design as strata and PSUs."
    )
