"""Every `kpack` command, registry file and program that the manual shows is run."""

import os
import re
import sys

import pytest

import kpack
from fixtures.wheels import binary, make_torch, make_wheel
from tests.support import KPACK, ROOT, Environment, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SETTINGS = {"PYTORCH_ROCM_ARCH": "gfx90a;gfx1100", "ROCM_BOOTSTRAP_FORCE_GFX_ARCH": "gfx1100"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def healthy_torch(folder):
    """One that --strict passes. The usual fixture lacks database files on purpose."""
    files = {"torch/__init__.py": b"", "torch/lib/libtorch_hip.so": binary("plain.so")}
    return make_wheel(folder, files, name="torch", version="2.9.0")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```sh\nkpack " in p.read_text()], ids=lambda p: p.name
)
def test_commands(tmp_path, page):
    Environment(tmp_path / "venv").install(healthy_torch(tmp_path / "wheelhouse"))
    last = run(*KPACK, "split", tmp_path / "wheelhouse", "--dry-run", "--json")
    (tmp_path / "previous.json").write_text(last)
    (tmp_path / "rocm").mkdir()
    for library in ("rocm/librocrand.so", "libfoo.so"):
        (tmp_path / library).write_bytes(binary("plain.so"))
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    lines += re.findall(r"- run: (.*)", "".join(blocks(page, "yaml")))
    variables = os.environ | SETTINGS | {"VIRTUAL_ENV": str(tmp_path / "venv")}
    for command in (line for line in lines if line.startswith("kpack ")):
        if "example.org" in command:
            continue  # tests/commands/thin/fetching has these forms, with a server of its own.
        here = command.replace("/opt/rocm", "rocm")
        run("bash", "-c", here, cwd=tmp_path, env=variables)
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
