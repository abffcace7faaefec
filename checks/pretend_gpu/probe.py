"""Start the probe on one library, and say how it ended."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from checks.pretend_gpu import tools
from checks.pretend_gpu.results import LibraryResult, read_events
from checks.pretend_gpu.topology import has_feature, parse_gpus, write_topology

STANDARD_ERROR = 2


def launch(
    library: Path,
    gpus: str,
    *,
    only: int | None = None,
    runtime: Path | None = None,
    environment: Mapping[str, str] | None = None,
    timeout: float = 300,
) -> LibraryResult:
    """Launch each kernel of a library on each pretend GPU, in a process of its own.

    Args:
        library: a shared library, where it is installed.
        gpus: the machine's GPUs, all visible at once, such as `gfx1100,gfx90a:xnack-`.
        only: launch on this GPU alone, counted from 0.
        runtime: a `libamdhip64` to use in place of ROCm 7.14's.
        environment: more variables for the runtime, such as `HIP_VISIBLE_DEVICES`.
        timeout: the seconds after which the process counts as crashed.
    """
    machine = parse_gpus(gpus)
    runtime = Path(runtime or tools.default_runtime()).absolute()
    programs = tools.programs(runtime)
    settings = {
        **os.environ,
        **(environment or {}),
        "HSA_XNACK": str(int(has_feature(machine, "xnack+"))),
        "HSA_ENABLE_SDMA": "0",  # driver.c knows only compute queues.
        "HSA_DISABLE_IMAGE": "1",  # Image support would ask the graphics driver.
        "AMD_COMGR_CACHE_DIR": str(tools.CACHE / "comgr"),
        "LD_AUDIT": str(programs / "isolate.so"),
        "PRETEND_GPU_COUNT": str(len(machine)),
        "PRETEND_LIBRARY": str(Path(library).absolute()),  # Not resolved: links are worth testing.
        "PRETEND_RUNTIME": str(runtime),
        "PRETEND_STAND_IN": str(tools.stand_in(library)),
    }
    command = [str(programs / "probe")]
    if only is not None:
        command.append(str(only))

    result = LibraryResult(str(library))
    with tempfile.TemporaryDirectory(prefix="pretend-gpu-") as name:
        work = Path(name)
        write_topology(work / "topology", machine)
        result.crash = _run(command, work, settings, timeout)
        read_events(work, result)

    hides_gpus = any(name.endswith("_VISIBLE_DEVICES") for name in settings)
    if result.error:
        result.crash = None
    elif result.crash:
        if result.gpus:
            result.gpus[-1].crashed = True
    elif not result.kernels:
        result.error = "no kernel was registered"
    elif not result.gpus or (only is None and not hides_gpus and len(result.gpus) < len(machine)):
        result.error = "the runtime does not know one of the GPUs"
    result.ok = not (result.crash or result.error or any(gpu.failed for gpu in result.gpus))
    return result


def _run(command: list[str], work: Path, settings: dict[str, str], timeout: float) -> str | None:
    """How the process crashed, or None if it ended well."""
    try:
        done = subprocess.run(
            command, cwd=work, env=settings, stdout=STANDARD_ERROR, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return "timeout"
    if done.returncode < 0:
        return signal.Signals(-done.returncode).name
    if done.returncode > 0:
        return f"exit {done.returncode}"
    return None
