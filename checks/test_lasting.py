"""The manual's recipes keep a thinned wheel through upgrades. The index is on loopback."""

import os
import re
import sys

import pytest

from tests.commands.thin.fetching.server import Server
from tests.commands.thin.fetching.support import OWN, lock, small, torch
from tests.support import ROOT, run

FIRST, UV = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/fetching.md").read_text(), re.DOTALL)


@pytest.fixture
def server(tmp_path):
    with Server() as server:
        publish(server, tmp_path, "2.9.0")
        yield server


def publish(server, tmp_path, version):
    server.add(torch(tmp_path / "in", version=f"{version}+rocm7.1"))
    server.add(small(tmp_path, "torchvision", version, needs=f"Requires-Dist: torch=={version}\n"))


@pytest.fixture
def shell(tmp_path, server):
    """Runs commands in the environment `.venv`, on a machine with a gfx1100."""
    environment = {
        "PATH": os.pathsep.join([f"{tmp_path}/.venv/bin", f"{sys.prefix}/bin", os.defpath]),
        "HOME": str(tmp_path),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": server.index,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_DEFAULT_INDEX": server.index,
        "PIP_PYTHON": f"{tmp_path}/.venv",
        "ROCM_BOOTSTRAP_FORCE_GFX_ARCH": "gfx1100",
    }
    return lambda script: run("bash", "-ec", script, cwd=tmp_path, env=environment)


def is_thin(folder):
    (site,) = folder.glob(".venv/lib/python*/site-packages")
    assert (site / OWN).exists()
    return not (site / OWN.replace("gfx1100", "gfx942")).exists()


@pytest.mark.parametrize("installer", ["pip", "uv pip"])
def test_the_same_commands_upgrade(tmp_path, server, shell, installer):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv")
    commands = FIRST.replace("https://example.org/whl/rocm7.1", server.index)
    commands = commands.replace("\npip install", f"\n{installer} install")
    shell(commands)
    assert is_thin(tmp_path)
    publish(server, tmp_path, "2.9.1")
    shell(f"{commands}\n{installer} check")
    assert is_thin(tmp_path) and "2.9.1+rocm7.1" in shell(f"{installer} show torch")
    assert [wheel.name.split("-")[1] for wheel in tmp_path.glob("mine/*.whl")] == ["2.9.1+rocm7.1"]


def test_a_uv_project(tmp_path, server, shell):
    shell("uv init --bare --name project; uv add torch")
    assert not is_thin(tmp_path)
    lock(server, tmp_path / "mine", "torch")
    publish(server, tmp_path, "2.9.1")
    for command in (UV, "uv add torchvision", "uv sync -U", "rm -r .venv; uv sync --locked"):
        shell(command)
        assert is_thin(tmp_path)
