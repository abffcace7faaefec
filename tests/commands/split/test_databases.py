"""Kernel databases move to the device wheels of the GPUs that read them."""

import pytest

import kpack
from fixtures.wheels import DATABASES, make_torch, make_wheel
from tests.bundles import bundle, files_of, kernels, library
from tests.support import (
    Environment,
    at_old_paths,
    brought,
    packs_in,
    paths,
    wheel_of,
)

GPUS = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1151", "gfx1201"]


def databases_in(files):
    return {path for path in DATABASES if f"torch/{path}" in at_old_paths(files)}


def needed_by(gpu):
    """No library in the wheel reads hipDNN's files, so those stay in the host."""
    return {p for p, users in DATABASES.items() if not users or gpu in users or "engines" in p}


@pytest.mark.parametrize("by", ["family", "sub-family", "target"])
def test_each_gpu_gets_its_databases_and_each_file_is_stored_once(tmp_path, out, by):
    fat = make_torch(tmp_path)
    result = kpack.split(fat, out, by=by, verify=True)
    before = files_of(fat)
    for gpu in GPUS:
        files, needed = at_old_paths(files_of(*brought(result, f"device-{gpu}"))), needed_by(gpu)
        assert needed == databases_in(files) if by == "target" else needed <= databases_in(files)
        assert all(files[f"torch/{path}"] == before[f"torch/{path}"] for path in needed)
    assert sum(len(databases_in(files_of(wheel))) for wheel in paths(result)) == len(DATABASES)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_installer_brings_what_a_gpu_needs_and_removes_it_again(tmp_path, out, installer):
    fat = make_torch(tmp_path)
    kpack.split(fat, out, by="target")
    environment = Environment(tmp_path / "env", installer).install(
        "torch[device-gfx1100]", links=out
    )
    files, before = environment.files(), files_of(fat)
    assert databases_in(files) == needed_by("gfx1100")
    assert packs_in(files).keys() - {"gfx11-generic"} == {"gfx1100"}
    for name in ("torch/lib/libtorch_hip.so", "torch/lib/libhiptensor.so"):
        assert kernels(files, name, "gfx1100") == kernels(before, name, "gfx1100") != [None, None]
    environment.uninstall_all()
    assert not environment.files()


def test_a_wheel_of_only_databases_splits(tmp_path, out):
    files = {
        "demo/aotriton.images/amd-gfx11xx/a": b"a",
        "demo-1.0.data/data/share/miopen/db/gfx942.kdb": b"b",
    }
    fat = make_wheel(tmp_path, files)
    result = kpack.split(fat, out, by="target", verify=True, databases=["aotriton", "miopen"])
    assert "demo/aotriton.images/amd-gfx11xx/a" in files_of(*brought(result, "device-gfx1171"))
    moved = "demo_device_gfx942-1.0.data/data/share/miopen/db/gfx942.kdb"
    assert moved in files_of(*brought(result, "device-gfx942"))
    assert files.items() <= files_of(*paths(kpack.merge(out, tmp_path / "merged"))).items()
    with pytest.raises(kpack.KpackError, match="already split"):
        kpack.split(paths(result, "host"), tmp_path / "again")


def test_an_unknown_database_is_in_the_same_report_as_a_bundle(tmp_path, out):
    files = {"demo/aotriton.images/amd-gfx1154/a": b"", "demo/rocblas/library/a_gfx999.co": b""}
    with pytest.raises(kpack.UnknownKeyError) as caught:
        kpack.split(wheel_of(tmp_path, library(bundle(["gfx1172"])), files=files), out)
    assert caught.value.keys == ("gfx1154", "gfx1172", "gfx999")


def test_a_file_where_a_pack_would_go_is_never_overwritten(tmp_path, out, each_loader):
    taken = packs_in(files_of(*paths(kpack.split(wheel_of(tmp_path), tmp_path / "first"))))
    with pytest.raises(kpack.KpackError, match=r"where .* would go"):
        kpack.split(wheel_of(tmp_path, files={min(taken.values()): b"mine"}), out)
