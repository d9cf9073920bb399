"""Expressions that would run without complaint, and not mean what they say."""

import ast
from collections.abc import Mapping

from probreg.data.frames.column import Column
from probreg.errors import DataError


def refuse_pitfalls(source: str, tree: ast.expr, columns: Mapping[str, Column]) -> None:
    """`columns` has the columns under their names in `tree`."""
    for node in ast.walk(tree):
        if problem := _problem(node, columns):
            raise DataError(f"In {source}: {problem}")


def _problem(node: ast.AST, columns: Mapping[str, Column]) -> str | None:
    match node:
        case ast.Attribute(value=ast.Attribute(attr="cat"), attr="codes"):
            return (
                "the codes depend on the categories that a frame declares, so they can change on "
                "new data. Add them to the data as a column."
            )
        case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq()], [ast.Constant(value)]):
            return _never_equal(columns[name], value) if name in columns else None
        case ast.Compare(left=operand) | ast.Attribute(value=operand, attr="str"):
            return _number_as_text(operand, columns)
    return None


def _never_equal(column: Column, value: object) -> str | None:
    if column.missing().all():
        return None
    if isinstance(value, str) and column.is_numeric:
        held, given = "numbers", "text"
    elif isinstance(value, int | float) and _is_all_text(column):
        held, given = "text", "number"
    else:
        return None
    return (
        f"column {column.name!r} holds {held}, so no row equals the {given} {value!r}. "
        "Convert one or the other."
    )


def _is_all_text(column: Column) -> bool:
    return column.holds_text and all(isinstance(label, str) for label in column.labels)


def _number_as_text(node: ast.expr, columns: Mapping[str, Column]) -> str | None:
    match node:
        case ast.Call(ast.Attribute(ast.Name(name), "astype"), [ast.Name("str")]) if (
            name in columns and columns[name].is_numeric
        ):
            return (
                f"a formula reads {columns[name].name!r} as floats, so 1 would be spelt '1.0'. "
                "Use it as a number, or add the text to the data as a column."
            )
    return None
