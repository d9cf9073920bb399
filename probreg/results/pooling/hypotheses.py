"""The pooled covariance of the coefficients, and joint tests of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.array_types import Array
from probreg.errors import DataError, warn
from probreg.inference.variance.term_tests import TermTest
from probreg.results.pooling.answers import pooled_coefficients, warn_unpooled
from probreg.results.pooling.rules import d1_test, within_and_between
from probreg.results.pooling.seam import Imputations
from probreg.results.quantities import hypotheses, linear
from probreg.results.quantities.coefficients import Coefficients
from probreg.results.tables import term_test_table
from probreg.results.uncertainty import DeltaMethod, Draws, JointTest

_NO_TEST = JointTest(np.nan, np.nan, None)


def pooled_covariance(pool: Imputations) -> pd.DataFrame:
    parameters = pool.each[0].parameters
    own: list[Any] = [each.uncertainty.of(Coefficients(each.parameters)) for each in pool.each]
    matrix = _stacked(own).covariance if pool.are_draws else np.add(*within_and_between(own))
    unknown, shown = _unknown(pool), ~parameters.is_cutpoint
    warn_unpooled(pool, [parameters.name(entry) for entry in np.flatnonzero(unknown & shown)])
    return hypotheses.covariance_frame(parameters, matrix, unknown)


def pooled_test(pool: Imputations, labels: Sequence[str], equations: Array) -> pd.DataFrame:
    """`equations` are rows of weights on the coefficients and on 1."""
    weights, kept, result = equations[:, :-1], hypotheses.independent(equations), _NO_TEST
    is_open = np.zeros(len(weights), dtype=bool)
    for each in pool.each:
        is_open |= linear.linear_limits(each, weights, as_tabulated=True) != 0
        is_open |= weights[:, linear.in_single_clusters(each)].any(axis=1)
    warn_unpooled(pool, [labels[row] for row in np.flatnonzero(is_open).tolist()])
    if not is_open.any():
        # Rows that are orthonormal in one data set keep their digits in the others too.
        first = linear.on_theta(pool.each[0].parameters, kept[:, :-1])
        triangle = linalg.qr(first.T, mode="economic")[1]
        rows = linalg.solve_triangular(triangle, kept, trans="T")
        on_theta = [linear.on_theta(each.parameters, rows[:, :-1]) for each in pool.each]
        pairs = zip(pool.each, on_theta, strict=True)
        own = [each.uncertainty.of(linear.Linear(w, rows[:, -1])) for each, w in pairs]
        result = _joint(pool, own, f"{len(kept)} hypotheses at once", is_asked=True)
    name = "Wald chi-square" if pool.are_draws else "D1 Wald F"
    return hypotheses.joint_test_table(len(kept), result, name, df_places=1)


def pooled_term_tests(pool: Imputations, unlike: Array) -> pd.DataFrame:
    """Type II: each data set's estimate of a term, were the interactions that contain it zero."""
    parameters, unknown = pool.each[0].parameters, _unknown(pool)
    terms, tests, untested = parameters.schema.encoder.terms, [], []
    points = [each.uncertainty.of(Coefficients(each.parameters)) for each in pool.each]
    for term in terms:
        containing = [c for other in terms if other.factors > term.factors for c in other.columns]
        own, held = (np.isin(parameters.columns, each) for each in (term.columns, containing))
        result = _NO_TEST
        if unknown[own | held].any():
            untested.append(repr(term.name))
        elif not unlike[own | held].any():
            result = _joint(pool, [_given_zero(each, own, held) for each in points], term.name)
        tests.append(TermTest(term.name, int(own.sum()), result.statistic, result.p_value))
    warn_unpooled(pool, untested)
    return term_test_table(tests, "D1 Wald F").assign(test="D1 Wald F")


def _given_zero(point: Any, own: Array, held: Array) -> DeltaMethod:
    covariance = point.covariance
    units = np.sqrt(covariance.diagonal()[held])[:, None]
    among, across = covariance[np.ix_(held, held)], covariance[np.ix_(held, own)]
    slopes = np.linalg.pinv(among / units / units.T, hermitian=True) @ (across / units) / units
    return DeltaMethod(
        point.theta[own] - point.theta[held] @ slopes,
        covariance[np.ix_(own, own)] - across.T @ slopes,
    )


def _joint(pool: Imputations, own: Sequence[Any], what: str, is_asked: bool = False) -> JointTest:
    result = _stacked(own).wald() if pool.are_draws else d1_test(own, pool.complete_df)
    if np.isnan(result.statistic):
        problem = (
            f"There is no Wald test of {what}: the covariance rests on too few PSUs, clusters, "
            "rows or draws for so many coefficients."
        )
        if is_asked and pool.each[0].schema.survey:
            raise DataError(f"{problem} Test fewer at a time.")
        warn(problem)
    return result


def _stacked(own: Sequence[Draws]) -> Draws:
    return Draws(np.vstack([each.vectors for each in own]))


def _unknown(pool: Imputations) -> Array:
    return np.isnan(pooled_coefficients(pool, 0.95, None)["estimate"])
