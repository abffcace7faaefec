"""What earlier releases stored still opens."""

import kpack
from fixtures.wheels import BIN
from tests.bundles import files_of, kernels
from tests.support import LIBRARY, Environment, paths


def test_what_format_1_stored_still_opens(tmp_path, out):
    """These files are never regenerated. A new format version adds a folder beside them."""
    stored = BIN.parent / "stored/1"
    (fat,), registry = stored.glob("*.whl"), stored / "registry.toml"
    for folder in ("split", "thin"):
        assert kpack.verify(stored / folder, against=fat, registry=registry).findings == ()
    merged = files_of(*paths(kpack.merge(stored / "split", out, registry=registry)))
    assert (
        kernels(merged, "demo/new.so", "gfx1300")
        == kernels(files_of(fat), "demo/new.so", "gfx1300")
        != [None] * 6
    )
    for folder in ("split", "thin"):
        environment = Environment(tmp_path / folder).install(*(stored / folder).iterdir())
        assert kpack.doctor(environment.prefix, gpus="gfx1100", registry=registry).findings == ()


def test_format_1_is_inspected_under_its_libraries_names():
    stored = BIN.parent / "stored/1"
    (fat,), registry = stored.glob("*.whl"), stored / "registry.toml"
    before, after = (kpack.inspect(path, registry=registry) for path in (fat, stored / "split"))
    assert after.state == "split"
    assert {one.name for one in after.libraries} == {one.name for one in before.libraries}


def test_what_format_2_stored_still_opens(tmp_path, out, monkeypatch):
    """A release for two Pythons and two platforms, with shared device wheels and `auto`."""
    stored = BIN.parent / "stored/2"
    monkeypatch.setenv("ROCM_BOOTSTRAP_FORCE_GFX_ARCH", "gfx1100")
    assert kpack.verify(stored / "split", against=stored / "fat").findings == ()
    assert kpack.inspect(stored / "split").state == "split"
    kpack.merge(stored / "split", out)
    assert kpack.verify(out, against=stored / "fat").findings == ()

    (fat,) = stored.glob("fat/*-cp311-abi3-*")
    for folder in ("single", "thin"):
        assert kpack.verify(stored / folder, against=fat).findings == ()
    for folder in ("split", "single", "thin"):
        environment = Environment(tmp_path / folder).install("demo", links=stored / folder)
        assert kpack.doctor(environment.prefix, gpus="gfx1100").findings == ()
        assert kernels(environment.files(), LIBRARY, "gfx1100") == kernels(
            files_of(fat), LIBRARY, "gfx1100"
        )
