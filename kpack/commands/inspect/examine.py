"""Find all the GPU code in one file, including what `split` and `thin` cannot take out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary
from kpack.binary.gpu_objects import OFFLOAD_MAGIC
from kpack.binary.other_code import OtherGpuCode, find_other_code
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError, os_errors_explained
from kpack.formats import bundle, compressed
from kpack.io.data import Data
from kpack.loaders import PACK_MAGICS, read_pack
from kpack.loaders.lookup import distinct_code, processors_of
from kpack.wheels.deflate.inflation import Checkpoint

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
    checkpoints: Sequence[Checkpoint] = ()  # in the deflate stream, if it is a wheel's host binary


def may_hold_code(start: bytes) -> bool:
    """Whether a file may hold GPU code, judging only by its first `START_BYTES` bytes."""
    return start.startswith(_STARTS)


def examine(name: str, content: Data, binary: FatBinary | None) -> FileCode:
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


def unreadable(message: str) -> Notice:
    return notice("unreadable", message, harmless=True)


@contextmanager
def passed_over_if_unreadable(notices: list[Notice]) -> Iterator[None]:
    """Catch a read error in the block, and append it to `notices` as a warning."""
    try:
        with os_errors_explained():
            yield
    except KpackError as error:
        notices.append(unreadable(error.lines[0]))
