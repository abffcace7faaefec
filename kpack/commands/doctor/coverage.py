"""Decide which GPUs to examine, and report those for which a subject has no code at all."""

from collections.abc import Sequence

from kpack.commands.doctor import advice
from kpack.commands.doctor.machine import Machine
from kpack.commands.doctor.subjects import Subject
from kpack.diagnostics.notices import Finding
from kpack.gpus.unknown import UnknownKeys
from kpack.loaders.disk_lookup import DiskLookup
from kpack.scan.coverage import gpus_with_code
from kpack.scan.refusals import collect_unknown_keys
from kpack.validate.report import Report


def gpus_to_examine(subject: Subject, machine: Machine) -> list[str]:
    """Return the chosen GPUs, with each group replaced by its members.

    If the subject was built for some members of a group, only those are included.
    """
    offered = offered_gpus(subject)
    gpus: list[str] = []
    for key in machine.keys:
        members = subject.inventory.registry.members(key)
        gpus += [gpu for gpu in members if gpu in offered] or members
    return list(dict.fromkeys(gpus))


def offered_gpus(subject: Subject) -> tuple[str, ...]:
    """Return the GPUs that the subject has code for, or whose device wheels it names."""
    inventory = subject.inventory
    if subject.manifest and subject.manifest.partial:
        return subject.manifest.gpus
    by_extras = subject.device_wheels.extras.gpus(inventory.registry)
    return inventory.registry.ordered({*by_extras, *gpus_with_code(inventory)})


def check_coverage(
    subject: Subject, gpus: Sequence[str], machine: Machine, lookups: DiskLookup, report: Report
) -> list[str]:
    """Report each of `gpus` that gets no code from the subject, and return the others."""
    if subject.is_device_wheel or not (lookups.libraries or offered_gpus(subject)):
        return []
    _warn_of_unknown_keys(subject, report)
    with_code = [gpu for gpu in gpus if _has_code(subject, gpu, lookups)]
    for gpu in gpus:
        if gpu in with_code:
            continue
        finding = _why_no_code(subject, gpu)
        # Many CPUs have an integrated GPU that nobody builds for.
        if with_code and gpu in machine.detected and finding.kind != "missing-pack":
            report.warn("unserved-gpu", str(finding), harmless=True)
        else:
            report.findings.append(finding)
    return with_code


def _warn_of_unknown_keys(subject: Subject, report: Report) -> None:
    unknown = UnknownKeys(subject.inventory.registry)
    collect_unknown_keys(subject.inventory, unknown)
    if unknown.keys:
        message = f"{subject.name} has code for unknown GPUs: {', '.join(unknown.keys)}"
        report.warn("unknown-key", message)


def _has_code(subject: Subject, gpu: str, lookups: DiskLookup) -> bool:
    manifest = subject.manifest
    if manifest and manifest.partial and gpu not in manifest.gpus:
        return False  # Generic code for this GPU may remain, but its other files are gone.
    if lookups.libraries:
        return any(lookups.serves(name, gpu) for name in lookups.libraries)
    databases = subject.inventory.databases.values()
    readers = (database.gpus for database in databases if not database.is_optional)
    return gpu in offered_gpus(subject) or any(gpu in gpus for gpus in readers)


def _why_no_code(subject: Subject, gpu: str) -> Finding:
    manifest, offered = subject.manifest, offered_gpus(subject)
    if manifest and gpu in manifest.never_served:
        return Finding("no-code", subject.name, f"it has no code for {gpu}, and never had")
    if subject.package and manifest and manifest.role == "thinned" and gpu not in manifest.gpus:
        fact = f"it was thinned for {', '.join(manifest.gpus)}, not {gpu}"
        mend = advice.install_fat_wheel(subject)
        return Finding("other-gpu", subject.name, f"{fact}; for the fat wheel {mend}")
    split = subject.inventory.split_libraries
    by_extras = subject.device_wheels.extras.gpus(subject.inventory.registry)
    if split and not manifest and (gpu in by_extras or not offered):
        name, binary = next(iter(split.items()))
        sought = ", ".join(binary.markers[0].search_paths)
        return Finding("missing-pack", subject.name, f"{name} finds no pack for {gpu} at {sought}")
    if offered and gpu not in offered:
        message = f"it has no code for {gpu}, only for {', '.join(offered)}"
        return Finding("no-code", subject.name, message)
    return Finding("no-code", subject.name, f"none of its libraries has code for {gpu}")
