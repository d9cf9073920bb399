"""From a formula's text, through formulaic's parser, to an encoder learned on the fitted rows."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.materializers.types import EvaluatedFactor, FactorValues
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor as ParsedFactor
from formulaic.parser.types import Term as ParsedTerm
from formulaic.parser.types import Token

from probreg.data.formula.comparisons import learn_labels, tally_tested
from probreg.data.formula.encoder import FormulaEncoder, Product
from probreg.data.formula.expression import AsFactor, Expression
from probreg.data.formula.factor import Factor, check_defined, check_row_by_row, evaluate
from probreg.data.formula.group_terms import GroupTerm, split_group_terms
from probreg.data.formula.removal import refuse_idle_minus, strict_parser
from probreg.data.frames.levels import Tally, quoted
from probreg.errors import DataError, check_choice, listing, unknown_name
from probreg.limits import MAX_FORMULA_COLUMNS

_LOOKUP, _LITERAL = ParsedFactor.EvalMethod.LOOKUP, ParsedFactor.EvalMethod.LITERAL
_MARK = "__each_cut"
_NAME = re.compile(r"""`([^`]*)`|"[^"]*"|'[^']*'|(\w+)""")


@dataclass(frozen=True)
class ParsedFormula:
    outcome: Expression | None
    terms: tuple[ParsedTerm, ...]
    expressions: dict[str, Expression]
    each_cut: tuple[str, ...] = ()
    groups: tuple[tuple[GroupTerm, tuple[ParsedTerm, ...]], ...] = ()

    @classmethod
    def parse(
        cls, text: str, columns: Sequence[str], scope: Mapping[str, Any], reserved: Iterable[str]
    ) -> "ParsedFormula":
        """`reserved` names the columns, such as the weights, that a dot must not take in."""
        if not isinstance(text, str):
            raise DataError(
                f"The formula must be text such as 'y ~ x', not {type(text).__name__}. "
                "For arrays, use Model.from_arrays(X, y)."
            )
        try:
            fixed, group_terms = split_group_terms(text)
            for name in (labels := [name for term in group_terms for name in term.variables]):
                check_choice("column", name, columns)
            reserved = [*reserved, *labels]
            groups = tuple((term, _parse(f"_ ~ {term.effects}", (), ())[1]) for term in group_terms)
            free = tuple(c for c in columns if c not in reserved) if "." in text else ()
            plain, marked = _without_each_cut(fixed, ""), _without_each_cut(fixed, f":{_MARK}")
            outcome, terms = _parse(plain, free, tuple(reserved))
            if re.search(r"-|\b0\b", text):
                refuse_idle_minus(plain, columns)
            each_cut: tuple[str, ...] = ()
            if marked != plain:
                each_cut = _marked_terms(terms, _parse(marked, free, tuple(reserved))[1])
            every = [*terms, *(term for _, effects in groups for term in effects)]
            factors = [outcome, *(f for term in every for f in term.factors)]
            expressions = {
                factor.expr: _expression(factor, columns, scope)
                for factor in factors
                if factor.eval_method is not _LITERAL
            }
        except (FormulaicError, SyntaxError, DataError) as error:
            message = str(error).split("\n")[0]
            if not isinstance(error, DataError):
                message = f"The formula {text!r} cannot be read: {message}"
            raise DataError(message + _hint(text, columns)) from error
        if any(outcome in term.factors for term in every):
            raise DataError(f"The outcome {outcome.expr!r} is also a predictor. Remove it there.")
        return cls(expressions.pop(outcome.expr), terms, expressions, each_cut, groups)

    @classmethod
    def of_columns(cls, names: Sequence[str], intercept: bool) -> "ParsedFormula":
        factors = [ParsedFactor("1", eval_method=_LITERAL)] * intercept
        factors += [ParsedFactor(name, eval_method=_LOOKUP) for name in names]
        terms = tuple(ParsedTerm([factor]) for factor in factors)
        return cls(None, terms, {name: Expression.column(name) for name in names})

    @property
    def group_variables(self) -> list[tuple[str, ...]]:
        """The columns of each grouping factor."""
        return list(dict.fromkeys(term.variables for term, _ in self.groups))

    def with_intercept(self) -> "ParsedFormula":
        one = ParsedTerm([ParsedFactor("1", eval_method=_LITERAL)])
        return self if one in self.terms else replace(self, terms=(one, *self.terms))


def _without_each_cut(text: str, mark: str) -> str:
    """With each `each_cut(terms)` as `((terms)mark)`."""
    if "each_cut" not in text:
        return text
    for token in reversed(list(tokenize(text))):
        if token.kind is Token.Kind.PYTHON and token.token.startswith("each_cut("):
            start, end, inner = (
                token.source_start,
                token.source_end or 0,
                token.token.removeprefix("each_cut"),
            )
            text = f"{text[:start]}({inner}{mark}){text[end + 1 :]}"
    return text


def _marked_terms(terms: Sequence[ParsedTerm], marked: Sequence[ParsedTerm]) -> tuple[str, ...]:
    found = [{factor.expr for factor in term.factors} for term in marked]
    factors = ([factor.expr for factor in term.factors] for term in terms)
    return tuple(":".join(each) for each in factors if {*each, _MARK} in found)


@functools.lru_cache(maxsize=256)
def _parse(
    text: str, columns: tuple[str, ...], reserved: tuple[str, ...]
) -> tuple[ParsedFactor, tuple[ParsedTerm, ...]]:
    hidden, stand_ins = _hide_awkward_names(text)
    available = [stand_ins.get(name, name) for name in columns]
    names = {stand_in: name for name, stand_in in stand_ins.items()}
    has_dot = any(token.token == "." for token in tokenize(hidden))
    formula: Any = Formula(
        hidden,
        _parser=strict_parser(names, reserved if has_dot else None),
        _context={"__formulaic_variables_available__": available},
    )
    if not hasattr(formula, "lhs") or isinstance(formula.rhs, tuple):
        raise DataError(f"The formula {text!r} must have the form 'outcome ~ predictors'.")
    outcomes = [factor for term in formula.lhs for factor in getattr(term, "factors", [None])]
    if len(outcomes) != 1 or outcomes[0].eval_method is _LITERAL:
        raise DataError(
            f"The formula {text!r} must have one outcome on the left of '~'. For counts of "
            "events, put the events there, and pass the totals as trials=."
        )
    _refuse_bare_powers(text)
    restore = functools.partial(_restore_names, names)
    return restore(outcomes[0]), tuple(ParsedTerm(map(restore, t.factors)) for t in formula.rhs)


def _refuse_bare_powers(text: str) -> None:
    """In a formula, ** crosses terms, so age ** 2 would quietly be age."""
    for base, operator in itertools.pairwise(tokenize(text)):
        if operator.token in ("**", "^") and base.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
            name = quoted(base.token) if base.kind is Token.Kind.NAME else base.token
            raise DataError(
                f"In a formula, {operator.token} crosses terms, and does nothing to {name} alone. "
                f"For a power, write I({name} ** 2) or poly({name}, 2)."
            )


def _hide_awkward_names(text: str) -> tuple[str, dict[str, str]]:
    """Inside a call, formulaic garbles `class`, `µg`, and `a b c` beside `a b`."""
    stand_ins: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if not name or quoted(name) == name or (match[2] and name.isascii()):
            return match[0]
        return stand_ins.setdefault(name, f"__name_{len(stand_ins)}_")

    return _NAME.sub(hide, text), stand_ins


def _restore_names(names: Mapping[str, str], factor: ParsedFactor) -> ParsedFactor:
    write = str if factor.eval_method is _LOOKUP else quoted
    source = re.sub(r"__name_\d+_", lambda m: write(names.get(m[0], m[0])), factor.expr)
    return ParsedFactor(source, eval_method=factor.eval_method, kind=factor.kind)


def _expression(
    factor: ParsedFactor, columns: Sequence[str], scope: Mapping[str, Any]
) -> Expression:
    if factor.eval_method is not _LOOKUP:
        return Expression.parse(factor.expr, columns, scope)
    if factor.expr not in columns:
        raise DataError(unknown_name("column", factor.expr, columns))
    return Expression.column(factor.expr)


def _hint(text: str, columns: Sequence[str]) -> str:
    unquoted = re.sub(r"`[^`]*`", "", text)
    awkward = [name for name in columns if name.strip() and quoted(name) != name]
    awkward = [name for name in awkward if name in unquoted]
    if not awkward:
        return ""
    return f" Put a column name with spaces or symbols in backticks: `{max(awkward, key=len)}`."


class Finding(NamedTuple):
    """What one part of the data shows of an expression: its labels, or its columns' names."""

    tally: Tally | None
    declared: AsFactor | None
    names: tuple[str, ...]
    spans_intercept: bool
    text_variables: frozenset[str]
    tested: dict[str, Tally]


def survey(expression: Expression, rows: Any) -> Finding:
    evaluated = evaluate(expression, rows.predictors)
    check_row_by_row(expression, rows.predictors, evaluated)
    check_defined(evaluated, expression, rows.index)
    tested = tally_tested(expression, rows.predictors)
    tally = Tally.of(evaluated.columns[0], rows.weights) if evaluated.is_categorical else None
    names = tuple(column.name for column in evaluated.columns)
    text = frozenset(name for name in expression.variables if rows.predictors[name].holds_text)
    return Finding(tally, evaluated.declared, names, evaluated.spans_intercept, text, tested)


def learn_encoder(
    formula: ParsedFormula, parts: Sequence[Mapping[str, Finding]], absorbed: frozenset[str]
) -> FormulaEncoder:
    """Sets stand in for any term of `absorbed` factors, as they do for the intercept.

    So with one income for each set, mode:income is coded as it is beside income: by contrasts.
    """
    factors = {
        source: _learn_factor(expression, [part[source] for part in parts])
        for source, expression in formula.expressions.items()
    }
    margins = ([f for f in term.factors if f.expr in absorbed] for term in formula.terms)
    distinct = dict.fromkeys(ParsedTerm(margin) for margin in margins if margin)
    implied = [term for term in distinct if term not in formula.terms]
    terms = (
        sorted([*formula.terms, *implied], key=lambda term: term.degree)
        if implied
        else formula.terms
    )
    unstated = {":".join(factor.expr for factor in term.factors) for term in implied}
    products = [each for each in full_rank_products(factors, terms) if each.term not in unstated]
    encoder = FormulaEncoder(
        intercept=any(not product.factors for product in products),
        factors=factors,
        products=tuple(product for product in products if product.factors),
    )
    width = sum(map(encoder.width, encoder.products))
    if width > MAX_FORMULA_COLUMNS:
        widest = max(encoder.products, key=encoder.width)
        raise DataError(
            f"The formula makes {width:,} columns, and the limit is {MAX_FORMULA_COLUMNS:,}. "
            f"The term {widest.term} makes {encoder.width(widest):,}: drop it, or merge levels."
        )
    return encoder


def full_rank_products(
    factors: Mapping[str, Factor], terms: Sequence[ParsedTerm]
) -> tuple[Product, ...]:
    """The intercept's product has no factors."""
    # formulaic takes a:b for equal to b:a, so its terms cannot be the cache's key.
    spelt = tuple(tuple((f.expr, f.eval_method is _LITERAL) for f in t.factors) for t in terms)
    spanning = frozenset(source for source, factor in factors.items() if factor.spans_intercept)
    return _full_rank(spelt, spanning).products


def check_names(names: Sequence[str]) -> None:
    if not names:
        raise DataError("The model has no terms. Add a predictor or the intercept.")
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(f"Several terms are named {listing(repeated)}. Rename or drop a column.")


def _learn_factor(expression: Expression, findings: Sequence[Finding]) -> Factor:
    first = findings[0]
    learn_labels(expression, [finding.tested for finding in findings])
    tallies = [finding.tally for finding in findings if finding.tally]
    if 0 < len(tallies) < len(findings):
        raise DataError(
            f"{expression.source} holds numbers in some partitions and text in others. "
            "Give it one dtype."
        )
    if tallies:
        factor = Factor.categorical(expression, Tally.merge(tallies), first.declared)
    else:
        factor = Factor.numeric(expression, first.names, first.spans_intercept)
    return replace(factor, text_variables=text) if (text := first.text_variables) else factor


class _FullRank(PandasMaterializer):
    """formulaic's choice of which factors drop a level. It needs their kinds, not their rows."""

    REGISTER_NAME = None
    _NO_ROWS = pd.DataFrame()

    def __init__(self, spelt: Sequence[Sequence[tuple[str, bool]]], spanning: Set[str]) -> None:
        """Each term is `spelt` as its factors' sources, and whether each is a literal number."""
        super().__init__(self._NO_ROWS)
        methods = {True: _LITERAL, False: _LOOKUP}
        terms = [
            ParsedTerm(ParsedFactor(source, eval_method=methods[kind]) for source, kind in term)
            for term in spelt
        ]
        for parsed in (factor for term in terms for factor in term.factors):
            if parsed.eval_method is _LITERAL:
                values = FactorValues(float(parsed.expr), kind="constant")
            else:
                spans = parsed.expr in spanning
                values = FactorValues(0.0, kind="numerical", spans_intercept=spans)
            self.factor_cache[parsed.expr] = EvaluatedFactor(parsed, values)
        self.products = tuple(
            Product(
                ":".join(factor.expr for factor in term.factors),
                tuple((each.factor.expr, each.reduced) for each in scoped.factors),
                float(scoped.scale or 1),
            )
            for term, scoped_terms in self._get_scoped_terms(terms)
            for scoped in scoped_terms
        )


_full_rank = functools.lru_cache(maxsize=256)(_FullRank)
