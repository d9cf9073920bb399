"""All that a fit knows about its data apart from the rows themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array, Matrix
from probreg.data.formula.comparisons import check_new_labels
from probreg.data.formula.encoder import Encoder
from probreg.data.formula.expression import Expression
from probreg.data.formula.factor import Factor
from probreg.data.frames.column import UNSEEN
from probreg.data.groups import Grouping, GroupRows, group_labels, label_key
from probreg.data.input_rows import InputRows
from probreg.data.outcomes import set_numbers, within_sets
from probreg.data.reading import read_predictors
from probreg.errors import DataError, listing


class Argument(NamedTuple):
    """How the weights or the offset were given: as a column's name, or None for an array."""

    column: str | None

    @classmethod
    def of(cls, given: Any) -> "Argument | None":
        return None if given is None else cls(given if isinstance(given, str) else None)


class SurveyPlan(NamedTuple):
    """A survey's design, less its weights. There is a `scale` for each replicate, named or not."""

    strata: Argument | None
    psu: Argument | None
    fpc: Argument | None
    domain: Argument | None
    replicates: tuple[str, ...]
    scale: tuple[float, ...]
    df: float | None
    single_psu: str

    @property
    def columns(self) -> list[str]:
        given = self.strata, self.psu, self.fpc, self.domain
        return [*(each.column for each in given if each and each.column), *self.replicates]


class Observations(NamedTuple):
    """Fitted rows as numbers. `x` has no intercept column; `labels` index the classes.

    Rows to predict have no labels. `sets` numbers each row's set, within which x is measured.
    """

    x: Matrix
    labels: Any
    weights: Array | None
    offset: Array | None
    sets: Array | None = None
    groups: tuple[GroupRows, ...] = ()

    def take(self, rows: Any) -> "Observations":
        arrays: list[Any] = [None if part is None else _rows_of(part, rows) for part in self[:-1]]
        return Observations._make([*arrays, tuple(each.take(rows) for each in self.groups)])


def _rows_of(x: Any, rows: Any) -> Any:
    """x[rows]. For positions in a contiguous array, `take` is three times as fast."""
    if not (isinstance(x, np.ndarray) and isinstance(rows, np.ndarray) and rows.dtype.kind == "i"):
        return x[rows]
    if x.flags.f_contiguous:
        return x.T.take(rows, axis=-1).T
    return x.take(rows, axis=0) if x.flags.c_contiguous else x[rows]


