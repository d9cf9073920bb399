"""The same model on other rows, with its levels, knots and scales learned from those alone."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from probreg.data.design import Design
from probreg.data.formula.encoder import ArrayEncoder
from probreg.data.formula.expression import Expression
from probreg.data.formula.parser import ParsedFormula
from probreg.data.frames.column import Column
from probreg.data.frames.source import LocalSource
from probreg.data.input_rows import InputRows
from probreg.data.learning import Plan, learn
from probreg.data.options import BY_ROW, Options
from probreg.data.schema import Schema
from probreg.errors import DataError


@dataclass(frozen=True)
class _Unbounded(Expression):
    """Its splines continue past their range, which some held-out row is bound to leave."""

    @classmethod
    def unlearned(cls, each: Expression) -> Expression:
        return cls(each.source, each.variables, each.is_column, each.context)

    def covers(self, columns: Mapping[str, Column]) -> Any:
        return True

    def _run(self, code: Any, columns: Mapping[str, Column], extend: bool) -> Any:
        return super()._run(code, columns, True)


def plan_of(schema: Schema, rows: InputRows) -> Plan:
    """What the schema was learned from."""
    encoder = schema.encoder
    if isinstance(encoder, ArrayEncoder):
        return encoder
    if schema.formula is None:
        return ParsedFormula.of_columns(encoder.variables, encoder.intercept or bool(schema.sets))
    assert rows.table is not None and schema.outcome is not None
    expressions = [schema.outcome, *(each.expression for each in encoder.factors.values())]
    scope = ChainMap(*(each.context for each in expressions))
    reserved = [each.column for name in BY_ROW if (each := getattr(schema, name)) and each.column]
    reserved += schema.survey.columns if schema.survey else []
    plan = ParsedFormula.parse(schema.formula, rows.table.names, scope, reserved)
    if extra := plan.expressions.keys() - encoder.factors.keys():
        raise DataError(
            f"In these data the formula takes in {min(extra)!r}, which the fit did not use. Drop "
            "that column."
        )
    return plan.with_intercept() if schema.sets else plan


def learns_numbers(plan: Plan) -> bool:
    """Whether a column of the design matrix has values that depend on the other rows."""
    return isinstance(plan, ParsedFormula) and any(e.learners for e in plan.expressions.values())


def relearned(schema: Schema, plan: Plan, rows: InputRows) -> Design:
    """`rows` are some of the schema's fitted rows, with any weights."""
    if isinstance(plan, ParsedFormula):
        fresh = {source: _Unbounded.unlearned(each) for source, each in plan.expressions.items()}
        outcome = plan.outcome and _Unbounded.unlearned(plan.outcome)
        plan = replace(plan, outcome=outcome, expressions=fresh)
    # The rows hold these values already, so the options only say which the model has.
    held: dict[str, Any] = {
        name: True for name in BY_ROW if getattr(schema, name) and name != "weights"
    }
    if schema.ordinal:
        held["ordinal"] = list(schema.classes)
    elif (schema.labels(rows) == 0).any():
        held["reference"] = schema.classes[0]
    inputs = LocalSource([rows])
    learned, fitted = learn(schema.formula, plan, inputs, Options(**held))
    return Design(replace(learned, weights=schema.weights), inputs, fitted)
