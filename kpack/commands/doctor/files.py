"""Check that each file that the GPUs need exists and matches its recorded hash."""

import os
from collections.abc import Container, Sequence
from itertools import filterfalse
from pathlib import Path

from kpack.commands.doctor.advice import label
from kpack.commands.doctor.databases import Databases
from kpack.commands.doctor.device_wheels import removal_advice
from kpack.commands.doctor.needs import Fault, NeededFile, needed_files
from kpack.commands.doctor.subjects import Subject, is_moved
from kpack.formats.manifest import FILE_NAME
from kpack.gpus import detection, kfd
from kpack.gpus.databases import find_databases
from kpack.io.workers import Workers
from kpack.loaders.lookup import distinct_code
from kpack.loaders.native.joins import damaged_joins
from kpack.scan.files import UNFINISHED
from kpack.validate.comparison import damaged_pack, decode_kernels
from kpack.validate.gpu_warnings import misspelled_hashes
from kpack.validate.report import Report
from kpack.wheels.installed import Package

_KINDS = {
    Fault.MISSING: "missing-file",
    Fault.DANGLING: "missing-file",
    Fault.UNREADABLE: "unreadable",
    Fault.CHANGED: "damaged-file",
    Fault.REPLACED: "other-build",
}


def check_finished(subject: Subject) -> bool:
    """Report each folder in which `thin` was interrupted. Return True if there is none."""
    if not subject.has_gpu_code:
        return True
    folders = {path.parent for path in subject.inventory.paths.values()}
    folders.update(filter(None, [subject.inventory.folder]))
    folders.update(*(folder.parents for folder in list(folders)))
    marked = sorted(folder for folder in folders if os.path.lexists(folder / UNFINISHED))
    for folder in marked:
        message = "`kpack thin` was stopped here; run the same command again to finish the job"
        subject.report.add("unfinished", str(folder), message)
    return not marked


def check_metadata(subject: Subject, workers: Workers) -> bool:
    """Check that the metadata is readable and unchanged. Return whether to run the later checks."""
    host, report = subject.package, subject.report
    if host is None:
        return True
    if not subject.has_gpu_code:
        if not os.path.lexists(host.dist_info / "RECORD"):
            report.skip_one("package", "{} without a whole RECORD")
        elif host.record_problem:
            message = f"{host.record_problem}, and may list GPU code; {_mend(subject, host)}"
            subject.fail("unreadable", message)
        return True
    report.notices += misspelled_hashes(host, subject.inventory.paths)
    is_sound = True
    for package in (host, *subject.devices):
        if problem := package.problem or package.record_problem or _altered(package, workers):
            report.add("unreadable", package.name, f"{problem}; {_mend(subject, package)}")
            is_sound = False
    return is_sound


def _altered(package: Package, workers: Workers) -> str | None:
    """Describe what is wrong with the package's `kpack.json`, if `RECORD` lists one."""
    row = package.rows_by_path.get(f"{package.dist_info.name}/{FILE_NAME}")
    if row is None:
        return None
    fault = NeededFile(FILE_NAME, str(package.dist_info / FILE_NAME), package, row).fault(workers)
    return f"{FILE_NAME} {fault}" if fault else None


def check_files(
    subject: Subject, gpus: Sequence[str], databases: Databases, workers: Workers
) -> bool:
    """Check the files that `gpus` need, and return whether all of them are intact."""
    report = subject.report
    findings_before = len(report.findings)
    users_own = databases.users_own(gpus)
    for library in sorted(users_own):
        report.skip(f"the bytes of {library}'s database, which you supply")
    needs = needed_files(subject, gpus, users_own, workers)
    for need, fault in workers.map(lambda need: need.fault(workers), needs, _size).items():
        if fault is None:
            _check_intact_file(subject, need, workers)
        elif _is_replaced_for_wsl(need):
            message = f"{need.name} {fault}, as after AMD's steps for WSL"
            subject.warn("system-runtime", f"{message}, where the system's is used")
        else:
            _report_fault(subject, need, fault, workers)
    _check_stale_files(subject, gpus, needs, databases.moved)
    for name in subject.inventory.databases:
        if subject.package and subject.package.location(name) is None:
            report.skip_one("database file", "{} outside the environment")
    if len(report.findings) == findings_before:
        for error in subject.inventory.problems:
            subject.fail("unreadable", error.removeprefix(f"{subject.name}: "))
    return len(report.findings) == findings_before


