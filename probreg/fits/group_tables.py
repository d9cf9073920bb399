"""What every fit with group-level effects says about its groups."""

from typing import TYPE_CHECKING

import pandas as pd

from probreg.array_types import Array
from probreg.errors import DataError, names_its_keywords
from probreg.results.estimates import Estimates
from probreg.results.group_estimates import GroupEstimates
from probreg.results.quantities import groups


@names_its_keywords
class GroupTables:
    if TYPE_CHECKING:

        @property
        def _estimates(self) -> Estimates: ...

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

    def _with_group_effects(self) -> Estimates:
        if self._groups.effects is None:
            raise DataError(
                "This fit was saved without its groups' labels and effects. Predict with "
                'groups="average", or save it with save(path, group_effects=True).'
            )
        return self._estimates
