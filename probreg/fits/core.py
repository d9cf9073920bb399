"""What every fit holds, what each method supplies, and the steps that the mixins share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, ClassVar

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.schema import Schema
from probreg.errors import DataError, listing, names_its_keywords
from probreg.fits.data_access import HasData
from probreg.fits.training import Training
from probreg.predictors.parameters import Parameters
from probreg.priors.gaussian import GaussianPrior
from probreg.results.checks.dispersion import Dispersion, dispersion
from probreg.results.description import Description, Note
from probreg.results.estimates import Estimates
from probreg.results.group_estimates import GroupEstimates
from probreg.results.quantities.coefficients import coefficients
from probreg.results.record import FitRecord


@dataclass(frozen=True, eq=False, repr=False)
class FitCore(HasData):
    """`_settings` has what the user passed that the record does not keep, so a file has none."""

    _record: FitRecord
    _training: Training | None
    _settings: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    method: ClassVar[str]

    def __init_subclass__(cls) -> None:
        """So that no mixin or kind of fit can forget it."""
        names_its_keywords(cls)

    # What each method supplies.

    def _describe(self) -> Description:
        raise NotImplementedError

    def _with_intervals(self) -> Estimates:
        return self._estimates

    def _columns(
        self, level: float, interval: str | None, rebase: Array | None
    ) -> dict[str, Array]:
        """The columns of the tables, with a value for each coefficient."""
        if interval is not None:
            raise DataError(
                f"interval={interval!r} is for maximum likelihood. "
                "This fit has one kind of interval: leave the keyword out."
            )
        columns = coefficients(self._tabulated(), level, rebase)
        columns.pop("p_value", None)
        return columns

    def _tabulated(self) -> Estimates:
        return self._with_intervals()

    def _printed_columns(self, level: float, rebase: Array | None) -> dict[str, Array]:
        return self._columns(level, None, rebase)

    # Shared steps.

    @property
    def _estimates(self) -> Estimates:
        return self._record.estimates

    @property
    def _parameters(self) -> Parameters:
        return self._record.estimates.parameters

    @property
    def _schema(self) -> Schema:
        return self._record.schema

    @property
    def _is_clustered(self) -> bool:  # type: ignore[override]
        """Whether its errors take the rows to come in clusters, or in a survey's PSUs."""
        return self._record.sandwich is not None and self._record.sandwich.kind != "robust"

    @property
    def _prior(self) -> GaussianPrior:
        assert self._record.prior is not None
        return self._record.prior

    @property
    def _groups(self) -> GroupEstimates:
        if self._estimates.groups is None:
            raise DataError("This model has no groups. Add a term such as (1 | g) to its formula.")
        return self._estimates.groups

    def _with_group_effects(self) -> Estimates:
        if self._groups.effects is None:
            reopen = ", open it with probreg.load(path, data=...)" * (self.method != "posterior")
            raise DataError(
                "This fit was saved without its groups' labels and effects. Predict with "
                f'groups="average"{reopen}, or save it with save(path, group_effects=True).'
            )
        return self._estimates

    def _finding(self, key: str, work_out: Callable[[], Any]) -> Any:
        if key not in self._record.findings:
            self._record.findings[key] = work_out()
        return self._record.findings[key]

    def _fingerprints(self) -> tuple[str, str]:
        """Of which rows were fitted, and of their values."""
        return (
            self._finding("rows_fingerprint", lambda: self._design().rows_fingerprint),
            self._finding("data_fingerprint", lambda: self._design().fingerprint),
        )

    def _dispersion(self) -> Dispersion | None:
        """Of counts of trials. With sampling weights or groups, χ² has no known distribution."""
        rows, schema = self._training, self._schema
        if rows is None or not schema.trials or schema.sampling_weights or schema.groups:
            return self._record.findings.get("dispersion")
        return self._finding("dispersion", lambda: dispersion(rows.likelihood(), rows.design()))

    def _design(self, what: str = "Comparing fits") -> Design:
        return self._rows(what).design()

    def _prior_alone(self) -> list[Note]:
        """A note on the terms that are constant within sets, of which the data say nothing."""
        if not self._schema.sets or self._record.prior is None:
            return []
        names = self._finding(
            "constant_in_sets",
            lambda: listing(compress(self._schema.terms, self._design().moments.constant)),
        )
        note = f"Constant within every set, and so known only from the prior: {names}."
        return [Note(note)] if names else []
