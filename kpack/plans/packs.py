"""Decide what goes into each processor's pack."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kpack.formats.bundle import Bundle
from kpack.formats.code_objects import CodeObject
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId


@dataclass(frozen=True, eq=False)
class PackPlan:
    processor: str
    gpus: tuple[str, ...]  # those that need it
    targets: tuple[str, ...]
    code_objects: Mapping[str, Mapping[str, CodeObject]]  # by key, then by target


def plan_packs(
    bundles: Mapping[str, Bundle], chosen: tuple[str, ...] | None, registry: Registry
) -> list[PackPlan]:
    """One pack for each processor in `bundles`, which are given by pack key.

    The loader stops at the first target that a pack lists, and looks no further if a key is
    missing there. So under each target, every key gets what the runtime would have picked from
    its bundle, even if that is less specific or generic code.
    """
    present = {target for bundle in bundles.values() for target in bundle.code_objects}
    processors = registry.ordered({target.processor for target in present})
    packs = []
    for processor in processors:
        gpus = tuple(
            gpu
            for gpu in registry.members(processor)
            if (gpu == processor or gpu not in processors) and (chosen is None or gpu in chosen)
        )
        if chosen is not None and not gpus:
            continue
        relevant = (processor, registry.nodes[processor].generic)
        settings = _with_unions(target.flags for target in present if target.processor in relevant)
        listed = {
            str(t := TargetId(processor, flags)): registry.candidates(t) for flags in settings
        }
        code_objects: dict[str, dict[str, CodeObject]] = {}
        for key, bundle in bundles.items():
            for target, candidates in listed.items():
                if entry := next(filter(None, map(bundle.code_objects.get, candidates)), None):
                    code_objects.setdefault(key, {})[target] = (bundle, entry)
        packs.append(PackPlan(processor, gpus, tuple(listed), code_objects))
    return packs


def _with_unions(settings: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Add `sramecc+:xnack+` to `sramecc+` and `xnack+`: each mode then has one best match."""
    closed: set[tuple[str, ...]] = set()
    for flags in set(settings):
        unions = {tuple(sorted({*flags, *other})) for other in closed}
        closed |= {flags, *(u for u in unions if len({flag[:-1] for flag in u}) == len(u))}
    return sorted(closed)