def _check_intact_file(subject: Subject, need: NeededFile, workers: Workers) -> None:
    """Read a pack as the loader does. Also decode its kernels, unless `kpack.json` lists it."""
    report, lookups = subject.report, subject.lookups
    if not (need.sha256 or need.has_hash_in_record):
        report.skip_one("file", "the bytes of {} with no recorded hash")
    if need.is_pack:
        path = Path(need.path).as_posix()
        pack = lookups.open_pack(path)
        if path in lookups.errors:
            report.findings.append(damaged_pack(path, lookups.errors[path]))
        elif pack and not need.sha256:
            report.findings += decode_kernels(distinct_code(pack), workers).damage
    elif need.sha256 and need.owner is None:
        message = f"RECORD lacks {need.name}, which {FILE_NAME} lists"
        subject.fail("unreadable", f"{message}; {_mend(subject, None)}")


def _is_replaced_for_wsl(need: NeededFile) -> bool:
    """Whether this is a wheel's HSA runtime, which cannot work without AMD's Linux driver."""
    is_hsa_runtime = os.path.basename(need.path).startswith("libhsa-runtime64.so")
    return is_hsa_runtime and not (detection.SYSFS / kfd.NODES).is_dir()


def check_joins(subjects: Sequence[Subject], report: Report) -> None:
    """Check the files in which kpack's loader has joined several of the subjects' packs."""
    split = [subject for subject in subjects if subject.inventory.split_libraries]
    folders = {
        folder for subject in split for folder in (subject.inventory.folder, *subject.site.sys_path)
    }
    for path in damaged_joins(filter(None, folders)):
        message = "it differs from the packs that it was made from, so wrong code loads; delete it"
        report.add("damaged-join", str(path), message)


def _size(need: NeededFile) -> int:
    try:
        return os.path.getsize(need.path)
    except OSError:
        return 0


def _report_fault(subject: Subject, need: NeededFile, fault: Fault, workers: Workers) -> None:
    kind, fact, mend = _KINDS[fault], str(fault), _mend(subject, need.owner)
    if fault in (Fault.CHANGED, Fault.REPLACED) and (stale := _writer(subject, need, workers)):
        kind, fact = "stale-file", f"is the file of {label(stale)}"
        mend = removal_advice(subject, stale)
    elif fault is Fault.CHANGED and need.is_pack:
        kind = "damaged-pack"
    elif fault is Fault.MISSING and need.owner in subject.devices and not need.is_pack:
        fact += ", as happens when an older device wheel that also owned it is uninstalled"
    elif subject.package and not subject.has_gpu_code:
        fact += ", and may have held GPU code"
    elif subject.package and subject.devices and need.owner is None:
        # RECORD no longer tells which wheel the file came with.
        mend = subject.advice.reinstall([subject.package, *subject.devices])
    subject.report.add(kind, (need.owner or subject).name, f"{need.name} {fact}; {mend}")


def _writer(subject: Subject, need: NeededFile, workers: Workers) -> Package | None:
    """Return the stale device wheel that wrote the file now at `need.path`, if any."""
    for device in subject.stale:
        old = NeededFile(need.name, need.path, device, device.rows_by_path.get(need.name))
        if old.has_hash_in_record and not old.fault(workers):
            return device
    return None


def _mend(subject: Subject, owner: Package | None) -> str:
    package = owner or subject.package
    if package is None:
        return "restore it"
    if package is subject.package and package.manifest and package.manifest.role == "thinned":
        mend = subject.advice.install_fat_wheel(package.manifest)
        return f"install the thinned wheel again or, for the fat one, {mend}"
    return subject.advice.reinstall([package])


def _check_stale_files(
    subject: Subject, gpus: Sequence[str], needs: Sequence[NeededFile], moved: Container[str]
) -> None:
    """Report files that would be read, but that only a stale device wheel owns."""
    current = {need.path for need in needs if need.owner or need.sha256}
    opened_packs = {need.path for need in needs if need.is_pack}
    for device in subject.stale:
        # A library never looks in another release's own folder, nor where it has moved from.
        at_old_paths = filterfalse(is_moved, device.rows_by_path)
        found = find_databases(at_old_paths, subject.registry)
        databases = {name: found[name] for name in found if found[name].library not in moved}
        mend = removal_advice(subject, device)
        if device.record_problem:
            message = f"{device.record_problem}, and may list files that are read; {mend}"
            subject.report.add("unreadable", label(device), message)
        for name in device.rows_by_path:
            path = device.location(name)
            if path is None or not os.path.isfile(path):
                continue
            is_read = name in databases and not set(databases[name].gpus).isdisjoint(gpus)
            if path not in current and (is_read or path in opened_packs):
                message = f"{name} is left from another build; {mend}"
                subject.report.add("stale-file", label(device), message)
