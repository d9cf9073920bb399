"""How well a fit would score on new rows, judged from its training rows alone."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.column import Column
from probreg.data.frames.source import in_memory
from probreg.data.input_rows import InputRows
from probreg.data.resampling import Resampler, outermost_factor, psu_labels, read_groups
from probreg.errors import DataError, check_count, names_its_keywords, warn
from probreg.fits.resampled_fits import ResampledFits
from probreg.fits.scores import Origin, Scores, check_threshold, score
from probreg.fits.training import Training
from probreg.report.tables.checks import optimism_document
from probreg.report.tables.document import Document
from probreg.results.checks import risk_scores
from probreg.results.checks.evaluation import OVERALL, Totals, as_metrics, score_values
from probreg.results.checks.predictive import generator
from probreg.threads import blas_for

_FOLDS = 10
_UNSCORED = (
    "some rows had no prediction, and were not scored: they have a level that the refit never "
    "saw, or depend on a term that it could not estimate"
)


@dataclass(frozen=True, eq=False, repr=False)
class CorrectedScores(Scores):
    """Scores less their optimism: how much better a refit does on its own sample than on the data.

    `optimism` has the columns score, apparent, optimism and corrected. `apparent` has the scores
    on the training rows. `confusion` is corrected too, and the AUC's interval moves with the AUC.
    There are no corrected curves: for those, use folds.
    """

    apparent: Scores
    optimism: pd.DataFrame

    @property
    def _calibration(self) -> dict[str, float]:  # type: ignore[override]
        corrected = self.optimism.set_index("score")["corrected"]
        return {name: float(corrected.get(name, np.nan)) for name in self.apparent._calibration}

    @property
    def _curves(self) -> Totals:
        raise DataError(
            "The bootstrap corrects scores, not curves. For curves out of sample, use "
            "cross_validate(folds=10). Those of the training rows are in .apparent."
        )

    def _document(self) -> Document:
        about, *notes = self._origin.notes
        return optimism_document(self.optimism, about, notes)


@names_its_keywords
class CrossValidates:
    """For a fit that has `_predictor(groups)` and `_fit_again(training)`."""

    def cross_validate(
        self,
        folds: int = _FOLDS,
        by: Any = None,
        bootstrap: int | None = None,
        seed: int | None = None,
        *,
        threshold: float | None = None,
    ) -> Scores:
        """The scores of `evaluate()`, with each row predicted by a refit that never saw it.

        With `bootstrap=200`, they are instead the training scores less their optimism in that
        many resamples. Each refit repeats this fit's method and prior, and learns the levels, a
        spline's knots and a prior's scale again.

        `by`, a column's name or an array, keeps whole groups together. By default those are the
        model's sets, clusters, PSUs or outermost grouping factor. A held-out group is predicted by
        averaging over the population of groups. Refits that go wrong are counted in one warning.
        """
        fit: Any = self
        check_count("folds", folds, least=2)
        check_threshold(threshold, fit._schema)
        if bootstrap is not None:
            check_count("bootstrap", bootstrap)
            if folds != _FOLDS:
                raise DataError("folds= and bootstrap= are two methods. Pass one of them.")
        rng, design = generator(seed), fit._rows("cross_validate()").design()
        rows = in_memory(design.fitted, "cross_validate()", "Use evaluate() on rows kept aside.")
        if fit._schema.rest:
            raise DataError("Cross-validate the one_vs_rest() fits together, not one class's.")
        groups = _groups(fit, by, design, rows)
        sampler = Resampler.of(fit._schema, rows, groups)
        averaged = "any" if bootstrap is None else "average"
        refits = ResampledFits(fit, sampler, averaged, threshold)
        run = _Run(fit, sampler, refits, groups, threshold)
        with blas_for(fit._schema.size):
            if bootstrap is not None:
                return run.by_bootstrap(sampler.samples(bootstrap, rng), bootstrap)
            if folds > sampler.total and folds != _FOLDS:
                raise DataError(
                    f"There are only {sampler.total:,} {run.units} to share among {folds:,} folds. "
                    f"Pass folds={sampler.total} to hold out one at a time."
                )
            folds = min(folds, sampler.total)
            return run.by_folds(sampler.folds(folds, rng), folds)

    def _fit_to_predict(self: Any, training: Training) -> Any:
        """A refit of which only the predictions matter."""
        return self._fit_again(training)


def _groups(fit: Any, by: Any, design: Design, rows: InputRows) -> Column | None:
    if by is None and rows.survey is not None:
        return psu_labels(rows)
    if by is None and fit._is_clustered:
        by = fit._record.sandwich.column or fit._settings.get("cluster")
        if by is None:
            raise DataError("This fit's rows are not independent. Pass their clusters as by=.")
    if by is not None:
        return read_groups(by, design.schema, design.inputs.collect(lambda each: each)[0], rows)
    return outermost_factor(design.schema, rows) if design.schema.groups else None


@dataclass(frozen=True)
class _Run:
    fit: Any
    sampler: Resampler
    refits: ResampledFits
    groups: Column | None
    threshold: float | None

    @property
    def units(self) -> str:
        if self.groups is not None:
            return f"groups of {self.groups.name!r}"
        return "sets" if self.fit._schema.sets else "rows"

    def by_folds(self, folds: Iterable[Array], count: int) -> Scores:
        schema, rows = self.fit._schema, self.sampler.rows
        parts, is_missed = [], np.zeros(len(rows), dtype=bool)
        for held_out in folds:
            totals, missed = None, self.sampler.weighted(held_out)[0]
            if scorer := self.refits.scorer(self.sampler.copies - held_out):
                totals, missed = scorer(held_out)
                self.refits.problems[_UNSCORED] += bool(len(missed))
            parts += [totals] if totals else []
            is_missed[missed] = True
        # A row of trials is fitted as two, and counted as one.
        lost = len(np.unique(rows.positions[is_missed])) if schema.trials else int(is_missed.sum())
        problems = self._problems(count, "folds", bool(parts))
        about = f"Cross-validated in {count:,} folds of {self.units}."
        if schema.groups:
            about += " A group that a refit never saw is predicted by averaging over groups."
        totals = Totals.merge(parts)
        return Scores(
            **as_metrics(schema.classes, totals.confusion, score_values(totals)),
            n_rows=schema.n_rows - lost,
            n_dropped=self._apparent().n_dropped + lost if schema.sets else schema.n_dropped + lost,
            weighted=schema.sampling_weights is not None,
            threshold=self.threshold,
            _totals=totals,
            _schema=schema,
            _origin=Origin("held-out", self.groups is not None, (about, *problems)),
        )

    def by_bootstrap(self, samples: Iterable[Array], count: int) -> CorrectedScores:
        """Efron's (1983) optimism, as in Harrell, Lee and Mark (1996)."""
        apparent, gaps = self._apparent(), []
        for sample in samples:
            if scorer := self.refits.scorer(sample):
                (own, _), (whole, missed) = scorer(sample), scorer(self.sampler.copies)
                self.refits.problems[_UNSCORED] += bool(len(missed))
                if own and whole:
                    on_sample, on_data = _values(own), _values(whole)
                    gaps.append({name: on_sample[name] - on_data[name] for name in on_data})
        values, schema = _values(apparent._totals), self.fit._schema
        names = [*OVERALL, *(name for name in apparent._calibration if np.isfinite(values[name]))]
        for gap in gaps:
            if undefined := " and ".join(name for name in names if np.isnan(gap[name])):
                self.refits.problems[f"{undefined} had no value, and came from the rest"] += 1
        problems = self._problems(count, "samples", bool(gaps))
        optimism = {name: _mean_of_known([gap[name] for gap in gaps]) for name in values}
        corrected = {name: values[name] - optimism[name] for name in values}
        columns = {"apparent": values, "optimism": optimism, "corrected": corrected}
        table = {key: [float(each[name]) for name in names] for key, each in columns.items()}
        about = (
            f"Scores on {apparent.n_rows:,} training rows ({apparent.n_dropped:,} dropped), "
            f"corrected for optimism in {count:,} bootstrap samples of {self.units}."
            + " Predictions average over groups." * bool(schema.groups)
            + (f" The threshold is {self.threshold:g}." if self.threshold is not None else "")
        )
        observed = apparent._totals.confusion.sum(axis=1, keepdims=True)
        metrics = as_metrics(schema.classes, corrected["confusion"] * observed, corrected)
        metrics["per_class"]["support"] = apparent.per_class["support"]
        metrics["_origin"] = Origin("training", self.groups is not None, (about, *problems))
        uncorrected = {field.name: getattr(apparent, field.name) for field in fields(apparent)}
        optimisms = pd.DataFrame({"score": names} | table)
        return CorrectedScores(**uncorrected | metrics, apparent=apparent, optimism=optimisms)

    def _apparent(self) -> Scores:
        return score(self.fit, None, self.threshold)

    def _problems(self, count: int, what: str, has_scores: bool) -> list[str]:
        """As sentences, which are also given in one warning."""
        problems = self.refits.problems.items()
        notes = [f"In {n:,} of {count:,} {what}, {words}." for words, n in problems if n]
        if not has_scores:
            raise DataError(" ".join(["cross_validate() could score no row.", *notes]))
        if notes:
            warn(" ".join(notes))
        return notes


def _values(totals: Totals) -> dict[str, Any]:
    """All that is corrected. The confusion matrix is as shares of each observed class."""
    with np.errstate(invalid="ignore"):
        shares = totals.confusion / totals.confusion.sum(axis=1, keepdims=True)
    return score_values(totals) | risk_scores.calibration(totals) | {"confusion": shares}


def _mean_of_known(values: list[Any]) -> Any:
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)
