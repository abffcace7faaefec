"""What a host gains besides the loader: a PyInstaller hook, its entry point, and an SBOM."""

from collections.abc import Mapping

from kpack.binary.fatbin import FatBinary
from kpack.formats.marker import NativeMarker
from kpack.loaders.native.hook import hook_entry_point, hook_files, hook_package
from kpack.loaders.native.library import loader_path_of
from kpack.scan.inventory import Inventory
from kpack.wheels import entry_points, sboms
from kpack.wheels.names import installed_like
from kpack.wheels.reader import Wheel

_SBOM = f"{sboms.FOLDER}kpack.cdx.json"


def added_files(
    inventory: Inventory[Wheel],
    markers: Mapping[str, NativeMarker],
    fat_entry_points: bytes | None,
    sha256: Mapping[str, bytes],
    kpack_version: str,
) -> dict[str, bytes]:
    """Return the additions by member name. They are the same for a fat wheel and for its host.

    Args:
        markers: The marker of each split binary.
        fat_entry_points: The fat wheel's `entry_points.txt`, if it has one.
        sha256: The hashes of the loaders, by member name.
    """
    wheel, project = inventory.wheel, inventory.wheel.name.project
    entry_point = hook_entry_point(project)
    staying = [
        one.name
        for one in wheel.payload
        if one.name not in inventory.databases and not is_addition(one.name, wheel)
    ]
    folder = markers[min(markers)].folder_from_site
    files = hook_files(project, staying, markers, folder, entry_point.displaces(fat_entry_points))
    generations = {
        installed_like(loader_path_of(name, marker), name): marker.generation.removeprefix("kpack")
        for name, marker in markers.items()
    }
    loaders = [
        sboms.AddedLibrary("kpack-loader", version, "MIT-0", member, sha256.get(member, b""))
        for member, version in sorted(generations.items())
    ]
    files[wheel.dist_info + entry_points.FILE_NAME] = entry_point.added_to(fat_entry_points)
    files[wheel.dist_info + _SBOM] = sboms.write_sbom(wheel.name, loaders, kpack_version)
    return files


def is_addition(member: str, wheel: Wheel) -> bool:
    """Whether `added_files` may write this member."""
    in_dist_info = (wheel.dist_info + entry_points.FILE_NAME, wheel.dist_info + _SBOM)
    return member in in_dist_info or member.startswith(f"{hook_package(wheel.name.project)}/")


def markers_with_additions(split: Mapping[str, FatBinary]) -> dict[str, NativeMarker]:
    """Return the markers, by binary, for whose sake a host has additions. Older hosts have none."""
    return {
        name: marker
        for name, binary in split.items()
        for marker in binary.markers
        if isinstance(marker, NativeMarker) and not marker.is_first_generation
    }


def entry_points_of(wheel: Wheel) -> bytes | None:
    """Return the wheel's `entry_points.txt`, or None if it has none."""
    has_file = entry_points.FILE_NAME in wheel.dist_info_members
    return wheel.read_dist_info(entry_points.FILE_NAME) if has_file else None


def own_entry_points(host: Wheel) -> bytes | None:
    """Return the `entry_points.txt` that a host's fat wheel had, or None if it had none."""
    return hook_entry_point(host.name.project).removed_from(entry_points_of(host))
