"""Writes records to a file, and reads them back."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from probreg.errors import DataError
from probreg.results.record import Saved
from probreg.storage.codecs import Store, reporting_damage
from probreg.storage.container import read_container, write_container
from probreg.storage.layout import CONTENT


def write(saved: Saved, path: str | os.PathLike[str]) -> None:
    store = Store()
    document = {
        "written_by": f"probreg {version('probreg')}",
        "content": CONTENT.write(saved, store),
    }
    write_container(_as_path(path), document, store.arrays)


def read(path: str | os.PathLike[str]) -> Saved:
    source = _as_path(path)
    try:
        with reporting_damage():
            document, arrays = read_container(source)
            return CONTENT.read(document["content"], Store(arrays))
    except DataError as error:
        raise DataError(f"{source}: {error}") from error


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"path must be a file's name, not a {type(path).__name__}.")
    return Path(path).expanduser()
