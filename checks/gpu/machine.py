"""Run `run.c` on this machine's first AMD GPU, or under the command in KPACK_GPU_RUNNER."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from checks.pretend_gpu.tools import RUNTIMES, Runtime, fetch_runtime
from tests.support import run

HERE = Path(__file__).parent
RUNNER = shlex.split(os.environ.get("KPACK_GPU_RUNNER", ""))


def chosen_runtime():
    name = os.environ.get("KPACK_GPU_RUNTIME") or RUNTIMES[-1]
    return fetch_runtime(name) if name in RUNTIMES else Runtime(Path(name).absolute())


class Machine:
    """A GPU with one HIP runtime. `gpu` is its target, such as gfx942."""

    def __init__(self, runtime, folder):
        if not RUNNER and not any(os.path.exists(f"/dev/{name}") for name in ("kfd", "dxg")):
            advice = "Set KPACK_GPU_RUNNER to a command to run under: see docs/runtime.md"
            pytest.exit(f"this machine has no AMD GPU. {advice}", returncode=1)
        self.runtime, self._folder = runtime, folder
        search = f"-Wl,-rpath,{runtime.library.parent},--allow-shlib-undefined"
        link = runtime.library, "-ldl", search, *runtime.link_flags
        run("cc", "-O1", "-Wall", "-Werror", HERE / "run.c", *link, "-o", folder / "run")
        ((target,),) = self.results("target")
        self.gpu = target.partition(":")[0]

    def start(self, *arguments, **variables):
        # Only the program gets these variables, since the runner may need another C library.
        variables = {"XDG_CACHE_HOME": self._folder, **self.runtime.variables, **variables}
        settings = [f"{name}={value}" for name, value in variables.items()]
        command = [*RUNNER, "env", *settings, self._folder / "run", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=1200)

    def results(self, *arguments, **variables):
        """The words of each line of results. The job must succeed, with no word from the loader."""
        done = self.start(*arguments, **variables)
        assert done.returncode == 0 and "kpack:" not in done.stderr, done.stderr
        return results_of(done)


def results_of(done):
    return [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("result")]
