"""One fit from those of several imputed data sets."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.schema import Schema
from probreg.errors import DataError, check_choice, checks_keywords, warn
from probreg.fits import pooled_notes, pooled_rows
from probreg.fits.base import Fit
from probreg.fits.diagnosis import Diagnosis
from probreg.fits.pooled_gaps import Gaps
from probreg.results.checks.evaluation import predicted
from probreg.results.counts import Counts
from probreg.results.description import Check, Description, GroupSummary, Note
from probreg.results.pooling import answers, likeness
from probreg.results.pooling.hypotheses import pooled_covariance, pooled_term_tests, pooled_test
from probreg.results.pooling.seam import Imputations
from probreg.results.quantities import functions, groups
from probreg.results.quantities.hypotheses import read_equations
from probreg.results.record import PooledRecord
from probreg.results.terms import ratio_terms


class NotPooled(DataError, AttributeError):
    """Only each data set's own fit has this."""


def _refuse(what: str) -> NoReturn:
    raise NotPooled(
        f"{what} belongs to one data set, so a pooled fit does not have it. Ask each data set's "
        "own fit, in .fits."
    )


@checks_keywords
def pool(fits: Iterable[Fit]) -> "PooledFit":
    """One fit from those of the same model to several imputed data sets.

    Point fits combine by Rubin's rules, and posteriors stack their draws.
    """
    listed: list[Any] = list(fits) if isinstance(fits, Iterable) else [fits]
    for fit in listed:
        if not isinstance(fit, Fit) or isinstance(fit, PooledFit):
            raise DataError(
                "pool() takes a list with a fit for each imputed data set, such as model.mle(), "
                f"not a {type(fit).__name__}."
            )
        if fit.method == "gradient_descent" or not fit._with_intervals().uncertainty.has_intervals:
            raise DataError(
                "pool() needs standard errors or draws. Use mle(), firth(), map() or posterior(), "
                "on a model small enough for intervals."
            )
    if len(listed) < 2:
        raise DataError(f"pool() needs the fits of two or more data sets, not {len(listed)}.")
    likeness.check_one_model([fit._record for fit in listed])
    return PooledFit(listed[0]._record, None, tuple(listed))


