"""Where the loader finds packs, and which kernels and databases a GPU then has."""

import os

import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from tests.bundles import bundle, code, files_of, library
from tests.commands.doctor.installs import (
    FORMS,
    examine,
    follow_advice,
    found,
    kinds,
    unpack,
    warned,
    wheels_for,
)
from tests.support import LIBRARY, Environment, paths, wheel_of, with_amds_loader


@pytest.fixture
def split(tmp_path, out):
    return unpack(tmp_path / "env", *paths(kpack.split(wheel_of(tmp_path), out)))


@pytest.mark.parametrize("form", FORMS)
def test_a_tensile_folder_without_this_gpu(tmp_path, out, form):
    folder = "demo/rocblas/library"
    files = {f"{folder}/TensileLibrary_lazy_gfx1100.dat": b"1", f"{folder}/X_fallback.dat": b"2"}
    fat = wheel_of(tmp_path, library(bundle(["gfx1100", "gfx1201"])), files=files)
    options = {"by": "target"} if form == "split" else {}
    for gpu, warning in [
        ("gfx1100", ""),
        ("gfx1201", f"demo: {folder} has no file for gfx1201, so rocBLAS will abort there"),
    ]:
        site = unpack(tmp_path / gpu, *wheels_for(fat, form, gpu, out / gpu, **options))
        verdict = examine(site, gpu)
        assert verdict.ok == (not warning) and found(verdict, "missing-database") == warning


@pytest.mark.parametrize("form", FORMS)
def test_generic_code_that_the_runtime_does_not_try(tmp_path, out, form):
    fat = wheel_of(tmp_path, library(bundle(["gfx11-7-generic", "gfx11-generic"])))
    for gpu, is_untried in [("gfx1170", True), ("gfx1100", False)]:
        verdict = examine(unpack(tmp_path / gpu, *wheels_for(fat, form, gpu, out / gpu)), gpu)
        assert verdict.ok
        assert ("only gfx11-7-generic code" in warned(verdict, "generic-only")) == is_untried


@with_amds_loader
def test_uvs_symlink_mode_is_named_and_the_advice_mends_it(tmp_path, out):
    kpack.split(wheel_of(tmp_path), out)
    environment = Environment(tmp_path / "env")
    environment.install("--link-mode", "symlink", "demo[device-gfx1100]", links=out)
    (finding,) = examine(environment.site).findings
    assert finding.kind == "linked-files" and "symlink link mode" in finding.message
    follow_advice(environment, finding.message, out)
    assert examine(environment.site).ok


@pytest.mark.parametrize("store", ["store", "env/store"])
@with_amds_loader
def test_any_other_symlink_farm(tmp_path, split, store):
    (tmp_path / store).mkdir()
    (split / LIBRARY).symlink_to((split / LIBRARY).rename(tmp_path / store / "libdemo.so"))
    assert kinds(examine(split)) == {"linked-files"}


def test_links_that_do_no_harm(tmp_path, each_loader, split):
    (pack,) = split.glob("**/*kpack/*gfx11*.kpack")
    pack.symlink_to(pack.rename(tmp_path / "pack"))
    (split / "demo").symlink_to((split / "demo").rename(tmp_path / "moved"))
    verdict = examine(split)
    assert verdict.ok and verdict.lookups == 2


def test_kpacks_loader_needs_no_real_files(tmp_path, out):
    kpack.split(wheel_of(tmp_path), out)
    environment = Environment(tmp_path / "env")
    environment.install("--link-mode", "symlink", "demo[device-gfx1100]", links=out)
    verdict = examine(environment.site)
    assert verdict.ok and verdict.lookups == 2


def test_a_lost_loader(split):
    (loader,) = split.glob("demo/**/libkpack*")
    loader.unlink()
    assert loader.name in found(examine(split), "missing-file")


def test_a_fat_package_may_be_links(tmp_path):
    environment = Environment(tmp_path / "env")
    verdict = examine(environment.install("--link-mode", "symlink", wheel_of(tmp_path)).site)
    assert verdict.ok and verdict.lookups == 2


@with_amds_loader
def test_the_placeholder_is_not_filled_in_the_variable(split, monkeypatch):
    (pack,) = split.glob("**/*kpack/*gfx1100.kpack")
    monkeypatch.setenv("ROCM_KPACK_PATH", str(pack))
    assert examine(split).ok
    monkeypatch.setenv("ROCM_KPACK_PATH", str(pack).replace("gfx1100", "@GFXARCH@"))
    (finding,) = examine(split).findings
    assert finding.kind == "missing-pack" and "does not fill in @GFXARCH@" in finding.message


@with_amds_loader
def test_a_pack_in_the_prefix_variable_hides_the_right_one(tmp_path, split, monkeypatch):
    result = kpack.split(wheel_of(tmp_path / "b", "mixed-targets.so"), tmp_path / "b/out")
    other = unpack(tmp_path / "other", *paths(result))
    packs = os.pathsep.join(map(str, other.glob("**/*kpack/*")))
    monkeypatch.setenv("ROCM_KPACK_PATH_PREFIX", packs)
    (finding,) = examine(split).findings
    assert finding.kind == "missing-pack" and "ROCM_KPACK_PATH_PREFIX" in finding.message


