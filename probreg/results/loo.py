"""Leave-one-out cross-validation. A row with a count of 3 is three observations."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.sample import Sample
from probreg.data.schema import Observations
from probreg.likelihood.block import make_blocks
from probreg.results.estimates import Draws
from probreg.results.probabilities import batches
from probreg.results.psis import leave_one_out
from probreg.threads import spans, thread_map

_ROWS_AT_ONCE = 100
_MOST_POINTWISE_VALUES = 20_000_000


@dataclass(frozen=True, eq=False)
class LeaveOneOut:
    """For each fitted row, the values of one of its `counts` observations."""

    rows: pd.Index
    counts: Array
    without_row: Array
    with_row: Array
    pareto_k: Array
    draws: int

    @property
    def elpd(self) -> float:
        return float(self.without_row @ self.counts)

    @property
    def se(self) -> float:
        nobs = self.counts.sum()
        squares = np.square(self.without_row - self.elpd / nobs) @ self.counts
        return float(np.sqrt(squares * nobs / (nobs - 1)))

    @property
    def good_k(self) -> float:
        return float(min(1 - 1 / np.log10(max(self.draws, 10)), 0.7))

    @property
    def problem(self) -> str | None:
        """It reaches saved files and reports, so it names no row."""
        doubtful = np.flatnonzero(self.pareto_k > self.good_k)
        if not len(doubtful):
            return None
        remedy = "More draws may help" if self.good_k < 0.7 else "A narrower prior may help"
        return (
            f"LOO is unreliable for {self.counts[doubtful].sum():,.0f} of {self.counts.sum():,.0f} "
            f"observations (Pareto k above {self.good_k:.2f}), so elpd may be too high. {remedy}. "
            "loo().pareto_k shows which they are: check them for outliers and rare levels."
        )

    def to_arviz(self) -> Any:
        """ArviZ's ELPDData. Its pointwise values, one for each observation, serve `compare`."""
        import xarray
        from arviz_stats import utils

        nobs, pointwise = round(self.counts.sum()), {}
        if nobs <= max(_MOST_POINTWISE_VALUES, len(self.rows)):
            repeats = self.counts.astype(np.int64)
            coords = observation_coords(self.rows.repeat(repeats))
            for name, values in (("elpd_i", self.without_row), ("pareto_k", self.pareto_k)):
                pointwise[name] = xarray.DataArray(values.repeat(repeats), coords, "observation")
        # Later releases of ArviZ have a class for each kind of result.
        result = getattr(utils, "ELPDDataLOO", functools.partial(utils.ELPDData, kind="loo"))
        return result(
            elpd=self.elpd,
            se=self.se,
            p=float(self.with_row @ self.counts) - self.elpd,
            n_samples=self.draws,
            n_data_points=nobs,
            scale="log",
            warning=self.problem is not None,
            good_k=self.good_k,
            **pointwise,
        )


def observation_coords(rows: pd.Index) -> dict[str, Any]:
    """Observations are numbered from 0, and `row` holds each one's label in the user's index."""
    labels = rows.to_flat_index().to_numpy()
    return {"observation": np.arange(len(rows)), "row": ("observation", labels)}


def cross_validate(draws: Draws, chains: int, design: Design) -> LeaveOneOut:
    of_sample = functools.partial(_of_sample, draws, _efficiency(draws, chains))
    indexes, counts, values = zip(*design.fitted.collect(of_sample), strict=True)
    without_row, with_row, pareto_k = np.concatenate(values, axis=1)
    rows = indexes[0].append(list(indexes[1:]))
    return LeaveOneOut(
        rows, np.concatenate(counts), without_row, with_row, pareto_k, len(draws.theta)
    )


def pointwise(draws: Draws, rows: Observations, summarise: Callable[[Array], Array]) -> Array:
    """`summarise` takes log-likelihoods (a few rows, draws), and returns (..., those rows)."""

    def of_span(span: slice) -> Array:
        (block,) = make_blocks(rows.take(span), draws.basis, len(draws.schema.classes))
        log_lik = np.empty((len(block.labels), len(draws.theta)))
        for batch, theta in batches(draws, len(log_lik), np.float64):
            log_lik[:, batch] = block.distribution(theta).log_prob().T
        return summarise(log_lik)

    return np.concatenate(thread_map(of_span, spans(len(rows.labels), _ROWS_AT_ONCE)), axis=-1)


def _efficiency(draws: Draws, chains: int) -> float:
    """The effective share of the draws, as ArviZ's `loo` takes it. It sets the tail's length."""
    from arviz_stats.base import array_stats

    beta = draws.beta.reshape(chains, -1, draws.schema.size)
    if chains == 1 or beta.shape[1] < 4:
        return 1.0
    effective = array_stats.ess(beta, chain_axis=0, draw_axis=1, method="mean")
    return float(effective.mean() / len(draws.theta))


def _of_sample(draws: Draws, efficiency: float, sample: Sample) -> tuple[pd.Index, Array, Array]:
    rows = draws.schema.observations(sample)
    members, groups = _alike(draws, rows)
    distinct = rows if len(members) == len(groups) else rows.take(members)
    values = pointwise(draws, distinct, lambda log_lik: leave_one_out(log_lik, efficiency))
    return sample.index, sample.row_weights, values[:, groups]


def _alike(draws: Draws, rows: Observations) -> tuple[Array, Array]:
    """The first row of each group of repeats, and each row's group.

    Rows with one outcome, and the same logit under two random vectors, are the same row.
    """
    probes = np.random.default_rng(0).normal(size=(2, 1, draws.basis.width))
    blocks = make_blocks(rows, draws.basis, len(draws.schema.classes))
    first, second = np.concatenate([block.logits(probes)[:, 0] for block in blocks], axis=1)
    keys = pd.DataFrame({"first": first, "second": second, "label": rows.labels})
    groups = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    return np.unique(groups, return_index=True)[1], groups
