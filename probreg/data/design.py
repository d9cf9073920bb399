"""A checked design: the schema, and the training rows wherever they live."""

import copy
from collections.abc import Mapping
from functools import cached_property, partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.data.fingerprint import changed, content_hash, memory_hashes, outcome_hashes
from probreg.data.formula.encoder import ArrayEncoder
from probreg.data.formula.expression import Expression
from probreg.data.formula.parser import ParsedFormula
from probreg.data.frames.frame import Frame, is_dask_frame, is_frame
from probreg.data.frames.moments import Moments
from probreg.data.frames.source import LocalSource, Source, parts_of
from probreg.data.input_rows import InputRows
from probreg.data.learning import Plan, fitted_rows, learn, with_levels
from probreg.data.options import Options
from probreg.data.reading import as_matrix, read_columns, read_matrix
from probreg.data.schema import Schema
from probreg.data.survey import Survey
from probreg.errors import DataError


class Design:
    """`inputs` holds every input row and `fitted` the usable ones, each as parts of InputRows."""

    def __init__(self, schema: Schema, inputs: Source, fitted: Source) -> None:
        self.schema, self.inputs, self.fitted = schema, inputs, fitted
        self.observations = fitted.map(schema.observations)
        self._borrowed_hashes = self._hash_borrowed()

    @classmethod
    def from_formula(
        cls, text: str, data: Any, options: Options, scope: Mapping[str, Any]
    ) -> "Design":
        tables, names = open_tables(data, options)
        formula = ParsedFormula.parse(text, names, scope, options.columns)
        # Sets absorb the intercept, so factors are coded as they are beside one.
        formula = formula if options.sets is None else formula.with_intercept()
        assert formula.outcome is not None
        if formula.outcome.learners:
            raise DataError(
                f"The outcome {formula.outcome.source} is computed from all rows at once. "
                "Add it to the data as a column."
            )
        expressions, outcome = list(formula.expressions.values()), formula.outcome
        labels = [name for variables in formula.group_variables for name in variables]
        inputs = tables.map(partial(_read_table, expressions, labels, outcome, options))
        schema, fitted = learn(text, formula, inputs, options)
        return cls(schema, inputs, fitted)

    @classmethod
    def from_arrays(cls, x: Any, y: Any, intercept: bool, options: Options) -> "Design":
        if is_dask_frame(x):
            raise DataError("For a Dask frame, use Model(formula, frame).")
        if isinstance(x, pd.Series):
            x = x.to_frame(name="x0" if x.name is None else x.name)
        if not isinstance(intercept, bool | np.bool_):
            raise DataError(f"intercept must be True or False, not {intercept!r}.")
        if y is None:
            raise DataError("y is None. Pass the outcome of each row.")
        reserved = [*options.columns, *([y] if isinstance(y, str) else [])]
        plan, rows = _read_arrays(x, bool(intercept), options.sets is not None, reserved)
        inputs = LocalSource([options.apply(rows.with_outcome(y))])
        schema, fitted = learn(None, plan, inputs, options)
        return cls(schema, inputs, fitted)

    @classmethod
    def from_schema(cls, schema: Schema, data: Any, y: Any, options: Options) -> "Design":
        """The design of a saved fit, from its training data. The caller checks `fingerprint`."""
        given = options.by_row | {"y": y}
        sampled = given.pop("sampling_weights")
        given |= {} if sampled is None else {"weights": sampled}
        inputs = parts_of(data, **given).map(partial(schema.read_labelled, **given))
        inputs = inputs.map(methodcaller("with_groups", schema.group_variables))
        if schema.survey:
            inputs = inputs.map((options.survey or Survey.of(schema)).apply)
        fitted = fitted_rows(inputs, schema)
        return cls(with_levels(schema, fitted), inputs, fitted)

    def against_the_rest(self, position: int) -> "Design":
        """With one class against all the others. The design matrix is shared, not built again."""
        design = copy.copy(self)
        design.schema = self.schema.against_the_rest(position)
        design.observations = self.observations.map(
            lambda rows: rows._replace(labels=(rows.labels == position).astype(rows.labels.dtype))
        )
        return design

    def check_unchanged(self) -> None:
        """Call before reading the rows again: large data are still the caller's."""
        if self._hash_borrowed() != self._borrowed_hashes:
            raise changed("large data")

    def _hash_borrowed(self) -> list[Any]:
        if not self.inputs.is_local:
            return []
        return self.inputs.collect(lambda rows: memory_hashes(rows) if rows.borrowed else None)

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
        """Identifies the fitted rows, their outcomes and their sets, whatever the predictors."""

        def of_part(inputs: InputRows) -> int:
            positions = np.arange(len(inputs)) if inputs.positions is None else inputs.positions
            indexed = inputs.table is not None and inputs.table.has_index
            rows = inputs.index if indexed else pd.Index(positions)
            hashes = pd.util.hash_pandas_object(rows).to_numpy() + outcome_hashes(inputs)
            if inputs.sets is not None:
                # A set is known by its rows, whatever its label.
                members = pd.Series(pd.util.hash_array(hashes)).groupby(inputs.sets.values)
                hashes += members.transform("sum").to_numpy()
            if inputs.trials is not None:
                # LOO leaves out a row of trials whole, so the same trials in other rows differ.
                hashes += pd.util.hash_array(inputs.trials)
            counts = np.ceil(inputs.row_weights).astype(np.uint64)
            return int(pd.util.hash_array(hashes) @ counts)

        return f"{sum(self.fitted.collect(of_part)) % 2**64:016x}"


def open_tables(data: Any, options: Options) -> tuple[Source, list[str]]:
    if not is_dask_frame(data):
        table = Frame(data)
        return LocalSource([table]), table.names
    parts = parts_of(data, **options.by_row, **(options.survey.by_row if options.survey else {}))
    return parts.map(Frame), [str(name) for name in data.columns]


def _read_table(
    predictors: list[Expression],
    labels: list[str],
    outcome: Expression,
    options: Options,
    table: Frame,
) -> InputRows:
    return options.apply(read_columns(table, predictors).with_groups(labels).with_outcome(outcome))


def _read_arrays(
    x: Any, intercept: bool, has_sets: bool, reserved: list[str]
) -> tuple[Plan, InputRows]:
    """`reserved` names the columns of a frame, such as the weights, that are not predictors."""
    intercept = intercept and not has_sets
    if not is_frame(x):
        x = x if sparse.issparse(x) else as_matrix(x)
        encoder = ArrayEncoder(intercept, tuple(f"x{j}" for j in range(x.shape[1])), named=False)
        return encoder, read_matrix(x, encoder)
    table = Frame(x)
    names = tuple(name for name in table.names if name not in reserved)
    if table.all_numeric(names):
        encoder = ArrayEncoder(intercept, names, named=True)
        return encoder, read_matrix(table, encoder)
    formula = ParsedFormula.of_columns(names, intercept or has_sets)
    return formula, read_columns(table, list(formula.expressions.values()))
