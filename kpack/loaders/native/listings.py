"""What a marker says about the GPUs of a pack, so that the loader needs no registry."""

import re
from collections.abc import Collection, Iterable

from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId

# A target's minor version and stepping take one digit each. A generic target has neither.
_MAJOR = re.compile(r"gfx(\d+)(?:[0-9a-f]{2}(?:-strict)?|(?:-\d+)?-generic)")


def majors_of(processors: Iterable[str]) -> tuple[str, ...]:
    """Return the major versions, such as 11 for gfx1100. Empty if any name does not show one."""
    matches = [_MAJOR.fullmatch(processor) for processor in processors]
    return tuple(sorted({match[1] for match in matches if match})) if all(matches) else ()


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
