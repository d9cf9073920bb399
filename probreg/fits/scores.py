"""How well a fit's probabilities match observed outcomes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from probreg.data.frames.source import parts_of
from probreg.data.input_rows import InputRows
from probreg.data.learning import rows_to_fit
from probreg.data.schema import Schema
from probreg.data.units import unit_edges
from probreg.errors import check_count, names_its_keywords
from probreg.fits.data_access import HasData, refuse_without_data
from probreg.report.tables import checks
from probreg.report.tables.document import Document
from probreg.report.tables.html import as_html
from probreg.report.tables.plain import as_text
from probreg.results.checks import evaluation
from probreg.results.checks.evaluation import Metrics, Predicted, Ranking, Totals
from probreg.results.checks.set_scores import score_sets

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@names_its_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Scores(Metrics):
    """Precision, recall, F1 and AUC are the event's for two classes, and macro averages for more.

    `confusion` has the observed classes as rows and the most probable ones as columns.
    `per_class` has the columns outcome, precision, recall, f1, auc and support. `n_rows` counts
    the rows scored, and `n_dropped` those with a missing value or no determined prediction.
    `weighted` is true with sampling weights: `confusion` and support are then not counts.
    On a Dask frame the AUC is within 0.002 of its exact value, and the other scores are exact.

    With trials, each trial is scored. With sets, a set's most probable rows are its predicted
    cases, `accuracy` is the share of cases so picked, `auc` is the concordance within sets, and
    `log_loss` and `brier` are per set. The rows of a set with one outcome count as dropped.
    """

    n_rows: int
    n_dropped: int
    weighted: bool
    _rankings: list[Ranking]
    _is_training: bool
    _schema: Schema
    _within_sets: Ranking | None = None

    def plot_calibration(self, bins: int = 10, *, ax: "Axes | None" = None) -> "Figure":
        """Observed shares against predicted probabilities, in `bins` groups of about equal size."""
        from probreg.report.plots import checks as check_plots

        check_count("bins", bins)
        curves = self._by_class(functools.partial(evaluation.calibration_curve, bins=bins))
        return check_plots.plot_calibration(curves, self.weighted, ax)

    def plot_roc(self, *, ax: "Axes | None" = None) -> "Figure":
        """The ROC curve of the event, or of each class against the rest."""
        from probreg.report.plots import checks as check_plots

        curves = self._by_class(lambda each: evaluation.roc_curve(self._within_sets or each))
        return check_plots.plot_roc(curves, ax)

    def plot_confusion(self, *, ax: "Axes | None" = None) -> "Figure":
        """The confusion matrix, shaded by each cell's share of its observed class."""
        from probreg.report.plots import checks as check_plots

        return check_plots.plot_confusion(self.confusion, self.weighted, ax)

    def __repr__(self) -> str:
        return as_text(self._document())

    def _repr_html_(self) -> str:
        return as_html(self._document())

    def _document(self) -> Document:
        return checks.scores_document(
            self, self._is_training, self.n_rows, self.n_dropped, self.weighted, self._schema
        )

    def _by_class(self, curve: Callable[[Ranking], Any]) -> dict[Any, Any]:
        classes = self.confusion.index[evaluation.scored_classes(len(self.confusion))]
        return dict(zip(classes, map(curve, self._rankings), strict=True))


def score(
    fit: HasData, predict: Callable[[InputRows], Predicted], data: Any, **given: Any
) -> Scores:
    """`predict` takes rows to fit. `given` has the outcomes, weights and so on of new rows."""
    schema = fit._schema
    if data is None:
        refuse_without_data(given)
        design = fit._rows("evaluate() with no data").design()
        source = design.inputs if schema.sets else design.fitted
    else:
        source = parts_of(data, **given).map(functools.partial(schema.read_labelled, **given))
    within = None
    if schema.sets:
        metrics, totals, within, dropped, has_weights = _of_sets(fit, *source.collect(lambda r: r))
    else:
        results = source.collect(functools.partial(_of_part, predict, source.is_local))
        parts, counts, flags = zip(*results, strict=True)
        totals, dropped, has_weights = Totals.merge(parts), sum(counts), any(flags)
        metrics = evaluation.measure(schema.classes, totals)
    return Scores(
        **vars(metrics),
        n_rows=totals.n_rows,
        n_dropped=dropped + (schema.n_dropped if data is None and not schema.sets else 0),
        weighted=schema.sampling_weights is not None and has_weights,
        _rankings=totals.rankings,
        _is_training=data is None,
        _schema=schema,
        _within_sets=within,
    )


def _of_part(
    predict: Callable[[InputRows], Predicted], is_local: bool, rows: InputRows
) -> tuple[Totals, int, bool]:
    """The totals, the number of rows dropped, and whether the rows have weights."""
    fitted = rows_to_fit(rows) or rows.take(slice(0))
    predictions = predict(fitted)
    # A row of trials is scored as two, and counted as one.
    unknown = np.isnan(predictions.log_p[unit_edges(fitted)[:-1]])
    totals = Totals.of(predictions.determined())._replace(n_rows=int((~unknown).sum()))
    dropped = int((~rows.has_values).sum() + unknown.sum())
    return totals if is_local else totals.binned(), dropped, rows.weights is not None


def _of_sets(fit: Any, rows: InputRows) -> tuple[Metrics, Totals, Ranking, int, bool]:
    fitted = rows_to_fit(rows) or rows.take(slice(0))
    evaluation.require_rows(len(fitted))
    metrics, totals, within = score_sets(fit._estimates, fitted)
    dropped = int((~rows.has_values | rows.usable).sum()) - totals.n_rows
    return metrics, totals, within, dropped, rows.weights is not None
