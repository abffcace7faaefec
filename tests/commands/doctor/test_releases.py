"""Releases of several hosts, with shared device wheels, exclusions or a default."""

import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from tests.commands.doctor.installs import examine, follow_advice, kinds, unpack
from tests.support import Environment, paths, wheel_of

FORCE = "ROCM_BOOTSTRAP_FORCE_GFX_ARCH"


def two_pythons(tmp_path, first="plain.so", second="mixed-targets.so"):
    return [
        wheel_of(tmp_path, first, tag="cp311-cp311-linux_x86_64"),
        wheel_of(tmp_path, second, tag="cp312-cp312-linux_x86_64"),
    ]


def outputs_of(wheel, *roles):
    return [output.path for output in wheel.outputs if output.role in roles]


@pytest.mark.parametrize("share", [False, True])
def test_each_host_of_a_release_whose_gpus_differ(tmp_path, out, share):
    result = kpack.split(two_pythons(tmp_path), out, share=share)
    has_code = [{"gfx90a", "gfx1100", "gfx1201"}, {"gfx90a", "gfx1030", "gfx1100"}]
    for number, wheel in enumerate(result.wheels):
        alone = unpack(tmp_path / f"alone{number}", *outputs_of(wheel, "host"))
        whole = unpack(tmp_path / f"whole{number}", *outputs_of(wheel, "host", "device"))
        for gpu in ("gfx90a", "gfx1030", "gfx1100", "gfx1201"):
            is_built = gpu in has_code[number]
            assert kinds(examine(alone, gpu)) == {"missing-pack" if is_built else "no-code"}
            assert kinds(examine(whole, gpu)) == (set() if is_built else {"no-code"})


def test_another_pythons_device_wheel(tmp_path, out):
    first, second = kpack.split(two_pythons(tmp_path), out).wheels
    site = unpack(tmp_path / "env", *outputs_of(first, "host"), *outputs_of(second, "device"))
    assert kinds(examine(site)) == {"other-build"}


def test_a_host_with_no_device_wheel_of_its_own(tmp_path, out):
    result = kpack.split(two_pythons(tmp_path, second="libstub.so"), out, default="all")
    verdict = examine(unpack(tmp_path / "env", result.wheels[1].outputs[0].path))
    assert verdict.ok and verdict.lookups == 0


def test_excluded_files_are_checked_in_the_host(tmp_path, out):
    database = "demo/kept/rocblas/library/TensileLibrary_lazy_gfx1100.dat"
    files = {"demo/kept/lib.so": binary("mixed-targets.so"), database: b"index"}
    result = kpack.split(wheel_of(tmp_path, files=files), out, exclude=["demo/kept/*"])
    site = unpack(tmp_path / "env", *paths(result))
    assert examine(site).ok and examine(site).lookups == 4
    assert kinds(examine(site, "gfx1030")) == {"missing-database"}
    (site / database).unlink()
    assert kinds(examine(site)) == {"missing-file"}


def test_an_auto_choice_that_was_made_for_another_gpu(tmp_path, out, monkeypatch):
    kpack.split(wheel_of(tmp_path), out, default="auto")
    monkeypatch.setenv(FORCE, "gfx90a")
    environment = Environment(tmp_path / "env").install("demo", links=out)
    verdict = examine(environment.site, "auto")
    assert verdict.ok and verdict.checked == ("demo",)
    monkeypatch.setenv(FORCE, "gfx1100")
    (finding,) = examine(environment.site, "auto").findings
    assert finding.kind == "missing-pack"
    assert "demo-device chose for gfx90a: pip and uv cache" in finding.message
    assert 'run: uv pip install "demo[device-gfx1100]==1.0" --python' in finding.message
    follow_advice(environment, finding.message, out)
    assert examine(environment.site, "auto").ok


def test_a_fat_package_that_is_named_for_a_gpu(tmp_path):
    base = make_wheel(tmp_path, {"base/__init__.py": b""}, name="base")
    fat = wheel_of(tmp_path, name="demo_gfx1100", headers="Requires-Dist: base==1.0\n")
    verdict = examine(unpack(tmp_path / "env", base, fat))
    assert verdict.ok and verdict.checked == ("demo_gfx1100",) and verdict.lookups == 2
