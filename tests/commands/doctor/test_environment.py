"""`doctor` judges an environment as a whole, and each command that it gives works there."""

import json
import random
import sys
from pathlib import Path

import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from kpack.gpus import kfd
from tests.bundles import bundle, files_of, library
from tests.commands.doctor.installs import (
    FORMS,
    examine,
    follow_advice,
    found,
    kinds,
    mend_record,
    unpack,
    warned,
    wheels_for,
)
from tests.commands.thin.support import installed
from tests.commands.thin.test_overrides import wheel
from tests.gpus.samples import pretend_machine
from tests.loaders.test_joining import Install
from tests.support import LIBRARY, Environment, paths, runs_fixtures, wheel_of

HSA = "demo/libhsa-runtime64.so"


def test_the_projects_environment_is_judged_and_named(tmp_path, cli, monkeypatch):
    unpack(tmp_path / ".venv", wheel_of(tmp_path))
    unpack(tmp_path / "kpacks", make_wheel(tmp_path, {}, name="kpack"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "kpacks"))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.chdir(tmp_path)
    done = cli("doctor", "--gpus", "RX 7900 XT")
    assert done.status == 0 and f"for gfx1100 in {tmp_path / '.venv'}." in done.out
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    done = cli("doctor", "--gpus", "gfx1100")
    assert done.status == 1 and f"no-rocm: {sys.prefix}: it has no ROCm code" in done.out


@pytest.mark.parametrize(
    ("name", "requires", "is_ok"),
    [("bitsandbytes", "torch", False), ("rocm_sdk_libraries", "", False), ("jax_rocm", "", True)],
)
def test_torch_was_replaced_by_another_build(tmp_path, name, requires, is_ok):
    torch = make_wheel(tmp_path, {"torch/libtorch_cuda.so": binary("libstub.so")}, name="torch")
    site = unpack(tmp_path / "env", torch)
    assert "a build for CUDA or the CPU" in found(examine(site), "no-rocm")
    unpack(tmp_path / "env", wheel_of(tmp_path, name=name, headers=f"Requires-Dist: {requires}\n"))
    assert kinds(examine(site)) == (set() if is_ok else {"no-rocm"})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_wsl", [True, False])
def test_the_wheels_hsa_runtime_is_deleted(tmp_path, out, monkeypatch, form, is_wsl):
    fat = wheel_of(tmp_path, files={HSA: binary("libstub.so")})
    site = unpack(tmp_path / "env", *wheels_for(fat, form, "gfx1100", out))
    (site / HSA).unlink()
    if is_wsl:
        monkeypatch.setattr("kpack.gpus.detection.SYSFS", tmp_path / "no-driver")
    verdict = examine(site)
    assert kinds(verdict) == (set() if is_wsl else {"missing-file"})
    assert (HSA in warned(verdict, "system-runtime") and verdict.lookups == 2) == is_wsl


@pytest.mark.parametrize("is_split", [False, True])
def test_one_override_serves_two_packages(tmp_path, out, monkeypatch, is_split):
    wheels = [
        wheel(tmp_path, "a", ["gfx1100", "gfx1102"]),
        wheel(tmp_path, "b", ["gfx1101", "gfx1102"]),
    ]
    site = unpack(tmp_path / "env", *(paths(kpack.split(wheels, out)) if is_split else wheels))
    verdict = examine(site, "780M")
    assert [text.count("HSA_OVERRIDE") for text in map(str, verdict.findings)] == [0, 0, 1]
    assert "set HSA_OVERRIDE_GFX_VERSION=11.0.2" in found(verdict, "set-override")
    monkeypatch.setenv(kfd.OVERRIDE, "11.0.0")
    assert "set HSA_OVERRIDE_GFX_VERSION=11.0.2" in found(examine(site, "780M"), "set-override")
    monkeypatch.setenv(kfd.OVERRIDE, "11.0.2")
    assert examine(site, "780M").ok


def test_no_override_serves_two_packages(tmp_path):
    site = unpack(
        tmp_path / "env", wheel(tmp_path, "a", ["gfx1100"]), wheel(tmp_path, "b", ["gfx1101"])
    )
    verdict = examine(site, "gfx1101")
    assert kinds(verdict) == {"no-code", "override-conflict"}
    assert "it lacks a/lib0.so; with 11.0.0, b/lib0.so" in found(verdict, "override-conflict")


def test_a_library_for_each_gpu_is_no_conflict(tmp_path):
    site = unpack(tmp_path / "env", wheel(tmp_path, "a", ["gfx1100"], ["gfx1101"]))
    assert examine(site, "gfx1101").ok


def test_one_librarys_generic_code_is_not_ok(tmp_path):
    site = unpack(tmp_path / "env", wheel(tmp_path, "a", ["gfx10-3-generic"], ["gfx1030"]))
    assert "=10.3.0" in found(examine(site, "RX 6700 XT"), "set-override")


