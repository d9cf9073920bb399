"""What every fit with group-level effects says about its groups."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from probreg.array_types import Array
from probreg.errors import check_choice, check_flag
from probreg.fits.core import FitCore
from probreg.report.group_notes import NO_LIMITS, group_notes
from probreg.results.description import GroupSummary, Note
from probreg.results.estimates import Estimates
from probreg.results.quantities import groups

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class GroupTables(FitCore):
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

    def plot_groups(
        self,
        group: str | None = None,
        term: str | None = None,
        level: float = 0.95,
        *,
        ax: Any = None,
    ) -> "Figure":
        """A caterpillar plot of `group_effects()`, with a panel for each factor, term and outcome.

        `group` and `term` choose among them, and `ax` has an Axes for each. Up to 60 groups are
        named, and more are shown by rank.
        """
        from probreg.report.plots.groups import caterpillar

        table = self.group_effects(level)
        for column, chosen in (("group", group), ("term", term)):
            if chosen is not None:
                check_choice(column, chosen, table[column].unique().tolist())
                table = table[table[column] == chosen]
        return caterpillar(table, self._record.schema, level, ax)

    def _scale_summary(self, level: float) -> Array:
        return groups.scale_summary(self._estimates, self._groups, level)

    def _printed_scales(self, level: float, interval: str | None) -> tuple[Array, str | None]:
        """With the kind of their limits, if they have any. `interval` is the coefficients' kind."""
        return self._scale_summary(level), interval

    def _group_summary(
        self, level: float, interval: str | None
    ) -> tuple[GroupSummary | None, list[Note]]:
        """What a summary shows of the groups, and its notes on them."""
        if self._estimates.groups is None:
            return None, []
        scales, (values, kind) = self._groups.scales, self._printed_scales(level, interval)
        tables = groups.sd_table(scales, values), groups.correlation_table(scales, values)
        notes = [*group_notes(self._record), *[NO_LIMITS] * (kind is None)]
        return GroupSummary(*tables, kind), notes

    def _shared(self, group_effects: bool) -> Estimates:
        """What a file may hold."""
        check_flag("group_effects", group_effects)
        if group_effects and self._estimates.groups:
            return self._with_group_effects()
        return self._with_intervals().without_group_effects()
