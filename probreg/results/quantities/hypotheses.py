"""The covariance of the coefficients, and joint Wald tests of linear hypotheses about them."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints
from scipy import linalg

from probreg.array_types import Array
from probreg.data.frames.column import spelling
from probreg.errors import DataError, warn
from probreg.predictors.parameters import Parameters
from probreg.results.estimates import Estimates
from probreg.results.quantities import linear
from probreg.results.quantities.coefficients import Coefficients, tabulated_limits
from probreg.results.quantities.names import Names
from probreg.results.tables import long_table
from probreg.results.uncertainty import JointTest

_SIGNS = r"-+*/=,"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ENDS = rf"(?=[{_SIGNS})\s<>!]|$)"


def covariance(estimates: Estimates) -> pd.DataFrame:
    """Of the rows that the table of coefficients has."""
    _require_covariance(estimates, "covariance()")
    parameters = estimates.parameters
    matrix = np.array(estimates.uncertainty.of(Coefficients(parameters)).covariance)
    limits = tabulated_limits(estimates)
    in_one_cluster, shown = linear.in_single_clusters(estimates), ~parameters.is_cutpoint
    names = [parameters.name(position) for position in np.flatnonzero(shown)]
    linear.warn_of_limits(estimates, limits[shown], in_one_cluster[shown], names)
    return covariance_frame(parameters, matrix, (limits != 0) | in_one_cluster)


def covariance_frame(parameters: Parameters, matrix: Array, unknown: Array) -> pd.DataFrame:
    shown = ~parameters.is_cutpoint
    matrix[unknown] = matrix[:, unknown] = np.nan
    index = pd.MultiIndex.from_frame(long_table(parameters, {}))
    return pd.DataFrame(matrix[np.ix_(shown, shown)], index, index)


def wald_test(estimates: Estimates, hypotheses: Any) -> pd.DataFrame:
    _require_covariance(estimates, "test()")
    parameters = estimates.parameters
    labels, equations = read_equations(parameters, hypotheses)
    weights = equations[:, :-1]
    limits = linear.linear_limits(estimates, weights, as_tabulated=True)
    in_one_cluster = weights[:, linear.in_single_clusters(estimates)].any(axis=1)
    kept = independent(equations)
    linear.warn_of_limits(estimates, limits, in_one_cluster, labels)

    result = JointTest(np.nan, np.nan, None)
    if not limits.any() and not in_one_cluster.any():
        # The same hypothesis on orthonormal rows, which keep their digits whatever the units.
        rows, triangle = linalg.qr(linear.on_theta(parameters, kept[:, :-1]).T, mode="economic")
        constants = linalg.solve_triangular(triangle, kept[:, -1], trans="T")
        result = estimates.uncertainty.of(linear.Linear(rows.T, constants)).wald()
        if np.isnan(result.statistic):
            problem = f"There is no Wald test of {len(kept)} hypotheses at once"
            if estimates.schema.survey:
                raise DataError(
                    f"{problem}: the design, with {result.denominator_df:,g} degrees of freedom, "
                    "has too few PSUs for so many. Test fewer at a time."
                )
            warn(f"{problem}: the covariance rests on too few clusters, rows or draws for so many.")
    name = "Wald chi-square" if result.denominator_df is None else "Wald F"
    return joint_test_table(len(kept), result, name, df_places=0)


def joint_test_table(count: int, result: JointTest, name: str, df_places: int) -> pd.DataFrame:
    statistic, p_value, df = result
    table = pd.DataFrame({"df": [count], "statistic": statistic, "p_value": p_value})
    table.attrs["test"] = name if df is None else f"{name}, with {df:,.{df_places}f} denominator df"
    return table


def _require_covariance(estimates: Estimates, what: str) -> None:
    if not estimates.uncertainty.has_intervals:
        raise DataError(
            f"{what} needs standard errors, and this fit has none. Use mle(), map() or "
            "posterior(), on a model small enough for intervals."
        )


def read_equations(parameters: Parameters, hypotheses: Any) -> tuple[tuple[str, ...], Array]:
    labels, equations = zip(*_equations(parameters, hypotheses), strict=True)
    return labels, np.array(equations)


def independent(equations: Array) -> Array:
    """Without those that follow from the others."""
    sizes = np.abs(equations).max(axis=0)
    scaled = equations / np.where(sizes > 0, sizes, 1)
    scaled /= np.linalg.norm(scaled[:, :-1], axis=1, keepdims=True)
    triangle, order = linalg.qr(scaled[:, :-1].T, mode="r", pivoting=True)
    kept = order[: (np.abs(triangle.diagonal()) > 1e-10).sum()]
    if len(kept) < len(scaled) and np.linalg.matrix_rank(scaled, rtol=1e-9) > len(kept):
        raise DataError("These hypotheses contradict each other, so they cannot all be true.")
    return equations[kept]


def _equations(parameters: Parameters, hypotheses: Any) -> Iterator[tuple[str, Array]]:
    """Each one's label, and its weights on the coefficients and on 1, whose sum should be 0."""
    names, size = Names(parameters), parameters.size
    listed = list(hypotheses) if pd.api.types.is_list_like(hypotheses) else [hypotheses]
    if not listed or isinstance(hypotheses, dict) or not all(isinstance(h, str) for h in listed):
        raise DataError(
            "test() takes a name or an equation, or a list of them, as in ['a = b', 'c = 0']. "
            "With many classes, write a name as 'outcome:term'."
        )
    for text in listed:
        if columns := _columns_of_term(parameters, names, text.strip()):
            for position in (each for name in columns for each in names.in_text[name]):
                yield repr(names.name(position)), 1.0 * (np.arange(size + 1) == position)
        else:
            yield from ((repr(text), equation) for equation in _parsed(names, text))


