"""`--gpus all --compress`, and the advice to compress."""

import random

import pytest

import kpack
from kpack.release import sampling
from kpack.sizes import format_size
from tests.bundles import bundle, files_of, kernels, library
from tests.commands.thin.support import installed
from tests.support import LIBRARY, wheel_of

GPUS = ("gfx90a", "gfx1100", "gfx1101")
DATABASE = "demo/share/miopen/db/gfx900_56.db.txt"


def alike(targets=GPUS, seed=0):
    """A bundle whose GPUs' code repeats further apart than deflate can see."""
    shared = random.Random(seed).randbytes(50_000)
    return bundle({target: shared + target.encode() for target in targets})


def test_all_keeps_every_gpus_code_and_files(form):
    fat = library(alike())
    form.make(fat, {DATABASE: b"1"})
    form.run(gpus="all", compress=True, verify=True)
    assert len(form.library()) < len(fat)
    for gpu in GPUS:
        expected = kernels({LIBRARY: fat}, LIBRARY, gpu)
        assert all(expected) and kernels({LIBRARY: form.library()}, LIBRARY, gpu) == expected
    assert form.name == "library" or DATABASE in form.names()


def test_all_keeps_code_that_only_a_later_gpu_would_pick(tmp_path, out):
    members = next(key.members for key in kpack.targets("gfx12-generic"))
    fat = wheel_of(tmp_path, library(alike([*members, "gfx12-generic"])))
    (result,) = kpack.thin(fat, out, gpus="all", compress=True, verify=True).wheels
    assert kpack.inspect(result.outputs[0].path).code == kpack.inspect(fat).code
    assert result.leftovers == () and result.outputs[0].size < 0.6 * result.size


def test_all_needs_compress_and_takes_no_label(form):
    form.make()
    form.refuses("add --compress", gpus="all")
    if form.name == "wheel":
        form.refuses("--local-version", gpus="all", compress=True, local_version=True)


def test_the_advice_comes_when_nothing_is_removed(tmp_path, out, cli):
    fat = wheel_of(tmp_path, library(alike()))
    (copied,) = kpack.thin(fat, gpus=GPUS, dry_run=True).wheels
    (real,) = kpack.thin(fat, out, gpus=GPUS, compress=True).wheels[0].outputs
    assert copied.outputs[0].role == "copy" and LIBRARY in files_of(real.path)
    assert copied.size_with_compress == pytest.approx(real.size, rel=0.05)
    assert "With --compress" in cli("thin", fat, "--gpus", "gfx9,gfx11", "--dry-run").out


@pytest.mark.parametrize("flag", ["--env", "--tree"])
def test_the_advice_in_place(tmp_path, cli, flag):
    site = installed(tmp_path / "site", wheel_of(tmp_path, library(alike())))
    thin = kpack.thin_env if flag == "--env" else kpack.thin_tree
    estimate = thin(site, gpus="gfx11", dry_run=True).saving_with_compress
    assert f"about {format_size(estimate)} more" in cli("thin", flag, site, "--gpus", "gfx11").out
    before = (site / LIBRARY).stat().st_size
    assert thin(site, gpus="gfx11", compress=True).saving_with_compress is None
    assert estimate == pytest.approx(before - (site / LIBRARY).stat().st_size, rel=0.15)
    assert thin(site, gpus="gfx11").saving_with_compress is None


@pytest.mark.parametrize("all_tried", [1 << 26, 200_000])
def test_inspect_shows_one_wheel_for_every_gpu(tmp_path, cli, monkeypatch, all_tried):
    monkeypatch.setattr(sampling, "_ALL_TRIED_BYTES", all_tried)
    fat = wheel_of(tmp_path, library(*(alike(seed=seed) for seed in range(3))))
    (real,) = kpack.thin(fat, gpus="all", compress=True, dry_run=True).wheels[0].outputs
    estimate = kpack.inspect(fat).size_with_compress
    assert estimate == pytest.approx(real.size, rel=0.05)
    assert f"thin --gpus all --compress: {format_size(estimate)}" in cli("inspect", fat).out
    assert kpack.inspect(wheel_of(tmp_path, "compressed.so")).size_with_compress is None
