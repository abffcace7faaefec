"""What `inspect` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kpack.notices import Notice

State = Literal["fat", "split", "thinned", "mixed", "no device code", "unknown"]


@dataclass(frozen=True)
class Library:
    """A binary with HIP kernels, which are in the binary itself or in packs.

    Attributes:
        name: Its path. If only its packs were seen, the name that they know it by.
        size: The binary's own size; 0 if only its packs were seen.
        wrappers: How many wrappers it has: about one for each source file with kernels.
        code: The unpacked bytes of its code objects, by processor.
        lacks: The GPUs that other libraries have code for, and this one does not.
        is_named: False if `name` is only a hash, because the host wheel was not seen.
        shares_code_with: The libraries that read the very same code from the packs.
    """

    name: str
    size: int
    wrappers: int
    code: Mapping[str, int]
    lacks: tuple[str, ...]
    is_named: bool = True
    shares_code_with: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inspection:
    """The GPU code in a wheel, a folder or a file.

    Attributes:
        path: What was inspected.
        state: The form that the code is in. `unknown` if none was found, but some files could
            not be read.
        size: The bytes of the wheel, the file, or all the folder's files.
        thinned_for: The GPUs that an earlier `thin` kept.
        code: The unpacked bytes of the libraries' code objects, by processor. Code that
            libraries share counts once.
        databases: The unpacked bytes of database files, by key.
        libraries: The binaries with HIP kernels, those with the most code first.
        unknown_keys: The processors and database keys that the registry lacks.
        warnings: The message of each of `notices`.
        notices: The warnings, each with its kind.
    """

    path: Path
    state: State
    size: int
    thinned_for: tuple[str, ...]
    code: Mapping[str, int]
    databases: Mapping[str, int]
    libraries: tuple[Library, ...]
    unknown_keys: tuple[str, ...]
    warnings: tuple[str, ...]
    notices: tuple[Notice, ...] = ()
