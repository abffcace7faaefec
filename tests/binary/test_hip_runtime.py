"""Which HIP runtime a binary links, and where it looks for it."""

import struct

import lief
import pytest

from fixtures.wheels import BIN, binary
from kpack import KpackError
from kpack.binary.annex import with_annex
from kpack.binary.elf import dynamic
from kpack.binary.fatbin import read_image
from kpack.binary.hip_runtime import (
    lacks_pack_loader,
    library_search_paths,
    linked_runtime,
    runtime_major,
)
from kpack.binary.image import Link
from kpack.binary.pe.directories import imported_dlls
from kpack.io.data import Memory
from tests.binary.samples import patched
from tests.support import extract, load, runs_fixtures, wheel_of


def image_of(name):
    return read_image(Memory(binary(name)))


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        ("links-hip6.so", "libamdhip64.so.6"),
        ("links-hip7.so", "libamdhip64.so.7"),
        ("windows/links-hip6.dll", "amdhip64_6.dll"),
        ("plain.so", None),
        ("windows/lld.dll", None),
        ("hip/libamdhip64.so.6", None),
    ],
)
def test_the_linked_runtime(name, runtime):
    assert linked_runtime(image_of(name)) == runtime


@pytest.mark.parametrize(
    ("name", "major"),
    [
        ("libamdhip64.so.6", 6),
        ("libamdhip64-1a2b3c4d.so.6.3.60303", 6),
        ("/opt/rocm/lib/libamdhip64.so.10", 10),
        ("libamdhip64.so", None),
        ("libamdhip64-12345678.so", None),
        ("amdhip64.dll", 5),
        ("amdhip64-0123456789abcdef.dll", 5),
        ("AMDHIP64_6.DLL", 6),
        ("amdhip64_7-0123456789abcdef.dll", 7),
        ("libc.so.6", None),
    ],
)
def test_the_major_version_in_a_name(name, major):
    assert runtime_major(name) == major


def test_search_paths():
    assert library_search_paths(image_of("patchelf.so")) == ["$ORIGIN/../a/long/enough/path"]
    assert library_search_paths(image_of("plain.so")) == []
    assert library_search_paths(image_of("windows/lld.dll")) == []


def test_an_import_table_that_is_cut_off_names_no_runtime():
    assert linked_runtime(read_image(Memory(binary("windows/links-hip6.dll")[:2048]))) is None


def test_a_run_path_that_is_too_long_to_read_is_not_copied_in_part(monkeypatch):
    monkeypatch.setattr(dynamic, "_LONGEST_PATH_LIST", 20)
    with pytest.raises(KpackError, match="run path is too long"):
        with_annex(image_of("patchelf.so"), b"", Link("_kpack/libloader.so", "loader"), ["getenv"])


def test_a_runtime_may_load_the_pack_loader_on_first_use():
    content = binary("windows/runtime-with-loader.dll")
    image = read_image(Memory(content))
    functions, name, slots = imported_dlls(image, image.headers)[-1]
    # That DLL becomes a delay-loaded one. Its row goes over code, which is never run here.
    code = image.section((".text",))
    row = struct.pack("<II4xII12x", 1, name, slots, functions) + bytes(32)
    content = patched(content, code.offset, row)
    content = patched(content, image.headers.directory_offset(1), bytes(8))
    assert lacks_pack_loader(Memory(content))
    delayed = struct.pack("<II", code.address, len(row))
    content = patched(content, image.headers.directory_offset(13), delayed)
    parsed = lief.PE.parse(content)
    (library,) = parsed.delay_imports
    assert [entry.name for entry in library.entries] == ["kpack_load_code_object"]
    assert not lacks_pack_loader(Memory(content))


@runs_fixtures
@pytest.mark.parametrize("name", ["links-hip6.so", "links-hip7.so"])
def test_the_fixtures_load_against_the_stub(tmp_path, name):
    path = extract(wheel_of(tmp_path, name, name), name, tmp_path)
    assert len(load(path, LD_LIBRARY_PATH=str(BIN / "hip"))) == 2
