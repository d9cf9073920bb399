"""Fitting the same model again, with fewer terms."""

from collections.abc import Collection, Mapping
from typing import Any

from probreg.data.fewer_terms import with_terms
from probreg.errors import DataError
from probreg.fits.core import FitCore
from probreg.fits.training import Training
from probreg.priors.spec import ScaledNormal
from probreg.results.counts import Counts, count_levels
from probreg.threads import blas_for


class Refittable(FitCore):
    def _with_terms(self, names: Collection[str]) -> Any:
        """The same method, rows, weights, offset, sets, groups, errors and prior."""
        rows = self._rows("A crude odds ratio")
        design = with_terms(rows.design(), names)
        with blas_for(design.schema.size):
            return self._fit_again(Training(design, rows.device))

    def _fit_again(self, training: Training) -> Any:
        """This fit's method and settings, on another design."""
        raise NotImplementedError

    def _level_counts(self) -> Counts | None:
        return None if self._training is None else count_levels(self._training.design())

    def _setting(self, name: str) -> Any:
        if name not in self._settings:
            raise DataError(
                f"A refit needs the {name}= that this fit was given, which a saved fit does not "
                "hold. Fit the model again."
            )
        return self._settings[name]

    def _prior_for(self, training: Training) -> Any:
        """The prior as it was stated, less its entries for terms that have left the model."""
        stated, schema = self._record.prior, training.schema
        is_plain = not self._schema.groups and (stated is None or stated.is_default)
        if is_plain and "prior" not in self._settings:
            return stated and ScaledNormal()
        if not isinstance(prior := self._setting("prior"), Mapping):
            return prior
        names = {*schema.terms, *(term.name for term in schema.encoder.terms)}
        names |= {grouping.factor.name for grouping in schema.groups}
        return {k: v for k, v in prior.items() if (k[1] if isinstance(k, tuple) else k) in names}
