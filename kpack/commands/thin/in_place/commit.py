"""Put prepared changes into effect.

After each step every library works, every `RECORD` is true, and a rerun finds what is left to do.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kpack.commands.thin.in_place.changes import Change, NewFile
from kpack.commands.thin.in_place.records import plan_bookkeeping
from kpack.commands.thin.in_place.replacing import Identity, Stage, copy_attributes
from kpack.commands.thin.in_place.survey import Survey
from kpack.commands.thin.links import follow


def commit(survey: Survey, changes: Sequence[Change], stage: Stage) -> None:
    """Replace and remove files as `changes` say, and keep the packages' books."""
    books = plan_bookkeeping(survey, changes)
    new_files = distinct_new_files(changes)
    removed = [path for change in changes for path in change.removed]
    folders = _folders_that_may_go(changes, survey.root)
    # What can still be refused is refused before the first change.
    for path in (*removed, *books.after.records):
        stage.will_change(path.parent)
    for new_file in new_files:
        stage.link(new_file.first_path, new_file.paths)

    _put(books.during.records, stage)
    _put(books.during.manifests, stage)
    for new_file in new_files:
        for path in new_file.paths:
            new_file.old.refuse_unless_at(path)
        stage.replace(new_file.paths)
    _remove(removed)
    _remove_if_empty(folders, stage)
    _put(books.after.manifests, stage)
    _put(books.after.records, stage)
    _sweep(changes, stage)


def distinct_new_files(changes: Sequence[Change]) -> list[NewFile]:
    """Each new file once, however many names it has."""
    new_files: list[NewFile] = []
    for change in changes:
        new_files += change.new_files.values()
    return list(dict.fromkeys(new_files))


def _put(texts: Mapping[Path, bytes], stage: Stage) -> None:
    """Write files of `.dist-info` folders. A new one gets the attributes of its `RECORD`."""
    linked: dict[tuple[Identity, bytes], list[Path]] = {}
    for path, text in texts.items():
        linked.setdefault((Identity.of(path.with_name("RECORD")), text), []).append(path)
    for (_, text), paths in linked.items():
        place = stage.place_for(paths[0])
        place.unlink(missing_ok=True)
        place.write_bytes(text)
        copy_attributes(paths[0].with_name("RECORD"), place)
        stage.link(paths[0], paths)
        stage.replace(paths)


def _remove(paths: Sequence[Path]) -> None:
    # The longest way of links goes first, so that no link is left without what it leads to.
    for path in sorted(paths, key=_links_on_the_way, reverse=True):
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)


def _links_on_the_way(path: Path) -> int:
    return len(follow(str(path))) if path.is_symlink() else 0


def _folders_that_may_go(changes: Sequence[Change], root: Path) -> list[Path]:
    """The dropped folders and, as pip has it, those above a package's dropped files.

    The deepest come first.
    """
    folders: set[Path] = set()
    for change in changes:
        for path in change.removed:
            if os.path.isdir(path) and not path.is_symlink():
                folders.add(path)
            folder = path.parent
            while change.part.package and folder != root and folder not in folders:
                folders.add(folder)
                folder = folder.parent
    return sorted(folders, key=lambda folder: (-len(folder.parts), folder))


def _remove_if_empty(folders: Sequence[Path], stage: Stage) -> None:
    for folder in folders:
        with suppress(OSError):
            if not os.listdir(folder) and os.access(folder.parent, os.W_OK):
                stage.will_change(folder.parent)
                folder.rmdir()


def _sweep(changes: Sequence[Change], stage: Stage) -> None:
    folders: set[Path] = set()
    for change in changes:
        part = change.part
        folders.update(part.paths[name].parent for name in part.plan.inventory.binaries)
        if part.package:
            folders.add(part.package.dist_info)
    for folder in folders:
        stage.sweep(folder)
