"""A wheel of PyTorch's shape, made of Debian's ROCm: split it, install it, and call into it."""

import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

import kpack
from checks.pretend_gpu import launch
from checks.real_rocm import calls, debian
from checks.real_rocm.test_tree import assert_needs_its_database
from fixtures.wheels import make_wheel
from tests.support import KPACK, Environment, run

GPU = "gfx1100"


def older_fat_release(folder):
    """It has the wheel's paths, each with other content."""
    with zipfile.ZipFile(debian.torch_wheel()) as wheel:
        names = [name for name in wheel.namelist() if name.startswith("torch/")]
    return make_wheel(folder, dict.fromkeys(names, b"old"), name="torch", version="2.9.0")


@pytest.fixture(scope="module")
def installs():
    """A plain install of the split wheel, and one for `GPU` that upgrades a fat release."""
    work = Path(tempfile.mkdtemp(dir=debian.tree().parent, prefix="work-"))
    run(*KPACK, "split", debian.torch_wheel(), "-o", work / "out")
    # pip installs the device wheels first, and then deletes all that the fat release had.
    narrowed = Environment(work / "narrowed", "pip").install(older_fat_release(work))
    yield {
        "plain": Environment(work / "plain").install("torch", links=work / "out"),
        "narrowed": narrowed.install("--upgrade", f"torch[device-{GPU}]", links=work / "out"),
    }
    shutil.rmtree(work)


def test_real_calls_load_the_same_code(installs, program, fat_code):
    environment = installs["narrowed"]
    groups = {one.name.split("-")[0][13:] for one in environment.site.glob("*_gfx*.dist-info")}
    assert groups == {"gfx11_generic", "gfx110x", GPU}
    lib = environment.site / "torch/lib"
    for library in debian.LIBRARIES:
        done = calls.call(program, lib, library, GPU)
        assert done[:2] == (0, fat_code(library, GPU)), done.messages
    assert calls.call(program, lib, "rocrand", "gfx90a").status != 0
    assert kpack.doctor(environment.prefix, gpus=GPU).findings == ()
    assert_needs_its_database(program, lib, GPU, environment.site / "torch.kpack")


@pytest.mark.parametrize("library", debian.LARGE_LIBRARIES)
@pytest.mark.parametrize("gpu", [GPU, "gfx90a"])
def test_the_large_libraries_load_the_same_code(installs, library, gpu):
    fat = launch(debian.soname(debian.large_libraries() / debian.LIB, library), gpu)
    assert fat.gpus[0].digest and not fat.crash
    print(f"{library} on {gpu}: {fat.gpus[0].launched} launches, {fat.gpus[0].failed} failed")
    for form, environment in installs.items():
        split = launch(debian.soname(environment.site / "torch/lib", library), gpu)
        if form == "plain" or gpu == GPU:
            assert (split.gpus, split.crash) == (fat.gpus, None)
        else:
            assert not any(one.digest for one in split.gpus)
