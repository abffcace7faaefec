"""What a host gains besides the loader: a PyInstaller hook, an SBOM, and signs for databases."""

import posixpath
from collections.abc import Mapping
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary
from kpack.formats.marker import NativeMarker
from kpack.formats.pack import SUFFIX
from kpack.formats.reader_note import ReaderNote
from kpack.loaders.native.hook import hook_entry_point, hook_files, hook_package
from kpack.loaders.native.library import loader_member
from kpack.loaders.native.readers import LinkedReader, sign_name, signs
from kpack.scan.inventory import Inventory
from kpack.wheels import entry_points, sboms
from kpack.wheels.names import escaped
from kpack.wheels.reader import Wheel

_SBOM = f"{sboms.FOLDER}kpack.cdx.json"


class HostLinks(NamedTuple):
    """The binaries, by member name, for whose sake a host has additions.

    Attributes:
        split: The marker of each split binary.
        readers: The note of each library whose database has moved.
    """

    split: Mapping[str, NativeMarker]
    readers: Mapping[str, ReaderNote]

    @classmethod
    def of(cls, split: Mapping[str, FatBinary], readers: Mapping[str, LinkedReader]) -> "HostLinks":
        markers = {
            name: marker
            for name, binary in split.items()
            for marker in binary.markers
            # The first generation's hosts have no additions.
            if isinstance(marker, NativeMarker) and not marker.is_first_generation
        }
        return cls(markers, {name: reader.note for name, reader in readers.items()})

    @property
    def markers(self) -> dict[str, NativeMarker]:
        """For each binary, a marker that says where its loader is."""
        return {**{name: note.marker for name, note in self.readers.items()}, **self.split}

    @property
    def loaders(self) -> dict[str, NativeMarker]:
        """Each loader's member name, with the marker of a binary that uses it."""
        return {loader_member(name, marker): marker for name, marker in self.markers.items()}


def added_files(
    inventory: Inventory[Wheel],
    links: HostLinks,
    fat_entry_points: bytes | None,
    sha256: Mapping[str, bytes],
    kpack_version: str,
) -> dict[str, bytes]:
    """Return the additions by member name. They are the same for a fat wheel and for its host.

    Args:
        fat_entry_points: The fat wheel's `entry_points.txt`, if it has one.
        sha256: The hashes of the loaders, by member name.
    """
    wheel, project = inventory.wheel, inventory.wheel.name.project
    entry_point = hook_entry_point(project)
    staying = [
        member.name
        for member in wheel.payload
        if member.name not in inventory.databases and not is_addition(member.name, wheel)
    ]
    collected = {(note.marker.folder_from_site, "**") for note in links.readers.values()}
    for marker in links.split.values():
        collected.add((marker.folder_from_site, f"{escaped(project)}_*{SUFFIX}"))
    own_hook_dirs = entry_point.displaces(fat_entry_points)
    files = hook_files(project, staying, links.markers, sorted(collected), own_hook_dirs)
    loaders = []
    for member, marker in sorted(links.loaders.items()):
        version, digest = marker.generation.removeprefix("kpack"), sha256.get(member, b"")
        loaders.append(sboms.AddedLibrary("kpack-loader", version, "MIT-0", member, digest))
    files[wheel.dist_info + entry_points.FILE_NAME] = entry_point.added_to(fat_entry_points)
    files[wheel.dist_info + _SBOM] = sboms.write_sbom(wheel.name, loaders, kpack_version)
    return files | signs(links.readers)


def is_addition(member: str, wheel: Wheel) -> bool:
    """Whether `added_files` may write this member."""
    in_dist_info = (wheel.dist_info + entry_points.FILE_NAME, wheel.dist_info + _SBOM)
    if member.endswith(".txt") and posixpath.basename(member) == sign_name(wheel.name.project):
        return True
    return member in in_dist_info or member.startswith(f"{hook_package(wheel.name.project)}/")


def entry_points_of(wheel: Wheel) -> bytes | None:
    """Return the wheel's `entry_points.txt`, or None if it has none."""
    has_file = entry_points.FILE_NAME in wheel.dist_info_members
    return wheel.read_dist_info(entry_points.FILE_NAME) if has_file else None


def own_entry_points(host: Wheel) -> bytes | None:
    """Return the `entry_points.txt` that a host's fat wheel had, or None if it had none."""
    return hook_entry_point(host.name.project).removed_from(entry_points_of(host))
