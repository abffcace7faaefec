"""Apply the prepared changes to the disk.

The steps are ordered so that after each one every library works, and a rerun can finish the job.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kpack.commands.thin_in_place.changes import Change, NewFile
from kpack.commands.thin_in_place.plan import DiskPlan
from kpack.commands.thin_in_place.records import plan_metadata
from kpack.errors import KpackError, located, os_errors_explained
from kpack.io.data import ChangedFileError
from kpack.output.replacing import Stage, copy_attributes
from kpack.output.staging import FileIdentity
from kpack.scan.files import UNFINISHED
from kpack.scan.links import follow

_UNFINISHED_ADVICE = "some files are thinned already; run the same command again to finish"
_MARK_TEXT = "`kpack thin` is at work here, or was stopped. The same command finishes the job.\n"


def commit(disk_plan: DiskPlan, changes: Sequence[Change], stage: Stage) -> None:
    """Replace and remove files as `changes` say, and update the packages' metadata."""
    root, metadata = disk_plan.disk.root, plan_metadata(disk_plan, changes)
    links: dict[NewFile, list[Path]] = {}
    for change in changes:
        for path, new_file in change.rewritten.items():
            links.setdefault(new_file, []).append(path)
    removed = [path for change in changes for path in change.plan.dropped_paths]
    folders = _folders_that_may_go(changes, root)
    packages = [change.plan.package for change in changes]
    marks = {(package.site if package else root) / UNFINISHED for package in packages}
    if disk_plan.disk.unowned:
        marks.update(root / name for name in disk_plan.listing.unfinished)
    # Do everything that can still be refused, or fail to be written, before the first change.
    for path in (*removed, *metadata.after, *marks):
        stage.will_change(path.parent)
    for new_file, paths in links.items():
        stage.link(new_file.first_path, paths)
    during = _stage_texts(metadata.during, ".during", stage)
    after = _stage_texts(metadata.after, ".after", stage)

    with _marked_as_unfinished(marks):
        for place, path in during.items():
            place.replace(path)
        for new_file, paths in links.items():
            for path in paths:
                if not os.path.exists(path) or FileIdentity.of(path) != new_file.old:
                    raise ChangedFileError.at(path)
            stage.replace(paths)
        _remove(removed)
        _remove_if_empty(folders, stage)
        for place, path in after.items():
            place.replace(path)
    for folder in disk_plan.listing.staged:
        stage.sweep(root / folder)


@contextmanager
def _marked_as_unfinished(marks: Collection[Path]) -> Iterator[None]:
    """Create the files `marks`, and delete them if the block succeeds.

    Otherwise they stay for `doctor` to find, and the error tells the user to run the command again.
    """
    try:
        with os_errors_explained():
            for mark in marks:
                if not os.path.lexists(mark):
                    mark.write_text(_MARK_TEXT)
            yield
            for mark in marks:
                mark.unlink()
    except KpackError as error:
        error.lines += (_UNFINISHED_ADVICE,)
        raise
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(_UNFINISHED_ADVICE)
        raise


def _stage_texts(texts: Mapping[Path, bytes], suffix: str, stage: Stage) -> dict[Path, Path]:
    """Stage new versions of `.dist-info` files, and return {staged path: final path}.

    Each gets the attributes of its package's `RECORD`, and hard links stay hard links.
    """
    places = {}
    firsts: dict[tuple[FileIdentity, bytes], Path] = {}
    for path, text in texts.items():
        place, record = stage.place_for(path).with_suffix(suffix), path.with_name("RECORD")
        first = firsts.setdefault((FileIdentity.of(record), text), place)
        with located(f"cannot write {path}"), os_errors_explained():
            place.unlink(missing_ok=True)
            if first == place:
                place.write_bytes(text)
                copy_attributes(record, place)
            else:
                os.link(first, place)
        places[place] = path
    return places


def _remove(paths: Sequence[Path]) -> None:
    # Delete the longest symlink chains first, so that no link ever dangles.
    for path in sorted(paths, key=_links_on_the_way, reverse=True):
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)


def _links_on_the_way(path: Path) -> int:
    return len(follow(str(path))) if path.is_symlink() else 0


def _folders_that_may_go(changes: Sequence[Change], root: Path) -> list[Path]:
    """Return the folders to remove if they end up empty, the deepest first.

    These are the dropped folders and, as in pip, the parents of a package's dropped files.
    """
    folders: set[Path] = set()
    for change in changes:
        for path in change.plan.dropped_paths:
            if os.path.isdir(path) and not path.is_symlink():
                folders.add(path)
            folder = path.parent
            while change.plan.package and folder != root and folder not in folders:
                folders.add(folder)
                folder = folder.parent
    return sorted(folders, key=lambda folder: (-len(folder.parts), folder))


def _remove_if_empty(folders: Sequence[Path], stage: Stage) -> None:
    for folder in folders:
        with suppress(OSError):
            if not os.listdir(folder) and os.access(folder.parent, os.W_OK):
                stage.will_change(folder.parent)
                folder.rmdir()
