"""Leave-one-out cross-validation.

An observation is one copy of a unit: a row, a row of trials as given, or a whole set. A unit with
a count of 3 is three observations.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.input_rows import InputRows
from probreg.data.units import Units, whole_units
from probreg.errors import ConvergenceError
from probreg.inference.mode import LogPosterior
from probreg.likelihood.block import Block
from probreg.likelihood.fewer_rows import repeats
from probreg.likelihood.likelihood import Likelihood
from probreg.priors.gaussian import GaussianPrior
from probreg.results.checks.loo_refit import POINTS, refit_without
from probreg.results.checks.psis import leave_one_out
from probreg.results.checks.simulation import drawn_logits
from probreg.results.estimates import Estimates
from probreg.results.tables import label_index
from probreg.results.uncertainty import Draws
from probreg.threads import thread_map

_ROWS_AT_ONCE = 100
_MOST_POINTWISE_VALUES = 20_000_000
_DRAWS_FOR_LEVERAGE = 100
# Above this, smoothed importance sampling can be too hopeful by more than its Monte Carlo error.
_HIGH_LEVERAGE = 0.3
_LARGEST_REFIT_ERROR = 0.1
_LOGITS_FOR_REFITS = 1_000_000_000
_MOST_REFITS, _MOST_REMOTE_REFITS = 300, 20


class Values(NamedTuple):
    """For each distinct unit, the values of one of its `counts` observations."""

    counts: Array
    without_row: Array
    with_row: Array
    pareto_k: Array
    leverage: Array
    unreliable: Array
    refitted: Array

    def take(self, rows: Array) -> "Values":
        return Values(*(each[rows] for each in self))

    def sums(self) -> Array:
        """Of 1, the log density without the row, its square, that with the row, and doubts."""
        terms = (self.without_row, self.without_row**2, self.with_row, self.unreliable)
        return np.array([self.counts.sum(), *(self.counts @ each for each in terms)])


class Pointwise(NamedTuple):
    """The units' labels and counts, and each one's position in `values`."""

    rows: pd.Index
    counts: Array
    groups: Array
    values: Values


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """`unreliable` counts observations. Rows that are not in this process have no `pointwise`."""

    nobs: int
    elpd: float
    se: float
    p: float
    unreliable: int
    draws: int
    pointwise: Pointwise | None
    refits: bool

    @classmethod
    def of(
        cls, sums: Array, draws: int, by_row: Pointwise | None, refits: bool = True
    ) -> "LeaveOneOut":
        nobs, elpd, squares, fitted, unreliable = sums.tolist()
        se = (max(squares - elpd**2 / nobs, 0) * nobs / (nobs - 1)) ** 0.5 if nobs > 1 else np.nan
        return cls(round(nobs), elpd, se, fitted - elpd, round(unreliable), draws, by_row, refits)

    @property
    def problem(self) -> str | None:
        """It reaches saved files and reports, so it names no row."""
        if not self.unreliable:
            return None
        remedy = "More draws" if good_k(self.draws) < 0.7 else "A narrower prior, or fewer terms,"
        which = " loo().pareto_k.unreliable marks them." if self.pointwise else ""
        cause = f"a Pareto k above {good_k(self.draws):.2f}"
        if self.refits:
            cause = f"a high leverage or {cause}, and were too many or too extreme to refit"
        return (
            f"LOO is unreliable for {self.unreliable:,} of {self.nobs:,} observations, so elpd may "
            f"be too high. They have {cause}. {remedy} may help. Check for outliers and rare "
            f"levels.{which}"
        )

    def to_arviz(self) -> Any:
        """ArviZ's ELPDData. Its pointwise values, one for each observation, serve `compare`."""
        import xarray
        from arviz_stats.utils import ELPDDataLOO

        arrays = {}
        if self.pointwise and self.nobs <= max(_MOST_POINTWISE_VALUES, len(self.pointwise.rows)):
            rows, counts, groups, values = self.pointwise
            copies = counts.astype(np.int64)
            coords = observation_coords(rows.repeat(copies))
            each = groups.repeat(copies)
            marks = {
                "refitted": ("observation", values.refitted[each]),
                "unreliable": ("observation", values.unreliable[each]),
            }
            arrays = {
                "elpd_i": xarray.DataArray(values.without_row[each], coords, "observation"),
                "pareto_k": xarray.DataArray(values.pareto_k[each], coords | marks, "observation"),
            }
        return ELPDDataLOO(
            elpd=self.elpd,
            se=self.se,
            p=self.p,
            n_samples=self.draws,
            n_data_points=self.nobs,
            scale="log",
            warning=self.problem is not None,
            good_k=good_k(self.draws),
            **arrays,
        )


def observation_coords(rows: pd.Index, dimension: str = "observation") -> dict[str, Any]:
    """Observations are numbered from 0, and `row` holds each one's label."""
    return {dimension: np.arange(len(rows)), "row": (dimension, rows.to_flat_index().to_numpy())}


def unit_labels(inputs: InputRows, units: Units) -> pd.Index:
    """Each row's label in the user's index, or each set's own."""
    first = units.edges[:-1]
    if inputs.sets is None:
        return inputs.index[first]
    codes, labels = inputs.sets.take(first).labelled()
    return label_index(labels)[codes]


class _Part(NamedTuple):
    """The doubtful units of most leverage, where they lie among the rest, and the others' sums."""

    units: list[Units]
    values: Values
    positions: Array
    other_sums: Array
    pointwise: Pointwise | None


