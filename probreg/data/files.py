"""A table from a file, as people save one: with a title, empty rows, semicolons or a footnote."""

import csv
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from probreg.data.cells import decimal_marks, typed_columns
from probreg.errors import DataError, MissingExtraError, listing

_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 1000
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def read_table(
    path: str | os.PathLike[str],
    encoding: str | None = None,
    needed: Callable[[str], bool] = lambda name: True,
) -> pd.DataFrame:
    """Read CSV, TSV, Excel or Parquet. Only a `needed` column is refused for being ambiguous.

    Rows from text or a workbook are indexed by their line, so that later errors name it.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return _read_binary(pd.read_parquet, path, "Parquet")
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(path, needed)
        if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
            raise DataError(f"probreg does not read {suffix} files. Save it as .xlsx or .csv.")
        return _read_text(_decoded(path, encoding or "utf-8-sig"), needed)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from error
    except DataError as error:
        raise DataError(f"{path}: {error}") from error


def _decoded(path: Path, encoding: str) -> str:
    way_out = "If it is text, give its encoding, such as --encoding cp1252 or --encoding utf-16."
    try:
        text = path.read_text(encoding)
    except UnicodeError as error:
        raise DataError(f"It is not {encoding.removesuffix('-sig')} text. {way_out}") from error
    except LookupError as error:
        raise DataError(f"There is no encoding {encoding!r}. {way_out}") from error
    if "\0" in text:
        raise DataError(f"It is not {encoding.removesuffix('-sig')} text. {way_out}")
    return text.removeprefix("\ufeff")


def _read_binary(reader: Callable[..., Any], path: Path, kind: str, **options: Any) -> Any:
    with path.open("rb") as file:
        try:
            return reader(file, **options)
        except ImportError as error:
            raise MissingExtraError.about(f"Reading {kind}", "files") from error
        except Exception as error:
            # Each library has errors of its own for a damaged file.
            raise DataError(f"It is not a readable {kind} file ({error}).") from error


def _read_workbook(path: Path, needed: Callable[[str], bool]) -> pd.DataFrame:
    options = {"sheet_name": None, "header": None, "dtype": str, "na_filter": False}
    sheets = _read_binary(pd.read_excel, path, "Excel", engine="openpyxl", **options)
    grids = {name: _trimmed(sheet) for name, sheet in sheets.items()}
    tables = {name: grid for name, grid in grids.items() if min(grid.shape) > 1}
    if len(tables) > 1:
        raise DataError(
            f"It has several sheets with tables: {listing(tables)}. Save the one you mean as a "
            "file of its own."
        )
    cells = _table_in(next(iter((tables or grids).values())))
    return typed_columns(cells, None, needed, bare_na=False)


def _read_text(text: str, needed: Callable[[str], bool]) -> pd.DataFrame:
    try:
        widths = {delimiter: _row_widths(text, delimiter) for delimiter in _DELIMITERS}
        delimiter = max(widths, key=lambda each: max(widths[each].values(), default=0))
        # Unlike the C engine, this one tells a cell that is absent from one that is empty.
        raw = pd.read_csv(
            io.StringIO(text),
            sep=delimiter,
            engine="python",
            names=range(max(widths[delimiter], default=1)),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise DataError(
            f"It is not a table: {error}. Look for a stray quotation mark or separator."
        ) from error
    cells = _table_in(_trimmed(raw))
    _check_lengths(raw.notna().sum(axis=1).set_axis(raw.index + 1)[cells.index], delimiter)
    # R quotes the header and every label, and writes a missing value as a bare NA.
    bare_na = text.startswith('"') and '"NA"' not in text and f'"{cells.columns[-1]}"' in text
    return typed_columns(cells, delimiter, needed, bare_na)


def _row_widths(text: str, delimiter: str) -> Counter[int]:
    """How many of the first rows split into each number of cells, from two up."""
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return Counter(len(row) for row in itertools.islice(rows, _SAMPLE_ROWS) if len(row) > 1)


def _check_lengths(lengths: pd.Series, delimiter: str) -> None:
    usual = lengths.mode().max()
    if len(odd := lengths[lengths != usual]):
        raise DataError(
            f"Line {odd.index[0]} has {odd.iloc[0]} cells, and most lines have {usual}. Give it "
            f"one for each column, and put quotation marks around a cell that holds {delimiter!r}."
        )


def _trimmed(raw: pd.DataFrame) -> pd.DataFrame:
    """Cells without spaces around them, indexed by line, without the empty rows."""
    grid = raw.astype("string").apply(lambda column: column.str.strip())
    grid = grid.mask(grid.isin(["", "#N/A"])).set_axis(pd.RangeIndex(1, len(raw) + 1))
    return grid.dropna(how="all")


def _table_in(grid: pd.DataFrame) -> pd.DataFrame:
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
        if decimal_marks(last[:1]) or (body[last.index[0]] == cell).sum() > 1:
            break
        if len(last) > 1 and _TOTAL.fullmatch(cell):
            raise DataError(f"Line {last.name} ({cell!r}) looks like a row of totals. Remove it.")
        if len(last) > 1 or body.shape[1] == 1:
            break
        body = body[:-1]
    return body


def _check_header(names: pd.Series, body: pd.DataFrame) -> None:
    line = names.name
    numbers = [name for i, name in enumerate(names) if decimal_marks(names.iloc[[i]])]
    repeated = sum((body[column] == name).any() for column, name in names.items())
    if len(numbers) == len(names) or (numbers and repeated):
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
    numeric = [c for c in first.dropna(axis=1) if rest[c].count() > 2 and decimal_marks(rest[c])]
    if numeric and not any(decimal_marks(first[column]) for column in numeric):
        raise DataError(
            f"Line {first.index[0]} has text ({listing(first[numeric].iloc[0], 3)}) above columns "
            "of numbers. If it is a second header, or units, keep one row of names."
        )
