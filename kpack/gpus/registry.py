"""The target registry: GPUs, their groups, generic targets and ROCm components."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from kpack.errors import KpackError
from kpack.gpus.layouts import Layout
from kpack.gpus.target_id import SPIRV, TargetId, candidates, modes

Level = Literal["family", "sub-family", "target", "generic"]


@dataclass(frozen=True)
class Node:
    key: str
    level: Level
    parent: str | None = None
    aliases: tuple[str, ...] = ()
    generic: str | None = None
    features: tuple[str, ...] = ()
    # Features that some compilers accept and others refuse.
    disputed_features: tuple[str, ...] = ()
    # The name under which AMD's own packages and variant provider know this GPU.
    packaged_as: str = ""
    runtime_tries_generic: bool = True

    @property
    def is_group(self) -> bool:
        return self.level in ("family", "sub-family")


def spelling(key: str) -> str:
    """A key as it is compared. Package names, too, do not tell `-` from `_`."""
    return key.lower().replace("_", "-")


class Registry:
    def __init__(
        self,
        nodes: Iterable[Node],
        components: Mapping[str, Mapping[str, tuple[str, ...]]],
        suffixes: Iterable[str],
        layouts: Mapping[str, Layout] | None = None,
    ) -> None:
        self.layouts = layouts or {}
        self.nodes = {node.key: node for node in nodes}
        self.components = components
        self.gpus = tuple(key for key, node in self.nodes.items() if node.level == "target")
        self._suffixes = ("", *map(spelling, suffixes))
        self._spellings = {
            spelling(name): node
            for node in self.nodes.values()
            for name in (node.key, *node.aliases)
        }

    def find(self, typed: str) -> Node | None:
        """A key as a person or a build script writes it."""
        names = (spelling(typed).removesuffix(suffix) for suffix in self._suffixes)
        return next(filter(None, map(self._spellings.get, names)), None)

    def compiles_for(self, processor: str) -> bool:
        """Whether `processor`, spelled exactly so, can label a code object."""
        node = self.nodes.get(processor)
        return processor == SPIRV or (node is not None and not node.is_group)

    def chain(self, key: str) -> tuple[str, ...]:
        parent = self.nodes[key].parent
        return (key, *self.chain(parent)) if parent else (key,)

    def children(self, key: str | None) -> list[str]:
        """The next level down. `None` is the root, above the families."""
        return [k for k, n in self.nodes.items() if n.parent == key and n.level != "generic"]

    def members(self, key: str) -> tuple[str, ...]:
        """The GPUs in a group, those that a generic target runs on, or the GPU itself."""
        return tuple(g for g in self.gpus if key in self.chain(g) or self.nodes[g].generic == key)

    def generic_of(self, key: str) -> str | None:
        """The generic target that runs on every member."""
        generics = {self.nodes[gpu].generic for gpu in self.members(key)}
        return generics.pop() if len(generics) == 1 else None

    def runtime_tries_generic(self, gpu: str) -> bool:
        """Whether HIP 7.14 falls back on generic code for `gpu`. The compiler is ahead of it."""
        node = self.nodes[gpu]
        return node.generic is not None and node.runtime_tries_generic

    def home(self, key: str) -> str | None:
        """Where `key` sits in the tree: for a generic, the smallest group with all its GPUs."""
        if self.nodes[key].level != "generic":
            return key
        chains = [self.chain(gpu)[1:] for gpu in self.members(key)]
        shared = (group for group in chains[0] if all(group in c for c in chains)) if chains else ()
        return next(iter(shared), None)

    def ordered(self, keys: Container[str]) -> tuple[str, ...]:
        return tuple(key for key in self.nodes if key in keys)

    def component_lists(self, name: str) -> Mapping[str, tuple[str, ...]]:
        if name.lower() not in self.components:
            raise KpackError(f"unknown component '{name}'; known: {', '.join(self.components)}")
        return self.components[name.lower()]

    def component_list(self, name: str, list_name: str | None) -> tuple[str, ...]:
        """Without a `list_name`, what `all` stands for."""
        lists = self.component_lists(name)
        if list_name is None:
            return lists.get("all", lists["supported"])
        if list_name not in lists:
            raise KpackError(f"{name} has no list '{list_name}'; it has: {', '.join(lists)}")
        return lists[list_name]

    def candidates(self, device: TargetId) -> list[TargetId]:
        return list(candidates(device, self.nodes[device.processor].generic))

    def pick(self, available: Container[TargetId], device: TargetId) -> TargetId | None:
        """What the runtime takes from a bundle: own target, else generic, else SPIR-V."""
        preferred = (*self.candidates(device), TargetId(SPIRV))
        return next((target for target in preferred if target in available), None)

    def devices(self, gpu: str, targets: Iterable[TargetId]) -> list[TargetId]:
        """`gpu` in each feature mode that makes a difference among `targets`."""
        relevant = (gpu, self.nodes[gpu].generic)
        return modes(gpu, (f for t in targets if t.processor in relevant for f in t.features))

    def gpus_running(self, targets: Iterable[TargetId]) -> tuple[str, ...]:
        """The GPUs that have native code among `targets`."""
        processors = {target.processor for target in targets}
        return tuple(g for g in self.gpus if g in processors or self.nodes[g].generic in processors)
