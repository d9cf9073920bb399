"""How well a fit's probabilities match observed outcomes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probreg.data.frames.source import parts_of
from probreg.data.input_rows import InputRows
from probreg.data.learning import rows_to_fit
from probreg.data.schema import Schema
from probreg.data.units import unit_edges
from probreg.errors import DataError, check_count, names_its_keywords
from probreg.fits.data_access import refuse_without_data
from probreg.report.models import event_name
from probreg.report.tables import checks
from probreg.report.tables.document import Document
from probreg.report.tables.printed import Printed
from probreg.results.checks import evaluation, risk_scores
from probreg.results.checks.evaluation import Metrics, Predicted, Ranking, Totals
from probreg.results.checks.set_scores import score_sets
from probreg.results.uncertainty import tails

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Origin(NamedTuple):
    """Which `rows` were scored: "training", "new" or "held-out". `notes` are printed last."""

    rows: str
    is_clustered: bool
    notes: tuple[str, ...] = ()


@names_its_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Scores(Printed, Metrics):
    """Precision, recall, F1 and AUC are the event's for two classes, and macro averages for more.

    `confusion` has the observed classes as rows and the most probable ones as columns.
    `per_class` has the columns outcome, precision, recall, f1, auc and support. `n_rows` counts
    the rows scored, and `n_dropped` those with a missing value or no determined prediction.
    `weighted` is true with sampling weights: `confusion` and support are then not counts.
    With a `threshold`, the event is predicted wherever its probability reaches that. On a Dask
    frame the AUC is within 0.002 of its exact value, and its interval, the calibration and the
    curves come from the same fine histogram. The other scores are exact.

    With trials, each trial is scored. With sets, a set's most probable rows are its predicted
    cases, `accuracy` is the share of cases so picked, `auc` is the concordance within sets, and
    `log_loss` and `brier` are per set. The rows of a set with one outcome count as dropped.
    """

    _totals: Totals
    _schema: Schema
    _origin: Origin

    @property
    def calibration_slope(self) -> float:
        """The slope of a logistic regression of the outcome on the predicted log-odds.

        It is 1 at best, and below 1 where predictions are too extreme. It is NaN with sets, with
        more than two classes, and where that regression has no finite answer.
        """
        return self._calibration["calibration_slope"]

    @property
    def calibration_intercept(self) -> float:
        """The shift in log-odds that makes the mean prediction right, with the slope held at 1.

        It is 0 at best, and below 0 where predictions are too high. NaN as for the slope.
        """
        return self._calibration["calibration_intercept"]

    def auc_interval(self, level: float = 0.95) -> pd.DataFrame:
        """DeLong's interval, for the event or for each class against the rest.

        Columns: outcome, auc, std_error, lower, upper. It needs independent rows, and allows for
        chance in the rows scored, not for chance in the fit.
        """
        if cause := self._dependence:
            raise DataError(
                f"DeLong's interval needs independent rows, and would be wrong with {cause}. "
                "Resample whole groups yourself, and evaluate() each sample."
            )
        table = self.per_class.iloc[evaluation.scored_classes(len(self.confusion))]
        errors = np.array([risk_scores.auc_error(each) for each in self._totals.rankings])
        margins = np.outer(special.ndtri(tails(level)), errors)
        lower, upper = np.clip(table["auc"].to_numpy() + margins, 0, 1)
        table = table[["outcome", "auc"]].reset_index(drop=True)
        return table.assign(std_error=errors, lower=lower, upper=upper)

    def calibration_curve(self) -> pd.DataFrame:
        """Observed shares, smoothed by lowess. Columns: outcome, predicted, observed."""
        curves = self._by_class(risk_scores.smooth_calibration, self._curves.rankings)
        parts = [curve.assign(outcome=[label] * len(curve)) for label, curve in curves.items()]
        return pd.concat(parts, ignore_index=True)[["outcome", "predicted", "observed"]]

    def decision_curve(self, thresholds: Any = None) -> pd.DataFrame:
        """The net benefit of treating those whose risk reaches a threshold, and of treating all.

        Columns: threshold, net_benefit, treat_all. Net benefit is true positives less false
        positives times the threshold's odds, as a share of all rows.
        """
        _require_risks("A decision curve", self._schema)
        return risk_scores.decision_curve(self._curves.rankings[0], thresholds)

    def plot_decision_curve(self, thresholds: Any = None, *, ax: "Axes | None" = None) -> "Figure":
        """`decision_curve()`. A model helps at the thresholds where its line is the highest."""
        from probreg.report.plots import checks as check_plots

        event = event_name(self._schema, self.confusion.index[1])
        return check_plots.plot_decision_curve(self.decision_curve(thresholds), event, ax)

    def plot_calibration(self, bins: int = 10, *, ax: "Axes | None" = None) -> "Figure":
        """Observed shares against predicted probabilities, in `bins` groups of about equal size.

        A group of under 5 observations joins its neighbour.
        With two classes and more than 20 different predictions, it has `calibration_curve()` too.
        """
        from probreg.report.plots import checks as check_plots

        check_count("bins", bins)
        rankings = self._curves.rankings
        row_weight = self._curves.largest_weight if self.weighted else 1
        curves = self._by_class(
            lambda each: evaluation.calibration_curve(each, bins, row_weight), rankings
        )
        is_smooth = len(rankings) == 1 and len(rankings[0].p) > 20
        smooth = self.calibration_curve() if is_smooth else None
        return check_plots.plot_calibration(self._named(curves), smooth, self.weighted, ax)

    def plot_roc(self, *, ax: "Axes | None" = None) -> "Figure":
        """The ROC curve of the event, or of each class against the rest."""
        from probreg.report.plots import checks as check_plots

        curves = self._by_class(evaluation.roc_curve, self._curves.for_roc())
        return check_plots.plot_roc(self._named(curves), ax)

    def plot_confusion(self, *, ax: "Axes | None" = None) -> "Figure":
        """The confusion matrix, shaded by each cell's share of its observed class."""
        from probreg.report.plots import checks as check_plots

        confusion = checks.named_confusion(self, self._schema)
        return check_plots.plot_confusion(confusion, self.weighted, ax)

    @property
    def _curves(self) -> Totals:
        return self._totals

    @functools.cached_property
    def _calibration(self) -> dict[str, float]:
        return risk_scores.calibration(self._totals)

    @property
    def _dependence(self) -> str | None:
        causes = {
            "sampling weights": self.weighted,
            "sets": self._schema.sets,
            "groups or clusters": self._schema.groups or self._origin.is_clustered,
        }
        return next((name for name, applies in causes.items() if applies), None)

    def _document(self) -> Document:
        document = checks.scores_document(self, self._origin.rows, self._schema, self._details())
        return document._replace(parts=[*document.parts, *self._origin.notes])

    def _details(self) -> list[str]:
        """On its own rows a fit is calibrated by construction, so that is not shown."""
        said = []
        if self.threshold is not None:
            said.append(f"The event is predicted from a probability of {self.threshold:g} up.")
            specificity = self.per_class["recall"].iloc[0]
            said.append(f"Sensitivity is {self.recall:.3f}, and specificity {specificity:.3f}.")
        if self._origin.rows != "training" and len(self.confusion) == 2:
            if not self._dependence:
                lower, upper = self.auc_interval()[["lower", "upper"]].iloc[0]
                said += [f"AUC: 95% interval {lower:.3f} to {upper:.3f}."] * bool(lower <= upper)
            if not self._schema.sets:
                slope, intercept = (f"{each:z.3f}" for each in self._calibration.values())
                words = f"Calibration: slope {slope} (ideal 1), intercept {intercept} (ideal 0)."
                said.append(words.replace("nan", "NaN"))
        return [" ".join(said)] if said else []

    def _by_class(self, curve: Callable[[Ranking], Any], rankings: list[Ranking]) -> dict[Any, Any]:
        classes = self.confusion.index[evaluation.scored_classes(len(self.confusion))]
        return dict(zip(classes, map(curve, rankings), strict=True))

    def _named(self, curves: dict[Any, Any]) -> dict[Any, Any]:
        return {event_name(self._schema, label): curve for label, curve in curves.items()}


