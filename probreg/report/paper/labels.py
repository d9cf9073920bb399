"""The names and units that a paper's reader sees."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from probreg.data.formula.encoder import FormulaEncoder, Product
from probreg.data.formula.expression import Expression
from probreg.data.formula.factor import Factor
from probreg.data.groups import Grouping
from probreg.data.schema import Schema
from probreg.errors import DataError, check_choice
from probreg.report.ratios import shown_terms
from probreg.results.description import FitSummary
from probreg.results.tables import checked_steps
from probreg.results.terms import curved_factors

_NAME = re.compile(r"""`([^`]*)`|"[^"]*"|'[^']*'|(?<![\w.])(\w+)(?![\w(])""")
_CURVES = {"poly": "polynomial"} | dict.fromkeys(["bs", "cr", "cs", "cc"], "spline")
_TEST = re.compile(r"[<>]|[=!]=|\.is\w+\(")


def as_formula(schema: Schema) -> FormulaEncoder:
    """The columns of an array are numbers, each a term."""
    encoder = schema.encoder
    if isinstance(encoder, FormulaEncoder):
        return encoder
    names = encoder.variables
    factors = {name: Factor.numeric(Expression.column(name), [name], False) for name in names}
    products = tuple(Product(name, ((name, False),)) for name in names)
    return FormulaEncoder(encoder.intercept, factors, products)


@dataclass(frozen=True)
class Labels:
    """`steps` has the change that each number's odds ratio is for.

    `binary` has the numbers that are 0 or 1, and whether each is a column of True and False.
    """

    given: Mapping[Any, str]
    steps: Mapping[str, float]
    binary: Mapping[str, bool]

    @classmethod
    def of(
        cls, summaries: Sequence[FitSummary], given: Any, per: Any, binary: Mapping[str, bool]
    ) -> "Labels":
        if given is not None and not isinstance(given, Mapping):
            raise DataError(
                f"labels must be a dict, such as {{'age': 'Age (years)'}}, not {given!r}."
            )
        given, per = dict(given or {}), checked_steps(per)
        schemas = [summary.schema for summary in summaries]
        _check_labels(given, schemas)
        numbers = [
            source
            for schema, curved in zip(schemas, map(curved_factors, schemas), strict=True)
            for source, factor in as_formula(schema).factors.items()
            if factor.levels is None and source not in curved
        ]
        for name in per:
            check_choice("number with one odds ratio, for per=, named", name, numbers)
        shown = shown_terms(summaries)
        binary = {name: binary[name] for name in {*binary} & {*numbers} - {*per}}
        rounded = {name: shown[name].step for name in {*numbers} & {*shown} - {*binary}}
        return cls(given, rounded | {name: float(step) for name, step in per.items()}, binary)

    def variable(self, factor: Factor) -> str:
        expression = factor.expression
        if expression.source in self.given:
            return self.given[expression.source]
        if name := expression.wrapped_column:
            return self.given.get(name, name)
        if (curve := _CURVES.get(expression.source.split("(")[0])) and not expression.variables[1:]:
            (name,) = expression.variables
            if len(factor.codings[False].names) > 1:
                return f"{self.given.get(name, name)} ({curve})"

        def label(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            return self.given.get(name, name) if name in expression.variables else match[0]

        bare = re.sub(r"^[IC]\((.*)\)$", r"\1", expression.source)
        return _NAME.sub(label, bare.replace("np.", ""))

    def levels(self, factor: Factor) -> list[str]:
        """Of a factor, or of a number that is 0 or 1. Any other number has none."""
        expression = factor.expression
        levels = factor.levels or ()
        if expression.source in self.binary:
            is_test = not expression.is_column and _TEST.search(expression.source)
            levels = (False, True) if is_test or self.binary[expression.source] else (0, 1)
        names = expression.source, expression.wrapped_column
        return [self._level(names, level) for level in levels]

    def _level(self, names: Sequence[Any], level: Any) -> str:
        plain = ("No", "Yes")[level] if isinstance(level, bool) else str(level)
        return next((self.given[n, level] for n in names if (n, level) in self.given), plain)

    def per(self, source: str) -> str:
        step = self.steps.get(source, 1)
        return "per unit" if step == 1 else f"per {step:,.10g}"

    def outcome(self, schema: Schema) -> Schema:
        """The schema with the labels of its outcome and groups, for its words."""
        name = schema.outcome_name
        classes = tuple(self.given.get((name, label), label) for label in schema.classes)
        if schema.trials or len(set(classes)) < len(classes):
            classes = schema.classes
        groups = tuple(map(self._grouping, schema.groups))
        outcome = self.given.get(name, name)
        return replace(schema, outcome_name=outcome, classes=classes, groups=groups)

    def _grouping(self, grouping: Grouping) -> Grouping:
        parts = ":".join(self.given.get(name, name) for name in grouping.variables)
        name = self.given.get(grouping.factor.name, parts)
        return replace(grouping, factor=replace(grouping.factor, name=name))


def _check_labels(given: Mapping[Any, Any], schemas: Sequence[Schema]) -> None:
    levels: dict[str, list[Any]] = {}
    for schema in schemas:
        levels.setdefault(schema.outcome_name, []).extend(schema.classes)
        for grouping in schema.groups:
            for name in (*grouping.variables, grouping.factor.name):
                levels.setdefault(name, [])
        for source, factor in as_formula(schema).factors.items():
            for name in factor.expression.variables:
                levels.setdefault(name, [])
            for name in {source, factor.expression.wrapped_column or source}:
                levels.setdefault(name, []).extend(factor.levels or (0, 1))
    for key, label in given.items():
        name, *level = key if isinstance(key, tuple) and len(key) == 2 else [key]
        check_choice("variable, for labels=, named", name, levels)
        if level:
            check_choice(f"level of {name!r} named", level[0], dict.fromkeys(levels[name]))
        if not isinstance(label, str):
            raise DataError(
                f"labels[{key!r}] must be text, not {label!r}. A level's label has a pair as its "
                "key, as in {('smoke', 1): 'Smoker'}."
            )
