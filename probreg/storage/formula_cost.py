"""Refuses a saved formula that would take all the memory or never finish.

It works out the parts that use no column, innermost first, and checks each step before taking it.
The expression must have passed the allowed list. docs/saved-fits.md states the limits.
"""

import ast
import builtins
import copy
import inspect
import math
import re
from collections.abc import Collection, Iterator
from enum import Enum
from typing import Any

import numpy as np

from probreg.data.formula.expression import (
    NAMESPACE,
    STATEFUL,
    SUMMARIES,
    Expression,
    learner_name,
    syntax_tree,
)

_MOST_VALUES, _MOST_KNOTS, _HIGHEST_DEGREE = 100_000, 1_000, 100
_LISTS = (list, tuple, set, dict)
_TOO_MANY = f"makes more than {_MOST_VALUES:,} values"
_NEVER_TEXT = {"between", "contains", "digitize", "endswith", "isin", "len", "startswith"}
_NEVER_TEXT |= {"eq", "ge", "gt", "le", "lt", "ne", "isna", "isnull", "notna", "notnull"}
# Not "U999999999", nor Python objects, whose whole numbers have no bound.
_PLAIN_TYPE = re.compile(r"(?!O|object)[A-Za-z]+\d{0,2}(\[\w+\])?")


class _Rows(Enum):
    """Stands for a value that depends on the rows."""

    NUMBERS = 0
    TEXT = 1


class _TooCostly(Exception):
    pass


def excess(expression: Expression, text_variables: Collection[str]) -> str | None:
    """What the expression does that is past the limits, if anything."""
    if expression.is_column:
        return None
    tree, aliases = syntax_tree(expression.source)
    names = dict(expression.context)
    for name in expression.variables:
        names[name] = _Rows.TEXT if name in text_variables else _Rows.NUMBERS
    names |= {alias: names[name] for alias, name in aliases.items() if name in names}
    try:
        with np.errstate(all="ignore"):
            _Trial(names, iter(expression.state)).visit(copy.deepcopy(tree))
    except _TooCostly as error:
        return str(error)
    return None


def _limit(is_met: object, otherwise: str) -> None:
    if not is_met:
        raise _TooCostly(otherwise)


class _Trial(ast.NodeTransformer):
    """Replaces each part by a name for its value."""

    def __init__(self, names: dict[str, Any], states: Iterator[Any]) -> None:
        self.names, self.states = names, states
        self.values: dict[str, Any] = {}

    def visit(self, node: Any) -> Any:
        if not isinstance(node, ast.expr):
            return self.generic_visit(node)
        value, name = self._value(node), f"_{len(self.values)}"
        for each in _leaves(value):
            _limit(not isinstance(each, int) or abs(each) < 2**63, "has a whole number past 2**63")
            has_objects = isinstance(each, np.ndarray) and each.dtype == object
            _limit(not has_objects, "has an array of objects")
            _limit(not isinstance(each, range) or not each[_MOST_VALUES:], _TOO_MANY)
        self.values[name] = value
        return ast.Name(name, ast.Load())

    def _value(self, node: Any) -> Any:
        if isinstance(node, ast.Name):
            return self.names[node.id] if node.id in self.names else _known(node.id)
        if isinstance(node, ast.Call):
            return self._call(node)
        self.generic_visit(node)
        names = [each.id for each in ast.iter_child_nodes(node) if isinstance(each, ast.Name)]
        parts = [self.values[name] for name in names]
        if isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict):
            return self._run(node)
        if isinstance(node, ast.BinOp):
            _check_arithmetic(node.op, *parts)
        if isinstance(node, ast.Subscript):
            _limit(all(each is not None for each in _leaves(parts[1])), "adds an axis")
        else:
            _check_broadcast(parts)
        if not _has_rows(parts):
            return self._run(node)
        if isinstance(node, ast.Compare):
            return _Rows.NUMBERS
        return _Rows(any(map(_repeats, parts)))

    def _call(self, node: Any) -> Any:
        name, is_bare = learner_name(node), isinstance(node.func, ast.Name)
        # A column may share a function's name, as in log(log).
        function = _known(name) if is_bare else self.values[self.visit(node.func).id]
        args = [self.values[self.visit(each).id] for each in node.args]
        keywords = {each.arg: self.values[self.visit(each.value).id] for each in node.keywords}
        given = [*args, *keywords.values()]
        if is_bare and name in STATEFUL:
            _check_transform(function, args, keywords, next(self.states))
            return _Rows.NUMBERS
        _check_call(name, args, keywords)
        if name in SUMMARIES and (state := next(self.states)) is not None:
            return state
        if name != "C":
            _check_broadcast(given)
        if not _has_rows([function, given]):
            return function(*args, **keywords)
        if name == "astype":
            return _Rows(not re.search(r"(?i)int|float|double|bool|'[fi]\d", str(given)))
        inputs = given if name == "map" else [function, given]
        is_text = any(map(_repeats, given if is_bare else _leaves(inputs)))
        return _Rows(is_text and name not in _NEVER_TEXT)

    def _run(self, node: ast.expr) -> Any:
        code = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
        return eval(code, {}, self.values)


