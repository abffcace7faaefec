"""lief, as a second opinion on binaries. Importing it is slow, so that waits for first use."""

import warnings
from typing import Any

from kpack import limits
from kpack.binary.elf_headers import SEGMENT_SIZE, structs
from kpack.binary.image import Image
from kpack.io.data import Data

# lief holds what it parses in memory. Of a larger file it is shown only the headers.
_WHOLE_FILE_BYTES = 48 * limits.MIB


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
    limits.enforce("the size of a HIP runtime", pe_file.size, 256 * limits.MIB)
    binary = _parse(pe_file.head(pe_file.size))
    libraries = [*binary.imports, *binary.delay_imports] if binary else []
    return {entry.name for library in libraries for entry in library.entries}


def disagreements(image: Image) -> list[str]:
    """Each section that lief does not find mapped from where kpack read it."""
    data, is_pe = image.data, image.data.head(2) == b"MZ"
    if data.size <= _WHOLE_FILE_BYTES:
        content = data.head(data.size)
    else:
        content = data.head(1 << 16) if is_pe else _elf_program_headers(data)
    binary = _parse(content)
    if binary is None:
        return ["lief cannot parse it"]
    if is_pe:
        mapped = [(s.virtual_address, s.offset, s.size) for s in binary.sections]
    else:
        with warnings.catch_warnings(action="ignore"):  # of segment types that lief has no name for
            loads = [segment for segment in binary.segments if segment.type == segment.TYPE.LOAD]
        # lief cuts a segment's size in the file down to the bytes that it was shown.
        sizes = (s.physical_size if len(content) == data.size else s.virtual_size for s in loads)
        mapped = [(s.virtual_address, s.file_offset, n) for s, n in zip(loads, sizes, strict=True)]
    return [
        f"lief does not find section {section.name} mapped"
        for section in image.sections
        if section.size
        and not any(
            address <= section.address
            and section.offset_of(address) == offset
            and section.end <= address + size
            for address, offset, size in mapped
        )
    ]


def _elf_program_headers(data: Data) -> bytes:
    """A file of just the ELF header and the program headers, wherever those were."""
    layout = structs().Elf_Ehdr
    header = layout.parse(data.head(layout.sizeof()))
    table = data.read(header.e_phoff, header.e_phnum * SEGMENT_SIZE)
    header.update({"e_phoff": layout.sizeof(), "e_shoff": 0, "e_shnum": 0, "e_shstrndx": 0})
    return bytes(layout.build(header)) + table
