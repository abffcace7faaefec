"""`make ship`: installed in each way, away from the checkout, kpack does its main job."""

import os
import sys
import zipfile

import pytest

from loader.build import PLATFORMS
from tests.support import ROOT, run, wheel_of

UV = [sys.executable, "-m", "uv"]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "-o", dist, ROOT)
    return {
        "wheel": next(dist.glob("*.whl")),
        "sdist": next(dist.glob("*.tar.gz")),
        "git": f"git+file://{ROOT}",
    }


def assert_it_works(program, tmp_path):
    wheels = [
        wheel_of(tmp_path, "mixed-forms.so"),
        wheel_of(tmp_path, "windows/lld.dll", name="pe"),
    ]
    assert "Verified" in run(program, "split", *wheels, "-o", "out", "--verify", cwd=tmp_path)
    assert run(program, "--version", cwd=tmp_path).startswith("kpack ")


def test_the_wheel_carries_its_data(sources):
    names = zipfile.ZipFile(sources["wheel"]).namelist()
    tables = [f"kpack/gpus/{name}.toml" for name in ("registry", "databases", "capabilities")]
    loaders = [f"kpack/loaders/native/bin/{name}" for name in PLATFORMS]
    assert {"kpack/py.typed", *tables, *loaders} <= set(names)
    assert any(name.endswith("licenses/LICENSE") for name in names)
    run(sys.executable, "-m", "twine", "check", "--strict", sources["wheel"], sources["sdist"])


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
@pytest.mark.parametrize("installer", ["pip", "pipx", "uv tool"])
def test_installed(tmp_path, sources, source, installer):
    folders = {
        "PIPX_HOME": "pipx",
        "PIPX_BIN_DIR": "bin",
        "PIPX_MAN_DIR": "man",
        "UV_TOOL_DIR": "uv",
        "UV_TOOL_BIN_DIR": "bin",
    }
    environment = os.environ | {name: str(tmp_path / folder) for name, folder in folders.items()}
    if installer == "pip":
        run(sys.executable, "-m", "venv", tmp_path)
    command = {
        "pip": [tmp_path / "bin/pip"],
        "pipx": [sys.executable, "-m", "pipx"],
        "uv tool": [*UV, "tool"],
    }
    run(*command[installer], "install", sources[source], env=environment, cwd=tmp_path)
    assert_it_works(tmp_path / "bin/kpack", tmp_path)


def test_the_whole_suite_passes_with_the_lower_bounds(tmp_path):
    run(*UV, "venv", "--python", sys.executable, tmp_path / "venv")
    install = [*UV, "pip", "install", "--python", tmp_path / "venv"]
    run(*install, "--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml")
    run(*install, "pytest", "pytest-xdist", "pip", "trustme", "uv")
    print(
        run(
            tmp_path / "venv/bin/python",
            "-m",
            "pytest",
            "-q",
            "-x",
            "-n2",
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
        )
    )
