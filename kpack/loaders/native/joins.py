"""Check the loader's cache of joined packs, which loader/cache.c and loader/assemble.c write.

A file starts with its key: a line that says how it was made, and a line for each pack. After a zero
byte comes the end of each wrapper's bundle, or 0. A bundle ends with the packs' code, in order.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from struct import Struct

from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.formats.bundle_pack import has_its_identity, read_bundle_pack
from kpack.formats.compressed import unzstd
from kpack.formats.marker import ENTRY_POINT, entry_name
from kpack.io.data import Data, OpenFile
from kpack.limits import MIB

_END = Struct("<Q")


def damaged_joins(sites: Iterable[Path]) -> list[Path]:
    """List the cached files whose code is not that of the packs they were made from.

    Only those count that the loader would use now, for packs in one of the folders `sites`.
    """
    folders = [site.resolve() for site in sites]
    damaged = []
    for path in sorted(_cache_folder().glob("*.bundles")):
        # The loader may delete a file at any time, and a damaged pack has a finding of its own.
        with suppress(OSError, KpackError), ExitStack() as files:
            joined = OpenFile(files.enter_context(path.open("rb")))
            key = joined.head(MIB).partition(b"\0")[0]
            sources = _installed_sources(os.fsdecode(key))
            holders = [source.parent.resolve() for source in sources]
            if any(holder.is_relative_to(folder) for holder in holders for folder in folders):
                packs = [OpenFile(files.enter_context(source.open("rb"))) for source in sources]
                if _differs(joined, key, packs):
                    damaged.append(path)
    return damaged


def _cache_folder() -> Path:
    if sys.platform == "win32":
        cache = os.environ.get("LOCALAPPDATA", "")
    else:
        cache = os.environ.get("XDG_CACHE_HOME", "")
        if not cache.startswith("/"):
            cache = os.path.expanduser("~/.cache")
    return Path(cache, "kpack-joined")


def _installed_sources(key: str) -> list[Path]:
    """Return the packs that `key` names, or none if any has been changed or installed again."""
    first, *lines = key.split("\n")
    if not first.startswith(f"{ENTRY_POINT} "):
        return []
    sources = []
    for line in lines:
        *stated, name = line.split(" ", 4)
        own, around = Path(name).stat(), Path(name).parent.stat()
        number = 0 if sys.platform == "win32" else own.st_ino
        if stated != list(map(str, (number, own.st_size, own.st_mtime_ns, around.st_mtime_ns))):
            return []
        sources.append(Path(name))
    return sources


def _differs(joined: Data, key: bytes, contents: list[OpenFile]) -> bool:
    packs = [read_bundle_pack(content, "") for content in contents]
    is_decoded = key.split(b" ")[1] == b"decoded"
    for index in range(max(len(pack.kernels) for pack in packs)):
        (end,) = joined.unpack(_END, len(key) + 1 + index * _END.size)
        parts: list[Bundle] = []
        for pack in packs:
            by_target = pack.kernels.get(entry_name(pack.identity, index), {})
            parts += {bundle for bundle, _ in by_target.values()}
        if end and not _ends_with_code(joined.slice(0, end), parts, is_decoded):
            return all(map(has_its_identity, contents, packs))
    return False


def _ends_with_code(joined: Data, parts: Iterable[Bundle], is_decoded: bool) -> bool:
    codes = [_code_of(part, is_decoded) for part in parts]
    position = joined.size - sum(size for size, _ in codes)
    for chunk in chain.from_iterable(chunks for _, chunks in codes):
        if joined.read(position, len(chunk)) != chunk:
            return False
        position += len(chunk)
    return True


def _code_of(part: Bundle, is_decoded: bool) -> tuple[int, Iterator[bytes]]:
    """Return the size and the bytes of what a join takes from one pack's bundle."""
    start = part.entries[0].offset  # the host's empty entry lies where the code starts
    if part.envelope and is_decoded:
        return part.envelope.raw_size - start, unzstd(part.envelope.body)
    code = part.envelope.body if part.envelope else part.data.slice(start)
    return code.size, code.chunks()
