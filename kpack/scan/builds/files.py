"""Decide, for each file, which build's copy goes into the release, or why none can."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from kpack.binary.fatbin import FatBinary, may_hold_device_code
from kpack.binary.other_code import find_other_code
from kpack.errors import KpackError
from kpack.io.data import Data
from kpack.io.session import Session
from kpack.proofs.sameness import Host, host_differences
from kpack.scan.builds.build import Build
from kpack.scan.builds.bundles import join_binaries

# Returns the build whose copy of a file to use, if the user chose one. Its argument has the file's
# name in each build, or None where a build lacks it.
ChooseBuild = Callable[[Mapping[Build, str | None]], Build | None]

_NAMES_SHOWN = 5


@dataclass
class ChosenFiles:
    """The choices for all files. Files are named as in `Build.files`.

    Attributes:
        owners: For each file, the build that supplies it.
        joined: The binaries that have the code of several builds.
        faults: Why the builds cannot be combined, a line for each file and build.
        may_take: Whether --take would fix any of the faults.
    """

    owners: dict[str, Build] = field(default_factory=dict)
    joined: dict[str, FatBinary] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    may_take: bool = False


def choose_files(builds: Sequence[Build], take: ChooseBuild, session: Session) -> ChosenFiles:
    """Choose the build that supplies each file. Host code comes from the first of `builds`."""
    files = ChosenFiles()
    for key in dict.fromkeys(key for build in builds for key in build.files):
        holders = [build for build in builds if key in build.files]
        name = holders[0].files[key].name
        is_database = name in holders[0].inventory.databases
        ours = holders[0].content_of(key)
        unlike = [
            build for build in (holders if is_database else builds) if build.content_of(key) != ours
        ]
        files.owners[key] = holders[0]
        if not unlike:
            continue
        if is_database or holders != list(builds) or not _may_be_programs(key, builds):
            faults = [_plain_fault(key, holders[0], unlike[0])]
        elif not (faults := _prove(key, builds, files, session)):
            continue
        chosen = take(
            {build: build.files[key].name if build in holders else None for build in builds}
        )
        if is_database or _has_device_code(key, holders, session):
            faults += ["--take does not apply to a file with device code"] if chosen else []
        elif chosen:
            files.owners[key] = chosen
            continue
        else:
            files.may_take = True
        files.faults += [f"{name}: {fault}" for fault in faults]
    # Taking a file from a build that lacks it leaves the file out.
    files.owners = {key: build for key, build in files.owners.items() if key in build.files}
    return files


def _binary(build: Build, key: str) -> FatBinary | None:
    return build.inventory.binaries.get(build.files[key].name)


def _content(build: Build, key: str, session: Session) -> Data:
    binary = _binary(build, key)
    return binary.image.data if binary else session.scratch.store(build.files[key].chunks())


def _has_device_code(key: str, builds: Sequence[Build], session: Session) -> bool:
    # The scan skipped the files that --exclude names, so look at the bytes themselves.
    contents = (_content(build, key, session) for build in builds)
    return any(may_hold_device_code(data) or find_other_code(key, data) for data in contents)


def _may_be_programs(key: str, builds: Sequence[Build]) -> bool:
    members = [build.files[key] for build in builds]
    modes = {member.installed_mode for member in members}
    return len(modes) == 1 and all(member.may_be_host_binary for member in members)


def _plain_fault(key: str, holder: Build, other: Build) -> str:
    ours, theirs = holder.content_of(key), other.content_of(key)
    if ours is None or theirs is None:
        return f"{holder.label} has it, and {other.label} does not"
    what = "its mode differs" if ours[0] == theirs[0] else "it differs"
    return f"{what} between {holder.label} and {other.label}"


def _prove(key: str, builds: Sequence[Build], files: ChosenFiles, session: Session) -> list[str]:
    """Join one binary's builds into `files`, if their host code is the same. Returns the faults."""
    first, *others = builds
    hosts = [
        Host(_content(build, key, session), _binary(build, key), build.names_in(first))
        for build in builds
    ]
    faults = []
    try:
        for other, names in zip(others, host_differences(hosts[0], hosts[1:]), strict=True):
            if names:
                more = ", and more" if len(names) > _NAMES_SHOWN else ""
                shown = ", ".join(names[:_NAMES_SHOWN]) + more
                faults.append(f"{first.label} and {other.label} differ in {shown}")
    except KpackError as error:
        other = next(build for build in others if build.content_of(key) != first.content_of(key))
        fault = _plain_fault(key, first, other)
        return [f"{fault}, and kpack cannot prove them the same program: {error.lines[0]}"]
    binaries = {b.label: host.binary for b, host in zip(builds, hosts, strict=True) if host.binary}
    if binaries and not faults:
        try:
            files.joined[key] = join_binaries(binaries, session.workers)
        except KpackError as error:
            faults += error.lines
    return faults
