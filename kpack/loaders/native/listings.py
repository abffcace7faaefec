"""What a marker says about the GPUs of a pack, so that the loader needs no registry."""

import re
from collections.abc import Collection, Iterable

from kpack.formats.marker import NativeMarker, PackListing, ReleaseGpus
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId, override_version

# A target's minor version and stepping take one digit each. A generic target has neither.
_MAJOR = re.compile(r"gfx(\d+)(?:[0-9a-f]{2}(?:-strict)?|(?:-\d+)?-generic)")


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
    served = () if TargetId(SPIRV) in targets else tuple(gpu for gpu in built_for if gpu in gpus)
    related, stand_ins = [], []
    for gpu in near:
        node = registry.nodes[gpu]
        others = {*registry.neighbours(gpu), *node.runs_code_of, node.usual_override} - {gpu}
        related.append((gpu, *(other for other in built_for if other in others)))
        runs = [other for other in node.runs_code_of if other in served and override_version(other)]
        if runs and gpu not in served:
            stand_ins.append((gpu, node.usual_override if node.usual_override in runs else runs[0]))
    built_in = tuple(gpu for gpu in near if registry.nodes[gpu].built_in)
    return ReleaseGpus(served, tuple(related), built_in, tuple(stand_ins))


def packs_opened(marker: NativeMarker, gpu: str) -> list[PackListing]:
    """List the packs that the loader opens for a machine with only `gpu`, the needed ones first.

    This is the model of loader/choice.c.
    """
    needed = [pack for pack in marker.packs if gpu in pack.gpus]
    related = set(marker.related_to(gpu))
    majors, release = set(majors_of([gpu])), marker.release_gpus
    is_served = bool(needed) or (gpu in release.served and gpu not in release.built_in)

    def is_opened(pack: PackListing) -> bool:
        if not (majors and pack.majors):
            return True
        if related and not {*related, f"{gpu}-strict"}.isdisjoint(pack.gpus):
            return True
        # The first generation knows no related GPUs, and opens the whole major version.
        return not (is_served and related) and not majors.isdisjoint(pack.majors)

    return [*needed, *(pack for pack in marker.packs if pack not in needed and is_opened(pack))]


def users_by_processor(
    offers: Iterable[Collection[TargetId]], gpus: Iterable[str], registry: Registry
) -> dict[str, set[str]]:
    """Map each processor in `offers` (each bundle's targets) to the `gpus` that load its code."""
    distinct = set(map(frozenset, offers))
    users: dict[str, set[str]] = {t.processor: set() for offer in distinct for t in offer}
    for gpu in gpus:
        for offer in distinct:
            for picked in registry.picks(gpu, offer):
                users[picked.processor].add(gpu)
    return users
