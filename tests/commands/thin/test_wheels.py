"""`thin`, for wheels."""

import json
import os
import subprocess
import zipfile
from collections import Counter

import pytest

import kpack
from fixtures.wheels import DATABASES, make_torch
from kpack.wheels import unpacking
from tests.bundles import FORMS, Binary, bundle, code, entries, files_of, form_of, library
from tests.support import (
    KPACK,
    LIBRARY,
    ROOT,
    metadata,
    paths,
    snapshot,
    warnings_of,
    wheel_of,
)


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
        kpack.thin(thin, out / "again", gpus="gfx1151", exact=True)


def test_a_gpu_without_code_is_told_of_an_override(tmp_path, out, cli, monkeypatch):
    fat = wheel_of(tmp_path, "mixed-targets.so")
    refused = cli("thin", fat, "--gpus", "gfx1031", "--exact", "-o", out)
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


def test_each_of_several_wheels_is_inflated_once(tmp_path, out, monkeypatch):
    fat = [wheel_of(tmp_path / "in", name=name) for name in "abc"]
    alone = [paths(kpack.thin(wheel, tmp_path / "alone", gpus="gfx90a"))[0] for wheel in fat]
    read, scanned = unpacking.read_fat_binary, Counter()

    def counting(content, place):
        scanned[place] += 1
        return read(content, place)

    monkeypatch.setattr(unpacking, "read_fat_binary", counting)
    result = kpack.thin(tmp_path / "in", out, gpus="gfx90a")
    assert list(scanned.values()) == [1, 1, 1]
    assert [path.read_bytes() for path in paths(result)] == [path.read_bytes() for path in alone]


def test_one_message_names_every_wheel_that_lacks_the_gpu(tmp_path, out):
    contents = {"a": "plain.so", "b": "xnack.so", "c": "plain.so", "d": "xnack.so"}
    fat = [wheel_of(tmp_path, content, name=name) for name, content in contents.items()]
    steps = set()
    with pytest.raises(kpack.KpackError) as refusal:
        kpack.thin(fat, out, gpus="gfx1100", progress=lambda step, *_: steps.add(step.split()[0]))
    lacking = [line[0] for line in refusal.value.lines if "has no code for gfx1100" in line]
    assert lacking == ["b", "d"]
    assert not out.exists() and "reading" in steps and "writing" not in steps


def test_a_folder_without_wheels_points_to_tree(tmp_path, out):
    with pytest.raises(kpack.KpackError, match=r"(?s)there is no wheel in.*--tree"):
        kpack.thin(tmp_path, out, gpus="gfx1100")


def test_a_dry_run_needs_no_output_folder(tmp_path, out, cli, monkeypatch):
    fat = wheel_of(tmp_path)
    monkeypatch.chdir(tmp_path)
    before = snapshot(tmp_path)
    planned = json.loads(
        cli("thin", fat, "--gpus", "gfx90a", "--dry-run", "--verify", "--json").out
    )
    assert planned["verified"] and snapshot(tmp_path) == before
    (real,) = kpack.thin(fat, out, gpus="gfx90a").wheels[0].outputs
    assert planned["wheels"][0]["outputs"][0]["sha256"] == real.sha256
    with pytest.raises(kpack.KpackError, match="no output folder"):
        kpack.thin(fat, gpus="gfx90a")


@pytest.mark.parametrize("step", ["packing", "writing"])
def test_a_wheel_that_changes_after_its_scan_is_refused(tmp_path, out, step):
    fat, other = wheel_of(tmp_path), wheel_of(tmp_path / "other", "lld.so")

    def progress(name, *_):
        if name.startswith(step) and other.exists():
            other.replace(fat)

    with pytest.raises(kpack.KpackError, match="changed while kpack was working"):
        kpack.thin(fat, out, gpus="gfx1100", progress=progress)
    assert not out.exists()


