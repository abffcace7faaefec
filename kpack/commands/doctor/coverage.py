"""Follow each wrapper of each library to its code, as the runtime would, and say what it lacks."""

import os
from collections.abc import Sequence

from kpack.commands.doctor.machine import Machine
from kpack.commands.doctor.subjects import Subject
from kpack.diagnostics.notices import about
from kpack.formats.marker import PLACEHOLDER
from kpack.gpus.unknown import UnknownKeys
from kpack.loaders.rocm.settings import LoaderSettings
from kpack.scan.refusals import collect_unknown_keys
from kpack.sizes import counted, some_of
from kpack.validate.comparison import damaged_pack
from kpack.validate.gpu_warnings import generic_only, untried_generic_code


def gpus_to_examine(subject: Subject, machine: Machine) -> list[str]:
    """Return the chosen GPUs, with each group replaced by its members.

    If the subject was built for some members of a group, only those are included.
    """
    gpus: list[str] = []
    for key in machine.keys:
        members = subject.registry.members(key)
        gpus += [gpu for gpu in members if gpu in subject.offered_gpus] or members
    return list(dict.fromkeys(gpus))


def check_kernels(subject: Subject, gpus: Sequence[str], machine: Machine) -> list[str]:
    """Report each of `gpus` that gets no code, and warn of missing kernels. Return the others."""
    report, lookups = subject.report, subject.lookups
    gpus = [gpu for gpu in gpus if _reaches_its_packs(subject, gpu)]
    for path, error in lookups.errors.items():
        report.findings.append(damaged_pack(path, error))
    for binary in subject.inventory.libraries.values():
        if not binary.wrappers or any(wrapper.content is None for wrapper in binary.wrappers):
            report.skip_one("file", "the kernels of {} whose wrappers lead to no bundle")
    if subject.is_device_wheel or not (lookups.libraries or subject.offered_gpus):
        return []
    unknown = UnknownKeys(subject.registry)
    collect_unknown_keys(subject.inventory, unknown)
    if unknown.keys:
        message = f"{subject.name} has code for unknown GPUs: {', '.join(unknown.keys)}"
        report.warn("unknown-key", message)
    with_code = [gpu for gpu in gpus if _has_code(subject, gpu)]
    for gpu in gpus:
        if gpu in with_code:
            _check_libraries(subject, gpu)
            continue
        kind, message = _why_no_code(subject, gpu)
        # Many CPUs have an integrated GPU that nobody builds for.
        if with_code and gpu in machine.detected and kind != "missing-pack":
            report.warn("unserved-gpu", f"{subject.name}: {message}", harmless=True)
        else:
            subject.fail(kind, message)
    report.notices += about(subject.name, untried_generic_code(subject.inventory, with_code))
    return with_code


def _reaches_its_packs(subject: Subject, gpu: str) -> bool:
    """Report it, and return False, if `gpu` has packs that the loader misses."""
    if names := _better_off(subject, gpu, variables=False):
        message = f"{some_of(names)} finds no pack for {gpu}: {_variable_cause()}"
        subject.fail("missing-pack", message)
    elif names := _better_off(subject, gpu, links=False):
        cause = (
            f"{some_of(names)} is reached through a symbolic link, so the loader looks for packs"
            f" from {subject.lookups.real_folder(names[0])}, and misses the installed ones"
        )
        mend = "use copies or hard links"
        if subject.package:
            cause += ". uv's symlink link mode does that"
            mend += f", or {subject.advice.reinstall_as_copies()}"
        subject.fail("linked-files", f"{cause}; {mend}")
    return not names


def _better_off(subject: Subject, gpu: str, **without: bool) -> list[str]:
    """Return the split libraries with a wrapper that finds code only `without` a possible cause."""
    names, codes = [], subject.lookups.codes
    for name in subject.inventory.split_libraries:
        for device in subject.lookups.devices(gpu):
            pairs = zip(codes(name, device), codes(name, device, **without), strict=True)
            if any(now is None and other is not None for now, other in pairs):
                names.append(name)
                break
    return names


def _variable_cause() -> str:
    instead = LoaderSettings.of(os.environ).instead
    if not instead:
        return "a pack in ROCM_KPACK_PATH_PREFIX hides its own; run: unset ROCM_KPACK_PATH_PREFIX"
    cause = "the loader opens only the files in ROCM_KPACK_PATH"
    if any(PLACEHOLDER in path for path in instead):
        cause += f", and does not fill in {PLACEHOLDER} there"
    return f"{cause}; run: unset ROCM_KPACK_PATH"


def _has_code(subject: Subject, gpu: str) -> bool:
    manifest, lookups = subject.manifest, subject.lookups
    if manifest and manifest.partial and gpu not in manifest.gpus:
        return False  # Generic code for this GPU may remain, but its other files are gone.
    if lookups.libraries:
        return any(lookups.serves(name, gpu) for name in lookups.libraries)
    databases = subject.inventory.databases.values()
    readers = (database.gpus for database in databases if not database.is_optional)
    return gpu in subject.offered_gpus or any(gpu in gpus for gpus in readers)


def _why_no_code(subject: Subject, gpu: str) -> tuple[str, str]:
    """Return the kind of the finding, and its message."""
    manifest, offered = subject.manifest, subject.offered_gpus
    if manifest and gpu in manifest.never_served:
        return "no-code", f"it has no code for {gpu}, and never had"
    if manifest and manifest.role == "thinned" and gpu not in manifest.gpus:
        fact = f"it was thinned for {', '.join(manifest.gpus)}, not {gpu}"
        mend = subject.advice.install_fat_wheel(manifest)
        return "other-gpu", f"{fact}; for the fat wheel {mend}"
    split = subject.inventory.split_libraries
    if split and not manifest and (subject.extras.needed_by(gpu) or not offered):
        name, binary = next(iter(split.items()))
        sought = ", ".join(binary.markers[0].search_paths)
        return "missing-pack", f"{name} finds no pack for {gpu} at {sought}"
    if offered and gpu not in offered:
        return "no-code", f"it has no code for {gpu}, only for {', '.join(offered)}"
    return "no-code", f"none of its libraries has code for {gpu}"


def _check_libraries(subject: Subject, gpu: str) -> None:
    """Count the lookups, and warn of libraries that lack some or all kernels for `gpu`."""
    lookups, unserved = subject.lookups, []
    for name in lookups.libraries:
        by_mode = {str(device): lookups.codes(name, device) for device in lookups.devices(gpu)}
        found = sum(len(codes) - codes.count(None) for codes in by_mode.values())
        subject.report.lookups += found
        if not found:
            unserved.append(name)
        elif short := [mode for mode, codes in by_mode.items() if None in codes]:
            subject.warn("missing-kernels", f"{name} lacks some kernels on {', '.join(short)}")
    if unserved:
        lack = f"{counted(len(unserved), 'file')} without code for {gpu}"
        subject.warn("missing-kernels", f"{lack}: {', '.join(unserved)}")
    # `untried_generic_code` gives this warning for the bundles of fat libraries.
    generic = subject.registry.nodes[gpu].generic
    if generic and not subject.registry.runtime_tries_generic(gpu):
        for name in subject.inventory.split_libraries:
            picked = lookups.found(name, lookups.devices(gpu)[0])
            if any(code.target.processor == generic for code in picked):
                subject.report.notices += about(subject.name, [generic_only(generic, [gpu])])
