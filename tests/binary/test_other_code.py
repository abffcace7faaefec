"""GPU code that no wrapper leads to is found, with its size and its GPUs."""

import random
from contextlib import suppress

import pytest

from fixtures.wheels import binary
from kpack import KpackError
from kpack.binary import other_code
from kpack.binary.other_code import OtherGpuCode, find_other_code
from kpack.io.data import Memory
from tests.binary.rewrites import parsed, split
from tests.binary.samples import EVERY, patched
from tests.bundles import FORMS, bundle, entries, library

OBJECT = binary("gfx1100.co")
USUAL = ("gfx1100", "gfx1201", "gfx90a")
# The size of each bundle of the fixtures, as the bundler writes it.
BUNDLE_SIZE = 16960


def found(content):
    fat = None
    with suppress(KpackError):
        fat = parsed(content)
    return find_other_code("file", Memory(content), fat)


def test_a_loose_code_object():
    assert found(OBJECT) == [OtherGpuCode("file", "code object", len(OBJECT), 1, ("gfx1100",))]


def test_a_code_object_that_is_cut_short_is_still_one():
    assert found(OBJECT[:1000]) == [OtherGpuCode("file", "code object", 1000, 1, ("gfx1100",))]


def test_the_header_names_the_gpu_of_each_real_code_object():
    content = binary("plain.so")
    for target, code in entries(content[content.index(b"__CLANG_OFFLOAD_BUNDLE__") :]).items():
        assert found(code)[0].targets == (target,)


def test_a_gpu_number_that_is_too_new_is_looked_up_in_the_notes():
    assert found(patched(OBJECT, 48, b"\xfe"))[0].targets == ("gfx1100",)


@pytest.mark.parametrize("form", FORMS)
def test_a_loose_bundle_counts_once(form):
    content = bundle({"gfx90a:xnack+": OBJECT, "gfx90a:xnack-": OBJECT, "gfx942": OBJECT}, form)
    assert found(content) == [OtherGpuCode("file", "bundle", len(content), 3, ("gfx90a", "gfx942"))]


def test_a_bundle_for_other_makers_gpus_is_nothing():
    content = bundle(["gfx90a"]).replace(b"amdgcn-amd-amdhsa--gfx90a", b"nvptx64-nvidia-cuda-sm_80")
    assert found(content) == []


def test_an_openmp_library():
    assert found(binary("openmp.so")) == [OtherGpuCode("file", "OpenMP", 4040, 1, ("gfx1100",))]


def test_code_in_a_librarys_data_but_not_its_wrapped_bundles():
    inner = bundle(["gfx942", "gfx950"], (3, 1))
    content = library(bundle({"gfx90a": OBJECT})) + b"?" + OBJECT + inner + OBJECT
    size = 2 * len(OBJECT) + len(inner)
    assert found(content) == [
        OtherGpuCode("file", "embedded", size, 4, ("gfx1100", "gfx942", "gfx950"))
    ]


@pytest.mark.parametrize("name", ["archive.a", "object.o", "elf32.so", "big-endian.so"])
def test_files_that_are_copied_unchanged(name):
    assert found(binary(name)) == [OtherGpuCode("file", "embedded", BUNDLE_SIZE, 3, USUAL)]


@pytest.mark.parametrize("name", ["rdc-old.o", "rdc-new.o"])
def test_device_code_that_is_not_linked_yet(name):
    (one,) = found(binary(name))
    assert (one.kind, one.count, one.targets) == ("embedded", 3, USUAL)
    assert 12000 < one.size < len(binary(name))
    (two,) = found(b"!<arch>\n" + binary(name) * 2)
    assert (two.size, two.count) == (2 * one.size, 6)


def test_bundles_without_a_wrapper():
    assert found(binary("no-wrappers.so")) == [
        OtherGpuCode("file", "embedded", 2 * BUNDLE_SIZE, 6, USUAL)
    ]
    host = split(binary("private-unwrapped-first.so"))
    assert found(host) == [OtherGpuCode("file", "embedded", BUNDLE_SIZE, 3, USUAL)]


@pytest.mark.parametrize("name", [*EVERY, "plain.debug", "libstub.so", "spirv.so"])
def test_an_ordinary_binary_has_none(name):
    assert found(binary(name)) == []


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"CCOB",
        b"\x7fELF\2\1\1",
        b'"__CLANG_OFFLOAD_BUNDLE__", "CCOB"' * 9,
        b"\x10\xff\x10\xad",
    ],
)
def test_magic_numbers_alone_are_nothing(content):
    assert found(content) == []


@pytest.mark.parametrize("content", [OBJECT, bundle(["gfx1100"])], ids=["object", "bundle"])
def test_code_is_found_once_at_any_offset(monkeypatch, content):
    monkeypatch.setattr(other_code, "_STEP", 32)
    for offset in range(1, 100):
        expected = OtherGpuCode("file", "embedded", 2 * len(content), 2, ("gfx1100",))
        assert found((b"?" * offset + content) * 2) == [expected]


@pytest.mark.parametrize(
    "content",
    [OBJECT, binary("openmp.so"), binary("rdc-old.o"), *(bundle(["gfx90a"], f) for f in FORMS)],
    ids=lambda content: len(content),
)
def test_damage_raises_nothing(content):
    chance = random.Random(len(content))
    for _ in range(100):
        damaged = bytearray(content)
        for _ in range(4):
            # Headers are at the start, and section tables at the end.
            offset = chance.choice([chance.randrange(64), chance.randrange(-1500, 800)])
            damaged[offset] = chance.choice([0, 1, 0x80, 0xFF])
        damaged = bytes(damaged[: chance.choice([None, chance.randrange(len(content))])])
        assert all(0 < code.size <= len(damaged) for code in found(damaged))
