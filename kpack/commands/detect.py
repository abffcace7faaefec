"""`kpack detect`: this machine's GPUs."""

from dataclasses import dataclass
from pathlib import Path

from kpack.diagnostics.notices import Notice
from kpack.errors import os_errors_explained
from kpack.gpus.detection import find_gpus
from kpack.gpus.registry import spelling
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.results import StrPath


@dataclass(frozen=True)
class Gpu:
    """One of this machine's GPUs.

    Attributes:
        target: The target whose code it needs.
        chain: That target, its sub-family and its family.
        generic: The generic target that runs on it, if any.
        sub_family_generic: The generic target that runs on its whole sub-family, if any.
        extra: The extra of a split package that installs its code.
        source: What found it: `sysfs`, or the name of a program or an environment variable.
        hidden: Whether the HIP runtime does not list it now, because a visibility variable
            leaves it out or its device cannot be opened.
        notices: Warnings about it.
    """

    target: str
    chain: tuple[str, ...]
    generic: str | None
    sub_family_generic: str | None
    extra: str
    source: str
    hidden: bool
    notices: tuple[Notice, ...]


@os_errors_explained()
def detect(*, sysfs: StrPath | None = None, registry: RegistryFiles = None) -> tuple[Gpu, ...]:
    """Return this machine's GPUs, as the HIP runtime will see them. Raise if there is none.

    They are in the driver's order. A GPU that could be either of two targets is listed twice.

    Args:
        sysfs: Where sysfs is mounted, if not at `/sys`.
        registry: Files that add to the target registry.
    """
    known = load_registry(registry)
    gpus = []
    for found in find_gpus(known, None if sysfs is None else Path(sysfs)):
        chain = known.chain(found.target)
        gpu = Gpu(
            target=found.target,
            chain=chain,
            generic=known.generic_of(found.target),
            sub_family_generic=known.generic_of(chain[1]),
            extra=f"device-{spelling(found.target)}",
            source=found.source,
            hidden=found.hidden,
            notices=found.notices,
        )
        gpus.append(gpu)
    return tuple(gpus)
