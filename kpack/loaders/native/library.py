"""The loader's binaries, which `make loader` builds, and their paths in a host wheel."""

import hashlib
import posixpath
from functools import cache
from pathlib import Path

from kpack.binary.image import Image, Link
from kpack.formats.marker import ENTRY_POINT, NativeMarker
from kpack.wheels.names import installed_folder, installed_like

# For kpack's files inside a package. Not hidden: many tools that copy a package leave those behind.
OWN_FOLDER = "_kpack"
# In the name of a loader that is linked by its path.
BY_PATH = ".at."
LONGEST_FILE_NAME = 255
# The SHA-256 of each binary that an earlier release had, as it was built, by its generation.
EARLIER_GENERATIONS: dict[str, tuple[str, ...]] = {
    "kpack1": (
        "a6759f15d2e930eb0debc3661f27ab97ac45df50f6109959944d99e5d482b86c",
        "7a7bbf19245308ec5c5b4e34072268db42c7cab0a4a75a627a447a1ae661af63",
        "639d6b7beae04608ef6a6da4acd7718ed02ecbcc7bfbf5898891864ff7979e75",
    ),
    "kpack2": (
        "d0bcac23518469ee6f19cd1b52364b90086c3321cf2a896ff7f2ed46fefa2db3",
        "2b50c01d874eeb6517baf774fe4d8c8bed4f51ae0d60a2b5174271e4a1e2c283",
        "1b5ad5026668e036f09620597151d823c9cc60c326c879c4fc6dd5a55dfd8903",
    ),
}


def loader_for(image: Image, file_name: str) -> bytes | None:
    """Return the loader for the platform of `image`, named `file_name`. None if there is none."""
    if image.is_windows:
        return _read(f"{image.platform}.dll") if image.platform else None
    # The loader is linked against glibc, which a musllinux wheel must not need.
    is_for_musl = any(
        needed == "libc.so" or "musl" in needed for needed in image.needed_libraries()
    )
    if is_for_musl or not image.platform:
        return None
    return _read(f"{image.platform}.so").replace(_blank_soname(ENTRY_POINT), _soname(file_name))


def _blank_soname(generation: str) -> bytes:
    """Return the SONAME that the Linux binaries are built with."""
    return f"lib{generation}".ljust(LONGEST_FILE_NAME, "_").encode()


def _soname(file_name: str) -> bytes:
    return file_name.encode()[:LONGEST_FILE_NAME].ljust(LONGEST_FILE_NAME, b"\0")


@cache
def _read(name: str) -> bytes:
    return (Path(__file__).with_name("bin") / name).read_bytes()


def is_released(content: bytes, image: Image, marker: NativeMarker) -> bool:
    """Whether `content` is the released loader that `image` and its marker ask for."""
    file_name = posixpath.basename(marker.loader_path)
    if marker.generation == ENTRY_POINT:
        return content == loader_for(image, file_name)
    blank = _blank_soname(marker.generation)
    as_built = content.replace(_soname(file_name), blank)
    digest = hashlib.sha256(as_built).hexdigest()
    return blank not in content and digest in EARLIER_GENERATIONS.get(marker.generation, ())


def loader_member(binary: str, marker: NativeMarker) -> str:
    """Return the member name of the loader that the member `binary` uses."""
    path = posixpath.normpath(posixpath.join(installed_folder(binary), marker.loader_path))
    return installed_like(path, binary)


def link_of(marker: NativeMarker) -> Link:
    """Return how the binary with this marker is linked to its loader."""
    is_by_path = marker.loader_path.endswith(BY_PATH + marker.generation)
    return Link(marker.loader_path, marker.generation, is_by_path or marker.is_first_generation)
