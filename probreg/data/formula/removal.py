"""The minus of a formula. formulaic passes over whatever it cannot remove."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Operator, OrderedSet, Token

from probreg.errors import DataError, listing

_ARITHMETIC = "For arithmetic, write it inside I(), as in I(age - 50)."


def strict_parser(
    names: Mapping[str, str], left_out: Collection[str] | None
) -> DefaultFormulaParser:
    """`names` maps stand-ins to columns. `left_out` is what a dot, if there is one, passes over."""

    def remove(*sides: Any, context: Mapping[str, Any]) -> Any:
        present, removed = sides if len(sides) == 2 else (OrderedSet(), *sides)
        spare = {"1"}
        if left_out is not None:
            spare |= {*left_out, *context["__formulaic_variables_used_lhs__"]}
        for term in removed:
            if term not in present and shown(term) not in {names.get(s, s) for s in spare}:
                terms = [shown(each) for each in present if each != "1"]
                found = f" ({listing(terms, show=str)})" if terms else ""
                raise DataError(
                    f"{shown(term)!r} cannot be removed: it is not among the terms before the "
                    f"minus{found}. {_ARITHMETIC}"
                )
        return present - removed

    def shown(term: Any) -> str:
        text = ":".join(factor.expr for factor in term.factors)
        return re.sub(r"__name_\d+_", lambda match: names.get(match[0], match[0]), text)

    class Resolver(DefaultOperatorResolver):
        @property
        def operators(self) -> list[Operator]:
            operators = super().operators
            for operator in operators:
                if operator.symbol == "-":
                    operator._to_terms = remove
            return operators

    return DefaultFormulaParser(operator_resolver=Resolver())


def refuse_idle_minus(text: str, columns: Iterable[str]) -> None:
    """Refuse (age - 1) * treated, and IL-1 where that is a column: both would parse."""
    depth, previous, bare = 0, "", text
    for token in tokenize(text):
        if token.kind is Token.Kind.CONTEXT:
            depth += 1 if token.token in "([" else -1
        elif token.kind is Token.Kind.VALUE and depth:
            if token.token == "0" or (token.token == "1" and previous == "-"):
                raise DataError(
                    f"The intercept can only be removed outside parentheses. {_ARITHMETIC}"
                )
        elif token.kind is Token.Kind.PYTHON:
            bare = bare.replace(token.token, " ")
        previous = token.token
    bare = re.sub(r"`[^`]*`", " ", bare)
    for name in columns:
        is_dashed = "-" in name.strip(" -") and name in bare
        if is_dashed and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", bare):
            raise DataError(f"{name} is a column, but a formula reads its - as removing a term.")