def check_threshold(threshold: Any, schema: Schema) -> None:
    if threshold is not None:
        _require_risks("A threshold", schema)
        is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
        if not (is_number and 0 <= float(threshold) <= 1):
            raise DataError(f"threshold must be a probability, from 0 to 1, not {threshold!r}.")


def _require_risks(what: str, schema: Schema) -> None:
    if schema.sets:
        raise DataError(f"{what} needs absolute risks, which a model with sets= does not give.")
    if len(schema.classes) > 2:
        raise DataError(
            f"{what} needs two classes, and there are {len(schema.classes)}. Model the one class "
            "that you would act on."
        )


def score(
    fit: Any, data: Any, threshold: float | None = None, groups: str = "average", **given: Any
) -> Scores:
    """`given` has the outcomes, weights and so on of new rows."""
    schema, predict = fit._schema, fit._predictor(groups)
    check_threshold(threshold, schema)
    if data is None:
        refuse_without_data(given)
        design = fit._rows("evaluate() with no data").design()
        source = design.inputs if schema.sets else design.fitted
    else:
        source = parts_of(data, **given).map(functools.partial(schema.read_labelled, **given))
    if schema.sets:
        results = source.collect(functools.partial(_of_sets, fit))
    else:
        results = source.collect(functools.partial(_of_part, predict, threshold, source.is_local))
    parts, counts, flags = zip(*results, strict=True)
    totals = Totals.merge(parts)
    notes = (_group_note(groups, data is None),) if schema.groups else ()
    return Scores(
        **evaluation.as_metrics(schema.classes, totals.confusion, evaluation.score_values(totals)),
        n_rows=totals.n_rows,
        n_dropped=sum(counts) + (schema.n_dropped if data is None and not schema.sets else 0),
        weighted=schema.sampling_weights is not None and any(flags),
        threshold=threshold,
        _totals=totals,
        _schema=schema,
        _origin=Origin("training" if data is None else "new", fit._is_clustered, notes),
    )


