"""What an environment or a tree holds, and what is to become of it."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kpack.commands.thin.job import Job
from kpack.commands.thin.links import (
    follow,
    link_target_notes,
    link_targets,
    read_link_on_disk,
)
from kpack.commands.thin.plan import ThinPlan
from kpack.commands.thin.runtime_warnings import gpu_order_warnings
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.gpus import detection, kfd
from kpack.scan.files import Listing
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_if_split, refuse_invalid_targets
from kpack.wheels.installed import Package


@dataclass(frozen=True, eq=False)
class Part:
    """Files that are thinned together, or left alone together.

    Attributes:
        plan: What is to become of them.
        paths: Where each binary and database file lies. Only its last name can be a link.
        package: The package that owns them. None for the files of a tree that no package owns.
    """

    plan: ThinPlan
    paths: Mapping[str, Path]
    package: Package | None


@dataclass(frozen=True)
class Survey:
    """The plan for a whole environment or tree.

    Attributes:
        root: Its folder, with links resolved. Nothing outside is changed.
        listing: What lies below `root`.
        packages: Every package in it, thinned or not.
        parts: What will be thinned.
        notices: The warnings that belong to none of `parts`.
    """

    root: Path
    listing: Listing
    packages: Sequence[Package]
    parts: Sequence[Part]
    notices: Sequence[Notice]


class LeftAlone:
    """Gathers the packages that cannot be thinned. The run goes on, unless nothing else is left.

    Attributes:
        notices: A warning for each of them.
    """

    def __init__(self) -> None:
        self.notices: list[Notice] = []
        self._lines: list[str] = []

    def add(self, reason: KpackError, serious: bool = True) -> None:
        message = f"left alone: {'; '.join(reason.lines)}"
        self.notices.append(notice("left-alone", message, harmless=not serious))
        self._lines += reason.lines

    def refuse_unless(self, something_is_left: bool) -> None:
        if self._lines and not something_is_left:
            raise KpackError(*self._lines)


def real_folder(path: Path) -> Path:
    """The folder `path`, with links resolved."""
    path.stat()  # This explains a missing folder, or a loop of links.
    if not path.is_dir():
        raise KpackError(f"{path} is a file, not a folder")
    return Path(os.path.realpath(path))


def locate(package: Package, names: Iterable[str]) -> dict[str, Path]:
    """Where the files that `RECORD` calls `names` lie, with links to folders resolved.

    A name that leads out of the environment by itself, through `..` or `/`, is left out.
    """
    real_folders: dict[str, str] = {}
    paths = {}
    for name in names:
        if location := package.location(name):
            folder, file_name = os.path.split(location)
            if folder not in real_folders:
                real_folders[folder] = follow(folder)[-1]
            paths[name] = Path(real_folders[folder], file_name)
    return paths


def has_record(package: Package) -> bool:
    """Whether `package` lists its files. Those that a system's package manager installed do not."""
    return os.path.lexists(package.dist_info / "RECORD")


def count_owners(paths_of_each_package: Iterable[Mapping[str, Path]]) -> Counter[Path]:
    owners = Counter[Path]()
    for paths in paths_of_each_package:
        owners.update(set(paths.values()))
    return owners


def is_split(inventory: Inventory[object]) -> bool:
    """Whether a split made this package. Then it is as small as its user chose."""
    try:
        refuse_if_split(inventory)
    except KpackError:
        return True
    return False


def refuse_unfit_package(
    inventory: Inventory[Package], paths: Mapping[str, Path], owners: Counter[Path]
) -> None:
    """Refuse a package, with GPU files at `paths`, that cannot be thinned safely."""
    package = inventory.source
    if problem := package.record_problem or package.problem:
        raise KpackError(f"{package.name}: {problem}", "install it again")
    refuse_invalid_targets(inventory)
    refuse_if_split(inventory)
    dist_info = Path(follow(str(package.dist_info))[-1])
    for path in (dist_info, *paths.values()):
        if not path.is_relative_to(package.prefix):
            raise KpackError(
                f"{package.name}: a symbolic link leads out of {package.prefix}, to {path}"
            )
        if owners[path] > 1:
            raise KpackError(f"{package.name} and another package both own {path}")


def spare_link_targets(survey: Survey, job: Job) -> Survey:
    """`survey`, without dropping anything that a symbolic link needs."""
    dropped, gpus = set[str](), set[str]()
    for part in survey.parts:
        dropped.update(part.paths[name].as_posix() for name in _dropped_names(part))
        gpus.update(part.plan.gpus)
    listing, start = survey.listing, survey.root.as_posix().removesuffix("/") + "/"
    if not dropped or not listing.links:
        return survey

    def read_link_as_in_an_image(path: str) -> str | None:
        # In an unpacked image or package, `/` stands for the tree.
        text = read_link_on_disk(path)
        return start + text[1:] if text and text.startswith("/") else text

    spared = link_targets(
        dropped=dropped,
        files=[start + name for name in (*listing.files, *listing.links)],
        links={start + name for name in listing.links},
        readers=[read_link_on_disk, read_link_as_in_an_image],
        gpus=gpus,
        registry=job.registry,
    )
    parts = [_sparing(part, spared) for part in survey.parts]
    notes = link_target_notes([path.removeprefix(start) for path in spared])
    return replace(survey, parts=parts, notices=[*survey.notices, *notes])


def _dropped_names(part: Part) -> list[str]:
    return [name for name in part.paths if name in part.plan.dropped]


def _sparing(part: Part, paths: Collection[str]) -> Part:
    names = {name for name in _dropped_names(part) if part.paths[name].as_posix() in paths}
    return replace(part, plan=part.plan.sparing(names))


def warn_of_gpu_order(survey: Survey, job: Job) -> Survey:
    """`survey`, with a warning if this machine lists a dropped GPU before a kept one."""
    # Without either, detection runs ROCm's programs, which may be this very tree's.
    if not (os.path.isdir(detection.SYSFS / kfd.NODES) or os.environ.get(kfd.FORCE)):
        return survey
    plans = [part.plan for part in survey.parts]
    notices = gpu_order_warnings(plans, detection.visible_gpus(job.registry), job.choice.keys)
    return replace(survey, notices=[*survey.notices, *notices])