def test_the_output_does_not_depend_on_the_hash_seed(tmp_path):
    fat, seen = make_torch(tmp_path), set()
    for seed in "123":
        command = [*KPACK, "thin", fat, "--gpus", "gfx110X,gfx90a", "--dry-run", "--json"]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        seen.add(subprocess.check_output(command, env=environment, cwd=ROOT))
    assert len(seen) == 1 and b'"sha256"' in seen.pop()


def test_a_wheel_that_would_grow_is_packed_harder(tmp_path, out):
    fat = wheel_of(tmp_path)
    (thin,) = paths(kpack.thin(fat, out, gpus="gfx1100", effort="fast", verify=True), "thinned")
    assert thin.stat().st_size <= fat.stat().st_size


def test_a_wheel_that_would_still_grow_is_copied(tmp_path, out):
    fat = wheel_of(tmp_path, method=zipfile.ZIP_LZMA)
    result = kpack.thin(fat, out, gpus="gfx1100")
    assert paths(result, "copy")[0].read_bytes() == fat.read_bytes()
    (notice,) = result.wheels[0].notices
    assert notice.serious and "bytes larger" in notice.message


def test_a_manifest_alone_does_not_make_a_wheel_grow(tmp_path, out):
    fat = wheel_of(tmp_path, library(bundle(["gfx1100"])))
    result = kpack.thin(fat, out, gpus="gfx1100", verify=True)
    assert paths(result, "copy")[0].read_bytes() == fat.read_bytes()
    assert "nothing that can be taken out for gfx1100" in warnings_of(result)


def test_miopens_fallback_models_and_borrowed_files_stay(tmp_path, out):
    staying = ["gfx908.tn.model", "gfx908_metadata.tn.model", "gfx942_ConvHip.ktn.model"]
    going = ["gfx90878.db.txt", "gfx942130.db.txt"]
    files = {f"demo/share/miopen/db/{name}": code(name) for name in (*staying, *going)}
    fat = wheel_of(
        tmp_path, library(bundle(["gfx908", "gfx942", "gfx950", "gfx1100"])), files=files
    )
    for gpu, expected in (("gfx950", staying), ("gfx1100", staying[:2])):
        kept = files_of(*paths(kpack.thin(fat, out / gpu, gpus=gpu, verify=True)))
        assert [name.rpartition("/")[2] for name in kept if "miopen" in name] == expected


def test_a_kpack_file_that_no_marker_leads_to(tmp_path, out):
    ordinary, database = "demo/.kpack/a_gfx90a.kpack", "demo/rocblas/library/gfx90a/a.kpack"
    fat = wheel_of(tmp_path, files={ordinary: code(1), database: code(2)})
    files = files_of(*paths(kpack.thin(fat, out, gpus="gfx1100", verify=True)))
    assert files[ordinary] == code(1) and database not in files


@pytest.mark.parametrize("with_packs", [True, False])
def test_a_vendored_split_library_stays_as_it_is(tmp_path, out, with_packs):
    split = files_of(
        *paths(
            kpack.split(wheel_of(tmp_path, name="inner"), tmp_path / "split", overlay_root="demo")
        )
    )
    vendored = {
        name.replace("demo/", "demo/vendor/"): content
        for name, content in split.items()
        if name == LIBRARY or (with_packs and name.endswith(".kpack"))
    }
    result = kpack.thin(wheel_of(tmp_path, files=vendored), out, gpus="gfx1100")
    serious = [one.kind for one in result.wheels[0].notices if one.serious]
    assert serious == ([] if with_packs else ["split-without-packs"])
    assert vendored.items() <= files_of(*paths(result)).items()
    assert [list(entries(stored)) for stored in bundles_of(result)] == [["gfx1100"]] * 2
    assert "demo/vendor/libdemo.so is already split" in warnings_of(result)
    with pytest.raises(kpack.KpackError, match="already split"):
        kpack.thin(wheel_of(tmp_path, split[LIBRARY]), out, gpus="gfx1100")
