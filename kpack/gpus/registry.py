"""The target registry: GPUs, their groups, generic targets and ROCm components."""

from collections.abc import Collection, Container, Iterable, Mapping
from itertools import combinations
from typing import Literal, NamedTuple

from kpack.errors import KpackError
from kpack.gpus.layouts import DatabaseLayout
from kpack.gpus.products import Products
from kpack.gpus.target_id import SPIRV, TargetId, modes

Level = Literal["family", "sub-family", "target", "generic"]


class Node(NamedTuple):
    """A GPU, a group of GPUs, or a generic target.

    Attributes:
        parent: A GPU's sub-family, or a sub-family's family.
        generic: For a GPU, the generic target whose code runs on it.
        features: The modes that code for it can require, such as `xnack`.
        disputed_features: Features that some compilers accept and others refuse.
        packaged_as: The name under which AMD's own packages and variant provider know it.
        runtime_tries_generic: False if HIP 7.14 does not yet know that `generic` runs on it.
        runs_code_of: The other GPUs whose own code this GPU can run, the best first.
        usual_override: The GPU that its owners make it pass for, whether they need to or not.
        built_in: Whether it is part of a processor, and so often sits beside the GPU in use.
    """

    key: str
    level: Level
    parent: str | None = None
    aliases: tuple[str, ...] = ()
    generic: str | None = None
    features: tuple[str, ...] = ()
    disputed_features: tuple[str, ...] = ()
    packaged_as: str = ""
    runtime_tries_generic: bool = True
    runs_code_of: tuple[str, ...] = ()
    usual_override: str | None = None
    built_in: bool = False

    @property
    def is_group(self) -> bool:
        return self.level in ("family", "sub-family")


def spelling(key: str) -> str:
    """Normalize a key for comparison. As in package names, `-` and `_` are the same."""
    return key.lower().replace("_", "-")


