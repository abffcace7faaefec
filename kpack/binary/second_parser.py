"""Second parsers: pyelftools for ELF, and lief for PE. Each is slow to import, so that waits."""

from typing import IO, NamedTuple, cast

from kpack import limits
from kpack.binary.image import Image, Section
from kpack.io.data import Cursor, Data

# lief holds what it parses in memory. For a larger file, it gets only the headers.
_WHOLE_FILE_BYTES = 48 * limits.MIB
_PE_HEADER_BYTES = 1 << 16


class _Mapping(NamedTuple):
    """`size` bytes that a second parser finds mapped from file `offset` to `address`."""

    address: int
    offset: int
    size: int

    def covers(self, section: Section) -> bool:
        inside = self.address <= section.address and section.end <= self.address + self.size
        return inside and section.offset_of(self.address) == self.offset


def disagreements(image: Image) -> list[str]:
    """Return a message for each section that the second parser does not find where kpack does."""
    parser, read = ("lief", _pe_mappings) if image.is_windows else ("pyelftools", _elf_mappings)
    mappings = read(image.data)
    if mappings is None:
        return [f"{parser} cannot parse it"]
    messages = []
    for section in image.sections:
        if section.size and not any(mapping.covers(section) for mapping in mappings):
            messages.append(f"{parser} does not find section {section.name} mapped")
    return messages


def _pe_mappings(data: Data) -> list[_Mapping] | None:
    import lief

    lief.logging.disable()
    config = lief.PE.ParserConfig()
    config.parse_exports = config.parse_reloc = config.parse_rsrc = config.parse_signature = False
    size = data.size if data.size <= _WHOLE_FILE_BYTES else _PE_HEADER_BYTES
    binary = lief.PE.parse(data.head(size), config)
    if binary is None:
        return None
    return [
        _Mapping(section.virtual_address, section.offset, section.size)
        for section in binary.sections
    ]


def _elf_mappings(data: Data) -> list[_Mapping] | None:
    from elftools.common.exceptions import ELFError
    from elftools.common.utils import struct_parse
    from elftools.elf.elffile import ELFFile

    try:
        file = ELFFile(cast(IO[bytes], Cursor(data)))
        # `iter_segments` would also parse the symbols' hash table, which can be large.
        places = (file["e_phoff"] + n * file["e_phentsize"] for n in range(file.num_segments()))
        rows = [struct_parse(file.structs.Elf_Phdr, file.stream, place) for place in places]
    except ELFError:
        return None
    loads = (row for row in rows if row["p_type"] == "PT_LOAD")
    return [_Mapping(row["p_vaddr"], row["p_offset"], row["p_filesz"]) for row in loads]
