"""What `split` says will not run, and what `--strict` makes of it."""

import json

import pytest

import kpack
from fixtures.wheels import binary
from tests.bundles import bundle, code, files_of, kernels, library
from tests.support import (
    LIBRARY,
    assert_same_kernels,
    brought,
    paths,
    reader,
    warnings_of,
    wheel_of,
    with_amds_loader,
)

TENSILE = {"demo/rocblas/library/TensileLibrary_lazy_gfx1100.dat": b"for gfx1100", **reader()}
RELATIVES = ["gfx1100", "gfx1101", "gfx1102", "gfx1103"]
SERIOUS = {
    "missing-database": {"content": library(bundle(["gfx1100", "gfx1101"])), "files": TENSILE},
    "generic-only": {"content": library(bundle(["gfx11-7-generic"]))},
    "unchanged": {"content": "libstub.so"},
    # The compiler's zstd finds what the GPUs have in common, and packs cannot.
    "larger-download": {
        "content": library(bundle(dict.fromkeys(RELATIVES, code("alike", size=100_000)), (3, 1)))
    },
}


def kinds(result):
    return [notice.kind for wheel in result.wheels for notice in wheel.notices]


@pytest.mark.parametrize("kind", SERIOUS)
@with_amds_loader
def test_a_serious_warning_comes_first_and_fails_strict(tmp_path, out, cli, kind):
    options = SERIOUS[kind]
    files = {"demo-1.0.dist-info/RECORD": b"", **options.get("files", {})}
    fat = wheel_of(tmp_path, options["content"], files=files)
    refused = cli("split", fat, "-o", out, "--strict")
    assert (refused.status, out.exists()) == (1, False) and f"{kind}: {fat.name}" in refused.err
    done = cli("split", fat, "-o", out, "--json")
    (wheel,) = json.loads(done.out)["wheels"]
    found = [(notice["kind"], notice["serious"]) for notice in wheel["notices"]]
    assert (done.status, found) == (0, [(kind, True), ("wrong-record", False)])


def test_harmless_notes_pass_strict(tmp_path, out):
    files = {"demo-1.0.dist-info/RECORD": b"", "demo/odd.so": binary("no-wrappers.so")}
    result = kpack.split(wheel_of(tmp_path, "links-hip7.so", files=files), out, strict=True)
    assert kinds(result) == ["wrong-record", "left-whole"]
    assert kpack.verify(out, strict=True).ok


@pytest.mark.parametrize("name", ["links-hip6.so", "windows/links-hip6.dll"])
@with_amds_loader
def test_an_old_runtime_is_refused_unless_forced(tmp_path, out, cli, name):
    fat = wheel_of(tmp_path, name)
    refused = cli("split", fat, "-o", out)
    assert (refused.status, out.exists()) == (1, False) and "will crash" in refused.err
    forced = cli("split", fat, "-o", out, "--verify", "--allow", "old-runtime")
    assert forced.status == 0 and "will crash" in forced.err
    assert [one.kind for one in kpack.verify(out, against=fat).findings] == ["old-runtime"]
    allowed = cli("verify", out, "--allow", "old-runtime")
    assert allowed.status == 0 and allowed.out.startswith("accepted: ")


def test_rocblas_is_named_with_the_gpu_that_it_lacks(tmp_path, out):
    fat = wheel_of(tmp_path, **SERIOUS["missing-database"])
    assert "no file for gfx1101, so rocBLAS will abort" in warnings_of(kpack.split(fat, out))
    assert [finding.kind for finding in kpack.verify(out).findings] == ["missing-database"]
    assert not kinds(kpack.split(fat, out / "one", gpus="gfx1100"))


def test_generic_code_that_other_gpus_use_is_only_a_note(tmp_path, out):
    fat = wheel_of(tmp_path, library(bundle(["gfx9-4-generic"])))
    assert "for gfx940, gfx941." in warnings_of(kpack.split(fat, out, strict=True))
    with pytest.raises(kpack.KpackError, match="generic-only"):
        kpack.split(fat, out, gpus="gfx940", strict=True)


@with_amds_loader
def test_a_larger_download_is_told_the_size_by_target(tmp_path, out):
    fat = wheel_of(tmp_path, **SERIOUS["larger-download"])
    options = {"by": "target", "default": "auto", "strict": True}
    by_target = kpack.split(fat, out / "t", **options).wheels[0].downloads["gfx1100"]
    told = warnings_of(kpack.split(fat, out)).rpartition("up to about ")[2]
    assert float(told.removesuffix(" kB")) * 1000 == pytest.approx(by_target, rel=0.05)


