"""Questions that the user frames, which every fit answers in the same way."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from probreg.fits.core import FitCore
from probreg.results.estimates import Estimates
from probreg.results.quantities import contrasts, curves, functions, risks
from probreg.results.quantities.hypotheses import covariance, wald_test

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Questions(FitCore):
    def _table(self, question: Callable[[Estimates, Any], pd.DataFrame]) -> pd.DataFrame:
        """`question(estimates, design)`, where `design(what)` gives the training rows."""
        return question(self._with_intervals(), self._design)

    def _table_of_coefficients(self, question: Callable[..., pd.DataFrame]) -> pd.DataFrame:
        return question(self._tabulated(), self._design)

    def _curves(self, what: str, variable: str, curves: Callable[..., Any], estimates: Any) -> Any:
        """`curves(estimates(), design, bounds)` along a variable."""
        return curves(estimates(), self._design(what), None)

    def covariance(self) -> pd.DataFrame:
        """The covariance of `coefficients()`, indexed both ways by (outcome, term).

        A coefficient with no standard error has NaN in its row and column.
        """
        return covariance(self._tabulated())

    def estimate(
        self, f: Callable[[Any], Any] | Mapping[Any, Callable[[Any], float]], level: float = 0.95
    ) -> pd.DataFrame:
        """Any function of the coefficients, such as `lambda b: -b["Intercept"] / b["dose"]`.

        Columns: quantity, estimate, std_error, lower, upper. With many classes, write
        `b[outcome, term]`. A dict of functions, or a function that returns a dict, gives a row
        for each. Limits come from the delta method, or from the draws, whose mean is the estimate.
        """
        return self._table_of_coefficients(lambda own, _: functions.estimate(own, f, level))

    def test(self, hypotheses: str | Sequence[str]) -> pd.DataFrame:
        """One Wald test that all these hold, as in `["a = b", "c = 0"]`. A name alone means 0.

        Columns: df, statistic, p_value. A term's name stands for all its coefficients. With many
        classes, write "outcome:term". The statistic is a chi-square, or an F where intervals use t.
        """
        return wald_test(self._tabulated(), hypotheses)

    def contrast(
        self,
        at: Mapping[str, Any],
        against: Mapping[str, Any],
        by: str | Sequence[str] | Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Odds ratios through the formula, as in `contrast({"age": [50, 60]}, {"age": 40})`.

        Columns: the variables, outcome, odds_ratio, lower, upper. A variable that interacts with
        one that changes must be in `by`, or be fixed: given on one side, it holds on both. `by`
        names variables, or maps them to values. A posterior's point is its median.
        """
        what = "by= with a number's name, unlike by={name: values},"
        return self._table_of_coefficients(
            lambda own, rows: contrasts.contrast(own, partial(rows, what), at, against, by, level)
        )

    def risks(
        self,
        variables: str | Sequence[str] | Mapping[str, Any],
        by: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Standardised risks: the average probability, had every training row the same values.

        Columns: the variables, outcome, probability, lower, upper. There is a row for each
        combination of the variables' levels, or of the values in a dict. Two classes give only
        the event's. `by` names a column of groups, each averaged over its own rows.
        """
        return self._table(
            lambda own, rows: risks.risks(own, rows("risks()"), variables, by, level)
        )

    def plot_odds_ratios(
        self,
        variable: str,
        against: Any = None,
        by: str | None = None,
        level: float = 0.95,
        *,
        ax: Any = None,
    ) -> "Figure":
        """The odds ratio over a variable's range or levels, against one value, with its interval.

        `against` is by default a number's mean or a factor's baseline. As a dict it can also fix
        interacting variables. `by` draws each level of another, or a number at three values.
        """
        from probreg.report.plots.curves import odds_ratio_plot

        along = partial(curves.odds_ratio_curves, variable, against, by, level)
        ratios = self._curves("plot_odds_ratios()", variable, along, self._tabulated)
        return odds_ratio_plot(ratios, ax)
