"""What the loader costs a process that opens onnxruntime's library and launches one kernel."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Cost, in_turns, kpack
from checks.corpus import fetch
from checks.pretend_gpu import launch
from checks.runtime.support import fat_libraries, install, wheels_for

NAME, PYTHON = "onnxruntime-rocm", "3.12"
ROUNDS = 9
SPLITS = {
    "one pack": [],
    "all packs": [],
    "one plain pack": ["--compression-level", "0"],
    "AMD's format": ["--loader", "rocm"],
}


def first_launch(work: Path, gpu: str) -> Iterator[dict[str, str]]:
    """The pretend GPU takes the launch, and no kernel executes."""
    forms = {"fat": [fetch(NAME)]}
    for form, flags in SPLITS.items():
        kpack("split", fetch(NAME), "-o", work / "wheels" / form, *flags)
        wheels = sorted((work / "wheels" / form).iterdir())
        forms[form] = wheels if form == "all packs" else wheels_for(NAME, wheels, [gpu])
    sites = [install(own, work / form, python=PYTHON) for form, own in forms.items()]
    library = max(fat_libraries(sites[0]), key=lambda name: (sites[0] / name).stat().st_size)
    costs = in_turns([partial(_cost, site / library, gpu) for site in sites], ROUNDS)
    for form, cost in zip(forms, costs, strict=True):
        yield {
            "installed": form,
            "time": f"{cost.seconds * 1000:.0f} ms",
            "to fat": f"{cost.seconds / costs[0].seconds:.2f}",
            "private memory": f"{cost.megabytes:.1f} MB",
            "memory to fat": f"{cost.megabytes / costs[0].megabytes:.2f}",
        }


def _cost(library: Path, gpu: str) -> Cost:
    result = launch(library, gpu, environment={"PRETEND_ONE_KERNEL": "1"})
    if not (result.ok and result.cost):
        raise SystemExit(f"the launch failed: {result}")
    return Cost(*result.cost)
