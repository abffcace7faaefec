"""`make loader-checks`: a library finds its moved database on other systems, and after tools."""

import shutil
from pathlib import Path

import pytest

from checks.test_conformance import WINE
from checks.test_moving import PATCHELFS, assert_segments_are_aligned
from fixtures.wheels import BIN, binary, make_wheel
from tests.loaders.reading import database_read_by, files_in, parse_places, run_reader
from tests.loaders.recording import installed
from tests.loaders.test_readers import (
    FOLDER,
    LIBRARIES,
    MIOPEN,
    OWN_PATH,
    ROCBLAS,
    database_of,
    rocblas_wheel,
)
from tests.support import ROOT, run

DLLS = ["bfd.dll", "lld.dll", "kernels.dll"]


def places_under_wine(dll, **variables):
    shutil.copy(BIN / "recorders/windows-x86_64.dll", dll.with_name("stub.dll"))
    shutil.copy(BIN / "windows/open.exe", dll.parent)
    settings = {**WINE, "SHOW_PLACES": "1", **variables}
    return parse_places(run("wine", "open.exe", dll.name, cwd=dll.parent, env=settings)).answers


def from_windows(path):
    assert path.startswith("Z:\\") and "/" not in path
    return Path(path[2:].replace("\\", "/"))


@pytest.mark.parametrize("reader", DLLS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_each_library_on_windows(tmp_path, library, reader):
    name = f"demo/bin/{'aotriton_v2' if library == 'aotriton' else library}.dll"
    database = {path: path.encode() for path in LIBRARIES[library][1]}
    files = {f"demo/bin/{path}": content for path, content in database.items()}
    fat = make_wheel(tmp_path, {name: binary(f"readers/{reader}"), **files})
    seen = places_under_wine(installed(fat, tmp_path, verify=True) / name)
    assert seen["GetModuleFileNameA"] == seen["GetModuleFileNameW"] and seen["cut"] == "Z:\\"
    assert files_in(from_windows(seen["GetModuleFileNameA"]).parent) == database


@pytest.mark.parametrize("reader", DLLS)
def test_variables_on_windows(tmp_path, reader):
    more = {"demo/lib/MIOpen.dll": binary(f"readers/{reader}"), **MIOPEN}
    fat = rocblas_wheel(tmp_path, reader, more, path="demo/lib/rocblas.dll")
    site = installed(fat, tmp_path)
    old_place = f"z:{site / FOLDER}".replace("/", "\\").replace("demo\\lib", "DEMO\\lib")
    variables = {"ROCBLAS_TENSILE_LIBPATH": old_place, "UNRELATED_PATH": old_place}
    seen = places_under_wine(site / "demo/lib/rocblas.dll", **variables)
    moved = Path(str(from_windows(seen["ROCBLAS_TENSILE_LIBPATH"])).replace("DEMO", "demo"))
    assert (files_in(moved), seen["UNRELATED_PATH"]) == (database_of(fat), old_place)
    seen = places_under_wine(site / "demo/lib/MIOpen.dll", MIOPEN_CK_LIB_PATH="C:\\windows")
    assert "gfx90a6e.db.txt" in files_in(from_windows(seen["MIOPEN_SYSTEM_DB_PATH"]))
    assert seen["MIOPEN_CK_LIB_PATH"] == "C:\\windows"


def test_aarch64_under_qemu(tmp_path):
    fat = rocblas_wheel(tmp_path, "aarch64.so")
    library = installed(fat, tmp_path) / ROCBLAS
    qemu = [shutil.which("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", "-U", "LD_PRELOAD"]
    seen = parse_places(run_reader(*qemu, BIN / "aarch64/open", library).stdout).answers
    for function in OWN_PATH:
        assert files_in(Path(seen[function]).with_name("rocblas") / "library") == database_of(fat)


@pytest.mark.parametrize("reader", ["bfd.so", "lld.so", "compressed.so"])
@pytest.mark.parametrize("version", PATCHELFS)
@pytest.mark.parametrize("order", [1, -1], ids=["patchelf first", "strip first"])
@pytest.mark.parametrize("strip", ["strip", "llvm-strip-22"])
def test_patchelf_and_strip(tmp_path, reader, version, order, strip):
    fat = rocblas_wheel(tmp_path, reader)
    library = installed(fat, tmp_path) / ROCBLAS
    for step in [[PATCHELFS[version], "--add-rpath", "/opt/rocm/lib"], [strip]][::order]:
        run(*step, library)
        assert_segments_are_aligned(library)
        assert database_read_by(library) == database_of(fat), step


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_a_program_is_linked_against_it(tmp_path, linker):
    fat = rocblas_wheel(tmp_path)
    library, program = installed(fat, tmp_path) / ROCBLAS, tmp_path / "program"
    flags = [f"-fuse-ld={linker}", f"-Wl,--fatal-warnings,-rpath,{library.parent}"]
    run("clang-22", ROOT / "fixtures/src/main.c", library, *flags, "-o", program)
    own_path = Path(parse_places(run_reader(program).stdout).answers["dladdr"])
    assert files_in(own_path.with_name("rocblas") / "library") == database_of(fat)


def test_binutils_and_llvm_find_nothing_wrong(tmp_path):
    for reader in ["bfd.so", "lld.so", "compressed.so", "aarch64.so", *DLLS]:
        name = "demo/lib/rocblas.dll" if reader in DLLS else ROCBLAS
        folder = tmp_path / reader
        site = installed(rocblas_wheel(folder, reader, path=name), folder)
        tools = [
            ["llvm-readobj-22", "--all", "--coff-imports"],
            *([] if reader in DLLS else [["readelf", "-aW"]]),
        ]
        for tool in tools:
            listing = run("sh", "-c", '"$@" 2>&1', "sh", *tool, site / name)
            assert "kpack3_getenv" in listing and "arning" not in listing
