"""Scores of predicted probabilities against observed labels. A weight repeats its row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.input_rows import InputRows
from probreg.errors import DataError
from probreg.likelihood.block import Block
from probreg.results.checks.binned import FEWEST_SHOWN
from probreg.results.estimates import Estimates
from probreg.results.population import by_known_groups
from probreg.results.quantities.predictions import probabilities
from probreg.results.quantities.probabilities import logit_batches
from probreg.results.tables import label_index
from probreg.threads import spans, thread_map

# Below this a probability may have underflowed, so its logarithm comes from the logits.
_SMALLEST_PROBABILITY = 1e-30
# Equal rows can get logits that differ by rounding. Those this close are ties.
_TIED_LOGITS = 1e-12
# A bin holds one probability, or under 1 / this of the weight both in and outside the class.
# Each rate of a binned ROC curve is then within 1 / this of the truth, and its area within twice.
_QUANTILES = 1_000
_BY_CLASS = ("precision", "recall", "f1", "auc")
OVERALL = ("accuracy", "precision", "recall", "f1", "log_loss", "brier", "auc")


class Predicted(NamedTuple):
    """`p` is (K, rows), `labels` index the classes, and `log_p` is that of each row's label."""

    p: Array
    labels: Array
    weights: Array
    log_p: Array

    @classmethod
    def of(cls, p: Array, labels: Array, weights: Array | None = None) -> "Predicted":
        with np.errstate(divide="ignore"):
            log_p = np.log(np.take_along_axis(p, labels[None], axis=0)[0])
        return cls(p, labels, np.ones(len(labels)) if weights is None else weights, log_p)

    def determined(self) -> "Predicted":
        known = ~np.isnan(self.log_p)
        return self if known.all() else Predicted(*(each[..., known] for each in self))


def predicted(estimates: Estimates, inputs: InputRows, labels: Array | None = None) -> Predicted:
    """`inputs` must hold only usable rows. `labels` stand in for its outcomes."""
    labels = estimates.schema.labels(inputs) if labels is None else labels
    result = Predicted.of(probabilities(estimates, inputs), labels, inputs.weights)
    tiny = np.flatnonzero(result.log_p < np.log(_SMALLEST_PROBABILITY))
    for span in spans(len(tiny), 10_000) if len(tiny) else []:
        for own, chosen in by_known_groups(estimates, inputs.take(tiny[span]), 1.0):
            some = tiny[span][chosen]
            rows = own.schema.to_predict(inputs.take(some))._replace(labels=labels[some])
            result.log_p[some] = _log_probability(*own.for_rows(rows, copy=True))
    return result


def _log_probability(estimates: Estimates, block: Block) -> Array:
    theta, total = estimates.uncertainty.vectors, np.full(block.size, -np.inf)
    for _, logits in logit_batches(block, theta):
        log_p = block.family(logits, block.y).log_prob()
        total = np.logaddexp(total, np.logaddexp.reduce(log_p, axis=0))
    if block.limit is not None:
        total[block.limit.any(axis=0) & (np.exp(total) == 0)] = -np.inf
    return total - np.log(len(theta))


class Ranking(NamedTuple):
    """Each distinct probability of one class, ascending, with its weight in and outside it."""

    p: Array
    inside: Array
    outside: Array

    @classmethod
    def of(cls, p: Array, inside: Array, outside: Array) -> "Ranking":
        order = np.argsort(p)
        p, inside, outside = p.take(order), inside.take(order), outside.take(order)
        rises = p[1:] - p[:-1] > (_TIED_LOGITS * p * (1 - p))[1:]
        if rises.all():
            return cls(p, inside, outside)
        starts = np.flatnonzero(np.append(True, rises))
        return cls(p[starts], np.add.reduceat(inside, starts), np.add.reduceat(outside, starts))

    @classmethod
    def merge(cls, parts: Sequence["Ranking"]) -> "Ranking":
        return cls.of(*map(np.concatenate, zip(*parts, strict=True)))

    def binned(self) -> "Ranking":
        """A histogram with edges at quantiles, so that its error does not depend on the spread."""
        if len(self.p) <= _QUANTILES:
            return self
        alone = np.zeros(len(self.p), dtype=bool)
        for weights in (self.inside, self.outside):
            quantile = np.floor(_ratio(weights.cumsum(), weights.sum()) * _QUANTILES)
            alone |= np.diff(quantile, prepend=0) > 0
        starts = np.flatnonzero(alone | np.append(True, alone[:-1]))
        above = self.p - self.p[starts].repeat(np.diff(starts, append=len(self.p)))
        inside, outside, excess = (
            np.add.reduceat(each, starts)
            for each in (self.inside, self.outside, above * (self.inside + self.outside))
        )
        return Ranking(self.p[starts] + excess / (inside + outside), inside, outside)


