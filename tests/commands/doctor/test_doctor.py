"""`doctor`, on what uv has installed."""

import shutil

import pytest

import kpack
from fixtures.wheels import BIN, make_torch
from tests.bundles import bundle, library
from tests.support import Environment, wheel_of, with_amds_loader


@pytest.fixture
def torch(tmp_path):
    return Environment(tmp_path / "env").install(make_torch(tmp_path))


def kinds(environment, gpus):
    return {finding.kind for finding in kpack.doctor(environment.prefix, gpus=gpus).findings}


@pytest.fixture
def split(tmp_path, out):
    kpack.split(wheel_of(tmp_path), out)
    return Environment(tmp_path / "env").install("demo[device-gfx1100]", links=out)


def test_doctor_names_the_pip_line_for_a_missing_pack(split, cli):
    well = cli("doctor", "--env", split.prefix, "--gpus", "gfx1100")
    assert (well.status, well.out.splitlines()[-1]) == (
        0,
        f"ok: 1 package with GPU code, 2 kernel lookups, the files for gfx1100 in {split.prefix}."
        " Not checked: changes that RECORD was rewritten to match, unless"
        " kpack.json lists the file; files that hold no code for these GPUs",
    )
    ill = cli("doctor", "--env", split.prefix, "--gpus", "gfx90a")
    assert ill.status == 1 and 'pip install "demo[device-gfx90a]==1.0"' in ill.out
    assert (
        "HSA_OVERRIDE_GFX_VERSION=11.0.0"
        in cli("doctor", "--env", split.prefix, "--gpus", "gfx1103").out
    )


@pytest.mark.parametrize("offset", [0, 200, -5, None])
def test_doctor_finds_a_damaged_pack(each_loader, split, offset):
    (pack,) = split.site.glob("**/*kpack/*_gfx11*.kpack")
    content = bytearray(pack.read_bytes())
    pack.unlink()
    if offset is not None:
        content[offset] ^= 0xFF
        pack.write_bytes(content)
    assert ("missing-file" if offset is None else "damaged-pack") in kinds(split, "gfx1100")


@with_amds_loader
def test_doctor_checks_the_runtime_and_its_variables(tmp_path, split, monkeypatch):
    (tmp_path / "rocm/lib").mkdir(parents=True)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    shutil.copy(BIN / "libstub.so", tmp_path / "rocm/lib/libamdhip64.so.6")
    assert kinds(split, "gfx1100") == {"runtime"}
    shutil.copy(BIN / "runtime-with-loader.so", tmp_path / "rocm/lib/libamdhip64.so.6")
    assert kinds(split, "gfx1100") == set()
    monkeypatch.setenv("ROCM_KPACK_PATH", str(tmp_path / "nothing.kpack"))
    assert kinds(split, "gfx1100") == {"missing-pack"}
    monkeypatch.setenv("ROCM_KPACK_DISABLE", "1")
    assert "runtime" in kinds(split, "gfx1100")


def test_doctor_on_fat_and_thinned_packages(torch):
    assert kinds(torch, "gfx90a") == set()
    assert kinds(torch, "gfx803") == {"no-code"}
    kpack.thin_env(torch.prefix, gpus="gfx90a")
    assert kinds(torch, "gfx90a") == set()
    assert kinds(torch, "gfx1100") == {"other-gpu"}


def test_a_package_thinned_for_a_gpu_that_it_never_had(tmp_path):
    other = wheel_of(tmp_path, library(bundle(["gfx1030", "gfx90a"])), "other/lib.so", name="other")
    environment = Environment(tmp_path / "env").install(wheel_of(tmp_path), other)
    kpack.thin_env(environment.prefix, gpus="gfx90a,gfx1030")
    (finding,) = kpack.doctor(environment.prefix, gpus="gfx1030").findings
    assert (finding.kind, finding.place) == ("no-code", "demo")
    assert finding.message == "it has no code for gfx1030, and never had"
    findings = kpack.doctor(environment.prefix, gpus="gfx1100").findings
    assert any("for the fat wheel run: " in one.message for one in findings if one.place == "demo")
