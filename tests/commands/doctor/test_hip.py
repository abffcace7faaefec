"""`doctor` judges the HIP runtime that a binary links."""

import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from tests.commands.doctor.installs import examine, found, kinds, unpack, warned
from tests.support import paths, wheel_of

NEW, OLD = binary("runtime-with-loader.so"), binary("libstub.so")


def install(tmp_path, fixture, path="demo/libdemo.so"):
    result = kpack.split(
        wheel_of(tmp_path, fixture, path), tmp_path / "out", allow="old-runtime", loader="rocm"
    )
    return unpack(tmp_path / "env", *paths(result))


def put(folder, name, content):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)
    return str(folder)


@pytest.mark.parametrize("fixture", ["links-hip6.so", "windows/links-hip6.dll"])
def test_an_old_link_fails_whatever_is_installed(tmp_path, monkeypatch, fixture):
    monkeypatch.setenv("LD_LIBRARY_PATH", put(tmp_path / "rocm", "libamdhip64.so.7", NEW))
    (finding,) = examine(install(tmp_path, fixture)).findings
    assert finding.kind == "runtime" and "never reads kernel packs" in finding.message


def test_a_fat_library_runs_on_an_old_runtime(tmp_path):
    assert examine(unpack(tmp_path / "env", wheel_of(tmp_path, "links-hip6.so"))).ok


@pytest.mark.parametrize(
    ("six", "seven", "expected"), [(OLD, NEW, set()), (NEW, OLD, {"runtime"})], ids=["new", "old"]
)
def test_the_linked_runtime_counts_and_not_the_first(tmp_path, monkeypatch, six, seven, expected):
    site = install(tmp_path, "links-hip7.so")
    unpack(tmp_path / "env", make_wheel(tmp_path, {"other/libamdhip64.so.6": six}, name="other"))
    monkeypatch.setenv("LD_LIBRARY_PATH", put(tmp_path / "rocm", "libamdhip64.so.6", six))
    verdict = examine(site)
    assert verdict.ok and warned(verdict, "no-runtime") and "the HIP runtime" in verdict.unchecked
    put(tmp_path / "rocm", "libamdhip64.so.7", seven)
    verdict = examine(site)
    assert kinds(verdict) == expected and "the HIP runtime" not in verdict.unchecked


def test_the_binarys_own_search_path_comes_before_the_system(tmp_path, monkeypatch):
    site = install(tmp_path, "patchelf.so")
    put(tmp_path / "rocm/lib", "libamdhip64.so.7", NEW)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    assert examine(site).ok
    put(site / "a/long/enough/path", "libamdhip64.so.7", OLD)
    (finding,) = examine(site).findings
    assert finding.place == str(site / "a/long/enough/path/libamdhip64.so.7")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "rocm/lib"))
    verdict = examine(site)
    assert "a/long/enough/path" in found(verdict, "old-runtime")
    assert any("LD_LIBRARY_PATH" in phrase for phrase in verdict.unchecked)


@pytest.mark.parametrize(
    ("configured", "other", "ok"), [(NEW, OLD, True), (OLD, NEW, False)], ids=["new", "old"]
)
def test_a_runtime_that_only_ld_so_conf_leads_to(tmp_path, monkeypatch, configured, other, ok):
    site = install(tmp_path, "links-hip7.so")
    first = put(tmp_path / "first", "libamdhip64.so.7", configured)
    second = put(tmp_path / "rocm/lib", "libamdhip64.so.7", other)
    put(tmp_path / "etc", "ld.so.conf", f"include conf.d/*.conf\n{second}\n".encode())
    put(tmp_path / "etc/conf.d", "a.conf", f"include ../*.conf\n{first} # ROCm\n".encode())
    monkeypatch.setattr("kpack.scan.hip_runtimes.CONFIGURATION", tmp_path / "etc/ld.so.conf")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    verdict = examine(site)
    assert verdict.ok == ok and not warned(verdict, "no-runtime")


@pytest.mark.parametrize(
    ("text", "expected"), [(b"device type specific kpack", set()), (b"", {"mixed-gpus"})]
)
def test_the_runtime_that_copes_with_two_different_gpus(tmp_path, monkeypatch, text, expected):
    site = install(tmp_path, "links-hip7.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", put(tmp_path / "rocm", "libamdhip64.so.7", NEW + text))
    assert kinds(examine(site, "gfx90a,gfx1100")) == expected
