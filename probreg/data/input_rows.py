"""Rows of the user's data, and the checks on each column that joins the predictors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from probreg.array_types import Array, dense
from probreg.data.formula.comparisons import tested_variables
from probreg.data.formula.encoder import Encoder
from probreg.data.formula.expression import Expression
from probreg.data.formula.factor import evaluate
from probreg.data.frames.column import Column, check_finite, require_numbers, row_label
from probreg.data.frames.frame import Frame, by_row
from probreg.data.frames.levels import Tally, check_groups
from probreg.data.frames.pairing import check_same_order
from probreg.data.groups import label_key
from probreg.data.survey_rows import SurveyRows
from probreg.errors import DataError


@dataclass(frozen=True)
class InputRows:
    """Rows of input. `predictors` is a mapping of columns or a matrix, as the encoder needs.

    `complete` marks the rows that can be predicted. `positions` says where the rows lie in
    `table`, the whole frame, from which any further column can be read. For rows with no index,
    `first_series` has the name and the index of the first Series that was paired with them.
    With trials or sets, a fitted row is part of a unit, and `copies` has that unit's own weight.
    """

    predictors: Any
    index: pd.Index
    complete: Array
    outcome: Column | None = None
    weights: Array | None = None
    offset: Array | None = None
    table: Frame | None = None
    positions: Any = None
    borrowed: bool = False
    first_series: tuple[str, pd.Index] | None = None
    trials: Array | None = None
    sets: Column | None = None
    copies: Array | None = None
    survey: SurveyRows | None = None

    def __len__(self) -> int:
        return len(self.index)

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @cached_property
    def has_values(self) -> Array:
        """Rows with nothing missing, the outcome and the weight included."""
        present = self.complete
        if self.outcome is not None:
            present = present & ~self.outcome.missing()
        if self.trials is not None:
            present = present & ~np.isnan(self.trials)
        return present if self.weights is None else present & ~np.isnan(self.weights)

    @property
    def is_dropped(self) -> Array:
        """Rows left out for a missing value. Those outside a survey's domain were never in."""
        if self.survey is None or (domain := self.survey.domain) is None:
            return ~self.has_values
        return ~self.has_values & (domain if self.positions is None else domain[self.positions])

    @cached_property
    def usable(self) -> Array:
        """Rows that count in a fit or a score."""
        usable = self.has_values if self.trials is None else self.has_values & (self.trials > 0)
        return usable if self.weights is None else usable & (self.weights > 0)

    def units(self) -> Array | None:
        """For fitted rows, a rising number for each independent unit: a set, or a row of trials.

        None where each row is one.
        """
        if self.copies is None:
            return None
        return pd.factorize(self.positions if self.sets is None else self.sets.values)[0]

    def trial_counts(self) -> Array | None:
        """For fitted rows of trials: how many trials each stands for, in one copy of its unit."""
        return None if self.trials is None else np.round(self.row_weights / self.copies)

    def where(self, mask: Array) -> "InputRows":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def take(self, rows: Any) -> "InputRows":
        predictors = self.predictors
        if isinstance(predictors, dict):
            predictors = {name: column.take(rows) for name, column in predictors.items()}
        else:
            predictors = predictors[rows]
        positions = self.positions
        if positions is None:
            positions = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        else:
            positions = positions[rows]
        return replace(
            self,
            predictors=predictors,
            index=self.index[rows],
            complete=self.complete[rows],
            outcome=self.outcome and self.outcome.take(rows),
            weights=None if self.weights is None else self.weights[rows],
            offset=None if self.offset is None else self.offset[rows],
            positions=positions,
            trials=None if self.trials is None else self.trials[rows],
            sets=self.sets and self.sets.take(rows),
            copies=None if self.copies is None else self.copies[rows],
        )

    def column(self, name: str, encoder: Encoder) -> Column:
        """A predictor, or any other column of the frame, whose labels must then be tidy."""
        if name not in encoder.variables:
            if self.table is None:
                raise DataError(f"There is no column {name!r}: the model was made from arrays.")
            column = self.read([name])[name]
            if column.kind == "text":
                check_groups(Tally.of_present(column))
            return column
        if isinstance(self.predictors, dict):
            return self.predictors[name]
        values = self.predictors[:, [encoder.variables.index(name)]]
        values = dense(values)
        return Column(name, "real", values[:, 0].astype(float))

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        """Columns of the frame, on these rows."""
        assert self.table is not None
        columns = {name: Column.read(name, self.table.series(name)) for name in names}
        if self.positions is None:
            return columns
        return {name: column.take(self.positions) for name, column in columns.items()}

    def outcome_labels(self, outcome: Expression) -> dict[str, Column]:
        """The columns that the outcome tests, in every row that lacks nothing else."""
        if not (names := tested_variables(outcome)):
            return {}
        return self.where(self.complete & (self.row_weights > 0)).read(names)

    def describe_row(self, row: int, encoder: Encoder) -> str:
        """`race='black', smoke=1`, for messages."""
        one = self.take([row])
        names = encoder.variables[:8]
        return ", ".join(f"{name}={one.column(name, encoder).label_at(0)!r}" for name in names)

    def series(self, given: Any, role: str) -> pd.Series | Array:
        """A column name or an array, as one value for each input row."""
        if not isinstance(given, str):
            self._refuse_column_names(given, role)
            series = by_row(given, role, self.index, self._has_index)
            if self.first_series and isinstance(given, pd.Series | pd.DataFrame):
                check_same_order(given.index, role, self.first_series[1], self.first_series[0])
            return series
        if self.table is None:
            raise DataError(f"{role}={given!r} names a column, but X has none. Pass an array.")
        series = self.table.series(given)
        return series.copy() if self.table.borrowed else series

    def _refuse_column_names(self, given: Any, role: str) -> None:
        is_short = isinstance(given, list | tuple) and 1 < len(given) < len(self.index)
        if self.table is None or not is_short or role not in ("sets", "cluster", "strata", "psu"):
            return
        if all(isinstance(name, str) and name in self.table.names for name in given):
            raise DataError(
                f"{role}= takes the name of one column. To combine several, add a column that "
                f"numbers their combinations. In pandas: data.groupby({list(given)!r}).ngroup()."
            )

    @property
    def _has_index(self) -> bool:
        return self.table is not None and self.table.has_index

    def _noting(self, given: Any, role: str) -> "InputRows":
        if self._has_index or self.first_series or not isinstance(given, pd.Series | pd.DataFrame):
            return self
        return replace(self, first_series=(role, given.index))

    def with_outcome(self, given: Any) -> "InputRows":
        """Add the outcome: an expression over the frame, labels, or a column already read."""
        if isinstance(given, Column):
            return self._with_labels(given)
        if not isinstance(given, Expression):
            series = self.series(given, "y")
            label = getattr(series, "name", None)
            name = "y" if label in (None, "") else str(label)
            return self._noting(given, "y")._with_labels(Column.read(name, series))
        columns = {v: Column.read(v, self.series(v, "outcome")) for v in given.variables}
        evaluated = evaluate(given, columns)
        if len(evaluated.columns) > 1:
            raise DataError(f"The outcome {given.source} must be one column of labels.")
        outcome = evaluated.columns[0]
        if not given.is_column and given.required:
            # A comparison such as I(x > 0) turns a missing x into False.
            missing = np.logical_or.reduce([columns[name].missing() for name in given.required])
            blank = np.nan if outcome.is_numeric else -1
            outcome = replace(outcome, values=np.where(missing, blank, outcome.values))
        return self._with_labels(outcome)

    def _with_labels(self, outcome: Column) -> "InputRows":
        if outcome.kind == "real":
            check_finite(outcome.name, outcome.values, self.index)
        return replace(self, outcome=outcome)

    def with_offset(self, given: Any) -> "InputRows":
        if given is None:
            return self
        if isinstance(given, Real):
            given = np.full(len(self), given)
        offset = self._numbers(given, "offset")
        complete = self.complete & ~np.isnan(offset)
        return replace(self._noting(given, "offset"), offset=offset, complete=complete)

    def with_sets(self, given: Any) -> "InputRows":
        if given is None:
            return self
        sets = Column.read(given if isinstance(given, str) else "sets", self.series(given, "sets"))
        sets.check_ids()
        if sets.kind == "text":
            check_groups(Tally.of_present(sets))
        return replace(
            self._noting(given, "sets"), sets=sets, complete=self.complete & ~sets.missing()
        )

    def with_groups(self, variables: Sequence[str]) -> "InputRows":
        """With the frame's grouping columns among the predictors."""
        if not variables:
            return self
        if self.table and (absent := [name for name in variables if name not in self.table.names]):
            raise DataError(
                f"The data have no column {absent[0]!r} to say which group each row is in. Add it, "
                'or pass groups="average" to average over the population of groups.'
            )
        columns, complete = self.read(variables), self.complete
        for column in columns.values():
            column.check_ids()
            complete = complete & ~column.missing()
            if column.kind == "text":
                check_groups(Tally.of_present(column))
        labels = {label_key(name): column for name, column in columns.items()}
        return replace(self, predictors=self.predictors | labels, complete=complete)

    def with_trials(self, given: Any) -> "InputRows":
        """The outcome must be there already, and becomes the number of events."""
        if given is None:
            return self
        assert self.outcome is not None
        name = self.outcome.name
        trials = self._numbers(
            np.full(len(self), given) if isinstance(given, Real) else given, "trials"
        )
        events = require_numbers(self.outcome, "with trials=, it counts events")
        problems = {
            "trials= must be whole counts, 0 or more": _is_not_a_count(trials),
            "With trials=, the outcome must be a whole count of events. Multiply a proportion by "
            "its trials, and round it": _is_not_a_count(events),
            "There cannot be more events than trials. trials= is the total, events included": (
                events > trials
            ),
        }
        for problem, rows in problems.items():
            if rows.any():
                row = rows.argmax()
                raise DataError(
                    f"{problem}. Row {row_label(self.index, row)} has {name} = {events[row]:g} "
                    f"out of {trials[row]:g}."
                )
        outcome = Column(name, "integer", np.round(events))
        return replace(self._noting(given, "trials"), outcome=outcome, trials=np.round(trials))

    def with_weights(self, given: Any, counts: bool) -> "InputRows":
        if given is None:
            return self
        role = "weights" if counts else "sampling_weights"
        weights = self._numbers(given, role)
        if (weights < 0).any():
            row = (weights < 0).argmax()
            raise DataError(
                f"{role} cannot be negative, but row {row_label(self.index, row)} has "
                f"{weights[row]:g}. Correct it, or set it to 0 to leave the row out."
            )
        if counts:
            fractional = _is_not_a_count(weights)
            if fractional.any():
                row = fractional.argmax()
                raise DataError(
                    f"weights must be whole counts of rows, but row {row_label(self.index, row)} "
                    f"has {weights[row]:g}. For a survey, pass survey=probreg.Survey(...) instead, "
                    "and for inverse-probability weights, sampling_weights=."
                )
            weights = np.round(weights)
        return replace(self._noting(given, role), weights=weights)

    def _numbers(self, given: Any, role: str) -> Array:
        name = given if isinstance(given, str) else role
        values = require_numbers(Column.read(name, self.series(given, role)), f"it is the {role}")
        check_finite(name, values, self.index)
        return values


def _is_not_a_count(values: Array) -> Array:
    return (values < 0) | (np.abs(values - np.round(values)) > 1e-9 * values)
