"""A checked design: the schema, and the training rows wherever they live."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.data.column import Column
from probreg.data.encoder import ArrayEncoder
from probreg.data.fingerprint import content_hash, memory_hash, outcome_hashes
from probreg.data.formula import Finding, ParsedFormula, check_names, learn_encoder, survey
from probreg.data.levels import Tally, outcome_classes
from probreg.data.moments import Moments
from probreg.data.sample import Sample, as_matrix, read_columns, read_matrix
from probreg.data.schema import Argument, Schema
from probreg.data.source import DaskSource, LocalSource, Source
from probreg.data.table import Table, is_dask_frame, is_frame
from probreg.data.transforms import learn_state
from probreg.errors import DataError, listing
from probreg.limits import MAX_COEFFICIENTS

_CHANGED = (
    "The data have changed since this model was made from them. probreg does not copy {what}. "
    "Make a new model, or pass a copy if you need to edit the original."
)


@dataclass(frozen=True)
class Options:
    """The keywords of Model that concern the data."""

    reference: Any = None
    weights: Any = None
    sampling_weights: Any = None
    offset: Any = None

    def __post_init__(self) -> None:
        if self.weights is not None and self.sampling_weights is not None:
            raise DataError("Pass weights= (counts of rows) or sampling_weights=, not both.")

    @property
    def columns(self) -> list[str]:
        given = (self.weights, self.sampling_weights, self.offset)
        return [each for each in given if isinstance(each, str)]

    def apply(self, sample: Sample) -> Sample:
        sample = sample.with_offset(self.offset).with_weights(self.weights, counts=True)
        return sample.with_weights(self.sampling_weights, counts=False)


class Design:
    """`inputs` holds every input row and `fitted` the usable ones, each as parts of Samples."""

    def __init__(self, schema: Schema, inputs: Source, fitted: Source, frame: Any = None) -> None:
        self.schema, self.inputs, self.fitted = schema, inputs, fitted
        self.dask_frame = frame
        self.observations = fitted.map(schema.observations)
        self._borrowed_hashes = self._hash_borrowed()

    @classmethod
    def from_formula(
        cls, text: str, data: Any, options: Options, scope: Mapping[str, Any]
    ) -> "Design":
        tables, names = open_tables(data, options)
        formula = ParsedFormula.parse(text, names, scope, options.columns)
        assert formula.outcome is not None
        if formula.outcome.learners:
            raise DataError(
                f"The outcome {formula.outcome.source} is computed from all rows at once. "
                "Add it to the data as a column."
            )
        expressions, outcome = list(formula.expressions.values()), formula.outcome
        inputs = tables.map(
            lambda table: options.apply(read_columns(table, expressions).with_outcome(outcome))
        )
        return _learn(text, formula, inputs, options, data if is_dask_frame(data) else None)

    @classmethod
    def from_arrays(cls, x: Any, y: Any, intercept: bool, options: Options) -> "Design":
        if is_dask_frame(x):
            raise DataError("For a Dask frame, use Model(formula, frame).")
        if isinstance(x, pd.Series):
            x = x.to_frame(name="x0" if x.name is None else x.name)
        if y is None:
            raise DataError("y is None. Pass the outcome of each row.")
        plan: ParsedFormula | ArrayEncoder
        if is_frame(x):
            table = Table(x)
            taken = [*options.columns, *([y] if isinstance(y, str) else [])]
            names = tuple(name for name in table.names if name not in taken)
            if table.numbers(names) is None:
                plan = ParsedFormula.of_columns(names, intercept)
                sample = read_columns(table, list(plan.expressions.values()))
            else:
                plan = ArrayEncoder(intercept, names, named=True)
                sample = read_matrix(x, plan)
        else:
            x = x if sparse.issparse(x) else as_matrix(x)
            plan = ArrayEncoder(intercept, tuple(f"x{j}" for j in range(x.shape[1])), named=False)
            sample = read_matrix(x, plan)
        return _learn(None, plan, LocalSource([options.apply(sample.with_outcome(y))]), options)

    @classmethod
    def from_schema(cls, schema: Schema, data: Any, y: Any, options: Options) -> "Design":
        """The design of a saved fit, from its training data. The caller checks `fingerprint`."""
        weights = options.sampling_weights if options.weights is None else options.weights
        frame = data if is_dask_frame(data) else None
        parts = LocalSource([data]) if frame is None else DaskSource(frame.to_delayed())
        inputs = parts.map(lambda part: schema.read_labelled(part, y, weights, options.offset))
        return cls(schema, inputs, _fitted(inputs, schema.sampling_weights is not None), frame)

    def check_unchanged(self) -> None:
        """Call before reading the rows again: a large array is still the caller's."""
        if self._hash_borrowed() != self._borrowed_hashes:
            raise DataError(_CHANGED.format(what="a large array"))

    def _hash_borrowed(self) -> list[Any]:
        if not self.inputs.is_local:
            return []
        return self.inputs.collect(lambda s: memory_hash(s.predictors) if s.borrowed else None)

    @cached_property
    def moments(self) -> Moments:
        """Of the design matrix's columns, without the intercept."""
        return Moments.merge(self.observations.collect(lambda o: Moments.of(o.x, o.weights)))

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the input rows' values."""
        return f"{sum(self.inputs.collect(content_hash)) % 2**64:016x}"

    @cached_property
    def rows_fingerprint(self) -> str:
        """Identifies which rows were fitted, and their outcomes, whatever the predictors."""

        def of_sample(sample: Sample) -> int:
            positions = np.arange(len(sample)) if sample.positions is None else sample.positions
            indexed = sample.table is not None and sample.table.has_index
            rows = sample.index if indexed else pd.Index(positions)
            hashes = pd.util.hash_pandas_object(rows).to_numpy() + outcome_hashes(sample)
            counts = np.ceil(sample.row_weights).astype(np.uint64)
            return int(pd.util.hash_array(hashes) @ counts)

        return f"{sum(self.fitted.collect(of_sample)) % 2**64:016x}"


