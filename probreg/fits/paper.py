"""The table for a paper, from one fit or several."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probreg.errors import ConvergenceError, DataError, ProbregWarning, names_its_keywords
from probreg.report.paper.cells import paper_document
from probreg.report.paper.labels import Labels, as_formula
from probreg.report.paper.layout import Block, Layout
from probreg.report.paper.numbers import Column, Entry, Numbers, Place, Results, entries
from probreg.report.tables.document import Document
from probreg.report.tables.html import as_html
from probreg.report.tables.latex import as_latex
from probreg.report.tables.markdown import as_markdown
from probreg.report.tables.printed import Printed
from probreg.results import tables
from probreg.results.counts import Counts
from probreg.results.description import FitSummary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each p-value costs about one more fit.
_MOST_COEFFICIENTS_UNASKED, _MOST_WORK_UNASKED = 200, 2e9


@names_its_keywords
class PaperTable(Printed):
    """Odds ratios as a journal prints them. Every form has the same rows and footnotes."""

    def __init__(self, numbers: Numbers) -> None:
        self._numbers, self._laid_out = numbers, paper_document(numbers)

    @property
    def frame(self) -> pd.DataFrame:
        """The numbers, unrounded, with a row for each fit, outcome and line of the table.

        Columns: method, outcome, variable, level, kind, condition, n, events, odds_ratio, lower,
        upper, p_value, and with `crude=True` the last four again, as crude_odds_ratio and so on.
        `kind` is "ratio", "reference", "interaction", "curve" or "no reference". `condition` says
        where a ratio holds, if not everywhere. A p-value is of the whole variable.
        """
        return self._numbers.frame()

    def plot(self) -> "Figure":
        """A forest plot, with the table's numbers beside it."""
        from probreg.report.plots.paper import paper_forest

        return paper_forest(self._numbers)

    def to_markdown(self) -> str:
        """A pipe table, with its footnotes."""
        return as_markdown(self._laid_out)

    def to_latex(self) -> str:
        """A booktabs table, with its caption and footnotes."""
        return as_latex(self._laid_out)

    def to_html(self) -> str:
        """A fragment of HTML."""
        return as_html(self._laid_out)

    def to_docx(self, path: str | os.PathLike[str]) -> None:
        """Write a Word file with an editable table. It needs the `word` extra."""
        from probreg.report.tables.word import write_docx

        path = Path(path).expanduser()
        if path.suffix.lower() != ".docx":
            raise DataError(f"Word would not open {path.name!r}. Name it {path.stem + '.docx'!r}.")
        write_docx(self._laid_out, path)

    def _document(self) -> Document:
        return self._laid_out


def paper_table(
    fits: Mapping[str, Any],
    classes: Sequence[Any],
    crude: bool,
    per: Any,
    labels: Any,
    level: float,
    interval: str | None,
    tests: bool = True,
) -> PaperTable:
    """`classes` has the reference outcome first."""
    if not isinstance(crude, bool | np.bool_):
        raise DataError(f"crude must be True or False, not {crude!r}.")
    if not any(fit._schema.encoder.terms for fit in fits.values()):
        raise DataError("The model has no variables, so there is no table. Add a predictor.")
    # In a mixed comparison, interval= goes only to the fits that have more than one kind.
    choosing = [name for name, fit in fits.items() if fit.method in ("mle", "firth")] or fits
    intervals = {name: interval if name in choosing else None for name in fits}
    summaries = {name: _summary(fit, level, intervals[name], classes) for name, fit in fits.items()}
    counts = [_counts(fit, classes) for fit in fits.values()]
    names = Labels.of(list(summaries.values()), labels, per, _binary(fits, counts))
    same_rows = len(fits) == 1 or len({fit._fingerprints()[0] for fit in fits.values()}) == 1
    if crude and not same_rows:
        raise DataError(
            "These fits used different rows or outcomes, so no crude odds ratio goes with them "
            "all. Fit each to the same complete rows, or make a table of each."
        )
    columns, alone, crude_entries = [], list[Results](), dict[Place, Entry]()
    for name, fit in fits.items():
        blocks = Layout(summaries[name].schema, names).blocks()
        results = _results(fit, summaries[name], tests)
        columns.append(Column(name, [results], entries(results, blocks)))
        # Each crude ratio comes from the first fit that has its variable.
        new = (blocks[place[1]] for place in columns[-1].entries if place not in crude_entries)
        for terms in dict.fromkeys([block.alone for block in new if crude and block.alone]):
            with warnings.catch_warnings(action="ignore", category=ProbregWarning):
                small = fit._with_terms(terms)
            alone.append(_results(small, _summary(small, level, intervals[name], classes), tests))
            own: dict[str, Block] = Layout(alone[-1].summary.schema, names).blocks()
            crude_entries = entries(alone[-1], own) | crude_entries
    crude_column = Column("crude", alone, crude_entries) if alone else None
    shared = _shared(counts) if same_rows else None
    has_rows = all(each is not None for each in counts)
    return PaperTable(Numbers(columns, crude_column, shared, list(classes), names, has_rows))


