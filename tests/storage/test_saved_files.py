"""Files on disk: their permissions, earlier versions, and ones that are damaged on purpose."""

import io
import json
import os
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from cases import simulated

import probreg as pr
from probreg.storage.container import read_container

RELEASED = Path(__file__).parents[1] / "saved" / "version-1"
FIT = pr.Model("y ~ age + region", simulated()).map()


@pytest.fixture
def path(tmp_path):
    FIT.save(tmp_path / "fit.probreg")
    return tmp_path / "fit.probreg"


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def repack(path, changes, method=zipfile.ZIP_DEFLATED):
    files = members(path) | changes
    with zipfile.ZipFile(path, "w", method) as file:
        for name, content in files.items():
            file.writestr(name, content)


def header(shape):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        buffer, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return buffer.getvalue()


def assert_refused_in_little_memory(path, cause):
    load = pr.load  # The first use imports modules, whose memory is not the file's.
    tracemalloc.start()
    try:
        with pytest.raises(pr.DataError, match=cause):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(os.name != "posix", reason="file modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400])
def test_saving_over_a_file_keeps_its_mode_at_every_moment(mode, path, monkeypatch):
    path.chmod(mode)
    seen, real_open = [], os.open

    def spy(*arguments):
        descriptor = real_open(*arguments)
        seen.append(os.fstat(descriptor).st_mode & 0o777)
        return descriptor

    monkeypatch.setattr(os, "open", spy)
    FIT.save(path)
    assert path.stat().st_mode & 0o777 == mode
    assert seen and not any(each & ~mode for each in seen)


def test_a_new_file_gets_the_usual_mode(path):
    path.with_name("other").touch()
    assert path.stat().st_mode == path.with_name("other").stat().st_mode


@pytest.mark.parametrize(
    ("name", "shape", "size", "cause"),
    [
        ("arrays/99.npy", (4_000_000,), 32_000_000, "unpacks to"),
        ("arrays/99.npy", (500_000,), 4_000_000, "does not use"),
        ("arrays/0.npy", (4_000_000,), 32_000_000, "unpacks to"),
        ("probreg.json", (1,), 32_000_000, "unpacks to"),
        ("arrays/0.npy", (10**11,), 24, "values for its shape"),
        ("arrays/0.npy", (0, 10**11), 0, "has the shape"),
    ],
)
def test_an_oversized_or_reshaped_member_is_refused(name, shape, size, cause, path):
    repack(path, {name: header(shape) + bytes(size)})
    assert_refused_in_little_memory(path, cause)


def test_a_bomb_that_understates_its_size_is_refused(path):
    repack(path, {"probreg.json": b" " * 32_000_001})
    true, false = struct.pack("<I", 32_000_001), struct.pack("<I", 1_000)
    path.write_bytes(path.read_bytes().replace(true, false))
    assert_refused_in_little_memory(path, "damaged")


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, 93])
def test_other_compression_methods_are_refused(method, path):
    """93 is Zstandard. The method is named 10 bytes into a member's directory entry."""
    content = bytearray(path.read_bytes())
    struct.pack_into("<H", content, content.rindex(b"PK\x01\x02") + 10, method)
    path.write_bytes(content)
    assert_refused_in_little_memory(path, "other than deflate")


def test_a_file_that_was_unzipped_and_zipped_again_loads(path):
    repack(path, {})
    assert str(pr.load(path)) == str(FIT)


def test_a_long_document_is_saved_within_the_limits(path, monkeypatch):
    monkeypatch.setattr("probreg.storage.container._FREE_BYTES", 0)
    monkeypatch.setattr("probreg.storage.container._MOST_EXPANSION", 1)
    FIT.save(path)
    assert str(pr.load(path)) == str(FIT)


@pytest.mark.parametrize("file", sorted(RELEASED.glob("*.probreg")), ids=lambda file: file.stem)
def test_a_version_1_file_is_saved_again_as_version_2(file, path):
    loaded = pr.load(file)
    loaded.save(path)
    assert json.loads(members(path)["probreg.json"])["version"] == 2
    assert str(pr.load(path)) == str(loaded)


@pytest.mark.parametrize("name", ["posterior", "comparison"])
def test_a_version_1_file_does_not_pass_on_row_labels(name, path):
    path.write_bytes((RELEASED / f"{name}.probreg").read_bytes())
    text = members(path)["probreg.json"]
    assert b"the rows are 48)" in text
    repack(path, {"probreg.json": text.replace(b"are 48)", b"are 'Ann (MARK). x', 'MARK2')")})
    pr.load(path).save(path)
    text = members(path)["probreg.json"]
    assert b"MARK" not in text
    assert b"1 of 90 observations (Pareto k above 0.57). The posterior" in text


def test_every_model_in_a_version_1_document_is_migrated():
    content = read_container(RELEASED / "one-vs-rest.probreg")[0]["content"]
    models = [content["model"], *(fit["estimates"]["model"] for fit in content["fits"])]
    assert [model["dropped_by"] for model in models] == [[]] * 4