def _known(name: str) -> Any:
    return NAMESPACE[name] if name in NAMESPACE else getattr(builtins, name)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, _LISTS):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value


def _has_rows(value: Any) -> bool:
    return any(isinstance(each, _Rows) for each in _leaves(value))


def _repeats(value: Any) -> bool:
    """Whether multiplying it would make copies of it."""
    is_text = isinstance(value, np.ndarray) and value.dtype.kind in "SU"
    return is_text or isinstance(value, (str, bytes, *_LISTS)) or value is _Rows.TEXT


def _check_arithmetic(operator: ast.operator, left: Any, right: Any) -> None:
    if isinstance(operator, ast.Mult | ast.Mod):
        _limit(not (_repeats(left) or _repeats(right)), "repeats or formats text or a list")
    if isinstance(left, int) and isinstance(right, int) and right > 63:
        grows = isinstance(operator, ast.LShift) or (isinstance(operator, ast.Pow) and left**2 > 1)
        _limit(not grows, "has a whole number past 2**63")


def _check_broadcast(parts: list[Any]) -> None:
    arrays = [each for each in parts if isinstance(each, np.ndarray)]
    if len(arrays) > 1 and any(each.ndim > 1 for each in arrays):
        _limit(math.prod(each.size for each in arrays) <= _MOST_VALUES, _TOO_MANY)


def _at_most(most: int, value: Any) -> bool:
    """A list of values is as long as it is written. A count could be anything."""
    return not isinstance(value, _Rows) and (np.ndim(value) > 0 or abs(value or 0) <= most)


def _check_call(name: str, args: list[Any], keywords: dict[Any, Any]) -> None:
    def argument(position: int, keyword: str, default: Any = None) -> Any:
        return args[position] if len(args) > position else keywords.get(keyword, default)

    if name in ("range", "arange", "linspace"):
        _limit(not _has_rows([args, keywords]), _TOO_MANY)
    if name == "arange":
        span = abs(argument(1, "stop", 0) - argument(0, "start", 0))
        _limit(span <= _MOST_VALUES * abs(argument(2, "step", 1)), _TOO_MANY)
    elif name == "linspace":
        ends = np.size(argument(0, "start")) * np.size(argument(1, "stop"))
        _limit(ends * argument(2, "num", 50) <= _MOST_VALUES, _TOO_MANY)
    elif name == "cut":
        bins = argument(1, "bins")
        _limit(_at_most(_MOST_VALUES, bins), _TOO_MANY)
    elif name == "round":
        digits = argument(1, "ndigits", keywords.get("decimals"))
        _limit(_at_most(_HIGHEST_DEGREE, digits), f"rounds to over {_HIGHEST_DEGREE} places")
    position = {"astype": 0, "array": 1, "arange": 3, "linspace": 5}.get(name, len(args))
    if (dtype := argument(position, "dtype")) is not None:
        plain = _PLAIN_TYPE.fullmatch(str(getattr(dtype, "__name__", dtype)))
        _limit(plain, "converts to objects or to a type of unusual width")


def _check_transform(function: Any, args: list[Any], keywords: dict[Any, Any], state: Any) -> None:
    options = inspect.signature(function).bind(*args, **keywords).arguments
    is_low = _at_most(_HIGHEST_DEGREE, options.get("degree"))
    _limit(is_low, f"has a degree above {_HIGHEST_DEGREE}")
    few = _at_most(_MOST_KNOTS, options.get("df")) and np.size(state.get("knots")) <= _MOST_KNOTS
    _limit(few, f"has more than {_MOST_KNOTS:,} knots")
