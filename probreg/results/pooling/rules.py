"""Rubin's rules. Arrays have the imputed data sets as their first axis."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, special

from probreg.array_types import Array
from probreg.results.uncertainty import DeltaMethod, JointTest, Scale, Summary, tails


def rubin(values: Array, errors: Array, scale: Scale, complete_df: float, level: float) -> Summary:
    """`values` and their standard `errors` are on `scale`. One that is ever infinite gives NaN."""
    m = len(values)
    values = np.where(np.isfinite(values), values, np.nan)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        mean, between = values.mean(axis=0), (1 + 1 / m) * values.var(axis=0, ddof=1)
        total = np.square(errors).mean(axis=0) + between
        share, error = np.where(total == 0, 0, between / total), np.sqrt(total)
        df = _barnard_rubin(share, m - 1, complete_df)
        margin = special.stdtrit(df, tails(level)[1]) * error
        return {
            "estimate": scale.inverse(mean),
            "std_error": error * scale.inverse_slope(mean),
            "lower": scale.inverse(mean - margin),
            "upper": scale.inverse(mean + margin),
            "p_value": 2 * special.stdtr(df, -np.abs(mean / error)),
            "df": df,
            "missing_information": share + (1 - share) * 2 / (df + 3),
        }


def _barnard_rubin(share: Array, between_df: float, complete_df: float) -> Array:
    """Biometrika 86:948 (1999). `share` is that of the variance which is due to imputation."""
    observed = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - share)
    return 1 / (share**2 / between_df + 1 / observed)


def within_and_between(points: Sequence[DeltaMethod]) -> tuple[Array, Array]:
    """The two parts of the pooled covariance."""
    between = np.atleast_2d(np.cov([each.theta for each in points], rowvar=False))
    within = np.mean([np.asarray(each.covariance) for each in points], axis=0)
    return within, (1 + 1 / len(points)) * between


def d1_test(points: Sequence[DeltaMethod], complete_df: float) -> JointTest:
    """Li, Raghunathan and Rubin's F test that a vector is zero (JASA 86:1065, 1991)."""
    within, between = within_and_between(points)
    mean, k = np.mean([each.theta for each in points], axis=0), len(within)
    as_if_complete = DeltaMethod(mean, within, complete_df).wald().statistic
    if np.isnan(as_if_complete):
        return JointTest(np.nan, np.nan, None)
    units = np.sqrt(np.outer(within.diagonal(), within.diagonal()))
    increase = np.trace(linalg.solve(within / units, between / units)) / k
    statistic = as_if_complete / (1 + increase)
    df = _denominator_df(increase, k, len(points), complete_df)
    return JointTest(statistic, special.fdtrc(k, df, statistic), df)


def _denominator_df(increase: Array, k: int, m: int, complete_df: float) -> float:
    """Reiter's (Biometrika 94:502, 2007), or Barnard and Rubin's where his is not defined.

    One hypothesis also takes theirs, so that its test agrees with the table of coefficients.
    """
    t, observed = k * (m - 1), (complete_df + 1) / (complete_df + 3) * complete_df
    a = increase * t / max(t - 2, 1)
    c1, c2 = observed - 2 * (1 + a), observed - 4 * (1 + a)
    if k == 1 or t <= 4 or c2 <= 0:
        return float(_barnard_rubin(increase / (1 + increase), t * (1 + 1 / k) / 2, complete_df))
    terms = c1 / ((1 + a) ** 2 * c2) + 8 * c1 / ((1 + a) * c2**2) + 4 / ((1 + a) * c2)
    terms += 4 / (c2 * c1) + 16 * c1 / c2**3 + 8 / c2**2
    return float(4 + 1 / (1 / c2 + a**2 * terms / (t - 4)))
