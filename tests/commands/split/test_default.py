"""`--default`: what a plain install brings."""

import shutil
import subprocess
import sys

import pytest

import kpack
from fixtures.wheels import make_wheel
from kpack.release import auto_backend
from tests.bundles import bundle, kernels, library
from tests.releases import LINUX_311, WINDOWS, release_of
from tests.support import LIBRARY, Environment, brought, metadata, paths, wheel_of

EVERY_GPU = {"gfx90a", "gfx1100", "gfx1201"}
FORCE = "ROCM_BOOTSTRAP_FORCE_GFX_ARCH"


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize(
    ("default", "gpus"),
    [
        ("none", set()),
        (None, EVERY_GPU),
        ("MI250X, gfx110X", {"gfx90a", "gfx1100"}),
        ("auto", {"gfx1201"}),
    ],
)
def test_a_plain_install(tmp_path, out, monkeypatch, installer, default, gpus):
    monkeypatch.setenv(FORCE, "gfx1201")
    options = {"default": default} if default else {}
    kpack.split(wheel_of(tmp_path, version="1.0+rocm7.14"), out, verify=True, **options)
    assert served(Environment(tmp_path / "env", installer).install("demo", links=out)) == gpus
    assert bool(list(out.glob("demo_device-*"))) == (default != "none")


def served(environment):
    files = environment.files()
    return {gpu for gpu in EVERY_GPU if all(kernels(files, LIBRARY, gpu))}


@pytest.mark.parametrize("default", ["all", "auto", "gfx90a", "none"])
def test_an_extra_narrows_any_default(tmp_path, out, monkeypatch, default):
    monkeypatch.setenv(FORCE, "gfx1201")
    kpack.split(wheel_of(tmp_path), out, default=default)
    environment = Environment(tmp_path / "env").install("demo[device-gfx1100]", links=out)
    assert served(environment) == {"gfx1100"}
    verdict = kpack.doctor(environment.prefix, gpus="gfx1100")
    assert verdict.findings == () and verdict.checked == ("demo",)


def test_the_fat_release_and_a_dependent_upgrade_to_every_kernel(tmp_path, out):
    environment = Environment(tmp_path / "env").install(wheel_of(tmp_path, version="0.9"))
    kpack.split(wheel_of(tmp_path), out)
    make_wheel(out, {"app.py": b""}, name="app", headers="Requires-Dist: demo\n")
    assert served(environment.install("-U", "demo", links=out)) == EVERY_GPU
    assert (environment.site / "demo-1.0.dist-info").is_dir()
    assert served(Environment(tmp_path / "other").install("app", links=out)) == EVERY_GPU


def test_each_spelling_of_a_group_is_an_extra(tmp_path, out):
    gpus = ["gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"]
    result = kpack.split(wheel_of(tmp_path, library(bundle(gpus))), out, by="target", verify=True)
    spellings = {
        "gfx942": "gfx94x gfx9-4 gfx94x-dcgpu",
        "gfx950": "gfx95x gfx950-dcgpu",
        "gfx1030": "gfx103x gfx10-3 gfx103x-dgpu",
        "gfx1100": "gfx110x gfx11-0 gfx11xx gfx110x-all",
        "gfx1201": "gfx120x gfx12-0 gfx120x-all",
    }
    for gpu, names in spellings.items():
        for name in names.split():
            _, device = brought(result, f"device-{name}")
            assert device.name.startswith(f"demo_device_{gpu}-"), name
    environment = Environment(tmp_path / "env").install("demo[device-gfx120X]", links=out)
    assert served(environment) == {"gfx1201"}


@pytest.mark.parametrize(
    ("version", "build"), [("2.0rc1", ""), ("1!2.0.post1", ""), ("2.0.dev3+a.1", "7b")]
)
def test_any_kind_of_version(tmp_path, out, version, build):
    kpack.split(wheel_of(tmp_path, version=version, build=build), out, verify=True)
    for name, gpus in [("demo", EVERY_GPU), ("demo[device-gfx90a]", {"gfx90a"})]:
        environment = Environment(tmp_path / f"env{len(gpus)}")
        assert served(environment.install(f"{name}=={version}", links=out)) == gpus


