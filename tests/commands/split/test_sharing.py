"""`--share`: one set of device wheels for all Python versions of a platform."""

import random

import pytest

import kpack
from tests.bundles import bundle, code, files_of, kernels, library, pack_contents
from tests.releases import LINUX_311, LINUX_312, WINDOWS, release_of
from tests.support import (
    LIBRARY,
    at_old_paths,
    metadata,
    pack_of,
    paths,
    reader,
    warnings_of,
    wheel_of,
    with_amds_loader,
)
from tests.test_properties import devices, random_library


def installed(wheel, gpu):
    """The files of one input's host, and of the device wheels for `gpu`."""
    needed = [one.path for one in wheel.outputs if one.role == "host" or gpu in one.gpus]
    return files_of(*needed)


@with_amds_loader
def test_each_platform_gets_one_set_that_holds_each_code_object_once(tmp_path, out):
    newer_glibc = "cp313-cp313-manylinux_2_34_x86_64"
    fat = release_of(
        tmp_path, dict.fromkeys([LINUX_311, LINUX_312, newer_glibc, WINDOWS], ("gfx1100",))
    )
    result = kpack.split(fat, out, share=True, verify=True)
    linux, windows = result.releases[0].projects[0].files
    assert (
        linux.name
        == "demo_device_gfx11-1.0-py3-none-manylinux_2_28_x86_64.manylinux_2_34_x86_64.whl"
    )
    assert windows.name == "demo_device_gfx11-1.0-py3-none-win_amd64.whl"
    assert pack_contents(pack_of(files_of(linux), "gfx1100"))[1] == [code("gfx1100", 0)]
    assert len(list(out.iterdir())) == 8 and result.releases[0].shareable_bytes == 0


def test_device_code_that_differs_in_part(tmp_path, out, each_loader):
    common = bundle(["gfx90a", "gfx1100"])
    contents = {
        LINUX_311: library(common, bundle(["gfx90a:xnack+", "gfx1101"], salt=1)),
        LINUX_312: library(bundle(["gfx90a", "gfx11-generic"], salt=2), common),
    }
    fat = [wheel_of(tmp_path, content, tag=tag) for tag, content in contents.items()]
    result = kpack.split(fat, out, share=True, by="target", verify=True)
    for source, wheel in zip(fat, result.wheels, strict=True):
        for device in ("gfx90a:xnack+", "gfx90a:xnack-", "gfx1100", "gfx1101"):
            files = installed(wheel, device.partition(":")[0])
            # The tests' own reader knows no generic target for gfx1101.
            as_gfx = "gfx1151" if (device, source) == ("gfx1101", fat[1]) else device
            found = kernels(files, LIBRARY, device if each_loader == "rocm" else as_gfx)
            assert found == kernels(files_of(source), LIBRARY, as_gfx) and any(found)
    if each_loader == "rocm":
        assert len(pack_contents(pack_of(files_of(*out.iterdir()), "gfx90a"))[1]) == 3
    kpack.merge(out, tmp_path / "merged")
    assert kpack.verify(tmp_path / "merged", against=fat).findings == ()

    # One host can be checked, and merged, without the other.
    paths(result, "host")[1].unlink()
    verdict = kpack.verify(out, against=fat[0])
    assert verdict.ok and any("not given" in phrase for phrase in verdict.unchecked)
    assert kpack.verify(paths(kpack.merge(out, tmp_path / "one")), against=fat[0]).ok


