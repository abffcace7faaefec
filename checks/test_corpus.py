"""`make corpus`: every public wheel through every command, judged by `kpack.verify`.

The independent audit is a second judge, where the folder `../shared` has it.
"""

import filecmp
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import kpack
from checks import public
from tests.support import Environment, paths, run, warnings_of

ROWS = public.rows()
OLD_RUNTIME, SPLIT, NO_CODE = "own HIP runtime", "already split", "no device code"
AS_THE_AUDIT_EXPECTS = {"loader": "rocm", "default": "none"}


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


class Audit:
    """The independent audit, if it is there. It is slow, so it runs while the test goes on."""

    def __init__(self):
        # It holds whole files in memory, so two run at once only where there is plenty.
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.pool = ThreadPoolExecutor(2 if memory > 20 << 30 else 1)
        self.runs = []

    def start(self, *arguments, **environment):
        """Returns a list of the texts that it must say, to which the caller may add."""
        expected = []
        if public.AUDIT.exists():
            command = sys.executable, "-B", public.AUDIT, *arguments
            job = self.pool.submit(run, *command, env=os.environ | environment)
            self.runs.append((arguments[0], job, expected))
        return expected

    def finish(self):
        if not public.AUDIT.exists():
            print("judged by kpack.verify alone: the audit is not here")
        for command, job, expected in self.runs:
            said = job.result()
            print(command, said, end="")
            for text in expected:
                assert text in said


@pytest.fixture
def audit():
    audit = Audit()
    yield audit
    audit.pool.shutdown(cancel_futures=True)


def verified_lookups(folder, fat, allow=()):
    """Verify a folder, and return its count of lookups in the audit's words."""
    verdict = kpack.verify(folder, against=fat, allow=allow)
    assert verdict.findings == ()
    assert verdict.lookups > 0
    return f" {verdict.lookups} kernel lookups"


@rows(without=(SPLIT, NO_CODE))
def test_amds_format(fat, out, amd_libraries, audit):
    kpack.split(fat, out, allow="old-runtime", **AS_THE_AUDIT_EXPECTS)
    (loader,) = amd_libraries.glob("librocm_kpack*")
    must_say = audit.start("split", fat, out, KPACK_LOADER=str(loader))
    must_say += ["(0 left whole)", verified_lookups(out, fat, "old-runtime")]
    audit.finish()


@rows(without=(SPLIT, NO_CODE))
def test_split_and_merge(fat, tmp_path, audit):
    split, merged = tmp_path / "split", tmp_path / "merged"
    result = kpack.split(fat, split)
    # This library has 5.5 kB of device code, which is less than the link to the loader takes.
    expected = "jax_rocm7_plugin/_prng.so was left whole: it has no room for the marker"
    notices = [one for one in result.wheels[0].notices if one.message != expected]
    assert {one.kind for one in notices}.isdisjoint({"left-whole", "old-runtime", "needs-rocm-6.2"})
    verified_lookups(split, fat)

    # Plain bundles of a wheel that came compressed would be too large for the audit.
    (whole,) = paths(kpack.merge(paths(result), merged, compress="jax_rocm7_pjrt" in fat.name))
    audit.start("thin", fat, whole, ",".join(result.wheels[0].downloads))
    verified_lookups(merged, fat)
    audit.finish()


@rows(without=(SPLIT, NO_CODE))
def test_thin(fat, tmp_path, audit):
    present = list(kpack.inspect(fat).code)
    first = "gfx1100" if "gfx1100" in present else present[-1]
    in_order = list(dict.fromkeys([first, *present]))
    for count in (1, 2):
        gpus, out = in_order[:count], tmp_path / f"for-{count}"
        (thin,) = paths(kpack.thin(fat, out, gpus=gpus))
        must_say = audit.start("thin", fat, thin, ",".join(gpus))
        must_say.append(verified_lookups(out, fat))
        (again,) = paths(kpack.thin(thin, tmp_path / f"again-{count}", gpus=gpus))
        assert filecmp.cmp(thin, again, shallow=False)
        if "onnxruntime" in fat.name and count == 1:
            assert thin.stat().st_size < fat.stat().st_size / 2
    audit.finish()


@rows(having=OLD_RUNTIME)
def test_amds_format_is_refused_for_an_old_runtime(fat, out):
    with pytest.raises(kpack.KpackError, match="old-runtime"):
        kpack.split(fat, out, loader="rocm")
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
    result = kpack.split(fat, out, max_size="8MB", max_host_size="130MB")
    devices = [one for one in result.wheels[0].outputs if one.role == "device"]
    assert all(device.size <= 8_000_000 for device in devices)
    assert sum(any(gpu.startswith("gfx9") for gpu in device.gpus) for device in devices) > 1
    verified_lookups(out, fat)


@pytest.mark.parametrize(("name", "saving"), [("onnxruntime-rocm", 0.5), ("cupy-rocm-7-0", 0)])
def test_two_python_builds_share_device_wheels(name, saving, tmp_path, out):
    fat = [public.fetch(name, python=python) for python in ("3.11", "3.12")]
    shared = kpack.split(fat, out, share=True, verify=True)
    apart = kpack.split(fat, tmp_path / "apart")

    shared_devices = set(paths(shared, "device"))
    assert all("-py3-none-" in device.name for device in shared_devices)
    assert 2 * len(shared_devices) == len(paths(apart, "device"))
    shared_size = sum(device.stat().st_size for device in shared_devices)
    apart_size = sum(device.stat().st_size for device in paths(apart, "device"))
    print(f"{name}: device wheels take {shared_size:,} bytes, and {apart_size:,} without --share")
    for saved in (apart_size - shared_size, apart.releases[0].shareable_bytes):
        assert saved / apart_size == pytest.approx(saving, abs=0.02)
    assert ("each user downloads less" in warnings_of(shared)) == (saving == 0)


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
