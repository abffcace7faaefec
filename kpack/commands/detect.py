from dataclasses import dataclass
from pathlib import Path

from kpack.errors import os_errors_explained
from kpack.gpus.detection import SYSFS, find_gpus
from kpack.gpus.registry import spelling
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.results import StrPath


@dataclass(frozen=True)
class Gpu:
    target: str
    chain: tuple[str, ...]
    generic: str | None
    # The sub-family's generic target, if one runs on all of its members.
    sub_family_generic: str | None
    extra: str
    # sysfs, a program's name or an environment variable's.
    source: str


@os_errors_explained()
def detect(*, sysfs: StrPath = SYSFS, registry: RegistryFiles = None) -> tuple[Gpu, ...]:
    """This machine's GPUs, as the HIP runtime will see them. Finding none is an error."""
    known = load_registry(registry)
    return tuple(
        Gpu(
            target=gpu.target,
            chain=known.chain(gpu.target),
            generic=known.generic_of(gpu.target),
            sub_family_generic=known.generic_of(known.chain(gpu.target)[1]),
            extra=f"device-{spelling(gpu.target)}",
            source=gpu.source,
        )
        for gpu in find_gpus(known, Path(sysfs))
    )
