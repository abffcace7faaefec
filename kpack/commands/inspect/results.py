"""What `inspect` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kpack.binary.other_code import OtherGpuCode
from kpack.diagnostics.notices import Notice

State = Literal["fat", "split", "thinned", "mixed", "other GPU code", "no device code", "unknown"]


@dataclass(frozen=True)
class Library:
    """A binary with HIP kernels, which are in the binary itself or in packs.

    Attributes:
        name: Its path. If only its packs were seen, the name that the packs use for it.
        size: The binary's own size; 0 if only its packs were seen.
        wrappers: How many wrappers it has: about one for each source file with kernels.
        code: The unpacked bytes of its code objects, by processor.
        lacks: The GPUs that other libraries have code for, and this one does not.
        is_named: False if `name` is only a hash, because the host wheel was not seen.
        shares_code_with: The libraries that read the same code from the packs.
        is_split: Whether it gets its code from packs.
    """

    name: str
    size: int
    wrappers: int
    code: Mapping[str, int]
    lacks: tuple[str, ...]
    is_split: bool
    is_named: bool
    shares_code_with: tuple[str, ...]


@dataclass(frozen=True)
class Download:
    """A wheel's size, in parts that add up to it. Within one binary, the parts are estimates.

    Attributes:
        host_code: The binaries, without their GPU code.
        code: The libraries' code objects and the packs, by processor.
        databases: The database files, by key.
        other_code: The GPU code that `split` and `thin` leave as it is.
        rest: Python code, data and metadata.
    """

    host_code: int
    code: Mapping[str, int]
    databases: Mapping[str, int]
    other_code: int
    rest: int


@dataclass(frozen=True)
class Estimate:
    """Roughly how many bytes a user with one GPU would download, at the default effort.

    Attributes:
        gpu: The GPU's target.
        split: After `split --by target`: the host wheel and the GPU's device wheels.
        thin: After `thin` for this GPU alone.
        default: After `split` with no flags, which divides a family only where that pays.
    """

    gpu: str
    split: int
    thin: int
    default: int


@dataclass(frozen=True)
class Inspection:
    """The GPU code in a wheel, a folder or a file.

    Attributes:
        path: What was inspected.
        state: The form that the code is in. `other GPU code` if there is only `other_code`;
            `unknown` if none was found, but some files could not be read.
        size: The bytes of the wheel, the file, or all the folder's files.
        thinned_for: The GPUs that an earlier `thin` kept.
        code: The unpacked bytes of the libraries' code objects, by processor. Code that
            libraries share counts once.
        databases: The unpacked bytes of database files, by key.
        libraries: The binaries with HIP kernels, those with the most code first.
        unknown_keys: The processors and database keys that the registry lacks.
        notices: The warnings, each with its kind.
        other_code: The GPU code that is in none of the above, the largest first.
        download: A breakdown of the wheel's compressed size. None unless `path` is a packed wheel.
        estimates: Each GPU's download after `split` and `thin`, if they would change the wheel.
        size_with_compress: About how large the wheel would be after `thin --gpus all --compress`,
            if that makes it smaller.
    """

    path: Path
    state: State
    size: int
    thinned_for: tuple[str, ...]
    code: Mapping[str, int]
    databases: Mapping[str, int]
    libraries: tuple[Library, ...]
    unknown_keys: tuple[str, ...]
    notices: tuple[Notice, ...]
    other_code: tuple[OtherGpuCode, ...]
    download: Download | None = None
    estimates: tuple[Estimate, ...] = ()
    size_with_compress: int | None = None
