"""`doctor` judges the database that each library will open, wherever that is."""

import shutil

import pytest

import kpack
from fixtures.wheels import binary
from tests.bundles import bundle, library
from tests.commands.doctor.installs import FORMS, examine, found, kinds, unpack, warned, wheels_for
from tests.commands.thin.support import state, tree_of
from tests.loaders.reading import database_read_by
from tests.loaders.test_readers import FOLDER, MIOPEN, ROCBLAS, rocblas_wheel
from tests.support import brought, paths, runs_fixtures, wheel_of

VARIABLE = "ROCBLAS_TENSILE_LIBPATH"
INDEX = "TensileLibrary_lazy_{}.dat"


def wheel(folder, more=()):
    """Its libraries have code for gfx1201, but its database has nothing."""
    return rocblas_wheel(folder, more={"demo/libdemo.so": binary("plain.so"), **dict(more)})


@pytest.fixture(params=FORMS)
def site(request, tmp_path, out):
    fat = wheel(tmp_path)
    if request.param == "split":
        return unpack(tmp_path / "env", *paths(kpack.split(fat, out)))
    return unpack(tmp_path / "env", *wheels_for(fat, request.param, "gfx1100,gfx1201", out))


def database_in(site):
    return next(site.glob("**/X_fallback.dat")).parent


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "is not a folder"),
        (["notes.txt"], "has no file for gfx1100"),
        ([INDEX.format("gfx90a")], "has no file for gfx1100"),
        ([f"gfx1100/{INDEX.format('gfx1100')}"], "has no file for gfx1100"),
    ],
)
def test_a_variable_that_names_the_wrong_folder(tmp_path, site, monkeypatch, files, cause):
    assert examine(site).ok
    monkeypatch.setenv(VARIABLE, str(tree_of(tmp_path / "own", dict.fromkeys(files, b"1"))))
    verdict = examine(site)
    (finding,) = verdict.findings
    assert (finding.kind, finding.place) == ("database-path", VARIABLE)
    assert cause in finding.message and VARIABLE in verdict.system.variables


def test_a_variable_that_names_the_gpus_files(tmp_path, site, monkeypatch):
    assert "rocBLAS will abort" in found(examine(site, "gfx1201"), "missing-database")
    monkeypatch.setenv(VARIABLE, str(tree_of(tmp_path / "own", {INDEX.format("gfx1201"): b"1"})))
    shutil.rmtree(database_in(site))
    assert examine(site, "gfx1201").ok


def test_a_variable_that_names_the_place_in_the_fat_wheel(site, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(site / FOLDER))
    assert examine(site).ok and kinds(examine(site, "gfx1201")) == {"database-path"}
    (database_in(site) / "X_fallback.dat").write_bytes(b"damaged")
    assert kinds(examine(site)) == {"damaged-file"}


def test_files_that_the_user_copied_into_the_database(site):
    """Such an archive comes with its own shared files."""
    tree_of(database_in(site), {INDEX.format("gfx1201"): b"1", "X_fallback.dat": b"newer"})
    verdict = examine(site, "gfx1201")
    assert verdict.ok and "the bytes of rocblas's database, which you supply" in verdict.unchecked
    assert kinds(examine(site, "gfx1100")) == {"damaged-file"}


@runs_fixtures
def test_files_that_the_user_copied_to_their_place_in_the_fat_wheel(tmp_path, out):
    site = unpack(tmp_path / "env", *paths(kpack.split(wheel(tmp_path), out)))
    index = INDEX.format("gfx1201")
    assert not warned(examine(site), "unread-files")
    tree_of(site / FOLDER, {index: b"1"})
    verdict = examine(site, "gfx1201")
    note = warned(verdict, "unread-files")
    assert f"nothing reads {index}" in note and kinds(verdict) == {"missing-database"}
    assert index not in database_read_by(site / ROCBLAS)
    shutil.move(site / FOLDER / index, note.rpartition("belong in ")[2])
    assert examine(site, "gfx1201").ok and index in database_read_by(site / ROCBLAS)


