"""Decide which kernel databases can move into a folder of the release's own.

An installer deletes every path that the old version owned. So a device wheel must own no path that
another release, fat or split, can own. A database can move only if each library that reads it, a
*reader*, can be shown the way.
"""

import fnmatch
import glob
import posixpath
from collections.abc import Collection, Iterable

from kpack.binary.annex import note_in, with_annex
from kpack.binary.fatbin import read_image
from kpack.binary.image import Image, Link
from kpack.errors import KpackError, located
from kpack.formats.marker import ENTRY_POINT
from kpack.gpus.databases import whole_database
from kpack.gpus.layouts import ReaderRule
from kpack.io.scratch import Scratch
from kpack.loaders.interface import MovedDatabase, Reader
from kpack.loaders.native.library import loader_for
from kpack.loaders.native.places import NO_FOLDER, LoaderPlaces
from kpack.scan.inventory import Inventory
from kpack.wheels.names import install_scheme, installed_folder, installed_path
from kpack.wheels.reader import Wheel

# The functions that the loader stands in for, by whether the library is for Windows.
_FOR_OWN_PATH = {
    False: ("dladdr", "dladdr1", "dl_iterate_phdr"),
    True: ("GetModuleFileNameA", "GetModuleFileNameW", "dladdr"),
}
_FOR_VARIABLES = {False: ("getenv", "secure_getenv"), True: ("getenv", "GetEnvironmentVariableA")}
_CONSTANTS = (".rodata", ".lrodata", ".rdata")


def movable_databases(
    inventory: Inventory[Wheel], excluded: Collection[str], scratch: Scratch
) -> tuple[list[MovedDatabase], dict[str, str]]:
    """Return the databases that can move, and for each other library, why its database cannot."""
    moved: list[MovedDatabase] = []
    reasons: dict[str, str] = {}
    if not inventory.databases:
        return moved, reasons
    places = LoaderPlaces(inventory.wheel)
    for library in dict.fromkeys(database.library for database in inventory.databases.values()):
        try:
            moved.append(_plan_move(library, inventory, excluded, places, scratch))
        except KpackError as error:
            reasons[library] = error.lines[0]
    return moved, reasons


def _plan_move(
    library: str,
    inventory: Inventory[Wheel],
    excluded: Collection[str],
    places: LoaderPlaces,
    scratch: Scratch,
) -> MovedDatabase:
    wheel, rule = inventory.wheel, inventory.registry.layouts[library].reader
    if rule is None:
        raise KpackError("kpack knows no way to show its reader another folder")
    names = [member.name for member in wheel.payload]
    readers = [name for name in names if rule.is_reader(name) and not wheel.members[name].is_link]
    if not readers:
        raise KpackError(f"the library that reads it, {rule.name}, is not in this wheel")
    files, folders = whole_database(library, names, inventory.databases, inventory.registry)
    for name in (*readers, *files):
        if name in excluded:
            raise KpackError(f"--exclude matches {name}")
        if installed_path(name) is None or install_scheme(name) != install_scheme(readers[0]):
            raise KpackError(f"the installer decides where {name} goes")
        if wheel.members[name].is_link or name.endswith(".py"):
            raise KpackError(f"{name} would not work in another place")
    planned = {}
    for name in readers:
        with located(name):
            planned[name] = _plan_reader(name, rule, files, inventory, places, scratch)
    paths = tuple(installed_path(f"{folder}/.") or "" for folder in folders)
    return MovedDatabase(library, files, tuple(map(posixpath.normpath, paths)), planned)


def _plan_reader(
    name: str,
    rule: ReaderRule,
    files: Collection[str],
    inventory: Inventory[Wheel],
    places: LoaderPlaces,
    scratch: Scratch,
) -> Reader:
    image = member_image(name, inventory, scratch)
    if image is None or loader_for(image, "") is None:
        raise KpackError("kpack's loader is not built for its platform")
    if note_in(image) or name in inventory.split_libraries:
        raise KpackError("it is split already")
    imports: list[str] = []
    if rule.asks_for_own_path:
        imports += _imported(image, _FOR_OWN_PATH[image.is_windows])
    if rule.variables:
        imports += _imported(image, _FOR_VARIABLES[image.is_windows])
    variables = _variables(name, image, rule, files, inventory.wheel)
    if not rule.asks_for_own_path:
        for file in files:
            if installed_folder(file) not in variables.values():
                raise KpackError(f"it does not look in {installed_folder(file)} by itself")
    _refuse_lost_dependencies(name, image, files, inventory)

    loader_path = next(iter(places.usual(name, image)), None)
    if loader_path is None:
        raise KpackError(NO_FOLDER)
    with_annex(image, b"", Link(loader_path, ENTRY_POINT), imports)  # raises if there is no room
    return Reader(image, tuple(imports), tuple(variables.items()), loader_path)


def member_image(name: str, inventory: Inventory[Wheel], scratch: Scratch) -> Image | None:
    """Parse a member. The scan has kept only the binaries that have device code."""
    if name in inventory.binaries:
        return inventory.binaries[name].image
    member = inventory.wheel.members[name]
    return read_image(scratch.store(member.chunks())) if member.may_be_host_binary else None


def _imported(image: Image, functions: Collection[str]) -> list[str]:
    found = [function for function in functions if image.imports(function)]
    if not found:
        raise KpackError(f"it does not import {' or '.join(functions)}, as kpack expects it to")
    return found


def _variables(
    name: str, image: Image, rule: ReaderRule, files: Iterable[str], wheel: Wheel
) -> dict[str, str]:
    """Map each of the reader's variables to the path that it gets if that is not set, or to ""."""
    variables = dict.fromkeys(rule.variables, "")
    if not any(rule.variables.values()):
        return variables
    present = {installed_path(member.name) or "" for member in wheel.payload}
    present.update(map(installed_folder, files))
    folder = glob.escape(installed_folder(name))
    for variable, places in rule.variables.items():
        patterns = [posixpath.normpath(posixpath.join(folder, place)) for place in places]
        found = [path for pattern in patterns for path in sorted(fnmatch.filter(present, pattern))]
        if found and not _mentions(image, variable):
            raise KpackError(f"it does not read {variable}")
        variables[variable] = found[0] if found else ""
    return variables


def _mentions(image: Image, text: str) -> bool:
    wanted = text.encode()
    constants = [section for section in image.sections if section.name in _CONSTANTS]
    for section in constants:
        seen = b""
        for chunk in image.content(section).chunks():
            seen = seen[-len(wanted) :] + chunk
            if wanted in seen:
                return True
    return False


def _refuse_lost_dependencies(
    name: str, reader: Image, files: Iterable[str], inventory: Inventory[Wheel]
) -> None:
    """A library in the database no longer finds its neighbours, so they must be loaded already."""
    loaded = {posixpath.basename(name), *reader.needed_libraries()}
    for file in filter(inventory.binaries.__contains__, files):
        shipped = set(map(posixpath.basename, inventory.files))
        for needed in inventory.binaries[file].image.needed_libraries():
            if needed in shipped and needed not in loaded:
                raise KpackError(f"it does not load {needed}, which {file} needs")