def split_files(tmp_path, fixture, name):
    """A split library and its packs, as another project would vendor them."""
    fat = make_wheel(tmp_path / name, {f"demo/{name}/lib.so": binary(fixture)}, name=name)
    files = files_of(*paths(kpack.split(fat, tmp_path / name / "out")))
    return {path: content for path, content in files.items() if ".dist-info/" not in path}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("with_packs", [True, False])
def test_a_vendored_split_library(tmp_path, out, form, with_packs, each_loader):
    vendored = split_files(tmp_path, "mixed-targets.so", "vendor")
    files = {name: data for name, data in vendored.items() if with_packs or ".so" in name}
    fat = wheel_of(tmp_path, files=files)
    site = unpack(tmp_path / "env", *wheels_for(fat, form, "gfx1100", out))
    verdict = examine(site)
    assert kinds(verdict) == (set() if with_packs else {"split-without-packs"})
    assert verdict.lookups == (4 if with_packs else 2)
    assert ("demo/vendor/lib.so" in warned(verdict, "missing-kernels")) != with_packs
    for pack in site.glob("**/*kpack/vendor*gfx11*.kpack"):
        pack.unlink()
        assert kinds(examine(site)) == {"missing-file"}


def amd_release(tmp_path, version="1.0", group="gfx1100"):
    """A host and a device wheel with no kpack.json. One library was never built for gfx1100."""
    files = split_files(tmp_path, "plain.so", "blas") | split_files(tmp_path, "xnack.so", "fft")
    device = f"amd-demo-device-{group}"
    extra = "Provides-Extra: device-gfx1100\n"
    extra += f'Requires-Dist: {device}=={version}; extra == "device-gfx1100"\n'
    libraries = {name: data for name, data in files.items() if name.endswith(".so")}
    packs = {name: data for name, data in files.items() if name.endswith("gfx1100.kpack")}
    pin = f"Requires-Dist: demo=={version}\n"
    return (
        make_wheel(tmp_path, libraries, version=version, headers=extra),
        make_wheel(tmp_path, packs, name=device.replace("-", "_"), version=version, headers=pin),
    )


@with_amds_loader
def test_amds_split_passes_where_one_library_was_never_built(tmp_path):
    host, device = amd_release(tmp_path)
    site = unpack(tmp_path / "env", host)
    assert kinds(examine(site)) == {"missing-pack"}
    verdict = examine(unpack(tmp_path / "env", device))
    assert verdict.ok and verdict.checked == ("demo",)
    assert warned(verdict, "missing-kernels").endswith("without code for gfx1100: demo/fft/lib.so")
    assert kinds(examine(site, "gfx1201")) == {"no-code"}


@with_amds_loader
def test_amds_stale_device_wheel_whose_pack_would_load(tmp_path):
    _, old = amd_release(tmp_path / "old")
    host, _ = amd_release(tmp_path / "new", "2.0")
    assert kinds(examine(unpack(tmp_path / "env", old, host))) == {"other-build"}


def test_packs_from_a_package_that_the_host_does_not_name(tmp_path, each_loader):
    files = split_files(tmp_path, "plain.so", "blas")
    host = make_wheel(tmp_path, {n: files.pop(n) for n in list(files) if ".so" in n})
    site = unpack(tmp_path / "env", host)
    assert kinds(examine(site)) == {"missing-pack"}
    packs = make_wheel(tmp_path, files, name="packs", version="7.0")
    assert examine(unpack(tmp_path / "env", packs)).ok
    (pack,) = site.glob("**/*kpack/*gfx11*.kpack")
    pack.write_bytes(pack.read_bytes()[:-1])
    verdict = examine(site)
    assert kinds(verdict) == {"damaged-pack"}
    assert found(verdict, "damaged-pack").endswith('"packs==7.0"')


def test_database_files_from_a_package_that_the_host_does_not_name(tmp_path):
    files = split_files(tmp_path, "plain.so", "blas")
    files["demo/rocblas/library/X_fallback.dat"] = b"shared"
    site = unpack(tmp_path / "env", make_wheel(tmp_path, files))
    assert found(examine(site), "missing-database")
    index = {"demo/rocblas/library/TensileLibrary_lazy_gfx1100.dat": b"index"}
    unpack(tmp_path / "env", make_wheel(tmp_path, index, name="sdk_device_gfx1100"))
    assert not found(examine(site), "missing-database")
    assert kinds(examine(site, "gfx90a")) == {"missing-database"}


@pytest.mark.parametrize("form", FORMS)
def test_a_package_that_has_only_databases(tmp_path, out, form):
    files = {f"aiter_meta/hsa/{gpu}/a.co": code(gpu) for gpu in ("gfx942", "gfx950")}
    options = {"databases": "aiter"} if form == "split" else {}
    wheels = wheels_for(make_wheel(tmp_path, files), form, "gfx942", out, **options)
    site = unpack(tmp_path / "env", *wheels)
    assert examine(site, "gfx942").ok
    assert kinds(examine(site, "gfx1100")) == {"other-gpu" if form == "thinned" else "no-code"}
