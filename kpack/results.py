"""What the commands that read or write wheels return. `--json` prints exactly these fields."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

StrPath = str | PathLike[str]
# Called, from any thread, with a step's name and its bytes done and in all.
Progress = Callable[[str, int, int], None]
Effort = Literal["fast", "default", "small"]
Grouping = Literal["family", "sub-family", "target"]
Role = Literal["host", "variant", "device", "thinned", "merged", "copy"]


@dataclass(frozen=True)
class Output:
    path: Path
    role: Role
    size: int
    sha256: str | None  # None for an unpacked wheel
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class WheelResult:
    source: Path
    size: int
    outputs: tuple[Output, ...]
    # What each GPU's owner now downloads, in bytes.
    downloads: Mapping[str, int]
    scratch_bytes: int
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Result:
    wheels: tuple[WheelResult, ...]
    dry_run: bool
    verified: bool


@dataclass(frozen=True)
class Finding:
    kind: str
    place: str
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


@dataclass(frozen=True)
class Verdict:
    ok: bool
    checked: tuple[str, ...]
    # One for each wrapper, GPU and feature mode for which code was found.
    lookups: int
    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]
