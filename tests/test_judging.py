"""`thin`, `doctor`, `inspect` and `check` give one answer about one input."""

import io
import re
import struct
import tarfile
import zipfile

import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from kpack.diagnostics.notices import messages
from tests.bundles import bundle, files_of, library
from tests.commands.thin.support import installed, kinds, tree_of
from tests.support import LIBRARY, wheel_of

INDEX = "TensileLibrary_lazy_gfx1100.dat"


def findings(**place):
    return [finding.kind for finding in kpack.doctor(**place, gpus="gfx1100").findings]


def serious(wheel):
    (one,) = kpack.thin(wheel, gpus="gfx1100", dry_run=True).wheels
    return [notice.kind for notice in one.notices if notice.serious and notice.kind != "unchanged"]


@pytest.mark.parametrize("name", ["rocblas", "hipblaslt"])
@pytest.mark.parametrize(
    ("database", "in_a_wheel", "in_a_tree"),
    [
        (None, False, False),
        ("lib/{}/library/TensileLibrary_Type_HH_fallback.dat", False, False),
        (f"lib/{{}}/library/{INDEX}", True, True),
        (f"lib/{{}}/4.4.1/library/{INDEX}", True, True),
        ("{}/library/TensileLibrary.dat", True, True),
        (f"else/where/{{}}/library/{INDEX}", True, False),
    ],
)
def test_a_library_needs_its_tensile_folder(tmp_path, name, database, in_a_wheel, in_a_tree):
    files = {f"demo/lib/lib{name}-0a1b.so.4": binary("plain.so")}
    if database:
        files[f"demo/{database.format(name)}"] = b"1"
    wheel, tree = make_wheel(tmp_path, files), tree_of(tmp_path / "tree", files)
    expected = [] if in_a_wheel else ["missing-database"]
    assert serious(wheel) == findings(env=installed(tmp_path / "site", wheel)) == expected
    expected = [] if in_a_tree else ["missing-database"]
    assert kinds(kpack.thin_tree(tree, gpus="gfx1100", dry_run=True))[:-1] == expected
    assert findings(paths=tree) == findings(paths=tree / next(iter(files))) == expected


def test_a_hipblaslt_without_device_code_needs_one_too(tmp_path):
    files = {"a.so": "plain.so", "libhipblaslt.so.1.1": "libstub.so"}
    tree = tree_of(tmp_path, files, {"libhipblaslt.so.1": "libhipblaslt.so.1.1"})
    assert findings(paths=tree) == ["missing-database"]
    assert findings(paths=tree_of(tree, {f"hipblaslt/library/{INDEX}": b"1"})) == []


def test_the_variable_that_names_a_tensile_folder(tmp_path, monkeypatch):
    tree = tree_of(tmp_path / "tree", {"librocblas.so": "plain.so"})
    monkeypatch.setenv("ROCBLAS_TENSILE_LIBPATH", str(tree_of(tmp_path / "db", {INDEX: b"1"})))
    assert findings(paths=tree) == []


def test_a_tree_that_was_thinned_for_a_neighbour(tmp_path, cli):
    files = {f"rocblas/library/{INDEX.replace('1100', n)}": b"1" for n in ("1100", "1101")}
    files["librocblas.so"] = library(bundle(["gfx90a", "gfx11-generic"]))
    kpack.thin_tree(tree_of(tmp_path, files), gpus="gfx1100")
    done = cli("doctor", tmp_path, "--gpus", "gfx1101")
    assert done.status == 1 and "rocBLAS will abort" in done.out and "ok:" not in done.out


