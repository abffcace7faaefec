"""Find which HIP runtime a binary links, and whether a runtime can read packs."""

import re

from kpack.binary.fatbin import FatBinary, read_image
from kpack.binary.image import Image
from kpack.errors import KpackError
from kpack.formats.compressed import WIDELY_READ, ZSTD
from kpack.io.data import Data

_NAME = re.compile(r"(?:^|/)(?:lib)?amdhip64[^/]*\.(?:so|dll)[^/]*$", re.IGNORECASE)
# auditwheel and delvewheel put a hyphen and a hash before the suffix.
_ELF_MAJOR = re.compile(r"libamdhip64(?:-\w+)*\.so\.([0-9]{1,4})(?:\..*)?")
_DLL_MAJOR = re.compile(r"amdhip64(?:_([0-9]{1,4}))?(?:-\w+)*\.dll", re.IGNORECASE)
# The DLL's name has had a number since HIP 6.
_UNNUMBERED_DLL_MAJOR = 5
_FIRST_MAJOR_THAT_ALWAYS_DECOMPRESSES = 7


def is_hip_runtime(path: str) -> bool:
    """Whether `path` has the file name of a HIP runtime."""
    return bool(_NAME.search(path))


def lacks_pack_loader(runtime: Data) -> bool:
    """Whether the HIP runtime whose bytes are `runtime` is known not to read kernel packs."""
    image = read_image(runtime)
    return image is not None and not image.links_pack_loader()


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


def surely_reads_compressed(binary: FatBinary) -> bool:
    """Whether every runtime that can load `binary` reads version 2 of zstd bundles.

    ROCm 6.0 and 6.1 do not, and their library has the same name as that of ROCm 6.2.
    """
    forms = [bundle.envelope.form for bundle in binary.bundles.values() if bundle.envelope]
    if any(form.method == ZSTD and form.version >= WIDELY_READ.version for form in forms):
        return True
    return (linked_major(binary.image) or 0) >= _FIRST_MAJOR_THAT_ALWAYS_DECOMPRESSES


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
        return image.search_paths()
    except KpackError:
        return []
