"""The folder that gets a lock: what an earlier run left there, and what takes its place."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from kpack.commands.thin.fetching.choice import Choice
from kpack.commands.thin.fetching.download import Downloads
from kpack.commands.thin.fetching.inputs import Input, Note
from kpack.commands.thin.fetching.locks import read_table, requirements_lines
from kpack.errors import KpackError
from kpack.io.data import Data, Memory
from kpack.io.streams import sha256
from kpack.output.writer import Draft
from kpack.results import Output, Role
from kpack.thinning.options import ThinOptions
from kpack.thinning.results import LockFiles, ThinResult
from kpack.wheels.names import parse_wheel_name, project_of_file

_PYLOCK, _REQUIREMENTS = "pylock.toml", "requirements.txt"
_HEADER = "# Written by kpack, for a pip that cannot read pylock.toml."


class Folder:
    """The output folder of a run. Its lock has a note on each wheel, under `[tool.kpack]`."""

    def __init__(self, downloads: Downloads) -> None:
        run = self._run = downloads.run
        self._path = run.delivery.out or Path()
        self._settings = _settings(run.options)
        self._earlier: dict[str, Note] = {}
        self._outdated: list[Path] = []
        if run.delivery.out is not None:
            for name in (_PYLOCK, _REQUIREMENTS):
                run.delivery.claim(name, Path(name))
            self._earlier = _read_notes(self._path)
        for note in self._earlier.values():
            run.replaceable.add(note.output)
            downloads.known_metadata[note.source] = note.metadata

    def recognise(self, wheel: Input) -> None:
        """Give `wheel` the earlier run's note on it, if all that the note says still holds."""
        wheel.identify()
        fresh, note = wheel.note, self._earlier.get(str(wheel.name))
        if note is None or note.source != fresh.source or not note.verdict:
            return
        wheel.note = replace(note, hashes=note.hashes | fresh.hashes)
        is_checked = not wheel.must_be_hashed and (note.verified or not self._run.options.verify)
        holds = note.verdict != "thinned" or (note.settings == self._settings and is_checked)
        if holds and note.output:
            wheel.output = self._output_of(note)
        if not holds or (note.output and not wheel.output):
            wheel.note = fresh

    def _output_of(self, note: Note) -> Output | None:
        """Describe the note's output, if the folder has it just as it was written."""
        path = self._path / note.output
        with suppress(OSError), path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == note.sha256:
                role: Role = "thinned" if note.gpus else "copy"
                return Output(path, role, file.tell(), note.sha256, tuple(note.gpus))
        return None

    def write(self, choice: Choice, results: Mapping[Path, ThinResult]) -> None:
        """Point the lock at the outputs, and write it beside them, in both formats."""
        lock = choice.lock
        assert lock is not None
        lock.move_to(self._path)
        notes = {}
        for wheel in choice.wheels:
            note, output = wheel.note, wheel.output
            if result := results.get(wheel.path):
                (output,) = result.outputs
                note = replace(note, verdict="thinned", size=result.size, gpus=list(output.gpus))
                note.installed, note.settings = result.installed_before, self._settings
                note.verified |= self._run.options.verify
            elif wheel.must_be_copied:
                output = self._write(wheel.path.name, wheel.content)
            if output:
                note.output, note.sha256 = output.path.name, output.sha256 or ""
                lock.replace(wheel.entry, output)
            elif note.hashes:
                wheel.entry.table["hashes"] = {**note.hashes, **wheel.file.hashes}
            notes[str(wheel.name)] = note
        outputs = {note.output for note in notes.values()}
        for name, note in self._earlier.items():
            if note.output and note.output not in outputs and self._output_of(note):
                self._outdated.append(self._path / note.output)
                if project_of_file(name) not in lock.projects:
                    notes[name] = note
        rows = {name: {k: v for k, v in asdict(note).items() if v} for name, note in notes.items()}
        lock.table["created-by"] = "kpack"
        lock.table.setdefault("tool", {})["kpack"] = {"wheels": rows}
        lines = [_HEADER, *requirements_lines(lock.chosen, self._path), ""]
        self._write(_REQUIREMENTS, Memory("\n".join(lines).encode()))
        self._write(_PYLOCK, Memory(lock.encode()))

    def _write(self, name: str, content: Data) -> Output:
        with self._run.options.resources.workers() as workers:
            draft = Draft(name, "copy", (), (), content)
            return self._run.delivery.write([draft], Path(name), (), workers)[0]

    def finish(self, choice: Choice) -> LockFiles:
        """Once the new lock is in place, remove the wheels that it has replaced."""
        assert choice.lock is not None
        removed, projects = [], choice.lock.projects
        for path in self._outdated:
            if project_of_file(path.name) in projects and not self._run.delivery.is_input(path):
                path.unlink()
                removed.append(path)
        current = (wheel.output for wheel in choice.wheels if wheel.is_up_to_date)
        return LockFiles(
            pylock=self._path / _PYLOCK,
            requirements=self._path / _REQUIREMENTS,
            packages=projects,
            is_hashed=not any(entry.kind in ("directory", "vcs") for entry in choice.lock.chosen),
            extras=tuple(host.with_extras for host in choice.hosts if host.wanted),
            up_to_date=tuple(output.path for output in current if output),
            removed=tuple(removed),
            unlisted=tuple(path for path in self._outdated if path not in removed),
        )


def _settings(options: ThinOptions) -> str:
    """Sum up the options that decide what a thinned wheel holds."""
    label = options.choice.keys if options.local_version else ()
    registry = options.registry.additions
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
        rows = read_table(lock)["tool"]["kpack"]["wheels"]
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
