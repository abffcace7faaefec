"""Thinning in place never deletes what this machine's GPUs use."""

import pytest

import kpack
from kpack.diagnostics.notices import messages
from tests.bundles import Binary, bundle, entries, library
from tests.commands.thin.support import kinds, state, tree_of
from tests.gpus.samples import pretend_machine

INDEX = "rocblas/library/TensileLibrary_lazy_{}.dat"


def rocm(folder, in_library, in_database):
    files = {INDEX.format(gpu): gpu.encode() for gpu in in_database}
    return tree_of(folder / "rocm", {"librocblas.so.4": library(bundle(in_library)), **files})


def left(root):
    """The GPUs in the library, and those in the database."""
    _, stored, _ = Binary((root / "librocblas.so.4").read_bytes()).wrappers()[0]
    return set(entries(stored)), {path.stem[20:] for path in root.glob("rocblas/library/*")}


@pytest.mark.parametrize("own", [[], ["gfx1031"]])
@pytest.mark.parametrize("variable", ["HSA_OVERRIDE_GFX_VERSION", "HSA_OVERRIDE_GFX_VERSION_1"])
def test_the_overrides_code_stays(tmp_path, monkeypatch, own, variable):
    gpus = ["gfx90a", "gfx1030", *own]
    root = rocm(tmp_path, gpus, gpus)
    monkeypatch.setenv(variable, "10.3.0")
    result = kpack.thin_tree(root, gpus="RX 6700 XT", strict=True)
    assert left(root) == ({"gfx1030", *own}, {"gfx1030", *own})
    assert f"{variable} makes the runtime load gfx1030's code" in messages(result.notices)[0]
    assert kpack.doctor(paths=root, gpus="RX 6700 XT").ok
    (root / INDEX.format("gfx1030")).unlink()
    assert not kpack.doctor(paths=root, gpus="RX 6700 XT").ok


def test_an_override_of_another_major_version_counts_only_in_place(tmp_path, out, monkeypatch):
    gpus = ["gfx90a", "gfx1030", "gfx1103"]
    root = rocm(tmp_path, gpus, gpus)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    (one,) = kpack.thin(root / "librocblas.so.4", out, gpus="gfx1103").wheels
    assert one.outputs[0].gpus == ("gfx1103",)
    assert kpack.thin_tree(root, gpus="gfx1103").gpus == ("gfx1030", "gfx1103")


def test_a_bad_override_is_refused(form, monkeypatch):
    form.make()
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3")
    form.refuses("must be three numbers", gpus="gfx1100")


def test_a_database_with_nothing_for_the_gpu_stays_whole(tmp_path):
    root = rocm(tmp_path, ["gfx90a", "gfx1201"], ["gfx90a", "gfx1030"])
    result = kpack.thin_tree(root, gpus="gfx1201")
    assert left(root) == ({"gfx1201"}, {"gfx90a", "gfx1030"})
    assert "rocblas/library was left whole: it has no file for gfx1201" in messages(result.notices)
    assert result.leftovers == (
        kpack.Leftover("rocblas/library", "database", 13, ("gfx90a", "gfx1030")),
    )


@pytest.mark.parametrize("machine", ["gfx1100 gfx1031", ""])
def test_a_gpu_without_code_of_its_own_keeps_its_neighbours(tmp_path, monkeypatch, machine):
    gpus = ["gfx90a", "gfx1030", "gfx1100", "gfx1101"]
    root = rocm(tmp_path, gpus, gpus)
    pretend_machine(monkeypatch, tmp_path / "sys", *machine.split())
    if not machine:
        tree_of(root, {"libother.so": library(bundle(["gfx1031"]))})
    kpack.thin_tree(root, gpus="auto" if machine else "gfx1031,gfx1100")
    assert left(root) == ({"gfx1030", "gfx1100"}, {"gfx1030", "gfx1100"})


@pytest.mark.parametrize("own", ["gfx90a", "gfx1031"])
@pytest.mark.parametrize("only_in_database", [False, True])
def test_this_machines_gpu_is_not_dropped(tmp_path, monkeypatch, own, only_in_database):
    gpus = ["gfx90a", "gfx1030", "gfx1100"]
    root = rocm(tmp_path, gpus[2:] if only_in_database else gpus, gpus)
    pretend_machine(monkeypatch, tmp_path / "sys", "gfx1100", own)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    before = state(root)
    with pytest.raises(kpack.KpackError, match=f"own-gpu: .* this machine's {own}"):
        kpack.thin_tree(root, gpus="gfx1100")
    assert state(root) == before
    assert "own-gpu" in kinds(kpack.thin_tree(root, gpus="gfx1100", allow="own-gpu"))
    assert left(root) == ({"gfx1100"}, {"gfx1100"})


def test_a_gpu_that_loses_nothing_is_no_obstacle(tmp_path, monkeypatch):
    root = rocm(tmp_path, ["gfx90a", "gfx1100"], ["gfx90a", "gfx1100"])
    pretend_machine(monkeypatch, tmp_path / "sys", "gfx1100", "gfx1036")
    kpack.thin_tree(root, gpus="gfx1100", strict=True)
    assert left(root) == ({"gfx1100"}, {"gfx1100"})
