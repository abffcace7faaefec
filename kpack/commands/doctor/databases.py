"""The folders of kernel databases, and the GPUs that a Tensile folder has nothing for."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kpack.commands.doctor.report import Report
from kpack.commands.doctor.subjects import Subject
from kpack.diagnostics.notices import about
from kpack.gpus.databases import Database, find_databases
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.hazards import missing_tensile_files

# Names of per-GPU files. The rules claim them only in a database's folder.
_SAMPLE_NAMES = ("TensileLibrary_gfx900.dat", "gfx900.db.txt")


def database_folders(names: Iterable[str], registry: Registry) -> dict[str, Database]:
    """The folders of `names` that belong to a database, even if only shared files are left there.

    Each comes with its database, as a file there that no GPU reads would have it.
    """
    samples = []
    for folder in dict.fromkeys(map(posixpath.dirname, names)):
        samples += [f"{folder}/{name}" for name in _SAMPLE_NAMES]
    folders = {}
    for sample, database in find_databases(samples, registry).items():
        folders[posixpath.dirname(sample)] = replace(database, gpus=())
    return folders


def check_tensile_folders(subject: Subject, gpus: Sequence[str], report: Report) -> None:
    """Warn of each Tensile folder without a file for one of `gpus`, which all have kernels."""
    if not subject.inventory.libraries:
        return
    registry, names = subject.inventory.registry, list(subject.inventory.files)
    for device in subject.family.current:
        names += device.rows_by_path
    folders = database_folders(names, registry)
    if subject.site and folders:
        starts = tuple(f"{folder}/" for folder in folders)
        names += [name for name in subject.site.per_gpu_files if name.startswith(starts)]
    databases = {**find_databases(names, registry), **subject.inventory.databases}
    if subject.inventory.split_libraries or subject.manifest:
        # The other GPUs' files were thinned away, or are in wheels that are not installed.
        for folder, database in folders.items():
            databases[f"{folder}/"] = database
    installed = replace(subject.inventory, files=names, databases=databases)
    notices = missing_tensile_files(installed, gpus, in_packs=map(TargetId, gpus))
    report.notices += about(subject.name, notices)
