"""Machines with several GPUs."""

import pytest

import kpack
from tests.commands.doctor.installs import examine, found, kinds, unpack, warned
from tests.gpus.samples import pretend_machine
from tests.support import paths, wheel_of, with_amds_loader


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return lambda *gpus: pretend_machine(monkeypatch, tmp_path / "-".join(gpus), *gpus)


@with_amds_loader
def test_a_split_package_and_two_different_gpus(tmp_path, out, machine, monkeypatch):
    site = unpack(tmp_path / "env", *paths(kpack.split(wheel_of(tmp_path), out)))
    assert found(examine(site, "gfx90a,gfx1100"), "mixed-gpus")
    machine("gfx90a", "gfx1100")
    for gpus in ("auto", "gfx1100"):
        verdict = examine(site, gpus)
        warning = found(verdict, "mixed-gpus")
        assert "HIP_VISIBLE_DEVICES" in warning and "kpack merge" in warning
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert not found(examine(site, "auto"), "mixed-gpus")
    machine("gfx1100", "gfx1100")
    assert not found(examine(site, "auto"), "mixed-gpus")


def test_kpacks_loader_serves_two_different_gpus(tmp_path, out, machine):
    site = unpack(tmp_path / "env", *paths(kpack.split(wheel_of(tmp_path), out)))
    machine("gfx90a", "gfx1100")
    verdict = examine(site, "auto")
    assert (verdict.findings, verdict.notices, verdict.lookups) == ((), (), 10)


@with_amds_loader
def test_two_gpus_that_share_generic_code_or_a_fat_package(tmp_path, out, machine):
    machine("gfx1100", "gfx1151")
    site = unpack(tmp_path / "env", *paths(kpack.split(wheel_of(tmp_path, "generic.so"), out)))
    assert not found(examine(site, "auto"), "mixed-gpus")
    machine("gfx90a", "gfx1100")
    assert examine(unpack(tmp_path / "fat", wheel_of(tmp_path)), "auto").notices == ()


def test_a_dropped_gpu_listed_first(tmp_path, out, machine):
    site = unpack(tmp_path / "env", *paths(kpack.thin(wheel_of(tmp_path), out, gpus="gfx1100")))
    machine("gfx90a", "gfx1100")
    for gpus in ("auto", "gfx1100"):
        verdict = examine(site, gpus)
        assert found(verdict, "gpu-order").endswith("hide gfx90a with HIP_VISIBLE_DEVICES")
    machine("gfx1100", "gfx90a")
    verdict = examine(site, "auto")
    assert verdict.ok and not any(notice.serious for notice in verdict.notices)
    assert "thinned for gfx1100, not gfx90a" in warned(verdict, "unserved-gpu")
    assert kinds(examine(site, "gfx1100,gfx90a")) == {"other-gpu"}
    machine("gfx90a")
    assert kinds(examine(site, "auto")) == {"other-gpu"}


@pytest.mark.parametrize("variable", ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"])
@with_amds_loader
def test_a_hidden_gpu_is_left_out(tmp_path, out, machine, monkeypatch, variable):
    result = kpack.split(wheel_of(tmp_path), out)
    site = unpack(tmp_path / "env", *paths(result, "host"), *out.glob("*gfx11*"))
    machine("gfx90a", "gfx1100")
    assert kinds(examine(site, "auto")) == {"missing-pack", "mixed-gpus"}
    monkeypatch.setenv(variable, "1")
    verdict = examine(site, "auto")
    assert verdict.ok and "gfx90a, hidden from the runtime" in verdict.unchecked
    assert kinds(examine(site, "gfx90a")) == {"missing-pack"}
    monkeypatch.setenv(variable, "")
    with pytest.raises(kpack.KpackError, match="lists none of this machine's GPUs"):
        examine(site, "auto")


def test_a_container_with_the_render_node_of_one_gpu(tmp_path, out, monkeypatch):
    site = unpack(tmp_path / "env", *paths(kpack.split(wheel_of(tmp_path), out), "host"))
    gfx90a, gfx1100 = (
        {"gfx_target_version": version, "drm_render_minor": minor}
        for version, minor in ((90010, 128), (110000, 129))
    )
    pretend_machine(monkeypatch, tmp_path / "root/sys", gfx90a, gfx1100)
    (tmp_path / "root/dev/dri").mkdir(parents=True)
    (tmp_path / "root/dev/dri/renderD129").touch()
    verdict = examine(site, "auto")
    (finding,) = verdict.findings
    assert finding.message.endswith('"demo[device-gfx1100]==1.0"')
    assert (verdict.system.gpus, verdict.system.hidden_gpus) == (("gfx1100",), ("gfx90a",))
