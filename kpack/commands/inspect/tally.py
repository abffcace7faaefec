"""Count the bytes by GPU and by library. Unknown keys are counted like any other."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kpack.binary.fatbin import FatBinary
from kpack.binary.other_code import OtherGpuCode
from kpack.commands.inspect.contents import Contents
from kpack.commands.inspect.results import Inspection, Library, State
from kpack.diagnostics.notices import Notice, in_report_order, notice
from kpack.formats.code_objects import Code, size_of
from kpack.formats.marker import code_name_of
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.loaders.interface import Pack

# In a pack, kpack names a binary's code by its hash. AMD's splitter uses the binary's path.
_HASH = re.compile(r"[0-9a-f]{32}")


@dataclass
class _Binary:
    """The running totals for one library.

    Attributes:
        size: The size of its file.
        code: The bytes in its own bundles, by processor.
        kernel_names: The names under which its markers look for code in packs.
    """

    size: int = 0
    wrappers: int = 0
    code: Counter[str] = field(default_factory=Counter)
    kernel_names: set[str] = field(default_factory=set)
    is_split: bool = False


class Tally:
    """Adds up the contents of any number of wheels, folders and files.

    Attributes:
        unread: A warning for each file that could not be read, or link that was not followed.
    """

    def __init__(self, registry: Registry) -> None:
        self.unread: list[Notice] = []
        self._notices: list[Notice] = []
        self.registry = registry
        self._binaries: defaultdict[str, _Binary] = defaultdict(_Binary)
        # The bytes in packs, by kernel name and then by processor.
        self._packed: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._databases: Counter[str] = Counter()
        self._other_code: list[OtherGpuCode] = []
        self._states: set[State] = set()
        self._thinned_for: set[str] = set()

    def add(self, contents: Contents[object]) -> None:
        inventory = contents.inventory
        # Threads have added them in any order.
        self.unread += sorted(contents.notices, key=lambda warning: warning.message)
        self._add_states(contents)
        for name, database in inventory.databases.items():
            self._databases[database.key] += contents.sizes[name]
        for name, binary in inventory.libraries.items():
            self._add_binary(name, binary)
        for pack in contents.packs.values():
            self._add_pack(pack)
        for name, found in contents.examined.items():
            if name not in contents.packs:
                self._other_code += found.other_code

    def _add_states(self, contents: Contents[object]) -> None:
        inventory = contents.inventory
        processed: set[str] = set()
        for files, manifest, _ in contents.processed:
            processed.update(files)
            if manifest and manifest.role == "thinned":
                self._states.add("thinned")
                self._thinned_for.update(manifest.gpus)
            else:
                self._states.add("split")
        if contents.packs or inventory.split_libraries:
            self._states.add("split")
        if inventory.fat_libraries.keys() - processed:
            self._states.add("fat")
        # Database files beside split libraries are no sign of a fat package.
        if not inventory.split_libraries and inventory.databases.keys() - processed:
            self._states.add("fat")

    def _add_binary(self, name: str, binary: FatBinary) -> None:
        if binary.obstacle:
            message = f"{name} cannot be rewritten: {binary.obstacle}"
            self._notices.append(notice("left-whole", message))
        seen = self._binaries[name]
        seen.is_split |= binary.is_split
        seen.size, seen.wrappers = binary.image.data.size, len(binary.wrappers)
        seen.kernel_names.update(name for marker in binary.markers for name in marker.code_names)
        for bundle in binary.bundles.values():
            for target, entry in bundle.code_objects.items():
                seen.code[target.processor] += entry.size

    def _add_pack(self, pack: Pack) -> None:
        # One code object can be listed for several wrappers and feature settings.
        distinct: dict[tuple[str, str, Code], int] = {}
        for key, by_target in pack.kernels.items():
            for target, kernel in by_target.items():
                distinct[code_name_of(key), target.partition(":")[0], kernel] = size_of(kernel)
        for (kernel_name, processor, _), size in distinct.items():
            self._packed[kernel_name][processor] += size

    def result(self, path: Path, size: int) -> Inspection:
        """Return the totals as the inspection of `path`, whose size is `size` bytes."""
        registry = self.registry
        code: Counter[str] = Counter()
        for binary in self._binaries.values():
            code.update(binary.code)
        for packed in self._packed.values():
            code.update(packed)
        unknown = {processor for processor in code if not registry.compiles_for(processor)}
        unknown |= self._databases.keys() - registry.nodes.keys()
        notices = in_report_order([*self.unread, *self._notices])
        return Inspection(
            path=path,
            state=self._state(),
            size=size,
            thinned_for=tuple(in_gpu_order(Counter(self._thinned_for), registry)),
            code=in_gpu_order(code, registry),
            databases=in_gpu_order(self._databases, registry),
            libraries=self._libraries(registry.gpus_running(map(TargetId, code))),
            unknown_keys=tuple(sorted(unknown)),
            notices=notices,
            other_code=tuple(sorted(self._other_code, key=lambda found: -found.size)),
        )

    def _state(self) -> State:
        if len(self._states) > 1:
            return "mixed"
        if self._states:
            return next(iter(self._states))
        if self._other_code:
            return "other GPU code"
        if self.unread:
            return "unknown"
        return "no device code"

    def _libraries(self, gpus: Collection[str]) -> tuple[Library, ...]:
        """Describe each library, with its code in packs. `gpus` are those that have any code."""
        readers: dict[str, list[str]] = {}
        for name, binary in self._binaries.items():
            for kernel_name in binary.kernel_names:
                readers.setdefault(kernel_name, []).append(name)

        # Code in packs that no marker points to belongs to a library that was not seen.
        unseen = {
            n: _Binary(code=c, is_split=True) for n, c in self._packed.items() if n not in readers
        }
        libraries = []
        for name, binary in (*self._binaries.items(), *unseen.items()):
            counts = Counter(binary.code)
            sharing: set[str] = set()
            for kernel_name in binary.kernel_names:
                counts.update(self._packed.get(kernel_name, {}))
                sharing.update(readers[kernel_name])
            library = Library(
                name=name,
                size=binary.size,
                wrappers=binary.wrappers,
                code=in_gpu_order(counts, self.registry),
                lacks=tuple(gpu for gpu in gpus if not self.registry.can_run(gpu, counts)),
                is_split=binary.is_split,
                is_named=not (name in unseen and _HASH.fullmatch(name)),
                shares_code_with=tuple(sorted(sharing - {name})),
            )
            libraries.append(library)
        return tuple(sorted(libraries, key=lambda library: -sum(library.code.values())))


def in_gpu_order(sizes: Mapping[str, int], registry: Registry) -> dict[str, int]:
    """Return `sizes` sorted in the registry's order, with unknown keys last."""
    return {key: sizes[key] for key in (*registry.ordered(sizes), *sorted(sizes))}
