"""After an upgrade, a host gets its own code or a HIP error, and never an old kernel."""

import pytest

from checks.pretend_gpu import launch
from checks.runtime.support import INSTALLERS, install, loaded, rebuilt, write
from fixtures.wheels import binary
from tests.support import LIBRARY, Environment, wheel_of

GPU = "gfx1100"
WITH_EXTRA = f"demo[device-{GPU}]"
OLD = binary("plain.so")
NEW = rebuilt(OLD)


def release(folder, library, version, *options):
    """Split a wheel into `folder`. Returns the digest of the code that its fat form loads."""
    fat = wheel_of(folder / "fat", library, version=version)
    write("split", fat, folder, *options)
    return loaded(install([fat], folder / "site") / LIBRARY, GPU)


def packs_of(environment):
    return sorted(path for path in environment.site.rglob("*.kpack") if path.is_file())


def device_wheels(environment):
    return {path.name.split("-")[0] for path in environment.site.glob("demo_device_*.dist-info")}


@pytest.fixture(params=INSTALLERS)
def environment(request, tmp_path):
    """Version 1.0, split by family, and installed with its GPU's extra."""
    code = release(tmp_path / "old", OLD, "1.0", "--by", "family")
    environment = Environment(tmp_path / "env", request.param)
    environment.install(WITH_EXTRA, links=tmp_path / "old")
    assert loaded(environment.site / LIBRARY, GPU) == code
    return environment


@pytest.mark.parametrize(
    ("version", "flag"),
    [("2.0", "--upgrade"), ("1.0", "--force-reinstall")],
    ids=["next version", "another build"],
)
def test_a_new_host_beside_the_old_device_wheel_gets_an_error(environment, tmp_path, version, flag):
    library = environment.site / LIBRARY
    old_code, old_packs = loaded(library, GPU), packs_of(environment)
    new_code = release(tmp_path / "new", NEW, version)
    assert new_code != old_code

    environment.install(flag, "--no-deps", "demo", links=tmp_path / "new")
    assert old_packs
    assert packs_of(environment) == old_packs
    result = launch(library, GPU)
    assert result.gpus[0].digest != old_code, "the new host loaded the old kernels"
    assert result.gpus[0].digest is None
    assert result.gpus[0].failed == 2
    assert result.crash is None

    environment.install(flag, WITH_EXTRA, links=tmp_path / "new")
    assert loaded(library, GPU) == new_code


@pytest.mark.parametrize("library", [OLD, NEW], ids=["same code", "new code"])
def test_the_old_device_wheel_can_go_after_regrouping(environment, tmp_path, library):
    (old_wheel,) = device_wheels(environment)
    code = release(tmp_path / "new", library, "2.0", "--by", "target")
    environment.install("--upgrade", WITH_EXTRA, links=tmp_path / "new")
    assert device_wheels(environment) == {old_wheel, f"demo_device_{GPU}"}
    assert loaded(environment.site / LIBRARY, GPU) == code

    confirm = ["--yes"] if environment.installer == "pip" else []
    environment._run("uninstall", *confirm, old_wheel)
    assert device_wheels(environment) == {f"demo_device_{GPU}"}
    assert loaded(environment.site / LIBRARY, GPU) == code
