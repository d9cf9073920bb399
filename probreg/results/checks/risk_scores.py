"""What a ranking says of predicted risks: their calibration, net benefit and the AUC's error."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from probreg.array_types import Array
from probreg.errors import DataError
from probreg.results.checks.evaluation import Ranking, Totals

_LOWESS_SPAN = 2 / 3
_POINTS_ON_A_CURVE = 100
_MOST_NEWTON_STEPS = 200


def calibration(totals: Totals) -> dict[str, float]:
    """Cox's (1958) slope, and the intercept with that slope held at 1. NaN if there is none."""
    slope = intercept = np.nan
    p, events, others = totals.rankings[0]
    # A certain prediction adds nothing if it is right, and no line can mend it if it is wrong.
    first, end = np.searchsorted(p, 0, "right"), np.searchsorted(p, 1)
    is_refuted = events[:first].any() or others[end:].any()
    p, events, others = p[first:end], events[first:end], others[first:end]
    has_risks = len(totals.confusion) == 2 and not totals.n_sets
    if has_risks and not is_refuted and events.any() and others.any():
        logits, weights = np.log(p / (1 - p)), events + others
        x = np.array([np.ones(len(p)), logits - logits @ weights / weights.sum()])
        (intercept,) = _logistic_regression(x[:1], logits, events, weights)
        if _overlap(events > 0, others > 0):
            slope = 1 + _logistic_regression(x, logits + intercept, events, weights)[1]
    return {"calibration_slope": float(slope), "calibration_intercept": float(intercept)}


def _overlap(first: Array, second: Array) -> bool:
    """Whether each kind of row has one that ranks below one of the other kind."""
    last = len(first) - 1
    return bool(
        first.argmax() < last - second[::-1].argmax()
        and second.argmax() < last - first[::-1].argmax()
    )


def _logistic_regression(x: Array, logits: Array, events: Array, weights: Array) -> Array:
    """Newton's method from the offset `logits`, for a maximum that exists. x is (terms, rows).

    A bootstrap makes hundreds of these tiny fits, which the general optimiser would dominate.
    """

    def at(beta: Array) -> tuple[Array, Array]:
        with np.errstate(over="ignore"):
            p = 1 / (1 + np.exp(-(logits + np.dot(beta, x))))
        return p, np.dot(x, events - weights * p)

    beta, reach = np.zeros(len(x)), np.abs(x).max(axis=1)
    p, score = at(beta)
    for _ in range(_MOST_NEWTON_STEPS):
        information = np.dot(x * (weights * p * (1 - p)), x.T)
        information.flat[:: len(x) + 1] += 1e-12 * information.diagonal() + 1e-30
        step = lapack.dposv(information, score)[1]
        if (change := np.abs(step) @ reach) < 1e-4:
            return beta + step
        step *= min(1, 30 / change)
        p, score = at(beta + step)
        # A step that moves no logit by 1 always gains. A longer one must not pass the peak.
        while np.abs(step) @ reach > 1 and score @ step < 0:
            step /= 2
            p, score = at(beta + step)
        beta += step
    return beta * np.nan


def auc_error(ranking: Ranking) -> float:
    """The standard error of DeLong, DeLong and Clarke-Pearson (1988). A weight repeats its row."""
    _, inside, outside = ranking
    if min(inside.sum(), outside.sum()) < 2:
        return np.nan
    variance = 0.0
    for own, other in ((inside, outside), (outside, inside)):
        placements = (other.cumsum() - other / 2) / other.sum()
        count = own.sum()
        variance += np.square(placements - placements @ own / count) @ own / (count * (count - 1))
    return float(np.sqrt(variance))


def smooth_calibration(ranking: Ranking) -> pd.DataFrame:
    """Cleveland's lowess with no robustness steps, as Austin and Steyerberg (2014) advise."""
    p, inside, outside = ranking.binned()
    weights = inside + outside
    # The last 1% at each end is too thin to smooth.
    low, high = p[np.searchsorted(weights.cumsum(), np.array([0.01, 0.99]) * weights.sum())]
    grid = np.linspace(low, high, _POINTS_ON_A_CURVE) if len(p) > 20 else p
    observed = (
        inside / weights if grid is p else [_local_line(p - at, inside, weights) for at in grid]
    )
    return pd.DataFrame({"predicted": grid, "observed": np.clip(observed, 0, 1)})


def _local_line(x: Array, events: Array, weights: Array) -> float:
    """The value at x = 0 of a line through the nearest points, under tricube weights."""
    order = np.argsort(np.abs(x))
    last = np.searchsorted(weights[order].cumsum(), _LOWESS_SPAN * weights.sum() * (1 - 1e-12))
    # Heavy ties could otherwise leave too few points for a line.
    radius = np.abs(x[order[max(last, min(4, len(x) - 1))]])
    near = np.maximum(1 - np.abs(x / radius) ** 3, 0) ** 3
    mean_x, mean_y = np.array([weights * x, events]) @ near / (weights @ near)
    slope = (events - weights * mean_y) * (x - mean_x) @ near / (weights * (x - mean_x) ** 2 @ near)
    return mean_y - slope * mean_x


def decision_curve(ranking: Ranking, thresholds: Any) -> pd.DataFrame:
    """Vickers and Elkin (2006). By default the thresholds reach the 99th percentile of risk."""
    p, inside, outside = ranking
    total = inside.sum() + outside.sum()
    if thresholds is None:
        top = p[np.searchsorted((inside + outside).cumsum(), 0.99 * total)]
        thresholds = np.linspace(0, np.clip(top, 1e-6, 0.99), _POINTS_ON_A_CURVE)
    cuts = np.asarray(thresholds).ravel()
    if cuts.dtype.kind not in "fiu" or not len(cuts) or not ((cuts >= 0) & (cuts < 1)).all():
        raise DataError(f"thresholds must be probabilities below 1, not {thresholds!r}.")
    true, false = (np.append(each[::-1].cumsum()[::-1], 0) / total for each in (inside, outside))
    treated, odds = np.searchsorted(p, cuts), cuts / (1 - cuts)
    by_model, treat_all = true[treated] - false[treated] * odds, true[0] - false[0] * odds
    return pd.DataFrame({"threshold": cuts, "net_benefit": by_model, "treat_all": treat_all})
