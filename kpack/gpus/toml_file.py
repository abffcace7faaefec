"""Read hand-written TOML files, with errors that say where the mistake is."""

import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kpack import limits
from kpack.errors import KpackError
from kpack.results import StrPath


class TomlFile(NamedTuple):
    """A parsed file. In its methods, `path` is a value's dotted name, split at the dots."""

    name: str  # for error messages
    tables: dict[str, Any]

    def mistake(self, path: tuple[str, ...], problem: str) -> KpackError:
        """Return the error to raise for a `problem` at `path`."""
        return KpackError(f"{self.name}, {'.'.join(path)}: {problem}")

    def table(self, name: str) -> dict[str, Any]:
        """Return the table `[name]`, which is empty if the file lacks it."""
        table = self.tables.get(name, {})
        if not isinstance(table, dict):
            raise self.mistake((name,), f"write it as a table, [{name}]")
        return table

    def entries(self, table: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the name and fields of each `[table.NAME]`."""
        entries = self.tables.get(table, {})
        if not isinstance(entries, dict):
            raise self.mistake((table,), f"write each entry as a table, [{table}.NAME]")
        for name, fields in entries.items():
            if not isinstance(fields, dict):
                raise self.mistake((table, name), f"write it as a table, [{table}.{name}]")
            yield name, fields

    def strings(self, path: tuple[str, ...], value: object) -> tuple[str, ...]:
        """Check that `value` is a list of strings, and return them stripped."""
        if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
            raise self.mistake(path, 'it must be a list of strings, such as ["a", "b"]')
        return tuple(name.strip() for name in value)

    def names(self, path: tuple[str, ...], value: object) -> tuple[str, ...]:
        """Return what `strings` does, but in lower case and without duplicates."""
        return tuple(dict.fromkeys(name.lower() for name in self.strings(path, value)))

    def only(self, path: tuple[str, ...], present: Iterable[str], allowed: Iterable[str]) -> None:
        """Raise if a field is `present` at `path`, but not `allowed`."""
        known = list(allowed)
        for name in present:
            if name not in known:
                from difflib import get_close_matches  # only an error needs it

                close = get_close_matches(name.lower(), known, n=1)
                hint = f"did you mean '{close[0]}'?" if close else f"known: {', '.join(known)}"
                raise self.mistake((*path, name), f"unknown field '{name}'; {hint}")


def read_toml(path: StrPath) -> TomlFile:
    """Read the file at `path`, which may start with a byte order mark."""
    with Path(path).open("rb") as file:
        content = file.read(limits.REGISTRY_BYTES + 1)
    limits.enforce(f"the size of {path}", len(content), limits.REGISTRY_BYTES)
    try:
        return TomlFile(str(path), tomllib.loads(content.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise KpackError(f"{path}: it is not UTF-8 text, which TOML must be") from None
    except (ValueError, RecursionError) as error:
        raise KpackError(f"{path}: bad TOML: {error}") from None


@cache
def read_table(name: str) -> dict[str, Any]:
    """Parse the built-in file `name`.toml. Callers share the result, and must not change it."""
    return tomllib.loads((Path(__file__).parent / f"{name}.toml").read_text(encoding="utf-8"))
