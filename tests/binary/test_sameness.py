"""The proof that two builds have the same host program."""

import io
import random
import re
import struct
import sys

import pytest
from elftools.elf.elffile import ELFFile

from fixtures.project import built
from fixtures.wheels import binary
from kpack import KpackError
from kpack.binary.fatbin import read_fat_binary, read_image
from kpack.io.data import Memory
from kpack.proofs.sameness import Host, host_differences, references

PAIRS = {
    "lld": ("lld-gfx90a.so", "lld-gfx1100.so"),
    "bfd": ("bfd-gfx90a.so", "bfd-gfx1100.so"),
    "msvc": ("msvc-gfx90a.dll", "msvc-gfx1100.dll"),
}
# Device code, what identifies a build, and the indexes of symbols, which follow from the symbols.
NOT_HOST = (".hip_fat", ".note.gnu.build-id", ".gnu.hash", ".dynsym", ".dynstr")


def differences(*contents):
    datas = [Memory(bytes(content)) for content in contents]
    first, *others = (Host(data, read_fat_binary(data, "library")) for data in datas)
    return host_differences(first, others)


def sections(content):
    return {one.name: one for one in read_image(Memory(content)).sections if one.size}


def function(content, name):
    """The file offsets of a function's bytes."""
    (symbol,) = ELFFile(io.BytesIO(content)).get_section_by_name(".symtab").get_symbol_by_name(name)
    start = sections(content)[".text"].offset_of(symbol["st_value"])
    return slice(start, start + symbol["st_size"])


def moved_bytes(first, other):
    """For each host byte that differs, its section and its offsets in the two files."""
    theirs = sections(other)
    for name, ours in sections(first).items():
        if not name.startswith((*NOT_HOST, ".gnu.version", ".rela", ".dynamic")):
            for at in range(ours.size):
                if first[ours.offset + at] != other[theirs[name].offset + at]:
                    yield name, ours.offset + at, theirs[name].offset + at


@pytest.mark.parametrize("pair", PAIRS)
def test_builds_for_other_gpus_are_the_same_program(pair):
    first, other = map(built, PAIRS[pair])
    assert next(moved_bytes(first, other))
    assert differences(first, other) == differences(other, first) == [[]]


def test_one_bundle_under_many_names():
    """With -fgpu-rdc, each wrapper reaches the bundle through a symbol with its own cuid."""
    assert differences(built("rdc-gfx90a.so"), built("rdc-gfx1100.so")) == [[]]


def test_each_build_is_judged_by_itself():
    names = ("lld-gfx90a.so", "lld-gfx1100.so", "lld-block-gfx1100.so", "lld-gfx1201.so")
    assert [one[:1] for one in differences(*map(built, names))] == [[], ["launch_reduce"], []]


def test_a_constant_in_a_dll_is_named_by_its_function():
    assert differences(built("msvc-gfx90a.dll"), built("msvc-block-gfx1100.dll")) == [
        ["launch_reduce"]
    ]


def test_a_constant_that_differs_by_exactly_the_shift_is_a_difference():
    """`lea rdi, [rip + n]` becomes `nop; nop; add eax, n`. The bytes that differ stay the same."""
    changed = []
    for content in map(built, PAIRS["lld"]):
        where = function(content, "launch_activation")
        code = re.sub(rb"\x48\x8d\x3d", b"\x90\x90\x05", content[where], count=1)
        assert code != content[where]
        changed.append(content[: where.start] + code + content[where.stop :])
    assert differences(*changed) == [["launch_activation", "section .rodata"]]


def test_a_table_of_constants_is_no_jump_table():
    changed = []
    for content in map(built, PAIRS["lld"]):
        where = function(content, "launch_activation")
        code, count = re.subn(rb"\xff[\xe0-\xe7]", b"\x90\x90", content[where])
        assert count
        changed.append(content[: where.start] + code + content[where.stop :])
    assert differences(*changed) == [["section .rodata"]]


