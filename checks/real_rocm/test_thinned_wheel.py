"""The wheel of PyTorch's shape, thinned for a Radeon: it loads what the fat one does."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

import kpack
from checks.pretend_gpu import launch
from checks.real_rocm import calls, debian
from tests.commands.thin.support import installed
from tests.support import paths

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


@pytest.fixture(scope="module")
def fat_site():
    folder = Path(tempfile.mkdtemp(dir=debian.tree().parent, prefix="work-"))
    yield installed(folder, debian.torch_wheel())
    shutil.rmtree(folder)


def loaded(program, site, gpu):
    """For each library, whether its call succeeded, and the hashes of the code that it loaded."""
    lib, code = site / "torch/lib", {}
    for library in debian.LIBRARIES:
        done = calls.call(program, lib, library, gpu)
        code[library] = (done.status == 0, done.code_objects)
    for library in debian.LARGE_LIBRARIES:
        ran = launch(debian.soname(lib, library), gpu)
        digests = tuple(filter(None, (device.digest for device in ran.gpus)))
        code[library] = (bool(digests) and not ran.crash, digests)
    return code


@pytest.mark.parametrize(
    ("product", "gpu", "override", "is_needed"),
    [("RX 6700 XT", "gfx1031", "10.3.0", True), ("RX 7800 XT", "gfx1101", "11.0.0", False)],
)
def test_with_the_override_and_without(
    work, program, fat_site, monkeypatch, product, gpu, override, is_needed
):
    as_wheel = kpack.thin(debian.torch_wheel(), work / "out", gpus=product, strict=True)
    in_place = shutil.copytree(fat_site, work / "in-place", copy_function=os.link)
    results = [*as_wheel.wheels, kpack.thin_env(in_place, gpus=product, strict=True)]
    for result in results:
        assert result.overrides == ({gpu: override} if is_needed else {})
    print(
        f"{product}: {results[0].outputs[0].size:,} bytes, {results[0].installed_after:,} on disk;"
    )
    print(f"  --exact would save {results[0].saving_with_exact:,}")
    sites = [installed(work / "wheel", *paths(as_wheel)), in_place]

    for value in (None, override):
        if value:
            monkeypatch.setenv(OVERRIDE, value)
        fat = loaded(program, fat_site, gpu)
        working = [library for library, (succeeded, code) in fat.items() if succeeded and code]
        print(f"  with the override {value}, these load code: {', '.join(working) or 'none'}")
        # hipBLASLt supports no RDNA2 GPU.
        assert len(working) >= 6 or (is_needed and not value)
        for site in sites:
            assert loaded(program, site, gpu) == fat
        for site in (fat_site, *sites):
            verdict = kpack.doctor(site, gpus=product)
            assert verdict.ok == bool(value or not is_needed), verdict.findings
            assert verdict.ok or any(
                f"{OVERRIDE}={override}" in f.message for f in verdict.findings
            )
