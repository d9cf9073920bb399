"""The changes to one variable that an effect compares."""

import functools
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.formula.encoder import ArrayEncoder, Encoder, Fixed
from probreg.data.frames.column import Column
from probreg.data.frames.levels import Tally
from probreg.data.frames.moments import Moments
from probreg.data.input_rows import InputRows
from probreg.errors import DataError
from probreg.results.quantities.smoothness import has_slope
from probreg.results.terms import baseline


class Scenario(NamedTuple):
    """Every row as observed, with a variable set to a value, with one added, or its derivative.

    "band" fixes the formula's factors that cut a number into bands, such as I(age >= 65).
    "set all" sets several variables, and its value is their (name, value) pairs.
    """

    kind: Literal["observed", "set", "set all", "band", "add", "slope"]
    variable: str = ""
    value: Any = None


class Contrast(NamedTuple):
    """`changed` against `baseline`. A slope needs no baseline, and is for `per` units."""

    variable: str
    label: str
    changed: Scenario
    baseline: Scenario | None
    per: float = 1


def survey(design: Design, names: Sequence[str]) -> list[Tally | Moments]:
    """The labels of each text column and the moments of each numeric one, in one pass."""
    encoder = design.schema.encoder
    if isinstance(encoder, ArrayEncoder) and not design.schema.sets:
        # The columns are the variables, and a matrix is slow to read one column at a time.
        total, *arrays = (getattr(design.moments, field.name) for field in fields(Moments))
        by_name = dict(zip(encoder.variables, np.array(arrays).T[..., None], strict=True))
        return [Moments(total, *by_name[name]) for name in names]

    def of_column(column: Column, weights: Array | None) -> Tally | Moments:
        known = ~column.missing()
        if not known.all():
            column, weights = column.take(known), None if weights is None else weights[known]
        if column.kind in ("real", "integer"):
            return Moments.of(column.values[:, None], weights)
        return Tally.of(column, weights)

    parts = design.fitted.collect(
        lambda rows: [of_column(rows.column(name, encoder), rows.weights) for name in names]
    )
    return [type(found[0]).merge(found) for found in zip(*parts, strict=True)]


def factors_of(encoder: Encoder, variable: str) -> list[Any]:
    factors = getattr(encoder, "factors", {}).values()
    return [factor for factor in factors if variable in factor.expression.variables]


def levels_of(encoder: Encoder, variable: str, found: Tally | Moments) -> Sequence[Any] | None:
    """Baseline first, or None for a number with more than two values."""
    for factor in factors_of(encoder, variable):
        if factor.levels is not None and factor.expression.wrapped_column == variable:
            first = baseline(factor) or 0
            return [factor.levels[first], *factor.levels[:first], *factor.levels[first + 1 :]]
    if isinstance(found, Tally):
        return found.ordered()
    if not found.two_valued[0]:
        return None
    return [int(v) if v.is_integer() else float(v) for v in (found.low[0], found.high[0])]


def contrasts_of(
    design: Design, variable: str, found: Tally | Moments, as_ratio: bool, per: float | None
) -> list[Contrast]:
    levels = levels_of(design.schema.encoder, variable, found)
    if levels is not None:
        named = {Scenario("set", variable, level): level for level in levels}
    else:
        named = {
            Scenario("band", variable, f): name for f, name in _bands(design, variable).items()
        }
    if levels is not None or named:
        if per is not None:
            raise DataError(
                f"per= is for a number that has a slope, and {variable!r} is compared level by "
                "level. Leave it out of per."
            )
        first, *others = named
        joint = "" if levels is not None else _joint_conditions(design.schema.encoder, variable)
        return [
            Contrast(variable, f"{joint}{named[s]} vs {named[first]}", s, first) for s in others
        ]
    assert isinstance(found, Moments)
    unit, step = float(found.sd[0]), 1.0 if per is None else float(per)
    if as_ratio or not _has_slope(design, variable, unit):
        added = Scenario("add", variable, step)
        return [Contrast(variable, f"{step:+.10g}", added, Scenario("observed"))]
    label = "slope" if step == 1 else f"slope per {step:.10g}"
    return [Contrast(variable, label, Scenario("slope", variable, unit), None, step)]


def _bands(design: Design, variable: str) -> dict[Fixed, str]:
    """If a number enters only through conditions or levels: each set of them that occurs, named."""
    factors, offset = factors_of(design.schema.encoder, variable), design.schema.offset
    if not factors or any(f.expression.is_column for f in factors) or offset == (variable,):
        return {}

    def patterns(rows: InputRows) -> set[tuple[float, ...]] | bool:
        values = [factor.values(rows.predictors, rows.index) for factor in factors]
        numbers = (v for f, v in zip(factors, values, strict=True) if f.levels is None)
        if not all(len(v) == 1 and np.isin(v, (0, 1)).all() for v in numbers):
            return False
        return set(map(tuple, pd.DataFrame(np.vstack(values).T).drop_duplicates().to_numpy()))

    def name(factor: Any, value: float) -> str:
        return str(bool(value) if factor.levels is None else factor.levels[int(value)])

    parts = design.fitted.collect(patterns)
    found = sorted(set().union(*parts)) if all(parts) else []
    sources = [factor.expression.source for factor in factors]
    return {
        tuple(zip(sources, values, strict=True)): ", ".join(map(name, factors, values))
        for values in (found if len(found) > 1 else [])
    }


def _joint_conditions(encoder: Encoder, variable: str) -> str:
    """Their effect is the whole condition's, and must not be read as one variable's."""
    expressions = [factor.expression for factor in factors_of(encoder, variable)]
    is_joint = any(len(each.variables) > 1 for each in expressions)
    return f"{', '.join(each.source for each in expressions)}: " * is_joint


def transforms_of(encoder: Encoder, variable: str) -> list[Any]:
    return [each for each in factors_of(encoder, variable) if not each.expression.is_column]


def _has_slope(design: Design, variable: str, unit: float) -> bool:
    if not (transforms := transforms_of(design.schema.encoder, variable)):
        return True
    return all(design.fitted.collect(functools.partial(has_slope, transforms, variable, unit)))


def column_of(like: Column, values: Sequence[Any]) -> Column:
    """Made-up values, in the form of a training column."""
    if like.is_numeric:
        return replace(like, values=np.array(values, dtype=float))
    codes = {label: code for code, label in enumerate(dict.fromkeys([*like.labels, *values]))}
    return replace(like, values=np.array([codes[value] for value in values]), labels=tuple(codes))
