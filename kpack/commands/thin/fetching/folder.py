"""The folder that gets a lock: what an earlier run left there, and what takes its place."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from kpack.commands.thin.fetching.inputs import Input
from kpack.commands.thin.fetching.interpreter import Python
from kpack.commands.thin.fetching.locked import Locked, Note
from kpack.commands.thin.fetching.locks import Entry, Lock, requirements_lines
from kpack.commands.thin.fetching.split_releases import SplitHost
from kpack.commands.thin.results import LockFiles
from kpack.commands.thin.run import ThinRun
from kpack.errors import KpackError
from kpack.io.data import Data, Memory
from kpack.io.streams import sha256
from kpack.output.writer import Draft
from kpack.results import Output
from kpack.thinning.options import ThinOptions
from kpack.thinning.results import ThinResult
from kpack.wheels.names import parse_wheel_name, project_of_file

_PYLOCK, _REQUIREMENTS = "pylock.toml", "requirements.txt"
# The fields of METADATA that a resolver reads.
_RESOLVER_FIELDS = (
    "Metadata-Version",
    "Name",
    "Version",
    "Requires-Python",
    "Requires-Dist",
    "Provides-Extra",
)
_HEADER = "# Written by kpack, for a pip that cannot read pylock.toml."


class Folder:
    """The output folder of `run`. Its lock has a note on each wheel, under `[tool.kpack]`."""

    def __init__(self, run: ThinRun, registry_files: Sequence[Path]) -> None:
        self._run, self._path = run, run.delivery.out or Path()
        self._settings = _settings(run.options, registry_files)
        self._earlier: dict[str, Note] = {}
        self._outdated: list[Note] = []
        if run.delivery.out is not None:
            for name in (_PYLOCK, _REQUIREMENTS):
                run.delivery.claim(name, Path(name))
            self._earlier = _read_notes(self._path)
            run.replaceable.update(note.output for note in self._earlier.values())

    @property
    def known_metadata(self) -> dict[str | None, str]:
        return {note.source: note.metadata for note in self._earlier.values()}

    def recognise(self, locked: Locked) -> None:
        """Give `locked` the earlier run's note on it, if all that the note says still holds."""
        wheel, options = locked.wheel, self._run.options
        if isinstance(wheel.place, Path):
            self._run.delivery.protect(wheel.place)
            with options.resources.workers() as workers:
                wheel.hash_all(workers)
        note = self._earlier.get(str(wheel.name))
        if note is None or note.source != locked.source_key:
            return
        wheel.hashes = wheel.hashes or note.hashes
        is_checked = not wheel.must_be_hashed and (note.verified or not options.verify)
        if note.settings and not (note.settings == self._settings and is_checked):
            return
        if note.output:
            locked.output = note.output_in(self._path)
        locked.note = note if locked.output or not note.output else None

    def write(
        self,
        lock: Lock,
        entries: Sequence[Entry],
        wheels: Sequence[Locked],
        results: Mapping[Path, ThinResult],
        python: Python,
    ) -> None:
        """Point `lock` at the outputs, and write it beside them, in both formats."""
        lock.move_to(self._path)
        notes = {}
        for locked in wheels:
            wheel, result = locked.wheel, results.get(locked.wheel.path)
            if result:
                (locked.output,) = result.outputs
            elif locked.must_be_copied:
                locked.output = self._write(wheel.path.name, wheel.content)
            if locked.output:
                lock.replace(locked.entry, locked.output, python)
            elif wheel.hashes:
                locked.entry.table["hashes"] = {**wheel.hashes, **wheel.listed}
            if locked.output or not locked.lacks_gpus:
                notes[str(wheel.name)] = self._note(locked, result)
        outputs, projects = {note.output for note in notes.values()}, _names(entries)
        for name, note in self._earlier.items():
            if note.output and note.output not in outputs and note.output_in(self._path):
                self._outdated.append(note)
                if project_of_file(name) not in projects:
                    notes[name] = note
        rows = {name: {k: v for k, v in asdict(note).items() if v} for name, note in notes.items()}
        lock.table["created-by"] = "kpack"
        lock.table.setdefault("tool", {})["kpack"] = {"wheels": rows}
        lines = [_HEADER, *requirements_lines(entries, self._path), ""]
        self._write(_REQUIREMENTS, Memory("\n".join(lines).encode()))
        self._write(_PYLOCK, Memory(lock.encode()))

    def _note(self, locked: Locked, result: ThinResult | None) -> Note:
        wheel, output = locked.wheel, locked.output
        if locked.note and locked.note.output == (output.path.name if output else ""):
            return replace(locked.note, hashes=dict(wheel.hashes))
        # A wheel that lacks the GPUs may have code for the next run's.
        source = "none" if locked.lacks_gpus else locked.source_key
        note = Note(source or "none", dict(wheel.hashes), locked.is_split, _costly_metadata(wheel))
        if output:
            note = replace(note, output=output.path.name, sha256=output.sha256 or "")
        if output and result:
            note = replace(
                note,
                gpus=list(output.gpus),
                settings=self._settings,
                verified=self._run.options.verify,
                checked=wheel.checked,
                size=result.size,
                installed=result.installed_before,
            )
        return note

    def _write(self, name: str, content: Data) -> Output:
        with self._run.options.resources.workers() as workers:
            draft = Draft(name, "copy", (), (), content)
            return self._run.delivery.write([draft], Path(name), (), workers)[0]

    def finish(
        self, entries: Sequence[Entry], wheels: Sequence[Locked], hosts: Sequence[SplitHost]
    ) -> LockFiles:
        """Once the new lock is in place, remove the wheels that it has replaced."""
        removed, unlisted, projects = [], [], _names(entries)
        for path in (self._path / note.output for note in self._outdated):
            if project_of_file(path.name) in projects and not self._run.delivery.is_input(path):
                path.unlink()
                removed.append(path)
            else:
                unlisted.append(path)
        return LockFiles(
            pylock=self._path / _PYLOCK,
            requirements=self._path / _REQUIREMENTS,
            packages=projects,
            is_hashed=not any(entry.kind in ("directory", "vcs") for entry in entries),
            extras=tuple(host.with_extras for host in hosts if host.wanted),
            up_to_date=tuple(it.output.path for it in wheels if it.output and it.is_up_to_date),
            removed=tuple(removed),
            unlisted=tuple(unlisted),
        )