@dataclass(frozen=True, eq=False, repr=False)
class PooledFit(Gaps, Fit):
    """Each answer is worked out in every data set, from its own fit and rows, and then pooled.

    `fits` has each data set's. For point fits, `coefficients()` adds the columns df and
    missing_information. A posterior's r_hat and effective draws are the worst of any data set.
    """

    fits: tuple[Fit, ...]

    @property
    def method(self) -> str:  # type: ignore[override]
        """That of each data set's fit."""
        return self._record.method

    def odds_ratios(
        self,
        level: float = 0.95,
        interval: str | None = None,
        per: Any = None,
        reference: Any = None,
    ) -> pd.DataFrame:
        """Columns: outcome, term, odds_ratio, lower, upper. See `Fit.odds_ratios`."""
        has_ratio = np.isin(self.terms, list(ratio_terms([self._schema])))
        self._before_showing(has_ratio[self._parameters.columns])
        return super().odds_ratios(level, interval, per, reference)

    def coefficients(self, level: float = 0.95, interval: str | None = None) -> pd.DataFrame:
        """See `Fit.coefficients`. `missing_information` is the share that imputation costs."""
        self._before_showing(~self._parameters.is_cutpoint)
        return super().coefficients(level, interval)

    def cutpoints(self, level: float = 0.95) -> pd.DataFrame:
        """Columns: between, estimate, std_error, lower, upper."""
        self._before_showing(self._parameters.is_cutpoint)
        return super().cutpoints(level)

    def covariance(self) -> pd.DataFrame:
        """Within and between the data sets, indexed both ways by (outcome, term)."""
        self._require_alike(~self._parameters.is_cutpoint)
        return pooled_covariance(self._pool)

    def estimate(self, f: Any, level: float = 0.95) -> pd.DataFrame:
        """Any function of the coefficients, pooled as itself. See `Fit.estimate`."""
        self._require_alike(functions.used_by(self._pool.each[0], f))
        return super().estimate(f, level)

    def test(self, hypotheses: str | Sequence[str]) -> pd.DataFrame:
        """As `Fit.test`. For point fits the statistic is D1, which is an F."""
        labels, equations = read_equations(self._parameters, hypotheses)
        self._require_alike(equations[:, :-1].any(axis=0))
        return pooled_test(self._pool, labels, equations)

    def test_terms(self) -> pd.DataFrame:
        """Tests each formula term by D1, without the interactions that contain it.

        Columns: term, df, statistic, p_value, test. The statistic is an F.
        """
        if self._pool.are_draws:
            raise DataError("test_terms() is for point fits. For a posterior, use test().")
        if note := self._unlike_note(self._parameters.columns >= self._schema.encoder.intercept):
            warn(note)
        return pooled_term_tests(self._pool, self._unlike)

    def group_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Columns: group, level, outcome, term, estimate, std_error, lower, upper."""
        self._require_alike_groups()
        pool = replace(self._pool, each=[fit._with_group_effects() for fit in self.fits])
        return answers.pooled_table(pool, lambda own, _: groups.group_effect_table(own, level))

    def slope_sd(self, level: float = 0.95) -> pd.DataFrame:
        """The slopes' common sd under `ScaledNormal(sd="learn")`. Columns: sd, lower, upper."""
        learned = [fit._record.prior and fit._record.prior.learned for fit in self.fits]
        if not all(learned):
            raise DataError('These fits have no sd to learn. Use prior=ScaledNormal(sd="learn").')
        return answers.pooled_slope_sd(self._pool, learned, level)

    def diagnose(self) -> Diagnosis:
        """Each check is made within each data set, and has the worst verdict of any."""
        checks = list(pooled_notes.merged_checks(self.fits))
        if same := pooled_notes.same_data(self.fits):
            checks.append(same)
        elif (missing := self._usual.get("missing_information")) is not None:
            checks.append(pooled_notes.enough_imputations(len(self.fits), missing[~self._unlike]))
        return Diagnosis((*checks, *(Check("Pooling", "Warning", n) for n in self._own_notes())))

    def __repr__(self) -> str:
        return super().__repr__().replace(" fit of", f" fit, pooled from {len(self.fits)}, of", 1)

    # What only one data set has. Whatever asks for one set of estimates or rows is refused.

    def __getattr__(self, name: str) -> Any:
        if name == "_estimates":
            _refuse("That question")
        if not name.startswith("_") and name != "fits" and hasattr(type(self.fits[0]), name):
            _refuse(name)
        raise AttributeError(f"'PooledFit' object has no attribute {name!r}")

    @property
    def loglik(self) -> float:
        """A pooled fit has none, and so no AIC or BIC."""
        _refuse("loglik")

    @property
    def _estimates(self) -> NoReturn:
        _refuse("That question")

    def _rows(self, what: str) -> NoReturn:
        _refuse(what)

    def _model_based(self, what: str) -> NoReturn:
        _refuse(what)

    def _dispersion(self) -> None:
        return None

    # The seams through which `Fit` asks its questions.

    @cached_property
    def _pool(self) -> Imputations:
        each = [fit._with_intervals() for fit in self.fits]
        schema, first = self._schema, each[0]
        count = schema.n_rows if schema.sampling_weights else schema.nobs - schema.n_sets
        count -= first.parameters.identified.sum()
        count -= first.groups.scales.size if first.groups else 0
        of_design = [df for own in each if (df := getattr(own.uncertainty, "df", None))]
        return Imputations(each, float(min(of_design, default=max(count, 1))))

    @cached_property
    def _schema(self) -> Schema:
        """The outcome too may have been imputed."""
        weights = np.mean([fit._schema.class_weights for fit in self.fits], axis=0)
        return replace(self._record.schema, class_weights=tuple(weights.tolist()))

    def _table(self, question: Callable[[Any, Any], pd.DataFrame]) -> pd.DataFrame:
        return answers.pooled_table(self._pool, lambda own, i: question(own, self.fits[i]._design))

    _table_of_coefficients = _table

    def _curves(self, what: str, variable: str, curves: Callable[..., Any], estimates: Any) -> Any:
        return pooled_rows.pooled_curves(self._pool, self.fits, what, variable, curves)

    def _observed_shares(self, curves: Any, observed: bool | None) -> list[Any]:
        return _refuse("observed=True") if observed else []

    def _columns(self, level: float, interval: str | None, rebase: Any) -> dict[str, Array]:
        if interval is not None and (interval != "wald" or self.method not in ("mle", "firth")):
            raise DataError(
                f"interval={interval!r} is not available: a pooled fit has one kind of interval. "
                "Leave the keyword out."
            )
        columns = answers.pooled_coefficients(self._pool, level, rebase)
        if self.method == "map":
            del columns["p_value"]
        if runs := [fit._record.run for fit in self.fits if fit._record.run]:
            for name, worst in (("r_hat", np.max), ("ess_bulk", np.min), ("ess_tail", np.min)):
                columns[name] = worst([getattr(run, name) for run in runs], axis=0)  # type: ignore[operator]
        return {name: np.where(self._unlike, np.nan, each) for name, each in columns.items()}

    def _predicting(self, groups: str, compute: Callable[..., Any], *settings: Any) -> Any:
        check_choice("groups", groups, ("known", "any", "average"))
        if self._schema.sets and compute is predicted:
            _refuse("evaluate() with sets=")
        pool = self._pool
        if self._schema.groups and groups != "average":
            pool = replace(pool, each=[fit._with_group_effects() for fit in self.fits])
        return partial(pooled_rows.predict, pool, groups, compute, settings)

    def _for_rows(self, compute: Callable[[Any], Any], data: Any, **beside: Any) -> Any:
        if data is None and all(each is None for each in beside.values()):
            return compute(pooled_rows.training_rows(self.fits))
        return super()._for_rows(compute, data, **beside)

    @property
    def _groups(self) -> Any:
        return self.fits[0]._groups

    def _scale_summary(self, level: float) -> Array:
        self._require_alike_groups()
        values = self._scales(level)
        if np.isnan(values).any():
            answers.warn_unpooled(self._pool, self._open_scales(values))
        return values

    def _scales(self, level: float) -> Array:
        def question(own: Any, _: int) -> Array:
            return groups.scale_summary(own, own.groups, level)

        return answers.pooled_array(self._pool, question)

    def _open_scales(self, values: Array) -> list[str]:
        scales = self._groups.scales
        names = [f"the sd of {term!r} by {group!r}" for group, term in scales.names]
        names += [f"a correlation by {scales.names[first][0]!r}" for first in scales.pairs[0]]
        return [name for name, value in zip(names, values[0], strict=True) if np.isnan(value)]

    def _group_summary(self, level: float, interval: str | None) -> tuple[Any, list[Note]]:
        if not self._schema.groups:
            return None, []
        scales, values = self._groups.scales, self._scales(level)
        notes = [answers.unpooled_note(names)] if (names := self._open_scales(values)) else []
        if note := self._unlike_groups:
            values, notes = np.nan * values, [note]
        tables = groups.sd_table(scales, values), groups.correlation_table(scales, values)
        return GroupSummary(*tables, interval), notes

    def _describe(self) -> Description:
        described = pooled_notes.describe(self.fits, self._usual.get("missing_information"))
        return replace(described, notes=(*described.notes, *self._own_notes()))

    def _prior_alone(self) -> list[Note]:
        return []

    @property
    def _can_test_terms(self) -> bool:
        return self.method in ("mle", "firth")

    def _with_terms(self, names: Collection[str]) -> "PooledFit":
        smaller = tuple(fit._with_terms(names) for fit in self.fits)
        return PooledFit(smaller[0]._record, None, smaller)

    def _level_counts(self) -> Counts | None:
        """Averaged over the data sets."""
        own = [counts for fit in self.fits if (counts := fit._level_counts())]
        if len(own) < len(self.fits):
            return None
        shared = [name for name in own[0].by_factor if all(name in c.by_factor for c in own)]
        means = {name: np.mean([c.by_factor[name] for c in own], axis=0) for name in shared}
        return own[0]._replace(total=np.mean([c.total for c in own], axis=0), by_factor=means)

    def _fingerprints(self) -> tuple[str, str]:
        own = zip(*(fit._fingerprints() for fit in self.fits), strict=True)
        rows, values = (hashlib.sha256("".join(each).encode()).hexdigest() for each in own)
        return rows, values

    def _record_to_save(self, group_effects: bool = False) -> PooledRecord:
        records: Any = (fit._record_to_save(group_effects) for fit in self.fits)
        return PooledRecord(tuple(records))