def open_tables(data: Any, options: Options) -> tuple[Source, list[str]]:
    if not is_dask_frame(data):
        table = Table(data)
        return LocalSource([table]), table.names
    given = (options.weights, options.sampling_weights, options.offset)
    if any(each is not None and not isinstance(each, str) for each in given):
        raise DataError("With a Dask frame, give the weights and the offset as column names.")
    return DaskSource(data.to_delayed()).map(Table), [str(name) for name in data.columns]


def _usable_rows(sample: Sample) -> Sample | None:
    return sample.where(sample.usable) if sample.usable.any() else None


def _fitted(inputs: Source, sampling_weights: bool) -> Source:
    fitted = inputs.map(_usable_rows)
    if not sampling_weights:
        return fitted
    # Only their ratios matter. With mean 1, tolerances mean what they do without weights.
    sums = fitted.collect(lambda sample: np.array([len(sample), sample.weights.sum()]))
    scale = np.divide(*sum(sums)) if sums else 1.0
    return fitted.map(lambda sample: replace(sample, weights=sample.weights * scale))


class _Part(NamedTuple):
    """What one pass learns of one part of the data."""

    rows: int
    fitted: int
    dropped: int
    outcome: Tally | None
    findings: dict[str, Finding]
    checksum: int | None


def _survey(plan: ParsedFormula | ArrayEncoder, with_checksum: bool, sample: Sample) -> _Part:
    dropped, usable = len(sample) - int(sample.has_values.sum()), _usable_rows(sample)
    if usable is None:
        return _Part(len(sample), 0, dropped, None, {}, None)
    assert usable.outcome is not None
    expressions = plan.expressions if isinstance(plan, ParsedFormula) else {}
    findings = {source: survey(expression, usable) for source, expression in expressions.items()}
    checksum = _checksum(usable) if with_checksum else None
    tally = Tally.of(usable.outcome, usable.weights)
    return _Part(len(sample), len(usable), dropped, tally, findings, checksum)


