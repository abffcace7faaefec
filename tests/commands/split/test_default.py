"""`--default`: what a plain install brings."""

import shutil
import subprocess
import sys

import pytest

import kpack
from kpack.commands.split import auto_backend
from tests.bundles import kernels
from tests.releases import LINUX_311, WINDOWS, release_of
from tests.support import LIBRARY, Environment, metadata, packs_in, paths, wheel_of

EVERY_GPU = {"gfx90a", "gfx1100", "gfx1201"}
FORCE = "ROCM_BOOTSTRAP_FORCE_GFX_ARCH"


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize(
    ("default", "gpus"),
    [
        ("none", set()),
        ("all", EVERY_GPU),
        ("MI250X, gfx110X", {"gfx90a", "gfx1100"}),
        ("auto", {"gfx1201"}),
    ],
)
def test_a_plain_install(tmp_path, out, monkeypatch, installer, default, gpus):
    monkeypatch.setenv(FORCE, "gfx1201")
    kpack.split(wheel_of(tmp_path, version="1.0+rocm7.14"), out, default=default, verify=True)
    files = Environment(tmp_path / "env", installer).install("demo", links=out).files()
    assert set(packs_in(files)) == gpus
    assert all(all(kernels(files, LIBRARY, gpu)) for gpu in gpus)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({FORCE: "gfx1100"}, ["gfx11"]),
        ({FORCE: "gfx1201,gfx90a"}, ["gfx9", "gfx12"]),
        ({FORCE: "gfx1103", "HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, ["gfx11"]),
        ({FORCE: "gfx1100,gfx1036"}, ["gfx9", "gfx11", "gfx12"]),
        ({"ROCM_BOOTSTRAP_DISABLE_DETECTION": "1"}, ["gfx9", "gfx11", "gfx12"]),
    ],
)
def test_the_backend_chooses_with_the_standard_library_alone(tmp_path, out, settings, expected):
    (sdist,) = paths(kpack.split(wheel_of(tmp_path), out, default="auto"), "auto")
    shutil.unpack_archive(sdist, tmp_path)
    source = tmp_path / "demo_device_auto-1.0"
    program = (
        f"import sys; sys.path[:0] = ['.']; import {auto_backend.__name__} as b; b.build_wheel('.')"
    )
    subprocess.run(
        [sys.executable, "-I", "-S", "-c", program], cwd=source, env=settings, check=True
    )
    built = source / "demo_device_auto-1.0-py3-none-any.whl"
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


def test_the_downloads_count_the_default(tmp_path):
    (wheel,) = kpack.split(wheel_of(tmp_path), default="gfx90a", dry_run=True).wheels
    host, gfx9, gfx11, _ = (output.size for output in wheel.outputs)
    assert (wheel.downloads["gfx90a"], wheel.downloads["gfx1100"]) == (
        host + gfx9,
        host + gfx9 + gfx11,
    )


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
