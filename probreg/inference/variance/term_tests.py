"""Type II tests: each term in the model without the interactions that contain it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from probreg.array_types import Array
from probreg.inference.mle import MaximumLikelihood
from probreg.inference.separation.cone import unit_rows
from probreg.predictors.parameters import Parameters

Columns = tuple[int, ...]


class TermTest(NamedTuple):
    """A term that the others determine has df 0, and NaN for the rest."""

    term: str
    df: int
    statistic: float
    p_value: float


def deviance_tests(
    parameters: Parameters, deviances: Callable[[list[Array]], Array]
) -> list[TermTest]:
    """`deviances` gives twice the log-likelihood lost by holding each set of contrasts at zero."""
    return [
        TermTest(term, df, statistic, special.chdtrc(df, statistic))
        for term, df, statistic in _differences(parameters, deviances)
    ]


def wald_tests(
    parameters: Parameters,
    mle: MaximumLikelihood,
    residual_df: float | None,
) -> list[TermTest]:
    """The statistic is a chi-square, or with `residual_df` an F.

    It is NaN for a term with infinite estimates, or with more coefficients than the covariance
    can tell apart.
    """

    def distance(held: Array) -> float:
        if not len(held):
            return 0.0
        if mle.separation is not None and (mle.separation.signs(held) != 0).any():
            return np.nan
        spread = held @ mle.covariance @ held.T
        errors = np.sqrt(np.maximum(spread.diagonal(), 1e-300))
        variances, axes = linalg.eigh(spread / np.outer(errors, errors))
        if variances[0] < 1e-12 * variances[-1] or len(held) > (residual_df or np.inf):
            return np.nan
        return float(np.square((held @ mle.theta / errors) @ axes) @ (1 / variances))

    tests = []
    for term, df, statistic in _differences(parameters, lambda held: map(distance, held)):
        if residual_df is None or not df:
            tests.append(TermTest(term, df, statistic, special.chdtrc(df, statistic)))
        else:
            ratio = statistic / df
            tests.append(TermTest(term, df, ratio, special.fdtrc(df, residual_df, ratio)))
    return tests


def _differences(
    parameters: Parameters, misfits: Callable[[list[Array]], Iterable[float]]
) -> Iterator[tuple[str, int, float]]:
    """Each term's name and df, and how much it adds to the misfit of contrasts held at zero."""
    terms, models = parameters.schema.encoder.terms, {}
    for term in terms:
        containing = [c for other in terms if other.factors > term.factors for c in other.columns]
        models[term.name] = tuple(sorted(containing)), tuple(sorted([*containing, *term.columns]))
    held = {
        columns: lost_without(columns, parameters)
        for columns in dict.fromkeys(columns for pair in models.values() for columns in pair)
    }
    misfit = dict(zip(held, misfits(list(held.values())), strict=True))
    for name, (before, after) in models.items():
        df = len(held[after]) - len(held[before])
        yield name, df, float(np.maximum(misfit[after] - misfit[before], 0)) if df else np.nan


def lost_without(columns: Columns, parameters: Parameters) -> Array:
    """The contrasts of theta that a model without these columns holds at zero.

    An aliased column that stays may stand in for one that goes, and then less is lost.
    """
    basis = parameters.basis
    if not columns:
        return np.empty((0, parameters.size))
    rows = unit_rows(basis.contrasts(list(columns)))
    if basis.rotation is not None:
        rows = linalg.qr(rows.T, mode="economic")[0].T
    rows = parameters.predictor.for_each_logit(rows)
    if basis.null is None:
        return rows
    basis.require_relations()
    combinations, overlaps, _ = linalg.svd(rows @ linalg.orth(parameters.null().T))
    return combinations[:, (overlaps > 1e-9).sum() :].T @ rows
