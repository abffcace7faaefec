"""Say which GPUs something has code for, and under which override it serves a GPU best."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary
from kpack.gpus.databases import tensile_gaps
from kpack.gpus.kfd import OVERRIDE
from kpack.gpus.target_id import override_version
from kpack.scan.inventory import Inventory
from kpack.sizes import some_of

# These libraries support only some GPUs. On the others, PyTorch does without them.
_DISPENSABLE = re.compile("hipblaslt|hipsparselt|aotriton", re.IGNORECASE)


def gpus_with_code(inventory: Inventory[object]) -> tuple[str, ...]:
    """Return the GPUs for which a library would load kernels. A tuning file is not enough."""
    return _without_optional_files(inventory).gpus


def runnable_gpus(inventory: Inventory[object]) -> tuple[str, ...]:
    """Return the GPUs that have code. With SPIR-V, or with no kernels at all, any GPU will do."""
    kernels = _without_optional_files(inventory)
    return kernels.servable_gpus if kernels.has_gpu_code else inventory.registry.gpus


def _without_optional_files(inventory: Inventory[object]) -> Inventory[object]:
    optional = {name for name, database in inventory.databases.items() if database.is_optional}
    return inventory.without(optional) if optional else inventory


def obeys_overrides(inventory: Inventory[object]) -> bool:
    """Whether HSA_OVERRIDE_GFX_VERSION affects `inventory`. HIP on Windows does not read it."""
    return not any(binary.image.is_windows for binary in inventory.binaries.values())


def offers(binary: FatBinary) -> set[frozenset[str]]:
    """Return the distinct sets of processors that the binary's bundles have code for."""
    return {
        frozenset(target.processor for target in bundle.code_objects)
        for bundle in binary.bundles.values()
    }


class Kernels(NamedTuple):
    """Kernels that exist for the same GPUs: a kernel database, or some or all of a library's."""

    place: str
    gpus: frozenset[str]


def kernels_of(inventory: Inventory[object], gpus: Collection[str]) -> Iterator[Kernels]:
    """Yield the kernels of each fat library and database, with those `gpus` that can load them."""
    registry = inventory.registry
    possible = set(gpus).intersection(runnable_gpus(inventory))
    for name, binary in inventory.fat_libraries.items():
        for offer in offers(binary):
            yield Kernels(name, frozenset(gpu for gpu in possible if registry.can_run(gpu, offer)))
    readers: dict[str, set[str]] = {}
    for database in set(inventory.databases.values()):
        if not database.is_optional:
            readers.setdefault(database.title, set()).update(possible.intersection(database.gpus))
    for gap in tensile_gaps(inventory.files, inventory.databases, possible, registry):
        readers[gap.folder].discard(gap.gpu)
    for title, served in readers.items():
        yield Kernels(title, frozenset(served))


def essential(kernels: Iterable[Kernels]) -> set[Kernels]:
    """Return the `kernels` that programs cannot do without."""
    return {group for group in kernels if not _DISPENSABLE.search(group.place)}


def serving_most(kernels: Collection[Kernels], candidates: Sequence[str]) -> str | None:
    """Return the first candidate that gets all the `kernels` that any candidate gets, if any does.

    The candidates are what one GPU can pass for: itself, or another GPU under an override.
    If none gets all, one that gets all the essential kernels will do.
    """
    for wanted in (kernels, essential(kernels)):
        reachable = [group for group in wanted if not group.gpus.isdisjoint(candidates)]
        for gpu in candidates:
            if all(gpu in group.gpus for group in reachable):
                return gpu
    return None


def places_lacking(kernels: Iterable[Kernels], gpu: str, others: Collection[str]) -> str:
    """Name the places that have kernels for one of `others`, but not for `gpu`."""
    lacking = (group for group in kernels if gpu not in group.gpus)
    places = sorted({group.place for group in lacking if not group.gpus.isdisjoint(others)})
    return some_of(places) if places else ""


def no_setting_serves(kernels: Collection[Kernels], candidates: Sequence[str]) -> str:
    """Explain why `serving_most` found nothing. The first candidate is the GPU itself."""
    gpu, *others = candidates
    clauses = [f"without an override, it lacks {places_lacking(kernels, gpu, others)}"]
    for other in others:
        if places_lacking(kernels, gpu, [other]):
            lacking = places_lacking(kernels, other, candidates)
            clauses.append(f"with {override_version(other)}, {lacking}")
    return f"no value of {OVERRIDE} gives {gpu} all of its kernels: {'; '.join(clauses)}"
