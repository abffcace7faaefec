"""Each field of a section, a segment and a symbol that matters is compared, in any layout."""

import io
import struct

import pytest
from elftools.elf.elffile import ELFFile

from fixtures.wheels import binary
from tests.binary.rewrites import parsed, split
from tests.binary.samples import patched
from tests.binary.test_changes import changes, program_header

SECTION_FIELDS = {"type": 4, "flags": 8, "address": 16, "size": 32, "alignment": 48}
SEGMENT_FIELDS = {"flags": 4, "address": 16, "file size": 32, "memory size": 40, "alignment": 48}
SYMBOL_FIELDS = {"name": 0, "kind": 4, "visibility": 5, "value": 8, "size": 16}
PT_GNU_STACK, PT_GNU_RELRO = 0x6474E551, 0x6474E552


def elf(content):
    return ELFFile(io.BytesIO(content))


def section_header(name, field):
    return lambda c: elf(c)["e_shoff"] + 64 * elf(c).get_section_index(name) + field


def symbol(name, field):
    def offset(content):
        table = elf(content).get_section_by_name(".dynsym")
        names = [one.name for one in table.iter_symbols()]
        return table["sh_offset"] + 24 * names.index(name) + field

    return offset


def pe_header(field):
    return lambda content: struct.unpack_from("<I", content, 0x3C)[0] + field


ELF_PLACES = {
    **{f".bss {what}": section_header(".bss", at) for what, at in SECTION_FIELDS.items()},
    **{f".data {what}": section_header(".data", at) for what, at in SECTION_FIELDS.items()},
    **{f"symbol {what}": symbol("answer", at) for what, at in SYMBOL_FIELDS.items()},
    **{
        f"RELRO {what}": lambda content, at=at: program_header(content, PT_GNU_RELRO) + at
        for what, at in SEGMENT_FIELDS.items()
    },
    "executable stack": lambda content: program_header(content, PT_GNU_STACK) + 4,
    "end of the zeroed data": lambda content: program_header(content, 1, flags=2) + 41,
    "relocation": lambda content: elf(content).get_section_by_name(".rela.dyn")["sh_offset"] + 16,
    "system": lambda content: 7,
}
PE_PLACES = {
    "entry point": pe_header(40),
    "DLL flags": pe_header(94),
    "exception table": pe_header(136 + 3 * 8),
    "relocation": lambda content: parsed(content).image.section((".reloc",)).offset + 8,
}
CASES = {
    **{name: ("plain.so", place) for name, place in ELF_PLACES.items()},
    **{f"PE {name}": ("windows/lld.dll", place) for name, place in PE_PLACES.items()},
}


@pytest.mark.parametrize("by_kpack", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_a_changed_field_is_noticed(case, by_kpack):
    name, place = CASES[case]
    host = split(binary(name))
    offset = place(host)
    smaller = bytes([(host[offset] - 1) % 256])
    assert changes(binary(name), patched(host, offset, smaller), by_kpack)


def test_program_headers_that_are_mapped_over_the_marker():
    """Their segment stays in the marker's page, but starts a page later in the file."""
    fat = binary("plain.so")
    host = bytearray(split(fat))
    table, count = elf(host)["e_phoff"], elf(host)["e_phnum"]
    host[table:table] = bytes(4096)

    def follow(field):
        (offset,) = struct.unpack_from("<Q", host, field)
        struct.pack_into("<Q", host, field, offset + 4096 * (offset >= table))
        return offset + 4096

    segments, sections = follow(32), follow(40)
    for number in range(count):
        follow(segments + 56 * number + 8)
    for number in range(struct.unpack_from("<H", host, 60)[0]):
        follow(sections + 64 * number + 24)
    (found,) = changes(fat, bytes(host))
    assert "replaces the last page" in found


@pytest.mark.parametrize(
    ("name", "size", "pinned"),
    [("my_kernels", 8, 1), ("my_kernels", 1 << 20, 2), ("end", 8, 1), ("end", 0, 0)],
)
def test_an_export_pins_each_bundle_that_it_covers(name, size, pinned):
    content = binary("exported.so")
    content = patched(content, symbol("my_kernels", 16)(content), struct.pack("<Q", size))
    found = parsed(content.replace(b"my_kernels", name.encode().ljust(10, b"\0")))
    assert sum(any(at in run for run in found.pinned) for at in found.bundles) == pinned