@pytest.mark.parametrize(
    ("prefix", "switch"), [("amd_demo-device", "amd-demo-device"), ("demo", "demo-device")]
)
def test_the_switch_never_takes_a_bare_prefix_for_its_name(tmp_path, prefix, switch):
    result = kpack.split(wheel_of(tmp_path), prefix=prefix, dry_run=True, verify=True)
    assert [project.name for project in result.releases[0].projects][-2:] == [switch, "demo"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({FORCE: "gfx1100"}, ["gfx11"]),
        ({FORCE: "gfx1201,gfx90a"}, ["gfx9", "gfx12"]),
        ({FORCE: "gfx1103", "HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, ["gfx11"]),
        ({FORCE: "gfx1036,gfx1100"}, ["gfx11"]),
        ({FORCE: "gfx1036"}, ["gfx9", "gfx11", "gfx12"]),
        ({"ROCM_BOOTSTRAP_DISABLE_DETECTION": "1"}, ["gfx9", "gfx11", "gfx12"]),
    ],
)
def test_the_backend_chooses_with_the_standard_library_alone(tmp_path, out, settings, expected):
    (sdist,) = paths(kpack.split(wheel_of(tmp_path), out, default="auto"), "auto")
    shutil.unpack_archive(sdist, tmp_path)
    source = tmp_path / "demo_device-1.0.0.4.3"
    program = (
        f"import sys; sys.path[:0] = ['.']; import {auto_backend.__name__} as b; b.build_wheel('.')"
    )
    subprocess.run(
        [sys.executable, "-I", "-S", "-c", program], cwd=source, env=settings, check=True
    )
    built = source / "demo_device-1.0.0.4.3-py3-none-any.whl"
    assert metadata(built).get_all("Requires-Dist") == [f"demo-device-{k}==1.0" for k in expected]
    assert kpack.inspect(built).size


@pytest.mark.parametrize("default", ["all", "auto", "gfx1100"])
def test_variants_verify_and_merge_know_the_default(tmp_path, out, default):
    fat = release_of(tmp_path, {LINUX_311: ["gfx90a", "gfx1100"], WINDOWS: ["gfx1100"]})
    options = {"variant_label": "amd", "device_requires": "sdk-@GFXARCH@", "verify": True}
    result = kpack.split(fat, out, default=default, **options)

    def plain_lines(wheel):
        lines = metadata(wheel).get_all("Requires-Dist")
        return [line for line in lines if "extra ==" not in line and "variant_prop" not in line]

    assert plain_lines(paths(result, "host")[0]) and not plain_lines(paths(result, "variant")[0])
    merged = kpack.merge(sorted(out.iterdir()), tmp_path / "merged")
    assert [path.name for path in paths(merged)] == [path.name for path in fat]
    assert not plain_lines(paths(merged)[0])
    assert "demo-device" not in metadata(paths(merged)[0]).as_string()
    assert kpack.verify(tmp_path / "merged", against=fat).ok


def test_the_downloads_of_a_plain_install_and_of_each_extra(tmp_path):
    (wheel,) = kpack.split(wheel_of(tmp_path), default="gfx90a", dry_run=True).wheels
    host, gfx9, gfx11, gfx12, lowest, _, only_gfx11, _, default = (o.size for o in wheel.outputs)
    assert wheel.installs["demo"] == wheel.installs["demo[device-gfx9]"] == host + default + gfx9
    assert wheel.installs["demo[device-all]"] == host + lowest + gfx9 + gfx11 + gfx12
    assert wheel.installs["demo[device-gfx11]"] == host + only_gfx11 + gfx11
    assert wheel.downloads["gfx1100"] == host + only_gfx11 + gfx11


def test_mistyped_options_are_refused_before_the_scan(tmp_path, out, monkeypatch):
    monkeypatch.setattr("kpack.splitting.inputs.scan_wheel", None)
    with pytest.raises(kpack.KpackError, match="gfx90a cannot be the default: --gpus"):
        kpack.split(wheel_of(tmp_path), out, default="gfx90a", gpus="gfx11")
    with pytest.raises(kpack.KpackError, match="matches no member"):
        kpack.split(wheel_of(tmp_path), out, exclude="libdmeo.so")
    with pytest.raises(kpack.KpackError, match="no folder 'dmeo' to be the overlay root"):
        kpack.split(wheel_of(tmp_path), out, overlay_root="dmeo")


@pytest.mark.parametrize(
    ("default", "message"),
    [
        ("gfx942", "gfx942 cannot be the default"),
        ("auto,gfx90a", "'auto' cannot be part"),
        ("", "empty"),
    ],
)
def test_a_default_that_cannot_be_met_is_refused(tmp_path, out, default, message):
    with pytest.raises(kpack.KpackError, match=message):
        kpack.split(wheel_of(tmp_path), out, default=default)
    assert not out.exists()
