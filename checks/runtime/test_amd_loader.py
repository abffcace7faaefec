"""The faults of AMD's loader are as kpack reports them, and the workarounds work."""

import pytest

from checks.pretend_gpu import launch
from checks.runtime.support import install, loaded, write
from fixtures.wheels import BIN
from tests.support import LIBRARY, Environment, wheel_of

NO_CODE = {"hipErrorInvalidImage": 2}


def fat_code(gpu, fixture="plain.so"):
    return loaded(BIN / fixture, gpu)


def digests(library, gpus):
    result = launch(library, gpus)
    assert result.ok, result
    return [gpu.digest for gpu in result.gpus]


def split_library(folder, fixture="plain.so"):
    wheels = write("split", wheel_of(folder, fixture), folder / "split", "--loader", "rocm")
    return install(wheels, folder / "site") / LIBRARY


@pytest.mark.parametrize("gpus", [("gfx1100", "gfx90a"), ("gfx90a", "gfx1100")], ids=",".join)
def test_the_second_of_two_different_gpus_crashes_when_split(tmp_path, gpus):
    library, machine = split_library(tmp_path), ",".join(gpus)
    expected = [fat_code(gpu) for gpu in gpus]
    result = launch(library, machine)
    first, second = result.gpus
    assert (first.failed, first.digest) == (0, expected[0])
    assert (result.crash, second.crashed, second.digest) == ("SIGSEGV", True, None)

    for number, code in enumerate(expected):
        assert loaded(library, machine, environment={"HIP_VISIBLE_DEVICES": str(number)}) == code
    merged = write("merge", tmp_path / "split", tmp_path / "merged")
    assert digests(install(merged, tmp_path / "whole") / LIBRARY, machine) == expected


@pytest.mark.parametrize(
    ("fixture", "machine"), [("plain.so", "gfx1100,gfx1100"), ("generic.so", "gfx1100,gfx1151")]
)
def test_two_gpus_that_share_their_code_work_when_split(tmp_path, fixture, machine):
    assert digests(split_library(tmp_path, fixture), machine) == [fat_code("gfx1100", fixture)] * 2


def installed_by_uv(folder, link_mode):
    write("split", wheel_of(folder), folder / "split", "--loader", "rocm")
    environment = Environment(folder / "env", "uv")
    environment.install("--link-mode", link_mode, "demo[device-gfx1100]", links=folder / "split")
    return environment


@pytest.mark.parametrize("link_mode", ["clone", "copy", "hardlink"])
def test_uvs_other_link_modes_work(tmp_path, link_mode):
    library = installed_by_uv(tmp_path, link_mode).site / LIBRARY
    assert loaded(library, "gfx1100") == fat_code("gfx1100")


def test_uvs_symlink_mode_hides_the_packs(tmp_path):
    environment = installed_by_uv(tmp_path, "symlink")
    library, code = environment.site / LIBRARY, fat_code("gfx1100")
    assert library.is_symlink()
    (gpu,) = launch(library, "gfx1100").gpus
    assert (gpu.errors, gpu.digest) == (NO_CODE, None)

    (pack,) = environment.site.rglob("*gfx1100.kpack")
    assert loaded(library, "gfx1100", environment={"ROCM_KPACK_PATH": str(pack)}) == code
    options = "--reinstall", "--link-mode", "copy"
    environment.install(*options, "demo[device-gfx1100]", links=tmp_path / "split")
    assert loaded(library, "gfx1100") == code


@pytest.mark.parametrize("fault", ["missing", "truncated"])
def test_without_a_whole_pack_each_launch_fails_in_silence(tmp_path, capfd, fault):
    library = split_library(tmp_path)
    (pack,) = (tmp_path / "site").rglob("*gfx1100.kpack")
    content = pack.read_bytes()
    pack.unlink()
    if fault == "truncated":
        pack.write_bytes(content[: len(content) // 2])
    result = launch(library, "gfx1100")
    assert (result.crash, result.gpus[0].errors) == (None, NO_CODE)
    assert capfd.readouterr() == ("", "")
