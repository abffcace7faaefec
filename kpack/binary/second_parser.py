"""Use lief as a second parser of binaries. It is imported on first use, because that is slow."""

import warnings
from typing import Any, NamedTuple

from kpack import limits
from kpack.binary.elf.headers import HEADER, SEGMENT, FileHeader
from kpack.binary.image import Image, Section
from kpack.io.data import Data

# lief holds what it parses in memory. For a larger file, it gets only the headers.
_WHOLE_FILE_BYTES = 48 * limits.MIB
_PE_HEADER_BYTES = 1 << 16


class _Mapping(NamedTuple):
    """`size` bytes that lief finds mapped from file `offset` to `address`."""

    address: int
    offset: int
    size: int

    def covers(self, section: Section) -> bool:
        inside = self.address <= section.address and section.end <= self.address + self.size
        return inside and section.offset_of(self.address) == self.offset


def _parse(content: bytes) -> Any:
    import lief

    lief.logging.disable()
    if content.startswith(b"MZ"):
        pe = lief.PE.ParserConfig()
        pe.parse_exports = pe.parse_reloc = pe.parse_rsrc = pe.parse_signature = False
        return lief.PE.parse(content, pe)
    elf = lief.ELF.ParserConfig()
    elf.parse_dyn_symbols = elf.parse_symtab_symbols = elf.parse_symbol_versions = False
    elf.parse_relocations = False
    return lief.ELF.parse(content, elf)


def imported_functions(pe_file: Data) -> set[str]:
    """Return the names of the functions that a DLL imports, including delay-loaded ones."""
    limits.enforce("the size of a HIP runtime", pe_file.size, 256 * limits.MIB)
    binary = _parse(pe_file.head(pe_file.size))
    names: set[str] = set()
    if binary:
        for library in [*binary.imports, *binary.delay_imports]:
            names.update(entry.name for entry in library.entries)
    return names


def disagreements(image: Image) -> list[str]:
    """Return a message for each section that lief does not find mapped where kpack does."""
    data, is_pe = image.data, image.is_windows
    is_whole = data.size <= _WHOLE_FILE_BYTES
    if is_whole:
        binary = _parse(data.head(data.size))
    elif is_pe:
        binary = _parse(data.head(_PE_HEADER_BYTES))
    else:
        binary = _parse(_elf_program_headers(data))
    if binary is None:
        return ["lief cannot parse it"]
    if is_pe:
        mappings = [_Mapping(s.virtual_address, s.offset, s.size) for s in binary.sections]
    else:
        mappings = _elf_mappings(binary, is_whole)
    messages = []
    for section in image.sections:
        if section.size and not any(mapping.covers(section) for mapping in mappings):
            messages.append(f"lief does not find section {section.name} mapped")
    return messages


def _elf_mappings(binary: Any, is_whole: bool) -> list[_Mapping]:
    with warnings.catch_warnings(action="ignore"):  # of segment types that lief has no name for
        loads = [segment for segment in binary.segments if segment.type == segment.TYPE.LOAD]
    mappings = []
    for load in loads:
        # lief cuts a segment's size in the file down to the bytes that it was shown.
        size = load.physical_size if is_whole else load.virtual_size
        mappings.append(_Mapping(load.virtual_address, load.file_offset, size))
    return mappings


def _elf_program_headers(data: Data) -> bytes:
    """Return a file of just the ELF header and the program headers, wherever those were."""
    file = FileHeader(*data.unpack(HEADER))
    table = data.read(file.phoff, file.phnum * SEGMENT.size)
    return HEADER.pack(*file._replace(phoff=HEADER.size, shoff=0, shnum=0, shstrndx=0)) + table
