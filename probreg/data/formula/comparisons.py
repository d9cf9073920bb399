"""The rules for labels, where a formula tests them, as in I(s == 'yes') or s.map({...}).

A factor refuses a misspelt label, a stray "n/a" and a level that it has not seen. A test would
score each of them as false. These checks run on a column's distinct labels, not on its rows.
"""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.data.formula.expression import AsFactor, Expression, bound_names, syntax_tree
from probreg.data.frames.column import Column, Kind
from probreg.data.frames.levels import Tally, folded, non_answers, refuse_spellings
from probreg.errors import DataError, listing

# A column with more labels, such as names or diagnoses, is expected to show new ones.
MOST_LABELS_KEPT = 20
_WHOLE = {"eq", "ne", "equal", "not_equal", "isin", "map", "replace"}
_PATTERNS = {"contains", "startswith", "endswith", "match", "fullmatch"}
_TIDIED = re.compile(r"\w+(\.str\.(lower|upper|casefold|title|strip)\(\)|\.astype\(str\))*")


class _Test(NamedTuple):
    """`operand` is what is tested, and `against` the labels or the pattern that it is given."""

    kind: str
    node: ast.expr
    operand: ast.expr
    against: ast.expr


class _Reading(NamedTuple):
    """A largest piece of an expression that tests one column and uses no other."""

    variable: str
    node: ast.expr
    tests: tuple[_Test, ...]


def tested_variables(expression: Expression) -> list[str]:
    if expression.is_column:
        return []
    readings, pairs = _find(expression.source, expression.variables)
    names = [reading.variable for reading in readings] + [name for pair in pairs for name in pair]
    return list(dict.fromkeys(names))


def tally_tested(expression: Expression, columns: Mapping[str, Column]) -> dict[str, Tally]:
    """The labels of each text column that the expression tests."""
    tested = (columns[name] for name in tested_variables(expression))
    return {each.name: Tally.of_present(each) for each in tested if each.holds_text}


def learn_labels(expression: Expression, parts: Collection[Mapping[str, Tally]]) -> None:
    """Check the training labels, and keep those of a column that has few in `expression.labels`."""
    names = dict.fromkeys(name for part in parts for name in part)
    tallies = {name: Tally.merge([part[name] for part in parts if name in part]) for name in names}
    _check(expression, tallies, training=True)
    for name, tally in tallies.items():
        few = len(tally.counts) <= min(MOST_LABELS_KEPT, sum(tally.counts.values()) / 2)
        if few and all(isinstance(label, str) for label in tally.counts):
            expression.labels[name] = tally.ordered()


def check_new_labels(expression: Expression, columns: Mapping[str, Column]) -> None:
    # Most rows hold only the training labels, which have passed.
    if any(
        not set(columns[name].labels) <= set(expression.labels.get(name, ()))
        for name in tested_variables(expression)
    ):
        _check(expression, tally_tested(expression, columns), training=False)


def _check(expression: Expression, tallies: Mapping[str, Tally], training: bool) -> None:
    if not tallies:
        return
    readings, pairs = _find(expression.source, expression.variables)
    named: dict[str, list[Any]] = defaultdict(list)
    for reading in readings:
        if reading.variable in tallies:
            named[reading.variable] += [x for t in reading.tests for x in _named(expression, t)]
    for name, tally in tallies.items():
        allowed = {*map(folded, named[name]), *map(folded, expression.labels.get(name, ()))}
        if strays := [label for label in non_answers(tally) if folded(label) not in allowed]:
            raise DataError(
                f"Column {name!r} has the label {listing(strays)}, which looks like a missing "
                f"value, and {expression.source} would take it for an answer. Set it to NaN to "
                "drop those rows. If it is a real label, give the column the 'category' dtype."
            )
    for reading in readings:
        if reading.variable in tallies:
            tally = tallies[reading.variable]
            _refuse_uneven_spellings(expression, reading, tally, named[tally.name])
            if training:
                _refuse_unmatched(expression, reading, tally)
            else:
                _refuse_unseen(expression, reading, tally, named[tally.name])
    for pair in pairs:
        both = [tallies[name] for name in pair if name in tallies]
        if both:
            refuse_spellings(Tally.merge(both), f"before {expression.source} compares them")


def _refuse_uneven_spellings(
    expression: Expression, reading: _Reading, tally: Tally, named: list[Any]
) -> None:
    """Spellings of one label may stay if they fare alike, or if the formula names each."""
    groups = defaultdict(list)
    for label in dict.fromkeys([*tally.counts, *expression.labels.get(tally.name, ()), *named]):
        groups[folded(label)].append(label)
    for group in groups.values():
        unnamed = any(label in tally.counts and label not in named for label in group)
        if len(group) > 1 and unnamed:
            results = _on_labels(expression, reading.node, tally.name, group)
            if results.nunique(dropna=False) > 1:
                raise DataError(
                    f"Column {tally.name!r} and {expression.source} spell one label in several "
                    f"ways: {listing(group)}. Make them the same, as with .str.strip().str.lower()"
                    ", or give each a value with .map({...}) if they do differ."
                )


