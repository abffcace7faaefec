"""Builds that differ in one field of a header or a symbol, or that take a stray address."""

import io
import struct

import pytest
from elftools.elf.elffile import ELFFile

from fixtures.project import built
from kpack import KpackError
from kpack.binary.fatbin import read_image
from kpack.io.data import Memory
from kpack.proofs.sameness import Host, host_differences
from tests.binary.test_sameness import PAIRS, differences, function, is_refused, sections

# The offset and the format of each field.
SECTION = {"type": (4, "I"), "flags": (8, "Q"), "address": (16, "Q"), "offset": (24, "Q")}
SECTION |= {"size": (32, "Q"), "alignment": (48, "Q")}
SEGMENT = {"type": (0, "I"), "flags": (4, "I"), "offset": (8, "Q"), "address": (16, "Q")}
SEGMENT |= {"file_size": (32, "Q"), "memory_size": (40, "Q"), "alignment": (48, "Q")}
SYMBOL = {"info": (4, "B"), "other": (5, "B"), "section": (6, "H"), "value": (8, "Q")}
SYMBOL |= {"size": (16, "Q")}


def elf(content):
    return ELFFile(io.BytesIO(content))


def changed(content, start, field, change):
    offset, layout = start + field[0], f"<{field[1]}"
    result = bytearray(content)
    struct.pack_into(layout, result, offset, change(*struct.unpack_from(layout, content, offset)))
    return bytes(result)


def with_section(content, name, field, change):
    start = elf(content)["e_shoff"] + 64 * elf(content).get_section_index(name)
    return changed(content, start, SECTION[field], change)


def with_segment(content, kind, field, change):
    kinds = [segment["p_type"] for segment in elf(content).iter_segments()]
    return changed(content, 64 + 56 * kinds.index(f"PT_{kind}"), SEGMENT[field], change)


def with_symbol(content, name, field, change):
    table = elf(content).get_section_by_name(".dynsym")
    number = [symbol.name for symbol in table.iter_symbols()].index(name)
    return changed(content, table["sh_offset"] + 24 * number, SYMBOL[field], change)


@pytest.fixture(params=["lld", "bfd"])
def pair(request):
    return tuple(map(built, PAIRS[request.param]))


@pytest.mark.parametrize(
    ("name", "found"),
    [
        (".rodata", "section .rodata"),
        (".data", "section .data"),
        (".bss", "section .bss"),
        (".text", "section .text"),
        (".tbss", "the thread-local variables"),
    ],
)
def test_another_alignment_of_a_section(pair, name, found):
    first, other = pair
    assert differences(first, with_section(other, name, "alignment", lambda _: 1)) == [[found]]


def test_one_alignment_that_only_one_build_keeps():
    first, other = (
        with_section(built(name), ".data", "alignment", lambda _: 4096) for name in PAIRS["lld"]
    )
    assert differences(first, other) == [["section .data"]]


def test_another_size_of_zeroed_thread_local_data(pair):
    first, other = pair
    assert is_refused(first, with_section(other, ".tbss", "size", lambda size: size - 1))


@pytest.mark.parametrize(
    ("kind", "field", "step"),
    [
        ("TLS", "alignment", 252),
        ("TLS", "address", 1),
        ("TLS", "file_size", 2),
        ("TLS", "memory_size", 4),
        ("LOAD", "alignment", 4096),
        ("LOAD", "flags", 2),
        ("GNU_STACK", "flags", 1),
        ("GNU_STACK", "memory_size", 4096),
        ("GNU_RELRO", "address", 4),
        ("DYNAMIC", "memory_size", -16),
    ],
)
def test_another_field_of_a_segment(pair, kind, field, step):
    first, other = pair
    other = with_segment(other, kind, field, lambda value: value + step)
    assert differences(first, other) == [["the segments"]]


def test_a_segment_that_starts_before_its_table():
    first, other = map(built, PAIRS["lld"])
    other = with_segment(other, "DYNAMIC", "address", lambda at: at - 16)
    first = with_segment(first, "DYNAMIC", "address", lambda at: at - 32)
    first, other = (
        with_segment(one, "DYNAMIC", "memory_size", lambda size, more=more: size + more)
        for one, more in ((first, 32), (other, 16))
    )
    assert differences(first, other) == [["the segments"]]


