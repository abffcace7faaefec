"""`kpack targets`: look up GPUs, groups and ROCm components in the registry."""

from collections.abc import Mapping
from dataclasses import dataclass

from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.lists import read_list, resolve_keys
from kpack.gpus.registry import Level, Registry
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.gpus.target_id import override_version


@dataclass(frozen=True)
class Key:
    """A GPU, a group of GPUs, or a generic target.

    Attributes:
        key: Its registered name.
        level: `family`, `sub-family`, `target` or `generic`.
        chain: The key itself, then the groups that contain it.
        aliases: Other spellings of the key.
        members: The GPUs in a group, those that a generic target runs on, or the GPU itself.
        features: The modes that its code can require; for a group, those that all members have.
        disputed_features: Features that some compilers accept and others refuse.
        generic: The generic target that runs on every member, if any.
        products: The product and architecture names that stand for it.
        runs_code_of: For a GPU, the others whose code it can run, the best first.
        usual_override: For a GPU, the HSA_OVERRIDE_GFX_VERSION that its owners set, if any.
        built_in: Whether it is a GPU inside a processor.
    """

    key: str
    level: Level
    chain: tuple[str, ...]
    aliases: tuple[str, ...]
    members: tuple[str, ...]
    features: tuple[str, ...]
    disputed_features: tuple[str, ...]
    generic: str | None
    products: tuple[str, ...]
    runs_code_of: tuple[str, ...]
    usual_override: str | None
    built_in: bool


@dataclass(frozen=True)
class Component:
    """A part of ROCm that can be built for only some GPUs.

    Attributes:
        name: Its name, in lower case.
        lists: Its lists of targets, by name. `supported` includes all the other lists.
    """

    name: str
    lists: Mapping[str, tuple[str, ...]]


@os_errors_explained()
def targets(key: str | None = None, *, registry: RegistryFiles = None) -> tuple[Key, ...]:
    """Describe what `key` names or, without it, every key: in tree order, generic targets last.

    Args:
        key: A target, group or product name, or `auto` for this machine's GPUs.
        registry: Files that add to the target registry.
    """
    known = load_registry(registry)
    if key is None:
        generics = [node.key for node in known.nodes.values() if node.level == "generic"]
        keys = _below(None, known) + generics
    else:
        keys = _named(key, known)
    return tuple(_describe(each, known) for each in keys)


@os_errors_explained()
def component(
    name: str, *, list_name: str | None = None, registry: RegistryFiles = None
) -> Component:
    """Return the targets that a ROCm component can be built for.

    Args:
        name: The component, such as `tensile`.
        list_name: One of its lists. The default is all of them.
        registry: Files that add to the target registry.
    """
    known = load_registry(registry)
    if list_name is None:
        return Component(name.lower(), known.component_lists(name))
    return Component(name.lower(), {list_name: known.component_list(name, list_name)})


def _below(key: str | None, registry: Registry) -> list[str]:
    """Return every key under `key`, depth first."""
    keys = []
    for child in registry.children(key):
        keys += [child, *_below(child, registry)]
    return keys


def _named(text: str, registry: Registry) -> list[str]:
    entries = read_list(text, registry)
    keys = list(dict.fromkeys(target.processor for target in resolve_keys(entries, registry)))
    for key in keys:
        if key not in registry.nodes:
            raise KpackError(f"{key} is SPIR-V, which the runtime compiles for any GPU")
    return keys


def _describe(key: str, registry: Registry) -> Key:
    node, members = registry.nodes[key], registry.members(key)
    features = node.features
    if node.is_group and members:
        common = set.intersection(*(set(registry.nodes[gpu].features) for gpu in members))
        features = tuple(sorted(common))
    return Key(
        key=key,
        level=node.level,
        chain=registry.chain(key),
        aliases=node.aliases,
        members=members,
        features=features,
        disputed_features=node.disputed_features,
        generic=None if node.level == "generic" else registry.generic_of(key),
        products=registry.products.names_of(key),
        runs_code_of=node.runs_code_of,
        usual_override=override_version(node.usual_override or ""),
        built_in=node.built_in,
    )