@pytest.mark.parametrize(("field", "change"), [(8, 16), (32, 1 << 24)], ids=["offset", "size"])
def test_a_library_that_cannot_be_mapped(tmp_path, field, change):
    content = bytearray(binary("plain.so"))
    (table,), (count,) = (
        struct.unpack_from("<Q", content, 32),
        struct.unpack_from("<H", content, 56),
    )
    rows = range(table, table + 56 * count, 56)
    _, second, *_ = (row for row in rows if content[row : row + 4] == b"\1\0\0\0")
    (value,) = struct.unpack_from("<Q", content, second + field)
    struct.pack_into("<Q", content, second + field, value + change)
    wheel = wheel_of(tmp_path, files={"demo/broken.so": bytes(content)})
    site = installed(tmp_path / "site", wheel)
    assert serious(wheel) == findings(env=site) == ["broken-library"]


def test_a_library_that_is_cut_short(tmp_path):
    tree = tree_of(tmp_path, {"a.so": "plain.so", "b.so.1": binary("plain.so")[:9000]})
    assert findings(paths=tree) == ["unreadable"]
    assert "b.so.1 is cut short" in messages(kpack.inspect(tree).notices)[0]
    assert "unreadable" in kinds(kpack.thin_tree(tree, gpus="gfx1100", dry_run=True))


@pytest.mark.parametrize("inside", ["rocblas", "rocblas/library"])
def test_a_rocblas_folder_on_its_own(tmp_path, inside):
    files = {f"rocblas/library/{INDEX}": b"1", "rocblas/library/a_gfx90a.co": binary("gfx1100.co")}
    folder = tree_of(tmp_path, files) / inside
    found = kpack.inspect(folder)
    assert found.databases == {"gfx90a": len(binary("gfx1100.co")), "gfx1100": 1}
    assert found.other_code == () and kpack.check(folder).targets == ("gfx90a", "gfx1100")
    (removed,) = kpack.thin_tree(folder, gpus="gfx1100", dry_run=True).removed
    assert removed.endswith("a_gfx90a.co")


def test_hashes_with_base64_padding(tmp_path):
    """For every command, `RECORD` is wrong and the files are sound."""
    name = "demo-1.0.dist-info/RECORD"
    padded = re.sub(rb"(sha256=[^,]*)", rb"\1=", files_of(wheel_of(tmp_path))[name])
    wheel = wheel_of(tmp_path, files={name: padded})
    site = installed(tmp_path / "site", wheel)
    assert {finding.kind for finding in kpack.verify(wheel).findings} == {"record"}
    verdict = kpack.doctor(site, gpus="gfx1100")
    thinned = kpack.thin(wheel, gpus="gfx1100", dry_run=True)
    in_place = kpack.thin_env(site, gpus="gfx1100", dry_run=True)
    assert verdict.ok and kinds(verdict) == kinds(thinned) == kinds(in_place) == ["wrong-record"]
    (site / LIBRARY).write_bytes(binary("lld.so"))
    assert findings(env=site) == ["damaged-file"]


def archive_of(suffix, files):
    content = io.BytesIO()
    if suffix == "zip":
        with zipfile.ZipFile(content, "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return content.getvalue()
    with tarfile.open(fileobj=content, mode=f"w:{suffix[4:]}") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return content.getvalue()


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tar.xz", "zip"])
def test_inspect_looks_into_archives(tmp_path, suffix):
    files = {
        "rocblas/library/a_gfx90a.dat": bytes(700),
        "rocblas/library/b_gfx90a.dat": bytes(50),
        "kernel": binary("gfx1100.co"),
        "README": b"text",
    }
    name, content = f"demo/data.{suffix}", archive_of(suffix, files)
    found = kpack.inspect(make_wheel(tmp_path, {name: content}))
    assert found.state == "other GPU code" and found.download.other_code > 0
    assert set(found.other_code) == {
        kpack.OtherGpuCode(name, "archive", 750, 2, ("gfx90a",)),
        kpack.OtherGpuCode(name, "archive", len(files["kernel"]), 1, ("gfx1100",)),
    }
    damaged = kpack.inspect(make_wheel(tmp_path, {name: content[:600]}))
    assert (
        damaged.state == "unknown"
        and "cannot be read as an archive" in messages(damaged.notices)[0]
    )
