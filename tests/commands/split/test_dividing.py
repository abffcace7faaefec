"""A family is divided when that pays, and packs are compressed where the evidence allows."""

import json
import random
import struct

import pytest

import kpack
from fixtures.wheels import binary
from kpack.release import layout
from tests.bundles import bundle, files_of, library
from tests.support import (
    assert_same_kernels,
    at_old_paths,
    brought,
    packs_in,
    paths,
    reader,
    wheel_of,
)

GPUS = ["gfx90a", "gfx942", "gfx1100", "gfx1101", "gfx1151", "gfx1201"]


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def database(gpu):
    return f"demo/rocblas/library/TensileLibrary_lazy_{gpu}.dat"


def groups(result):
    return [one.name.removeprefix("demo-device-") for one in result.releases[0].projects[:-2]]


@pytest.mark.parametrize(
    ("other_gpu", "host", "is_divided"),
    [(10_100_000, 0, True), (9_900_000, 0, False), (10_100_000, 95_000_000, False)],
)
def test_the_saving_must_pass_10_mb_and_a_tenth(tmp_path, other_gpu, host, is_divided):
    files = {database("gfx90a"): b"", database("gfx942"): bytes(other_gpu), "demo/a": bytes(host)}
    fat = wheel_of(tmp_path, files=files | reader(), method=0)
    result = kpack.split(fat, dry_run=True)
    assert [one.family for one in result.releases[0].divided_families] == ["gfx9"] * is_divided
    assert ("gfx942" in groups(result)) == is_divided


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "WORTHWHILE_BYTES", 20_000)
    content = library(bundle({gpu: noise(gpu, 30_000) for gpu in GPUS}))
    files = {database(gpu): noise(gpu * 2, 9000) for gpu in GPUS}
    return wheel_of(tmp_path, content, files=files | reader())


def test_packs_are_divided_to_compatible_gpus_and_databases_to_targets(large, out, cli):
    result = kpack.split(large, out, verify=True, device_requires="sdk-@GFXARCH@")
    assert_same_kernels(large, result, GPUS)
    for gpu, pack in [("gfx942", "gfx942"), ("gfx1101", "gfx110x"), ("gfx1201", "gfx12")]:
        files = files_of(*brought(result, f"device-{gpu}"))
        assert list(packs_in(files)) == [pack]
        assert [name for name in at_old_paths(files) if ".dat" in name] == [database(gpu)]
    assert set(packs_in(files_of(*brought(result, "device-gfx9")))) == {"gfx90a", "gfx942"}
    gfx9, gfx11 = result.releases[0].divided_families
    assert (gfx9.family, gfx11.family) == ("gfx9", "gfx11") and gfx9.by_gpu[
        "gfx942"
    ] < gfx9.size * 0.6
    assert "gfx9 is divided: each of its GPUs needs" in cli("split", large, "--dry-run").out
    assert groups(kpack.split(large, dry_run=True, by="family")) == ["gfx9", "gfx11", "gfx12"]


def test_code_that_compresses_together_is_no_reason_to_divide(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "WORTHWHILE_BYTES", 20_000)
    content = library(bundle({gpu: gpu.encode() + noise(0, 70_000) for gpu in GPUS[:2]}))
    fat = wheel_of(tmp_path, content)
    assert groups(kpack.split(fat, dry_run=True, compress=True)) == ["gfx9"]
    assert "gfx942" in groups(kpack.split(fat, dry_run=True, compression_level=0))


def test_the_last_releases_division_is_kept_either_way(large, tmp_path, cli, monkeypatch):
    saved = {}
    for by in ("family", "auto"):
        saved[by] = tmp_path / f"{by}.json"
        saved[by].write_text(cli("split", large, "--dry-run", "--json", "--by", by).out)
    assert groups(kpack.split(large, dry_run=True, previous=saved["family"])) == [
        "gfx9",
        "gfx11",
        "gfx12",
    ]
    monkeypatch.undo()
    kept = kpack.split(large, dry_run=True, previous=saved["auto"], verify=True)
    names = [
        one["name"] for one in json.loads(saved["auto"].read_text())["releases"][0]["projects"]
    ]
    assert [project.name for project in kept.releases[0].projects] == names


@pytest.mark.parametrize("is_large", [True, False])
def test_inspect_estimates_the_default(large, monkeypatch, is_large):
    if not is_large:
        monkeypatch.undo()
    (wheel,) = kpack.split(large, dry_run=True).wheels
    estimates = {one.gpu: one.default for one in kpack.inspect(large).estimates}
    assert estimates == pytest.approx(wheel.downloads, rel=0.12)


def code_object(comment):
    """An ELF file with only a `.comment` section."""
    names = b"\0.comment\0.shstrtab\0"
    content = comment + names
    fields = (3, 224, 1, 0, 0, 64 + len(content), 0, 64, 56, 0, 64, 3, 2)
    header = struct.pack("<16sHHIQQQIHHHHHH", b"\x7fELF\x02\x01\x01", *fields)
    rows = [(0, 0, 0, 0), (1, 1, 64, len(comment)), (10, 3, 64 + len(comment), len(names))]
    return header + content + b"".join(struct.pack("<II16xQQ24x", *row) for row in rows)


def linking(runtime):
    old = b"libamdhip64.so.6"
    return binary("links-hip6.so").replace(old, runtime.encode().ljust(len(old), b"\0"))


def runtime_of(rocm):
    """The stub runtime. From ROCm 6.2 on, it has the function by which that is told."""
    stub, old = binary("libstub.so"), b"__hipUnregisterFatBinary"
    assert old in stub
    return (
        stub if rocm < (6, 2) else stub.replace(old, b"hipGetFuncBySymbol".ljust(len(old), b"\0"))
    )


def is_compressed(result):
    files = files_of(*paths(result, "device"))
    (answer,) = {b"CCOB" in files[name] for name in packs_in(files).values()}
    return answer


@pytest.mark.parametrize("rocm", [(6, 0), (6, 4), (7, 0)])
def test_a_shipped_runtime_without_a_version_in_its_name_decides(tmp_path, out, rocm):
    files = {"demo/lib/libamdhip64.so": runtime_of(rocm)}
    fat = wheel_of(tmp_path, linking("libamdhip64.so"), files=files)
    assert is_compressed(kpack.split(fat, out, verify=True)) == (rocm > (6, 0))
    if rocm == (6, 0):
        with pytest.raises(kpack.KpackError, match=r"old-runtime.*demo/lib/libamdhip64\.so"):
            kpack.split(fat, dry_run=True, compress=True)


@pytest.mark.parametrize(
    ("compiler", "windows", "expected"),
    [
        ("roc-6.3.3 25012", False, True),
        ("roc-6.2.0", False, True),
        ("roc-10.0.0", False, True),
        ("roc-6.1.2", False, False),
        ("Debian 6.4", False, True),
        ("Debian 6.4", True, False),
        ("roc-6.3.3", True, False),
    ],
)
def test_otherwise_the_compiler_decides(tmp_path, out, compiler, windows, expected):
    code = code_object(f"clang version 18.0.0 (llvm-project {compiler})\0".encode())
    content = library(bundle({"gfx1100": code}), windows=windows)
    result = kpack.split(wheel_of(tmp_path, content), out)
    assert is_compressed(result) == expected and result.wheels[0].runtime is None
