"""`thin`, for wheels and for environments, and `doctor`."""

import csv
import json
import os
import shutil
import sys

import pytest

import kpack
from fixtures.wheels import DATABASES, binary, make_torch, record
from tests.bundles import FORMS, Binary, bundle, entries, files_of, form_of, kernels, library
from tests.support import LIBRARY, Environment, metadata, paths, snapshot, warnings_of, wheel_of


def bundles_of(result):
    return [stored for _, stored, _ in Binary(files_of(*paths(result))[LIBRARY]).wrappers()]


def test_each_bundle_keeps_only_what_the_runtime_would_pick(tmp_path, out):
    offers = [
        (["gfx906", "gfx9-generic", "amdgcnspirv", "gfx1100"], ["gfx906"]),
        (["gfx9-generic", "amdgcnspirv"], ["gfx9-generic"]),
        (["gfx1100", "amdgcnspirv"], ["amdgcnspirv"]),
        (["gfx906:xnack+", "gfx906:xnack-", "gfx9-generic"], ["gfx906:xnack+", "gfx906:xnack-"]),
        (["gfx906:xnack+", "gfx9-generic", "amdgcnspirv"], ["gfx906:xnack+", "gfx9-generic"]),
        (["gfx1100"], []),
    ]
    result = kpack.thin(
        wheel_of(tmp_path, library(*(bundle(given) for given, _ in offers))), out, gpus="gfx906"
    )
    assert [list(entries(stored)) for stored in bundles_of(result)] == [kept for _, kept in offers]
    assert f"gfx906 lacks some or all of the kernels of {LIBRARY}" in warnings_of(result)


@pytest.mark.parametrize("windows", [False, True])
def test_bundles_keep_their_form(tmp_path, out, windows):
    content = library(*(bundle(["gfx90a", "gfx1100"], form) for form in FORMS[1:]), windows=windows)
    result = kpack.thin(wheel_of(tmp_path, content), out, gpus="gfx1100", verify=True)
    assert [(form_of(b), list(entries(b))) for b in bundles_of(result)] == [
        (f, ["gfx1100"]) for f in FORMS[1:]
    ]


def test_name_metadata_and_databases(tmp_path, out):
    fat = make_torch(tmp_path)
    (thin,) = paths(kpack.thin(fat, out, gpus="gfx110X"))
    files = files_of(thin)
    assert thin.name == fat.name and metadata(thin).items() == metadata(fat).items()
    assert {p for p in DATABASES if f"torch/{p}" in files} == {
        p for p, u in DATABASES.items() if u is None or "gfx1100" in u
    }
    assert kpack.inspect(thin).thinned_for == ("gfx1100", "gfx1101", "gfx1102", "gfx1103")


@pytest.mark.parametrize("name", ["plain.so", "compressed.so", "windows/lld.dll"])
def test_thinning_twice_changes_nothing(tmp_path, out, name):
    (once,) = paths(kpack.thin(wheel_of(tmp_path, name), out, gpus="gfx90a,gfx1100"))
    assert (
        paths(kpack.thin(once, out / "2", gpus="gfx1100,gfx90a"))[0].read_bytes()
        == once.read_bytes()
    )
    narrower = kpack.thin(once, out / "3", gpus="gfx90a", verify=True)
    assert [list(entries(stored)) for stored in bundles_of(narrower)] == [["gfx90a"]] * 2


def test_generic_code_does_not_make_a_thinned_wheel_fit_another_gpu(tmp_path, out):
    (thin,) = paths(kpack.thin(make_torch(tmp_path), out, gpus="gfx1100"))
    with pytest.raises(kpack.KpackError, match="no code for gfx1151"):
        kpack.thin(thin, out / "again", gpus="gfx1151")


def test_a_gpu_without_code_is_told_of_an_override(tmp_path, out, cli, monkeypatch):
    fat = wheel_of(tmp_path, "mixed-targets.so")
    refused = cli("thin", fat, "--gpus", "gfx1031", "-o", out)
    assert refused.status == 1 and not out.exists()
    assert "it has code for: gfx90a, gfx1030, gfx1100" in refused.err
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0" in refused.err
    assert "OVERRIDE" not in cli("thin", fat, "--gpus", "gfx908", "-o", out).err

    monkeypatch.setenv("ROCM_BOOTSTRAP_FORCE_GFX_ARCH", "gfx1031")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    done = cli("thin", fat, "--gpus", "auto", "-o", out, "--json")
    assert json.loads(done.out)["wheels"][0]["outputs"][0]["gpus"] == ["gfx1030"]


def test_an_unknown_key_is_the_same_error_as_in_split(tmp_path, out, cli):
    fat = wheel_of(tmp_path, library(bundle(["gfx1100", "gfx1172"])))
    errors = {
        cli(*command, fat).err
        for command in (["thin", "--gpus", "gfx1100", "-o", out], ["split", "-o", out], ["check"])
    }
    assert len(errors) == 1 and "unknown bundle key 'gfx1172'" in errors.pop()


@pytest.fixture
def torch(tmp_path):
    return Environment(tmp_path / "env").install(make_torch(tmp_path))


def assert_records_are_true(site):
    listed = set()
    for own in site.glob("*.dist-info/RECORD"):
        for path, digest, size in csv.reader(own.read_text().splitlines()):
            listed.add(site / path)
            if digest:
                assert (
                    record({path: (site / path).read_bytes()}, "")
                    .decode()
                    .startswith(f"{path},{digest},{size}")
                )
    assert {path for path in site.glob("torch*/**/*") if path.is_file()} <= listed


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
    assert {n: c for n, c in after.items() if n.startswith("torch/")} == {
        n: c for n, c in expected.items() if n.startswith("torch/")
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
        for name in (name for name in original if "torch/lib/lib" in name and "gfx" not in name):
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
    assert "demo has no code for gfx1100" in result.warnings[0]
    assert torch.files()[LIBRARY] == binary("xnack.so")


def test_a_file_that_two_packages_own_is_left_alone(tmp_path, torch):
    torch.install(wheel_of(tmp_path), wheel_of(tmp_path, name="demo_nightly"))
    result = kpack.thin_env(torch.prefix, gpus="gfx1100")
    assert [saving.package for saving in result.packages] == ["torch"]
    assert "both own" in result.warnings[0] and torch.files()[LIBRARY] == binary("plain.so")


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
