"""Pooled tables and arrays, with whatever any data set leaves open blanked and named."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from probreg.array_types import Array
from probreg.data.input_rows import InputRows
from probreg.errors import DataError, ProbregWarning, SeparationWarning, listing, warn
from probreg.results.description import Note
from probreg.results.estimates import Estimates
from probreg.results.pooling.rules import rubin
from probreg.results.pooling.seam import DIFFERENT_ROWS, Imputations
from probreg.results.quantities import predictions
from probreg.results.quantities.averages import of_the_others
from probreg.results.quantities.coefficients import coefficients
from probreg.results.uncertainty import LOG, Summary, tails
from probreg.threads import spans

_VALUES = ("estimate", "probability", "odds_ratio", "std_error", "lower", "upper")
# Every data set's draws of this many probabilities are held at once.
_NUMBERS_AT_ONCE = 5_000_000


def unpooled_note(names: Iterable[str]) -> Note:
    return Note(
        f"The pooled result for {listing(dict.fromkeys(names), 6, str)} is NaN: in at least one "
        "data set it is infinite, on a boundary, or has no standard error.",
        "Pool fits from map() or posterior(), or simplify the model.",
    )


def warn_unpooled(pool: Imputations, names: Sequence[str]) -> None:
    if names:
        is_separated = any(each.separation for each in pool.each)
        warn(unpooled_note(names), SeparationWarning if is_separated else ProbregWarning)


def open_anywhere(own: Any) -> Array:
    """From (data sets, a point and its limits, ...): what cannot be pooled."""
    return ~np.isfinite(own).all(axis=(0, 1))


def pooled_table(
    pool: Imputations, question: Callable[[Estimates, int], pd.DataFrame]
) -> pd.DataFrame:
    table, own = pool.ask(question)
    values = [name for name in table if name in _VALUES]
    keys = table.drop(columns=values)
    if not all(keys.equals(each.drop(columns=values)) for each in own):
        raise DataError(DIFFERENT_ROWS)
    is_open = open_anywhere([each[values].to_numpy().T for each in own])
    is_open |= table[values].isna().any(axis=1).to_numpy()
    table.loc[is_open, values] = np.nan
    rows = keys[is_open].itertuples(index=False)
    warn_unpooled(pool, [f"({', '.join(map(str, row))})" for row in rows])
    return table


def pooled_array(pool: Imputations, question: Callable[[Estimates, int], Array]) -> Array:
    """The answer has a point and its limits as its first axis."""
    values, own = pool.ask(question)
    return np.where(open_anywhere([values, *own]), np.nan, values)


def pooled_coefficients(pool: Imputations, level: float, rebase: Array | None) -> Summary:
    columns, own = pool.ask(lambda estimates, _: coefficients(estimates, level, rebase))
    is_open = open_anywhere([(each["estimate"], each["std_error"]) for each in own])
    return {name: np.where(is_open, np.nan, values) for name, values in columns.items()}


def pooled_slope_sd(pool: Imputations, learned: Sequence[Any], level: float) -> pd.DataFrame:
    """From each data set's `LearnedSd`."""
    if pool.are_draws:
        values = np.quantile(np.concatenate([own.draws for own in learned]), [0.5, *tails(level)])
    else:
        sds, errors = np.transpose([(own.sd, own.log_error) for own in learned])
        summary = rubin(np.log(sds), errors, LOG, pool.complete_df, level)
        values = np.array([summary[name] for name in ("estimate", "lower", "upper")])
    return pd.DataFrame([values], columns=["sd", "lower", "upper"])


def pooled_probabilities(
    pool: Imputations, rows: Sequence[InputRows], temperature: float = 1.0
) -> Array:
    """(K, rows), from each data set's rows. Point fits pool log-odds, rescaled to sum to 1."""
    pairs = zip(pool.each, rows, strict=True)
    own = np.array([predictions.probabilities(*pair, temperature) for pair in pairs])
    if pool.are_draws:
        return own.mean(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_odds = np.log(own) - np.log(of_the_others(own, 1))
        is_known = np.isfinite(log_odds).all(axis=0) | (own == own[0]).all(axis=0)
        p = np.where(is_known, special.expit(log_odds.mean(axis=0)), np.nan)
    p /= p.sum(axis=0)
    positions, sets = predictions.predictable(rows[0])
    if sets is not None:
        p[1, positions] /= np.bincount(sets, p[1, positions])[sets]
        p[0] = 1 - p[1]
    if count := int((np.isnan(p[0]) & ~np.isnan(own[:, 0]).any(axis=0)).sum()):
        warn_unpooled(pool, [f"the probability in {count:,} of the rows"])
    return p


def pooled_intervals(pool: Imputations, rows: Sequence[InputRows], level: float) -> pd.DataFrame:
    tails(level)
    schema, p = pool.each[0].schema, pooled_probabilities(pool, rows)
    values = np.full((3, *p.shape), np.nan)
    positions, sets = predictions.predictable(rows[0])
    first = pool.each[0].uncertainty
    length = min(first.values_at_once, _NUMBERS_AT_ONCE // (len(first.vectors) * len(rows)))

    def of_rows(some: Array) -> Array:
        return pooled_array(
            pool, lambda estimates, i: predictions.intervals(estimates, level, rows[i].take(some))
        )

    for span in spans(len(positions), max(16, length // len(p)), sets) if len(positions) else []:
        values[..., positions[span]] = of_rows(positions[span])
    values[0] = p
    return predictions.as_interval_frame(schema, rows[0].index, values)
