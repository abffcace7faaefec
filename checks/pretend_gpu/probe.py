"""Start the probe on one library, and say how it ended."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from checks.pretend_gpu import tools
from checks.pretend_gpu.results import LibraryResult, endings, read_events
from checks.pretend_gpu.topology import has_feature, parse_gpus, write_topology

NO_MACHINE_YET = 77  # as in driver.c


def launch(library: Path, gpus: str, **options) -> LibraryResult:
    """`launch_each` for one machine, which has the GPUs `gpus`."""
    (result,) = launch_each(library, [gpus], **options)
    return result


def launch_each(
    library: Path,
    machines: Sequence[str],
    *,
    only: int | None = None,
    runtime: str | Path = "7.14",
    environment: Mapping[str, str] | None = None,
    timeout: int = 300,
) -> list[LibraryResult]:
    """Launch each kernel of a library on each pretend machine, in a process for each.

    Several machines share one opening of the library, before any has its GPUs. kpack's loader then
    joins all installed packs. With one machine, it chooses among them.

    Args:
        library: a shared library, where it is installed.
        machines: for each, its GPUs, all visible at once, such as `gfx1100,gfx90a:xnack-`.
        only: launch on this GPU of a machine alone, counted from 0.
        runtime: one of `tools.RUNTIMES`, or the path of a `libamdhip64`.
        environment: more variables for the runtime, such as `HIP_VISIBLE_DEVICES`. The one in
            `PRETEND_LATE_SETTING`, as `NAME=VALUE`, is set after the library has been opened.
            `PRETEND_WITHHELD` names a render node that is not there, as in a container.
            `PRETEND_ONE_KERNEL` or `PRETEND_NO_LAUNCH` ends the run early, and reports its cost.
        timeout: the seconds after which a process counts as crashed.
    """
    is_version = runtime in tools.RUNTIMES
    hip = tools.fetch_runtime(runtime) if is_version else tools.Runtime(Path(runtime).absolute())
    programs = tools.programs(hip)
    settings = {
        **os.environ,
        **hip.variables,
        **(environment or {}),
        "HSA_ENABLE_SDMA": "0",  # driver.c knows only compute queues.
        "HSA_DISABLE_IMAGE": "1",  # Image support would ask the graphics driver.
        "AMD_COMGR_CACHE_DIR": str(tools.CACHE / "comgr" / str(runtime if is_version else "other")),
        "LD_AUDIT": str(programs / "isolate.so"),
        "PRETEND_LIBRARY": str(Path(library).absolute()),  # Not resolved: links are worth testing.
        "PRETEND_RUNTIME": str(hip.library),
        "PRETEND_SECONDS": str(timeout),
        "PRETEND_STAND_IN": str(tools.stand_in(library)),
    }
    if only is not None:
        settings["PRETEND_ONLY"] = str(only)
    names = [*settings, settings.get("PRETEND_LATE_SETTING", "").partition("=")[0]]
    hides_some = any(name.endswith(("_VISIBLE_DEVICES", "_WITHHELD")) for name in names)
    sees_all = only is None and not hides_some

    results = []
    with tempfile.TemporaryDirectory(prefix="pretend-gpu-") as name:
        work = Path(name)
        if "XDG_CACHE_HOME" not in (environment or {}):
            settings["XDG_CACHE_HOME"] = name  # for what kpack's loader joins
        command = [str(programs / "probe")]
        for number, gpus in enumerate(map(parse_gpus, machines)):
            write_topology(work / f"{number}/topology", gpus)
            command += [str(number), str(len(gpus)), str(int(has_feature(gpus, "xnack+")))]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        done = subprocess.run(command, cwd=work, env=settings, **output)
        sys.stderr.write(done.stdout)
        if done.returncode == NO_MACHINE_YET and len(machines) > 1:
            # A constructor uses the GPU, so the machines cannot share one opening of the library.
            options = {"only": only, "runtime": runtime, "environment": environment}
            return [launch(library, gpus, timeout=timeout, **options) for gpus in machines]
        statuses = endings(work)
        # A machine that never started shares the fate of the process that opened the library.
        statuses += [done.returncode] * (len(machines) - len(statuses))
        for number, gpus in enumerate(machines):
            result = LibraryResult(str(library), messages=done.stdout)
            read_events(work, result)
            read_events(work / str(number), result)
            expected_gpus = len(parse_gpus(gpus)) if sees_all else 1
            _conclude(result, statuses[number], expected_gpus)
            results.append(result)
    return results


def _conclude(result: LibraryResult, status: int, expected_gpus: int) -> None:
    if result.error:
        return
    if status:
        result.crash = _describe(status)
        if result.gpus:
            result.gpus[-1].crashed = True
    elif not result.kernels:
        result.error = "no kernel was registered"
    elif len(result.gpus) < expected_gpus:
        result.error = "the runtime does not know one of the GPUs"
    else:
        result.ok = not any(gpu.failed for gpu in result.gpus)


def _describe(status: int) -> str:
    if status == -signal.SIGALRM:
        return "timeout"
    if status < 0:
        return signal.Signals(-status).name
    return f"exit {status}"
