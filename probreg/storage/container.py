"""The saved file: a zip of one JSON document and the .npy arrays that it names."""

import io
import json
import math
import os
import re
import secrets
import stat
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from probreg.array_types import Array
from probreg.errors import DataError
from probreg.storage.codecs import reporting_damage, require
from probreg.storage.migrations import MIGRATIONS

FORMAT, VERSION = "probreg", len(MIGRATIONS) + 1
# A file may unpack to this many bytes, and this many times its own size besides.
_FREE_BYTES, _MOST_EXPANSION = 8_000_000, 20
_DOCUMENT = "probreg.json"
_UNREADABLE = (zipfile.BadZipFile, zlib.error, TokenError, SyntaxError, EOFError, OSError)


def write_container(path: Path, document: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Whatever goes wrong, `path` holds either its earlier contents or the whole new file."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **document}, allow_nan=False)
    target = path.resolve()
    partial = target.parent / f".probreg-{secrets.token_hex(8)}.partial"
    try:
        with _create_like(target, partial) as file:
            _write_zip(file, text, arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        if partial.exists():
            partial.unlink()


def _create_like(target: Path, partial: Path) -> IO[bytes]:
    """A new file that is at no time open to anyone who cannot read `target`."""
    if not target.exists():
        return partial.open("xb")
    old = target.stat()
    mode = stat.S_IMODE(old.st_mode)
    file = open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode & 0o600))  # noqa: SIM115
    try:
        if partial.stat().st_gid != old.st_gid:
            os.chown(partial, -1, old.st_gid)
    except PermissionError:
        # The old group's rights must not pass to another group.
        mode &= ~stat.S_IRWXG
    partial.chmod(mode)
    return file


def _write_zip(file: Any, text: str, arrays: dict[str, Array]) -> None:
    # A long document is not compressed, so that every saved file is within the limits to load.
    method = zipfile.ZIP_DEFLATED if len(text) <= _FREE_BYTES else zipfile.ZIP_STORED
    # A bare ZipInfo has a fixed date, so one fit always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text, method)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_container(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """The document, in the current version's form, and its arrays."""
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                raise _foreign()
            return _read_zip(file, os.fstat(file.fileno()).st_size)
    except OSError as error:
        raise DataError(f"It cannot be read: {error.strerror or error}.") from error


@reporting_damage(*_UNREADABLE, RuntimeError)
def _read_zip(file: IO[bytes], size: int) -> tuple[dict[str, Any], dict[str, Array]]:
    with zipfile.ZipFile(file) as archive:
        if _DOCUMENT not in archive.namelist():
            raise _foreign()
        _check_packing(archive.infolist(), size)
        text = _unpack(archive, _DOCUMENT).decode()
        document = _document(text)
        names = {name for name in archive.namelist() if name.endswith(".npy")}
        if unnamed := names - set(re.findall(r'"(arrays/\d+\.npy)"', text)):
            raise ValueError(f"it holds {min(unnamed)!r}, which the fit does not use")
        arrays = {name: _array(name, _unpack(archive, name)) for name in names}
    for migrate in MIGRATIONS[document["version"] - 1 :]:
        migrate(document["content"], arrays)
    return document, arrays


def _check_packing(members: list[zipfile.ZipInfo], size: int) -> None:
    others = {each.compress_type for each in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
    require(not others, "it is compressed by a method other than deflate")
    total, most = sum(each.file_size for each in members), _FREE_BYTES + _MOST_EXPANSION * size
    require(total <= most, f"it unpacks to {total:,} bytes, and the limit for its size is {most:,}")


def _unpack(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than its stated size, which may be false. Reaching that checks the checksum."""
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)


def _array(name: str, content: bytes) -> Array:
    """np.load would set memory aside for the stated shape before it looked at the values."""
    file = io.BytesIO(content)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    require(dtype.kind in "fiub", f"{name} does not hold numbers")
    is_whole = math.prod(shape) * dtype.itemsize == len(content) - file.tell()
    require(is_whole, f"{name} does not hold the values for its shape, {shape}")
    return np.load(io.BytesIO(content), allow_pickle=False)


def _document(text: str) -> dict[str, Any]:
    document = json.loads(text)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _foreign()
    version: Any = document.get("version")
    require(type(version) is int and version >= 1, f"its version is {version!r}")
    if version > VERSION:
        raise DataError(
            f"A newer probreg wrote it, in format {version}, and this one reads up to format "
            f"{VERSION}. Upgrade probreg."
        )
    return document


def _foreign() -> DataError:
    return DataError("It is not a saved fit. load() reads the files that a fit's save() writes.")
