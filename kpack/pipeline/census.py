"""Count where the bytes go, by GPU and by library. Unknown keys are counted like any other."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from kpack import limits
from kpack.binary.fatbin import FatBinary, may_be_host_binary, read_fat_binary
from kpack.errors import KpackError
from kpack.formats import manifest, pack
from kpack.gpus.databases import DatabaseRules
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.data import FileAt
from kpack.pipeline.device_code import database_keys
from kpack.pipeline.loader import open_pack, pack_members
from kpack.pipeline.session import Resources
from kpack.wheels.reader import walk

State = Literal["fat", "split", "thinned", "mixed", "no device code"]


@dataclass(frozen=True)
class Library:
    name: str
    # The binary's own size; 0 if only its packs were seen.
    size: int
    wrappers: int
    # Unpacked bytes of code objects, by processor.
    code: Mapping[str, int]
    # GPUs that the other libraries have code for, and this one does not.
    lacks: tuple[str, ...]


@dataclass(frozen=True)
class Inspection:
    path: Path
    state: State
    size: int
    thinned_for: tuple[str, ...]
    # Unpacked bytes by key: code objects, and database files.
    code: Mapping[str, int]
    databases: Mapping[str, int]
    libraries: tuple[Library, ...]
    unknown_keys: tuple[str, ...]
    warnings: tuple[str, ...]


class Census:
    def __init__(self, registry: Registry, resources: Resources) -> None:
        self._registry, self._resources, self._rules = registry, resources, DatabaseRules()
        self._code: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._binaries: dict[str, tuple[int, int]] = {}
        self._databases: Counter[str] = Counter()
        self._states: set[State] = set()
        self._thinned_for: set[str] = set()
        self._warnings: list[str] = []
        self._size = 0

    def add_path(self, path: Path) -> None:
        if path.is_dir():
            self._add_folder(path)
        elif path.suffix == ".whl":
            self._add_wheel(path)
        else:
            start = FileAt(path).head(20)
            if not start.startswith((pack.MAGIC, b"\x7fELF")) and not may_be_host_binary(start):
                raise KpackError(f"{path} is not a wheel, a binary, a pack or a folder")
            self._add_file(path.name, FileAt(path), set())

    def _add_folder(self, folder: Path) -> None:
        members = [member for member in walk(folder, str(folder)) if not member.is_link]
        marked: set[str] = set()
        for member in members:
            if member.name.endswith(f".dist-info/{manifest.FILE_NAME}"):
                root = PurePosixPath(member.name).parent.parent
                found = manifest.read_manifest(member.stored.head(limits.METADATA_BYTES))
                marked.update(str(root / name) for name in self._add_manifest(found))
        databases = self._add_databases({member.name: member.size for member in members})
        for member in members:
            try:
                if member.name.endswith(".whl"):
                    self._add_wheel(folder / member.name)
                elif member.name in databases:
                    self._size += member.size
                else:
                    self._add_file(member.name, FileAt(folder / member.name), marked)
            except KpackError as error:
                self._warnings.append(error.lines[0])

    def _add_wheel(self, path: Path) -> None:
        with self._resources.session() as session:
            wheel = session.open(path)
            inventory = session.scan(wheel)
            self._size += wheel.size
            self._add_manifest(wheel.manifest)
            databases = self._add_databases(
                {name: member.size for name, member in wheel.members.items()}
            )
            if databases and not wheel.manifest and not inventory.binaries:
                self._states.add("fat")
            for name, binary in inventory.binaries.items():
                if name not in databases:
                    self._add_binary(name, binary, is_marked=wheel.manifest is not None)
            for member in pack_members(wheel):
                self._add_pack(open_pack(member, session.scratch))

    def _add_manifest(self, found: manifest.Manifest | None) -> Iterable[str]:
        """Returns the binaries that it speaks for."""
        if found:
            self._states.add("thinned" if found.role == "thinned" else "split")
            self._thinned_for.update(found.gpus if found.role == "thinned" else ())
        return found.sha256 if found else ()

    def _add_databases(self, sizes: Mapping[str, int]) -> Mapping[str, str]:
        keys = database_keys(sizes, self._rules, self._registry)
        for name, key in keys.items():
            self._databases[key] += sizes[name]
        return keys

    def _add_file(self, name: str, content: FileAt, marked: set[str]) -> None:
        self._size += content.size
        if content.head(4) == pack.MAGIC:
            self._add_pack(pack.read_pack(content, name))
        elif binary := read_fat_binary(content, name):
            self._add_binary(name, binary, name in marked)

    def _add_binary(self, name: str, binary: FatBinary, is_marked: bool) -> None:
        if binary.is_split or not is_marked:
            self._states.add("split" if binary.is_split else "fat")
        if binary.obstacle:
            self._warnings.append(f"{name} cannot be rewritten: {binary.obstacle}")
        # Under the name by which packs know it, so that the two are counted together.
        name = binary.markers[0].kernel_name if binary.markers else name
        self._binaries[name] = (binary.image.data.size, len(binary.wrappers))
        counts = self._code[name]
        for bundle in binary.bundles.values():
            for target, entry in bundle.code_objects.items():
                counts[target.processor] += entry.size

    def _add_pack(self, found: pack.Pack) -> None:
        self._states.add("split")
        for key, entries in found.kernels.items():
            for processor, kernel in {(t.partition(":")[0], k) for t, k in entries.items()}:
                self._code[key.rpartition("#")[0]][processor] += kernel.size

    def result(self, path: Path) -> Inspection:
        registry = self._registry
        code = sum(self._code.values(), Counter[str]())
        gpus = registry.gpus_running(map(TargetId, code))
        libraries = []
        for name, counts in sorted(self._code.items(), key=lambda item: -item[1].total()):
            served = gpus if SPIRV in counts else registry.gpus_running(map(TargetId, counts))
            lacks = tuple(gpu for gpu in gpus if gpu not in served)
            libraries.append(
                Library(name, *self._binaries.get(name, (0, 0)), self._ordered(counts), lacks)
            )
        unknown = {key for key in code if not registry.compiles_for(key)}
        unknown |= self._databases.keys() - registry.nodes.keys()
        states = self._states or {"fat" if self._databases else "no device code"}
        return Inspection(
            path=path,
            state=next(iter(states)) if len(states) == 1 else "mixed",
            size=self._size,
            thinned_for=tuple(self._ordered(Counter(self._thinned_for))),
            code=self._ordered(code),
            databases=self._ordered(self._databases),
            libraries=tuple(libraries),
            unknown_keys=tuple(sorted(unknown)),
            warnings=tuple(self._warnings),
        )

    def _ordered(self, counts: Counter[str]) -> dict[str, int]:
        return {key: counts[key] for key in (*self._registry.ordered(counts), *sorted(counts))}
