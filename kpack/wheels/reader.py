"""Open a wheel, packed or unpacked."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version

from kpack import limits
from kpack.errors import KpackError, located
from kpack.formats import manifest
from kpack.formats.manifest import Manifest
from kpack.io.data import Data, FileAt, Memory
from kpack.io.scratch import Scratch
from kpack.wheels.members import STORED, UNIX, Member, Stamp, clamped, utc
from kpack.wheels.metadata import Headers
from kpack.wheels.names import (
    WheelName,
    canonical_version,
    escaped,
    parse_wheel_name,
    refuse_unsafe_paths,
    under_distribution,
)
from kpack.wheels.zip.reader import Deferred, read_members

# No file name is longer, and Python refuses to read numbers of thousands of digits.
_LONGEST_VERSION = 255
_WHEEL_FILE = re.compile(r"[^/]+\.dist-info/WHEEL")


@dataclass(frozen=True, eq=False)
class Wheel:
    """A wheel whose file list and metadata have been read.

    Attributes:
        archive: The ZIP file, on a disk or a server, or None for an unpacked wheel.
        members: Its files by name, in the archive's order.
        dist_info: The name of its own `.dist-info` folder, ending in `/`.
        wheel_file: Its `WHEEL`.
        manifest: Its `kpack.json`, if kpack wrote it.
        joined_binaries: Those that have the code of several builds, and so cannot stay as they are.
    """

    path: Path
    name: WheelName
    archive: Data | None
    members: Mapping[str, Member]
    dist_info: str
    metadata: Headers
    wheel_file: Headers
    manifest: Manifest | None
    joined_binaries: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return self.archive.size if self.archive else sum(m.size for m in self.members.values())

    @property
    def version(self) -> str:
        return self.metadata.first("Version")

    @property
    def agrees_with_its_name(self) -> bool:
        """Whether METADATA gives the name and the version that the file name does."""
        stated = canonicalize_name(self.metadata.first("Name")), canonical_version(self.version)
        return stated == self.name.release

    @property
    def is_purelib(self) -> bool:
        return self.wheel_file.first("Root-Is-Purelib").lower() == "true"

    @property
    def payload(self) -> list[Member]:
        """The members outside its own `.dist-info`."""
        return [
            member for name, member in self.members.items() if not name.startswith(self.dist_info)
        ]

    @cached_property
    def dist_info_members(self) -> dict[str, Member]:
        """The members in its own `.dist-info`, by their names below that folder."""
        inside = (
            member for member in self.members.values() if member.name.startswith(self.dist_info)
        )
        return {member.name.removeprefix(self.dist_info): member for member in inside}

    @property
    def new_stamp(self) -> Stamp:
        """The stamp for added files. Its time comes from the input, so output is reproducible."""
        return Stamp(self.members[self.dist_info + "WHEEL"].stamp.time)

    @property
    def input_files(self) -> list[FileAt]:
        """The archive, if it is on a disk. Other inputs are checked as they are read."""
        return [self.archive] if isinstance(self.archive, FileAt) else []

    @property
    def absent(self) -> dict[str, range]:
        """Where a remote archive has the members that are not downloaded yet, by name."""
        return {
            name: member.stored.extent
            for name, member in self.members.items()
            if isinstance(member.stored, Deferred) and not member.stored.is_here
        }

    def held(self) -> AbstractContextManager[None]:
        """Keep the archive open for many reads."""
        return all_held(self.input_files)

    def read_dist_info(self, name: str) -> bytes:
        return _read(self.members, self.dist_info + name)

    def moved_to(self, name: WheelName, dist_info: str, member: str) -> str:
        """Return the path of `member` in the wheel `name`, whose `.dist-info` is `dist_info`."""
        if member.startswith(self.dist_info):
            return dist_info + member.removeprefix(self.dist_info)
        return under_distribution(member, name)


@contextmanager
def all_held(files: Iterable[Wheel | FileAt]) -> Iterator[None]:
    """Keep all of `files` open for many reads."""
    with ExitStack() as stack:
        for file in files:
            stack.enter_context(file.held())
        yield


def open_wheel(path: Path, scratch: Scratch) -> Wheel:
    """Read a wheel's directory and metadata. Its members can be read while `scratch` is open."""
    if path.is_dir():
        return read_wheel(path, None, scratch)
    archive = FileAt(path)
    with archive.held():
        return read_wheel(path, archive, scratch)