def cross_validate(
    draws: Estimates, chains: int, prior: GaussianPrior, design: Design
) -> LeaveOneOut:
    is_local = design.fitted.is_local
    most = min(_affordable_refits(draws), _MOST_REFITS if is_local else _MOST_REMOTE_REFITS)
    of_part = functools.partial(_of_part, draws, efficiency(draws, chains), most, is_local)
    parts = design.fitted.collect(of_part)
    doubtful = Values(*map(np.concatenate, zip(*(part.values for part in parts), strict=True)))
    if len(doubtful.counts):
        target = LogPosterior.of(Likelihood.of(design, draws.parameters.basis), prior)
        _refit(target, draws, [unit for part in parts for unit in part.units], doubtful, most)
    if by_row := parts[0].pointwise:
        for whole, corrected in zip(by_row.values, doubtful, strict=True):
            whole[parts[0].positions] = corrected
    sums = doubtful.sums() + sum(part.other_sums for part in parts)
    return LeaveOneOut.of(sums, len(draws.uncertainty.vectors), by_row)


def pointwise(
    draws: Estimates,
    units: Units,
    summarise: Callable[[Array], Array],
    at_once: int = _ROWS_AT_ONCE,
) -> Array:
    """`summarise` takes log-likelihoods (a few units, draws), and returns (..., those units)."""

    def of_span(span: slice) -> Array:
        part = units.take(span)
        block = Block.of(draws.parameters, part.rows)
        log_lik = np.empty((len(part), len(draws.uncertainty.vectors)))
        for batch, logits in drawn_logits(draws, block, part.rows):
            log_lik[:, batch] = part.total(block.family(logits, block.y).log_prob()).T
        if part.rows.weights is not None:
            log_lik += part.log_orders()[:, None]
        return summarise(log_lik)

    return np.concatenate(thread_map(of_span, whole_units(units.edges, at_once)), axis=-1)


def efficiency(draws: Estimates, chains: int) -> float:
    """The effective share of the draws, as ArviZ's `loo` takes it. It sets the tail's length."""
    from arviz_stats.base import array_stats

    theta = draws.uncertainty.vectors
    beta = draws.parameters.to_data_units(theta).reshape(chains, -1, draws.schema.size)
    if chains == 1 or beta.shape[1] < 4:
        return 1.0
    effective = array_stats.ess(beta, chain_axis=0, draw_axis=1, method="mean")
    return float(effective.mean() / len(theta))


def good_k(draws: int) -> float:
    return float(min(1 - 1 / np.log10(max(draws, 10)), 0.7))


def _affordable_refits(draws: Estimates) -> int:
    """A few seconds' worth, or for tall data ten, each of which costs about as much as PSIS."""
    schema = draws.schema
    passes = POINTS * schema.n_rows * len(schema.classes)
    factorisations = schema.size**3 // 20
    return max(_LOGITS_FOR_REFITS, 10 * passes) // (passes + factorisations)


def _of_part(draws: Estimates, share: float, most: int, by_row: bool, inputs: InputRows) -> _Part:
    units = Units.of(draws.schema, inputs)
    members, groups = repeats(units.rows) if inputs.copies is None else [np.arange(len(units))] * 2
    distinct = units if len(members) == len(groups) else units.take(members)
    without_row, with_row, k = pointwise(draws, distinct, lambda x: leave_one_out(x, share))
    leverage, counts = _leverage(draws, distinct), np.bincount(groups, units.copies)
    doubtful = (k > good_k(len(draws.uncertainty.vectors))) | (leverage > _HIGH_LEVERAGE)
    values = Values(counts, without_row, with_row, k, leverage, doubtful, np.zeros_like(doubtful))
    worst = np.flatnonzero(doubtful)[np.argsort(-leverage[doubtful])[:most]]
    others = values.take(np.delete(np.arange(len(counts)), worst))
    whole = Pointwise(unit_labels(inputs, units), units.copies, groups, values) if by_row else None
    to_refit = [distinct.take([unit]) for unit in worst]
    return _Part(to_refit, values.take(worst), worst, others.sums(), whole)


def _leverage(draws: Estimates, units: Units) -> Array:
    """Twice the fall in a row's log-likelihood from the posterior's mean to its draws.

    For a Gaussian posterior this is the hat value. The draws are also mirrored about the mean,
    which shows a row that walls the posterior in, though no draw comes near the wall.
    """
    mean, theta = draws.uncertainty.theta, draws.uncertainty.vectors
    some = theta[:: -(-len(theta) // _DRAWS_FOR_LEVERAGE)]
    mirrored = replace(draws, uncertainty=Draws(np.concatenate([[mean], some, 2 * mean - some])))
    return pointwise(mirrored, units, lambda x: 2 * (x[:, 0] - x[:, 1:].mean(axis=1)), 2_000)


def _refit(
    target: LogPosterior, draws: Estimates, units: list[Units], values: Values, most: int
) -> None:
    """Corrects `values` in place. As after ArviZ's `reloo`, a refitted row's Pareto k is 0."""
    theta, rng = draws.uncertainty.vectors, np.random.default_rng(0)
    for row in np.argsort(-values.leverage)[:most]:
        block = Block.of(draws.parameters, units[row].rows)
        try:
            density, error = refit_without(target, theta, block, rng)
        except (np.linalg.LinAlgError, ConvergenceError):
            continue
        density += units[row].log_orders().item()
        if error <= _LARGEST_REFIT_ERROR:
            values.without_row[row], values.pareto_k[row] = density, 0
            values.refitted[row], values.unreliable[row] = True, False
        else:
            # When either estimate fails, it is nearly always by being too high.
            values.without_row[row] = np.fmin(values.without_row[row], density)
