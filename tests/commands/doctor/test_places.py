"""`doctor` looks for packs and for the loader where the loader and the dynamic linker do."""

import shutil

import pytest

import kpack
from fixtures.wheels import BIN
from tests.commands.doctor.installs import examine, found, kinds, unpack
from tests.support import LIBRARY, paths, wheel_of, with_amds_loader

SITE = "lib/python3.11/site-packages"


@pytest.fixture(autouse=True)
def _no_folders_from_outside(monkeypatch, tmp_path):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTHONNOUSERSITE", raising=False)
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))


def apart(
    tmp_path,
    other="other",
    settings="include-system-site-packages = false",
    databases=None,
    **options,
):
    """The host in one environment and gfx11's wheel in another. Returns both site-packages."""
    result = kpack.split(wheel_of(tmp_path, **options), tmp_path / "out", databases=databases)
    site = unpack(tmp_path / "env", *paths(result, "host"))
    (tmp_path / "env/pyvenv.cfg").write_text(f"home = {tmp_path}/base/bin\n{settings}\n")
    return site, unpack(tmp_path / other, *(tmp_path / "out").glob("*gfx11*"))


def examine_folder(folder):
    return kpack.doctor(paths=folder, gpus="gfx1100")


@pytest.mark.parametrize("way", ["PYTHONPATH", "pth", "relative pth"])
def test_a_device_wheel_in_another_folder_on_sys_path(tmp_path, monkeypatch, way):
    site, other = apart(tmp_path)
    assert kinds(examine(site)) == {"missing-pack"}
    if way == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(other))
    else:
        line = other if way == "pth" else f"../../../../other/{SITE}"
        (site / "more.pth").write_text(f"# more\nimport os\n{line}\r\n")
    verdict = examine(site)
    assert (verdict.findings, verdict.notices, verdict.lookups) == ((), (), 2)
    (pack,) = other.glob("demo.kpack/*")
    pack.write_bytes(pack.read_bytes()[:-1] + b"x")
    assert "demo-device-gfx11" in found(examine(site), "damaged-pack")
    pack.unlink()
    assert not examine(site).ok


@pytest.mark.parametrize("other", ["base", "user"])
@pytest.mark.parametrize("is_inherited", [True, False])
def test_the_folders_that_a_venv_may_inherit(tmp_path, other, is_inherited):
    site, _ = apart(tmp_path, other, f"include-system-site-packages = {is_inherited}")
    assert examine(site).ok == is_inherited


def test_the_host_may_be_the_one_in_another_folder(tmp_path, monkeypatch):
    host, device = apart(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(host))
    verdict = examine(device)
    assert (verdict.ok, verdict.checked, verdict.notices) == (True, ("demo",), ())


def test_another_builds_wheel_on_sys_path_does_not_count(tmp_path, monkeypatch):
    site, _ = apart(tmp_path)
    _, other = apart(tmp_path / "second", content="lld.so")
    monkeypatch.setenv("PYTHONPATH", str(other))
    assert kinds(examine(site)) == {"missing-pack"}


def test_databases_at_their_old_paths_are_not_found_on_sys_path(tmp_path, monkeypatch):
    files = {"demo/rocblas/library/TensileLibrary_gfx1100.dat": b"a"}
    site, other = apart(tmp_path, databases="rocblas", files=files)
    monkeypatch.setenv("PYTHONPATH", str(other))
    assert "install both in one folder" in found(examine(site), "missing-pack")


@with_amds_loader
def test_amds_loader_does_not_search_sys_path(tmp_path, monkeypatch):
    site, other = apart(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(other))
    assert "install both in one folder" in found(examine(site), "missing-pack")


@pytest.fixture(params=["today", "format 3"])
def installed(request, tmp_path):
    """A site-packages folder with a host and gfx11's wheel, of each generation of the loader."""
    folder = BIN.parent / "stored/3/split"
    if request.param == "today":
        kpack.split(wheel_of(tmp_path), folder := tmp_path / "out")
    wheels = [*folder.glob("demo-*linux_x86_64.whl"), *folder.glob("*gfx11*linux_x86_64.whl")]
    site = unpack(tmp_path / "env", *wheels)
    for database in site.glob("demo/**/rocblas"):
        shutil.rmtree(database)
    return site


def loaders(site):
    return [path for path in site.rglob("*kpack[123]*") if path.is_file()]


@pytest.mark.parametrize(
    ("folder", "sign"),
    [("_internal", "base_library.zip"), ("lib", "library.zip"), ("app.dist", "app.bin")],
)
def test_a_frozen_program(tmp_path, installed, folder, sign):
    """The library lies at the top, the packs in its package, and only the host has metadata."""
    frozen = shutil.copytree(installed, tmp_path / "app" / folder)
    (frozen / sign).touch()
    for metadata in frozen.glob("demo_device*"):
        shutil.rmtree(metadata)
    (frozen / LIBRARY).rename(frozen / "libdemo.so")
    for loader in loaders(frozen):
        (moved := frozen / loader.relative_to(frozen / "demo")).parent.mkdir(exist_ok=True)
        shutil.copy(loader, moved)
    for given in (tmp_path / "app", frozen / "libdemo.so"):
        verdict = examine_folder(given)
        assert verdict.findings == () and verdict.lookups
    shutil.move(frozen, tmp_path / "app/plain")
    (tmp_path / "app/plain" / sign).unlink()
    assert kinds(examine_folder(tmp_path / "app/plain/libdemo.so")) == {"missing-pack"}


def test_links_and_copies_of_the_libraries_alone(tmp_path, installed, monkeypatch):
    for name, put in (("links", lambda a, b: b.symlink_to(a)), ("copies", shutil.copy)):
        for path in (installed / LIBRARY, *loaders(installed)):
            place = tmp_path / name / path.relative_to(installed / "demo")
            place.parent.mkdir(parents=True, exist_ok=True)
            put(path, place)
    # Only the second generation looks beside the real file.
    assert examine_folder(tmp_path / "links").ok == (installed / "demo/_kpack").is_dir()
    assert kinds(examine_folder(tmp_path / "copies")) == {"missing-pack"}
    monkeypatch.setenv("PYTHONPATH", str(installed))
    assert examine_folder(tmp_path / "copies").ok
    for loader in loaders(tmp_path / "copies"):
        loader.unlink()
    assert kinds(examine_folder(tmp_path / "copies")) == {"missing-file"}
