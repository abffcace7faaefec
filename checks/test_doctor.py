"""The commands that `doctor` gives do mend an install, with the real pip, uv, Poetry and PDM."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kpack
from checks.indexes import static_index
from tests.support import KPACK, ROOT, run, wheel_of

TOOLS = ("uv", "poetry", "pdm")
SOURCES = {
    "uv": '[[tool.uv.index]]\nname = "own"\nurl = "{}"\ndefault = true\n',
    "poetry": '[[tool.poetry.source]]\nname = "own"\nurl = "{}"\n',
    "pdm": '[[tool.pdm.source]]\nname = "pypi"\nurl = "{}"\n',
}
SYNC = {"uv": "uv sync", "poetry": "poetry sync", "pdm": "pdm install && pdm sync --clean"}
DATABASE = "demo/rocblas/library/TensileLibrary_{}.dat"


@pytest.fixture(scope="session")
def programs():
    """The folders with Poetry and PDM. Each has an environment of its own."""
    folders = []
    for tool, requirement in (("poetry", "poetry"), ("pdm", "pdm[locked]")):
        prefix = ROOT / "build/doctor" / tool
        if not (prefix / "bin" / tool).exists():
            run(sys.executable, "-m", "uv", "venv", "--clear", "-p", sys.executable, prefix)
            run(sys.executable, "-m", "uv", "pip", "install", "-p", prefix, requirement)
        folders.append(prefix / "bin")
    return [*folders, Path(sys.executable).parent]


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    """The publisher's index, and a mirror that has copied only what a gfx1100 needs."""
    folder = tmp_path_factory.mktemp("indexes")
    with static_index(folder / "publisher") as publisher, static_index(folder / "mirror") as mirror:
        for index in (publisher, mirror):
            job = index.job()
            files = {DATABASE.format(gpu): gpu.encode() for gpu in ("gfx90a", "gfx1100", "gfx1201")}
            wheel_of(job / "wheelhouse", files=files, headers="Provides-Extra: plots\n")
            index.publish(job, f"--index-url {publisher.simple}")
        for name in ("gfx9", "gfx12"):
            shutil.rmtree(mirror.folder / f"site/simple/demo-device-{name}")
        yield publisher, mirror


class Project:
    """A project that needs `demo[device-gfx1100,plots]`, installed by `tool` from `index`."""

    def __init__(self, folder, tool, index, programs, more=""):
        self.folder, self.tool = folder / "app", tool
        self.folder.mkdir()
        (self.folder / "pyproject.toml").write_text(
            '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'
            f'dependencies = ["demo[device-gfx1100,plots]>=1"]\n{more}\n'
            f"[tool.poetry]\npackage-mode = false\n{SOURCES.get(tool, '').format(index.simple)}"
        )
        run(
            sys.executable,
            "-m",
            "venv",
            *["--without-pip"] * (tool != "pip"),
            self.folder / ".venv",
        )
        (self.site,) = self.folder.glob(".venv/lib/*/site-packages")
        folders = [self.folder / ".venv/bin", *programs, "/usr/bin", "/bin"]
        self.settings = {
            "HOME": str(folder),
            "PATH": os.pathsep.join(map(str, folders)),
            "VIRTUAL_ENV": str(self.folder / ".venv"),
            "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
            "PDM_CHECK_UPDATE": "false",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_NO_SYSTEM_CONFIG": "1",
            # Whatever names no index gets this one.
            "PIP_INDEX_URL": index.simple,
            **({"UV_DEFAULT_INDEX": index.simple} if tool == "uv pip" else {}),
        }
        self.shell(SYNC.get(tool, f'{tool} install "demo[device-gfx1100]"'))
        assert self.findings("gfx1100") == []

    def shell(self, line):
        run("bash", "-c", line, cwd=self.folder, env=self.settings)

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
            assert command.startswith(self.tool)
            self.shell(command)
        assert self.findings(f"{gpus},gfx1100") == []


@pytest.mark.parametrize("tool", ["pip", "uv pip", *TOOLS])
@pytest.mark.parametrize("origin", ["publisher", "mirror"])
def test_missing_device_wheels(tmp_path, indexes, programs, tool, origin):
    project = Project(tmp_path, tool, indexes[origin == "mirror"], programs)
    project.mend("gfx90a,gfx1201")
    if tool in TOOLS:
        project.shell(SYNC[tool])
        assert project.findings("gfx90a,gfx1100,gfx1201") == []
        assert "plots" in (project.folder / "pyproject.toml").read_text()


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("table", ["project.optional-dependencies", "dependency-groups"])
def test_an_extra_in_a_group_that_is_not_installed(tmp_path, indexes, programs, tool, table):
    more = f'[{table}]\nmi200 = ["demo[device-gfx90a]"]\n'
    if (tool, table) == ("poetry", "dependency-groups"):
        more += "[tool.poetry.group.mi200]\noptional = true\n"
    project = Project(tmp_path, tool, indexes[0], programs, more)
    # The lock file covers every group, so it may have brought this wheel already.
    project.shell("uv pip uninstall demo-device-gfx9")
    before = (project.folder / "pyproject.toml").read_text()
    project.mend("gfx90a")
    assert (project.folder / "pyproject.toml").read_text() == before


@pytest.mark.parametrize("tool", ["pip", "uv pip", *TOOLS])
def test_damaged_and_lost_files(tmp_path, indexes, programs, tool):
    project = Project(tmp_path, tool, indexes[0], programs)
    (pack,) = project.site.glob("demo/_kpack/*.kpack")
    with pack.open("r+b") as file:  # in place, so through any hard link into a cache
        file.write(b"damage")
    project.mend("gfx1100")
    (project.site / "demo/libdemo.so").unlink()
    project.mend("gfx1100")
    project.shell("uv pip uninstall demo-device-gfx11")
    project.mend("gfx1100")


@pytest.mark.parametrize("tool", ["pip", "uv pip", *TOOLS])
def test_a_wheel_of_an_older_release_that_owns_the_same_files(tmp_path, indexes, programs, tool):
    project = Project(tmp_path, tool, indexes[0], programs)
    old = wheel_of(tmp_path / "old", files={DATABASE.format("gfx1100"): b"old"}, version="0.9")
    kpack.split(old, tmp_path / "old/dist", by="target", allow="missing-database")
    project.shell(f"uv pip install --no-deps {tmp_path}/old/dist/demo_device_gfx1100-*.whl")
    project.mend("gfx1100")
    assert not list(project.site.glob("*-0.9.dist-info"))
