"""The variance of totals under stratified sampling of PSUs (Wolter 2007, chapters 2 and 6).

It is the sum over strata of (1 - n / N) n / (n - 1) times the squared deviations of the n PSUs'
totals from their mean. A PSU with no fitted rows is one of the n, and its totals are 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array
from probreg.backends.rows import add_up
from probreg.data.design import Design
from probreg.data.frames.column import Column
from probreg.data.frames.levels import Tally, check_groups
from probreg.data.input_rows import InputRows
from probreg.data.units import unit_edges, whole_units
from probreg.errors import DataError, listing
from probreg.limits import check_memory

_NUMBERS_AT_A_TIME = 1_000_000

# From fitted rows, a code for each and the number of codes, to totals of shape (codes, width).
Totals = Callable[[InputRows, Array, int], Array]


@dataclass(frozen=True)
class Strata:
    """For each stratum: its number of PSUs, and the multiplier of their squared deviations.

    `psus` has a rising key for each PSU, or is None where each row is one. `n_single` counts the
    strata whose variance comes from the rule for a single PSU.
    """

    labels: pd.Index
    psu_labels: pd.Index
    psus: Array | None
    sizes: Array
    factors: Array
    n_single: int
    df: int

    @classmethod
    def of(cls, design: Design) -> "Strata":
        plan = design.schema.survey
        assert plan is not None
        parts = design.inputs.collect(_cells)
        for tallies in zip(*(tallies for _, tallies in parts), strict=True):
            check_groups(Tally.merge(tallies))
        cells = pd.concat([cells for cells, _ in parts], ignore_index=True)
        (stratum, labels), (psu, psu_labels) = (pd.factorize(cells[k]) for k in ("stratum", "psu"))
        keys, is_fitted = stratum * len(psu_labels) + psu, cells["fitted"].to_numpy() > 0
        psus = np.unique(keys) if plan.psu else None
        if psus is None:
            sizes, used = np.bincount(stratum, cells["rows"]), cells["fitted"].sum()
        else:
            sizes, used = np.bincount(psus // len(psu_labels)), len(np.unique(keys[is_fitted]))
        unsampled = np.ones(len(sizes))
        if plan.fpc:
            unsampled -= sizes / _populations(cells.groupby(stratum), labels, sizes)
        if not unsampled.any():
            raise DataError(
                "fpc= says that every PSU of the population was taken, which leaves no sampling "
                "error. It counts the population's PSUs, not the sample's. Correct it, or drop it."
            )
        is_single = (sizes == 1) & (unsampled > 0)
        factors = unsampled * sizes / np.maximum(sizes - 1, 1)
        factors = _with_rule(plan.single_psu, factors, is_single, labels)
        df = int(used) - len(np.unique(stratum[is_fitted]))
        return cls(labels, psu_labels, psus, sizes, factors, int(is_single.sum()), df)

    def by_psu(self, design: Design, totals: Totals, width: int) -> Array:
        """(PSUs, width)."""
        assert self.psus is not None
        what = f"The totals of {len(self.psus):,} PSUs"
        check_memory(3 * len(self.psus) * width, what, "Use fewer terms, or fewer groups in by=.")
        whole = np.zeros((len(self.psus), width))
        for present, some in design.fitted.collect(partial(self._of_psus, totals)):
            whole[present] += some
        return whole

    def spread(self, by_psu: Array) -> Array:
        """The covariance of the sum of these totals."""
        assert self.psus is not None
        stratum = self.psus // len(self.psu_labels)
        means = sums_by(stratum, len(self.sizes), by_psu) * self._centring[:, None]
        deviations = (by_psu - means[stratum]) * np.sqrt(self.factors[stratum, None])
        return deviations.T @ deviations

    def covariance(self, design: Design, totals: Totals, width: int) -> Array:
        """Of totals that sum to zero over the sample, as scores do."""
        if self.psus is not None:
            return self.spread(self.by_psu(design, totals, width))
        products, sums = add_up(design.fitted.collect(partial(self._of_rows, totals, width)))
        return products - sums.T @ (sums * (self.factors * self._centring)[:, None])

    @property
    def _centring(self) -> Array:
        """A single PSU is measured from the grand mean, which is 0."""
        return (self.sizes > 1) / self.sizes

    def _of_psus(self, totals: Totals, rows: InputRows) -> tuple[Array, Array]:
        assert rows.survey is not None and rows.survey.psu is not None and self.psus is not None
        keys = _positions(rows.survey.strata, self.labels, rows) * len(self.psu_labels)
        codes, present = pd.factorize(keys + _positions(rows.survey.psu, self.psu_labels, rows))
        return np.searchsorted(self.psus, present), totals(rows, codes, len(present))

    def _of_rows(self, totals: Totals, width: int, rows: InputRows) -> tuple[Array, Array]:
        """Where each row is a PSU, only their products and each stratum's sums are kept."""
        assert rows.survey is not None
        edges, strata = unit_edges(rows), _positions(rows.survey.strata, self.labels, rows)

        def of_span(span: slice) -> tuple[Array, Array]:
            starts, ends = edges[:-1][span], edges[1:][span]
            codes, stratum = np.arange(len(starts)).repeat(ends - starts), strata[starts]
            own = totals(rows.take(slice(starts[0], ends[-1])), codes, len(starts))
            scaled = own * np.sqrt(self.factors[stratum, None])
            return scaled.T @ scaled, sums_by(stratum, len(self.sizes), own)

        return add_up(map(of_span, whole_units(edges, _NUMBERS_AT_A_TIME // width)))


def sums_by(codes: Array, count: int, values: Array, weights: Array | None = None) -> Array:
    """(count, width): the sum of the rows of `values` that have each code."""
    weights = np.ones(len(codes)) if weights is None else weights
    layout = weights, codes, np.arange(len(codes) + 1)
    return sparse.csc_array(layout, shape=(count, len(codes))) @ values


def _positions(column: Column, among: pd.Index, rows: InputRows) -> Array:
    codes, labels = (column if rows.positions is None else column.take(rows.positions)).labelled()
    return among.get_indexer(_objects(labels))[codes]


def _objects(labels: tuple[Any, ...]) -> pd.Index:
    return pd.Index(labels, dtype=object, tupleize_cols=False)


def _cells(rows: InputRows) -> tuple[pd.DataFrame, list[Tally]] | None:
    """A row for each pair of a stratum and a PSU in one part, and the tallies of text labels."""
    found = rows.survey
    assert found is not None
    if not len(rows):
        return None
    stratum, labels = found.strata.labelled()
    psu, psu_labels = found.psu.labelled() if found.psu else (0, (0,))
    codes, keys = pd.factorize(stratum.astype(np.int64) * len(psu_labels) + psu)
    cells = {
        "stratum": _objects(labels)[keys // len(psu_labels)],
        "psu": _objects(psu_labels)[keys % len(psu_labels)],
    }
    table = pd.DataFrame(cells, dtype=object)
    table["rows"], table["fitted"] = np.bincount(codes), np.bincount(codes, rows.usable)
    if found.fpc is not None:
        by_cell = pd.Series(found.fpc).groupby(codes)
        table["least"], table["most"] = by_cell.min(), by_cell.max()
    texts = (each for each in (found.strata, found.psu) if each and each.kind == "text")
    return table, [Tally.of(each, None) for each in texts]


def _populations(by_stratum: Any, labels: pd.Index, sizes: Array) -> Array:
    least, most = by_stratum["least"].min().to_numpy(), by_stratum["most"].max().to_numpy()
    meaning = "fpc= is the number of PSUs in a stratum's whole population"
    if (varies := most - least > 1e-9 * np.abs(most)).any():
        raise DataError(
            f"{meaning}, but it varies within the stratum {listing(labels[varies], 5)}."
        )
    if (is_short := most < sizes).any():
        first = is_short.argmax()
        raise DataError(
            f"{meaning}, but the stratum {labels[first]!r} has {most[first]:g}, and "
            f"{sizes[first]:,.0f} were sampled. If it is a sampling fraction, divide the number "
            "sampled by it."
        )
    return most


def _with_rule(rule: str, factors: Array, is_single: Array, labels: pd.Index) -> Array:
    if not is_single.any():
        return factors
    if is_single.all():
        raise DataError(
            "No stratum has two PSUs, and a survey's errors compare the PSUs within strata. "
            "Check strata= and psu=, or merge strata in pairs."
        )
    if rule == "error":
        raise DataError(
            f"The stratum {listing(labels[is_single], 5)} has a single PSU, so its variance cannot "
            "be measured. If these rows are part of a survey, pass all of it, with domain=. "
            'Otherwise merge it with a like stratum, or choose single_psu="adjust", "average" '
            'or "certainty".'
        )
    if rule == "adjust":
        return factors
    return factors * ~is_single / (np.mean(~is_single) if rule == "average" else 1)
