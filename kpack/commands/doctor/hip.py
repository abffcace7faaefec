"""Check that the HIP runtime can read each library's code, and give it to each of several GPUs."""

import mmap
import os
import re
from collections.abc import Sequence
from itertools import combinations

from kpack.commands.doctor.machine import Machine
from kpack.commands.doctor.subjects import Subject
from kpack.commands.doctor.system import version_of
from kpack.errors import KpackError
from kpack.formats.code_objects import Code
from kpack.loaders import needing_runtime_support
from kpack.loaders.rocm import FIRST_WITH_PACKS, runtime_warnings
from kpack.loaders.rocm.settings import LoaderSettings
from kpack.scan.hip_runtimes import RuntimeSearch

# Newer compilers can also name the GPU in the triple, as in amdgpu9.42-amd-amdhsa.
_READABLE_TRIPLES = ("amdgcn-", "spirv64-")
_LAST_KNOWN_RUNTIME = [7, 14]
# This text is in runtimes that give each GPU its own code from AMD's packs, such as ROCm 10.1's.
_SIGN_OF_MIXED_GPUS = b"device type specific kpack"


def check_entry_ids(subject: Subject, gpus: Sequence[str], search: RuntimeSearch) -> None:
    """Report each library in which one of `gpus` needs an entry that the runtime cannot read."""
    lookups = subject.lookups
    devices = [device for gpu in gpus for device in lookups.devices(gpu)]
    for name in lookups.libraries:
        codes = (code for device in devices for code in lookups.codes(name, device))
        ids = {code[1].id for code in codes if isinstance(code, tuple)}
        unread = [text for text in ids if not text.partition("-")[2].startswith(_READABLE_TRIPLES)]
        if not unread:
            continue
        paths = search.candidates(subject.inventory, name, subject.inventory.binaries[name])
        if paths and all(map(_is_newer_than_known, paths)):
            subject.report.skip(f"whether this HIP runtime reads ids such as {min(unread)}")
        else:
            fact = f"{name} names its code {min(unread)}, which HIP 7.14 and earlier do not read"
            subject.fail("unreadable-id", f"{fact}; use the ROCm that it was built with")


def _is_newer_than_known(runtime: str) -> bool:
    numbers = re.findall(r"\d+", version_of(os.path.realpath(runtime)) or "")
    return list(map(int, numbers[:2])) > _LAST_KNOWN_RUNTIME


def check_hip_runtime(subject: Subject, search: RuntimeSearch) -> None:
    """Report what keeps the HIP runtime from reading packs in AMD's format."""
    report, settings = subject.report, LoaderSettings.of(os.environ)
    libraries = needing_runtime_support(subject.inventory.split_libraries)
    if libraries and settings.disabled:
        message = "it turns the pack loader off; run: unset ROCM_KPACK_DISABLE"
        report.add("runtime", "ROCM_KPACK_DISABLE", message)
    if libraries and settings.instead:
        report.warn("pack-path", "ROCM_KPACK_PATH is set, so the loader looks in no other packs")
    for name, binary in libraries.items():
        if too_old := runtime_warnings({name: binary}, {}):
            subject.fail("runtime", too_old[0].message)
            continue
        try:
            _judge(subject, search.candidates(subject.inventory, name, binary), search)
        except KpackError as error:
            subject.fail("unreadable", f"its HIP runtime: {error.lines[0]}")


def _judge(subject: Subject, paths: Sequence[str], search: RuntimeSearch) -> None:
    report, too_old = subject.report, [path for path in paths if search.lacks_pack_loader(path)]
    mend = f"install {FIRST_WITH_PACKS} or later, or rebuild a fat wheel with `kpack merge`"
    if not paths:
        message = f"found no HIP runtime to check; packs need {FIRST_WITH_PACKS} or later"
        report.warn("no-runtime", message)
        report.skip("the HIP runtime")
    elif len(too_old) == len(paths):
        message = f"this HIP runtime cannot read the packs of {subject.name}; {mend}"
        report.add("runtime", os.path.normpath(too_old[0]), message)
    elif too_old:
        subject.warn("old-runtime", f"it may load {too_old[0]}, which cannot read packs; {mend}")
        report.skip(f"whether {subject.name} loads the HIP runtime in LD_LIBRARY_PATH or its own")


def check_gpus_together(subject: Subject, machine: Machine, search: RuntimeSearch) -> None:
    """Warn where one GPU stops another from getting its code. Only a newer runtime can fix that."""
    # If this machine has no GPU, assume that the GPUs the user named may share a machine.
    named = [key for key in machine.keys if key in subject.registry.gpus]
    pairs = combinations(machine.listed or named, 2)
    mixed = next((pair for pair in pairs if _get_different_packs(subject, *pair)), None)
    if mixed and not _runtime_copes(subject, search):
        message = (
            f"it has AMD's packs, so where {' and '.join(mixed)} are both visible, one of them"
            " crashes; show one kind with HIP_VISIBLE_DEVICES, or install a wheel made by"
            " `kpack merge`"
        )
        subject.warn("mixed-gpus", message)
    for first, second in combinations(machine.listed, 2):
        if _blocks(subject, first, second):
            message = (
                f"it lacks code for {first}, which the runtime lists before {second}, so {second}"
                f" fails too; hide {first} with HIP_VISIBLE_DEVICES"
            )
            subject.warn("gpu-order", message)


def _get_different_packs(subject: Subject, first: str, second: str) -> bool:
    """Whether the two GPUs need different code from packs. AMD's loader gives both the same."""
    names = needing_runtime_support(subject.inventory.split_libraries)
    return any(_codes(subject, name, first) != _codes(subject, name, second) for name in names)


def _runtime_copes(subject: Subject, search: RuntimeSearch) -> bool:
    """Whether every split library's runtime is known to support several kinds of GPU at once."""
    split = subject.inventory.split_libraries
    found = [search.candidates(subject.inventory, name, split[name]) for name in split]
    return all(found) and all(map(_serves_mixed_gpus, set().union(*found)))


def _serves_mixed_gpus(path: str) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return text.find(_SIGN_OF_MIXED_GPUS) >= 0
    except (OSError, ValueError):
        return False


def _blocks(subject: Subject, first: str, second: str) -> bool:
    """Whether a bundle has code for `second` but not for `first`, where the runtime gives up."""
    for name in subject.inventory.libraries:
        if subject.lookups.was_built_for(name, first):
            continue  # The library's loader keeps the runtime from giving up at that GPU.
        pairs = zip(_codes(subject, name, first), _codes(subject, name, second), strict=True)
        if any(early is None and late is not None for early, late in pairs):
            return True
    return False


def _codes(subject: Subject, name: str, gpu: str) -> Sequence[Code | None]:
    """Return the code that `gpu` gets from each wrapper, in the first feature mode that has any."""
    by_mode = [subject.lookups.codes(name, device) for device in subject.lookups.devices(gpu)]
    return [next(filter(None, codes), None) for codes in zip(*by_mode, strict=True)]
