"""Device wheels that are missing, or left from another release. Each advice is tried out."""

import pytest

import kpack
from tests.commands.doctor.installs import examine, follow_advice, kinds, unpack, warned
from tests.support import Environment, paths, wheel_of

DATABASE = "demo/rocblas/library/TensileLibrary_lazy_gfx1100.dat"
DROPPED = "demo/rocblas/library/Kernels.so-000-gfx1100.hsaco"


def release(tmp_path, version, by="family", files=(), content="plain.so", out="out"):
    files = {DATABASE: version.encode(), **dict(files)}
    fat = wheel_of(tmp_path / f"fat-{out}", content, files=files, version=version)
    return kpack.split(fat, tmp_path / out, by=by, default="none", databases="rocblas")


def mended_by(environment, message, links):
    follow_advice(environment, message, links)
    verdict = examine(environment.site)
    return verdict.ok and not warned(verdict, "leftover-wheel")


@pytest.fixture
def old(tmp_path, out):
    release(tmp_path, "1.0")
    return Environment(tmp_path / "env").install("demo[device-gfx1100]", links=out)


@pytest.mark.parametrize(("installer", "by"), [("pip", "target"), ("uv", "family")])
def test_an_upgrade_without_the_extra(tmp_path, out, installer, by):
    release(tmp_path, "1.0")
    environment = Environment(tmp_path / "env", installer)
    environment.install("demo[device-gfx1100]", links=out)
    release(tmp_path, "2.0", by)
    environment.install("-U", "demo", links=out)
    (finding,) = examine(environment.site).findings
    assert (finding.kind, finding.place) == ("other-build", "demo-device-gfx11 1.0")
    assert "an upgrade without the extra" in finding.message
    assert mended_by(environment, finding.message, out)


@pytest.mark.parametrize("by", ["family", "target"])
def test_another_build_of_the_same_version(tmp_path, old, by):
    result = release(tmp_path, "1.0", by, content="mixed-targets.so", out="new")
    old.install("--reinstall", *paths(result, "host"))
    (finding,) = examine(old.site).findings
    assert finding.kind == "other-build" and "another build" in finding.message
    assert mended_by(old, finding.message, tmp_path / "new")


@pytest.fixture
def divided(tmp_path, out):
    """Without `previous`, a later release that joins the family knows nothing of these wheels."""
    release(tmp_path, "1.0", "target")
    return Environment(tmp_path / "env").install("demo[device-gfx1100]", links=out)


def test_a_regrouped_upgrade_warns_of_the_old_wheel(tmp_path, out, divided):
    release(tmp_path, "2.0")
    verdict = examine(divided.install("-U", "demo[device-gfx1100]", links=out).site)
    warning = warned(verdict, "leftover-wheel")
    assert verdict.ok and "would delete files" in warning
    assert mended_by(divided, warning, out)


def test_uninstalling_the_old_wheel_loses_the_new_database(tmp_path, out, divided):
    release(tmp_path, "2.0")
    divided.install("-U", "demo[device-gfx1100]", links=out).uninstall("demo-device-gfx1100")
    (finding,) = examine(divided.site).findings
    assert finding.kind == "missing-file" and finding.message.startswith(DATABASE)
    assert mended_by(divided, finding.message, out)


@pytest.mark.parametrize("name", [DATABASE, DROPPED])
def test_a_database_file_of_the_old_release(tmp_path, out, name):
    release(tmp_path, "1.0", "target", files={name: b"old"})
    environment = Environment(tmp_path / "env").install("demo[device-gfx1100]", links=out)
    release(tmp_path, "2.0")
    environment.install("-U", "demo[device-gfx1100]", links=out)
    (environment.site / name).unlink()
    (environment.site / name).write_bytes(b"old")
    (finding,) = examine(environment.site).findings
    assert finding.kind == "stale-file" and finding.message.startswith(name)
    assert mended_by(environment, finding.message, out)


def test_another_gpus_stale_wheel_is_only_a_warning(tmp_path, out):
    release(tmp_path, "1.0")
    release(tmp_path, "2.0")
    wheels = [*out.glob("*gfx9-1.0*"), *out.glob("demo-2.0*"), *out.glob("*gfx11-2.0*")]
    site = unpack(tmp_path / "env", *wheels)
    verdict = examine(site)
    assert verdict.ok
    assert warned(verdict, "leftover-wheel").endswith("run: pip uninstall -y demo-device-gfx9")
    assert kinds(examine(site, "gfx90a")) == {"other-build"}
    next(site.glob("demo_device_gfx9*/RECORD")).write_text("damaged")
    assert kinds(examine(site)) == {"unreadable"}


def test_a_device_wheel_without_its_host(tmp_path):
    verdict = examine(unpack(tmp_path / "env", *paths(release(tmp_path, "1.0"), "device")))
    assert kinds(verdict) == {"no-rocm"} and warned(verdict, "unused-wheel")