class Registry:
    """Everything that is known about GPUs. `load_registry` makes one.

    Attributes:
        nodes: Each GPU, group and generic target, by key.
        gpus: The keys of the GPUs.
        components: For each ROCm component, its named lists of the targets that it builds for.
        layouts: For each library, where it keeps its per-GPU files.
        products: The names under which GPUs are sold.
        suffixes: What build scripts append to a key, as in gfx94X-dcgpu.
        additions: The tables of each of the user's registry files.
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.key: node for node in nodes}
        self.gpus = tuple(key for key, node in self.nodes.items() if node.level == "target")
        self.components: dict[str, dict[str, tuple[str, ...]]] = {}
        self.layouts: dict[str, DatabaseLayout] = {}
        self.products = Products({}, {})
        self.suffixes: list[str] = []
        self.additions: list[object] = []
        self._keys = {}
        for node in self.nodes.values():
            for name in (node.key, *node.aliases):
                self._keys[spelling(name)] = node.key
        self._members: dict[str, tuple[str, ...]] = {}
        for gpu in self.gpus:
            for key in filter(None, (*self.chain(gpu), self.nodes[gpu].generic)):
                self._members[key] = (*self.members(key), gpu)

    def find(self, typed: str) -> Node | None:
        """Look up a key or alias, as a person or a build script writes it."""
        for suffix in ("", *self.suffixes):
            if key := self._keys.get(spelling(typed).removesuffix(spelling(suffix))):
                return self.nodes[key]
        return None

    def compiles_for(self, processor: str) -> bool:
        """Whether `processor`, in exactly this spelling, can be a code object's target."""
        node = self.nodes.get(processor)
        return processor == SPIRV or (node is not None and not node.is_group)

    def chain(self, key: str) -> tuple[str, ...]:
        """Return `key`, then the groups above it, up to its family."""
        parent = self.nodes[key].parent
        if parent is None:
            return (key,)
        return (key, *self.chain(parent))

    def children(self, key: str | None) -> list[str]:
        """Return the keys one level below `key`. `None` is the root, above the families."""
        in_tree = [node for node in self.nodes.values() if node.level != "generic"]
        return [node.key for node in in_tree if node.parent == key]

    def members(self, key: str) -> tuple[str, ...]:
        """Return a group's GPUs, the GPUs that a generic target runs on, or the GPU itself."""
        return self._members.get(key, ())

    def generic_of(self, key: str) -> str | None:
        """Return the generic target that runs on every member of `key`, if there is one."""
        generics = {self.nodes[gpu].generic for gpu in self.members(key)}
        return generics.pop() if len(generics) == 1 else None

    def neighbours(self, gpu: str) -> tuple[str, ...]:
        """Return the other GPUs with the same sub-family and generic target as `gpu`.

        A distribution's patched ROCm may pick their code for `gpu`. `Node.runs_code_of` says which
        code is safe to advise.
        """
        node = self.nodes[gpu]
        if node.generic is None or node.parent is None:
            return ()
        others = [other for other in self.members(node.parent) if other != gpu]
        return tuple(other for other in others if self.nodes[other].generic == node.generic)

    def runtime_tries_generic(self, gpu: str) -> bool:
        """Whether HIP 7.14 falls back on generic code for `gpu`. It knows fewer GPUs than clang."""
        node = self.nodes[gpu]
        return node.generic is not None and node.runtime_tries_generic

    def home(self, key: str) -> str | None:
        """Return `key` itself or, for a generic target, the smallest group with all its GPUs."""
        if self.nodes[key].level != "generic":
            return key
        gpus = self.members(key)
        groups = self.chain(gpus[0])[1:] if gpus else ()
        return next((group for group in groups if set(gpus) <= set(self.members(group))), None)

    def ordered(self, keys: Container[str]) -> tuple[str, ...]:
        """Return `keys` in the registry's order, without the unknown ones."""
        return tuple(key for key in self.nodes if key in keys)

    def component_lists(self, name: str) -> Mapping[str, tuple[str, ...]]:
        if name.lower() not in self.components:
            raise KpackError(f"unknown component '{name}'; known: {', '.join(self.components)}")
        return self.components[name.lower()]

    def component_list(self, name: str, list_name: str | None) -> tuple[str, ...]:
        """Return one of a component's target lists. The default is `all`, or else `supported`."""
        lists = self.component_lists(name)
        if list_name is None:
            return lists.get("all", lists["supported"])
        if list_name not in lists:
            raise KpackError(f"{name} has no list '{list_name}'; it has: {', '.join(lists)}")
        return lists[list_name]

    def candidates(self, device: TargetId) -> list[TargetId]:
        """List the targets whose native code runs on `device`, in the runtime's order of choice."""
        found = []
        for processor in filter(None, (device.processor, self.nodes[device.processor].generic)):
            for count in range(len(device.flags), -1, -1):
                found += [TargetId(processor, flags) for flags in combinations(device.flags, count)]
        return found

    def pick(self, available: Container[TargetId], device: TargetId) -> TargetId | None:
        """Return the target that the runtime picks: the GPU's own, else generic, else SPIR-V."""
        for target in (*self.candidates(device), TargetId(SPIRV)):
            if target in available:
                return target
        return None

    def devices(self, gpu: str, targets: Iterable[TargetId]) -> list[TargetId]:
        """Return `gpu` in each mode of the features that its code in `targets` sets."""
        features: set[str] = set()
        for target in targets:
            if target.processor in (gpu, self.nodes[gpu].generic):
                features.update(target.features)
        return modes(gpu, features)

    def picks(self, gpu: str, available: Collection[TargetId]) -> set[TargetId]:
        """Find what the runtime takes from a bundle for `gpu`, in any of its feature modes."""
        picked = (self.pick(available, device) for device in self.devices(gpu, available))
        return set(filter(None, picked))

    def can_run(self, gpu: str, processors: Container[str]) -> bool:
        """Whether `gpu` can run the code for any of `processors`."""
        return any(code in processors for code in (gpu, self.nodes[gpu].generic or gpu, SPIRV))

    def gpus_running(self, targets: Iterable[TargetId]) -> tuple[str, ...]:
        """Return the GPUs that have their own or generic code among `targets`."""
        processors = {target.processor for target in targets}
        valid = filter(self.compiles_for, processors)
        return self.ordered({gpu for processor in valid for gpu in self.members(processor)})