class Totals(NamedTuple):
    """All that the scores need of some rows. `rankings` has one for each of `scored_classes`.

    With sets, `placements` has each case at the share of its set's controls that it beats.
    """

    n_rows: int
    confusion: Array
    log_loss: float
    brier: float
    rankings: list[Ranking]
    n_sets: float = 0.0
    placements: Ranking | None = None
    largest_weight: float = 1.0

    @classmethod
    def of(cls, rows: Predicted, threshold: float | None = None) -> "Totals":
        p, labels, weights, log_p = rows
        count, scored = len(p), scored_classes(len(p))
        if threshold is not None:
            chosen = p[1] >= threshold
        else:
            chosen = p[1] > p[0] if count == 2 else p.argmax(axis=0)
        cells = np.bincount(labels.astype(np.intp) * count + chosen, weights, count**2)

        def ranking(k: int) -> Ranking:
            inside = weights * (labels == k)
            return Ranking.of(p[k], inside, weights - inside)

        brier = sum(np.square(p[k] - (labels == k)) @ weights for k in scored)
        loss, rankings = 0.0 - log_p @ weights, thread_map(ranking, scored)
        confusion, largest = cells.reshape(count, count), weights.max(initial=0)
        return cls(len(labels), confusion, loss, brier, rankings, largest_weight=largest)

    def binned(self) -> "Totals":
        """Of a size that does not grow with the rows."""
        return self._replace(rankings=[each.binned() for each in self.rankings])

    @classmethod
    def merge(cls, parts: Sequence["Totals"]) -> "Totals":
        if len(parts) == 1:
            return parts[0]
        n_rows, confusion, log_loss, brier, rankings, n_sets, placements, largest = zip(
            *parts, strict=True
        )
        return cls(
            sum(n_rows),
            np.sum(confusion, axis=0),
            sum(log_loss),
            sum(brier),
            [Ranking.merge(of_class) for of_class in zip(*rankings, strict=True)],
            sum(n_sets),
            placements[0] and Ranking.merge(placements),
            max(largest),
        )

    def for_roc(self) -> list[Ranking]:
        """With sets, each case stands at its placement, and the controls are spread evenly.

        The area under that ROC curve is the share of case-control pairs in the right order.
        """
        if self.placements is None:
            return self.rankings
        places, inside, _ = self.placements
        p = np.append(0, places.repeat(2))
        events, others = np.zeros((2, len(p)))
        events[1::2], others[::2] = inside, np.diff(places, prepend=0, append=1)
        return [Ranking(p, events, others)]


@dataclass(frozen=True, eq=False, repr=False)
class Metrics:
    """Under scikit-learn's conventions.

    A ratio of 0 to 0 is 0, and its macro average skips a class that is neither observed nor
    predicted. AUC is one class against the rest, and NaN unless both are observed. The Brier score
    of more than two classes sums over them.
    """

    confusion: pd.DataFrame
    per_class: pd.DataFrame
    accuracy: float
    precision: float
    recall: float
    f1: float
    log_loss: float
    brier: float
    auc: float
    n_rows: int
    n_dropped: int
    weighted: bool
    threshold: float | None


