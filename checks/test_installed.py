"""Every corpus wheel, fat, split and thinned, passes `verify`, and `doctor` once uv installs it."""

import shutil
import sys

import pytest

import kpack
from checks import corpus
from tests.support import paths, run

PLATFORMS = {"linux": "x86_64-manylinux_2_39", "windows": "x86_64-pc-windows-msvc"}
ALREADY_SPLIT, NO_CODE = "already split", "no device code"
ROWS = corpus.rows()


@pytest.fixture(params=ROWS, ids=[f"{row['requirement']}-{row['platform']}" for row in ROWS])
def row(request, tmp_path, monkeypatch):
    # The result must not depend on the ROCm that this machine has.
    monkeypatch.setattr("kpack.scan.hip_runtimes._SYSTEM_ROOTS", ())
    for name in ("LD_LIBRARY_PATH", "ROCM_PATH", "HIP_PATH"):
        monkeypatch.delenv(name, raising=False)
    yield request.param
    shutil.rmtree(tmp_path)


def examine(row, wheels, gpu, folder):
    """Install `wheels` for the row's platform, and return the verdict of `doctor`."""
    uv = [sys.executable, "-m", "uv", "--no-config", "--offline", "--cache-dir", folder / "cache"]
    target = ["--python", sys.executable, "--target", folder / "site"]
    target += ["--python-version", row["python"], "--python-platform", PLATFORMS[row["platform"]]]
    run(*uv, "pip", "install", "--no-index", "--no-deps", *target, *wheels)
    verdict = kpack.doctor(folder / "site", gpus=gpu)
    shutil.rmtree(folder)
    return verdict


def kinds(verdict):
    return {finding.kind for finding in verdict.findings}


def test_every_form_passes_both_judges(row, tmp_path):
    fat = corpus.fetch(row["requirement"], row["platform"], row["python"])
    scratch = tmp_path / "installed"
    if ALREADY_SPLIT in row["what it exercises"]:
        # Its packs are in no wheel.
        assert kinds(examine(row, [fat], "gfx1100", scratch)) == {"missing-pack"}
        return
    if NO_CODE in row["what it exercises"]:
        verdict = examine(row, [fat], "gfx1100", scratch)
        assert kinds(verdict) == {"no-rocm"} and verdict.checked == ()
        return

    split = kpack.split(fat, tmp_path / "split", effort="fast")
    gpus = list(split.wheels[0].downloads)
    gpu = "gfx1100" if "gfx1100" in gpus else gpus[-1]
    whole = examine(row, [fat], gpu, scratch)
    assert whole.findings == () and whole.lookups > 0

    assert kpack.verify(tmp_path / "split", against=fat).findings == ()
    own = [output.path for output in split.wheels[0].outputs if gpu in output.gpus]
    verdict = examine(row, [*paths(split, "host"), *own], gpu, scratch)
    assert verdict.findings == () and verdict.lookups == whole.lookups

    thinned = kpack.thin(fat, tmp_path / "thin", gpus=gpu, effort="fast")
    assert kpack.verify(tmp_path / "thin", against=fat).findings == ()
    verdict = examine(row, paths(thinned), gpu, scratch)
    assert verdict.findings == () and verdict.lookups == whole.lookups
