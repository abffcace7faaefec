"""`kpack check`, for components and for built code."""

import json

import pytest

import kpack
from kpack.diagnostics.notices import messages
from tests.bundles import bundle, library
from tests.gpus.samples import pretend_machine
from tests.support import extract, paths, wheel_of


def test_a_components_effective_list(cli):
    done = cli("check", "gfx900;gfx942;gfx1100", "--component", "aotriton")
    assert (done.status, done.out) == (0, "gfx942;gfx1100\n")
    assert "dropped gfx900: not in aotriton's supported list" in done.err
    empty = cli("check", "gfx900;gfx906;gfx908", "--component", "aotriton", "--json")
    assert empty.status == 1 and "effective list is empty" in empty.err
    assert list(json.loads(empty.out)["dropped"]) == ["gfx900", "gfx906", "gfx908"]
    assert (
        "which has gfx90a:xnack+" in cli("check", "gfx90a", "--component", "tensile", "--asan").err
    )
    assert (
        kpack.check("ALL", component="hiptensor").targets
        == kpack.component("hiptensor").lists["supported"]
    )


def test_check_reads_a_wheel(tmp_path):
    fat = wheel_of(tmp_path, library(bundle(["gfx1100", "gfx90a:xnack-", "amdgcnspirv"])))
    assert kpack.check(fat).targets == ("gfx90a:xnack-", "gfx1100", "amdgcnspirv")


def test_aotriton_supports_the_built_in_gpus(cli):
    done = cli("check", "gfx1103;gfx1152;gfx1153", "--component", "aotriton")
    assert (done.status, done.out, done.err) == (0, "gfx1103;gfx1152;gfx1153\n", "")


def test_native_is_this_machine(tmp_path, monkeypatch):
    pretend_machine(monkeypatch, tmp_path, "gfx1100")
    assert kpack.check("gfx942;native").targets == ("gfx942", "gfx1100")


def test_a_folders_wheels_binaries_and_databases_are_checked(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    wheel_of(tmp_path / "dist", library(bundle(["gfx1100"])))
    (tmp_path / "dist/lib/rocblas/library").mkdir(parents=True)
    (tmp_path / "dist/lib/rocblas/library/TensileLibrary_gfx942.dat").touch()
    (tmp_path / "dist/lib/libdemo.so.1").write_bytes(library(bundle(["gfx90a:xnack+"])))
    done = cli("check", "dist")
    assert (done.status, done.out, done.err) == (0, "gfx90a:xnack+;gfx942;gfx1100\n", "")


def test_single_binaries_are_checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.so").write_bytes(library(bundle(["gfx1100"])))
    (tmp_path / "b.dll").write_bytes(library(bundle(["gfx900"]), windows=True))
    result = kpack.check(["a.so", "b.dll"], component="aotriton")
    assert (result.targets, list(result.dropped)) == (("gfx1100",), ["gfx900"])


def test_one_error_names_the_unknown_keys_of_a_whole_folder(tmp_path):
    wheel_of(tmp_path, library(bundle(["gfx1172"])))
    (tmp_path / "a.so").write_bytes(library(bundle(["gfx1154"])))
    with pytest.raises(kpack.UnknownKeyError, match=r"a\.so") as raised:
        kpack.check(tmp_path)
    assert raised.value.keys == ("gfx1154", "gfx1172")


def test_a_feature_that_the_gpu_lacks_is_refused_in_a_binary(tmp_path):
    (tmp_path / "a.so").write_bytes(library(bundle(["gfx1100:xnack+"])))
    with pytest.raises(kpack.KpackError, match="gfx1100 has no feature 'xnack'"):
        kpack.check(tmp_path / "a.so")


def test_a_folder_that_is_named_like_a_target_needs_a_slash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wheel_of(tmp_path / "gfx942", library(bundle(["gfx1100"])))
    assert kpack.check("gfx942").targets == ("gfx942",)
    assert kpack.check("./gfx942").targets == ("gfx1100",)


def test_what_could_not_be_checked_is_said(tmp_path, out):
    (tmp_path / "empty").mkdir()
    (notice,) = kpack.check(tmp_path / "empty").notices
    assert notice.kind == "not-checked" and "found no bundle" in notice.message
    (host,) = paths(kpack.split(wheel_of(tmp_path), out), "host")
    assert "give its device wheels too" in messages(kpack.check(host).notices)[0]


def test_a_release_is_judged_by_its_packs(each_loader, tmp_path, out):
    result = kpack.split(wheel_of(tmp_path / "fat"), out / "dist", gpus="gfx90a,gfx1100")
    for wheel in paths(result):
        extract(wheel, "", tmp_path / "site")
    for folder in (out / "dist", out, tmp_path / "site"):
        found = kpack.check(folder)
        assert (found.targets, found.notices) == (("gfx90a", "gfx1100"), ())
    with pytest.raises(kpack.KpackError, match="either lists or paths"):
        kpack.check([out, "gfx1030"])


def test_a_file_that_is_no_binary_and_one_that_is_missing(tmp_path, cli):
    (tmp_path / "list.txt").write_text("gfx1100")
    done = cli("check", tmp_path / "list.txt")
    assert done.status == 1 and "not a wheel, a folder or a binary" in done.err
    done = cli("check", tmp_path / "gone.so")
    assert done.status == 1 and "gone.so" in done.err and "regist" not in done.err
