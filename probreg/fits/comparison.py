"""Several fits side by side."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from probreg.errors import DataError, check_choice, listing, names_its_keywords, unknown_name
from probreg.fits.base import Fit
from probreg.fits.mixins.printing import Printable
from probreg.fits.pooled import PooledFit
from probreg.report.comparison_notes import differences
from probreg.report.models import plot_title
from probreg.report.slope_sd import suggestion
from probreg.report.tables.document import Document
from probreg.report.tables.summary import column_title, comparison_document
from probreg.results.description import FitSummary
from probreg.results.terms import baselines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LOO_ERRORS = (
    "Each SE is that of one LOO score. To judge whether one fit really predicts better, use the "
    "SE of the difference: the column dse of arviz_stats.compare, given each fit's loo()."
)
_OTHER_ROWS = (
    "These fits used different rows or outcomes, so they are not ranked: AIC and LOO cannot be "
    "compared. To rank them, fit each to the same complete rows."
)
_OTHER_SETS = (
    "These fits are not ranked: the AIC or LOO of a conditional likelihood can be compared only "
    "with that of another on the same rows, in the same sets."
)
_POOLED = "These fits are not ranked: a fit pooled from imputed data sets has no AIC or LOO."
_WITHIN_GROUPS = (
    "These fits have different group terms, so their odds ratios answer different questions. One "
    "within a group tends to lie further from 1 than one that ignores the groups."
)


class UnknownFit(DataError, KeyError):
    """A comparison has no fit of that name."""

    __str__ = DataError.__str__


def compare(*fits: Fit, **named_fits: Fit) -> "Comparison":
    """Odds ratios side by side. A fit passed without a name takes its method's, such as "mle".

    All are shown against the first fit's reference outcome. Fits of different formulas or
    models, such as an ordinal one and a softmax, show the AIC or LOO if they used the same rows.
    """
    named: dict[str, Fit] = {}
    for fit in fits:
        name = method = getattr(fit, "method", type(fit).__name__)
        count = 1
        while name in named or name in named_fits:
            count += 1
            name = f"{method} {count}"
        named[name] = fit
    return Comparison(named | named_fits)


@names_its_keywords
class Comparison(Printable):
    """Fits by name. Printing shows their odds ratios side by side, and says where they part."""

    def __init__(self, fits: Mapping[str, Fit]) -> None:
        _check_comparable(fits)
        self._fits = dict(fits)

    @property
    def table(self) -> pd.DataFrame:
        """Columns: method (the fit's name), outcome, term, odds_ratio, lower, upper."""
        classes, parts = self._shown_classes, {}
        for name, fit in self._fits.items():
            if fit._schema.ordinal:
                parts[name] = fit.odds_ratios()
            else:
                parts[name] = fit.odds_ratios(reference=classes[0]).sort_values(
                    "outcome", key=lambda outcomes: outcomes.map(classes.index), kind="stable"
                )
        return pd.concat(parts, names=["method"]).reset_index("method").reset_index(drop=True)

    def __getitem__(self, name: str) -> Fit:
        if name not in self._fits:
            raise UnknownFit(unknown_name("fit", name, self._fits))
        return self._fits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def __repr__(self) -> str:
        return str(self)

    def plot_coefficient(self, term: str, outcome: Any = None, *, ax: Any = None) -> "Figure":
        """One coefficient's likelihood, prior and posterior together, from the fits at hand.

        With three or more classes, `outcome` says which class to set against the reference.
        For a term in `each_cut()` it names the cut, as the tables do: "above Low", say.
        """
        from probreg.fits.coefficient_shapes import coefficient_shapes, contrasts
        from probreg.report.plots.curves import coefficient_plot

        terms = dict.fromkeys(name for fit in self._fits.values() for name in fit.terms)
        check_choice("term", term, terms)
        fits = {column_title(name, fit.method): fit for name, fit in self._fits.items()}
        heading, weights = contrasts(fits, term, outcome, self._shown_classes)
        if not (shapes := coefficient_shapes(fits, weights)):
            raise DataError(f"No fit has an interval for {term!r}. Add map() or posterior().")
        title = f"{term} ({plot_title(self._first._schema, heading)})"
        return coefficient_plot(shapes, title, ax)

    def save(self, path: str | os.PathLike[str], group_effects: bool = False) -> None:
        """Write all the fits to one file, which `probreg.load` reads.

        Groups' labels and effects are left out, unless `group_effects=True`.
        """
        from probreg.storage import archive

        records = {name: fit._record_to_save(group_effects) for name, fit in self._fits.items()}
        # Ranking the fits may add their LOO to the records.
        self.summary()
        archive.write(records, path)

    @property
    def _first(self) -> Fit:
        return next(iter(self._fits.values()))

    def _named_fits(self) -> Mapping[str, Fit]:
        return self._fits

    def _document(self, level: float, most_rows: int | None = None) -> Document:
        summaries = self._fit_summaries(level)
        scores, ranking = self._ranking()
        findings = [*self._rebasing(), *self._differences(summaries), *ranking]
        groupings = {
            frozenset(each.factor.name for each in s.schema.groups) for s in summaries.values()
        }
        findings += [_WITHIN_GROUPS] * (len(groupings) > 1)
        return comparison_document(summaries, findings, scores, most_rows)

    def _rebasing(self) -> list[str]:
        reference = self._shown_classes[0]
        return [
            f"{column_title(name, fit.method)} was fitted with {fit.classes[0]} as the reference "
            f"outcome, and is shown against {reference} like the first fit. Any prior or note of "
            "its own is in terms of its own reference."
            for name, fit in self._fits.items()
            if fit.classes[0] != reference and not fit._schema.ordinal
        ]

    def _differences(self, summaries: Mapping[str, FitSummary]) -> list[str]:
        if len(self) > 1 and self._same_rows() and self._same_model():
            fits = self._fits.values()
            priors = [fit._record.prior for fit in fits if fit._record.prior]
            found = differences(list(summaries.values()), _aliased(fits))
            return found + suggestion(priors, self._first._schema)
        return []

    def _same_rows(self) -> bool:
        return len(self) == 1 or len(set(map(_rows, self._fits.values()))) == 1

    def _same_model(self) -> bool:
        return len(self) == 1 or len(set(map(_model, self._fits.values()))) == 1

    def _ranking(self) -> tuple[dict[str, dict[str, str]], list[str]]:
        """Each criterion's value for each fit that has it, and what they say."""
        if any(isinstance(fit, PooledFit) for fit in self._fits.values()):
            return {}, [_POOLED] * (not self._same_model())
        if not self._same_rows():
            has_sets = any(fit._schema.sets for fit in self._fits.values())
            return {}, [_OTHER_SETS if has_sets else _OTHER_ROWS]
        if self._same_model():
            return {}, []
        fits: Mapping[str, Any] = self._fits
        aic = {n: fit.aic for n, fit in fits.items() if getattr(fit, "_has_likelihood", False)}
        posteriors = {n: _loo(n, fit) for n, fit in fits.items() if fit.method == "posterior"}
        loo = {name: score for name, (score, _) in posteriors.items() if score}
        scores = {
            "AIC": {name: f"{value:,.1f}" for name, value in aic.items()},
            "LOO elpd (SE)": {name: f"{elpd:,.1f} ({se:,.1f})" for name, (elpd, se) in loo.items()},
        }
        verdicts = [
            self._verdict("the lowest AIC", aic, close=2),
            self._verdict("the highest LOO elpd", {n: -e for n, (e, _) in loo.items()}, close=4),
            _LOO_ERRORS * (len({_model(self[name]) for name in loo}) > 1),
            *(caution for _, caution in posteriors.values()),
        ]
        return {k: v for k, v in scores.items() if v}, [each for each in verdicts if each]

    def _verdict(self, best: str, losses: Mapping[str, float], close: float) -> str | None:
        if len({_model(self[name]) for name in losses}) < 2:
            return None
        first, second, *_ = sorted(losses, key=losses.__getitem__)
        lead = losses[second] - losses[first]
        errors = {name: _aic_error(self[name]) for name in losses}
        for rival in losses:
            # The estimate of an error can be half its size, as on the toenail trial.
            error = 2 * abs(errors[first] - errors[rival])
            is_other_model = _model(self[rival]) != _model(self[first])
            if is_other_model and error > max(1, losses[rival] - losses[first]):
                return (
                    "These fits are not ranked: the error of their integrals over the groups, "
                    f"perhaps {error:,.1f} in the AIC, is more than the lead. Compare their "
                    "posteriors by LOO."
                )
        doubt = ", which is too little to choose by" * (lead < close)
        return f"On the same rows, {first} has {best}, by {lead:,.1f} from {second}{doubt}."


def _rows(fit: Fit) -> tuple[str, bool]:
    """What its likelihood is of. The fingerprint covers the rows, their outcomes and their sets."""
    return fit._fingerprints()[0], fit._schema.trials is None


def _model(fit: Fit) -> tuple[Any, ...]:
    """Names are not enough: every array's first column is x0."""
    schema = fit._schema
    terms = schema.family, schema.terms, tuple(schema.own_columns)
    groups = frozenset(each.factor for each in schema.groups)
    return *terms, groups, schema.offset, schema.sampling_weights, fit._fingerprints()[1]


def _aic_error(fit: Fit) -> float:
    """From an inexact integral over its groups. Two fits' errors often cancel."""
    integration = fit._record.integration
    return 2 * (integration.loglik_error or 0) if integration else 0.0


def _aliased(fits: Iterable[Fit]) -> list[str]:
    mle = next((fit for fit in fits if fit.method == "mle"), None)
    return [mle.terms[term] for term in mle._parameters.basis.aliased] if mle else []


def _loo(name: str, fit: Any) -> tuple[tuple[float, float] | None, str | None]:
    """The elpd and its error if the fit can give them, and any caution."""
    if fit._training is None and not fit._knows_loo:
        return None, f"{name} was saved without its LOO. Open it with probreg.load(path, data=...)."
    try:
        elpd, se, problem = fit._loo_summary()
    except DataError as error:
        return None, f"{name} has no LOO. {error}"
    return (elpd, se), problem and f"{name}: {problem}"


def _check_comparable(fits: Mapping[str, Fit]) -> None:
    if not fits:
        raise DataError("There is nothing to compare. Pass fits, as in compare(a=fit, b=other).")
    for fit in fits.values():
        if not isinstance(fit, Fit):
            raise DataError(
                f"compare() takes fits, such as model.mle(), each as an argument of its own, not "
                f"a {type(fit).__name__}."
            )
    (first_name, first), *_ = fits.items()
    orders = {tuple(fit.classes): name for name, fit in fits.items() if fit._schema.ordinal}
    if len(orders) > 1:
        (one, name), (two, other), *_ = orders.items()
        raise DataError(
            f"The fit {name!r} has the order {listing(one)} and {other!r} has {listing(two)}, so "
            "their odds ratios do not line up. Give both the same order, or print each by itself."
        )
    seen: dict[str, tuple[str, Any]] = {}
    for name, fit in fits.items():
        if set(fit.classes) != set(first.classes):
            raise DataError(
                f"The fit {first_name!r} has the classes {listing(first.classes)} and {name!r} has "
                f"{listing(fit.classes)}, so their odds ratios do not line up. Give both the same "
                "outcome labels, or print each by itself."
            )
        for factor, level in baselines(fit._schema).items():
            other, expected = seen.setdefault(factor, (name, level))
            if level != expected:
                raise DataError(
                    f"The baseline of {factor} is {expected!r} in the fit {other!r} and {level!r} "
                    f"in {name!r}, so one row would hold different comparisons. Give both the "
                    "same baseline, with C(column, contr.treatment(base=...))."
                )
