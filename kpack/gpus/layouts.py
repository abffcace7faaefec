"""Where each library keeps its per-GPU files: the rules of `databases.toml`, and a user's own."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from kpack.gpus.globs import Glob, glob_mistake
from kpack.gpus.toml_file import Toml, read_table

# Registry files that are older than these built-in rules may have their own, which win.
_REPLACEABLE = ("composablekernel",)


class BorrowedFiles(NamedTuple):
    """Files that are named for the GPU `key`, but that the other `gpus` read too."""

    files: Glob
    key: str
    gpus: tuple[str, ...]


class ReaderRule:
    """How the library that reads a database finds it. `databases.toml` explains the fields."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.name: str = fields["name"]
        self.asks_for_own_path: bool = fields.get("asks-for-own-path", False)
        self.variables: Mapping[str, Sequence[str]] = fields.get("variables", {})
        self.shared = [Glob(text) for text in fields.get("shared", ())]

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

    def __init__(self, fields: Mapping[str, Any]) -> None:
        """`fields` are those of a table in `databases.toml`."""
        tensile = fields.get("tensile-folders", ())
        in_tensile = product(tensile, read_table("databases")["tensile-files"])
        self.files = [Glob(text) for text in (*map("/".join, in_tensile), *fields.get("files", ()))]
        self.shared = [Glob(text) for text in fields.get("shared", ())]
        self.optional = [Glob(text) for text in fields.get("optional", ())]
        self.fixed = {Glob(text): key for text, key in fields.get("fixed", {}).items()}
        self.folders = [Glob(f"{folder}/**") for folder in (*tensile, *fields.get("folders", ()))]
        self.borrowed = [
            BorrowedFiles(Glob(rule["files"]), rule["key"], tuple(rule["gpus"]))
            for rule in fields.get("borrowed", ())
        ]
        self.reader = ReaderRule(fields["reader"]) if "reader" in fields else None
        self.is_tensile = bool(tensile)

    def key_of(self, path: str) -> str | None:
        """Return the GPU or group that the file belongs to, as `path` spells it."""
        for glob, key in self.fixed.items():
            if glob.match(path):
                return str(key)
        for glob in self.files:
            match = glob.match(path)
            if match and not any(shared.match(path) for shared in self.shared):
                return match["key"]
        return None

    def fills(self, folder: str) -> bool:
        """Whether `folder` holds nothing but this database."""
        return any(glob.match(f"{folder}/") for glob in self.folders)

    def tensile_folder(self, path: str) -> str | None:
        return path.rpartition("/library/")[0] + "/library" if self.is_tensile else None

    def borrowers(self, path: str, key: str) -> tuple[str, ...]:
        """Return the GPUs that read the file at `path`, besides those of its `key`."""
        gpus: tuple[str, ...] = ()
        for rule in self.borrowed:
            if rule.key == key and rule.files.match(path):
                gpus += rule.gpus
        return gpus


def load_layouts(entries: Iterable[Toml]) -> dict[str, DatabaseLayout]:
    """Return each library's layout by name: the built-in ones, then a user's `entries`."""
    built_in = read_table("databases")["databases"]
    layouts = {name: DatabaseLayout(fields) for name, fields in built_in.items()}
    for entry in entries:
        name = entry.name.lower()
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", entry.name):
            raise entry.mistake(f"'{entry.name}' is not a plain name")
        if name in layouts and name not in _REPLACEABLE:
            raise entry.mistake(f"duplicate: the database '{entry.name}' is already registered")
        entry.only(("files", "shared"))
        if not entry["files"].value:
            raise entry.mistake('it needs its files, as in files = ["mylib/kernels/{target}/**"]')
        for field in entry.entries():
            for text in field.strings():
                if problem := glob_mistake(text, needs_target=field.name == "files"):
                    raise field.mistake(f"'{text}': {problem}")
        layouts[name] = DatabaseLayout({field.name: field.strings() for field in entry.entries()})
    return layouts
