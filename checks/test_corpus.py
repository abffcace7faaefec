"""`make corpus`: every public wheel through every command, judged by the independent audit."""

import filecmp
import os
import shutil
import sys

import pytest

import kpack
from checks import public
from tests.support import Environment, paths, run

ROWS = public.rows()
OLD_RUNTIME, SPLIT, NO_CODE = "own HIP runtime", "already split", "no device code"


def rows(*, without=(), having=""):
    chosen = [
        r
        for r in ROWS
        if having in r["what it exercises"]
        and not any(text in r["what it exercises"] for text in without)
    ]
    ids = [f"{row['requirement']}-{row['platform']}" for row in chosen]
    return pytest.mark.parametrize("fat", chosen, ids=ids, indirect=True)


@pytest.fixture
def fat(request, tmp_path):
    row = request.param
    yield public.fetch(row["requirement"], row["platform"], row["python"])
    shutil.rmtree(tmp_path)


def audit(*arguments, **environment):
    output = run(
        sys.executable,
        "-B",
        public.SHARED / "audit/audit.py",
        *arguments,
        env=os.environ | environment,
    )
    print(arguments[0], output, end="")
    return output


def verified(folder, fat):
    verdict = kpack.verify(folder, against=fat)
    assert verdict.findings == ()
    assert verdict.lookups > 0
    return verdict


@rows(without=(SPLIT, NO_CODE))
def test_split_and_merge(fat, tmp_path, amd_libraries):
    split, merged = tmp_path / "split", tmp_path / "merged"
    result = kpack.split(fat, split, force=True)
    (loader,) = amd_libraries.glob("librocm_kpack*")
    said = audit("split", fat, split, KPACK_LOADER=str(loader))
    assert "(0 left whole)" in said
    assert f" {verified(split, fat).lookups} kernel lookups" in said

    # Plain bundles of a wheel that came compressed would be too large for the audit.
    (whole,) = paths(kpack.merge(paths(result), merged, compress="jax_rocm7_pjrt" in fat.name))
    verified(merged, fat)
    audit("thin", fat, whole, ",".join(result.wheels[0].downloads))


@rows(without=(SPLIT, NO_CODE))
@pytest.mark.parametrize("count", [1, 2])
def test_thin(fat, out, count):
    present = list(kpack.inspect(fat).code)
    gpus = list(dict.fromkeys(["gfx1100" if "gfx1100" in present else present[-1], *present]))[
        :count
    ]
    (thin,) = paths(kpack.thin(fat, out, gpus=gpus))
    said = audit("thin", fat, thin, ",".join(gpus))
    assert f" {verified(out, fat).lookups} kernel lookups" in said
    (again,) = paths(kpack.thin(thin, out / "again", gpus=gpus))
    assert filecmp.cmp(thin, again, shallow=False)
    if "onnxruntime" in fat.name and count == 1:
        assert thin.stat().st_size < fat.stat().st_size / 2


@rows(having=OLD_RUNTIME)
def test_a_wheel_with_an_old_runtime_is_refused(fat, out):
    with pytest.raises(kpack.KpackError, match="cannot read kernel packs"):
        kpack.split(fat, out)
    assert not out.exists()


@rows(having=SPLIT)
def test_a_split_wheel_without_its_packs_is_refused(fat, out):
    with pytest.raises(kpack.KpackError, match=r"rocfft\.dll is already split"):
        kpack.split(fat, out)
    with pytest.raises(kpack.KpackError, match=r"rocfft\.dll is already split"):
        kpack.thin(fat, out, gpus="gfx1100")
    with pytest.raises(kpack.KpackError, match="no kernel pack was given"):
        kpack.merge(fat, out)
    assert [finding.kind for finding in kpack.verify(fat).findings] == ["missing-kernel"]
    assert not out.exists()


@rows(having=NO_CODE)
def test_a_wheel_without_device_code_is_copied(fat, out):
    (copy,) = paths(kpack.split(fat, out), "copy")
    assert filecmp.cmp(fat, copy, shallow=False)


def test_a_budget_parts_a_family(out):
    fat = public.fetch("jax-rocm7-pjrt")
    result = kpack.split(fat, out, max_size="20MB", max_host_size="130MB")
    devices = result.wheels[0].outputs[1:]
    assert all(device.size <= 20_000_000 for device in devices)
    assert sum(any(gpu.startswith("gfx10") for gpu in device.gpus) for device in devices) > 1
    audit("split", fat, out)


def test_thin_env_and_doctor_on_what_uv_installed(tmp_path, out):
    # These have py3-none tags, so they install under any Python.
    fat = [public.fetch(name) for name in ("bitsandbytes", "ftllm-rocm", "jax-rocm7-pjrt")]
    environment = Environment(tmp_path / "thin").install("--no-deps", *fat)
    assert kpack.doctor(environment.prefix, gpus="gfx1100").ok
    savings = kpack.thin_env(environment.prefix, gpus="gfx1100").packages
    print(savings)
    assert [saving.saved_bytes > 1e6 for saving in savings] == [True] * 3
    assert kpack.doctor(environment.prefix, gpus="gfx1100").ok
    assert {f.kind for f in kpack.doctor(environment.prefix, gpus="gfx90a").findings} == {
        "other-gpu"
    }
    environment.uninstall_all()
    assert not environment.files()

    result = kpack.split(fat[0], out)
    environment.install("--no-deps", *paths(result, "host"))
    (finding,) = kpack.doctor(environment.prefix, gpus="gfx1100").findings
    assert 'pip install "bitsandbytes[device-gfx1100]==0.50.2"' in finding.message
    environment.install("--no-deps", *out.glob("*_gfx11-*"))
    assert kpack.doctor(environment.prefix, gpus="gfx1100").ok
