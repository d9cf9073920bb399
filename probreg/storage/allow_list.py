"""The part of Python that a saved formula may use: nothing that reaches a file or runs code.

Methods that call others by name, such as apply, agg and eval, must never be added.
"""

import ast
from collections.abc import Collection

from probreg.data.formula.expression import STATEFUL, SUMMARIES, Expression, syntax_tree


def _words(text: str, prefix: str = "") -> set[str]:
    return {prefix + word for word in text.split()}


_CONTRASTS = _words("Treatment Sum Helmert Diff Poly")
_CONTRASTS |= _words("treatment sum helmert diff poly SAS custom", "contr.")
_CONSTANTS = _CONTRASTS | _words("bool float int str np.e np.inf np.nan np.pi")
_FUNCTIONS = {*STATEFUL, *_CONTRASTS, *(f"np.{name}" for name in SUMMARIES)}
_FUNCTIONS |= _words("C I abs exp exp10 exp2 log log10 log2 max min range round sqrt sum")
_FUNCTIONS |= _words("Timedelta Timestamp cut isna isnull notna notnull", "pd.")
_FUNCTIONS |= _words(
    """abs absolute arange arccos arccosh arcsin arcsinh arctan arctan2 arctanh array cbrt ceil
    clip cos cosh deg2rad digitize exp exp2 expm1 floor fmax fmin hypot interp isfinite isin isnan
    linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum
    minimum mod nan_to_num power rad2deg reciprocal rint round select sign sin sinh sqrt square
    tan tanh trunc where""",
    "np.",
)
_METHODS = SUMMARIES | _words(
    """abs astype between clip contains endswith eq fillna ge gt isin isna isnull le len lower lt
    map mask ne notna notnull pow replace round startswith strip total_seconds upper where"""
)
_ATTRIBUTES = _words("str dt year quarter month day days dayofweek dayofyear weekday hour minute")
_STRUCTURE = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop)
_CONTAINERS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice, ast.Load)


def forbidden_part(expression: Expression) -> str | None:
    """The first piece of the expression that is outside the list, if any."""
    if expression.is_column:
        return None
    tree, aliases = syntax_tree(expression.source)
    names = {*expression.variables, *expression.context}
    names |= {alias for alias, name in aliases.items() if name in expression.variables}
    node = _first_forbidden(tree, names)
    if node is None:
        return None
    text = ast.unparse(node)
    for alias, name in reversed(aliases.items()):
        text = text.replace(alias, f"`{name}`")
    return text


def _first_forbidden(node: ast.AST, names: Collection[str]) -> ast.AST | None:
    inside: list[ast.AST]
    match node:
        case ast.Constant():
            return None
        case ast.Name(id=name) if name in names:
            return None
        case ast.Name() | ast.Attribute() if ast.unparse(node) in _CONSTANTS:
            return None
        case ast.Attribute(value=owner, attr=attribute) if attribute in _ATTRIBUTES:
            inside = [owner]
        case ast.Call(func=function) if ast.unparse(function) in _FUNCTIONS:
            inside = [*node.args, *node.keywords]
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _METHODS:
            inside = [owner, *node.args, *node.keywords]
        case ast.Call(func=function):
            return function
        case ast.keyword(arg=str(name), value=value) if not name.startswith("_"):
            inside = [value]
        case _ if isinstance(node, _STRUCTURE + _CONTAINERS):
            inside = list(ast.iter_child_nodes(node))
        case _:
            return node
    return next(filter(None, (_first_forbidden(each, names) for each in inside)), None)
