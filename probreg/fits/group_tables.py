"""What every fit with group-level effects says about its groups."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.errors import DataError, names_its_keywords
from probreg.results.estimates import Estimates
from probreg.results.group_estimates import GroupEstimates
from probreg.results.quantities import groups


@names_its_keywords
class GroupTables:
    if TYPE_CHECKING:
        method: ClassVar[str]

        @property
        def _estimates(self) -> Estimates: ...

        def _with_intervals(self) -> Estimates: ...

    def group_sds(self, level: float = 0.95) -> pd.DataFrame:
        """How much each term varies between groups, in log-odds.

        Columns: group, term, sd, lower, upper. The MLE's limits come from the profile likelihood,
        and a posterior's sd is its median.
        """
        return groups.sd_table(self._groups.scales, self._scale_summary(level))

    def group_correlations(self, level: float = 0.95) -> pd.DataFrame:
        """Columns: group, first, second, correlation, lower, upper."""
        return groups.correlation_table(self._groups.scales, self._scale_summary(level))

    def group_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Each group's departure from the coefficients, in log-odds.

        Columns: group, level, outcome, term, estimate, std_error, lower, upper.
        """
        return groups.group_effect_table(self._with_group_effects(), level)

    @property
    def _groups(self) -> GroupEstimates:
        if self._estimates.groups is None:
            raise DataError("This model has no groups. Add a term such as (1 | g) to its formula.")
        return self._estimates.groups

    def _scale_summary(self, level: float) -> Array:
        return groups.scale_summary(self._groups, level)

    def _shared(self, group_effects: bool) -> Estimates:
        """What a file or a report may hold."""
        if not isinstance(group_effects, bool | np.bool_):
            raise DataError(f"group_effects must be True or False, not {group_effects!r}.")
        if group_effects and self._estimates.groups:
            return self._with_group_effects()
        return self._with_intervals().without_group_effects()

    def _with_group_effects(self) -> Estimates:
        if self._groups.effects is None:
            reopen = ", open it with probreg.load(path, data=...)" * (self.method != "posterior")
            raise DataError(
                "This fit was saved without its groups' labels and effects. Predict with "
                f'groups="average"{reopen}, or save it with save(path, group_effects=True).'
            )
        return self._estimates
