"""The printed forms that a fit and a comparison share."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probreg.errors import DataError, check_flag, names_its_keywords
from probreg.report.tables.document import Document
from probreg.report.tables.html import as_html
from probreg.report.tables.latex import as_latex
from probreg.report.tables.markdown import as_markdown
from probreg.report.tables.printed import Summary
from probreg.report.tables.summary import MOST_ROWS_PRINTED
from probreg.results.description import FitSummary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from probreg.fits.paper import PaperTable


@names_its_keywords
class Summarised:
    """The forms that one-vs-rest fits have too."""

    def summary(self, level: float = 0.95) -> Summary:
        """Text for 80 columns, which a notebook shows as HTML."""
        return Summary.of(self._document(level, MOST_ROWS_PRINTED))

    def plot(self, level: float = 0.95, *, terms: Any = None, ax: Any = None) -> "Figure":
        """A forest plot of the odds ratios, with an arrow for a limit that is off the axis.

        `terms` chooses rows by name; by default, up to 40 are drawn. `ax` is one matplotlib
        Axes, or one for each heading in the table, such as each outcome against the reference.
        """
        from probreg.report.plots.forest import forest

        return forest(self._fit_summaries(level), terms, ax)

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _document(self, level: float, most_rows: int | None = None) -> Document:
        raise NotImplementedError

    def _fit_summaries(self, level: float) -> dict[str, FitSummary]:
        raise NotImplementedError


@names_its_keywords
class Printable(Summarised):
    """Each form says which outcome is compared with which, the rows used, and the method."""

    def to_markdown(self, level: float = 0.95) -> str:
        """The summary, as a pipe table with its notes."""
        return as_markdown(self._document(level))

    def to_latex(self, level: float = 0.95) -> str:
        """The summary, as a booktabs table with its caption and notes."""
        return as_latex(self._document(level))

    def to_html(self, level: float = 0.95) -> str:
        """The summary, as a fragment of HTML."""
        return as_html(self._document(level))

    def paper_table(
        self,
        crude: bool = False,
        per: Mapping[str, float] | None = None,
        labels: Mapping[Any, str] | None = None,
        level: float = 0.95,
        interval: str | None = None,
    ) -> "PaperTable":
        """The table for a paper, with reference rows, counts and a p-value for each variable.

        `crude` adds each variable's odds ratio alone, on the same rows. `per={"age": 10}` gives a
        ratio for ten units. `labels` names variables, the outcome and levels, as in
        `{"smoke": "Smoking", ("smoke", 1): "Smoker"}`. `interval` is as in `odds_ratios()`.
        """
        from probreg.fits.paper import paper_table

        fits, classes = self._named_fits(), self._shown_classes
        return paper_table(fits, classes, crude, per, labels, level, interval)

    def report(
        self,
        path: str | os.PathLike[str],
        level: float = 0.95,
        *,
        group_effects: bool = False,
        crude: bool = False,
        per: Mapping[str, float] | None = None,
        labels: Mapping[Any, str] | None = None,
        interval: str | None = None,
    ) -> None:
        """Write one HTML file with the tables, the plots, diagnostics and a methods paragraph.

        It opens with `paper_table()`, whose keywords it takes.
        It names no group, unless `group_effects=True` adds the last grouped fit's `plot_groups()`.
        """
        from probreg.fits.paper import opening_table
        from probreg.report.page import page

        path = Path(path).expanduser()
        if path.suffix.lower() not in (".html", ".htm", ""):
            raise DataError(
                f"A report is an HTML file, so it cannot be named {path.name!r}. Name it "
                f"{path.stem + '.html'!r}, which a browser prints to PDF and Word can open. "
                "paper_table().to_docx(path) writes the table as a Word file."
            )
        check_flag("group_effects", group_effects)
        document, summaries = self._document(level), self._fit_summaries(level)
        fits = self._named_fits()
        if crude is not False or any(each is not None for each in (per, labels, interval)):
            opening: Any = self.paper_table(crude, per, labels, level, interval)
        else:
            opening = opening_table(fits, self._shown_classes, level)
        checks = {name: fit.diagnose().checks for name, fit in fits.items()}
        *_, fit = fits.values()
        plots = {}
        if fit._training is not None:
            scores = fit.evaluate(groups="average")
            plots = {"Calibration": scores.plot_calibration(), "ROC curve": scores.plot_roc()}
        grouped = [(name, each) for name, each in fits.items() if each._schema.groups]
        of_groups = {n: each.plot_groups(level=level) for n, each in grouped[-1:] if group_effects}
        html = page(document, summaries, checks, plots, of_groups, opening and opening._document())
        path.write_text(html, encoding="utf-8")

    def _named_fits(self) -> Mapping[str, Any]:
        fit: Any = self
        return {fit.method: fit}

    @property
    def _shown_classes(self) -> list[Any]:
        """Those of the first fit that has a reference, which comes first among them."""
        return min(self._named_fits().values(), key=lambda fit: fit._schema.ordinal).classes

    def _fit_summaries(self, level: float) -> dict[str, FitSummary]:
        fits = self._named_fits().items()
        return {name: fit._fit_summary(level, self._shown_classes) for name, fit in fits}
