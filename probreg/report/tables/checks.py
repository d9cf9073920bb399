"""Scores and predictive checks as documents."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from probreg.data.schema import Schema
from probreg.errors import listing
from probreg.report import text
from probreg.report.models import class_names, count, event_name
from probreg.report.tables.document import Document, Table
from probreg.results.checks.evaluation import OVERALL, Metrics

_MOST_CLASSES_IN_A_MATRIX = 20
_NAMES = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "log_loss": "Log loss",
    "brier": "Brier",
    "auc": "AUC",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}
_SCORES_OF_SETS = (
    "Rows are compared within their set. Its most probable rows are its predicted cases, and "
    "accuracy is the share of cases so picked. AUC is the share of a set's case-control pairs in "
    "the right order. Log loss and Brier are per set."
)


def _count(value: float) -> str:
    return f"{value:,.0f}"


def count_or_share(confusion: pd.DataFrame, weighted: bool) -> Callable[[float], str]:
    """How to show a cell. Sums of sampling weights are not counts, so they are shown as shares."""
    total = confusion.to_numpy().sum()
    return (lambda weight: f"{weight / total:.1%}") if weighted else _count


def named_confusion(scores: Metrics, schema: Schema) -> pd.DataFrame:
    names = class_names(schema)
    return scores.confusion.rename(index=names, columns=names) if names else scores.confusion


def scores_document(scores: Metrics, kind: str, schema: Schema, details: list[str]) -> Document:
    """`kind` describes the rows, as "training" or "new". `details` go under the overall scores."""
    overall = {_NAMES[name]: getattr(scores, name) for name in OVERALL}
    parts: list[str | Table] = [
        _rows_scored(scores, kind, schema),
        Table(list(overall), [[text.number(value) for value in overall.values()]], left=0),
        *details,
    ]
    confusion = named_confusion(scores, schema)
    if len(confusion) <= _MOST_CLASSES_IN_A_MATRIX:
        parts.append(_confusion(confusion, scores.weighted))
    if len(confusion) > 2:
        parts.append(_per_class(scores))
    if schema.sets:
        parts.append(_SCORES_OF_SETS)
    return Document([*parts, *_score_notes(scores, confusion, kind == "training")])


def optimism_document(table: pd.DataFrame, about: str, notes: Sequence[str]) -> Document:
    """`table` has the columns score, apparent, optimism and corrected."""
    rows = [
        [_NAMES[name], *(text.decimals(value, 3) for value in values)]
        for name, *values in table.itertuples(index=False)
    ]
    return Document([about, Table(["Score", "Apparent", "Optimism", "Corrected"], rows), *notes])


def _rows_scored(scores: Metrics, kind: str, schema: Schema) -> str:
    rows, dropped, weighted = scores.n_rows, scores.n_dropped, scores.weighted
    classes, total = list(scores.confusion.index), scores.per_class["support"].sum()
    source = count(rows, f"{kind} row")
    if not weighted and total != rows:
        weight = _count(total)
        source += f" with {weight} trials" if schema.trials else f" with a total weight of {weight}"
    title = "Scores weighted by the sampling weights," if weighted else "Scores"
    cause = "a missing value or prediction" + ", or in a set with one outcome" * bool(schema.sets)
    left_out = f"{dropped:,} dropped for {cause}" if dropped else "0 dropped"
    meaning = "are averages over the classes, each against the rest"
    if len(classes) == 2:
        meaning = f"are for the event {event_name(schema, classes[1])!r}"
    return f"{title} on {source} ({left_out}). Precision, recall, F1 and AUC {meaning}."


def _confusion(confusion: pd.DataFrame, weighted: bool) -> Table:
    names = [text.one_line(label) for label in confusion.index]
    columns = names
    if sum(len(name) + 2 for name in names) + max(map(len, names)) > text.WIDTH - 12:
        columns = [f"({k + 1})" for k in range(len(names))]
        names = [f"{number} {name}" for number, name in zip(columns, names, strict=True)]
    show = count_or_share(confusion, weighted)
    rows = [[name, *map(show, row)] for name, row in zip(names, confusion.to_numpy(), strict=True)]
    return Table(["Observed \\ predicted" + " (weighted)" * weighted, *columns], rows)


def _per_class(scores: Metrics) -> Table:
    show = count_or_share(scores.confusion, scores.weighted)
    rows = [
        [str(outcome), *(text.decimals(value, 3) for value in values), show(support)]
        for outcome, *values, support in scores.per_class.itertuples(index=False)
    ]
    observed = "Weighted share" if scores.weighted else "Observed"
    return Table(["Class", "Precision", "Recall", "F1", "AUC", observed], rows)


def _score_notes(scores: Metrics, confusion: pd.DataFrame, is_training: bool) -> list[str]:
    is_seen, is_chosen = confusion.sum(axis=1) > 0, confusion.sum(axis=0) > 0
    notes = []
    if len(passed_over := confusion.index[is_seen & ~is_chosen]):
        notes.append(
            f"No row is predicted as {listing(passed_over, 5)}: that precision counts as 0."
        )
    if not is_seen.all():
        notes.append(f"No row has the outcome {listing(confusion.index[~is_seen], 5)}: AUC is NaN.")
    if np.isinf(scores.log_loss):
        notes.append("Log loss is infinite: the fit gives an observed outcome a probability of 0.")
    if is_training:
        notes.append("A fit tends to score better on its training rows than on new ones.")
    return notes


def predictive_document(
    table: pd.DataFrame, kind: str, by: str | None, level: float, replicates: int, left_out: int
) -> Document:
    """`table` has the columns of `PredictiveCheck.table`, and only the outcomes to show."""
    outside = is_outside(table)
    rows = [
        [
            *([] if by is None else [str(row["group"])]),
            str(row["outcome"]),
            _count(row["nobs"]),
            _share(row["observed"]),
            _share(row["replicated"]),
            f"{_share(row['lower'])} to {_share(row['upper'])}",
            "*" * flag,
        ]
        for row, flag in zip(table.to_dict("records"), outside.tolist(), strict=True)
    ]
    keys = ["Outcome"] if by is None else [text.one_line(by), "Outcome"]
    header = [*keys, "n", "Observed", "Replicated", f"{text.percent(level)} range", ""]
    parts: list[str | Table] = [
        f"{kind.capitalize()} predictive check: each outcome's observed share, against its share "
        f"in {replicates:,} data sets simulated from the {kind}.",
        Table(header, rows, left=len(keys)),
        f"* Outside the range: {outside.sum():,} of {len(table):,}. Chance alone puts up to about "
        f"{text.percent(round(1 - level, 10))} there."
        if outside.any()
        else "Every observed share is inside its range.",
    ]
    if left_out:
        parts.append(f"{left_out:,} observations with no value of {by!r} are left out.")
    if kind == "posterior":
        parts.append(
            "A fit always matches the overall shares, and those of any factor in its formula. For "
            "a harder test, let by= name a column that the formula omits, or a number cut in bands."
        )
    return Document(parts)


def _share(value: float) -> str:
    return text.number(value, 2) if 0 < value < 0.01 else f"{value:.3f}"


def is_outside(table: pd.DataFrame) -> pd.Series:
    return (table["observed"] < table["lower"]) | (table["observed"] > table["upper"])