def test_a_moved_database_may_be_on_sys_path(tmp_path, out, monkeypatch):
    host, *devices = brought(kpack.split(wheel(tmp_path), out), "device-gfx1100")
    site, layer = unpack(tmp_path / "env", host), unpack(tmp_path / "layer", *devices)
    assert kinds(examine(site)) == {"missing-pack"}
    monkeypatch.setenv("PYTHONPATH", str(layer))
    assert examine(site).ok
    next(layer.glob("**/*gfx1100.dat")).unlink()
    assert kinds(examine(site)) == {"missing-file"}


def test_the_last_releases_database_is_not_read(tmp_path, out):
    old = kpack.split(
        rocblas_wheel(tmp_path / "old", version="0.9"), tmp_path / "old/out", by="target"
    )
    new = brought(kpack.split(wheel(tmp_path), out), "device-gfx1100")
    verdict = examine(unpack(tmp_path / "env", *brought(old, "device-gfx1100")[1:], *new))
    assert verdict.ok and warned(verdict, "leftover-wheel")


def test_a_moved_database_outside_any_package(tmp_path, out):
    site = unpack(tmp_path / "env", *paths(kpack.split(wheel(tmp_path), out)))
    for metadata in site.glob("*.dist-info"):
        shutil.rmtree(metadata)
    assert kpack.doctor(paths=site, gpus="gfx1100").ok
    kpack.thin_tree(site, gpus="gfx90a")
    assert kinds(kpack.doctor(paths=site, gpus="gfx1100")) == {"missing-database"}
    assert kpack.doctor(paths=site, gpus="gfx90a").ok


@pytest.mark.parametrize("thin", [kpack.thin_env, kpack.thin_tree])
def test_thinning_leaves_a_split_release_alone(tmp_path, out, thin):
    other = rocblas_wheel(tmp_path, "compressed.so", path="other/lib.so", name="other")
    site = unpack(tmp_path / "env", *paths(kpack.split(wheel(tmp_path), out)))
    before = state(site)
    shutil.unpack_archive(other, tmp_path / "env/lib/python3.12/site-packages", "zip")
    thin(tmp_path / "env", gpus="gfx90a")
    assert state(site) == before


def test_a_library_that_can_do_without_its_database(tmp_path, monkeypatch):
    more = {"demo/lib/libMIOpen.so": binary("readers/bfd.so"), **MIOPEN}
    site = unpack(tmp_path / "env", wheel(tmp_path, more))
    monkeypatch.setenv("MIOPEN_SYSTEM_DB_PATH", str(tmp_path / "nothing"))
    verdict = examine(site)
    assert verdict.ok and "MIOPEN_SYSTEM_DB_PATH names" in warned(verdict, "missing-database")


@pytest.mark.parametrize("shared", [[], ["hipblasltTransform.hsaco"]])
def test_hipblaslt_may_lose_all_its_kernels_to_thinning(tmp_path, out, shared):
    """It supports no RDNA2 GPU, and some builds have no code outside the database."""
    names = [INDEX.format("gfx90a"), INDEX.format("gfx1100"), *shared]
    files = {f"demo/hipblaslt/library/{name}": b"1" for name in names}
    files["demo/libhipblaslt.so.1"] = binary("readers/bfd.so")
    fat = wheel_of(tmp_path, library(bundle(["gfx90a", "gfx1030", "gfx1201"])), files=files)
    for gpu, is_ok in (("gfx1030", True), ("gfx1201", False)):
        thinned = paths(kpack.thin(fat, out / gpu, gpus=gpu, strict=is_ok, verify=is_ok))
        assert examine(unpack(tmp_path / gpu, *thinned), gpu).ok == is_ok
        assert examine(unpack(tmp_path / "fat", fat), gpu).ok == is_ok
