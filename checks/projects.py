"""An application's folder, whose environment pip, uv, Poetry, PDM or pip-tools fills."""

import os
import sys
from functools import cache
from pathlib import Path

from tests.support import ROOT, run

SOURCES = {
    "uv": '[[tool.uv.index]]\nname = "own"\nurl = "{}"\ndefault = true\n',
    "poetry": '[[tool.poetry.source]]\nname = "own"\nurl = "{}"\n',
    "pdm": '[[tool.pdm.source]]\nname = "pypi"\nurl = "{}"\n',
}
_PROGRAMS = {"poetry": "poetry", "pdm": "pdm[locked]", "pip-sync": "pip-tools"}


@cache
def programs():
    """The folders with the tools. Each that the checks' environment lacks gets one of its own."""
    folders = []
    for program, requirement in _PROGRAMS.items():
        prefix = ROOT / "build/tools" / program
        if not (prefix / "bin" / program).exists():
            run(sys.executable, "-m", "uv", "venv", "--clear", "-p", sys.executable, prefix)
            run(sys.executable, "-m", "uv", "pip", "install", "-p", prefix, requirement)
        folders.append(prefix / "bin")
    return [Path(sys.executable).parent, *folders]


class Project:
    """It is managed by `tool`, which sees no index but `index`."""

    def __init__(self, folder, tool, index):
        self.folder, self.tool, self.index = folder / "app", tool, index
        self.folder.mkdir(parents=True)
        self.prefix = self.folder / ".venv"
        run(sys.executable, "-m", "venv", "--without-pip", self.prefix)
        (self.site,) = self.prefix.glob("lib/*/site-packages")
        folders = [self.prefix / "bin", *programs(), "/usr/bin", "/bin"]
        self.settings = {
            "HOME": str(folder),
            "PATH": os.pathsep.join(map(str, folders)),
            "VIRTUAL_ENV": str(self.prefix),
            "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
            "PDM_CHECK_UPDATE": "false",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_NO_SYSTEM_CONFIG": "1",
            # Whatever names no index gets this one.
            "PIP_INDEX_URL": index.simple,
            **({"UV_DEFAULT_INDEX": index.simple} if tool == "uv pip" else {}),
        }
        if tool.startswith("pip"):
            run(sys.executable, "-m", "uv", "pip", "install", "-p", self.prefix, "pip")

    def declare(self, requirement, more=""):
        """Write `pyproject.toml`. `requirement` may be None."""
        dependencies = f'["{requirement}"]' if requirement else "[]"
        source = SOURCES.get(self.tool, "").format(self.index.simple)
        (self.folder / "pyproject.toml").write_text(
            '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'
            f"dependencies = {dependencies}\n{more}\n[tool.pdm]\ndistribution = false\n"
            f"[tool.poetry]\npackage-mode = false\n{source}"
        )

    def shell(self, line):
        return run("bash", "-ec", line, cwd=self.folder, env=self.settings)