@pytest.mark.parametrize("pair", PAIRS)
def test_a_reference_that_did_not_move_is_a_difference(pair):
    first, other = map(built, PAIRS[pair])
    by_section = {}
    for name, ours, theirs in moved_bytes(first, other):
        by_section.setdefault(name, []).append((ours, theirs))
    for name, places in by_section.items():
        for ours, theirs in random.Random(1).sample(places, min(len(places), 3)):
            changed = bytearray(other)
            changed[theirs] = first[ours]
            if changed[theirs] != other[theirs] and not is_debug_data(other, theirs):
                assert is_refused(first, changed), (name, hex(theirs))


def is_refused(first, other):
    try:
        return differences(first, other) != [[]]
    except KpackError:
        return True


def is_debug_data(content, offset):
    """Whether this is one of a DLL's time stamps."""
    if not content.startswith(b"MZ"):
        return False
    image = read_image(Memory(content))
    exports = image.headers.directory(0)[0]
    return 4 <= offset - image.section_at(exports).offset_of(exports) < 8


@pytest.mark.parametrize("pair", PAIRS)
def test_every_change_of_one_host_byte_is_refused(pair):
    first, other = map(built, PAIRS[pair])
    chance = random.Random(23)
    for name, section in sections(other).items():
        for _ in range(0 if name.startswith(NOT_HOST) else 20 if name == ".text" else 3):
            changed, offset = bytearray(other), section.offset + chance.randrange(section.size)
            changed[offset] ^= chance.randrange(1, 256)
            if not is_debug_data(other, offset):
                assert is_refused(first, changed), (name, hex(offset))


def test_another_name_of_a_symbol_is_a_difference():
    first, other = map(built, PAIRS["bfd"])
    (found,) = differences(first, other.replace(b"total_cost", b"total_lost"))
    assert "total_cost" in found


def test_a_hidden_function_of_a_stripped_library_is_named_by_its_address():
    first, other = map(built, PAIRS["bfd"])
    text, changed = sections(other)[".text"], bytearray(other)
    changed[text.offset + text.size - 1] ^= 1
    ((found,),) = differences(first, changed)
    assert re.fullmatch(r"the function at 0x[0-9a-f]+", found)


def test_bytes_behind_the_last_section_count():
    first, other = map(built, PAIRS["bfd"])
    assert differences(first + b"a", other + b"a") == [[]]
    assert differences(first + b"a", other + b"b") == [["the bytes after the last section"]]


def test_fields_may_straddle_the_blocks_that_are_compared(monkeypatch):
    monkeypatch.setattr(references, "_BLOCK_BITS", 4)
    names = ("lld-gfx90a.so", "lld-gfx1100.so", "lld-block-gfx1100.so")
    assert [one[:1] for one in differences(*map(built, names))] == [[], ["launch_reduce"]]


def test_another_linker_gives_another_program():
    assert differences(built("lld-gfx90a.so"), built("bfd-gfx1100.so")) != [[]]
    assert differences(built("lld-gfx90a.so"), built("msvc-gfx1100.dll")) != [[]]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (binary("aarch64/lld.so"), "not for x86-64"),
        (binary("no-pie"), "fixed address"),
        (binary("private-second-pointer.so"), "without the HIP runtime"),
        (built("mingw-bfd-gfx1100.dll"), "use lld"),
    ],
    ids=["aarch64", "no-pie", "pinned", "mingw"],
)
def test_kinds_without_a_proof_are_refused(content, reason):
    with pytest.raises(KpackError, match=reason):
        differences(content, content)


def test_a_missing_disassembler_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "kpack.proofs.sameness.machine_code", None)
    with pytest.raises(KpackError, match="iced-x86"):
        differences(*map(built, PAIRS["lld"]))


@pytest.mark.parametrize("pair", PAIRS)
def test_a_damaged_first_build_gives_no_traceback(pair):
    first, other = map(built, PAIRS[pair])
    chance, refused = random.Random(5), 0
    tables = [one for name, one in sections(first).items() if name not in (".text", *NOT_HOST)]
    for section in tables:
        changed = bytearray(first)
        offset = section.offset + chance.randrange(min(section.size, 64))
        struct.pack_into("<I", changed, offset, chance.choice([0xFFFFFFFF, 0x7FFFFFF0]))
        refused += is_refused(changed, other)
    assert refused > len(tables) / 2
