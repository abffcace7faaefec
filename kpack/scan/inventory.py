"""The result of a scan, and the facts derived from it."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar, cast

from kpack.binary.fatbin import FatBinary
from kpack.formats.manifest import Manifest
from kpack.gpus.databases import Database
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.data import Data
from kpack.wheels.reader import Wheel

if TYPE_CHECKING:  # commands that read only wheels need not import it
    from kpack.wheels.installed import Package

Source = TypeVar("Source", covariant=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Inventory(Generic[Source]):
    """The GPU code of a wheel, an installed package, a folder or a single file.

    Files are named by their path in the source, written with `/`.

    Attributes:
        source: The `Wheel`, `Package` or `Path` that was scanned.
        name: What messages call the source.
        files: Every file, with GPU code or not.
        binaries: The files that have wrappers or a device-code section.
        databases: The files that belong to some GPUs only, by the database rules.
        runtimes: The content of each HIP runtime among the files.
        sha256: Each file's hash. Only wheels have these, since other scans do not read every byte.
        manifest: What kpack recorded when it split or thinned the source, if it did.
        folder: On a disk, the folder that the file names are relative to.
        paths: On a disk, the path of each binary and database file. Only its last component can
            be a symlink.
        links: For each binary that is a symlink, the file that it points to.
        problems: A line for each file or folder on a disk that is damaged or cannot be read.
    """

    source: Source
    name: str
    files: Collection[str] = ()
    binaries: Mapping[str, FatBinary] = field(default_factory=dict)
    databases: Mapping[str, Database] = field(default_factory=dict)
    runtimes: Mapping[str, Data] = field(default_factory=dict)
    sha256: Mapping[str, bytes] = field(default_factory=dict)
    manifest: Manifest | None = None
    folder: Path | None = None
    paths: Mapping[str, Path] = field(default_factory=dict)
    links: Mapping[str, Path] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    registry: Registry

    @property
    def wheel(self: "Inventory[Wheel]") -> Wheel:
        return self.source

    def identity_of(self: "Inventory[Wheel]", name: str) -> tuple[bytes, bool, bool]:
        """Return all that an installer keeps of a wheel's member: its hash and its mode."""
        return self.sha256[name], *self.wheel.members[name].installed_mode

    def location(self, name: str) -> str:
        """Return the path of a file on a disk, without resolving symlinks."""
        assert self.folder is not None
        is_package = not isinstance(self.source, Path)
        inside = cast("Package", self.source).location(name) if is_package else None
        return inside or os.path.join(self.folder, name)

    @cached_property
    def libraries(self) -> dict[str, FatBinary]:
        """The binaries, except database files: those are only ever moved or kept whole."""
        return {
            name: binary for name, binary in self.binaries.items() if name not in self.databases
        }

    @cached_property
    def fat_libraries(self) -> dict[str, FatBinary]:
        """The libraries that hold their own device code."""
        return {name: binary for name, binary in self.libraries.items() if not binary.is_split}

    @cached_property
    def split_libraries(self) -> dict[str, FatBinary]:
        """The libraries that look for their device code in packs."""
        return {name: binary for name, binary in self.libraries.items() if binary.is_split}

    @cached_property
    def target_counts(self) -> dict[str, Counter[TargetId]]:
        """For each binary, how many code objects it holds for each target."""
        counts = {}
        for name, binary in self.binaries.items():
            counts[name] = Counter[TargetId]()
            for bundle in binary.bundles.values():
                counts[name].update(bundle.code_objects.keys())
        return counts

    @cached_property
    def targets(self) -> frozenset[TargetId]:
        """Every target for which some binary holds a code object."""
        return frozenset[TargetId]().union(*self.target_counts.values())

    @property
    def has_gpu_code(self) -> bool:
        """Whether there is any code object or database file to take out."""
        return bool(self.targets or self.databases)

    @cached_property
    def gpus(self) -> tuple[str, ...]:
        """The GPUs that have native code or database files, in the registry's order."""
        registry = self.registry
        keys = {database.key for database in self.databases.values()}
        with_own_code = {*registry.gpus_running(self.targets), *keys.intersection(registry.gpus)}
        gpus = set(with_own_code)
        for key in keys:
            members = registry.members(key)
            # If some GPUs in a group have kernels, the group's files alone do not support the rest.
            if not self.targets or with_own_code.isdisjoint(members):
                gpus.update(members)
        return self._not_left_out(gpus)

    @property
    def servable_gpus(self) -> tuple[str, ...]:
        """The GPUs that a user may choose. SPIR-V, which is compiled at run time, supports all."""
        if TargetId(SPIRV) in self.targets:
            return self._not_left_out(self.registry.gpus)
        return self.gpus

    def without(self, names: Collection[str]) -> "Inventory[Source]":
        """Return a copy that treats the files `names` as ordinary files, without GPU code."""
        return replace(
            self,
            binaries={name: binary for name, binary in self.binaries.items() if name not in names},
            databases={
                name: database for name, database in self.databases.items() if name not in names
            },
            paths={name: path for name, path in self.paths.items() if name not in names},
        )

    def _not_left_out(self, gpus: Iterable[str]) -> tuple[str, ...]:
        """Drop the GPUs that an earlier run left out: only their generic code may still be here."""
        kept = set(gpus)
        if self.manifest and self.manifest.partial:
            kept.intersection_update(self.manifest.gpus)
        return self.registry.ordered(kept)
