"""Which files are rewritten, which are left whole, and which are ordinary."""

import struct

import pytest

import kpack
from fixtures.wheels import binary
from kpack.binary.fatbin import read_fat_binary
from kpack.diagnostics.notices import messages
from kpack.io.data import Memory
from tests.binary.samples import GPUS, patched
from tests.bundles import Binary, bundle, files_of, library
from tests.support import (
    LIBRARY,
    assert_same_kernels,
    paths,
    warnings_of,
    wheel_of,
)


@pytest.mark.parametrize(
    "path", ["demo/libfoo.so.1.2", "demo/foo.pyd", "demo/foo", "demo/data.txt"]
)
def test_a_library_is_found_by_its_content(tmp_path, out, path):
    fat = wheel_of(tmp_path, path=path)
    assert_same_kernels(fat, kpack.split(fat, out), GPUS, [path])


@pytest.mark.parametrize(
    "name", ["plain.debug", "archive.a", "object.o", "elf32.so", "big-endian.so"]
)
def test_files_that_no_loader_registers_are_copied(tmp_path, out, name):
    result = kpack.split(wheel_of(tmp_path, files={f"demo/{name}": binary(name)}), out)
    assert files_of(*paths(result, "host"))[f"demo/{name}"] == binary(name)
    assert not warnings_of(result)


@pytest.mark.parametrize(
    "start", [b"MZ", b"MZ" + bytes(100), b"\x7fELF\2\1", b"\x7fELF\2\1" + b"\xff" * 100]
)
def test_a_file_that_only_starts_like_a_binary_is_ordinary(tmp_path, out, start):
    result = kpack.split(wheel_of(tmp_path, files={"demo/sample": start}), out)
    assert files_of(*paths(result, "host"))["demo/sample"] == start


PLAIN = binary("plain.so")
UNSAFE = {
    "no wrapper table": binary("no-wrappers.so"),
    "version 1 wrappers": patched(PLAIN, Binary(PLAIN).table[1] + 4, b"\2"),
    "is not supported": patched(PLAIN, 18, b"\x16"),
    "other than HIP": library(bundle({"openmp-amdgcn-amd-amdhsa--gfx90a": b"code"})),
    "two code objects": library(bundle({"gfx90a": b"a", "hip-amdgcn-amd-amdhsa--gfx90a": b"b"})),
    "SPIR-V serves": library(bundle(["gfx90a", "amdgcnspirv"])),
}


@pytest.mark.parametrize("reason", UNSAFE)
def test_what_cannot_be_rewritten_safely_is_left_whole(tmp_path, out, reason):
    fat = wheel_of(tmp_path, files={"demo/odd.so": UNSAFE[reason]})
    result = kpack.split(fat, out, verify=True)
    assert files_of(*paths(result, "host"))["demo/odd.so"] == UNSAFE[reason]
    (warning,) = messages(result.wheels[0].notices)
    assert warning.startswith("demo/odd.so was left whole") and reason in warning


def test_a_split_binary_is_never_split_again(tmp_path, out):
    host = files_of(*paths(kpack.split(wheel_of(tmp_path), tmp_path / "first"), "host"))[LIBRARY]
    with pytest.raises(kpack.KpackError, match=f"{LIBRARY} is already split"):
        kpack.split(wheel_of(tmp_path / "second", host), out)


def with_extended_numbering(content, count=True, names_index=True):
    """Move numbers from the file header to the first section header, as 65,280 sections force."""
    (table,) = struct.unpack_from("<Q", content, 40)
    sections, index = struct.unpack_from("<HH", content, 60)
    if count:
        content = patched(patched(content, 60, bytes(2)), table + 32, struct.pack("<Q", sections))
    if names_index:
        content = patched(patched(content, 62, b"\xff\xff"), table + 40, struct.pack("<I", index))
    return content


@pytest.mark.parametrize(("count", "names_index"), [(True, True), (True, False), (False, True)])
def test_extended_section_numbering_is_read_and_left_whole(tmp_path, out, count, names_index):
    content = with_extended_numbering(PLAIN, count, names_index)
    found = read_fat_binary(Memory(content), "odd.so")
    assert [len(bundle.code_objects) for bundle in found.bundles.values()] == [3, 3]

    result = kpack.split(wheel_of(tmp_path, files={"demo/odd.so": content}), out, verify=True)
    assert files_of(*paths(result, "host"))["demo/odd.so"] == content
    assert "odd.so was left whole: it has extended section numbering" in warnings_of(result)
