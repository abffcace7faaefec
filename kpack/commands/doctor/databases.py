"""Check that each library can be loaded, and finds its kernel database."""

from collections.abc import Sequence
from dataclasses import replace

from kpack.commands.doctor.subjects import Subject
from kpack.diagnostics.notices import about
from kpack.gpus.databases import database_folders, find_databases
from kpack.gpus.target_id import TargetId
from kpack.validate.gpu_warnings import input_faults, missing_tensile_files
from kpack.validate.report import Report


def check_libraries(subject: Subject, gpus: Sequence[str], report: Report) -> None:
    """Report the libraries that cannot work on `gpus` even though they have kernels for them."""
    if not (gpus and subject.inventory.libraries):
        return
    registry, names = subject.inventory.registry, list(subject.inventory.files)
    for device in subject.device_wheels.current:
        names += device.rows_by_path
    folders = database_folders(names, registry)
    if subject.site and folders:
        starts = tuple(f"{folder}/" for folder in folders)
        names += [name for name in subject.site.per_gpu_files if name.startswith(starts)]
    databases = {**find_databases(names, registry), **subject.inventory.databases}
    if subject.inventory.split_libraries or subject.manifest:
        # The other GPUs' files were removed by `thin`, or are in wheels that are not installed.
        for folder, database in folders.items():
            databases[f"{folder}/"] = database
    installed = replace(subject.inventory, files=names, databases=databases)
    notices = missing_tensile_files(installed, gpus, in_packs=map(TargetId, gpus))
    report.notices += about(subject.name, [*notices, *input_faults(installed)])
