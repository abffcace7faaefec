"""Read hand-written TOML files, with errors that say where the mistake is."""

import tomllib
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

from kpack import limits
from kpack.errors import KpackError
from kpack.results import StrPath


class Toml:
    """A `value` in `file`, at the dotted name `path`. It is None if the file lacks it."""

    def __init__(self, value: object, file: str, path: tuple[str, ...] = ()) -> None:
        self.value, self._file, self._path = value, file, path

    @property
    def name(self) -> str:
        return self._path[-1]

    def mistake(self, problem: str) -> KpackError:
        """Return the error to raise for a `problem` with this value."""
        return KpackError(f"{self._file}, {'.'.join(self._path)}: {problem}")

    def __getitem__(self, name: str) -> "Toml":
        return Toml(self._table().get(name), self._file, (*self._path, name))

    def entries(self) -> list["Toml"]:
        return [self[name] for name in self._table()]

    def _table(self) -> dict[str, object]:
        if not isinstance(self.value, dict | None):
            raise self.mistake(f"write it as a table, [{'.'.join(self._path)}]")
        return self.value or {}

    def strings(self) -> list[str]:
        """Check that the value is a list of strings, and return them stripped."""
        texts = [] if self.value is None else self.value
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise self.mistake('it must be a list of strings, such as ["a", "b"]')
        return [text.strip() for text in texts]

    def names(self) -> tuple[str, ...]:
        """Return what `strings` does, but in lower case and without duplicates."""
        return tuple(dict.fromkeys(name.lower() for name in self.strings()))

    def only(self, allowed: Collection[str]) -> None:
        """Raise if this table has a field that is not `allowed`."""
        for name in self._table():
            if name not in allowed:
                from difflib import get_close_matches  # only an error needs it

                close = get_close_matches(name.lower(), allowed, n=1)
                hint = f"did you mean '{close[0]}'?" if close else f"known: {', '.join(allowed)}"
                raise self[name].mistake(f"unknown field '{name}'; {hint}")


def read_toml(path: StrPath) -> Toml:
    """Read the file at `path`, which may start with a byte order mark."""
    with Path(path).open("rb") as file:
        content = file.read(limits.REGISTRY_BYTES + 1)
    limits.enforce(f"the size of {path}", len(content), limits.REGISTRY_BYTES)
    try:
        return Toml(tomllib.loads(content.decode("utf-8-sig")), str(path))
    except UnicodeDecodeError:
        raise KpackError(f"{path}: it is not UTF-8 text, which TOML must be") from None
    except (ValueError, RecursionError) as error:
        raise KpackError(f"{path}: bad TOML: {error}") from None


@cache
def read_table(name: str) -> dict[str, Any]:
    """Parse the built-in file `name`.toml. Callers share the result, and must not change it."""
    return tomllib.loads((Path(__file__).parent / f"{name}.toml").read_text(encoding="utf-8"))
