"""Describe the machine and the environment, as a bug report should."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kpack.binary.hip_runtime import linked_runtime, runtime_version
from kpack.commands.doctor.machine import Machine
from kpack.commands.doctor.pythons import python_version
from kpack.commands.doctor.subjects import Subject
from kpack.errors import KpackError
from kpack.gpus.detection import Gpu, find_gpus
from kpack.gpus.registry import Registry
from kpack.io.data import FileAt
from kpack.scan.hip_runtimes import RuntimeSearch
from kpack.version import __version__

_VARIABLE = re.compile(r"HSA_OVERRIDE_GFX_VERSION.*|(ROCR|HIP|CUDA)_VISIBLE_DEVICES|ROCM_KPACK_.*")


@dataclass(frozen=True)
class System:
    """What a bug report needs to say about where `doctor` ran.

    Attributes:
        environment: The Python environment that was examined, if one was.
        judged_gpus: The targets and groups that it was examined for.
        gpus: The target of each GPU that the HIP runtime lists here.
        hidden_gpus: The target of each other GPU of this machine.
        variables: The environment variables that are set, of those that choose GPUs or kernels.
        hip_runtimes: The path of each HIP runtime that the examined libraries would load, or else
            of the system's. With it goes as much of its version as the file shows.
        python: The version of the environment's Python, if one was examined and it is known.
        kpack: The version of kpack.
    """

    environment: Path | None
    judged_gpus: tuple[str, ...]
    gpus: tuple[str, ...]
    hidden_gpus: tuple[str, ...]
    variables: Mapping[str, str]
    hip_runtimes: Mapping[str, str | None]
    python: str | None
    kpack: str


def describe_system(
    prefix: Path | None,
    machine: Machine,
    subjects: Sequence[Subject],
    search: RuntimeSearch,
    registry: Registry,
) -> System:
    gpus: Sequence[Gpu] = ()
    with suppress(KpackError, OSError):  # With --gpus, the machine need not have any.
        gpus = find_gpus(registry)
    runtimes = [*_loaded_runtimes(subjects, search)] or search.of_system(prefix)
    rules = filter(None, (layout.reader for layout in registry.layouts.values()))
    of_databases = {name for rule in rules for name in rule.variables}
    variables = [name for name in os.environ if _VARIABLE.fullmatch(name) or name in of_databases]
    return System(
        environment=prefix,
        judged_gpus=machine.keys,
        gpus=tuple(gpu.target for gpu in gpus if not gpu.hidden),
        hidden_gpus=tuple(gpu.target for gpu in gpus if gpu.hidden),
        variables={name: os.environ[name] for name in sorted(variables)},
        hip_runtimes={
            path: version_of(path) for path in sorted({*map(os.path.realpath, runtimes)})
        },
        python=python_version(prefix) if prefix else None,
        kpack=__version__,
    )


def _loaded_runtimes(subjects: Sequence[Subject], search: RuntimeSearch) -> Iterator[str]:
    for inventory in (subject.inventory for subject in subjects):
        # One library stands for those beside it that link the same name: there may be thousands.
        samples = {
            (os.path.dirname(name), linked_runtime(binary.image)): name
            for name, binary in inventory.libraries.items()
        }
        for name in samples.values():
            yield from search.candidates(inventory, name, inventory.libraries[name])


def version_of(path: str) -> str | None:
    """Return as much of a HIP runtime's version as its file shows."""
    with suppress(KpackError, OSError):
        return runtime_version(Path(path).name, FileAt(Path(path)))
    return None