def _columns_of_term(parameters: Parameters, names: Names, text: str) -> list[str]:
    """A term such as a factor or a spline stands for all its coefficients, at every outcome."""
    if text not in names.in_text or text in parameters.schema.terms:
        outcomes = dict.fromkeys(f"{spelling(outcome)}:" for outcome in parameters.outcomes)
        for prefix, term in itertools.product(["", *outcomes], parameters.schema.encoder.terms):
            columns = [prefix + parameters.schema.terms[column] for column in term.columns]
            if text == prefix + term.name and all(name in names.in_text for name in columns):
                return columns
    return []


def _parsed(names: Names, text: str) -> Iterator[Array]:
    plain, used = _with_plain_names(names, text)
    # formulaic takes two signs in a row, as in a * -2, for one operator.
    plain = re.sub(r"([-+*])\s*-", r"\1 (-1) *", re.sub(r"/\s*-", "* (-1) /", plain))

    def side(code: str) -> Array:
        try:
            parsed = LinearConstraints.from_spec(code, [f"b{position}" for position in used])
            (weights,), (value,) = parsed.constraint_matrix, parsed.constraint_values
        except (FormulaicError, RuntimeError, ValueError, ArithmeticError, LookupError) as error:
            raise DataError(
                f"{text!r} is not a linear equation, such as 'a = b' or '2 * a + b = 1'. For any "
                "other function of the coefficients, use estimate()."
            ) from error
        row = np.zeros(len(names.pairs) + 1)
        row[used], row[-1] = weights, -value
        return row

    for part in plain.split(","):
        # formulaic would read a = b = c as one equation, and a = -1 as an unknown operator.
        sides = [side(code) for code in re.split("==?", part if "=" in part else f"{part} = 0")]
        for left, right in itertools.pairwise(sides):
            if not (left - right)[:-1].any() or not np.isfinite(left - right).all():
                raise DataError(f"{text!r} says nothing about the coefficients.")
            yield left - right


def _with_plain_names(names: Names, text: str) -> tuple[str, list[int]]:
    """With b0, b1... for names such as C(x)[T.2]:age, which formulaic would take apart."""
    present = [name for name in names.in_text if name in text and not re.fullmatch(_NUMBER, name)]
    known = "|".join(map(re.escape, sorted(present, key=len, reverse=True))) or "(?!)"
    used: dict[int, None] = {}

    def plain(match: re.Match[str]) -> str:
        if match["number"]:
            return np.format_float_positional(float(match["number"]), trim="-")
        if match["inequality"]:
            raise DataError(f"{text!r} is not an equation. test() is two-sided: write it with =.")
        parts = re.split(rf"\s*[{_SIGNS}]\s*", match["known"] or "")
        if len(parts) > 1 and all(part in names.in_text for part in parts):
            raise DataError(
                f"{match['known']!r} is ambiguous: it could be one name or several. Put each name "
                "in backticks."
            )
        quoted = match["quoted"]
        position = names.position(match[0] if quoted is None else quoted, in_text=True)
        used[position] = None
        return f"b{position}"

    pattern = (
        rf"(?P<known>{known}){_ENDS}|`(?P<quoted>[^`]*)`|(?P<number>{_NUMBER}){_ENDS}"
        rf"|(?P<inequality>[<>!])|(?:[^{_SIGNS}()\s]|(?<=\w)\([^()]*\))+"
    )
    return re.sub(pattern, plain, text), list(used)
