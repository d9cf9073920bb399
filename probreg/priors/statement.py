"""Which prior the user stated for each coefficient, and how to say so in words."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.data.formula.encoder import INTERCEPT, FormulaEncoder
from probreg.data.schema import Schema
from probreg.errors import DataError, listing, unknown_name
from probreg.predictors.parameters import HIGHER, cut_names
from probreg.priors.contrasts import has_implicit_intercept
from probreg.priors.spec import DEFAULT_SD, INTERCEPT_SD, Normal, Prior, ScaledNormal

_CONTRAST = "each contrast (one SD{} of a numeric predictor, or any two levels of a factor)"
_KINDS = "Normal(mean, sd), Normal.from_odds_ratio(lower, upper) or ScaledNormal(sd)"
# In place of an sd that is to be learned. It equals no stated sd, and its size is the unit.
LEARNED = -1.0


class Statement(NamedTuple):
    """Arrays of the coefficients' shape. Where not `as_printed`, `sd` is that of a contrast."""

    as_printed: Array
    mean: Array
    sd: Array

    @classmethod
    def default(cls, schema: Schema) -> "Statement":
        sd = np.full(schema.shape, DEFAULT_SD)
        sd[:, : int(schema.encoder.intercept)] = INTERCEPT_SD
        return cls(np.zeros(schema.shape, dtype=bool), np.zeros(schema.shape), sd)

    @classmethod
    def of(cls, prior: Prior, schema: Schema) -> "Statement":
        statement = cls.default(schema)
        if isinstance(prior, Normal | ScaledNormal):
            statement._assign(np.s_[:, int(schema.encoder.intercept) :], prior)
        elif isinstance(prior, Mapping):
            for entry in sorted(_entries(prior, schema), key=lambda entry: entry.specificity):
                statement._assign((entry.outcomes, entry.columns), entry.prior)
        elif prior is not None:
            raise DataError(
                f"prior must be None, {_KINDS}, or a dict of those by name, not {prior!r}."
            )
        return statement

    def _assign(self, where: Any, prior: Normal | ScaledNormal) -> None:
        self.as_printed[where] = isinstance(prior, Normal)
        self.mean[where] = prior.mean if isinstance(prior, Normal) else 0.0
        self.sd[where] = LEARNED if prior.sd == "learn" else prior.sd


class _Entry(NamedTuple):
    """`specificity`: naming the outcome counts most, then naming a coefficient and not a term."""

    specificity: tuple[bool, bool]
    outcomes: int | slice
    columns: list[int]
    prior: Normal | ScaledNormal


def _entries(priors: Mapping[Any, Any], schema: Schema) -> list[_Entry]:
    encoder = schema.encoder
    coefficients = {name: [position] for position, name in enumerate(schema.terms)}
    terms = encoder.terms if isinstance(encoder, FormulaEncoder) else ()
    columns = {term.name: list(term.columns) for term in terms} | coefficients
    entries = []
    for key, prior in priors.items():
        has_outcome = isinstance(key, tuple) and len(key) == 2
        name = key[1] if has_outcome else key
        if name not in columns:
            raise DataError(f"In the prior: {unknown_name('term or coefficient', name, columns)}")
        if not isinstance(prior, Normal | ScaledNormal):
            raise DataError(f"The prior for {key!r} must be {_KINDS}, not {prior!r}.")
        outcomes: int | slice = slice(None)
        if has_outcome and schema.ordinal:
            outcomes = _cut_position(key, columns[name], schema)
        elif has_outcome:
            outcomes = _outcome_position(key[0], schema)
        is_one = isinstance(outcomes, int)
        entries.append(_Entry((is_one, name in coefficients), outcomes, columns[name], prior))
    return entries


def _outcome_position(label: Any, schema: Schema) -> int:
    reference, *others = schema.classes
    if label in others:
        return others.index(label)
    if label == reference:
        raise DataError(
            f"In the prior: {label!r} is the reference outcome, which has no coefficients. "
            f"Choose from {listing(others, 30)}, or change reference=."
        )
    raise DataError(f"In the prior: {unknown_name('outcome', label, others)}")


def _cut_position(key: tuple[Any, str], columns: list[int], schema: Schema) -> int | slice:
    (label, name), cuts = key, cut_names(schema)
    if label == HIGHER:
        return slice(None)
    if label not in cuts:
        raise DataError(f"In the prior: {unknown_name('outcome', label, [HIGHER, *cuts])}")
    if columns[0] not in schema.own_columns:
        raise DataError(
            f"In the prior: all cuts share the slope of {name!r}, so it has none of its own for "
            f"{label!r}. Name the term alone, or put it in each_cut() in the formula."
        )
    return cuts.index(label)


def describe(prior: Prior, statement: Statement, schema: Schema) -> str:
    """One sentence, for a prior that `Statement.of` has accepted."""
    first = int(schema.encoder.intercept)
    contrast = _CONTRAST.format(" within sets" if schema.sets else "")
    intercept = "each cutpoint" if schema.ordinal else "the intercept"
    clauses = []
    if isinstance(prior, Mapping) and prior:
        clauses.append(listing(prior, 6, lambda key: _describe_entry(key, prior[key], schema)))
    unnamed = ~statement.as_printed & (statement.sd == Statement.default(schema).sd)
    if isinstance(prior, Normal) and len(schema.terms) > first:
        clauses.append(f"{_normal(prior.mean, prior.sd)} on each slope, in the data's units")
    elif isinstance(prior, ScaledNormal) and len(schema.terms) > first:
        clauses.append(f"{_normal(0, prior.sd)} on {contrast}")
    elif unnamed[:, first:].any():
        clauses.append(f"{'otherwise ' * bool(clauses)}{_normal(0, DEFAULT_SD)} on {contrast}")
    if (statement.sd == LEARNED).any():
        clauses.append(f"HalfNormal({DEFAULT_SD:.4g}) on the common sd s, which is learned")
    if unnamed[:, :first].any():
        clauses.append(f"{_normal(0, INTERCEPT_SD)} on {intercept} at the predictors' means")
    if has_implicit_intercept(schema.encoder) and not statement.as_printed.any():
        clauses.append(f"{_normal(0, INTERCEPT_SD)} on the log-odds at the predictors' means")
    if schema.ordinal and len(schema.classes) > 2:
        where = "cuts' curves in order at every row" if schema.each_cut else "cutpoints in order"
        clauses.append(f"restricted to keep the {where}")
    return "; ".join(clauses) + "."


def _describe_entry(key: Any, prior: Normal | ScaledNormal, schema: Schema) -> str:
    name, outcome = (key[1], f" for outcome {key[0]}") if isinstance(key, tuple) else (key, "")
    is_intercept = name == INTERCEPT and schema.encoder.intercept
    if is_intercept and schema.ordinal:
        which = f"the cutpoint {key[0]}" if outcome and key[0] != HIGHER else "each cutpoint"
        if isinstance(prior, Normal):
            return f"{_normal(prior.mean, prior.sd)} on the intercept, which is minus {which}"
        return f"{_normal(0, prior.sd)} on {which} at the predictors' means"
    if isinstance(prior, Normal):
        return f"{_normal(prior.mean, prior.sd)} on {name}{outcome}"
    if is_intercept:
        return f"{_normal(0, prior.sd)} on the intercept{outcome} at the predictors' means"
    return f"{_normal(0, prior.sd)} on each contrast of {name}{outcome}"


def _normal(mean: float, sd: float | str) -> str:
    return f"Normal({mean:.4g}, sd {'s' if sd == 'learn' else format(sd, '.4g')})"
