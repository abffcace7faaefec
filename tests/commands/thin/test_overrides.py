"""Whatever ran on a GPU before thinning runs after it, with its usual override or without."""

import json
import random

import pytest

import kpack
from fixtures.wheels import make_wheel
from kpack.gpus import kfd
from tests.bundles import FORMS, Binary, bundle, code, entries, files_of, kernels, library
from tests.commands.thin.support import installed, kinds, state
from tests.gpus.samples import pretend_machine

INDEX = "rocblas/library/TensileLibrary_lazy_{}.dat"
USUAL = {"gfx90c": "gfx900", "gfx1031": "gfx1030", "gfx1101": "gfx1100", "gfx1151": "gfx1100"}
GPUS = sorted({*USUAL, *USUAL.values(), "gfx906", "gfx1201"})
GENERICS = ["gfx9-generic", "gfx10-3-generic", "gfx11-generic"]


def wheel(folder, name, *libraries, database=(), files=()):
    """A wheel with a library for each list of targets. Its gfx90a code makes thinning pay."""
    members = {f"{name}/{INDEX.format(gpu)}": code(gpu) for gpu in database}
    for number, targets in enumerate(libraries):
        members[f"{name}/lib{number}.so"] = library(bundle(["gfx90a", *targets], salt=number))
    return make_wheel(folder / "in", members | dict(files), name=name)


def targets_in(content):
    return set(entries(Binary(content).wrappers()[0][1]))


@pytest.fixture(params=["wheels", "env"])
def thin(request, tmp_path, out, cli):
    """Thins wheels, or an environment that has them. Its result has the resulting `files`."""

    def run(wheels, *arguments):
        site = installed(tmp_path / "site", *wheels)
        place = [*wheels, "-o", out] if request.param == "wheels" else ["--env", site]
        done = cli("thin", *place, "--verify", *arguments)
        done.files = files_of(*out.glob("*.whl")) if request.param == "wheels" else state(site)
        return done

    return run


def test_one_librarys_generic_code_is_not_support(tmp_path, thin):
    libraries = [["gfx10-3-generic"], ["gfx1030"], ["gfx1030"]]
    fat = wheel(tmp_path, "a", *libraries, database=["gfx90a", "gfx1030"])
    done = thin([fat], "--gpus", "RX 6700 XT", "--strict")
    assert [targets_in(done.files[f"a/lib{n}.so"]) for n in range(3)] == [*map(set, libraries)]
    assert f"a/{INDEX.format('gfx1030')}" in done.files
    assert f"a/{INDEX.format('gfx90a')}" not in done.files
    assert done.out.splitlines()[-1].strip() == "HSA_OVERRIDE_GFX_VERSION=10.3.0"
    assert "--exact" not in done.out


def test_one_package_needs_the_override_so_all_keep_its_code(tmp_path, thin, monkeypatch):
    pretend_machine(monkeypatch, tmp_path / "sys", "gfx1031")
    fat = [wheel(tmp_path, "a", ["gfx1030"]), wheel(tmp_path, "b", ["gfx1030", "gfx1031"])]
    done = thin(fat, "--gpus", "auto", "--strict")
    assert targets_in(done.files["a/lib0.so"]) == {"gfx1030"}
    assert targets_in(done.files["b/lib0.so"]) == {"gfx1030", "gfx1031"}
    assert done.out.count("HSA_OVERRIDE_GFX_VERSION=10.3.0") == 1


@pytest.mark.parametrize("is_set", [False, True])
def test_the_gpu_runs_with_the_override_and_without(tmp_path, thin, monkeypatch, is_set):
    pretend_machine(monkeypatch, tmp_path / "sys", "gfx1101")
    if is_set:
        monkeypatch.setenv(kfd.OVERRIDE, "11.0.0")
    gpus = ["gfx1100", "gfx1101", "gfx1102"]
    done = thin([wheel(tmp_path, "a", gpus, database=gpus)], "--gpus", "auto", "--strict")
    assert targets_in(done.files["a/lib0.so"]) == {"gfx1100", "gfx1101"}
    assert [f"a/{INDEX.format(gpu)}" in done.files for gpu in gpus] == [True, True, False]
    assert "HSA_OVERRIDE_GFX_VERSION=" not in done.out
    assert ("--exact would save about 10" in done.out) != is_set


def test_exact_keeps_only_the_gpus_own_code(tmp_path, thin, monkeypatch):
    pretend_machine(monkeypatch, tmp_path / "sys", "gfx1101")
    gpus = ["gfx1100", "gfx1101"]
    done = thin([wheel(tmp_path, "a", gpus, database=gpus)], "--gpus", "auto", "--exact")
    assert targets_in(done.files["a/lib0.so"]) == {"gfx1101"}
    assert f"a/{INDEX.format('gfx1100')}" not in done.files and "--exact" not in done.out


@pytest.mark.parametrize(
    ("gpu", "other", "flags", "remedy"),
    [
        ("gfx1031", "gfx1030", ["--exact"], "leave out --exact"),
        ("gfx1012", "gfx1010", [], "add gfx1010 to --gpus"),
    ],
)
def test_the_code_of_a_needed_override_is_not_deleted(tmp_path, thin, gpu, other, flags, remedy):
    done = thin([wheel(tmp_path, "a", [other], [other, gpu])], "--gpus", gpu, *flags)
    assert done.status == 1 and "needs-override" in done.err and remedy in done.err


def test_a_library_that_programs_do_without_needs_no_override(tmp_path, thin):
    files = {"a/aotriton.images/amd-gfx1201/a.aks2": code(1)}
    done = thin([wheel(tmp_path, "a", ["gfx1200", "gfx1201"], files=files)], "--gpus", "gfx1200")
    assert done.status == 0 and targets_in(done.files["a/lib0.so"]) == {"gfx1200"}


