"""What a marker says about the GPUs of a pack, so that the loader needs no registry."""

import re
from collections.abc import Collection, Iterable

from kpack.formats.marker import ReleaseGpus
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
    served = tuple(gpu for gpu in registry.gpus_running(targets) if gpu in gpus)
    sets = dict.fromkeys(registry.ordered({gpu, *registry.neighbours(gpu)}) for gpu in served)
    majors = {majors_of([gpu]) for gpu in registry.gpus_running(targets)}
    return ReleaseGpus(
        served=() if TargetId(SPIRV) in targets else served,
        compatible=tuple(one for one in sets if len(one) > 1),
        built_in=tuple(gpu for gpu in _BUILT_IN if majors_of([gpu]) in majors),
    )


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