def test_another_version_in_the_files_header(pair):
    first, other = pair
    assert differences(first, changed(other, 0, (20, "I"), lambda _: 2)) == [["the file's header"]]


def test_a_library_without_device_code_must_be_mapped_as_its_sections_say():
    first = (built("lld-gfx90a.so")).replace(b".hip_fatbin\0", b".own_fatbin\0")
    other = with_segment(first, "LOAD", "offset", lambda offset: offset + 4096)
    assert host_differences(Host(Memory(first)), [Host(Memory(first))]) == [[]]
    with pytest.raises(KpackError, match="not mapped where its header says"):
        host_differences(Host(Memory(first)), [Host(Memory(other))])


def test_data_is_compared_even_under_the_name_of_a_build_id(pair):
    first, other = (with_section(one, ".note.gnu.build-id", "type", lambda _: 1) for one in pair)
    assert differences(first, other) == [["section .note.gnu.build-id"]]


def test_packed_relocations_that_the_dynamic_linker_skips():
    first, other = map(built, PAIRS["bfd"])
    size = sections(other)[".relr.dyn"].size
    other = other.replace(struct.pack("<qQ", 35, size), struct.pack("<qQ", 35, size - 8))
    with pytest.raises(KpackError, match="packed relocations"):
        differences(first, other)


@pytest.mark.parametrize("field", SYMBOL)
def test_another_field_of_a_symbol(pair, field):
    first, other = pair
    (found,) = differences(first, with_symbol(other, "total_cost", field, lambda value: value + 1))
    assert "total_cost" in found


@pytest.mark.parametrize("name", ["end", "_edata", "etext"])
def test_an_export_with_the_name_of_a_linkers_symbol(pair, name):
    first, other = (one.replace(b"total_cost", name.encode().ljust(10, b"\0")) for one in pair)
    assert differences(first, other) == [[]]
    assert differences(first, with_symbol(other, name, "value", lambda at: at + 16)) == [[name]]


def test_a_symbol_at_the_end_of_the_device_code(pair):
    first, other = (
        with_symbol(one, "total_cost", "value", lambda _, one=one: sections(one)[".hip_fatbin"].end)
        for one in pair
    )
    assert differences(first, other) == [[]]


def taking(content, target):
    """Turn a function's `mov rdi, [rip + n]` into a `lea` that takes the address `target`."""
    start = content.index(b"\x48\x8b\x3d", function(content, "launch_reduce").start)
    end = start + 7 - sections(content)[".text"].offset_of(0)
    return (
        content[:start] + b"\x48\x8d\x3d" + struct.pack("<i", target - end) + content[start + 7 :]
    )


def start_of(content, name):
    return function(content, name).start - sections(content)[".text"].offset_of(0)


# Where `table - N` may fall. In the first three, N differs by just what the table moved.
STRAYS = {
    "before the file": lambda _: -0x4000,
    "in the header": lambda _: 0x40,
    "in the symbols": lambda content: sections(content)[".dynsym"].address + 0x100,
    "in the device code": lambda content: sections(content)[".data"].address - 0x10000,
    "in the unwind tables": lambda content: sections(content)[".eh_frame"].address + 0x400,
    "inside a function": lambda content: start_of(content, "launch_activation") + 8,
    "after the file": lambda content: sections(content)[".data"].address + 0x10000,
}


@pytest.mark.parametrize("place", STRAYS)
def test_a_stray_address_is_refused_with_the_reason(place):
    first, other = (taking(one, STRAYS[place](one)) for one in map(built, PAIRS["lld"]))
    ((found,),) = differences(first, other)
    assert found.startswith("launch_reduce (perhaps: ") and "`table[i - N]`" in found


def test_a_stray_address_is_harmless_where_nothing_moved():
    first, other = (taking(built(name), -0x4000) for name in PAIRS["lld"])
    assert [bool(found) for found in differences(first, first, other)] == [False, True]


