"""What a marker says about the GPUs of a pack, so that the loader needs no registry."""

import re
from collections.abc import Collection, Iterable

from kpack.formats.marker import NativeMarker, PackListing, ReleaseGpus
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId

# A target's minor version and stepping take one digit each. A generic target has neither.
_MAJOR = re.compile(r"gfx(\d+)(?:[0-9a-f]{2}(?:-strict)?|(?:-\d+)?-generic)")
# The GPUs in Ryzen processors. LLVM's AMDGPU guide lists them as APUs.
_BUILT_IN = (
    *("gfx801", "gfx810", "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035"),
    *("gfx1036", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153", "gfx1170", "gfx1171"),
)


def majors_of(processors: Iterable[str]) -> tuple[str, ...]:
    """Return the major versions, such as 11 for gfx1100. Empty if any name does not show one."""
    matches = [_MAJOR.fullmatch(processor) for processor in processors]
    return tuple(sorted({match[1] for match in matches if match})) if all(matches) else ()


def release_gpus(
    targets: Collection[TargetId], gpus: Collection[str], registry: Registry
) -> ReleaseGpus:
    """Describe a release for `gpus`, whose fat libraries have code for `targets` between them."""
    built_for = registry.gpus_running(targets)
    # The loader opens nothing for a GPU of any other major version.
    majors = {majors_of([gpu]) for gpu in built_for}
    near = [gpu for gpu in registry.gpus if majors_of([gpu]) in majors]
    sets = (registry.ordered({gpu, *registry.neighbours(gpu)}) for gpu in near)
    return ReleaseGpus(
        served=() if TargetId(SPIRV) in targets else tuple(gpu for gpu in built_for if gpu in gpus),
        compatible=tuple(dict.fromkeys(sets)),
        built_in=tuple(gpu for gpu in near if gpu in _BUILT_IN),
    )


def packs_opened(marker: NativeMarker, gpu: str) -> list[PackListing]:
    """List the packs that the loader opens for a machine with only `gpu`, the needed ones first.

    This is the model of loader/choice.c.
    """
    needed = [pack for pack in marker.packs if gpu in pack.gpus]
    compatible = next((set(one) for one in marker.release_gpus.compatible if gpu in one), set())
    majors, release = set(majors_of([gpu])), marker.release_gpus
    is_served = bool(needed) or (gpu in release.served and gpu not in release.built_in)

    def is_opened(pack: PackListing) -> bool:
        if not (majors and pack.majors):
            return True
        # The first generation knows no compatible GPUs, and opens the whole major version.
        if is_served and compatible:
            return not {*compatible, f"{gpu}-strict"}.isdisjoint(pack.gpus)
        return not majors.isdisjoint(pack.majors)

    return [*needed, *(pack for pack in marker.packs if pack not in needed and is_opened(pack))]


def users_by_processor(
    offers: Iterable[Collection[TargetId]], gpus: Iterable[str], registry: Registry
) -> dict[str, set[str]]:
    """Map each processor in `offers` (each bundle's targets) to the `gpus` that load its code."""
    distinct = set(map(frozenset, offers))
    users: dict[str, set[str]] = {one.processor: set() for offer in distinct for one in offer}
    for gpu in gpus:
        for offer in distinct:
            for picked in registry.picks(gpu, offer):
                users[picked.processor].add(gpu)
    return users
