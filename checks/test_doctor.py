"""The commands that `doctor` gives do mend an install, with the real pip, uv, Poetry and PDM."""

import json
import re
import shutil
import subprocess

import pytest

import kpack
from checks.indexes import static_index
from checks.projects import Project
from fixtures.wheels import binary
from tests.support import KPACK, wheel_of

TOOLS = ("uv", "poetry", "pdm")
SYNC = {"uv": "uv sync", "poetry": "poetry sync", "pdm": "pdm install && pdm sync --clean"}
DATABASE = "demo/rocblas/library/TensileLibrary_{}.dat"


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    """The publisher's index, and a mirror that has copied only what a gfx1100 needs."""
    folder = tmp_path_factory.mktemp("indexes")
    with static_index(folder / "publisher") as publisher, static_index(folder / "mirror") as mirror:
        for index in (publisher, mirror):
            job = index.job()
            files = {DATABASE.format(gpu): gpu.encode() for gpu in ("gfx90a", "gfx1100", "gfx1201")}
            files["demo/librocblas.so"] = binary("readers/bfd.so")
            wheel_of(job / "wheelhouse", files=files, headers="Provides-Extra: plots\n")
            index.publish(job, f"--index-url {publisher.simple}")
        for name in ("gfx9", "gfx12"):
            shutil.rmtree(mirror.folder / f"site/simple/demo-device-{name}")
        yield publisher, mirror


class Application(Project):
    """It needs `demo[device-gfx1100,plots]`, which `tool` has installed."""

    def __init__(self, folder, tool, index, more=""):
        super().__init__(folder, tool, index)
        self.declare("demo[device-gfx1100,plots]>=1", more)
        self.shell(SYNC.get(tool, f'{tool} install "demo[device-gfx1100]"'))
        assert self.findings("gfx1100") == []

    def findings(self, gpus):
        command = [*KPACK, "doctor", "--json", "--gpus", gpus]
        done = subprocess.run(command, cwd=self.folder, env=self.settings, capture_output=True)
        return [finding["message"] for finding in json.loads(done.stdout)["findings"]]

    def mend(self, gpus):
        """Do as `doctor` says. The fault must be gone, and stay so when the tool runs again."""
        messages = self.findings(gpus)
        assert messages
        for message in messages:
            if source := re.search(r'add (".*") to (\[\[\S+\]\])', message):
                with (self.folder / "pyproject.toml").open("a") as settings:
                    print(f'{source[2]}\nname = "added"\nurl = {source[1]}', file=settings)
            command = message.partition("run: ")[2]
            assert re.sub(r"^uv cache clean [^&]*&& ", "", command).startswith(self.tool)
            self.shell(command)
        assert self.findings(f"{gpus},gfx1100") == []


@pytest.mark.parametrize("tool", ["pip", "uv pip", *TOOLS])
@pytest.mark.parametrize("origin", ["publisher", "mirror"])
def test_missing_device_wheels(tmp_path, indexes, tool, origin):
    project = Application(tmp_path, tool, indexes[origin == "mirror"])
    project.mend("gfx90a,gfx1201")
    if tool in TOOLS:
        project.shell(SYNC[tool])
        assert project.findings("gfx90a,gfx1100,gfx1201") == []
        assert "plots" in (project.folder / "pyproject.toml").read_text()


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("table", ["project.optional-dependencies", "dependency-groups"])
def test_an_extra_in_a_group_that_is_not_installed(tmp_path, indexes, tool, table):
    more = f'[{table}]\nmi200 = ["demo[device-gfx90a]"]\n'
    if (tool, table) == ("poetry", "dependency-groups"):
        more += "[tool.poetry.group.mi200]\noptional = true\n"
    project = Application(tmp_path, tool, indexes[0], more)
    # The lock file covers every group, so it may have brought this wheel already.
    project.shell("uv pip uninstall demo-device-gfx9")
    before = (project.folder / "pyproject.toml").read_text()
    project.mend("gfx90a")
    assert (project.folder / "pyproject.toml").read_text() == before


@pytest.mark.parametrize("tool", ["pip", "uv pip", *TOOLS])
def test_damaged_and_lost_files(tmp_path, indexes, tool):
    project = Application(tmp_path, tool, indexes[0])
    (pack,) = project.site.glob("demo.kpack/*.kpack")
    with pack.open("r+b") as file:  # in place, so through any hard link into a cache
        file.write(b"damage")
    project.mend("gfx1100")
    (project.site / "demo/libdemo.so").unlink()
    project.mend("gfx1100")
    project.shell("uv pip uninstall demo-device-gfx11")
    project.mend("gfx1100")


@pytest.mark.parametrize("tool", ["pip", "uv pip", *TOOLS])
def test_a_wheel_of_an_older_release_does_no_harm(tmp_path, indexes, tool):
    project = Application(tmp_path, tool, indexes[0])
    old = wheel_of(tmp_path / "old", files={DATABASE.format("gfx1100"): b"old"}, version="0.9")
    kpack.split(
        old, tmp_path / "old/dist", by="target", databases="rocblas", allow="missing-database"
    )
    project.shell(f"uv pip install --no-deps {tmp_path}/old/dist/demo_device_gfx1100-*.whl")
    project.shell("uv pip uninstall demo-device-gfx1100")
    assert project.findings("gfx1100") == []