def _group_note(groups: str, is_training: bool) -> str:
    if groups == "average":
        return "Predictions average over groups."
    if is_training:
        return (
            "Each row is predicted with its own group's effect, which was learnt from that row "
            'too. That can flatter the scores greatly. Pass groups="average" to score the '
            "predictors alone, or use cross_validate() for new groups."
        )
    return (
        "A row of a known group is predicted with that group's effect. For the scores to expect "
        'in new groups, pass groups="average".'
    )


def _of_part(
    predict: Callable[[InputRows], Predicted],
    threshold: float | None,
    is_local: bool,
    rows: InputRows,
) -> tuple[Totals, int, bool]:
    """The totals, the number of rows dropped, and whether the rows have weights."""
    fitted = rows_to_fit(rows) or rows.take(slice(0))
    predictions = predict(fitted)
    # A row of trials is scored as two, and counted as one.
    unknown = np.isnan(predictions.log_p[unit_edges(fitted)[:-1]])
    totals = Totals.of(predictions.determined(), threshold)._replace(n_rows=int((~unknown).sum()))
    dropped = int(rows.is_dropped.sum() + unknown.sum())
    return totals if is_local else totals.binned(), dropped, rows.weights is not None


def _of_sets(fit: Any, rows: InputRows) -> tuple[Totals, int, bool]:
    fitted = rows_to_fit(rows) or rows.take(slice(0))
    evaluation.require_rows(len(fitted))
    totals = score_sets(fit._estimates, fitted)
    dropped = int((~rows.has_values | rows.usable).sum()) - totals.n_rows
    return totals, dropped, rows.weights is not None
