"""What earlier releases stored still opens."""

from functools import partial

import pytest

import kpack
from fixtures.wheels import BIN
from tests.bundles import files_of, kernels
from tests.loaders.reading import database_read_by
from tests.releases import with_build_tag
from tests.support import LIBRARY, Environment, paths, runs_fixtures

# The stored fat wheels have a rocBLAS folder for only some of their GPUs.
verify = partial(kpack.verify, allow="missing-database")


def faults(environment, **options):
    verdict = kpack.doctor(environment.prefix, gpus="gfx1100", **options)
    return [finding for finding in verdict.findings if finding.kind != "missing-database"]


def test_what_format_1_stored_still_opens(tmp_path, out):
    """These files are never regenerated. A new format version adds a folder beside them."""
    stored = BIN.parent / "stored/1"
    (fat,), registry = stored.glob("*.whl"), stored / "registry.toml"
    for folder in ("split", "thin"):
        assert verify(stored / folder, against=fat, registry=registry).findings == ()
    merged = files_of(*paths(kpack.merge(stored / "split", out, registry=registry)))
    assert (
        kernels(merged, "demo/new.so", "gfx1300")
        == kernels(files_of(fat), "demo/new.so", "gfx1300")
        != [None] * 6
    )
    for folder in ("split", "thin"):
        environment = Environment(tmp_path / folder).install(*(stored / folder).iterdir())
        assert faults(environment, registry=registry) == []


def test_format_1_is_inspected_under_its_libraries_names():
    stored = BIN.parent / "stored/1"
    (fat,), registry = stored.glob("*.whl"), stored / "registry.toml"
    before, after = (kpack.inspect(path, registry=registry) for path in (fat, stored / "split"))
    assert after.state == "split"
    assert {one.name for one in after.libraries} == {one.name for one in before.libraries}


@pytest.mark.parametrize(
    ("version", "single"),
    [(2, "single"), (3, "rocm"), (4, "rocm"), (4, "divided"), (5, "rocm"), (5, "divided")],
)
def test_what_a_later_format_stored_still_opens(tmp_path, out, monkeypatch, version, single):
    """A release for several platforms, with shared device wheels and `auto`; and a single wheel."""
    stored = BIN.parent / f"stored/{version}"
    monkeypatch.setenv("ROCM_BOOTSTRAP_FORCE_GFX_ARCH", "gfx1100")
    assert verify(stored / "split", against=stored / "fat").findings == ()
    assert kpack.inspect(stored / "split").state == "split"
    kpack.merge(stored / "split", out)
    assert verify(out, against=stored / "fat").findings == ()

    (fat,) = stored.glob("fat/*-cp311-abi3-*")
    for folder in (single, "thin"):
        assert verify(stored / folder, against=fat).findings == ()
    for folder in ("split", single, "thin"):
        environment = Environment(tmp_path / folder).install("demo", links=stored / folder)
        assert faults(environment) == []
        assert kernels(environment.files(), LIBRARY, "gfx1100") == kernels(
            files_of(fat), LIBRARY, "gfx1100"
        )


def test_the_json_of_format_4_is_read(tmp_path):
    stored = BIN.parent / "stored/4"
    options = {"dry_run": True, "previous": stored / "release.json", "databases": "miopen"}
    with pytest.raises(kpack.KpackError, match="with other bytes"):
        kpack.split(stored / "fat", **options)
    fat = with_build_tag(stored / "fat", tmp_path)
    (release,) = kpack.split(fat, **options).releases
    assert release.previous.new_projects == ()
    assert "demo-device-gfx1100" in [project.name for project in release.projects]


@runs_fixtures
def test_format_5_still_finds_its_databases_and_its_json_is_read(tmp_path):
    stored = BIN.parent / "stored/5"
    site = (
        Environment(tmp_path / "env").install("demo[device-gfx90a]", links=stored / "divided").site
    )
    files = {"TensileLibrary_lazy_gfx90a.dat": b"gfx90a", "X_fallback.dat": b"shared"}
    assert database_read_by(site / "demo/lib/librocblas.so.4") == files
    fat = [wheel for wheel in with_build_tag(stored / "fat", tmp_path) if "abi3" in wheel.name]
    (release,) = kpack.split(fat, dry_run=True, previous=stored / "release.json").releases
    assert (release.previous.new_projects, release.find_links) == (
        (),
        "https://example.org/wheels/",
    )