@dataclass(frozen=True)
class Schema:
    """`n_rows` counts fitted rows; `nobs` counts observations, a row once for each count.

    `dropped_by` has each column that is missing in dropped rows, and in how many, most first.
    In one class's model against the rest, `rest` has the labels that make up the reference.

    An `ordinal` outcome's classes run from lowest to highest, without the `empty_classes`, and
    `each_cut` names the terms whose slopes differ by cut. `is_ordered` says that the outcome's
    column declares an order. `n_sets` counts the sets used, and `n_sets_dropped` those with only
    one outcome. `n_set_rows_dropped` counts their rows, apart from those in `n_dropped`.
    """

    formula: str | None
    outcome_name: str
    outcome: Expression | None
    encoder: Encoder
    classes: tuple[Any, ...]
    class_weights: tuple[float, ...]
    n_rows: int
    n_dropped: int
    weights: Argument | None = None
    sampling_weights: Argument | None = None
    offset: Argument | None = None
    dropped_by: tuple[tuple[str, int], ...] = ()
    rest: tuple[Any, ...] = ()
    trials: Argument | None = None
    sets: Argument | None = None
    n_sets: int = 0
    n_sets_dropped: int = 0
    n_set_rows_dropped: int = 0
    ordinal: bool = False
    is_ordered: bool = False
    empty_classes: tuple[Any, ...] = ()
    each_cut: tuple[str, ...] = ()
    groups: tuple[Grouping, ...] = ()
    survey: SurveyPlan | None = None

    @property
    def terms(self) -> tuple[str, ...]:
        return self.encoder.names

    @property
    def factors(self) -> dict[str, Factor]:
        """The formula's, by their source. An array has none."""
        return getattr(self.encoder, "factors", {})

    @property
    def group_variables(self) -> list[str]:
        return [name for grouping in self.groups for name in grouping.variables]

    @property
    def sampling_keyword(self) -> str:
        """The one that gave the sampling weights, for messages."""
        return "survey=" if self.survey else "sampling_weights="

    @property
    def nobs(self) -> int:
        return round(sum(self.class_weights))

    @property
    def family(self) -> str:
        """The name of the outcome's distribution."""
        if self.ordinal or self.sets:
            return "cumulative" if self.ordinal else "conditional"
        return "bernoulli" if len(self.classes) == 2 else "categorical"

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Of the coefficients: (logits, terms)."""
        return len(self.classes) - 1, len(self.terms)

    @cached_property
    def size(self) -> int:
        """The number of parameters."""
        return self.shape[1] + (self.shape[0] - 1) * len(self.own_columns)

    @cached_property
    def own_columns(self) -> Sequence[int]:
        """The positions of the terms that have a coefficient of their own in each logit."""
        if not self.ordinal:
            return range(len(self.terms))
        free = (term for term in self.encoder.terms if term.name in self.each_cut)
        return (0, *sorted(column for term in free for column in term.columns))

    def without_group_labels(self) -> "Schema":
        return replace(self, groups=tuple(replace(each, levels=None) for each in self.groups))

    def against_the_rest(self, position: int) -> "Schema":
        """Of the model of one class against all the others."""
        label, weight = self.classes[position], self.class_weights[position]
        return replace(
            self,
            classes=(f"not {label}", label),
            class_weights=(sum(self.class_weights) - weight, weight),
            is_ordered=False,
            rest=self.classes[:position] + self.classes[position + 1 :],
        )

    def read(
        self, data: Any, offset: Any = None, sets: Any = None, keep: bool = False
    ) -> InputRows:
        """New rows to predict, under the rules that the training rows passed."""
        rows = read_predictors(data, self.encoder, keep)
        rows = rows.with_offset(self._needed("offset", offset, rows))
        return rows.with_sets(self._needed("sets", sets, rows))

    def read_labelled(
        self, data: Any, y: Any = None, weights: Any = None, trials: Any = None, **beside: Any
    ) -> InputRows:
        """New rows with their outcomes, and their weights if the data have that column."""
        rows = self.read(data, keep=True, **beside)
        names = rows.table.names if rows.table is not None else []
        if y is None:
            y = self.outcome or (self.outcome_name if self.outcome_name in names else None)
        if y is None:
            raise DataError("The model was made from arrays, so pass the outcomes as y=.")
        trained = self.weights or self.sampling_weights
        if weights is None and trained and trained.column in names:
            weights = trained.column
        rows = rows.with_outcome(y).with_trials(self._needed("trials", trials, rows))
        rows = rows.with_weights(weights, self.sampling_weights is None)
        if isinstance(y, Expression):
            check_new_labels(y, rows.outcome_labels(y))
        return rows

    def _needed(self, keyword: str, given: Any, rows: InputRows) -> Any:
        """A keyword's value for new rows: as given, or else the training column's name."""
        trained, what = getattr(self, keyword), "an offset" if keyword == "offset" else keyword
        if trained is None and given is not None:
            raise DataError(f"The model has no {keyword}, so new rows cannot take {keyword}=.")
        if trained is None or given is not None:
            return given
        if rows.table is None or trained.column not in rows.table.names:
            add = (
                f"Add the column {trained.column!r} to the data, or pass"
                if trained.column
                else "Pass"
            )
            raise DataError(f"The model has {what}. {add} {keyword}= for the new rows.")
        return trained.column

    def with_groups(self, rows: InputRows, which: str) -> InputRows:
        """With the labels of the groups whose own effects are to be used. See `predict_proba`."""
        keys = set(map(label_key, self.group_variables))
        if not keys:
            return rows
        if which == "average":
            return replace(
                rows, predictors={k: v for k, v in rows.predictors.items() if k not in keys}
            )
        is_training = keys <= rows.predictors.keys()
        labelled = rows if is_training else rows.with_groups(self.group_variables)
        if which == "any":
            return replace(labelled, complete=rows.complete)
        for grouping in self.groups:
            unseen = labelled.complete & (grouping.codes(labelled.predictors, len(rows)) < 0)
            if unseen.any() and not is_training:
                labels = group_labels(grouping.variables, labelled.predictors).take(unseen)
                raise DataError(
                    f"{grouping.factor.name!r} has the group {listing(labels.counts(None), 5)}, "
                    'which no training row had. Pass groups="any" to average over the population '
                    'of groups for such rows, or groups="average" to do so for every row.'
                )
            labelled = replace(labelled, complete=labelled.complete & ~unseen)
        return labelled

    def labels(self, rows: InputRows) -> Array:
        """Each row's position in `classes`."""
        assert rows.outcome is not None
        labels = rows.outcome.positions_in(self.classes + self.rest)
        if (labels == UNSEEN).any():
            unseen = rows.outcome.take(labels == UNSEEN).counts(None)
            raise DataError(
                f"The outcome has the label {listing(unseen, 5)}, which no training row had. "
                f"The classes are {listing(self.classes + self.rest)}."
            )
        return (labels == 1 if self.rest else labels).astype(np.int16)

    def to_predict(self, rows: InputRows) -> Observations:
        """`rows` must hold only complete rows."""
        x = self.encoder.matrix(rows.predictors, rows.index)
        if rows.sets is None:
            columns, index = rows.predictors, rows.index
            groups = tuple(
                GroupRows(each.codes(columns, len(rows)), each.values(self.encoder, columns, index))
                for each in self.groups
            )
            return Observations(x, None, rows.weights, rows.offset, groups=groups)
        sets = set_numbers(rows.sets)
        return Observations(within_sets(x, sets), None, rows.weights, rows.offset, sets)

    def observations(self, rows: InputRows) -> Observations:
        """`rows` must hold only usable rows."""
        return self.to_predict(rows)._replace(labels=self.labels(rows))
