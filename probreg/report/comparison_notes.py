"""Where fits of one model to the same rows part, and why, in a sentence or two."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.errors import listing
from probreg.report.models import model_words
from probreg.results.description import FitSummary

# In standard errors: a smaller gap changes no conclusion.
_NOTABLE = 0.25
# A tail quantile's Monte Carlo error is 2.7 sd / sqrt(draws), and this allows three of them.
_MONTE_CARLO_ALLOWANCE = 8


def differences(summaries: Sequence[FitSummary], aliased: Sequence[str]) -> list[str]:
    """For the first MLE, MAP and posterior among these. The MLE leaves out the `aliased` terms."""
    found = {summary.method: summary for summary in reversed(summaries)}
    mle, mode, posterior = (found.get(method) for method in ("mle", "map", "posterior"))
    by_prior: dict[str | None, FitSummary] = {}
    for summary in filter(None, (mode, posterior)):
        by_prior.setdefault(summary.description.prior, summary)
    sentences = []
    if mle and by_prior:
        sentences.append(_infinite(mle))
        sentences += [
            _moved(mle, summary, _cause(summary, len(by_prior), aliased))
            for summary in by_prior.values()
        ]
    if mode and posterior and len(by_prior) == 1:
        sentences.append(_off_the_mode(mode, posterior))
    if any(sentences):
        return [sentence for sentence in sentences if sentence]
    return _agreement(summaries)


def _ratios(summary: FitSummary) -> Mapping[str, Array]:
    """On the log scale, for the slopes."""
    table = summary.coefficients.assign(point=summary.log_odds_ratios())
    slopes = table["term"].isin(summary.spreads).to_numpy()
    return {str(name): table[name].to_numpy()[slopes] for name in table}


def _name(summary: FitSummary, row: Any) -> str:
    slopes = _ratios(summary)
    outcome, term = slopes["outcome"][row], slopes["term"][row]
    heading = model_words(summary.schema).headings[outcome]
    return term if (slopes["term"] == term).sum() == 1 else f"{term} ({heading})"


def _largest(summary: FitSummary, sizes: Array, notable: Array) -> tuple[int, str]:
    """The row that differs most, and words for it."""
    row = int(np.where(notable, sizes, -np.inf).argmax())
    others = int(notable.sum()) - 1
    return row, _name(summary, row) + f" and {others:,} other{'s' * (others > 1)}" * (others > 0)


def _infinite(mle: FitSummary) -> str | None:
    (rows,) = np.nonzero(np.isinf(_ratios(mle)["estimate"]))
    if not len(rows):
        return None
    return (
        f"The MLE is infinite for {listing(rows, 3, lambda row: _name(mle, row))}, because the "
        "data are separated. Only the prior keeps the Bayesian estimates finite, so their size "
        "there depends on it."
    )


def _cause(regularised: FitSummary, priors: int, aliased: Sequence[str]) -> str:
    is_mode = regularised.method == "map"
    whose = "" if priors == 1 else "MAP's " if is_mode else "posterior's "
    others = ["any skew"] * (not is_mode)
    if aliased:
        others.append(f"the MLE's omission of {listing(aliased, 3, str)}")
    return f"The {whose}prior" + f", with {' and '.join(others)}," * bool(others)


def _moved(mle: FitSummary, regularised: FitSummary, cause: str) -> str | None:
    free, held = _ratios(mle), _ratios(regularised)
    with np.errstate(invalid="ignore"):
        shifts = np.abs(held["point"] - free["point"]) / free["std_error"]
    notable = shifts > _NOTABLE + _noise(held)
    if not notable.any():
        return None
    row, names = _largest(mle, shifts, notable)
    return (
        f"{cause} moves {names} away from the MLE: {'the first ' * bool(notable.sum() > 1)}by "
        f"{shifts[row]:.1f} standard errors, "
        f"{'up' if held['point'][row] > free['point'][row] else 'down'}ward."
    )


def _off_the_mode(mode: FitSummary, posterior: FitSummary) -> str | None:
    laplace, drawn = _ratios(mode), _ratios(posterior)
    gaps = np.array([drawn[end] - laplace[end] for end in ("lower", "upper")]) / drawn["std_error"]
    sizes = np.abs(gaps).max(axis=0)
    notable = sizes > _NOTABLE + _noise(drawn)
    if not notable.any() or not (drawn["r_hat"] < 1.05).all():
        return None
    row, names = _largest(mode, sizes, notable)
    # With many coefficients, one's posterior can be symmetric and yet lie far from the joint mode.
    lopsided = np.abs(drawn["upper"] + drawn["lower"] - 2 * drawn["point"]) / drawn["std_error"]
    skewed = (lopsided > sizes / 2)[notable]
    shape = "skewed" if skewed.all() else "skewed or shifted" if skewed.any() else "shifted"
    return (
        f"The posterior is {shape} for {names}, which the MAP's Gaussian approximation misses "
        f"(by up to {sizes[row]:.1f} posterior SDs at a limit). Prefer the posterior's interval."
    )


def _noise(columns: Mapping[str, Array]) -> Any:
    return _MONTE_CARLO_ALLOWANCE / np.sqrt(columns.get("ess_tail", np.inf))


def _agreement(summaries: Sequence[FitSummary]) -> list[str]:
    """Said only if it is true of every fit, every estimate and every limit."""
    columns = [_ratios(summary) for summary in summaries if summary.description.interval]
    if len(columns) < max(2, len(summaries)) or not len(columns[0]["point"]):
        return []
    values = np.array([[each[name] for name in ("point", "lower", "upper")] for each in columns])
    if not np.isfinite(values).all():
        return []
    gaps = np.ptp(values, axis=0) / columns[0]["std_error"]
    if not (gaps <= 2 * _NOTABLE).all():
        return []
    largest = math.ceil(100 * gaps[0].max()) / 100
    # With groups, claim no more than was compared, which leaves out their sds.
    agree = "The fits agree" + " on the odds ratios" * bool(summaries[0].groups)
    return [f"{agree}: no two estimates differ by more than {largest:.2f} standard errors."]
