"""The manual's recipes keep a thinned wheel through upgrades. The index is on loopback."""

import os
import re
import sys

import pytest

from fixtures.wheels import make_wheel
from tests.commands.thin.fetching.server import Server
from tests.commands.thin.fetching.support import OWN, fetch, torch
from tests.support import ROOT, run

PIP, UV = re.findall(
    r"```sh\n(.*?)```",
    (ROOT / "docs/thinning.md").read_text().partition("## Keeping it thin")[2],
    re.DOTALL,
)[:2]


@pytest.fixture
def shell(tmp_path):
    """Runs commands beside `mine/`. The index has a newer torch, and a package that needs torch."""
    with Server() as server:
        server.add(torch(tmp_path / "in"))
        fetch(server, tmp_path / "mine")
        server.add(torch(tmp_path / "in", version="2.9.1+rocm7.1"))
        needs = "Requires-Dist: torch\n"
        server.add(
            make_wheel(tmp_path / "in", {}, name="vision", tag="py3-none-any", headers=needs)
        )
        environment = {
            "PATH": os.pathsep.join([f"{tmp_path}/.venv/bin", f"{sys.prefix}/bin", os.defpath]),
            "HOME": str(tmp_path),
            "PIP_INDEX_URL": server.index,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_DEFAULT_INDEX": server.index,
            "UV_PYTHON": sys.executable,
        }
        yield lambda script: run("bash", "-ec", script, cwd=tmp_path, env=environment)


def is_thin(folder):
    (site,) = folder.glob(".venv/lib/python*/site-packages")
    assert (site / OWN).exists()
    return not (site / OWN.replace("gfx1100", "gfx942")).exists()


def test_pip(tmp_path, shell):
    run(sys.executable, "-m", "venv", tmp_path / ".venv")
    shell(f"pip install torch==2.9.0\n{PIP}")
    assert is_thin(tmp_path)
    for flags in ("-U torch", "-U --upgrade-strategy eager vision", "--force-reinstall vision"):
        shell(f"pip install {flags}")
        assert is_thin(tmp_path)
    shell("pip config --site unset install.constraint; pip install -U torch")
    assert not is_thin(tmp_path)


def test_uv(tmp_path, shell):
    shell("uv init --bare --name project; uv add torch==2.9.0")
    assert not is_thin(tmp_path)
    for command in (UV, "uv add vision", "uv sync --upgrade", "rm -r .venv; uv sync --locked"):
        shell(command)
        assert is_thin(tmp_path)
