"""kpack's loader on the machines of real users, in each of AMD's runtimes."""

import os
import re

import pytest

from checks.pretend_gpu import launch
from checks.pretend_gpu.tools import VERSIONS
from checks.runtime.support import install, loaded, rebuilt, wheels_for, write
from fixtures.wheels import BIN, binary
from tests.support import LIBRARY, run, wheel_of

FIXTURE = "code-object-v5.so"
ADVICE = 'kpack: demo has no GPU code installed for {0}. Run: pip install "demo[device-{0}]==1.0"\n'
NO_CODE = {"hipErrorInvalidImage": 2}

every_runtime = pytest.mark.parametrize("runtime", VERSIONS)


def fat_code(gpu, fixture=FIXTURE):
    return loaded(BIN / fixture, gpu)


def split_wheels(folder, *options, content=FIXTURE):
    return write("split", wheel_of(folder, content), folder / "split", *options)


def split_library(folder, *gpus, options=()):
    wheels = wheels_for("demo", split_wheels(folder, *options), gpus)
    return install(wheels, folder / "site") / LIBRARY


def assert_only_errors(result, runtime):
    (gpu,) = result.gpus
    assert gpu.digest is None
    if runtime == "7.2.4":
        # This one crashes on any launch that finds no code, in a fat library too.
        assert result.crash == launch(BIN / FIXTURE, "gfx1030", runtime=runtime).crash == "SIGSEGV"
    else:
        assert (result.crash, gpu.launched, gpu.failed) == (None, 2, 2)


@every_runtime
def test_a_missing_pack_is_named_once_with_its_command(tmp_path, capfd, runtime):
    library = split_library(tmp_path, "gfx90a")
    capfd.readouterr()
    assert_only_errors(launch(library, "gfx1100", runtime=runtime), runtime)
    assert capfd.readouterr().err.count(ADVICE.format("gfx1100")) == 1


@pytest.mark.parametrize(
    ("runtime", "fixture", "machine", "value"),
    [
        *((runtime, FIXTURE, "gfx1101", "11.0.0") for runtime in VERSIONS),
        ("7.14", "mixed-targets.so", "gfx1031", "10.3.0"),
    ],
)
def test_the_advised_override_works_after_the_import(
    tmp_path, capfd, runtime, fixture, machine, value
):
    wheels = split_wheels(tmp_path, "--by", "target", content=fixture)
    library = install(wheels, tmp_path / "site") / LIBRARY
    capfd.readouterr()
    assert not launch(library, machine, runtime=runtime).ok
    (setting,) = re.findall(r"kpack: .*, set (.*)", capfd.readouterr().err)
    assert setting == f"HSA_OVERRIDE_GFX_VERSION={value}"
    late = {"runtime": runtime, "environment": {"PRETEND_LATE_SETTING": setting}}
    fat, split = (launch(one, machine, **late).gpus for one in (BIN / fixture, library))
    assert split == fat and fat[0].digest


@every_runtime
def test_a_compressed_pack_loads(tmp_path, capfd, runtime):
    """HIP 6.0.2 cannot read it, so there the loader decompresses it."""
    library = split_library(tmp_path, "gfx1100", options=["--compress"])
    capfd.readouterr()
    digest = loaded(library, "gfx1100", runtime=runtime, environment={"KPACK_DEBUG": "1"})
    assert digest == fat_code("gfx1100")
    assert ("loader decompresses" in capfd.readouterr().err) == (runtime == "6.0.2")


@every_runtime
@pytest.mark.parametrize("fault", ["cut short", "flipped", "another build's"])
def test_a_bad_pack_is_named_and_not_used(tmp_path, capfd, runtime, fault):
    library = split_library(tmp_path, "gfx1100")
    (pack,) = (tmp_path / "site").rglob("*gfx11.kpack")
    content = bytearray(pack.read_bytes())
    if fault == "cut short":
        del content[len(content) // 2 :]
    elif fault == "flipped":
        content[57] ^= 0x10
    else:
        other = split_wheels(tmp_path / "other", content=rebuilt(binary(FIXTURE)))
        content = next(install(other, tmp_path / "other/site").rglob("*gfx11.kpack")).read_bytes()
    pack.write_bytes(content)
    capfd.readouterr()
    assert_only_errors(launch(library, "gfx1100", runtime=runtime), runtime)
    assert pack.name in capfd.readouterr().err


def test_each_wheel_in_a_folder_of_its_own(tmp_path):
    split_wheels(tmp_path)
    wheels = [next(tmp_path.glob(f"split/{name}-*")) for name in ("demo", "demo_device_gfx11")]
    sites = [install([wheel], tmp_path / wheel.stem) for wheel in wheels]
    setting = {"PYTHONPATH": os.pathsep.join(map(str, sites))}
    assert loaded(sites[0] / LIBRARY, "gfx1100", environment=setting) == fat_code("gfx1100")


@pytest.mark.parametrize("content", [FIXTURE, "lld.so", "gold.so", "last-section.so"])
@pytest.mark.parametrize(
    "tool",
    [["strip"], ["llvm-strip-22"], ["patchelf", "--add-rpath", "/a/long/way" * 20]],
    ids=lambda tool: tool[0],
)
def test_a_host_that_another_tool_has_edited(tmp_path, content, tool):
    library = install(split_wheels(tmp_path, content=content), tmp_path / "site") / LIBRARY
    run(*tool, library)
    assert loaded(library, "gfx1100") == fat_code("gfx1100", content)


@pytest.mark.parametrize(("form", "without_code"), [("fat", "gfx1030"), ("thinned", "gfx90a")])
def test_a_gpu_without_code_spoils_those_listed_after_it(tmp_path, form, without_code):
    wheels = [wheel_of(tmp_path, FIXTURE)]
    if form == "thinned":
        wheels = write("thin", *wheels, tmp_path / "thin", "--gpus", "gfx1100")
    library = install(wheels, tmp_path / "site") / LIBRARY
    machine, code = f"{without_code},gfx1100", fat_code("gfx1100")
    (spoiled,) = launch(library, machine, only=1).gpus
    assert (spoiled.gpu, spoiled.errors, spoiled.digest) == ("gfx1100", NO_CODE, None)

    assert loaded(library, machine, environment={"HIP_VISIBLE_DEVICES": "1"}) == code
    assert loaded(library, f"gfx1100,{without_code}", only=0) == code
