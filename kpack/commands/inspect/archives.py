"""Find the GPU code in a tar or ZIP archive inside a wheel."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import IO, cast

from kpack import limits
from kpack.binary.fatbin import read_fat_binary
from kpack.binary.other_code import OtherGpuCode
from kpack.commands.inspect.examine import START_BYTES, examine, may_hold_code
from kpack.errors import KpackError
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.io.data import Cursor, Data
from kpack.io.scratch import Scratch

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
# zipfile raises RuntimeError for an encrypted member, and for a method that it does not know.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, RuntimeError, ValueError),
)


def examine_archive(
    name: str, content: Data, registry: Registry, scratch: Scratch
) -> list[OtherGpuCode]:
    """Sum up the database files and the GPU code in the archive `name`, for each set of targets."""
    totals: dict[tuple[str, ...], tuple[int, int]] = {}
    unpacked = 0
    try:
        for path, size, file in _files(name, cast(IO[bytes], Cursor(content))):
            unpacked += size
            limits.enforce(f"the unpacked size of {name}", unpacked, limits.UNPACKED_BYTES)
            for targets, code_size, count in _code_in(path, size, file, registry, scratch):
                old_size, old_count = totals.get(targets, (0, 0))
                totals[targets] = (old_size + code_size, old_count + count)
    except _DAMAGE as error:
        raise KpackError(f"{name} cannot be read as an archive: {error}") from error
    return [OtherGpuCode(name, "archive", *total, targets) for targets, total in totals.items()]


def _files(name: str, archive: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield each regular file's path, size and content."""
    if name.endswith(".zip"):
        with zipfile.ZipFile(archive) as opened:
            for info in opened.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, opened.open(info)
        return
    with tarfile.open(fileobj=archive) as tar:
        for number, member in enumerate(tar, 1):
            limits.enforce(f"the number of files in {name}", number, limits.MEMBERS)
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name, member.size, file


def _code_in(
    path: str, size: int, file: IO[bytes], registry: Registry, scratch: Scratch
) -> Iterator[tuple[tuple[str, ...], int, int]]:
    """Yield (targets, size, count) for each piece of GPU code in one file."""
    if database := find_databases([path], registry).get(path):
        yield (database.key,), size, 1
        return
    chunk = file.read(START_BYTES)
    if not may_hold_code(chunk):
        return
    with scratch.spooled(chain([chunk], iter(lambda: file.read(limits.MIB), b""))) as content:
        found = examine(path, content, read_fat_binary(content, path))
        for other in found.other_code:
            yield other.targets, other.size, other.count
        if found.binary is None:
            return
        for bundle in found.binary.bundles.values():
            for target, entry in bundle.code_objects.items():
                yield (target.processor,), entry.size, 1
