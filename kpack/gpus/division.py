"""Which groups of GPUs share their packs and device wheels, and which are divided."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from kpack.gpus.registry import Registry

# The root of the registry's tree, above the families.
ALL = "all"
_LEVELS_ABOVE = {"family": (), "sub-family": ("family",), "target": ("family", "sub-family")}


@dataclass(frozen=True)
class Division:
    """How far down the registry's tree a release is divided.

    Attributes:
        divided: The groups, and `ALL`, whose GPUs do not all share one device wheel.
        by_compatibility: The divided families in which compatible GPUs still share their packs.
            One pack then serves a GPU and every override that works for it.
    """

    divided: frozenset[str] = frozenset()
    by_compatibility: frozenset[str] = frozenset()

    @classmethod
    def at_level(cls, level: str, registry: Registry) -> "Division":
        """Return the division with one wheel for each family, sub-family or target."""
        above = [key for key, node in registry.nodes.items() if node.level in _LEVELS_ABOVE[level]]
        return cls(frozenset([ALL, *above]))

    def dividing(self, groups: Iterable[str]) -> "Division":
        return Division(self.divided.union(groups), self.by_compatibility)

    def dividing_families(self, families: Collection[str], registry: Registry) -> "Division":
        """Also divide the databases of `families` by target, and their packs by compatibility."""
        below = [child for family in families for child in registry.children(family)]
        return Division(self.divided.union(families, below), self.by_compatibility.union(families))

    def __or__(self, other: "Division") -> "Division":
        return Division(
            self.divided | other.divided, self.by_compatibility | other.by_compatibility
        )

    def pack_group(self, processor: str, present: Collection[str], registry: Registry) -> str:
        """Return the key of the pack for `processor`, in a wheel that has code for `present`."""
        home = registry.home(processor)
        chain = registry.chain(home) if home else ()
        for key in reversed(chain):
            if registry.nodes[key].is_group and key not in self.divided:
                return key
        if len(chain) > 1 and chain[-1] in self.by_compatibility:
            sub_family = chain[-2]
            if len(_compatible(processor, sub_family, registry).intersection(present)) > 1:
                return sub_family
        return processor


def chain_to_root(node: str, registry: Registry) -> tuple[str, ...]:
    """Return the groups that contain `node`, from the smallest up to `all`."""
    home = registry.home(node) if node in registry.nodes else None
    return (*(registry.chain(home) if home else ()), ALL)


def _compatible(processor: str, sub_family: str, registry: Registry) -> set[str]:
    """Return the processors in `sub_family` that have the instruction set of `processor`."""
    node = registry.nodes[processor]
    generic = processor if node.level == "generic" else node.generic
    if generic is None:
        return {processor}
    gpus = set(registry.members(generic)).intersection(registry.members(sub_family))
    return gpus | {generic} if registry.home(generic) == sub_family else gpus
