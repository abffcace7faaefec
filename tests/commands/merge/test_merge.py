"""`merge`."""

import zipfile
from importlib import import_module

import pytest

import kpack
from fixtures.wheels import make_torch, make_wheel
from tests.bundles import bundle, code, files_of, library
from tests.damage import kinds, pack_name, swap_kernels
from tests.support import (
    LIBRARY,
    assert_same_kernels,
    brought,
    packs_in,
    paths,
    rewrite_wheel,
    warnings_of,
    wheel_of,
)


@pytest.fixture
def fat(tmp_path):
    return wheel_of(tmp_path, files={"demo/rocblas/library/a_gfx1100.co": b"database"})


def test_split_and_merge_give_back_all_but_the_binaries_bytes(tmp_path, out):
    fat = make_torch(tmp_path)
    merged = kpack.merge(paths(kpack.split(fat, out, by="target")), tmp_path / "merged")
    before, after = files_of(fat), files_of(*paths(merged))
    assert before.keys() == after.keys()
    changed = [
        name for name in before if before[name] != after[name] and not name.endswith("RECORD")
    ]
    assert len(changed) == 5
    assert_same_kernels(fat, merged, ["gfx90a:xnack+", "gfx1030", "gfx1151"], changed)


def test_merging_some_of_the_device_wheels(tmp_path, out):
    fat = make_torch(tmp_path)
    (host,) = paths(kpack.split(fat, out, by="target"), "host")
    with pytest.raises(kpack.KpackError, match=r"no GPU has all.*\n.*torch-device-gfx11,"):
        kpack.merge([host, *out.glob("*gfx1100*")], tmp_path / "merged")
    keys = ("gfx1100", "gfx110x", "gfx11", "gfx11_generic")
    needed = [path for key in keys for path in out.glob(f"*_{key}-*")]
    result = kpack.merge([*needed, host], tmp_path / "merged")
    assert "it serves only gfx1100" in warnings_of(result)
    assert kpack.verify(tmp_path / "merged", against=fat, allow="missing-database").ok


def test_wheels_that_do_not_belong_together_are_refused(tmp_path, fat, out, each_loader):
    host, _, device, *_ = paths(kpack.split(fat, out))
    others = {
        "another build": wheel_of(tmp_path / "a", "mixed-targets.so"),
        "version differs": wheel_of(tmp_path / "b", version="1.1"),
        "tags differ": wheel_of(tmp_path / "c", tag="py3-none-linux_aarch64"),
        "no host wheel here asks": wheel_of(tmp_path / "d", name="other"),
    }
    refused = {"no kernel pack was given": [host], "no host wheel here": [device]}
    for message, other in others.items():
        kpack.split(other, other.parent / "out")
        refused[message] = [host, *other.parent.glob("out/*gfx11*")]
    rewrite_wheel(device, swap_kernels)
    refused["not the file that kpack wrote for this host"] = [host, device]
    for message, wheels in refused.items():
        with pytest.raises(kpack.KpackError, match=message):
            kpack.merge(wheels, tmp_path / "merged")
    assert not (tmp_path / "merged").exists()


def test_merge_and_verify_refuse_two_names_for_one_installed_file(tmp_path, fat, out):
    device = paths(kpack.split(fat, out), "device")[0]
    twin = f"{'-'.join(device.name.split('-')[:2])}.data/platlib/{LIBRARY}"
    rewrite_wheel(device, lambda files: files.update({twin: b"another"}))
    assert "ownership" in kinds(out, fat)
    with pytest.raises(kpack.KpackError, match="has this file too"):
        kpack.merge(out, tmp_path / "merged")


def test_equal_libraries_in_two_install_schemes(tmp_path, out, each_loader):
    same = library(bundle(["gfx90a", "gfx1100"]))
    fat = make_wheel(tmp_path, {"demo/a.so": same, "demo-1.0.data/purelib/other/b.so": same})
    kpack.merge(paths(kpack.split(fat, tmp_path / "split")), out)
    assert kinds(out, fat) == set()


def test_a_device_wheel_that_has_lost_a_pack_is_refused(tmp_path, fat, out, each_loader):
    device = paths(kpack.split(fat, out), "device")[0]
    rewrite_wheel(device, lambda files: files.pop(pack_name(files, "gfx90a")))
    with pytest.raises(kpack.KpackError, match=r"\.kpack, which is in none of the wheels"):
        kpack.merge(out, tmp_path / "merged")


@pytest.mark.parametrize("content", [None, b"another"], ids=["lost", "changed"])
def test_a_damaged_database_does_not_get_a_new_record(tmp_path, fat, out, content):
    name = "demo/rocblas/library/a_gfx1100.co"
    devices = paths(kpack.split(fat, out, databases="rocblas"), "device")
    (device,) = (wheel for wheel in devices if name in files_of(wheel))
    files = files_of(device) | {name: content}
    with zipfile.ZipFile(device, "w") as archive:
        for member in filter(files.get, files):
            archive.writestr(member, files[member])
    with pytest.raises(kpack.KpackError, match=f"is damaged: its RECORD is wrong about {name}"):
        kpack.merge(out, tmp_path / "merged")


@pytest.mark.parametrize("by", ["family", "target"])
def test_a_partial_merge_notices_a_lost_pack_too(tmp_path, out, by, each_loader):
    files = {"demo/b.so": library(bundle(["gfx90a", "gfx942"], salt=1))}
    fat = wheel_of(tmp_path, library(bundle(["gfx90a", "gfx942", "gfx1100"])), files=files)
    result = kpack.split(fat, out, by=by)
    given = brought(result, "device-gfx90a")
    assert "it serves only gfx90a" in warnings_of(kpack.merge(given, dry_run=True))
    rewrite_wheel(given[1], lambda files: files.pop(min(packs_in(files).values())))
    with pytest.raises(kpack.KpackError, match=r"\.kpack, which is in none of the wheels"):
        kpack.merge(given, dry_run=True)


@pytest.mark.parametrize("windows", [False, True])
def test_merged_code_may_need_more_room_than_it_had(tmp_path, out, windows):
    fat = wheel_of(
        tmp_path, library(bundle({"gfx1100": b"code" * 300_000}, (3, 1)), windows=windows)
    )
    assert_same_kernels(
        fat, kpack.merge(paths(kpack.split(fat, tmp_path / "split")), out), ["gfx1100"]
    )
    assert kinds(out, fat) == set()


def test_no_library_tries_the_packs_of_the_others(tmp_path, monkeypatch):
    plan = import_module("kpack.commands.merge.plan")
    looks, open_packed = [], plan.open_packed

    class Watched:
        def __init__(self, *arguments):
            self.pack = open_packed(*arguments)

        def __getattr__(self, name):
            looks.append(name)
            return getattr(self.pack, name)

    def looks_for(count):
        files = {
            f"demo/lib{n}.so": library(bundle({"gfx1100": code(f"kernel {n}")}))
            for n in range(count)
        }
        split = kpack.split(make_wheel(tmp_path, files), tmp_path / str(count))
        looks.clear()
        kpack.merge(paths(split), dry_run=True)
        return len(looks)

    monkeypatch.setattr(plan, "open_packed", Watched)
    assert 0 < looks_for(20) <= 10 * looks_for(2)
