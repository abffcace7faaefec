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
    ("kind", "before", "after"),
    [
        (None, "", "$ORIGIN"),
        (RPATH, "/opt/rocm/lib", "/opt/rocm/lib:$ORIGIN"),
        (RUNPATH, "/opt/rocm/lib", "/opt/rocm/lib:$ORIGIN"),
        (RUNPATH, "", "$ORIGIN"),
        (RUNPATH, "/a:", "/a::$ORIGIN"),
        (RUNPATH, "$ORIGIN:/a", "$ORIGIN:/a"),
        (RPATH, "/a:${ORIGIN}/./", "/a:${ORIGIN}/./"),
        (RUNPATH, "$ORIGINAL:$ORIGIN/$LIB", "$ORIGINAL:$ORIGIN/$LIB:$ORIGIN"),
        (RUNPATH, "$ORIGIN/gone/..", "$ORIGIN/gone/..:$ORIGIN"),
    ],
)
def test_the_run_path_keeps_its_kind_and_its_order(tmp_path, kind, before, after):
    assert split(tmp_path, with_run_path(kind, before)) == ({kind or RPATH: [after]}, "demo/lib")


@pytest.mark.parametrize(
    ("kind", "text", "neighbour", "folder"),
    [
        (RUNPATH, "/a", "demo/lib/libstub.so", "demo/lib/_kpack"),
        (RUNPATH, "/a", "demo/lib/glibc-hwcaps/x86-64-v3/libstub.so", "demo/lib/_kpack"),
        (RUNPATH, "/a", "demo/lib/tls/x86_64/libstub.so", "demo/lib/_kpack"),
        (RUNPATH, "/a", "demo-1.0.data/platlib/demo/lib/libstub.so", "demo/lib/_kpack"),
        (RUNPATH, "/a", "demo/lib/libnuma.so.1", "demo/lib"),
        (RPATH, "/a", "demo/lib/libnuma.so.1", "demo/lib/_kpack"),
        (None, "", "demo/lib/libnuma.so.1", "demo/lib/_kpack"),
        (None, "", "demo/lib/_c.cpython-312-x86_64-linux-gnu.so", "demo/lib"),
        (None, "", "demo/libstub.so", "demo/lib"),
        (RPATH, "$ORIGIN", "demo/lib/libstub.so", "demo/lib"),
        (RPATH, "$ORIGIN/../lib", "demo/lib/libstub.so", "demo/lib"),
        (RPATH, "$ORIGIN/../../demo.libs", "demo/lib/libstub.so", "demo.libs"),
        (RPATH, "$ORIGIN/../../torch/lib", "demo/lib/libstub.so", "demo/lib/_kpack"),
    ],
)
def test_the_loaders_folder_exposes_no_other_library(tmp_path, kind, text, neighbour, folder):
    content = with_run_path(kind, text)
    strings, found = split(tmp_path, content, [neighbour, "demo.libs/libz.so.1"])
    assert found == folder
    if folder != "demo/lib":
        added = [] if folder == "demo.libs" else ["$ORIGIN/_kpack"]
        assert strings == {kind or RPATH: [":".join(filter(None, [text, *added]))]}


def test_a_library_that_calls_dlopen_may_ask_for_any_neighbour(tmp_path):
    content = with_run_path(RUNPATH, "/a").replace(b"__gmon_start__", b"dlopen".ljust(14, b"\0"))
    assert split(tmp_path / "alone", content)[1] == "demo/lib"
    assert split(tmp_path, content, ["demo/lib/plugin.so"])[1] == "demo/lib/_kpack"


def test_verify_finds_a_loader_whose_folder_exposes_a_library(tmp_path, out, monkeypatch):
    fat = wheel_of(tmp_path, path=LIBRARY, files={"demo/lib/libstub.so": binary("libstub.so")})
    with monkeypatch.context() as patch:
        patch.setattr(LoaderPlaces, "folders_for", lambda *_: ["."])
        kpack.split(fat, out)
    (finding,) = kpack.verify(out, against=fat).findings
    assert "may find other libraries" in finding.message


def test_a_library_is_left_whole_if_no_folder_is_safe(tmp_path, out):
    files = dict.fromkeys(["demo/lib/libstub.so", "demo/lib/_kpack/libstub.so"], b"")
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
