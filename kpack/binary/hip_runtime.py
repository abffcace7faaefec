"""Find which HIP runtime a binary links, what a runtime can do, and which ROCm built a binary."""

import re

from kpack.binary.elf.headers import read_headers
from kpack.binary.elf.image import Elf
from kpack.binary.fatbin import FatBinary, read_image
from kpack.binary.image import REGISTER, Image
from kpack.binary.pe.image import Pe
from kpack.errors import KpackError
from kpack.io.data import Data
from kpack.limits import MIB

_NAME = re.compile(r"(?:^|/)(?:lib)?amdhip64[^/]*\.(?:so|dll)[^/]*$", re.IGNORECASE)
# auditwheel and delvewheel put a hyphen and a hash before the suffix.
_ELF_MAJOR = re.compile(r"libamdhip64(?:-\w+)*\.so\.([0-9]{1,4})(?:\..*)?")
_DLL_MAJOR = re.compile(r"amdhip64(?:_([0-9]{1,4}))?(?:-\w+)*\.dll", re.IGNORECASE)
# The DLL's name has had a number since HIP 6.
_UNNUMBERED_DLL_MAJOR = 5
# The sections that hold the names of a library's exports, in ELF and in PE.
_NAME_TABLES = (".dynstr", ".edata", ".rdata")
_LARGEST_NAME_TABLE = 32 * MIB
_FULL_VERSION = r"\.so\.(\d+(?:\.\d+)+)"
_EXPORT_TAG = rb"\0hip_(\d{1,3})\.(\d{1,3})(?=\0)"
# AMD's compiler signs each code object, as in "clang version 18.0.0git (... roc-6.3.3 25012 ...)".
_COMPILER = re.compile(rb"\broc-(\d{1,3})\.(\d{1,3})")
_LONGEST_COMMENT, _CODE_OBJECTS_TRIED = 4096, 3


def is_hip_runtime(path: str) -> bool:
    """Whether `path` has the file name of a HIP runtime."""
    return bool(_NAME.search(path))


def lacks_pack_loader(runtime: Data) -> bool:
    """Whether the HIP runtime whose bytes are `runtime` is known not to read kernel packs."""
    image = read_image(runtime)
    if isinstance(image, Pe):
        try:
            imported = image.import_slots() | image.import_slots(delayed=True)
        except KpackError:
            return True  # Windows could not load it either.
        return "kpack_load_code_object" not in imported
    if image is None:
        return False
    # Only the start is fixed: auditwheel adds a hash to the name.
    return not any(name.startswith("librocm_kpack") for name in image.needed_libraries())


def linked_runtime(image: Image) -> str | None:
    """Return the name of the HIP runtime that `image` links; None if absent or unreadable."""
    try:
        libraries = image.needed_libraries()
    except KpackError:
        return None
    return next(filter(is_hip_runtime, libraries), None)


def linked_major(image: Image) -> int | None:
    """Return the major version of the HIP runtime that `image` links, if its name has one."""
    runtime = linked_runtime(image)
    return runtime_major(runtime) if runtime else None


def runtime_exports(runtime: Data, function: str) -> bool | None:
    """Whether the HIP runtime whose bytes are `runtime` has `function`. None if it cannot tell."""
    names = _name_tables(runtime)

    def has(name: str) -> bool:
        return any(f"{name}\0".encode() in table for table in names)

    return has(function) if has(REGISTER) else None


def runtime_version(path: str, runtime: Data) -> str | None:
    """Return as much of a HIP runtime's version as its file name or its bytes show."""
    if match := re.search(_FULL_VERSION, path.rpartition("/")[2]):
        return match[1]
    # PyTorch ships it under a bare name. Its exports are tagged with the release that added them.
    tags = [tag for table in _name_tables(runtime) for tag in re.findall(_EXPORT_TAG, table)]
    if versions := [(int(major), int(minor)) for major, minor in tags]:
        return "{}.{} or later".format(*max(versions))
    major = runtime_major(path)
    return None if major is None else str(major)


def _name_tables(runtime: Data) -> list[bytes]:
    image = read_image(runtime)
    if image is None:
        return []
    tables = [section for section in image.sections if section.name in _NAME_TABLES]
    try:
        return [image.content(table).head(_LARGEST_NAME_TABLE) for table in tables]
    except KpackError:
        return []


def built_with_rocm(binary: FatBinary) -> tuple[int, int] | None:
    """Return the release of ROCm whose compiler built the binary's GPU code, if that says so.

    A binary may link objects from several compilers, and needs a runtime for the newest. So one
    code object is enough, and the smallest is the quickest to search.
    """
    plain = [bundle for bundle in binary.bundles.values() if not bundle.envelope]
    code = [bundle.stored(entry) for bundle in plain for entry in bundle.entries if entry.size]
    for code_object in sorted(code, key=lambda data: data.size)[:_CODE_OBJECTS_TRIED]:
        if match := _COMPILER.search(_comment(code_object)):
            return int(match[1]), int(match[2])
    return None


def _comment(code_object: Data) -> bytes:
    if code_object.head(4) != b"\x7fELF":
        return b""
    try:
        tables = read_headers(code_object)
        for section in tables.sections:
            if tables.name_of(section) == ".comment":
                return tables.content(section).head(_LONGEST_COMMENT)
    except KpackError:
        pass
    return b""


def runtime_major(name: str) -> int | None:
    """Return the major version in a HIP runtime's file name or path, if it has one."""
    file_name = name.rpartition("/")[2]
    if match := _ELF_MAJOR.fullmatch(file_name):
        return int(match[1])
    if match := _DLL_MAJOR.fullmatch(file_name):
        return int(match[1] or _UNNUMBERED_DLL_MAJOR)
    return None


def library_search_paths(image: Image) -> list[str]:
    """Return the folders in the RUNPATH of `image`, or else its RPATH. `$ORIGIN` is left as is."""
    try:
        run_path = image.run_path().text if isinstance(image, Elf) else ""
    except KpackError:
        return []
    return [folder for folder in run_path.split(":") if folder]
