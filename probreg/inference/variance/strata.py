"""The variance of totals under stratified sampling of PSUs (Wolter 2007, chapters 2 and 6).

It is the sum over strata of (1 - n / N) n / (n - 1) times the squared deviations of the n PSUs'
totals from their mean. A PSU with no fitted rows is one of the n, and its totals are 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.array_types import Array
from probreg.backends.rows import add_up
from probreg.data.design import Design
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
        cells = {name: np.concatenate([part[name] for part, _ in parts]) for name in parts[0][0]}
        (stratum, labels), (psu, psu_labels) = (_numbered(cells[k]) for k in ("stratum", "psu"))
        keys, is_fitted = stratum * len(psu_labels) + psu, cells["fitted"] > 0
        psus = np.unique(keys) if plan.psu else None
        sizes: Array
        if psus is None:
            sizes, used = np.bincount(stratum, cells["rows"]), cells["fitted"].sum()
        else:
            sizes, used = np.bincount(psus // len(psu_labels)), len(np.unique(keys[is_fitted]))
        unsampled = np.ones(len(sizes))
        if plan.fpc:
            unsampled -= sizes / _populations(stratum, cells, labels, sizes)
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
        assert rows.survey is not None and self.psus is not None
        cells = rows.survey.cells
        keys = _positions(cells.strata, self.labels) * len(self.psu_labels)
        keys += _positions(cells.psus, self.psu_labels)
        return np.searchsorted(self.psus, keys), totals(rows, _cell_codes(rows), len(keys))

    def _of_rows(self, totals: Totals, width: int, rows: InputRows) -> tuple[Array, Array]:
        """Where each row is a PSU, only their products and each stratum's sums are kept."""
        assert rows.survey is not None
        edges = unit_edges(rows)
        strata = _positions(rows.survey.cells.strata, self.labels)[_cell_codes(rows)]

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


def _numbered(labels: Array) -> tuple[Array, pd.Index]:
    codes, distinct = pd.factorize(labels)
    return codes, pd.Index(distinct, dtype=object)


def _positions(labels: Array, among: pd.Index) -> Array:
    return among.get_indexer(pd.Index(labels, dtype=object))


def _cell_codes(rows: InputRows) -> Array:
    assert rows.survey is not None
    codes = rows.survey.cells.codes
    return codes if rows.positions is None else codes[rows.positions]


def _cells(rows: InputRows) -> tuple[dict[str, Array], list[Tally]] | None:
    """A table with a row for each of one part's cells, and the tallies of text labels."""
    found = rows.survey
    assert found is not None
    if not len(rows):
        return None
    codes, strata, psus = found.cells
    sizes = np.bincount(codes)
    fitted = sizes - np.bincount(codes[~rows.usable], minlength=len(sizes))
    table = {"stratum": strata, "psu": psus, "rows": sizes, "fitted": fitted}
    if found.fpc is not None:
        table["least"], table["most"] = _ranges(codes, found.fpc, found.fpc)
    texts = (each for each in (found.strata, found.psu) if each and each.kind == "text")
    return table, [Tally.of(each, None) for each in texts]


def _ranges(codes: Array, lows: Array, highs: Array) -> tuple[Array, Array]:
    least, most = np.full(codes.max() + 1, np.inf), np.full(codes.max() + 1, -np.inf)
    np.minimum.at(least, codes, lows)
    np.maximum.at(most, codes, highs)
    return least, most


def _populations(stratum: Array, cells: dict[str, Array], labels: pd.Index, sizes: Array) -> Array:
    least, most = _ranges(stratum, cells["least"], cells["most"])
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
