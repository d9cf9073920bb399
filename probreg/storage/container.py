"""The saved file: a zip of one JSON document and the .npy arrays that it names."""

import io
import json
import os
import secrets
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.errors import DataError

FORMAT, VERSION = "probreg", 1
_DOCUMENT = "probreg.json"
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    KeyError,
    ValueError,
    RuntimeError,
)


def write_container(path: Path, document: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Whatever goes wrong, `path` holds either its earlier contents or the whole new file."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **document}, allow_nan=False)
    target = path.resolve()
    partial = target.parent / f".probreg-{secrets.token_hex(8)}.partial"
    try:
        with partial.open("xb") as file:
            _write_zip(file, text, arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        if partial.exists():
            partial.unlink()


def _write_zip(file: Any, text: str, arrays: dict[str, Array]) -> None:
    # A bare ZipInfo has a fixed date, so one fit always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_container(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"It cannot be read: {error.strerror or error}.") from error
    if not content.startswith(b"PK"):
        raise _foreign()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            document = _document(archive)
            # Reading a member whole checks its checksum.
            return document, {
                name: np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
                for name in archive.namelist()
                if name.endswith(".npy")
            }
    except DataError:
        raise
    except _UNREADABLE as error:
        cause = "it is cut short" if "not a zip" in str(error) else str(error)
        raise damaged(cause) from error


def _document(archive: zipfile.ZipFile) -> dict[str, Any]:
    if _DOCUMENT not in archive.namelist():
        raise _foreign()
    document = json.loads(archive.read(_DOCUMENT))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _foreign()
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise damaged(f"its version is {version!r}")
    if version > VERSION:
        raise DataError(
            f"A newer probreg wrote it, in format {version}, and this one reads up to format "
            f"{VERSION}. Upgrade probreg."
        )
    return document


def damaged(cause: str) -> DataError:
    return DataError(f"The file is damaged ({cause.rstrip('.')}). Copy it or save the fit again.")


def _foreign() -> DataError:
    return DataError("It is not a saved fit. load() reads the files that a fit's save() writes.")