def test_miopens_models_go_to_every_gpu_that_reads_them(tmp_path, out):
    shared = ["gfx908.tn.model", "gfx908_metadata.tn.model"]
    borrowed, own = "gfx942_ConvHip_encoder.ktn.model", "gfx942130.db.txt"
    files = {f"demo/share/miopen/db/{name}": b"model" for name in (*shared, borrowed, own)}
    files["demo/lib/libMIOpen.so"] = binary("readers/bfd.so")
    fat = wheel_of(tmp_path, library(bundle(["gfx942", "gfx950", "gfx1100"])), files=files)

    def installed(result, gpu):
        names = files_of(*brought(result, f"device-{gpu}"))
        return {name.rpartition("/")[2] for name in names if "/miopen/db/gfx" in name}

    result = kpack.split(fat, out, by="target", verify=True)
    assert installed(result, "gfx1100") == {*shared}
    assert installed(result, "gfx950") == {*shared, borrowed}
    assert installed(result, "gfx942") == {*shared, borrowed, own}
    only = kpack.split(fat, out / "only", gpus="gfx950", verify=True)
    assert installed(only, "gfx950") == {*shared, borrowed}


def test_the_strict_gpu_gets_aotritons_folder(tmp_path, out):
    image = "demo/aotriton.images/amd-gfx1250/a.aks2"
    fat = wheel_of(tmp_path, library(bundle(["gfx1250", "gfx1250-strict"])), files={image: b"a"})
    result = kpack.split(fat, out, by="target", verify=True)
    assert image in files_of(*brought(result, "device-gfx1250-strict"))


@pytest.mark.parametrize("with_packs", [False, True])
def test_a_vendored_split_library_stays_as_it_is(tmp_path, out, with_packs):
    theirs = wheel_of(tmp_path, "mixed-targets.so", "vendor/lib.so", name="vendor")
    vendored = files_of(*paths(kpack.split(theirs, tmp_path / "v"), None if with_packs else "host"))
    vendored = {
        name: content
        for name, content in vendored.items()
        if name.startswith(("vendor/", "vendor."))
    }
    fat = wheel_of(tmp_path, files=vendored)
    result = kpack.split(fat, out, verify=True, strict=with_packs)
    assert kinds(result) == ["split-without-packs"] * (not with_packs) + ["already-split"]
    assert_same_kernels(fat, result, ["gfx90a", "gfx1100"])
    allow = () if with_packs else "split-without-packs"
    assert kpack.verify(out).ok == with_packs and kpack.verify(out, allow=allow).ok
    (merged,) = paths(kpack.merge(out, tmp_path / "merged"))
    assert kpack.verify(merged, against=fat, allow=allow).ok
    for files in (files_of(*paths(result, "host")), files_of(merged)):
        assert vendored.items() <= files.items()
        assert all(kernels(files, "vendor/lib.so", "gfx1100")) == with_packs


def test_a_pack_that_no_marker_leads_to_is_an_ordinary_or_database_file(tmp_path, out):
    ordinary, database = "demo/data/x.kpack", "demo/engines/arch_content/rocke/gfx90a/y.kpack"
    fat = wheel_of(tmp_path, files={ordinary: b"no pack", database: b"KPAK of another kind"})
    result = kpack.split(fat, out, verify=True, databases="hipkernelprovider")
    assert ordinary in files_of(*paths(result, "host"))
    assert database in files_of(*brought(result, "device-gfx90a"))
    assert database not in files_of(*brought(result, "device-gfx1100"))
    merged = files_of(*paths(kpack.merge(out, tmp_path / "merged")))
    assert (merged[ordinary], merged[database]) == (b"no pack", b"KPAK of another kind")
    assert LIBRARY in merged


@pytest.mark.parametrize(
    ("name", "file", "built_for", "is_serious"),
    [
        ("hipblaslt", "libhipblaslt.so.1", ["gfx1100"], False),
        ("hipsparselt", "libhipsparselt-1a2b3c4d.so.0", ["gfx1100"], False),
        ("hipblaslt", "libhipblaslt.so.1", ["gfx1100", "gfx1030"], True),
        ("hipblaslt", "libhipblaslt.so.1", ["gfx1100", "gfx10-3-generic"], True),
        ("hipblaslt", "libother.so", ["gfx1100"], True),
        ("rocblas", "librocblas.so.5", ["gfx1100"], True),
    ],
)
def test_an_optional_library_may_lack_a_gpu_by_design(tmp_path, name, file, built_for, is_serious):
    files = {
        f"demo/{file}": library(bundle(built_for)),
        f"demo/{name}/library/TensileLibrary_lazy_gfx1100.dat": b"1",
    }
    fat = wheel_of(tmp_path, library(bundle(["gfx1030", "gfx1100"])), files=files)
    notices = kpack.split(fat, dry_run=True).wheels[0].notices
    (notice,) = (notice for notice in notices if notice.kind != "database-kept")
    assert (notice.kind, notice.serious) == ("missing-database", is_serious)
    assert "has no file for gfx1030" in notice.message
