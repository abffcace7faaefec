"""Recognise a piece of AMD GPU code, such as a code object or a bundle, from its first bytes.

Each reader takes the bytes from the piece's start to the end of the file. It returns None if they
are not AMD GPU code, and raises KpackError if they are damaged.
"""

import re
from struct import Struct
from typing import NamedTuple

from kpack import limits
from kpack.binary.elf.headers import EM_AMDGPU, HEADER, FileHeader, read_headers
from kpack.binary.image import read_string
from kpack.formats.bundle import MAGIC, Entry, read_bundle
from kpack.io.data import Data

ELF_MAGIC = b"\x7fELF\x02\x01\x01"
# LLVM's offload binary, of which an `.llvm.offloading` section holds one for each GPU.
OFFLOAD_MAGIC = b"\x10\xff\x10\xad"

_AMD_TRIPLES = ("amdgcn-amd-", "spirv64-amd-")
# An offload binary's version, its size and the offset of its entry.
_OFFLOAD_HEADER = Struct("<4xIQQ")
# The entry's programming model, and the offset and number of its pairs of strings.
_OFFLOAD_ENTRY = Struct("<2xH4xQQ")
_STRING_PAIR = Struct("<QQ")
_MOST_STRINGS = 64
_OPENMP = 1
_TARGET_IN_NOTE = re.compile(rb"amdgcn-amd-amdhsa--(gfx[0-9a-f]+(?:-[0-9]+)?(?:-generic|-strict)?)")

# The low byte of a code object's `e_flags`: LLVM's EF_AMDGPU_MACH values.
_PROCESSORS = {
    0x20: "gfx600",
    0x21: "gfx601",
    0x22: "gfx700",
    0x23: "gfx701",
    0x24: "gfx702",
    0x25: "gfx703",
    0x26: "gfx704",
    0x28: "gfx801",
    0x29: "gfx802",
    0x2A: "gfx803",
    0x2B: "gfx810",
    0x2C: "gfx900",
    0x2D: "gfx902",
    0x2E: "gfx904",
    0x2F: "gfx906",
    0x30: "gfx908",
    0x31: "gfx909",
    0x32: "gfx90c",
    0x33: "gfx1010",
    0x34: "gfx1011",
    0x35: "gfx1012",
    0x36: "gfx1030",
    0x37: "gfx1031",
    0x38: "gfx1032",
    0x39: "gfx1033",
    0x3A: "gfx602",
    0x3B: "gfx705",
    0x3C: "gfx805",
    0x3D: "gfx1035",
    0x3E: "gfx1034",
    0x3F: "gfx90a",
    0x40: "gfx940",
    0x41: "gfx1100",
    0x42: "gfx1013",
    0x43: "gfx1150",
    0x44: "gfx1103",
    0x45: "gfx1036",
    0x46: "gfx1101",
    0x47: "gfx1102",
    0x48: "gfx1200",
    0x49: "gfx1250",
    0x4A: "gfx1151",
    0x4B: "gfx941",
    0x4C: "gfx942",
    0x4E: "gfx1201",
    0x4F: "gfx950",
    0x51: "gfx9-generic",
    0x52: "gfx10-1-generic",
    0x53: "gfx10-3-generic",
    0x54: "gfx11-generic",
    0x55: "gfx1152",
    0x58: "gfx1153",
    0x59: "gfx12-generic",
    0x5A: "gfx1251",
    0x5F: "gfx9-4-generic",
}


class FoundGpuCode(NamedTuple):
    """A piece of GPU code in a file.

    Attributes:
        processors: The target of each of its code objects; "" where that is not known.
    """

    size: int
    processors: tuple[str, ...]
    is_openmp: bool = False


def is_code_object(data: Data) -> bool:
    """Whether the ELF file `data` is for an AMD GPU."""
    return FileHeader(*data.unpack(HEADER)).machine == EM_AMDGPU


def read_code_object(data: Data) -> FoundGpuCode | None:
    if not is_code_object(data):
        return None
    content = data.slice(0, max(HEADER.size, read_headers(data).content_end))
    return FoundGpuCode(content.size, (processor_of(content),))


def processor_of(code_object: Data) -> str:
    """Return the target of `code_object`, or "" if neither its header nor its notes name one."""
    flags = FileHeader(*code_object.unpack(HEADER)).flags
    if known := _PROCESSORS.get(flags & 0xFF):
        return known
    match = _TARGET_IN_NOTE.search(code_object.head(16 * limits.MIB))
    return match[1].decode() if match else ""


def _amd_processor(entry_id: str) -> str | None:
    """Return the processor in the id of a bundle's entry, if the entry is for an AMD GPU."""
    if not entry_id.partition("-")[2].startswith(_AMD_TRIPLES):
        return None
    return Entry(entry_id, 0, 0).target.partition(":")[0]


def read_offload_bundle(data: Data) -> FoundGpuCode | None:
    bundle = read_bundle(data, "a bundle")
    found = [_amd_processor(entry.id) for entry in bundle.entries if entry.size]
    processors = tuple(processor for processor in found if processor is not None)
    return FoundGpuCode(bundle.data.size, processors) if processors else None


def read_offload_binary(data: Data) -> FoundGpuCode | None:
    version, size, entry_offset = data.unpack(_OFFLOAD_HEADER)
    if version != 1:
        return None
    content = data.slice(0, size)
    model, pairs_offset, count = content.unpack(_OFFLOAD_ENTRY, entry_offset)
    limits.enforce("its number of strings", count, _MOST_STRINGS)
    strings = {}
    for key, value in _STRING_PAIR.iter_unpack(
        content.read(pairs_offset, count * _STRING_PAIR.size)
    ):
        strings[read_string(content.slice(key))] = read_string(content.slice(value))
    if not strings.get("triple", "").startswith(_AMD_TRIPLES):
        return None
    return FoundGpuCode(size, (strings.get("arch", "").partition(":")[0],), model == _OPENMP)


def read_bundled_sections(object_file: Data) -> FoundGpuCode | None:
    """Find the device code of a host object file that was compiled with `-fgpu-rdc`.

    Clang's older driver puts each target's code in a section that is named like a bundle entry.
    """
    tables, size, processors = read_headers(object_file), 0, []
    for section in tables.sections:
        if not tables.names.startswith(MAGIC, section.name):
            continue
        entry_id = tables.name_of(section).removeprefix(MAGIC.decode())
        processor = _amd_processor(entry_id)
        if processor is not None:
            size += tables.content(section).size
            processors.append(processor)
    return FoundGpuCode(size, tuple(processors)) if processors else None
