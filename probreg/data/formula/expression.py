"""One factor of a formula, as Python code over columns, with what it learned in training."""

import ast
import builtins
import copy
import functools
import importlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS

from probreg.data.formula.pitfalls import refuse_pitfalls
from probreg.data.frames.column import Column
from probreg.errors import DataError, unknown_name

STATEFUL = ("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc")
SUMMARIES = {"mean", "median", "std", "var", "min", "max", "sum", "quantile", "percentile"}
SUMMARIES |= {f"nan{name}" for name in SUMMARIES} | {"average", "ptp"}
_HANDLES_MISSING = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"}
# Calls whose value jumps at a threshold, which a float32 must not be pushed over by widening it.
_JUMPS = {"between", "eq", "ne", "lt", "le", "gt", "ge", "isin", "map", "cut", "digitize"}
_JUMPS |= {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_JUMPS |= {"floor", "ceil", "trunc", "rint", "round", "sign"}
_QUOTED = re.compile(r"""`([^`]*)`|\bQ\(\s*(["'])(.*?)\2\s*\)|"[^"]*"|'[^']*'""")


@dataclass(frozen=True)
class AsFactor:
    """What C() returns."""

    data: Any
    contrasts: Any = None
    levels: Any = None


def _exp10(x: Any) -> Any:
    """formulaic's own exp10 computes x ** 10."""
    return np.power(10.0, x)


NAMESPACE = {**TRANSFORMS, "C": AsFactor, "pd": pd, "sqrt": np.sqrt, "exp10": _exp10}
_FROM_R = {
    "offset": "Remove {} from the formula, and pass it as offset=.",
    "factor": "In place of {}, write C() for a factor.",
    "relevel": 'In place of {}, write C(x, contr.treatment("baseline")).',
    "strata": "Remove {} from the formula, and pass the column of matched sets as sets=.",
    "cbind": "In place of {}, make the events the outcome, and pass the totals as trials=.",
}
_VALUES = (Number, str, list, tuple, set, dict, np.ndarray)


@dataclass(frozen=True)
class Expression:
    """`state` has an entry for each call in `learners`; `context` holds the caller's names.

    `labels` has the training labels of the text columns that it tests, where they are few.
    `float32` names the columns that were float32 in training, as new rows are then compared.
    """

    source: str
    variables: tuple[str, ...]
    is_column: bool = False
    context: dict[str, Any] = field(default_factory=dict)
    state: list[Any] = field(default_factory=list)
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    float32: set[str] = field(default_factory=set)

    @classmethod
    def column(cls, name: str) -> "Expression":
        return cls(name, (name,), is_column=True)

    @classmethod
    def parse(cls, source: str, columns: Collection[str], scope: Mapping[str, Any]) -> "Expression":
        tree, aliases = syntax_tree(source)
        nodes = list(ast.walk(tree))
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        names = [node for node in nodes if isinstance(node, ast.Name)]
        bound = bound_names(tree)
        variables, context = [], {}
        for node in names:
            name = aliases.get(node.id, node.id)
            if name in columns and id(node) not in called:
                variables.append(name)
            elif name in bound:
                continue
            elif isinstance(scope.get(name), _VALUES) and id(node) not in called:
                context[name] = copy.deepcopy(scope[name])
            elif name in NAMESPACE:
                continue
            elif name in scope and not isinstance(scope[name], pd.Series | pd.DataFrame):
                context[name] = scope[name]
            elif name in _FROM_R and id(node) in called:
                raise DataError(_FROM_R[name].format(source))
            elif not hasattr(builtins, name):
                what, valid = ("function", NAMESPACE) if id(node) in called else ("column", columns)
                raise DataError(f"In {source}: {unknown_name(what, name, valid)}")
        if not variables:
            raise DataError(f"{source} uses no column of the data. Add it to the data as a column.")
        return cls(source, tuple(dict.fromkeys(variables)), context=context)

    def __getstate__(self) -> dict[str, Any]:
        """A module, as in special.expit(x), cannot be pickled, so its name is."""
        modules = {k: v.__name__ for k, v in self.context.items() if isinstance(v, ModuleType)}
        return vars(self) | {"context": self.context | modules, "modules": list(modules)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name in state.pop("modules"):
            state["context"][name] = importlib.import_module(state["context"][name])
        vars(self).update(state)

    @property
    def required(self) -> tuple[str, ...]:
        """The variables that need a value: not x in x.fillna(0), which gives its gaps a meaning."""
        if self.is_column:
            return self.variables
        tree, aliases = syntax_tree(self.source)
        handled = {
            aliases.get(node.id, node.id)
            for call in ast.walk(tree)
            if isinstance(call, ast.Call) and learner_name(call) in _HANDLES_MISSING
            for node in ast.walk(call)
            if isinstance(node, ast.Name)
        }
        return tuple(name for name in self.variables if name not in handled)

    @property
    def wrapped_column(self) -> str | None:
        """The column that is used as it stands, bare or inside C()."""
        if self.is_column:
            return self.source
        tree, aliases = syntax_tree(self.source)
        match tree:
            case ast.Call(func=ast.Name(id="C"), args=[ast.Name(id=name), *_]):
                return aliases.get(name, name)
        return None

    @property
    def learners(self) -> list[ast.Call]:
        """The calls that learn from the training rows, innermost first."""
        return [] if self.is_column else _program(self.source).learners

    def evaluate(self, columns: Mapping[str, Column], extend: bool = False) -> Any:
        """The value on these rows. `extend` lets a spline continue past its training range."""
        return self._run(_program(self.source).code, columns, extend)

    def evaluate_learner(self, position: int, columns: Mapping[str, Column]) -> Any:
        """A transform's (args, keywords), or the value of a summary such as x.mean()."""
        return self._run(_program(self.source).learner_code[position], columns, False)

    def covers(self, columns: Mapping[str, Column]) -> Any:
        """Which rows lie within the range of each spline that refuses others."""
        inside: Any = True
        for position, call in enumerate(self.learners):
            if learner_name(call) == "bs":
                args, options = self.evaluate_learner(position, columns)
                if options.get("extrapolation", "raise") == "raise":
                    inside &= ~_outside(args[0], self.state[position])
        return inside

    def _run(self, code: Any, columns: Mapping[str, Column], extend: bool) -> Any:
        logical = bool(re.search(r"[&|~^]|\b(where|mask)\b", self.source))
        names = {**self.context, "__transform": functools.partial(self._transform, extend)}
        names |= {"__summary": self._summary, "__arguments": lambda *args, **kw: (args, kw)}
        names |= {"__counted": _counted}
        names |= {f"__function_{name}": value for name, value in NAMESPACE.items()}
        tree, aliases = syntax_tree(self.source)
        alias_of, required = {name: alias for alias, name in aliases.items()}, self.required
        refuse_pitfalls(self.source, tree, {alias_of.get(v, v): columns[v] for v in self.variables})
        for name in self.variables:
            series = columns[name].series(logical, keep_missing=name not in required)
            names[name] = names[alias_of.get(name, name)] = series
        narrow = [names[v] for v in self.variables if columns[v].float32 or v in self.float32]
        names["__as_stored"] = functools.partial(_as_stored, narrow)
        try:
            with np.errstate(all="ignore"):
                return eval(code, {**NAMESPACE, **names})
        except DataError:
            raise
        except Exception as error:
            raise self.failure(error, columns) from error

    def failure(self, error: Exception, columns: Mapping[str, Column]) -> DataError:
        text = [name for name in self.variables if not columns[name].is_numeric]
        hint = f" Column {text[0]!r} does not hold numbers." if text else ""
        if "xor" in str(error):
            hint = " For a power, write ** in place of ^."
        if "Unordered Categoricals" in str(error):
            hint = " A formula does not rank levels. List them, as in x.isin(['b', 'c'])."
        return DataError(f"{self.source} cannot be computed: {str(error).rstrip('.')}.{hint}")

    def _summary(self, position: int, compute: Any) -> Any:
        return compute() if self.state[position] is None else self.state[position]

    def _transform(self, extend: bool, position: int, name: str, *args: Any, **options: Any) -> Any:
        state = self.state[position]
        if name == "bs" and options.get("extrapolation", "raise") == "raise":
            low, high = state["lower_bound"], state["upper_bound"]
            outside = np.asarray(args[0])[_outside(args[0], state)]
            if len(outside) and not extend:
                raise DataError(
                    f"{self.source} covers {low:g} to {high:g}, and {outside[0]:g} is outside that "
                    "range. Refit with a wider lower_bound= and upper_bound=, or with "
                    "extrapolation='clip' or 'extend'."
                )
            options["extrapolation"] = "extend"
        value = TRANSFORMS[name](*args, **options, _state=dict(state))
        if name in ("cr", "cs", "cc") and state["constraints"] is None and len(value) > 1:
            # These columns sum to 1, so one must give way to the intercept, as a level does.
            return FactorValues(value, spans_intercept=options.get("extrapolation") != "zero")
        return value


@functools.lru_cache(maxsize=1024)
def syntax_tree(source: str) -> tuple[ast.expr, dict[str, str]]:
    """The parsed code (not to be changed), and the column that each stand-in name means."""
    stand_ins: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        name = match[1] if match[1] is not None else match[3]
        if name is None:
            return match[0]
        return stand_ins.setdefault(name, f"__column_{len(stand_ins)}")

    try:
        tree = ast.parse(_QUOTED.sub(stand_in, source).strip(), mode="eval")
    except SyntaxError as error:
        raise DataError(f"{source} is not valid Python: {error.msg}.") from error
    return tree.body, {alias: name for name, alias in stand_ins.items()}


def bound_names(tree: ast.expr) -> set[str]:
    """The variables of its lambdas and comprehensions."""
    nodes = list(ast.walk(tree))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}


def learner_name(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


class _AsStored(ast.NodeTransformer):
    """Marks the names inside comparisons, so that float32 is compared as pandas compares it."""

    inside = False

    def visit(self, node: ast.AST) -> Any:
        name = learner_name(node) if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Name) and self.inside and isinstance(node.ctx, ast.Load):
            return ast.Call(ast.Name("__as_stored", ast.Load()), [node], [])
        jumps = isinstance(node, ast.Compare) or isinstance(getattr(node, "op", 0), ast.FloorDiv)
        outer, learns = self.inside, name in STATEFUL or name in SUMMARIES
        self.inside = not learns and (outer or jumps or name in _JUMPS)
        function = getattr(node, "func", None)
        self.generic_visit(node)
        if isinstance(node, ast.Call) and isinstance(function, ast.Name):
            node.func = function
        self.inside = outer
        return node


def _as_stored(narrow: list[pd.Series], value: Any) -> Any:
    is_narrow = any(value is each for each in narrow) and value.dtype == float
    return value.astype(np.float32) if is_narrow else value


class _Program(ast.NodeTransformer):
    """Compiles an expression with each learning call routed through its stored state."""

    def __init__(self, source: str) -> None:
        self.learners: list[ast.Call] = []
        self.learner_code: list[Any] = []
        fresh = ast.parse(ast.unparse(syntax_tree(source)[0]), mode="eval").body
        self.code = _compile(ast.unparse(self.visit(_AsStored().visit(fresh))))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            node.left = ast.Call(ast.Name("__counted", ast.Load()), [node.left], [])
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name, position, bare = learner_name(node), len(self.learners), ast.Name
        if isinstance(node.func, bare) and name in STATEFUL:
            arguments = ", ".join(ast.unparse(each) for each in [*node.args, *node.keywords])
            learn = f"__arguments({arguments})"
            apply = f"__transform({position}, {name!r}, {arguments})"
        elif name in SUMMARIES:
            learn = ast.unparse(node)
            apply = f"__summary({position}, lambda: {learn})"
        else:
            # A column may share a function's name, as in log(log).
            if isinstance(node.func, bare) and name in NAMESPACE:
                node.func = bare(f"__function_{name}", ast.Load())
            return node
        self.learners.append(node)
        self.learner_code.append(_compile(learn))
        return ast.parse(apply, mode="eval").body


def _counted(value: Any) -> Any:
    """Makes (a > 0) + (b > 0) a count. NumPy would take it for a logical or."""
    return value.astype(float) if pd.api.types.is_bool_dtype(value) else value


def _compile(code: str) -> Any:
    return compile(code, "<formula>", "eval")


_program = functools.lru_cache(maxsize=1024)(_Program)


def _outside(values: Any, spline: Mapping[str, Any]) -> Any:
    return np.asarray((values < spline["lower_bound"]) | (values > spline["upper_bound"]))
