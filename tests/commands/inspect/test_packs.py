"""`inspect` on split wheels: which files are packs, and whose code they hold."""

import shutil
import zipfile

import pytest

import kpack
from fixtures.wheels import BIN, binary
from kpack.diagnostics.notices import messages
from tests.bundles import files_of
from tests.support import LIBRARY, Like, pack_of, paths, wheel_of

STORED = BIN.parent / "stored/1"


def unpacked(wheels, folder):
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    return folder


def code_by_library(found):
    return {library.name: library.code for library in found.libraries}


@pytest.fixture
def fat(tmp_path):
    return wheel_of(tmp_path, files={"demo/libmore.so": binary("mixed-targets.so")})


def test_packed_code_is_named_after_its_libraries(tmp_path, fat, out):
    site = unpacked(paths(kpack.split(fat, out)), tmp_path / "venv/lib/site-packages")
    expected = code_by_library(kpack.inspect(fat))
    assert expected.keys() == {LIBRARY, "demo/libmore.so"}
    for folder in (out, site):
        found = kpack.inspect(folder)
        assert (found.state, found.other_code, found.notices) == ("split", (), ())
        assert code_by_library(found) == expected
    assert code_by_library(kpack.inspect(tmp_path / "venv")) == {
        f"lib/site-packages/{name}": code for name, code in expected.items()
    }


def test_code_that_two_libraries_share_counts_once(tmp_path, out, cli):
    kpack.split(wheel_of(tmp_path, files={"demo/twin.so": binary("plain.so")}), out)
    found, code = kpack.inspect(out), kpack.inspect(BIN / "plain.so").code
    assert found.code == code
    assert code_by_library(found) == {LIBRARY: code, "demo/twin.so": code}
    assert [one.shares_code_with for one in found.libraries] == [("demo/twin.so",), (LIBRARY,)]
    assert "(shared with demo/twin.so)" in cli("inspect", out).out


def test_the_hosts_of_two_pythons_share_their_device_wheels(tmp_path, out):
    fats = [
        wheel_of(tmp_path, path=f"demo/_C.{python}.so", tag=f"{python}-{python}-linux_x86_64")
        for python in ("cp311", "cp312")
    ]
    kpack.split(fats[0], out)
    shutil.copy(*paths(kpack.split(fats[1], tmp_path / "second"), "host"), out)
    (out / "demo-auto-1.0.tar.gz").write_bytes(b"\x1f\x8b")
    found, code = kpack.inspect(out), kpack.inspect(BIN / "plain.so").code
    assert (found.state, found.code, found.notices) == ("split", code, ())
    assert code_by_library(found) == {"demo/_C.cp311.so": code, "demo/_C.cp312.so": code}


def test_without_the_host_the_libraries_are_said_to_be_unnamed(tmp_path, out, cli):
    device = paths(kpack.split(wheel_of(tmp_path), out), "device")[0]
    for path in (device, unpacked([device], tmp_path / "site")):
        (library,) = kpack.inspect(path).libraries
        assert (library.name, library.is_named, library.size) == (Like("[0-9a-f]{32}"), False, 0)
        said = cli("inspect", path).out
        assert f"unnamed library {library.name[:12]}" in said and "host wheel" in said


def test_a_host_alone_is_said_to_have_its_code_in_packs(tmp_path, out, cli):
    (host,) = paths(kpack.split(wheel_of(tmp_path), out), "host")
    found = kpack.inspect(host)
    assert (found.state, code_by_library(found)) == ("split", {LIBRARY: {}})
    assert "its code is in packs that are not here" in cli("inspect", host).out


def test_released_packs_name_their_libraries():
    fat = kpack.inspect(STORED / "demo-1.0-py3-none-linux_x86_64.whl")
    assert code_by_library(kpack.inspect(STORED / "split")) == code_by_library(fat)
    device = kpack.inspect(STORED / "split/demo_device_gfx9-1.0-py3-none-linux_x86_64.whl")
    assert device.libraries and all(library.is_named for library in device.libraries)
    assert code_by_library(device).keys() <= code_by_library(fat).keys()


def test_a_pack_that_no_marker_leads_to_is_an_ordinary_or_database_file(tmp_path, out, each_loader):
    pack = pack_of(files_of(*paths(kpack.split(wheel_of(tmp_path), out, by="target"))), "gfx1100")
    files = {
        "demo/.kpack/stray_gfx1100.kpack": pack,
        "demo/notes.kpack": b"not a pack",
        "demo/broken.kpack": pack[:-9],
        "demo/rocblas/library/a_gfx1100.co": pack,
    }
    fat = wheel_of(tmp_path / "other", files=files)
    for path in (fat, unpacked([fat], tmp_path / "site")):
        found = kpack.inspect(path)
        assert (found.state, found.notices) == ("fat", ())
        assert found.code == kpack.inspect(BIN / "plain.so").code
        assert found.databases == {"gfx1100": len(pack)}
        assert [(one.file, one.kind, one.size, one.targets) for one in found.other_code] == [
            ("demo/.kpack/stray_gfx1100.kpack", "pack", len(pack), ("gfx1100",))
        ]


def test_a_fat_wheel_may_vendor_a_split_library(tmp_path, out):
    split = files_of(*paths(kpack.split(wheel_of(tmp_path), out)))
    vendored = {
        name: content for name, content in split.items() if name.startswith(("demo/", "demo."))
    }
    found = kpack.inspect(wheel_of(tmp_path / "b", "xnack.so", "demo/own.so", vendored))
    assert (found.state, found.other_code) == ("mixed", ())
    assert code_by_library(found) == {
        LIBRARY: kpack.inspect(BIN / "plain.so").code,
        "demo/own.so": kpack.inspect(BIN / "xnack.so").code,
    }
    assert found.estimates


def test_a_damaged_pack_is_refused_alone_and_a_warning_in_a_folder(tmp_path, fat, out, each_loader):
    site = unpacked(paths(kpack.split(fat, out, by="target")), tmp_path / "site")
    (pack,) = site.glob("**/*_gfx1100.kpack")
    pack.write_bytes(pack.read_bytes()[:-9])
    with pytest.raises(kpack.KpackError, match="damaged pack"):
        kpack.inspect(shutil.copy(pack, tmp_path))
    found = kpack.inspect(site)
    assert messages(found.notices) == (Like(r"demo/?\.kpack/.*_gfx1100\.kpack: damaged pack.*"),)
    assert "gfx90a" in found.code and "gfx1100" not in found.code
