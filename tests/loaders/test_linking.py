"""How a binary is linked to kpack's loader, and where the loader goes."""

import io
import posixpath

import pytest
from elftools.elf.elffile import ELFFile

import kpack
from fixtures.wheels import binary, make_wheel
from kpack.loaders.native.places import LoaderPlaces
from tests.binary.samples import AARCH64, LIBRARIES, PROGRAMS
from tests.bundles import files_of
from tests.loaders.recording import fat_bundles, record_library, unpack
from tests.support import paths, runs_fixtures, warnings_of, wheel_of

LIBRARY = "demo/lib/libdemo.so"
RPATH, RUNPATH = "DT_RPATH", "DT_RUNPATH"


def dynamic(content):
    """The strings in the dynamic section by tag, as the program headers lead to them."""
    (segment,) = ELFFile(io.BytesIO(content)).iter_segments("PT_DYNAMIC")
    found = {}
    for entry in segment.iter_tags():
        tag = entry.entry.d_tag
        if tag in ("DT_NEEDED", "DT_SONAME", RPATH, RUNPATH):
            found.setdefault(tag, []).append(getattr(entry, tag[3:].lower()))
    return found


def with_run_path(kind, text):
    if kind is None:
        return binary("plain.so")
    content, old = binary("patchelf.so"), b"$ORIGIN/../a/long/enough/path"
    content = content.replace(old, text.encode().ljust(len(old), b"\0"))
    entries = ELFFile(io.BytesIO(content)).get_section_by_name(".dynamic")["sh_offset"]
    assert content[entries] == 29
    return content[:entries] + bytes([15 if kind == RPATH else 29]) + content[entries + 1 :]


def split(folder, content, neighbours=()):
    """The split library's dynamic strings, and the folder of its loader."""
    files = {name: binary("libstub.so") for name in neighbours}
    result = kpack.split(wheel_of(folder, content, LIBRARY, files), folder / "out", verify=True)
    host = files_of(*paths(result, "host"))
    strings = dynamic(host[LIBRARY])
    (loader,) = (name for name in host if "kpack3" in name)
    (added,) = set(strings.pop("DT_NEEDED")) - set(dynamic(content)["DT_NEEDED"])
    assert [added] == dynamic(host[loader])["DT_SONAME"] == [posixpath.basename(loader)]
    return strings, posixpath.dirname(loader)


@pytest.mark.parametrize(
    ("kind", "before", "added"),
    [
        (None, "", "$ORIGIN/_kpack"),
        (RPATH, "/opt/rocm/lib", ":$ORIGIN/_kpack"),
        (RUNPATH, "/opt/rocm/lib", ":$ORIGIN/_kpack"),
        (RUNPATH, "", "$ORIGIN/_kpack"),
        (RUNPATH, "/a:", ":$ORIGIN/_kpack"),
        (RUNPATH, "$ORIGIN:/a", ""),
        (RPATH, "/a:${ORIGIN}/./", ""),
        (RPATH, "$ORIGIN/../../demo.libs", ":$ORIGIN/_kpack"),
        (RUNPATH, "$ORIGINAL:$ORIGIN/$LIB", ":$ORIGIN/_kpack"),
        (RUNPATH, "$ORIGIN/gone/..", ":$ORIGIN/_kpack"),
    ],
)
def test_the_run_path_gains_only_kpacks_own_folder(tmp_path, kind, before, added):
    strings, folder = split(tmp_path, with_run_path(kind, before), ["demo.libs/libz.so.1"])
    assert strings == {kind or RPATH: [before + added]}
    assert folder == ("demo/lib/_kpack" if added else "demo/lib")


def test_a_folder_that_is_searched_already_does_if_kpacks_is_taken(tmp_path):
    content = with_run_path(RPATH, "$ORIGIN/../../demo.libs")
    found = split(tmp_path, content, ["demo/lib/_kpack/libstub.so", "demo.libs/libz.so.1"])
    assert found == ({RPATH: ["$ORIGIN/../../demo.libs"]}, "demo.libs")


@runs_fixtures
@pytest.mark.parametrize("name", ["plain.so", "lld.so", "private-unwrapped-last.so"])
@pytest.mark.parametrize("is_from_this_wheel", [True, False])
def test_a_neighbour_is_not_loaded_in_place_of_a_dependency(tmp_path, name, is_from_this_wheel):
    """The library needs libstub.so from LD_LIBRARY_PATH. The one beside it would not load."""
    neighbour = {"demo/lib/libstub.so": b"not a library"}
    fat = wheel_of(tmp_path, name, LIBRARY, neighbour if is_from_this_wheel else {})
    other = make_wheel(tmp_path, neighbour, name="other")
    site = unpack([*paths(kpack.split(fat, tmp_path / "out")), other], tmp_path / "site")
    assert (site / LIBRARY).read_bytes() != binary(name)
    assert record_library(site / LIBRARY).bundles == fat_bundles(binary(name))


def test_verify_finds_a_loader_whose_folder_exposes_a_library(tmp_path, out, monkeypatch):
    fat = wheel_of(tmp_path, path=LIBRARY, files={"demo/lib/libstub.so": binary("libstub.so")})
    with monkeypatch.context() as patch:
        patch.setattr(LoaderPlaces, "for_split", lambda *_: ["libkpack3_demo.so.1"])
        kpack.split(fat, out)
    (finding,) = kpack.verify(out, against=fat).findings
    assert "may find other libraries" in finding.message


def test_a_library_is_left_whole_if_no_folder_is_safe(tmp_path, out):
    files = dict.fromkeys(["demo/lib/fklv/libstub.so", "demo/lib/_kpack/libstub.so"], b"")
    result = kpack.split(wheel_of(tmp_path, path=LIBRARY, files=files), out)
    assert "no folder can hold kpack's loader" in warnings_of(result)


@runs_fixtures
@pytest.mark.parametrize("name", ["plain.so", "relr-lld.so", "private-unwrapped-last.so"])
def test_two_projects_share_a_folder_and_no_file(tmp_path, name):
    owned = []
    for project in ("one", "two"):
        fat = make_wheel(tmp_path, {f"shared/lib{project}.so": binary(name)}, name=project)
        wheels = paths(kpack.split(fat, tmp_path / project, verify=True))
        owned.append(files_of(*wheels).keys())
        unpack(wheels, tmp_path / "site")
    assert not owned[0] & owned[1]
    for project in ("one", "two"):
        seen = record_library(tmp_path / f"site/shared/lib{project}.so")
        assert seen.bundles == fat_bundles(binary(name))


@pytest.mark.parametrize("name", [*LIBRARIES, *PROGRAMS, *AARCH64])
def test_the_program_headers_stay_aligned_without_the_string_table(tmp_path, out, name):
    """patchelf moves that table away, and strip then closes the gap before the headers."""
    host = files_of(*paths(kpack.split(wheel_of(tmp_path, name, LIBRARY), out), "host"))
    elf = ELFFile(io.BytesIO(host[LIBRARY]))
    marker = elf.get_section_by_name(".rocm_kpack_ref")
    loads = list(elf.iter_segments("PT_LOAD"))
    offset = marker["sh_offset"] + marker["sh_size"]
    for load in loads:
        if load["p_offset"] == elf["e_phoff"]:
            assert (load["p_vaddr"] - offset) % load["p_align"] == 0
            assert load["p_align"] >= (65536 if name in AARCH64 else 4096)