def read_wheel(path: Path, archive: Data | None, scratch: Scratch) -> Wheel:
    """Read the wheel in `archive`, which `path` names, or else the one in the folder `path`."""
    name = parse_wheel_name(path.name) if archive else None
    source = path.resolve().name
    with located(source):
        if archive is None and not is_unpacked_wheel(path):
            raise KpackError(
                "it is not a wheel: it is a folder without exactly one .dist-info/WHEEL"
            )
        listed = read_members(archive, source, scratch) if archive else list(walk(path, source))
        refuse_unsafe_paths([member.name for member in listed])
        members = {member.name: member for member in listed}
        dist_info = _own_dist_info(members, name)
    metadata, wheel_file, recorded = (
        _read(members, dist_info + file) for file in ("METADATA", "WHEEL", manifest.FILE_NAME)
    )
    with located(source):
        headers = Headers.parse(metadata), Headers.parse(wheel_file)
        if not headers[0].first("Name") or not headers[0].first("Version"):
            raise KpackError(f"it is not a wheel: {dist_info}METADATA gives no name or no version")
        limits.enforce(
            "the length of its version", len(headers[0].first("Version")), _LONGEST_VERSION
        )
        found = manifest.read_manifest(recorded) if recorded else None
        name = name or _name_from(*headers, source)
    return Wheel(path, name, archive, members, dist_info, *headers, found)


def is_unpacked_wheel(path: Path) -> bool:
    return len(list(path.glob("*.dist-info/WHEEL"))) == 1


def walk(folder: Path, source: str) -> Iterator[Member]:
    """Yield the files and symlinks below `folder`, sorted by name within each folder."""
    waiting = sorted(folder.iterdir(), reverse=True)
    while waiting:
        path = waiting.pop()
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            waiting += sorted(path.iterdir(), reverse=True)
        elif (is_link := stat.S_ISLNK(status.st_mode)) or stat.S_ISREG(status.st_mode):
            content = Memory(os.fsencode(os.readlink(path))) if is_link else FileAt(path)
            stamp = Stamp(clamped(utc(status.st_mtime)), UNIX, (status.st_mode & 0xFFFF) << 16)
            name = path.relative_to(folder).as_posix()
            yield Member(name, stamp, content.size, STORED, content, None, source)


def _read(members: Mapping[str, Member], name: str) -> bytes:
    if name not in members:
        return b""
    limits.enforce(f"the size of {members[name].place}", members[name].size, limits.METADATA_BYTES)
    return b"".join(members[name].chunks())


def _own_dist_info(members: Mapping[str, Member], name: WheelName | None) -> str:
    folders = [path.removesuffix("WHEEL") for path in members if _WHEEL_FILE.fullmatch(path)]
    if name and len(folders) > 1:
        parts = {folder: folder.removesuffix(".dist-info/").rpartition("-") for folder in folders}
        folders = [f for f in folders if canonicalize_name(parts[f][0]) == name.project]
        version = canonical_version(name.version)
        folders = [f for f in folders if canonical_version(parts[f][2]) == version] or folders
    if len(folders) != 1:
        raise KpackError("it is not a wheel: it needs exactly one .dist-info/WHEEL of its own")
    return folders[0]


def _name_from(metadata: Headers, wheel_file: Headers, folder_name: str) -> WheelName:
    """Name an unpacked wheel after its folder if that fits, else as `wheel pack` would."""
    project = escaped(metadata.first("Name"))
    try:
        if escaped((own := parse_wheel_name(folder_name + ".whl")).distribution) == project:
            return own
    except KpackError:
        pass
    tags = [tag.split("-") for tag in wheel_file.all("Tag")]
    tag = "-".join(".".join(sorted(set(column))) for column in zip(*tags, strict=False))
    version = canonicalize_version(metadata.first("Version"), strip_trailing_zero=False)
    return parse_wheel_name(str(WheelName(project, version, wheel_file.first("Build"), tag)))
