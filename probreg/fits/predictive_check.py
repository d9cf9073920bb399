"""Observed class shares beside those that the model simulates."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from probreg.data.schema import Schema
from probreg.errors import names_its_keywords
from probreg.report.models import class_names
from probreg.report.tables import checks
from probreg.report.tables.document import Document
from probreg.report.tables.printed import Printed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SETS = (
    "Each simulated set keeps its number of cases, so only a by= that varies within sets, such as "
    "the alternative, can show a fault."
)


@names_its_keywords
@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Printed):
    """`table` has the columns group (with `by`), outcome, nobs, observed, replicated, lower,
    upper and p_value.

    `replicated` is the mean share over the simulated data sets, and the limits hold `level` of
    them. `p_value` is twice the smaller tail at the observed share.
    """

    table: pd.DataFrame
    kind: str
    by: str | None
    level: float
    replicates: int
    _schema: Schema

    def plot(self, *, ax: Any = None) -> "Figure":
        """With `by` and more than two classes, there is a panel, and so an `ax`, for each class."""
        from probreg.report.plots import checks as check_plots

        return check_plots.plot_predictive(self._shown(), self.kind, self.by, self.level, ax)

    def _shown(self) -> pd.DataFrame:
        """With two classes, the reference's rows only mirror the event's."""
        table = self.table.iloc[1::2] if len(self._schema.classes) == 2 else self.table
        names = class_names(self._schema)
        return table.assign(outcome=table["outcome"].map(names)) if names else table

    def _document(self) -> Document:
        left_out = self._schema.nobs - self.table["nobs"].sum() // len(self._schema.classes)
        document = checks.predictive_document(
            self._shown(), self.kind, self.by, self.level, self.replicates, int(left_out)
        )
        return document._replace(parts=[*document.parts, _SETS]) if self._schema.sets else document
