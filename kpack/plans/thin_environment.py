"""Thin installed packages in place.

Files are only ever replaced by rename, because uv and conda hard-link them to a cache. The steps
are ordered so that `RECORD` is true after each one, and so that a rerun finds what is left to do.
"""

import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kpack.errors import KpackError
from kpack.formats import manifest
from kpack.gpus.databases import DatabaseRules
from kpack.gpus.registry import Registry
from kpack.io.data import Data, FileAt
from kpack.io.scratch import require_space
from kpack.io.streams import sha256
from kpack.output.staging import write_file
from kpack.output.writer import Writer
from kpack.pipeline.device_code import DeviceCode, refuse_unknown
from kpack.pipeline.environment import installed_code
from kpack.plans.thin import ThinPlan, plan_thin
from kpack.plans.thin_write import thinned_binaries, thinned_manifest
from kpack.wheel_sets import is_device_wheel
from kpack.wheels.installed import Package
from kpack.wheels.record import Row, sha256_row, write_record


@dataclass(frozen=True)
class Saving:
    package: str
    version: str
    gpus: tuple[str, ...]
    saved_bytes: int
    rewritten_files: int
    removed_files: int


def plan_environment(
    packages: Iterable[Package], keys: tuple[str, ...], registry: Registry
) -> tuple[dict[Package, ThinPlan], list[str]]:
    """A plan for each package that can be thinned, and a warning for each that is left alone."""
    rules = DatabaseRules()
    found = {package: installed_code(package, rules, registry) for package in packages}
    refuse_unknown(found.values(), registry)
    owners = Counter(path for package, code in found.items() for path in _gpu_files(package, code))
    plans, warnings, refusals = {}, [], []
    for package, code in found.items():
        has_code = code.binaries or code.databases
        if not has_code or is_device_wheel(package.metadata, package.manifest):
            continue
        try:
            code.refuse_invalid_targets()
            code.refuse_split()
            if shared := [path for path in _gpu_files(package, code) if owners[path] > 1]:
                raise KpackError(f"{package.name} and another package both own {min(shared)}")
            plans[package] = plan_thin(code, keys)
        except KpackError as error:
            refusals.append(error)
            warnings.append(f"left alone: {'; '.join(error.lines)}")
    if refusals and not plans:
        raise KpackError(*(line for error in refusals for line in error.lines))
    return plans, warnings


def _gpu_files(package: Package, code: DeviceCode) -> set[Path]:
    names = (*code.binaries, *code.databases)
    return {package.files[name] for name in names if name in package.files}


def thin_package(
    package: Package, plan: ThinPlan, writer: Writer, stage: Path | None
) -> tuple[Saving, list[str]]:
    """With no `stage`, only work out the saving."""
    contents, warnings = thinned_binaries(plan, writer)
    removed = [package.files[name] for name in plan.dropped if name in package.files]
    saved = sum(path.stat().st_size for path in removed)
    saved += sum(plan.code.binaries[n].image.data.size - new.size for n, new in contents.items())
    if stage and plan.gpus:
        _commit(package, plan, contents, removed, writer, stage)
    saving = Saving(package.name, package.version, plan.gpus, saved, len(contents), len(removed))
    return saving, [f"{package.name}: {warning}" for warning in warnings]


def _commit(
    package: Package,
    plan: ThinPlan,
    contents: Mapping[str, Data],
    removed: list[Path],
    writer: Writer,
    stage: Path,
) -> None:
    workers = writer.workers
    require_space(stage, sum(content.size for content in contents.values()), "free some first")
    staying = (name for name in plan.code.binaries if name not in plan.dropped)
    final = {name: contents.get(name) or FileAt(package.files[name]) for name in staying}
    staged = {name: stage / str(number) for number, name in enumerate(contents)}
    workers.begin(f"writing {package.name}", sum(content.size for content in final.values()))

    def prepare(name: str) -> bytes:
        chunks = workers.counted(final[name].chunks())
        return write_file(staged[name], chunks, workers) if name in staged else sha256(chunks)

    digests = workers.map(prepare, final, lambda name: final[name].size)
    record, note = package.dist_info / "RECORD", thinned_manifest(plan, digests)
    note_name = f"{package.dist_info.name}/{manifest.FILE_NAME}"
    new_rows = {name: sha256_row(name, digests[name], final[name].size) for name in final}
    new_rows[note_name] = sha256_row(note_name, sha256([note]), len(note))
    rows = {row.path: row for row in package.rows}
    kept = {path: row for path, row in rows.items() if path not in plan.dropped}
    if kept | new_rows == rows and not contents:
        return

    # A row without a hash is true of the old file and of the new one.
    in_flux = {name: Row(name) for name in (*contents, *plan.dropped, note_name)}
    _put(write_record((rows | in_flux).values()), record, record, stage)
    _put(note, package.dist_info / manifest.FILE_NAME, record, stage)
    for name, path in staged.items():
        _replace(path, package.files[name], like=package.files[name])
    for path in removed:
        path.unlink(missing_ok=True)
    for folder in {package.site / Path(name).parent for name in plan.dropped}:
        _remove_empty(folder, package.site)
    _put(write_record((kept | new_rows).values()), record, record, stage)


def _put(content: bytes, path: Path, like: Path, stage: Path) -> None:
    (stage / path.name).write_bytes(content)
    _replace(stage / path.name, path, like)


def _replace(staged: Path, path: Path, like: Path) -> None:
    if sys.platform != "win32" and os.geteuid() == 0:
        os.chown(staged, like.stat().st_uid, like.stat().st_gid)
    shutil.copymode(like, staged)
    staged.replace(path)


def _remove_empty(folder: Path, site: Path) -> None:
    for path in (folder, *folder.parents):
        if site not in path.resolve().parents:
            return
        with suppress(OSError):
            path.rmdir()
