"""The cells of a text file or a workbook, as text, by line."""

import csv
import gzip
import io
import re
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from probreg.data.files.cells import typed_columns
from probreg.data.files.layout import table_in, trimmed
from probreg.errors import DataError, listing

_QUOTED_HEADER = re.compile(r'("[^"\n]*"[,;\t|]?)+\n')
_BARE_NA = re.compile(r'("[^"\n]*")|(?<![^,;\t|\n])NA(?![^,;\t|\n])')
_STRAY_QUOTE = "has a stray quotation mark, or a cell that runs over other rows. Remove either."


def read_text(path: Path, encoding: str | None) -> pd.DataFrame:
    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    # Most files are plain, and loading the decoder takes longer than reading one.
    is_plain = encoding is None and data.isascii() and b"\0" not in data
    text = data.decode() if is_plain else unicodedata.normalize("NFC", _decoded(data, encoding))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "NA" in text and ('"NA"' in text or _QUOTED_HEADER.match(text)):
        # R quotes a label, and writes a missing value as a bare NA.
        text = _BARE_NA.sub(lambda found: found[1] or "NaN", text)
    delimiter = max("\t;|,", key=lambda each: _commonest_width(text, each)[1])
    rows = _rows(text, delimiter)
    cells = table_in(trimmed(rows))
    lengths = pd.Series([len(rows[line]) for line in cells.index.tolist()], cells.index)
    if len(odd := lengths[lengths != (usual := lengths.mode().max())]):
        raise DataError(
            f"Line {odd.index[0]} has {odd.iloc[0]} cells, and most lines have {usual}. Give it "
            f"one for each column, and put quotation marks around a cell that holds {delimiter!r}."
        )
    return typed_columns(cells, delimiter, set(re.findall(r'"([-+0-9.,]+)(?=")', text)))


def _decoded(data: bytes, encoding: str | None) -> str:
    from bs4 import UnicodeDammit

    way_out = "If it is text, give its encoding, such as --encoding cp1250 or encoding='cp1250'."
    try:
        data = data.decode(encoding).encode() if encoding else data
    except (UnicodeError, LookupError) as error:
        raise DataError(f"It cannot be decoded ({error}). {way_out}") from error
    # A byte-order mark decides first, and then these two in turn.
    found = UnicodeDammit(data or b"\n", user_encodings=["utf-8", "cp1252"])
    text = found.unicode_markup or ""
    is_known = (found.original_encoding or "utf").startswith(("utf", "cp1252"))
    if "\0" in text or found.contains_replacement_characters or not is_known:
        raise DataError(f"It is not {encoding or 'UTF-8, UTF-16 or Windows-1252'} text. {way_out}")
    return text


def _commonest_width(text: str, delimiter: str) -> tuple[int, int]:
    """The commonest number of cells in the first rows, from two up, and how many rows have it."""
    rows = islice(csv.reader(io.StringIO(text[:100_000]), delimiter=delimiter), 1000)
    return (Counter(len(row) for row in rows if len(row) > 1).most_common(1) or [(1, 0)])[0]


def _rows(text: str, delimiter: str) -> dict[int, tuple[str, ...]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line, width = {}, 1, _commonest_width(text, delimiter)[0]
    try:
        for row in reader:
            for j, cell in enumerate(row if reader.line_num > line else ()):
                # Two stray marks make one cell of the end of a row and the start of a later one.
                counts = [part.count(delimiter) for part in cell.split("\n")]
                joins_rows = len(row) != width or (counts[0], counts[-1]) == (width - 1 - j, j)
                if len(counts) > 1 and any(counts) and joins_rows:
                    raise DataError(f"Line {line} {_STRAY_QUOTE}")
            rows[line], line = tuple(row), reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"Line {line} {_STRAY_QUOTE}") from error
    return rows


def read_workbook(path: Path, encoding: str | None) -> pd.DataFrame:
    written = _sheets(path, data_only=False)
    formulas = any(c.data_type == "f" for rows in written.values() for row in rows for c in row)
    saved = _sheets(path, data_only=True) if formulas else written
    grids = {}
    for name, rows in written.items():
        pairs = enumerate(zip(rows, saved[name], strict=True), 1)
        grids[name] = trimmed({line: tuple(map(_shown, *pair)) for line, pair in pairs})
    tables = [name for name, grid in grids.items() if min(grid.shape) > 1] or list(grids)[:1]
    if len(tables) > 1:
        raise DataError(f"It has several sheets with tables: {listing(tables)}. Save one alone.")
    as_text = {c.value.strip() for row in saved[tables[0]] for c in row if isinstance(c.value, str)}
    return typed_columns(table_in(grids[tables[0]]), None, as_text)


def _sheets(path: Path, data_only: bool) -> dict[str, list[Any]]:
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), True, data_only=data_only)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs state too small a size.
    return {sheet.title: list(sheet.rows) for sheet in book.worksheets}


def _shown(written: Any, saved: Any) -> str:
    if saved.value is None:
        # A formula whose saved result is "" has the type "str".
        return "#NO SAVED RESULT!" if (written.data_type, saved.data_type) == ("f", "n") else ""
    text = unicodedata.normalize("NFC", str(saved.value))
    return text.removesuffix(".0") if saved.data_type == "n" else text
