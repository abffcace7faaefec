"""`thin --tree`."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

import kpack
from fixtures.wheels import binary, make_torch
from kpack.diagnostics.notices import messages
from tests.bundles import bundle, kernels, library
from tests.commands.thin.support import (
    assert_records_are_true,
    in_a_child,
    installed,
    kinds,
    state,
    tree_of,
)
from tests.support import LIBRARY, wheel_of

TENSILE = "lib/rocblas/library"
ROCM = {
    "lib/librocblas.so.4.1": "plain.so",
    "bin/tool": "pie",
    f"{TENSILE}/TensileLibrary_lazy_gfx90a.dat": b"90a",
    f"{TENSILE}/TensileLibrary_lazy_gfx1100.dat": b"1100",
    f"{TENSILE}/TensileLibrary_fallback.dat": b"all",
    "lib/aotriton.images/amd-gfx90a/flash/kernel": b"flash",
    "lib/aotriton.images/amd-gfx11xx/flash/kernel": b"flash",
    "share/notes_gfx90a.dat": b"notes",
}


@pytest.fixture
def rocm(tmp_path):
    return tree_of(tmp_path / "rocm", ROCM, {"lib/librocblas.so": "librocblas.so.4.1"})


def size(files):
    return sum(len(content) for content in files.values() if isinstance(content, bytes))


def test_a_rocm_install(rocm):
    before = state(rocm)
    planned = kpack.thin_tree(rocm, gpus="gfx1100", dry_run=True)
    assert state(rocm) == before
    result = kpack.thin_tree(rocm, gpus="gfx1100")
    after = state(rocm)
    assert result.rewritten == planned.rewritten == ("bin/tool", "lib/librocblas.so.4.1")
    assert (
        result.removed
        == planned.removed
        == (
            "lib/aotriton.images/amd-gfx90a/flash/kernel",
            f"{TENSILE}/TensileLibrary_lazy_gfx90a.dat",
        )
    )
    assert result.saved_bytes == planned.saved_bytes == size(before) - size(after)
    untouched = before.keys() - {*result.rewritten, *result.removed}
    assert all(after[name] == before[name] for name in untouched if "aotriton" not in name)
    assert after.keys() <= before.keys() and os.listdir(rocm / "lib/aotriton.images") == [
        "amd-gfx11xx"
    ]

    again = kpack.thin_tree(rocm, gpus="gfx1100")
    assert (again.saved_bytes, again.rewritten, state(rocm)) == (0, (), after)


def test_a_library_without_the_gpu_is_left_whole(rocm):
    tree_of(rocm, {"lib/libother.so": "xnack.so"})
    result = kpack.thin_tree(rocm, gpus="gfx1100", compress=True)
    assert (rocm / "lib/libother.so").read_bytes() == binary("xnack.so")
    assert "lib/libother.so was left whole: it has no code for gfx1100" in messages(result.notices)


def test_a_tree_without_the_gpu_is_refused(rocm):
    before = state(rocm)
    with pytest.raises(kpack.KpackError, match="has no code for gfx803"):
        kpack.thin_tree(rocm, gpus="gfx803")
    assert state(rocm) == before


def test_a_tree_without_gpu_code(tmp_path, cli):
    root = tree_of(tmp_path, {"a.so": "libstub.so", "b": b""}, {"loop": "loop", "up": "."})
    os.mkfifo(root / "pipe")
    before = state(root)
    done = cli("thin", "--tree", root, "--gpus", "gfx1100")
    assert done.status == 0 and "has no GPU code" in done.out and state(root) == before


@pytest.mark.parametrize("inside", ["lib/rocblas", TENSILE])
def test_a_tree_that_lies_inside_a_databases_path(rocm, inside):
    (removed,) = kpack.thin_tree(rocm / inside, gpus="gfx1100").removed
    assert removed.endswith("TensileLibrary_lazy_gfx90a.dat")


def test_no_link_is_followed_out_of_the_tree(tmp_path, rocm):
    outside = tree_of(tmp_path / "outside", ROCM)
    links = {
        "more": outside,
        "lib/a.so": outside / "lib/librocblas.so.4.1",
        ".kpack-stage": outside,
    }
    tree_of(rocm, {}, links | {".kpack-lock": outside / "lock"})
    before = state(outside)
    kpack.thin_tree(rocm, gpus="gfx1100", allow="linked-libraries")
    assert state(outside) == before and (rocm / "lib/a.so").is_symlink()


def test_hard_links_are_thinned_once_and_stay_linked(rocm):
    alone = kpack.thin_tree(rocm, gpus="gfx1100", dry_run=True)
    first = rocm / "lib/librocblas.so.4.1"
    os.link(first, rocm / "bin/second")
    result = kpack.thin_tree(rocm, gpus="gfx1100")
    assert first.samefile(rocm / "bin/second") and first.stat().st_nlink == 2
    assert first.read_bytes() != binary("plain.so")
    assert (result.saved_bytes, result.linked_bytes) == (alone.saved_bytes, 0)


def test_a_hard_link_into_a_package_that_is_left_alone(tmp_path, rocm):
    site = installed(rocm / "site", wheel_of(tmp_path))
    (site / "demo-1.0.dist-info/kpack.json").write_text("{")
    os.link(site / LIBRARY, rocm / "lib/linked.so")
    result = kpack.thin_tree(rocm, gpus="gfx1100")
    assert (site / LIBRARY).samefile(rocm / "lib/linked.so")
    assert kinds(result) == ["left-alone", "left-whole", "stale-checksums"]


@pytest.mark.parametrize("how", ["kill", "ctrl-c"])
def test_a_stop_at_any_step_loses_nothing_and_a_rerun_finishes(tmp_path, rocm, how):
    names = ["lib/librocblas.so.4.1", "lib/second", "bin/third"]

    def copy(name):
        root = shutil.copytree(rocm, tmp_path / name, symlinks=True)
        for other in names[1:]:
            os.link(root / names[0], root / other)
        return root

    original, finished = state(copy("original")), copy("finished")
    kpack.thin_tree(finished, gpus="gfx1100")
    for fatal in itertools.count():
        root, steps = copy(str(fatal)), itertools.count()

        def hook(event, _, steps=steps, fatal=fatal):
            if event in ("os.rename", "os.remove", "os.rmdir", "os.link") and next(steps) == fatal:
                if how == "kill":
                    os._exit(9)
                raise KeyboardInterrupt

        status = in_a_child(lambda root=root: kpack.thin_tree(root, gpus="gfx1100"), hook)
        files = state(root)
        for name in (*names, "bin/tool"):
            assert kernels(files, name, "gfx1100") == kernels(original, name, "gfx1100")
        kpack.thin_tree(root, gpus="gfx1100")
        assert state(root) == state(finished), fatal
        assert [(root / name).stat().st_nlink for name in names] == [3, 3, 3], fatal
        if status == 0:
            break
    assert fatal > 15


def test_packages_come_out_as_with_env(tmp_path):
    fat = make_torch(tmp_path)
    environment = installed(tmp_path / "env", fat)
    kpack.thin_env(environment, gpus="gfx90a,gfx1100")
    sites = [installed(tmp_path / "tree" / name, fat) for name in ("a/site-packages", "b")]
    kpack.thin_tree(tmp_path / "tree", gpus="gfx90a,gfx1100")
    for site in sites:
        assert state(site) == state(environment)
        assert_records_are_true(site)


def test_damaged_and_unreadable_files_are_named_and_passed_over(rocm, monkeypatch):
    damaged = library(bundle(["gfx90a", "gfx1100"])[:32] + b"\xff" * 64)
    tree_of(rocm, {"lib/damaged.so": damaged, "secret/a.so": "plain.so"})
    scandir = os.scandir

    def guarded(path):
        if str(path).endswith("secret"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(kpack.KpackError, match="--strict"):
        kpack.thin_tree(rocm, gpus="gfx1100", strict=True)
    result = kpack.thin_tree(rocm, gpus="gfx1100")
    assert (
        kinds(result) == ["unreadable", "unreadable", "stale-checksums"]
        and len(result.rewritten) == 2
    )
    assert "secret/ cannot be read: Permission denied" in messages(result.notices)[0]
    assert "lib/damaged.so: damaged bundle at offset" in messages(result.notices)[1]
    assert (rocm / "lib/damaged.so").read_bytes() == damaged


def test_very_deep_folders(rocm, monkeypatch):
    """A library lies deeper than Python recurses, and folders go on past the longest path."""
    monkeypatch.chdir(rocm)
    depth = 2200
    for level in range(depth):
        os.mkdir("d")
        os.chdir("d")
        if level == 1100:
            Path("a.so").write_bytes(binary("plain.so"))
    try:
        result = kpack.thin_tree(rocm, gpus="gfx1100")
    finally:
        for _ in range(depth):
            Path("a.so").unlink(missing_ok=True)
            os.chdir("..")
            os.rmdir("d")
    assert "d/" * 1101 + "a.so" in result.rewritten
    assert (
        kinds(result) == ["unreadable", "stale-checksums"]
        and "too long" in messages(result.notices)[0]
    )


@pytest.mark.parametrize("thin", [kpack.thin_env, kpack.thin_tree])
def test_a_packages_links_into_a_cache_are_replaced(tmp_path, thin):
    cache = installed(tmp_path / "cache", wheel_of(tmp_path))
    site = shutil.copytree(cache, tmp_path / "site", copy_function=os.symlink)
    cached = state(cache)
    result = thin(site, gpus="gfx1100", verify=True)
    assert state(cache) == cached and result.linked_bytes == len(cached[LIBRARY])
    assert not any(kernels(state(site), LIBRARY, "gfx90a"))
    assert_records_are_true(site)


def test_a_prefix_of_links_into_a_store_is_refused(tmp_path, rocm):
    prefix = shutil.copytree(rocm, tmp_path / "prefix", copy_function=os.symlink)
    before = state(tmp_path)
    with pytest.raises(kpack.KpackError, match=r"linked-libraries: bin/tool.*lead out of the tree"):
        kpack.thin_tree(prefix, gpus="gfx1100", verify=True)
    assert state(tmp_path) == before


def test_an_images_absolute_link_is_not_followed_on_this_machine(tmp_path, rocm):
    outside = tree_of(tmp_path / "outside", {"a.so": "plain.so"}) / "a.so"
    tree_of(rocm, {str(outside)[1:]: "plain.so"}, {"lib/a.so": outside})
    assert str(outside)[1:] in kpack.thin_tree(rocm, gpus="gfx1100").rewritten
    assert outside.read_bytes() == binary("plain.so")


@pytest.mark.parametrize(("minor", "warned"), [(1, ["old-runtime"]), (2, [])])
def test_compress_goes_by_the_runtime_in_the_tree(tmp_path, minor, warned):
    tree_of(tmp_path, {"a.so": "links-hip6.so", f"libamdhip64.so.6.{minor}.60000": "libstub.so"})
    result = kpack.thin_tree(tmp_path, gpus="gfx1100", compress=True, allow="old-runtime")
    assert kinds(result) == [*warned, "stale-checksums"]


def test_compress_is_refused_for_debians_runtime_with_a_faulty_cache(tmp_path):
    names = ["libamdhip64.so.6.4.43484", "libamd_comgr.so.3.0.0", "libLLVM.so.21.1"]
    tree_of(tmp_path, {"a.so": "links-hip6.so", **dict.fromkeys(names, "libstub.so")})
    with pytest.raises(kpack.KpackError, match="takes all compressed bundles for the same one"):
        kpack.thin_tree(tmp_path, gpus="gfx1100", compress=True)
    assert kpack.thin_tree(tmp_path, gpus="gfx1100").saving_with_compress is None
