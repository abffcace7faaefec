"""Where each library keeps its per-GPU files: the rules of `databases.toml`, and a user's own."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kpack.errors import KpackError
from kpack.gpus.globs import Glob, refuse_bad_glob
from kpack.gpus.toml_file import TomlFile, read_table

# Registry files that are older than these built-in rules may have their own, which win.
_REPLACEABLE = ("composablekernel",)


class BorrowedFiles(NamedTuple):
    """Files that are named for the GPU `key`, but that the other `gpus` read too."""

    files: Glob
    key: str
    gpus: tuple[str, ...]


class ReaderRule(NamedTuple):
    """How the library that reads a database finds it. `databases.toml` explains the fields."""

    name: str
    asks_for_own_path: bool
    variables: Mapping[str, Sequence[str]]
    shared: Sequence[Glob]

    def is_reader(self, path: str) -> bool:
        """Whether this file is a build of the library. auditwheel adds a hash to the name."""
        if self.name.lower() not in path.lower():
            return False
        pattern = rf"(?:lib)?{self.name}(?:-\w+)*\.(?:so(?:\.\d+)*|dll)"
        return bool(re.fullmatch(pattern, path.rpartition("/")[2], re.IGNORECASE))


class DatabaseLayout:
    """The rules that match one library's kernel database files.

    Attributes:
        files: Patterns for per-GPU files. Each has a placeholder for the GPU's name.
        shared: Patterns for the exceptions, which any GPU may read.
        optional: Patterns for the per-GPU files that the library also works without.
        fixed: For per-GPU files whose path does not contain their key: each pattern's key.
        folders: Patterns for the folders that hold nothing but this database.
        borrowed: The files that are also read by GPUs outside their key.
        reader: How its library finds it, if a split can show that library another folder.
        is_tensile: Whether Tensile, AMD's kernel generator, made the files. If so, they are in a
            `library` folder.
    """

    def __init__(self, is_tensile: bool = False) -> None:
        self.files: list[Glob] = []
        self.shared: list[Glob] = []
        self.optional: list[Glob] = []
        self.fixed: dict[Glob, str] = {}
        self.folders: list[Glob] = []
        self.borrowed: list[BorrowedFiles] = []
        self.reader: ReaderRule | None = None
        self.is_tensile = is_tensile

    def key_of(self, path: str) -> str | None:
        """Return the GPU or group that the file belongs to, as `path` spells it."""
        for glob, key in self.fixed.items():
            if glob.match(path):
                return key
        for glob in self.files:
            match = glob.match(path)
            if match and not any(shared.match(path) for shared in self.shared):
                return match["key"]
        return None

    def borrowers(self, path: str, key: str) -> tuple[str, ...]:
        """Return the GPUs that read the file at `path`, besides those of its `key`."""
        gpus: tuple[str, ...] = ()
        for rule in self.borrowed:
            if rule.key == key and rule.files.match(path):
                gpus += rule.gpus
        return gpus


def load_layouts(files: Iterable[TomlFile]) -> dict[str, DatabaseLayout]:
    """Return each library's layout by name: the built-in ones, then those in registry `files`."""
    table = read_table("databases")
    layouts = {}
    for name, fields in table["databases"].items():
        layouts[name] = _built_in_layout(fields, table["tensile-files"])
    for file in files:
        for name, fields in file.entries("databases"):
            path = ("databases", name)
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name):
                raise file.mistake(path, f"'{name}' is not a plain name")
            if name.lower() in layouts and name.lower() not in _REPLACEABLE:
                raise file.mistake(path, f"duplicate: the database '{name}' is already registered")
            layouts[name.lower()] = _users_layout(file, path, fields)
    return layouts


def _built_in_layout(fields: dict[str, Any], tensile_files: list[str]) -> DatabaseLayout:
    layout = DatabaseLayout(is_tensile="tensile-folders" in fields)
    for folder in fields.get("tensile-folders", ()):
        layout.files += [Glob(f"{folder}/{text}") for text in tensile_files]
    for folder in (*fields.get("tensile-folders", ()), *fields.get("folders", ())):
        layout.folders.append(Glob(f"{folder}/**"))
    layout.files += map(Glob, fields.get("files", ()))
    layout.shared += map(Glob, fields.get("shared", ()))
    layout.optional += map(Glob, fields.get("optional", ()))
    for text, key in fields.get("fixed", {}).items():
        layout.fixed[Glob(text)] = key
    for rule in fields.get("borrowed", ()):
        layout.borrowed.append(BorrowedFiles(Glob(rule["files"]), rule["key"], tuple(rule["gpus"])))
    if reader := fields.get("reader"):
        layout.reader = ReaderRule(
            reader["name"],
            reader.get("asks-for-own-path", False),
            reader.get("variables", {}),
            [Glob(text) for text in reader.get("shared", ())],
        )
    return layout


def _users_layout(file: TomlFile, path: tuple[str, ...], fields: dict[str, Any]) -> DatabaseLayout:
    file.only(path, fields, ("files", "shared"))
    if not fields.get("files"):
        raise file.mistake(path, 'it needs its files, as in files = ["mylib/kernels/{target}/**"]')
    layout = DatabaseLayout()
    for name, globs in (("files", layout.files), ("shared", layout.shared)):
        for text in file.strings((*path, name), fields.get(name, [])):
            try:
                refuse_bad_glob(text)
                _refuse_wrong_count_of_targets(text, required=name == "files")
            except KpackError as error:
                problem = f"'{text}': {error.lines[0]}"
                raise file.mistake((*path, name), problem) from None
            globs.append(Glob(text))
    return layout


def _refuse_wrong_count_of_targets(text: str, required: bool) -> None:
    count = text.count("{target}")
    if count > 1:
        raise KpackError("it has {target} twice; write * for one of them")
    if required and count == 0:
        raise KpackError("it needs {target}, where the path spells the GPU's name")