def test_an_override_that_is_in_the_way(tmp_path, monkeypatch):
    pretend_machine(monkeypatch, tmp_path / "sys", "gfx1151")
    monkeypatch.setenv(kfd.OVERRIDE, "11.0.0")
    site = unpack(tmp_path / "env", wheel(tmp_path, "a", ["gfx1151"]))
    assert "unset HSA_OVERRIDE_GFX_VERSION" in found(examine(site, "auto"), "set-override")


def test_no_override_is_advised_for_code_that_the_gpu_cannot_run(tmp_path):
    site = unpack(tmp_path / "env", wheel(tmp_path, "a", ["gfx906", "gfx1012"]))
    assert kinds(examine(site, "gfx90c,gfx1010")) == {"no-code"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", ["gfx942", "gfx942:xnack-"])
def test_an_id_that_the_runtime_does_not_read(tmp_path, out, form, target):
    new_id = f"hipv4-amdgpu9.42-amd-amdhsa--{target}"
    targets = {new_id: b"a", "gfx90a": b"b", "gfx908": b"c" * 9000}
    fat = wheel_of(tmp_path, library(bundle(targets)))
    site = unpack(tmp_path / "env", *wheels_for(fat, form, "gfx942", out))
    assert "amdgpu9.42-amd-amdhsa" in found(examine(site, "gfx942"), "unreadable-id")
    assert not found(examine(site, "gfx90a"), "unreadable-id")


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("way", ["wheel", "labelled wheel", "in place"])
def test_the_way_back_to_the_fat_wheel(tmp_path, out, installer, way):
    # The record of the way back has to fit into what thinning saves, however long the path is.
    tuning = {"demo/share/miopen/db/gfx110060.db.txt": random.Random(0).randbytes(5000)}
    files = {LIBRARY: binary("plain.so"), **tuning}
    fat = make_wheel(tmp_path / "my wheels", files, version="1.0+rocm7.1")
    environment = Environment(tmp_path / "env", installer)
    if way == "in place":
        kpack.thin_env(environment.install(fat).prefix, gpus="gfx90a")
    else:
        thinned = kpack.thin(fat, out, gpus="gfx90a", local_version=way != "wheel")
        environment.install(*paths(thinned))
    (finding,) = examine(environment.site).findings
    assert finding.kind == "other-gpu" and "cache clean" not in finding.message
    fat.rename(tmp_path / "away")
    assert f"install it again from {fat}" in found(examine(environment.site), "other-gpu")
    (tmp_path / "away").rename(fat)
    follow_advice(environment, finding.message, tmp_path)
    assert (environment.site / LIBRARY).read_bytes() == files_of(fat)[LIBRARY]
    assert examine(environment.site).ok


def test_the_way_back_names_the_index_and_the_fat_wheels_version(tmp_path, out):
    fat = wheel_of(tmp_path, version="1.0+rocm7.1")
    site = unpack(tmp_path / "env", *paths(kpack.thin(fat, out, gpus="gfx90a", local_version=True)))
    (path,) = site.glob("*/kpack.json")
    origin = {"index_url": "https://a.example/whl", "fat_wheel": f"https://a.example/{fat.name}"}
    path.write_text(json.dumps(json.loads(path.read_text()) | origin).replace("%2B", "+"))
    mend_record(site, path.relative_to(site).as_posix())
    assert found(examine(site), "other-gpu").endswith('"https://a.example/whl" "demo==1.0+rocm7.1"')


@pytest.mark.parametrize("tool", ["uv-pixi", "conda", "--target"])
def test_advice_in_words_where_pips_command_would_not_do(tmp_path, out, tool):
    (host,) = paths(kpack.split(wheel_of(tmp_path), out), "host")
    site = (
        installed(tmp_path / "env", host) if tool == "--target" else unpack(tmp_path / "env", host)
    )
    (site / "demo-1.0.dist-info/INSTALLER").write_text("pip" if tool == "--target" else tool)
    (finding,) = kpack.doctor(tmp_path / "env", gpus="gfx1100").findings
    assert 'install "demo[device-gfx1100]==1.0"' in finding.message
    assert tool.removeprefix("uv-") in finding.message and "run:" not in finding.message


@runs_fixtures
def test_changed_code_in_the_loaders_cache(tmp_path, monkeypatch):
    install = Install(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(install.cache.parent))
    file = Path(install.open())
    assert kpack.doctor(tmp_path / "site", gpus="gfx1100").ok
    code = install.code["gfx1100"][1000:1016]
    file.write_bytes(file.read_bytes().replace(code, code[::-1]))
    (finding,) = kpack.doctor(tmp_path / "site", gpus="gfx1100").findings
    assert (finding.kind, finding.place) == ("damaged-join", str(file))
