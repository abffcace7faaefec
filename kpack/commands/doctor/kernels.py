"""Follow each wrapper of each library to its code, as the runtime would."""

import os
from collections.abc import Callable, Sequence

from kpack.commands.doctor import advice
from kpack.commands.doctor.subjects import Subject
from kpack.diagnostics.notices import about
from kpack.formats.code_objects import Code
from kpack.formats.marker import PLACEHOLDER
from kpack.gpus.target_id import TargetId
from kpack.loaders.disk_lookup import DiskLookup
from kpack.loaders.rocm.settings import LoaderSettings
from kpack.sizes import counted, some_of
from kpack.validate.comparison import damaged_pack
from kpack.validate.gpu_warnings import generic_only, untried_generic_code
from kpack.validate.report import Report


def check_pack_paths(
    subject: Subject, gpus: Sequence[str], lookups: DiskLookup, report: Report
) -> list[str]:
    """Report each GPU whose packs exist but are missed by the loader, and return the others."""
    reached = []
    for gpu in gpus:
        if names := _better_off(subject, gpu, lookups, lookups.codes_without_variables):
            message = f"{some_of(names)} finds no pack for {gpu}: {_variable_cause()}"
            report.add("missing-pack", subject.name, message)
        elif names := _better_off(subject, gpu, lookups, lookups.codes_without_links):
            report.add("linked-files", subject.name, _link_cause(subject, names, lookups))
        else:
            reached.append(gpu)
    for path, error in lookups.errors.items():
        report.findings.append(damaged_pack(path, error))
    return reached


def _better_off(
    subject: Subject,
    gpu: str,
    lookups: DiskLookup,
    otherwise: Callable[[str, TargetId], list[Code | None]],
) -> list[str]:
    """Return the split libraries with a wrapper that finds no code now, but does `otherwise`.

    `otherwise` is the same lookup with one possible cause removed, such as symlinks.
    """
    names = []
    for name in subject.inventory.split_libraries:
        for device in lookups.devices(gpu):
            pairs = zip(lookups.codes(name, device), otherwise(name, device), strict=True)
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


def _link_cause(subject: Subject, names: Sequence[str], lookups: DiskLookup) -> str:
    cause = (
        f"{some_of(names)} is reached through a symbolic link, so the loader looks for packs from"
        f" {lookups.real_folder(names[0])}, and misses the installed ones"
    )
    if subject.package is None:
        return f"{cause}; use copies or hard links"
    mend = advice.reinstall_as_copies(subject)
    return f"{cause}. uv's symlink link mode does that; use copies or hard links, or {mend}"


def check_kernels(
    subject: Subject, gpus: Sequence[str], lookups: DiskLookup, report: Report
) -> None:
    """Count the lookups, and warn of libraries that lack some or all kernels for one of `gpus`."""
    for binary in subject.inventory.libraries.values():
        if not binary.wrappers or any(wrapper.content is None for wrapper in binary.wrappers):
            report.skip_one("file", "the kernels of {} whose wrappers lead to no bundle")
    for gpu in gpus:
        unserved = []
        for name in lookups.libraries:
            if not _check_library(subject, name, gpu, lookups, report):
                unserved.append(name)
        if unserved:
            lack = f"{counted(len(unserved), 'file')} without code for {gpu}"
            report.warn("missing-kernels", f"{subject.name}: {lack}: {', '.join(unserved)}")
        _warn_of_generic_packs(subject, gpu, lookups, report)
    report.notices += about(subject.name, untried_generic_code(subject.inventory, gpus))


def _check_library(
    subject: Subject, name: str, gpu: str, lookups: DiskLookup, report: Report
) -> bool:
    """Return whether `gpu` gets any code from the library, and warn if it gets only some."""
    short_modes, total = [], 0
    for device in lookups.devices(gpu):
        codes = lookups.codes(name, device)
        total += len(codes) - codes.count(None)
        if None in codes:
            short_modes.append(str(device))
    report.lookups += total
    if total and short_modes:
        message = f"{subject.name}: {name} lacks some kernels on {', '.join(short_modes)}"
        report.warn("missing-kernels", message)
    return total > 0


def _warn_of_generic_packs(subject: Subject, gpu: str, lookups: DiskLookup, report: Report) -> None:
    """Warn if the packs give `gpu` generic code that the runtime may not try.

    `untried_generic_code` gives this warning for the bundles of fat libraries.
    """
    registry = subject.inventory.registry
    generic = registry.nodes[gpu].generic
    if not generic or registry.runtime_tries_generic(gpu):
        return
    for name in subject.inventory.split_libraries:
        found = lookups.found(name, lookups.devices(gpu)[0])
        if any(code.target.processor == generic for code in found):
            report.notices += about(subject.name, [generic_only(generic, [gpu])])
