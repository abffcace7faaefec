"""Every `kpack` command, registry file and program that the manual shows is run."""

import os
import re
import sys

import pytest

import kpack
from fixtures.wheels import make_torch
from tests.support import ROOT, Environment, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SETTINGS = {"PYTORCH_ROCM_ARCH": "gfx90a;gfx1100", "ROCM_BOOTSTRAP_FORCE_GFX_ARCH": "gfx1100"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```sh\nkpack " in p.read_text()], ids=lambda p: p.name
)
def test_commands(tmp_path, page):
    Environment(tmp_path / "venv").install(make_torch(tmp_path / "wheelhouse"))
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    lines += re.findall(r"- run: (.*)", "".join(blocks(page, "yaml")))
    for command in (line for line in lines if line.startswith("kpack ")):
        run(
            "bash",
            "-c",
            f"rm -rf dist; {command}" if "--max-size" in command else command,
            cwd=tmp_path,
            env=os.environ | SETTINGS,
        )
    assert any(line.startswith("kpack ") for line in lines)


def test_the_program(tmp_path):
    make_torch(tmp_path / "wheelhouse")
    (program,) = blocks(ROOT / "docs/commands.md", "python")
    assert "torch_device_gfx1100" in run(sys.executable, "-c", program, cwd=tmp_path)


def test_the_registry_file(tmp_path):
    (text,) = blocks(ROOT / "docs/targets.md", "toml")
    (tmp_path / "more.toml").write_text(text)
    assert kpack.check("all", component="mine", registry=tmp_path / "more.toml").targets == (
        "gfx1300",
        "gfx942",
    )