def _checksum(sample: Sample) -> int:
    """Blind to row order, which a Dask shuffle does not keep, and cheap enough for every pass."""
    columns: list[Column] = [*sample.predictors.values(), sample.outcome]  # type: ignore[list-item]
    numbers = [column.values for column in columns if column.is_numeric]
    numbers += [] if sample.offset is None else [sample.offset]
    counts = [sorted(map(str, c.counts(None).items())) for c in columns if not c.is_numeric]
    sums = [int(values.view(np.uint64).sum()) for values in numbers]
    return int(pd.util.hash_array(np.array([str((len(sample), sums, counts))], dtype=object))[0])


def _guard(checksums: frozenset[int | None]) -> Callable[[Sample], Sample]:
    def checked(sample: Sample) -> Sample:
        if _checksum(sample) not in checksums:
            raise DataError(_CHANGED.format(what="a Dask frame, and reads it on every pass"))
        return sample

    return checked


def _learn(
    text: str | None,
    plan: ParsedFormula | ArrayEncoder,
    inputs: Source,
    options: Options,
    frame: Any = None,
) -> Design:
    sampled = options.sampling_weights is not None
    fitted = _fitted(inputs, sampled)
    learning = (
        [e for e in plan.expressions.values() if e.learners]
        if isinstance(plan, ParsedFormula)
        else []
    )
    if learning and not fitted.collect(len):
        raise _no_rows(inputs)
    for expression in learning:
        learn_state(expression, fitted, counts=not sampled)

    surveyed = inputs.collect(functools.partial(_survey, plan, frame is not None))
    parts = [part for part in surveyed if part.fitted]
    if not parts:
        raise _no_rows(inputs)
    n_rows = sum(part.fitted for part in parts)
    tally = Tally.merge([part.outcome for part in parts])
    if sampled:
        scale = n_rows / sum(tally.counts.values())
        tally = replace(tally, counts={k: count * scale for k, count in tally.counts.items()})
    outcome = plan.outcome if isinstance(plan, ParsedFormula) else None
    on_purpose = outcome is not None and outcome.source.startswith("C(")
    classes = outcome_classes(tally, options.reference, on_purpose)
    if options.offset is not None and len(classes) > 2:
        raise DataError(
            f"An offset needs two classes, and {tally.name!r} has {len(classes)}: it would not "
            "be clear which log-odds it adds to. Use it as a predictor instead."
        )
    encoder = (
        plan if isinstance(plan, ArrayEncoder) else learn_encoder(plan, [p.findings for p in parts])
    )
    check_names(encoder.names)
    schema = Schema(
        formula=text,
        outcome_name=tally.name,
        outcome=outcome,
        encoder=encoder,
        classes=classes,
        class_weights=tuple(tally.counts[label] for label in classes),
        n_rows=n_rows,
        n_dropped=sum(part.dropped for part in surveyed),
        weights=Argument.of(options.weights),
        sampling_weights=Argument.of(options.sampling_weights),
        offset=Argument.of(options.offset),
    )
    if schema.size > MAX_COEFFICIENTS:
        raise DataError(
            f"The model has {schema.size:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}. "
            "Use fewer columns or classes."
        )
    if frame is not None:
        fitted = fitted.map(_guard(frozenset(part.checksum for part in parts)))
    return Design(schema, inputs, fitted, frame)


def _no_rows(inputs: Source) -> DataError:
    def empty_columns(sample: Sample) -> tuple[int, bool, set[str]]:
        columns = list(sample.predictors.values()) if isinstance(sample.predictors, dict) else []
        empty = {each.name for each in [*columns, sample.outcome] if each.missing().all()}
        return len(sample), bool(sample.has_values.any()), empty

    parts = inputs.collect(empty_columns)
    if not any(rows for rows, _, _ in parts):
        return DataError("The data have no rows.")
    if any(has_values for _, has_values, _ in parts):
        return DataError("There are no rows to fit: every complete row has a weight of zero.")
    empty = sorted(set.intersection(*(names for _, _, names in parts)))
    cause = f"{listing(empty)} is missing in every row" if empty else "each has a missing value"
    return DataError(f"There are no rows to fit: {cause}. Fill the gaps, or use other columns.")
