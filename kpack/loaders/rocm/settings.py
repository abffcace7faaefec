"""The environment variables that configure AMD's loader."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class LoaderSettings(NamedTuple):
    """What the variables say.

    Attributes:
        instead: The packs in ROCM_KPACK_PATH. If there are any, no others are opened.
        first: The packs in ROCM_KPACK_PATH_PREFIX, which are tried before the marker's.
        disabled: Whether ROCM_KPACK_DISABLE turns the loader off.
    """

    instead: tuple[str, ...]
    first: tuple[str, ...]
    disabled: bool

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "LoaderSettings":
        return cls(
            instead=_listed_files(environment.get("ROCM_KPACK_PATH", "")),
            first=_listed_files(environment.get("ROCM_KPACK_PATH_PREFIX", "")),
            disabled=environment.get("ROCM_KPACK_DISABLE", "")[:1] not in ("", "0"),
        )


def _listed_files(listed: str) -> tuple[str, ...]:
    return tuple(Path(path).absolute().as_posix() for path in listed.split(os.pathsep) if path)