@pytest.mark.parametrize(("salt", "kinds"), [(0, []), (1, ["not-shared"])])
def test_the_report_says_when_sharing_makes_each_download_larger(tmp_path, salt, kinds):
    fat = [
        wheel_of(tmp_path, library(bundle(["gfx1100"], salt=own)), tag=tag)
        for tag, own in ((LINUX_311, 0), (LINUX_312, salt))
    ]
    for wheel in kpack.split(fat, share=True, dry_run=True, strict=True).wheels:
        assert [notice.kind for notice in wheel.notices] == kinds
    assert not warnings_of(kpack.split(fat, dry_run=True))


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_targets(tmp_path, out, seed, each_loader):
    rng = random.Random(seed)
    common = {"demo/common.so": random_library(rng)}
    fat = [
        wheel_of(tmp_path, random_library(rng), files=common, tag=t) for t in (LINUX_311, LINUX_312)
    ]
    result = kpack.split(fat, out, share=True, by=rng.choice(["family", "target"]), verify=True)
    for source, wheel in zip(fat, result.wheels, strict=True):
        before = files_of(source)
        for device in devices():
            after = installed(wheel, device.partition(":")[0])
            for name in (LIBRARY, *common):
                assert kernels(after, name, device) == kernels(before, name, device)


@pytest.mark.parametrize("other", [b"same", b"other"])
def test_a_moved_database_is_shared_only_if_all_of_it_is_the_same(tmp_path, out, other):
    image = "demo/aotriton.images/amd-gfx90a/a"
    fat = [
        wheel_of(tmp_path, files={image: content, **reader("aotriton_v2")}, tag=tag)
        for content, tag in ((b"same", LINUX_311), (other, LINUX_312))
    ]
    result = kpack.split(fat, out, share=True, verify=True)
    assert (image in at_old_paths(files_of(*paths(result, "device")))) == (other == b"same")
    for source, wheel in zip(fat, result.wheels, strict=True):
        assert at_old_paths(installed(wheel, "gfx90a"))[image] == files_of(source)[image]


def test_database_files_that_differ_stay_in_their_hosts(tmp_path, out):
    same, other, lone = (f"demo/aotriton.images/amd-gfx90a/{n}" for n in ("same", "other", "lone"))
    fat = [
        wheel_of(tmp_path, files={same: b"same", other: b"one", lone: b"lone"}, tag=LINUX_311),
        wheel_of(tmp_path, files={same: b"same", other: b"two"}, tag=LINUX_312),
    ]
    result = kpack.split(fat, out, share=True, verify=True, databases="aotriton")
    assert f"{other} and 1 more stayed in the hosts" in warnings_of(result)
    assert not any(same in files_of(host) for host in paths(result, "host"))
    for source, wheel in zip(fat, result.wheels, strict=True):
        before, after = files_of(source), installed(wheel, "gfx90a")
        assert [after.get(n) for n in (same, other, lone)] == [
            before.get(n) for n in (same, other, lone)
        ]


def test_a_shared_wheel_inherits_only_what_all_hosts_say(tmp_path, out):
    fat = [
        wheel_of(
            tmp_path, tag=tag, build=build, headers=f"License: MIT\nRequires-Python: {python}\n"
        )
        for tag, build, python in ((LINUX_311, "10", "==3.11.*"), (LINUX_312, "9", "==3.12.*"))
    ]
    device = paths(kpack.split(fat, out, share=True, verify=True), "device")[0]
    assert (metadata(device)["License"], metadata(device)["Requires-Python"]) == ("MIT", None)
    assert "-1.0.0.5.10.4-10-py3-none-" in device.name


@pytest.mark.usefixtures("each_loader")
def test_shared_packs_do_not_depend_on_which_python_comes_first(tmp_path):
    libraries = [library(bundle(["gfx1100"], salt=salt)) for salt in (1, 2)]
    packs = []
    for number, contents in enumerate((libraries, libraries[::-1])):
        folder = tmp_path / str(number)
        tags = ("cp311-cp311-linux_x86_64", "cp312-cp312-linux_x86_64")
        fats = [wheel_of(folder, one, tag=tag) for one, tag in zip(contents, tags, strict=True)]
        files = files_of(*set(paths(kpack.split(fats, folder / "out", share=True), "device")))
        packs.append(sorted(files[name] for name in files if name.endswith(".kpack")))
    assert packs[0] == packs[1] != []