def require_rows(count: int) -> None:
    if not count:
        raise DataError(
            "There are no rows to score. A row needs its outcome, every predictor, a weight "
            "above 0, and a prediction that the training data determine. A set needs both a case "
            "and a row that is not one."
        )


def score_values(totals: Totals) -> dict[str, Any]:
    """Each overall score, and in "by_class" an array of the `_BY_CLASS` scores of each class."""
    require_rows(totals.n_rows)
    counts, total = totals.confusion, totals.confusion.sum()
    right, observed, chosen = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    ratios = [_ratio(right, chosen), _ratio(right, observed), _ratio(2 * right, observed + chosen)]
    areas = np.array([_concordance(each) for each in totals.for_roc()])
    averaged = [1] if len(counts) == 2 else np.flatnonzero(observed + chosen)
    precision, recall, f1 = np.array(ratios)[:, averaged].mean(axis=1)
    return {
        "accuracy": recall if totals.n_sets else right.sum() / total,
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "log_loss": totals.log_loss / (totals.n_sets or total),
        "brier": totals.brier / (totals.n_sets or total),
        "auc": areas.mean(),
        "by_class": np.array([*ratios, areas.repeat(len(counts) // len(areas))]),
    }


def as_metrics(classes: Sequence[Any], counts: Array, values: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Metrics` that follow from a confusion matrix and its `score_values`."""
    if (counts == np.round(counts)).all() and counts.sum() < 2**53:
        counts = counts.astype(np.int64)
    names, by_class = label_index(classes), dict(zip(_BY_CLASS, values["by_class"], strict=True))
    return {
        "confusion": pd.DataFrame(counts, names.rename("observed"), names.rename("predicted")),
        "per_class": pd.DataFrame({"outcome": names, **by_class, "support": counts.sum(axis=1)}),
        **{name: float(values[name]) for name in OVERALL},
    }


def scored_classes(count: int) -> list[int]:
    """With two classes, the reference only mirrors the event."""
    return [1] if count == 2 else list(range(count))


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


def roc_curve(ranking: Ranking) -> tuple[Array, Array]:
    """False and true positive rates of a class against the rest. NaN if either is absent."""
    _, inside, outside = ranking
    false, true = (np.concatenate([[0], each[::-1].cumsum()]) for each in (outside, inside))
    with np.errstate(invalid="ignore"):
        return false / false[-1], true / true[-1]


def _concordance(ranking: Ranking) -> float:
    """The area under `roc_curve`: the share of pairs in the right order, a tie being half."""
    _, inside, outside = ranking
    pairs = inside.sum() * outside.sum()
    return min(inside @ (outside.cumsum() - outside / 2) / pairs, 1) if pairs else np.nan


def calibration_curve(ranking: Ranking, bins: int, row_weight: float = 1) -> pd.DataFrame:
    """Observed against predicted shares of a class, in groups of about equal weight.

    Equal probabilities stay in one group. No group weighs less than a few rows of `row_weight`,
    since it would be noise, and would put one person's risk and outcome in a report.
    """
    p, inside, outside = ranking
    weights = inside + outside
    group = ((weights.cumsum() - weights / 2) / weights.sum() * bins).astype(int)
    # A rare event's top group spans most of the range, so it is split again by probability.
    group += (bins * p).astype(int) * (group == group[-1])
    sums = np.array([np.bincount(group, each) for each in (weights, weights * p, inside)])
    starts = _starts_of_runs(sums[0], FEWEST_SHOWN * row_weight)
    total, expected, events = np.add.reduceat(sums, starts, axis=1)
    return pd.DataFrame(
        {"predicted": expected / total, "observed": events / total, "weight": total}
    )


def _starts_of_runs(weights: Array, least: float) -> list[int]:
    """Joins neighbours until each run weighs `least`. What is left over joins the last run."""
    edges, held = [0], 0.0
    for position, weight in enumerate(weights, start=1):
        held += weight
        if held >= least * (1 - 1e-9):
            edges.append(position)
            held = 0.0
    return edges[:-1] or [0]