def test_no_one_setting_serves_all(tmp_path, thin):
    fat = [wheel(tmp_path, "a", ["gfx1030"]), wheel(tmp_path, "b", ["gfx1031"])]
    done = thin(fat, "--gpus", "gfx1031")
    assert "without an override, it lacks a/lib0.so; with 10.3.0, b/lib0.so" in done.err
    assert done.status == 0 and "HSA_OVERRIDE_GFX_VERSION=" not in done.out


def test_no_override_is_advised_for_a_built_in_gpu_beside_another(tmp_path, thin, monkeypatch):
    pretend_machine(monkeypatch, tmp_path / "sys", "gfx1201", "gfx1036")
    done = thin([wheel(tmp_path, "a", ["gfx1030", "gfx1201"])], "--gpus", "auto")
    assert targets_in(done.files["a/lib0.so"]) == {"gfx1030", "gfx1201"}
    assert "HSA_OVERRIDE_GFX_VERSION=" not in done.out and "--exact would save" in done.out
    assert "there is no code for your gfx1036; hide it" in done.err


def test_a_tuning_file_is_not_code(tmp_path, thin, cli):
    fat = wheel(tmp_path, "a", ["gfx1030"], files={"a/share/miopen/db/gfx906_60.db.txt": b"1"})
    done = thin([fat], "--gpus", "MI50")
    assert done.status == 1 and "it has code for: gfx90a, gfx1030\n" in done.err
    assert kpack.check(fat).targets == ("gfx90a", "gfx1030")
    (finding,) = kpack.doctor(tmp_path / "site", gpus="MI50").findings
    assert finding.message == "it has no code for gfx906, only for gfx90a, gfx1030"


def test_a_wheel_that_was_not_built_for_the_gpu_is_refused(tmp_path, out):
    fat = wheel(tmp_path, "a", ["gfx10-1-generic"], ["gfx1030"], ["gfx1030"])
    with pytest.raises(kpack.KpackError, match="gfx1010, which can run only 1 of its 3 libraries"):
        kpack.thin(fat, out, gpus="gfx1010")


def test_windows_has_no_override(tmp_path, out):
    files = {"a/a.dll": library(bundle(["gfx90a", "gfx1030"]), windows=True)}
    with pytest.raises(kpack.KpackError, match="no code for gfx1031"):
        kpack.thin(wheel(tmp_path, "a", files=files), out, gpus="gfx1031")


@pytest.mark.parametrize("name", ["hipblaslt", "hipsparselt"])
def test_the_first_gfx1250s_files_stay(tmp_path, thin, name):
    files = {f"a/{name}/library/{gpu}/K_gfx1250.co": code(gpu) for gpu in ("gfx1250v0", "gfx1250")}
    done = thin([wheel(tmp_path, "a", ["gfx1250-strict"], files=files)], "--gpus", "gfx1250-strict")
    assert f"a/{name}/library/gfx1250v0/K_gfx1250.co" in done.files


def test_strict_passes_a_wheel_without_gpu_code_among_others(tmp_path, out):
    fat = [wheel(tmp_path, "a", ["gfx1100"]), wheel(tmp_path, "b", files={"b/b.py": b""})]
    assert kinds(kpack.thin(fat, out, gpus="gfx1100", strict=True)) == ["no-device-code"]
    with pytest.raises(kpack.KpackError, match="--strict"):
        kpack.thin(fat[1], out / "alone", gpus="gfx1100", strict=True)


def test_the_label_names_the_gpu_that_was_chosen(tmp_path, out):
    fat = wheel(tmp_path, "a", ["gfx1030"])
    (result,) = kpack.thin(fat, out, gpus="gfx1031", local_version=True).wheels
    assert "+gfx1031-" in result.outputs[0].path.name and result.overrides == {"gfx1031": "10.3.0"}


def test_the_origin_shows_no_users_name(tmp_path, out, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    fat = wheel(tmp_path, "a", ["gfx1100"])
    kpack.thin(fat, out, gpus="gfx1100")
    manifest = json.loads(files_of(out / fat.name)["a-1.0.dist-info/kpack.json"])
    assert manifest["fat_wheel"] == f"~/in/{fat.name}"


def random_wheel(rng, folder, name):
    files = {
        f"{name}/{INDEX.format(gpu)}": code(gpu) for gpu in rng.sample(GPUS, rng.randint(0, 5))
    }
    for number in range(rng.randint(1, 3)):
        offers = [rng.sample([*GPUS, *GENERICS], rng.randint(1, 6)) for _ in range(2)]
        bundles = [bundle(offer, rng.choice(FORMS), rng.random()) for offer in offers]
        files[f"{name}/lib{number}.so"] = library(*bundles)
    return wheel(folder, name, GPUS, files=files | {f"{name}/all.so": library(bundle(GPUS))})


@pytest.mark.parametrize("seed", range(12))
def test_whatever_ran_before_runs_after(tmp_path, thin, seed):
    rng = random.Random(seed)
    fat = [random_wheel(rng, tmp_path, name) for name in "ab"]
    gpus = rng.sample(GPUS, rng.randint(1, 2))
    done = thin(fat, "--gpus", ",".join(gpus), "--allow", "needs-override")
    before = files_of(*fat)
    assert done.status == 0 and done.files["a/all.so"] != before["a/all.so"]
    for gpu in {*gpus, *(USUAL.get(gpu, gpu) for gpu in gpus)}:
        for name, content in before.items():
            if name.endswith(".so"):
                assert kernels(done.files, name, gpu) == kernels(before, name, gpu)
            elif name.endswith(f"_{gpu}.dat"):
                assert done.files[name] == content
