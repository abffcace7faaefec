"""Bundles that lack some GPUs, or that offer them only generic code, in both formats."""

import pytest

import kpack
from tests.binary.rewrites import parsed
from tests.bundles import bundle, files_of, library
from tests.support import LIBRARY, assert_same_kernels, packs_in, paths, wheel_of

pytestmark = pytest.mark.usefixtures("each_loader")


def test_a_chosen_gpu_keeps_its_generic_code(tmp_path, out):
    fat = wheel_of(tmp_path, library(bundle(["gfx90a", "gfx11-generic"])))
    assert_same_kernels(fat, kpack.split(fat, out, gpus="gfx1100"), ["gfx1100"])


@pytest.mark.parametrize("form", [None, (3, 1)])
def test_plain_packs_of_bundles_that_differ_in_their_gpus(tmp_path, out, form):
    offers = (["gfx90a", "gfx1100"], ["gfx1100"], ["gfx90a", "amdgcnspirv"])
    fat = wheel_of(tmp_path, library(*(bundle(one, form, salt) for salt, one in enumerate(offers))))
    result = kpack.split(fat, out, compression_level=0, verify=True)
    assert_same_kernels(fat, result, ["gfx90a", "gfx1100"])


def test_generic_code_that_no_gpu_needs_is_kept_only_for_a_merge(tmp_path, out):
    targets = ["gfx1200", "gfx1201", "gfx12-generic"]
    fat = wheel_of(tmp_path, library(bundle(targets)))
    chosen = kpack.split(fat, tmp_path / "chosen", by="target", gpus="gfx1200")
    assert packs_in(files_of(*paths(chosen))).keys() == {"gfx1200"}

    kpack.split(fat, out, by="target")
    (merged,) = paths(kpack.merge(out, tmp_path / "merged"))
    (rebuilt,) = parsed(files_of(merged)[LIBRARY]).bundles.values()
    assert list(map(str, rebuilt.code_objects)) == targets


def test_a_pack_is_for_the_gpus_that_open_it(tmp_path, out):
    fat = wheel_of(tmp_path, library(bundle(["gfx1100", "gfx11-generic"])))
    result = kpack.split(fat, out, by="target", gpus="gfx1100,gfx1101")
    devices = [one.gpus for one in result.wheels[0].outputs if one.role == "device"]
    assert sorted(devices) == [("gfx1100",), ("gfx1101",)]
