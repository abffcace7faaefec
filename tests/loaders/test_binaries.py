"""The loader's committed binaries."""

import io
import json
import posixpath

import pytest
from elftools.elf.elffile import ELFFile

from kpack.formats.marker import ENTRY_POINT
from loader import build
from tests.bundles import files_of
from tests.support import ROOT


def test_they_were_built_from_this_source():
    built = json.loads((build.BINARIES / "built.json").read_text())
    assert built == build.fingerprints(), "run `make loader`"


def test_the_name_of_the_function_agrees():
    assert build.ENTRY_POINT == ENTRY_POINT


def test_a_released_loader_changes_only_with_its_generation():
    """Under RTLD_GLOBAL, loaders of one generation take each other's calls."""
    built = [(build.BINARIES / name).read_bytes() for name in build.PLATFORMS]
    for wheel in ROOT.glob("fixtures/stored/*/split/demo-*.whl"):
        for name, content in files_of(wheel).items():
            if ENTRY_POINT in name:
                soname = posixpath.basename(name).encode().ljust(len(build.SONAME), b"\0")
                assert content.replace(soname, build.SONAME.encode()) in built, name


@pytest.mark.parametrize(("name", "newest"), [("x86_64", "2.2.5"), ("aarch64", "2.17")])
def test_they_need_only_the_oldest_c_library_and_export_only_names_of_their_own(name, newest):
    elf = ELFFile(io.BytesIO((build.BINARIES / f"linux-{name}.so").read_bytes()))
    needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
    versions = {(need.name, one.name) for need, versions in needs for one in versions}
    assert versions == {(library, f"GLIBC_{newest}") for library in ("libc.so.6", "libdl.so.2")}
    symbols = elf.get_section_by_name(".dynsym").iter_symbols()
    exported = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
    replaced = ("dladdr", "dladdr1", "dl_iterate_phdr", "getenv", "secure_getenv")
    assert exported == {ENTRY_POINT, *(f"{ENTRY_POINT}_{name}" for name in replaced)}
