"""The loader's binaries, which `make loader` builds, and their paths in a host wheel."""

import hashlib
import posixpath
from functools import cache
from pathlib import Path

from kpack.binary.fatbin import FatBinary
from kpack.binary.image import Image
from kpack.binary.rewrite import keeps_its_end
from kpack.formats.marker import ENTRY_POINT
from kpack.wheels.names import escaped, install_scheme, relative_path

# Not a hidden folder: many tools that copy a package leave those behind.
PACK_FOLDER = "_kpack"
# auditwheel cannot follow $ORIGIN in a library's name, and would take the loader for a library
# from outside the wheel. It skips names that contain this, taking them for dynamic linkers.
_LOADER_PREFIX = "ld-linux"
# The SHA-256 of each binary that an earlier release put into hosts, by its generation.
EARLIER_GENERATIONS: dict[str, tuple[str, ...]] = {
    "kpack1": (
        "a6759f15d2e930eb0debc3661f27ab97ac45df50f6109959944d99e5d482b86c",
        "7a7bbf19245308ec5c5b4e34072268db42c7cab0a4a75a627a447a1ae661af63",
        "639d6b7beae04608ef6a6da4acd7718ed02ecbcc7bfbf5898891864ff7979e75",
    ),
}


def loader_for(image: Image) -> bytes | None:
    """Return the loader binary for the platform of `image`, or None if there is none."""
    if image.is_windows:
        return _read(f"{image.platform}.dll") if image.platform else None
    # musl's dynamic linker does not follow $ORIGIN in a library's name.
    is_for_musl = any(one == "libc.so" or "musl" in one for one in image.needed_libraries())
    return _read(f"{image.platform}.so") if image.platform and not is_for_musl else None


@cache
def _read(name: str) -> bytes:
    return (Path(__file__).with_name("bin") / name).read_bytes()


def is_released(sha256: bytes, image: Image, generation: str) -> bool:
    """Whether `sha256` is the hash of a released loader of `generation` for `image`."""
    if generation == ENTRY_POINT:
        return sha256 == hashlib.sha256(loader_for(image) or b"").digest()
    return sha256.hex() in EARLIER_GENERATIONS.get(generation, ())


def loader_paths(name: str, binary: FatBinary, project: str, root: str) -> list[str]:
    """List the possible paths of the loader, relative to the member `name`, best first.

    The file name includes the project's, so two projects that share a folder never own one file.
    """
    image = binary.image
    is_arm = image.platform == "linux-aarch64"
    parts = (ENTRY_POINT, escaped(project), install_scheme(name), "aarch64" if is_arm else "")
    stem = "-".join(filter(None, parts))
    if image.is_windows:
        # Windows finds an import by its name alone, and looks beside the importing DLL.
        return [f"{stem}.dll"]
    # PyInstaller would take a name that ends in ".so" for a module, and leave it behind.
    file_name = f"{_LOADER_PREFIX}-{stem}.so.1"
    usual = relative_path(posixpath.join(root, PACK_FOLDER, file_name), name)
    # With this short name, the binary's string table need not move to the end of its device code.
    short = _LOADER_PREFIX + ENTRY_POINT
    if keeps_its_end(binary):
        return [short]
    # patchelf 0.14 breaks a program with a fixed address, once that table has moved.
    return [short, usual] if image.has_fixed_address else [usual, short]
