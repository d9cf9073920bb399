"""A table from a file, as analysts have one."""

import os
from pathlib import Path

import pandas as pd

from probreg.data.files.grids import read_text, read_workbook
from probreg.data.files.typed import LABELLED, read_labelled, read_parquet
from probreg.errors import DataError, MissingExtraError, checks_keywords

_READERS = {".xlsx": read_workbook, ".xlsm": read_workbook, ".parquet": read_parquet}
_READERS |= {".pq": read_parquet} | dict.fromkeys(LABELLED, read_labelled)


@checks_keywords
def read(path: str | os.PathLike[str], encoding: str | None = None) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, Stata, SPSS or SAS file as a pandas frame.

    Text is UTF-8, UTF-16 or Windows-1252, unless `encoding` names another. A column with two
    readings is an error once a model uses it, and `.astype(str)` gives its cells as written.
    """
    return read_by_line(Path(path).expanduser(), encoding).reset_index(drop=True)


def read_by_line(path: Path, encoding: str | None) -> pd.DataFrame:
    """Rows from text or a workbook are indexed by their line, so that later errors name it."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise DataError(f"probreg does not read {suffix} files. Save {path} as .xlsx or .csv.")
    try:
        path.stat()
        return _READERS.get(suffix, read_text)(path, encoding)
    except ImportError as error:
        raise MissingExtraError.about(f"Reading a {suffix} file", "files") from error
    except DataError as error:
        raise DataError(f"{path}: {error}") from error
    except Exception as error:
        # Each library has errors of its own for a damaged file.
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{path} cannot be read as a {suffix or 'text'} file: {cause}.") from error
