"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021).

These are ArviZ's numbers, for many coefficients at once: ArviZ takes them one by one, which on
small data takes longer than the sampling.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

from probreg.array_types import Array
from probreg.threads import spans, thread_map

FEWEST_DRAWS = 4
_NUMBERS_AT_ONCE = 60_000


class Diagnostics(NamedTuple):
    r_hat: Array
    ess_bulk: Array
    ess_tail: Array


def diagnose(draws: Array) -> Diagnostics:
    """For draws as (chains, draws, ...). A single chain's R-hat compares its two halves."""
    chains, length, *shape = draws.shape
    if length < FEWEST_DRAWS:
        return Diagnostics(*np.full((3, *shape), np.nan))
    series = np.moveaxis(draws.reshape(chains, length, -1), -1, 0)
    parts = spans(len(series), _NUMBERS_AT_ONCE // (chains * length))
    with np.errstate(divide="ignore", invalid="ignore"):
        results = thread_map(lambda part: _diagnose(np.ascontiguousarray(series[part])), parts)
    return Diagnostics(*np.concatenate(results, axis=1).reshape(3, *shape))


def _diagnose(series: Array) -> Array:
    """`series` is (coefficients, chains, draws), here and below."""
    half = series.shape[2] // 2
    halves = np.concatenate([series[..., :half], series[..., -half:]], axis=1)
    scores = _normal_scores(halves)
    # Sorting is quicker than the partitions of np.median and np.quantile.
    ordered, middle = np.sort(halves.reshape(len(series), -1)), halves[0].size // 2
    median = ordered[:, middle - 1 : middle + 1].mean(axis=1)
    folded = _normal_scores(np.abs(halves - median[:, None, None]))
    if series.shape[2] % 2:
        ordered = np.sort(series.reshape(len(series), -1))
    places = (np.array([0.05, 0.95]) * (ordered.shape[1] - 1)).astype(int)
    low, high = ordered.T[places, :, None, None]
    tail = np.minimum(_ess(1.0 * (halves <= low)), _ess(1.0 * (halves <= high)))
    return np.stack([np.fmax(_r_hat(scores), _r_hat(folded)), _ess(scores), tail])


def _normal_scores(series: Array) -> Array:
    """Normal quantiles of the ranks. A refused move repeats a draw, and ties share a rank."""
    flat = series.reshape(len(series), -1)
    count = flat.shape[1]
    order = (flat.argsort(axis=1) + count * np.arange(len(flat))[:, None]).ravel()
    starts = np.diff(flat.ravel()[order], prepend=np.nan) != 0
    starts[::count] = True
    first = np.flatnonzero(starts)
    ties = np.diff(first, append=flat.size)
    table = special.ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    scores = np.empty(flat.size)
    scores[order] = np.repeat(table[2 * (first % count) + ties - 1], ties)
    return scores.reshape(series.shape)


def _r_hat(series: Array) -> Array:
    within = series.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(series.mean(axis=2).var(axis=1, ddof=1) / within + 1 - 1 / series.shape[2])


def _ess(series: Array) -> Array:
    """By Geyer's initial monotone sequence of sums of neighbouring autocorrelations."""
    count, chains, length = series.shape
    correlation = _autocorrelation(series)
    pairs = correlation[:, : 2 * max(1, (length - 1) // 2)].reshape(count, -1, 2)
    sums = pairs.sum(axis=2)
    is_end = sums <= 0
    is_end[:, -1] = True
    end, each = is_end.argmax(axis=1), np.arange(count)
    kept = np.minimum.accumulate(sums, axis=1) * (np.arange(sums.shape[1]) < end[:, None])
    last = pairs[each, end, 0]
    time = 2 * kept.sum(axis=1) - 1 + last * ((last > 0) | (sums[each, end] >= 0))
    total = chains * length
    is_constant = np.ptp(series, axis=(1, 2)) == 0
    return np.where(is_constant, total, total / np.maximum(time, 1 / np.log10(total)))


def _autocorrelation(series: Array) -> Array:
    length, means = series.shape[2], series.mean(axis=2, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(series - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power, padded)[:, :length] / length
    variance = covariance[:, :1]
    within, pooled = variance * length / (length - 1), variance + means.var(axis=1, ddof=1)
    correlation = 1 - (within - covariance) / pooled
    correlation[:, 0] = 1
    return correlation
