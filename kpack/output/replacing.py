"""Replace a file by renaming a new one over it: a hard link in a cache keeps the old bytes."""

import errno
import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kpack.errors import KpackError
from kpack.io.lock import locked, tree_locked
from kpack.scan.files import LOCK_NAME, STAGE_NAME


class Stage:
    """Hidden folders that hold new files until they replace the old ones.

    New files are staged in `home`. A rename cannot cross file systems, so a file that belongs on
    another one is staged beside the old file.
    """

    def __init__(self, home: Path) -> None:
        self._home = home
        self._stages: dict[Path, Path] = {}
        self._folder_times: dict[Path, os.stat_result] = {}
        self._is_between_links = False
        self.will_change(home)

    def will_change(self, folder: Path) -> None:
        """Record the times of `folder`, to restore them later. Raises if it is read-only."""
        if folder not in self._folder_times and os.path.isdir(folder):
            if not os.access(folder, os.W_OK | os.X_OK):
                raise KpackError(f"cannot change {folder}: it is read-only for this user")
            self._folder_times[folder] = folder.stat()

    def place_for(self, path: Path) -> Path:
        """Return the staging path for the replacement of `path`. It is the same in every run."""
        folder = path.parent
        if folder not in self._stages:
            self.will_change(folder)
            parent = self._home if _is_one_file_system(self._home, folder) else folder
            stage = parent / STAGE_NAME
            if stage.is_symlink():
                stage.unlink()
            stage.mkdir(exist_ok=True)
            self._stages[folder] = stage
        return self._stages[folder] / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]

    def link(self, made_for: Path, paths: Sequence[Path]) -> None:
        """Hard-link the staged replacement of `made_for`, so that it replaces `paths` too."""
        first = self.place_for(made_for)
        for place in map(self.place_for, paths):
            if not (place.exists() and place.samefile(first)):
                place.unlink(missing_ok=True)
                os.link(first, place)

    def replace(self, paths: Sequence[Path]) -> None:
        """Rename the staged replacements over `paths`, which are hard links to one file."""
        for path in paths:
            self.place_for(path).replace(path)
            self._is_between_links = True
        self._is_between_links = False

    def sweep(self, folder: Path) -> None:
        """Remove the stage and the lock file that a killed run left in `folder`."""
        stage, lock = folder / STAGE_NAME, folder / LOCK_NAME
        if folder == self._home or lock.is_symlink() or not os.access(folder, os.W_OK | os.X_OK):
            return
        self.will_change(folder)
        # A run that writes its outputs into `folder` may still be alive.
        with suppress(OSError), locked(lock):
            shutil.rmtree(stage, ignore_errors=True)

    def clear(self) -> None:
        """Remove the stages, unless a rerun needs them to finish replacing a set of hard links."""
        if not self._is_between_links:
            for stage in {self._home / STAGE_NAME, *self._stages.values()}:
                shutil.rmtree(stage, ignore_errors=True)

    def restore_folder_times(self) -> None:
        for folder, status in self._folder_times.items():
            with suppress(OSError):  # It may be gone, or someone else's.
                os.utime(folder, ns=(status.st_atime_ns, status.st_mtime_ns))


@contextmanager
def open_stage(root: Path, home: Path, dry_run: bool) -> Iterator[Stage | None]:
    """Wait for other runs that touch `root`, and open a stage in `home`. A dry run has none."""
    if dry_run:
        yield None
        return
    with tree_locked(root), ExitStack() as cleanup:
        stage = Stage(home)
        cleanup.callback(stage.restore_folder_times)
        if (home / LOCK_NAME).is_symlink():
            (home / LOCK_NAME).unlink()
        # A run that writes its outputs into `home` has its stage in the same place.
        cleanup.enter_context(locked(home / LOCK_NAME))
        cleanup.callback(stage.clear)
        yield stage


def _is_one_file_system(home: Path, folder: Path) -> bool:
    if home.stat().st_dev != folder.stat().st_dev:
        return False
    # A bind mount, such as a container's volume, can have the same device number. Linux refuses
    # a rename across it before it notices that there is no such file.
    try:
        os.rename(home / f"{STAGE_NAME}-none", folder / f"{STAGE_NAME}-none")
    except OSError as error:
        return error.errno != errno.EXDEV
    return True


def copy_attributes(old: Path, new: Path) -> list[str]:
    """Give `new` the owner, extended attributes, mode and times of `old`.

    Returns a phrase, such as "its owner", for each thing that could not be copied.
    """
    status, lost = old.stat(), []

    def attempt(what: str, change: Callable[..., None], *arguments: object) -> None:
        try:
            change(new, *arguments)
        except PermissionError:
            lost.append(what)

    # The owner goes first: changing it clears the set-user-ID bit and the capabilities.
    if sys.platform != "win32":
        now = new.stat()
        if (now.st_uid, now.st_gid) != (status.st_uid, status.st_gid):
            attempt("its owner", os.chown, status.st_uid, status.st_gid)
    if sys.platform == "linux":
        wanted, inherited = _extended_attributes(old), _extended_attributes(new)
        for name in inherited.keys() - wanted.keys():
            with suppress(OSError):
                os.removexattr(new, name)
        for name, value in wanted.items():
            if inherited.get(name) != value:
                attempt(f"its attribute {name}", os.setxattr, name, value)
    new.chmod(stat.S_IMODE(status.st_mode))
    os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
    return lost


if sys.platform == "linux":

    def _extended_attributes(path: Path) -> dict[str, bytes]:
        try:
            return {name: os.getxattr(path, name) for name in os.listxattr(path)}
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            return {}