def _costly_metadata(wheel: Input) -> str:
    if not (wheel.listing and wheel.download) or wheel.download.file.served.has_ranges:
        return ""
    metadata = wheel.listing.wheel.metadata
    return "".join(
        f"{name}: {value}\n" for name in _RESOLVER_FIELDS for value in metadata.all(name)
    )


def _names(entries: Sequence[Entry]) -> tuple[str, ...]:
    return tuple(entry.package["name"] for entry in entries)


def _settings(options: ThinOptions, registry_files: Sequence[Path]) -> str:
    """Sum up the options that decide what a thinned wheel holds."""
    label = options.choice.keys if options.local_version else ()
    registry = [path.read_bytes() for path in registry_files]
    gpus = options.chosen_gpus, sorted(options.kept_gpus), options.exact
    parts = (*gpus, options.compress, options.effort, label, registry)
    return sha256([repr(parts).encode()]).hex()[:16]


def _read_notes(folder: Path) -> dict[str, Note]:
    """Read the notes in the folder's lock, by wheel. Raise if the user's own files are there."""
    requirements, lock = folder / _REQUIREMENTS, folder / _PYLOCK
    if requirements.exists() and not requirements.read_bytes().startswith(_HEADER.encode()):
        raise _foreign(requirements)
    if not lock.exists():
        return {}
    try:
        rows = Lock.read(lock).table["tool"]["kpack"]["wheels"]
        notes = {name: Note(**row) for name, row in rows.items()}
        for note in notes.values():
            if note.output:
                parse_wheel_name(note.output)  # So it is a file in this folder.
    except (KpackError, KeyError, TypeError, AttributeError):
        raise _foreign(lock) from None
    return notes


def _foreign(path: Path) -> KpackError:
    return KpackError(
        f"{path} would be replaced, but it is not as kpack writes it",
        "choose another folder, or delete that file",
    )
