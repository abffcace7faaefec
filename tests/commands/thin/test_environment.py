"""`thin --env`."""

import os
import shutil
import sys

import pytest

import kpack
from fixtures.wheels import binary, make_torch, make_wheel
from kpack.diagnostics.notices import messages
from tests.bundles import bundle, files_of, kernels, library
from tests.commands.thin.support import assert_records_are_true
from tests.support import LIBRARY, Environment, paths, snapshot, wheel_of


@pytest.fixture
def torch(tmp_path):
    return Environment(tmp_path / "env").install(make_torch(tmp_path))


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_environment_is_thinned_in_place(tmp_path, out, installer):
    fat = make_torch(tmp_path)
    environment = Environment(tmp_path / "env", installer).install(fat)
    path = environment.site / "torch/lib/libtorch_hip.so"
    os.link(path, cached := tmp_path / "cached.so")
    path.chmod(0o751)
    (environment.site / "trap.pth").write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})")
    before = environment.files()

    (planned,) = kpack.thin_env(environment.prefix, gpus="gfx1100", dry_run=True).packages
    assert environment.files() == before
    assert kpack.thin_env(environment.prefix, gpus="gfx1100").packages == (planned,)
    after = environment.files()
    assert planned.saved_bytes == sum(
        len(before[n]) - len(after.get(n, b"")) for n in before if n.startswith("torch/")
    )
    expected = files_of(*paths(kpack.thin(fat, out, gpus="gfx1100")))
    # In place, what has nothing for the GPU is left whole.
    whole = ("MIOpen.so", "hipblaslt/", "hipsparselt/", "engines/")
    expected |= {n: c for n, c in before.items() if any(part in n for part in whole)}
    assert {n: c for n, c in after.items() if n.startswith("torch/") and "rocblas/" not in n} == {
        n: c for n, c in expected.items() if n.startswith("torch/") and "rocblas/" not in n
    }
    assert cached.read_bytes() == binary("plain.so") and path.stat().st_mode & 0o777 == 0o751
    assert not (tmp_path / "ran").exists()
    assert_records_are_true(environment.site)

    assert kpack.thin_env(environment.prefix, gpus="gfx1100").packages[0].saved_bytes == 0
    assert environment.files() == after
    (environment.site / "trap.pth").unlink()
    environment.uninstall_all()
    assert not list(environment.site.glob("torch*"))


def test_a_kill_at_any_step_leaves_the_environment_working(tmp_path, torch):
    steps, original = 0, torch.files()

    def thin_and_die(prefix, fatal_step):
        def hook(event, arguments):
            nonlocal steps
            steps += event in ("os.rename", "os.remove", "os.rmdir")
            if steps == fatal_step:
                os._exit(9)

        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            sys.addaudithook(hook)
            kpack.thin_env(prefix, gpus="gfx1100")
            os._exit(0)
        finally:
            os._exit(1)

    shutil.copytree(torch.site, pristine := tmp_path / "pristine")
    kpack.thin_env(torch.prefix, gpus="gfx1100")
    finished = torch.files()
    for step in range(1, 200):
        shutil.rmtree(torch.site)
        shutil.copytree(pristine, torch.site)
        status = thin_and_die(torch.prefix, step)
        files = torch.files()
        for name in (
            name for name in original if name.endswith(("_hip.so", "blas.so.5", "tensor.so"))
        ):
            assert kernels(files, name, "gfx1100") == kernels(original, name, "gfx1100")
        assert_records_are_true(torch.site)
        kpack.thin_env(torch.prefix, gpus="gfx1100")
        assert torch.files() == finished
        assert not list(torch.site.glob("torch/lib/aotriton.images/amd-gfx90a"))
        if status == 0:
            break
        assert status == 9
    assert 20 < step < 199


def test_a_package_without_the_gpu_is_left_alone(tmp_path, torch):
    torch.install(wheel_of(tmp_path, "xnack.so"))
    result = kpack.thin_env(torch.prefix, gpus="gfx1100")
    assert [saving.package for saving in result.packages] == ["torch"]
    assert "demo has no code for gfx1100" in messages(result.notices)[0]
    assert torch.files()[LIBRARY] == binary("xnack.so")


def test_a_file_that_two_packages_own_is_left_alone(tmp_path, torch):
    torch.install(wheel_of(tmp_path), wheel_of(tmp_path, name="demo_nightly"))
    result = kpack.thin_env(torch.prefix, gpus="gfx1100")
    assert [saving.package for saving in result.packages] == ["torch"]
    assert "both own" in messages(result.notices)[0] and torch.files()[LIBRARY] == binary(
        "plain.so"
    )


def test_refusals_change_nothing_in_an_environment(tmp_path, torch):
    def refused(prefix, gpus, message):
        before = snapshot(tmp_path)
        with pytest.raises(kpack.KpackError, match=message):
            kpack.thin_env(prefix, gpus=gpus)
        assert snapshot(tmp_path) == before

    refused(tmp_path, "gfx1100", "not a Python environment")
    refused(torch.prefix, "gfx803", "no code for gfx803")
    torch.install(wheel_of(tmp_path, library(bundle(["gfx1100", "gfx1172"]))))
    refused(torch.prefix, "gfx1100", "unknown bundle key 'gfx1172'")


def test_record_cannot_lead_out_of_the_environment(tmp_path, torch):
    outside = tmp_path / "rocblas/library/a_gfx90a.co"
    outside.parent.mkdir(parents=True)
    outside.write_bytes(binary("plain.so"))
    with next(torch.site.glob("*/RECORD")).open("a") as file:
        file.write(f"{outside},,\n{os.path.relpath(outside, torch.site)},,\n")
    kpack.thin_env(torch.prefix, gpus="gfx1100")
    assert outside.read_bytes() == binary("plain.so")


def test_a_fat_package_named_for_a_gpu_is_thinned(tmp_path):
    fat = wheel_of(tmp_path, name="demo_gfx1100", headers="Requires-Dist: core == 1.0\n")
    environment = Environment(tmp_path / "env").install("--no-deps", fat)
    (saving,) = kpack.thin_env(environment.prefix, gpus="gfx1100").packages
    assert saving.saved_bytes > 0


def test_a_file_that_one_package_drops_and_another_keeps_saves_nothing(tmp_path):
    environment = Environment(tmp_path / "env")
    for name, gpu in (("first", "gfx90a"), ("second", "gfx11xx")):
        files = {f"{name}/aotriton.images/amd-{key}/a.aks2": b"1234" for key in (gpu, "gfx11xx")}
        environment.install(make_wheel(tmp_path, files, name=name))
    dropped = environment.site / "first/aotriton.images/amd-gfx90a/a.aks2"
    dropped.unlink()
    os.link(environment.site / "second/aotriton.images/amd-gfx11xx/a.aks2", dropped)
    first, second = kpack.thin_env(environment.prefix, gpus="gfx1100").packages
    assert (first.removed_files, first.saved_bytes, second.saved_bytes) == (1, 0, 0)