@pytest.mark.parametrize(
    "target",
    [
        lambda _: 0,
        lambda content: sections(content)[".init_array"].address - 64,
        lambda content: sections(content)[".eh_frame"].address,
        lambda content: start_of(content, "launch_activation"),
        lambda content: start_of(content, "launch_reduce") + 8,
    ],
    ids=["the header", "just before data", "a section", "a function", "its own label"],
)
def test_addresses_that_show_their_section(target):
    assert differences(*(taking(one, target(one)) for one in map(built, PAIRS["lld"]))) == [[]]


def test_a_stray_pointer_in_data(pair):
    def pointing(content):
        """`.init_array` starts with a pointer. Its target is in a relocation, or in the slot."""
        slot = sections(content)[".init_array"]
        if ".relr.dyn" in sections(content):
            return changed(content, slot.offset, (0, "Q"), lambda _: 0x40)
        row = content.index(struct.pack("<QQ", slot.address, 8))
        return changed(content, row, (16, "Q"), lambda _: 0x40)

    ((found,),) = differences(*map(pointing, pair))
    assert found.startswith("section .init_array (perhaps: ")


@pytest.fixture
def dlls():
    return tuple(map(built, PAIRS["msvc"]))


def pe(content):
    return read_image(Memory(content))


def offset_of(content, address):
    return pe(content).section_at(address).offset_of(address)


@pytest.mark.parametrize("offset", [64, 68, 72, 76])
def test_another_version_in_a_dlls_header(dlls, offset):
    first, other = dlls
    other = changed(other, pe(other).headers.start, (offset, "H"), lambda value: value + 1)
    assert differences(first, other) == [["the file's header"]]


def test_an_export_behind_the_device_code_must_move_with_its_section(dlls):
    def exporting(content, address):
        exports = offset_of(content, pe(content).headers.directory(0)[0])
        (table,) = struct.unpack_from("<I", content, exports + 28)
        return changed(content, offset_of(content, table), (0, "I"), lambda _: address)

    places = [sections(one)["_RDATA"].address for one in dlls]
    assert places[0] != places[1]
    assert differences(*map(exporting, dlls, places)) == [[]]
    assert is_refused(*(exporting(one, places[0]) for one in dlls))


@pytest.mark.parametrize(("kind", "is_same"), [(2, True), (20, False)])
def test_only_a_debuggers_records_may_differ(dlls, kind, is_same):
    """Type 2 names the debug file. Type 20 has flags that Windows reads."""

    def with_record(content, value):
        address = sections(content)[".text"].address
        content = bytearray(content)
        struct.pack_into(
            "<II", content, pe(bytes(content)).headers.directory_offset(6), address, 28
        )
        entry = struct.pack("<4xI4xIIII", value, kind, 4, address + 28, value)
        start = offset_of(bytes(content), address)
        content[start : start + 32] = entry + bytes([value] * 4)
        return bytes(content)

    assert is_refused(*map(with_record, dlls, (1, 2))) != is_same


def test_a_loaded_section_is_compared_whatever_its_name(dlls):
    first, other = (one.replace(b"_RDATA\0\0", b".debug_x") for one in dlls)
    other = changed(other, sections(other)[".debug_x"].offset, (0, "B"), lambda value: value + 1)
    assert differences(first, other) == [["section .debug_x"]]


@pytest.mark.parametrize("trailer", ["signature", "symbols"])
def test_bytes_before_a_dlls_signature_or_symbols_count(dlls, trailer):
    def extended(content, payload, own):
        headers, start = pe(content).headers, len(content) + len(payload)
        if trailer == "signature":
            content = changed(content, headers.directory_offset(4), (0, "I"), lambda _: start)
            content = changed(content, headers.directory_offset(4), (4, "I"), lambda _: 16)
            return content + payload + struct.pack("<IHH8s", 16, 0x200, 2, own)
        content = changed(content, headers.start, (12, "I"), lambda _: start)
        return content + payload + struct.pack("<I8s", 12, own)

    first = extended(dlls[0], b"payload1", b"one")
    assert differences(first, extended(dlls[1], b"payload1", b"two")) == [[]]
    assert is_refused(first, extended(dlls[1], b"payload2", b"one"))
