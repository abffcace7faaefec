from collections.abc import Mapping
from dataclasses import dataclass

from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.lists import resolve_keys
from kpack.gpus.registry import Level, Registry
from kpack.gpus.registry_file import RegistryFiles, load_registry


@dataclass(frozen=True)
class Key:
    key: str
    level: Level
    # From the key itself up to its family.
    chain: tuple[str, ...]
    aliases: tuple[str, ...]
    members: tuple[str, ...]
    # For a group, the features that all of its members have.
    features: tuple[str, ...]
    disputed_features: tuple[str, ...]
    generic: str | None


@dataclass(frozen=True)
class Component:
    name: str
    lists: Mapping[str, tuple[str, ...]]


@os_errors_explained()
def targets(key: str | None = None, *, registry: RegistryFiles = None) -> tuple[Key, ...]:
    """Every key in the order of the tree, then the generic targets; or just `key`."""
    known = load_registry(registry)
    if key is not None:
        processor = resolve_keys([key.strip().lower()], known)[0].processor
        if processor not in known.nodes:
            raise KpackError(f"{processor} is SPIR-V, which the runtime compiles for any GPU")
        return (_describe(processor, known),)
    generics = [key for key, node in known.nodes.items() if node.level == "generic"]
    return tuple(_describe(key, known) for key in (*_below(None, known), *generics))


@os_errors_explained()
def component(
    name: str, *, list_name: str | None = None, registry: RegistryFiles = None
) -> Component:
    """What a ROCm component can be built for: all of its lists, or just `list_name`."""
    known = load_registry(registry)
    if list_name is None:
        return Component(name.lower(), known.component_lists(name))
    return Component(name.lower(), {list_name: known.component_list(name, list_name)})


def _below(key: str | None, registry: Registry) -> list[str]:
    return [each for child in registry.children(key) for each in (child, *_below(child, registry))]


def _describe(key: str, registry: Registry) -> Key:
    node, members = registry.nodes[key], registry.members(key)
    features = node.features
    if node.is_group and members:
        each = [registry.nodes[gpu].features for gpu in members]
        features = tuple(name for name in each[0] if all(name in own for own in each))
    generic = None if node.level == "generic" else registry.generic_of(key)
    return Key(
        key,
        node.level,
        registry.chain(key),
        node.aliases,
        members,
        features,
        node.disputed_features,
        generic,
    )
