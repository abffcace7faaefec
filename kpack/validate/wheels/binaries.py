"""Check that each binary is well formed, has changed only as it had to, and can run."""

from collections.abc import Iterator
from dataclasses import replace

from kpack.binary.fatbin import FatBinary
from kpack.binary.second_parser import disagreements
from kpack.diagnostics.notices import about
from kpack.errors import KpackError
from kpack.gpus.databases import Database
from kpack.loaders import needing_runtime_support
from kpack.loaders.lookup import pack_targets
from kpack.loaders.native.undoing import detached
from kpack.loaders.rocm import runtime_warnings
from kpack.proofs.accounting.changes import unexplained_changes
from kpack.validate import gpu_warnings
from kpack.validate.wheels.links import marker_faults
from kpack.validate.wheels.subject import Subject


def check_binaries(subject: Subject) -> None:
    host, original, report = subject.host, subject.original, subject.report
    for name, binary in host.binaries.items():
        place = host.wheel.members[name].place
        before = original.libraries.get(name) if original else None
        if original and original.sha256.get(name) == host.sha256[name]:
            continue  # whatever is wrong with it was wrong before
        if name in subject.readers and name not in subject.split:
            continue  # `check_readers` undoes its only change
        if before or name in subject.split or not (binary.obstacle or binary.is_split):
            report.add_each("binary", place, _binary_faults(binary))
        if name in subject.split and subject.manifest:
            report.add_each("binary", place, marker_faults(subject, name, before))
            try:
                binary = detached(binary, keep_marker=True)
            except KpackError as error:
                report.add("host-code" if before else "binary", place, error.lines[0])
                continue
        if before is None:
            continue
        is_foreign = binary.is_split and subject.manifest is None
        if is_foreign:
            report.skip("the layout of binaries that another splitter rewrote")
        report.add_each("host-code", place, unexplained_changes(before, binary, not is_foreign))
        if binary.is_split and subject.manifest and subject.manifest.role == "thinned":
            report.add("binary", place, "it is split, but the wheel is thinned")


def _binary_faults(binary: FatBinary) -> Iterator[str]:
    yield from binary.image.faults()
    yield from disagreements(binary.image)
    if not binary.wrappers or any(wrapper.content is None for wrapper in binary.wrappers):
        yield "a wrapper leads to neither a bundle nor a marker"


def warn_of_gpu_code(subject: Subject) -> None:
    """Warn of what would keep the wheels from running, even if they were written correctly."""
    host, notices = subject.host, []
    gpus = subject.manifest.gpus if subject.manifest else subject.gpus
    if in_amds_format := needing_runtime_support(subject.split):
        notices += runtime_warnings(in_amds_format, host.runtimes)
    vendored = {name: binary for name, binary in host.binaries.items() if name not in subject.split}
    notices += gpu_warnings.vendored_split_libraries(replace(host, binaries=vendored))

    databases: dict[str, Database] = {}
    for inventory in subject.inventories:
        databases.update(inventory.databases)
    whole = replace(host, files=subject.files, databases=databases)
    in_packs = pack_targets(subject.packs, subject.registry)
    notices += gpu_warnings.missing_tensile_files(subject.original or whole, gpus, in_packs)
    notices += gpu_warnings.input_faults(subject.original or whole)
    notices += gpu_warnings.untried_generic_code(subject.original or host, gpus)
    if subject.manifest and subject.manifest.partial:
        notices += gpu_warnings.missing_kernels(subject.original or host, gpus)
    subject.report.notices += about(subject.name, notices)
