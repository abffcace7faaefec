"""Find all the GPU code in one file, including what `split` and `thin` cannot take out."""

from collections.abc import Mapping
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary, read_fat_binary
from kpack.binary.gpu_objects import OFFLOAD_MAGIC
from kpack.binary.other_code import OtherGpuCode, find_other_code
from kpack.errors import KpackError
from kpack.formats import bundle, compressed
from kpack.io.data import Data
from kpack.loaders import PACK_MAGICS, read_pack
from kpack.loaders.lookup import distinct_code, processors_of

_ELF_MAGIC, _PE_MAGIC, _ARCHIVE_MAGIC = b"\x7fELF", b"MZ", b"!<arch>\n"
_STARTS = (
    _ELF_MAGIC,
    _PE_MAGIC,
    _ARCHIVE_MAGIC,
    OFFLOAD_MAGIC,
    bundle.MAGIC,
    compressed.MAGIC,
    *PACK_MAGICS,
)
START_BYTES = max(map(len, _STARTS))


class FileCode(NamedTuple):
    """The GPU code in one file."""

    binary: FatBinary | None  # if it has wrappers or a device-code section
    other_code: list[OtherGpuCode]


def may_hold_code(start: bytes) -> bool:
    """Whether a file may hold GPU code, judging only by its first `START_BYTES` bytes."""
    return start.startswith(_STARTS)


def examine(name: str, content: Data, place: str) -> FileCode:
    """Find the GPU code in the file `name`. `place` names the file in error messages."""
    return examine_besides(name, content, read_fat_binary(content, place))


def examine_besides(name: str, content: Data, binary: FatBinary | None) -> FileCode:
    """Search the file `name` for the GPU code that is not in the bundles of `binary`."""
    if content.head(START_BYTES).startswith(PACK_MAGICS):
        return FileCode(None, _as_stray_pack(name, content))
    return FileCode(binary, find_other_code(name, content, binary))


def _as_stray_pack(name: str, content: Data) -> list[OtherGpuCode]:
    """Describe a pack that no marker points to as an ordinary file with GPU code."""
    try:
        found = read_pack(content, name)
    except KpackError:
        return []
    count = len(distinct_code(found))
    return [OtherGpuCode(name, "pack", content.size, count, processors_of(found))]


def binaries_among(examined: Mapping[str, FileCode]) -> dict[str, FatBinary]:
    return {name: found.binary for name, found in examined.items() if found.binary}