def _refuse_unmatched(expression: Expression, reading: _Reading, tally: Tally) -> None:
    labels, matched, wanted = tally.ordered(), set(), []
    # With a missing value too, if the formula may fill it with a label.
    rows = labels if tally.name in expression.required else (*labels, None)
    for test in reading.tests:
        named = _named(expression, test)
        if test.kind in _PATTERNS:
            found = _on_labels(expression, test.node, tally.name, rows).any()
            wanted += [] if found else [_on_labels(expression, test.against)]
        elif test.kind != "replace":
            values = set(_on_labels(expression, test.operand, tally.name, rows))
            matched |= {folded(label) for label in named if label in values}
            # A mapping, or a list of codes among many, may well name some that have no rows.
            if test.kind != "map" and not (test.kind == "isin" and len(labels) > MOST_LABELS_KEPT):
                wanted += [x for x in named if test.kind != "isin" or x not in tally.declared]
            if values.isdisjoint(named):
                wanted += named
    if absent := [label for label in dict.fromkeys(wanted) if folded(label) not in matched]:
        raise DataError(
            f"In {expression.source}, {listing(absent, 5)} matches no row. Column {tally.name!r} "
            f"has the labels {listing(labels)}. Correct the formula."
        )


def _refuse_unseen(
    expression: Expression, reading: _Reading, tally: Tally, named: list[Any]
) -> None:
    trained = expression.labels.get(tally.name)
    whole = [test for test in reading.tests if _named(expression, test)]
    if trained and any(_TIDIED.fullmatch(ast.unparse(test.operand)) for test in whole):
        known = {*map(folded, trained), *map(folded, named)}
        if unseen := [label for label in tally.counts if folded(label) not in known]:
            raise DataError(
                f"Column {tally.name!r} has the level {listing(unseen, 5)}, which no training row "
                f"had. The levels are {listing(trained)}. Recode it, or set it to missing."
            )


def _named(expression: Expression, test: _Test) -> list[str]:
    """The labels that a test spells out."""
    if test.kind in _PATTERNS:
        return []
    given = _on_labels(expression, test.against)
    labels = given if pd.api.types.is_list_like(given) else [given]
    return [str(label) for label in labels if isinstance(label, str)]


def _on_labels(expression: Expression, node: ast.expr, name: str = "", labels: Any = ()) -> Any:
    """A piece of the expression, on one row for each label of column `name` if it uses one."""
    variables = (name,) if name else ()
    piece = Expression(_source(expression.source, node), variables, context=expression.context)
    codes, uniques = pd.factorize(np.array(labels, dtype=object))
    kind: Kind = "declared" if ".cat." in piece.source else "text"
    value = piece.evaluate({name: Column(name, kind, codes, tuple(uniques))})
    return pd.Series(value.data if isinstance(value, AsFactor) else value) if name else value


def _source(whole: str, node: ast.expr) -> str:
    aliases = syntax_tree(whole)[1]
    return re.sub(r"__column_\d+", lambda match: f"`{aliases[match[0]]}`", ast.unparse(node))


@functools.lru_cache(maxsize=1024)
def _find(source: str, variables: tuple[str, ...]) -> tuple[list[_Reading], list[list[str]]]:
    """The readings, and the pairs of columns that are compared with each other."""
    tree, aliases = syntax_tree(source)

    def used(node: ast.AST) -> list[str]:
        called = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
        names = (n.id for n in ast.walk(node) if isinstance(n, ast.Name) and n not in called)
        return sorted({aliases.get(name, name) for name in names} & set(variables))

    def is_constant(node: ast.AST) -> bool:
        inside = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        return not used(node) and inside.isdisjoint(bound_names(tree))

    def tests(node: ast.AST) -> tuple[_Test, ...]:
        found = (test for each in ast.walk(node) for test in _tests_at(each))
        return tuple(test for test in found if used(test.operand) and is_constant(test.against))

    def readings(node: ast.AST) -> Iterator[_Reading]:
        names = used(node)
        if len(names) == 1 and _is_one_value_a_row(node) and tests(node):
            yield _Reading(names[0], node, tests(node))  # type: ignore[arg-type]
        elif names:
            for child in ast.iter_child_nodes(node):
                yield from readings(child)

    pairs = [
        used(test.node)
        for node in ast.walk(tree)
        for test in _tests_at(node)
        if isinstance(test.operand, ast.Name) and isinstance(test.against, ast.Name)
    ]
    return list(readings(tree)), [pair for pair in pairs if len(pair) == 2]


def _is_one_value_a_row(node: ast.AST) -> bool:
    """Not a list, nor a call such as center() that needs its training state."""
    is_value = isinstance(node, ast.Call | ast.Compare | ast.BinOp | ast.UnaryOp)
    return is_value and not Expression(ast.unparse(node), ()).learners


def _tests_at(node: ast.AST) -> Iterator[_Test]:
    match node:
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            yield from (_Test("eq", node, left, right), _Test("eq", node, right, left))
        case ast.Call(ast.Attribute(owner, kind)) if node.args or node.keywords:
            first, *others = [*node.args, *(keyword.value for keyword in node.keywords)]
            if isinstance(owner, ast.Attribute) and owner.attr == "str":
                if kind in _PATTERNS:
                    yield _Test(kind, node, owner.value, first)
            elif kind in _WHOLE:
                is_numpy = ast.unparse(owner) == "np" and others
                yield _Test(kind, node, *((first, others[0]) if is_numpy else (owner, first)))
