"""Where a wheel's download goes, and the estimate of what `split` and `thin` would leave."""

import random
import zipfile

import pytest

import kpack
from fixtures.wheels import BIN, binary, make_torch, make_wheel
from tests.bundles import bundle, library
from tests.support import paths, wheel_of

DATABASE = "demo/rocblas/library/a_gfx90a.co"


def noise(size, seed):
    """Bytes that do not compress."""
    return random.Random(seed).randbytes(size)


def total(download):
    by_key = sum(download.code.values()) + sum(download.databases.values())
    return download.host_code + by_key + download.other_code + download.rest


def lopsided(folder, form=None, **options):
    """Both GPUs have as much code, but gfx90a's takes a fifth as much of the download."""
    code = {"gfx90a": noise(20_000, 1) + bytes(80_000), "gfx1100": noise(100_000, 2)}
    files = {DATABASE: noise(50_000, 3) + bytes(50_000), "demo/data.bin": noise(70_000, 4)}
    return wheel_of(folder, library(bundle(code, form)) + noise(40_000, 5), files=files, **options)


def test_the_parts_are_compressed_sizes(tmp_path):
    fat = lopsided(tmp_path)
    download = kpack.inspect(fat).download
    assert total(download) == fat.stat().st_size
    assert download.code == pytest.approx({"gfx90a": 20_000, "gfx1100": 100_000}, abs=3000)
    assert download.databases == pytest.approx({"gfx90a": 50_000}, abs=1000)
    assert download.host_code == pytest.approx(42_000, abs=4000)
    assert download.rest == pytest.approx(71_000, abs=1000)


def test_the_parts_add_up_for_every_kind_of_wheel(tmp_path, out):
    every_binary = {f"demo/{p.name}": p.read_bytes() for p in BIN.iterdir() if p.is_file()}
    del every_binary["demo/canvas.so"]  # its bundles are yet to be filled in
    fat = make_torch(tmp_path)
    wheels = [
        fat,
        make_wheel(tmp_path, every_binary),
        make_wheel(tmp_path, {}, name="empty"),
        lopsided(tmp_path / "stored", method=zipfile.ZIP_STORED),
        *paths(kpack.split(fat, out)),
    ]
    for wheel in wheels:
        download = kpack.inspect(wheel).download
        assert total(download) == wheel.stat().st_size
        assert min(download.host_code, download.other_code, *download.code.values()) >= 0
        assert download.rest > 0


@pytest.mark.parametrize(
    ("form", "method", "tolerance"),
    [
        (None, zipfile.ZIP_DEFLATED, 0.04),
        # Which GPU takes how much of a compressed bundle, or of a stored file, is only guessed.
        ((3, 1), zipfile.ZIP_DEFLATED, 0.25),
        (None, zipfile.ZIP_STORED, 0.25),
    ],
)
def test_the_estimates_are_near_the_real_sizes(tmp_path, out, form, method, tolerance):
    fat = lopsided(tmp_path, form, method=method)
    estimates = kpack.inspect(fat).estimates
    real = kpack.split(fat, out, by="target").wheels[0].downloads
    assert [estimate.gpu for estimate in estimates] == ["gfx90a", "gfx1100"]
    for estimate in estimates:
        (thin,) = paths(kpack.thin(fat, out / estimate.gpu, gpus=estimate.gpu))
        assert estimate.split == pytest.approx(real[estimate.gpu], rel=tolerance)
        assert estimate.thin == pytest.approx(thin.stat().st_size, rel=tolerance)


def test_generic_code_and_a_groups_files_count_for_each_member(tmp_path):
    code = {"gfx11-generic": noise(60_000, 1), "gfx90a": noise(20_000, 2)}
    files = {"demo/aotriton.images/amd-gfx11xx/a.aks2": noise(30_000, 3)}
    fat = wheel_of(tmp_path, library(bundle(code)), files=files)
    saved = {one.gpu: fat.stat().st_size - one.thin for one in kpack.inspect(fat).estimates}
    assert saved["gfx90a"] == pytest.approx(90_000, abs=3000)
    assert saved["gfx1100"] == saved["gfx1151"] == pytest.approx(20_000, abs=3000)


def test_a_tuning_file_alone_gives_a_gpu_no_row(tmp_path):
    files = {"demo/share/miopen/db/gfx906_60.db.txt": b"tuning"}
    fat = wheel_of(tmp_path, library(bundle(["gfx90a"])), files=files)
    assert [estimate.gpu for estimate in kpack.inspect(fat).estimates] == ["gfx90a"]


def test_a_bundle_with_spirv_stays_whole_in_a_split(tmp_path):
    code = {"gfx90a": noise(30_000, 1), "gfx1100": noise(30_000, 2), "amdgcnspirv": b"spirv"}
    fat = wheel_of(tmp_path, library(bundle(code)))
    estimate = kpack.inspect(fat).estimates[0]
    assert estimate.split >= fat.stat().st_size
    assert estimate.thin == pytest.approx(fat.stat().st_size - 30_000, abs=3000)


def test_there_is_no_estimate_where_nothing_would_be_split(tmp_path, out):
    wheels = [
        wheel_of(tmp_path / "none", "libstub.so"),
        wheel_of(tmp_path / "obstacle", "no-wrappers.so"),
        wheel_of(tmp_path / "unknown", library(bundle(["gfx90a", "gfx1999"]))),
        *paths(kpack.split(wheel_of(tmp_path), out)),
    ]
    for wheel in wheels:
        found = kpack.inspect(wheel)
        assert found.download and found.estimates == ()


def test_only_a_wheel_that_can_be_downloaded_has_a_download(tmp_path):
    for path in (wheel_of(tmp_path, method=zipfile.ZIP_LZMA), tmp_path, BIN / "plain.so"):
        found = kpack.inspect(path)
        assert found.code and (found.download, found.estimates) == (None, ())


def test_the_report_labels_the_estimate(tmp_path, cli):
    done = cli("inspect", wheel_of(tmp_path, binary("links-hip6.so")))
    assert "Where the download goes" in done.out
    assert "Estimated download for each GPU" in done.out
    assert done.err == ""
