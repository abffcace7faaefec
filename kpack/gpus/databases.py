"""Recognise kernel database files, by the rules in `databases.toml`."""

import re
import tomllib
from collections.abc import Iterable
from functools import cached_property

from kpack.errors import KpackError
from kpack.gpus.datafiles import read_table


def preset(name: str) -> list[str]:
    presets: dict[str, list[str]] = tomllib.loads(read_table("databases"))["presets"]
    if name not in presets:
        raise KpackError(f"unknown wheel type '{name}'; known: {', '.join(presets)}")
    return presets[name]


class DatabaseRules:
    def __init__(self, names: Iterable[str] | None = None) -> None:
        table = tomllib.loads(read_table("databases"))
        self._rules: list[str] = []
        for name in table["databases"] if names is None else names:
            if name not in table["databases"]:
                raise KpackError(
                    f"unknown database '{name}'; known: {', '.join(table['databases'])}"
                )
            for pattern in table["databases"][name]:
                for fragment, text in reversed(table["fragments"].items()):
                    pattern = pattern.replace(f"{{{fragment}}}", text)
                self._rules.append(pattern)

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return list(map(re.compile, self._rules))

    def key_of(self, path: str) -> str | None:
        """The GPU or group that the file at `path` belongs to, as the path spells it."""
        if "gfx" not in path:
            return None
        matches = (pattern.search(f"/{path}") for pattern in self._patterns)
        return next((match["key"] for match in matches if match), None)
