"""Follow symbolic links, and find the files that they need."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath

from kpack.diagnostics.notices import Notice, notice
from kpack.gpus.databases import find_databases
from kpack.gpus.registry import Registry
from kpack.sizes import some_of

# Returns what the symlink at a path points to, or None if the path is not a symlink.
ReadLink = Callable[[str], str | None]

# Linux gives up after this many, which is how a loop ends.
_MOST_LINKS = 40


def read_link_on_disk(path: str) -> str | None:
    """Read a real symlink. This is the default `ReadLink`."""
    try:
        return os.readlink(path).removeprefix("\\\\?\\")
    except (OSError, ValueError):
        return None


def reading_as_an_image(root: Path) -> ReadLink:
    """Return a `ReadLink` for an unpacked image or package, in which `/` means `root`."""
    start = root.as_posix().removesuffix("/")

    def read_link(path: str) -> str | None:
        text = read_link_on_disk(path)
        is_inside = path.startswith(f"{start}/")
        return start + text if is_inside and text and text.startswith("/") else text

    return read_link


def follow(path: str, read_link: ReadLink = read_link_on_disk) -> list[str]:
    """Resolve `path`. Returns each symlink that was followed, and then the final path."""
    passed: list[str] = []
    here = PurePath()
    ahead = list(reversed(PurePath(path).parts))
    while ahead and len(passed) <= _MOST_LINKS:
        name = ahead.pop()
        step = here.parent if name == ".." else here / name
        text = read_link(step.as_posix())
        if text is None:
            here = step
        else:
            passed.append(step.as_posix())
            ahead += reversed(PurePath(text).parts)
    if ahead:
        here = PurePath(passed[-1])
    return [*passed, here.as_posix()]


def link_targets(
    *,
    dropped: Collection[str],
    files: Collection[str],
    links: Collection[str],
    readers: Sequence[ReadLink],
    gpus: Collection[str],
    registry: Registry,
) -> set[str]:
    """Find the paths in `dropped` that must be kept, because a kept symlink needs them.

    Args:
        dropped: The files and symlinks that are for other GPUs.
        files: All files and symlinks.
        links: The symlinks among them.
        readers: The ways to read a symlink. What it points to under any of them is kept.
        gpus: The GPUs that are kept.
    """
    dropped_below: dict[str, list[str]] = {}
    for path in dropped:
        for folder in PurePosixPath(path).parents:
            dropped_below.setdefault(str(folder), []).append(path)

    def needed_in_folder(link: str, folder: str) -> Iterable[str]:
        below, start = dropped_below[folder], f"{folder}/"
        if folder in (".", "/"):
            return []
        if all(file in dropped for file in files if file.startswith(start)):
            return below  # Without them, the folder itself would be removed.
        # Seen through the symlink, another GPU's file may have a path that belongs to a kept GPU.
        aliases = {f"{link}/{path.removeprefix(start)}": path for path in below}
        databases = find_databases(aliases, registry)
        return [
            aliases[alias]
            for alias, database in databases.items()
            if set(gpus) & set(database.gpus)
        ]

    spared: set[str] = set()
    staying = [link for link in links if link not in dropped]
    while staying:
        link = staying.pop()
        needed: list[str] = []
        for read_link in readers:
            way = follow(link, read_link)
            needed += way
            if way[-1] in dropped_below:
                needed += needed_in_folder(link, way[-1])
        for path in needed:
            if path in dropped and path not in spared:
                spared.add(path)
                if path in links:
                    staying.append(path)
    return spared


def link_target_notes(spared: Collection[str]) -> list[Notice]:
    """Return a warning about the files that were kept for a symlink, if there are any."""
    if not spared:
        return []
    message = f"kept {some_of(sorted(spared))}, for other GPUs, because a symbolic link leads there"
    return [notice("link-target", message)]