def opening_table(fits: Mapping[str, Any], classes: list[Any], level: float) -> PaperTable | None:
    """A report's, where no keyword asks for one. It leaves out what is too long or too slow."""
    schemas = [fit._schema for fit in fits.values()]
    is_long = any(schema.size > _MOST_COEFFICIENTS_UNASKED for schema in schemas)
    if is_long or not any(schema.encoder.terms for schema in schemas):
        return None
    work = sum(len(each.encoder.terms) * each.n_rows * each.size**2 for each in schemas)
    table = partial(paper_table, fits, classes, False, None, None, level, None)
    try:
        return table(tests=work <= _MOST_WORK_UNASKED)
    except ConvergenceError:
        return table(tests=False)


def _summary(fit: Any, level: float, interval: str | None, classes: Sequence[Any]) -> FitSummary:
    """What the fit prints, with the limits that `odds_ratios(level, interval)` takes."""
    summary = fit._fit_summary(level, classes)
    if interval is None:
        return summary
    outcomes, rebase = tables.rebased(fit._schema, None if fit._schema.ordinal else classes[0])
    table = tables.long_table(fit._parameters, fit._columns(level, interval, rebase), outcomes)
    table = summary.coefficients[["outcome", "term"]].merge(table)
    description, usual = summary.description, summary.description.interval or ""
    if interval not in usual.lower():
        kind = "Wald" if interval == "wald" else "profile-likelihood"
        how = description.how.replace(f"{usual} intervals", f"{kind} intervals")
        description = replace(description, interval=kind, how=how)
    return summary._replace(coefficients=table, description=description)


def _results(fit: Any, summary: FitSummary, tests: bool) -> Results:
    if not (tests and fit._can_test_terms):
        return Results(summary, {}, None)
    # A term with no test has a dash.
    with warnings.catch_warnings(action="ignore", category=ProbregWarning):
        table = fit.test_terms()
    p_values = dict(zip(table["term"], table["p_value"], strict=True))
    redundant = set(table["term"][table["df"] == 0])
    return Results(summary, p_values, table.attrs["test"], redundant)


def _counts(fit: Any, classes: Sequence[Any]) -> Counts | None:
    if (counts := fit._level_counts()) is None:
        return None
    order = [fit.classes.index(label) for label in classes]
    by_factor = {name: table[..., order] for name, table in counts.by_factor.items()}
    return counts._replace(total=counts.total[..., order], by_factor=by_factor)


def _binary(fits: Mapping[str, Any], counts: Sequence[Counts | None]) -> dict[str, bool]:
    """The variables that have levels in every fit that uses them, and if each is a boolean."""
    used = [set(as_formula(fit._schema).factors) for fit in fits.values()]
    others = (
        own - set(each.by_factor if each else ()) for own, each in zip(used, counts, strict=True)
    )
    booleans = {name for each in counts if each for name in each.booleans}
    return {name: name in booleans for name in set[str]().union(*used).difference(*others)}


def _shared(counts: Sequence[Counts | None]) -> Counts | None:
    """The counts of all the fits, if they agree."""
    known = [each for each in counts if each is not None]
    merged = {name: table for each in known for name, table in each.by_factor.items()}
    pairs = (pair for each in known for pair in each.by_factor.items())
    if len(known) < len(counts) or not all(np.array_equal(merged[k], v) for k, v in pairs):
        return None
    return Counts(known[0].total, merged)
