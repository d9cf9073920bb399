"""The table among a sheet's cells: under a title and a header, and above any footnotes."""

import re
from itertools import zip_longest

import pandas as pd

from probreg.data.files.cells import decimal_marks
from probreg.errors import DataError, listing

_SAMPLE_ROWS = 1000
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def trimmed(rows: dict[int, tuple[str, ...]]) -> pd.DataFrame:
    """Cells without spaces around them, indexed by line, without the empty rows."""
    columns = enumerate(zip_longest(*rows.values(), fillvalue=""))
    grid = pd.DataFrame({j: list(map(str.strip, c)) for j, c in columns}, [*rows], dtype="string")
    return grid.mask(grid.isin(["", "#N/A"])).dropna(how="all")


def table_in(grid: pd.DataFrame) -> pd.DataFrame:
    """The rows between the header and any footnotes, with their names."""
    if len(grid) < 2:
        raise DataError("It has no rows of data under a header.")
    start = _header_position(grid)
    header, body = grid.iloc[start], grid.iloc[start + 1 :]
    body = _without_footnotes(body[~body.fillna("").eq(header.fillna("")).all(axis=1)])
    if body.empty:
        raise DataError("It has no rows of data under a header.")
    names = header.dropna()
    _check_header(names, body)
    # The first column may be row names, as pandas and R write them.
    for column in body.columns[1:].difference(names.index):
        if len(stray := body[column].dropna()):
            raise DataError(
                f"Line {stray.index[0]} has {stray.iloc[0]!r} in column {int(column) + 1}, which "
                f"has no name in line {header.name}. Name it, or look for a stray separator."
            )
    return body[names.index].set_axis(list(names), axis=1)


def _header_position(grid: pd.DataFrame) -> int:
    """The first row with a cell above most columns of data. A title is narrower."""
    filled = grid[:_SAMPLE_ROWS].notna()
    counts = filled.sum(axis=1)
    usual = counts.quantile(0.75, interpolation="lower")
    unnamed_first = ~filled.iloc[:, 0] & bool(filled.iloc[-1, 0])
    return int(((counts + unnamed_first >= usual) | (counts > max(2, usual / 2))).argmax())


def _without_footnotes(body: pd.DataFrame) -> pd.DataFrame:
    """Drops last rows that hold one cell of words, and refuses a row of totals."""
    while len(body) > 1:
        last = body.iloc[-1].dropna()
        cell = last.iloc[0]
        if decimal_marks([cell]) or (body[last.index[0]] == cell).sum() > 1:
            break
        if len(last) > 1 and _TOTAL.fullmatch(cell):
            raise DataError(f"Line {last.name} ({cell!r}) looks like a row of totals. Remove it.")
        if len(last) > 1 or body.shape[1] == 1:
            break
        body = body[:-1]
    return body


def _check_header(names: pd.Series, body: pd.DataFrame) -> None:
    line = names.name
    numbers = [name for name in names if decimal_marks([name])]
    repeated = ((body[column] == name).any() for column, name in names.items())
    if len(numbers) == len(names) or (numbers and any(repeated)):
        raise DataError(
            f"Line {line} holds data ({listing(names, 3)}) where the columns' names should be. "
            "Add a header."
        )
    if names.duplicated().any():
        raise DataError(
            f"Line {line} gives several columns the name {names[names.duplicated()].iloc[0]!r}. "
            "Rename or remove one."
        )
    first, rest = body[:1], body[1:_SAMPLE_ROWS]
    numeric = []
    for column, cell in first.iloc[0].dropna().items():
        if rest[column].count() > 2 and decimal_marks(rest[column].tolist()):
            if decimal_marks([cell]):
                return
            numeric.append(column)
    if numeric:
        raise DataError(
            f"Line {first.index[0]} has text ({listing(first[numeric].iloc[0], 3)}) above columns "
            "of numbers. If it is a second header, or units, keep one row of names."
        )
