"""`make bench-torch`: Debian's ROCm in PyTorch's layout, split with no flags and in AMD's format.

`python -m checks.real_rocm.debian` makes the wheel beforehand.
"""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Cost, in_turns, kpack, megabytes, output_of, print_table
from checks.pretend_gpu import launch
from checks.real_rocm import debian
from checks.runtime.support import fat_libraries, install, wheels_for

GPU = "gfx1100"
GPUS = ("gfx90a", "gfx942", GPU, "gfx1201")
FORMS = {
    "AMD's format": ("--loader", "rocm", "--by", "target", "--allow", "old-runtime"),
    "kpack": (),
    "by target": ("--by", "target"),
}
MACHINES = {
    "one gfx1100": GPU,
    "one gfx942": "gfx942",
    "eight gfx90a": ",".join(["gfx90a"] * 8),
    # One library has generic code for every built-in GPU of a desktop. None has any for gfx1170.
    "a gfx1100 beside an unserved built-in GPU": f"{GPU},gfx1170",
    "a gfx1100 beside a built-in gfx1036, which one library serves": f"{GPU},gfx1036",
}
OPENING_ROUNDS = 15
Rows = Iterator[dict[str, str]]


def split(work: Path, form: str) -> Cost:
    shutil.rmtree(work / form, ignore_errors=True)
    os.sync()
    return kpack("split", debian.torch_wheel(), "-o", work / form, *FORMS[form])


def splitting(work: Path) -> Rows:
    amds, own = in_turns([partial(split, work, form) for form in ("AMD's format", "kpack")])
    ratio = f"{own.seconds / amds.seconds:.2f}"
    yield {"AMD's format": str(amds), "kpack": str(own), "to AMD's format": ratio}


def download(work: Path, form: str, gpu: str) -> list[Path]:
    return wheels_for("torch", (work / form).glob("*.whl"), [gpu])


def downloads(work: Path) -> Rows:
    """A split by target has no compatible GPU's code, so the difference is what that code costs."""
    split(work, "by target")
    fat = megabytes([debian.torch_wheel()])
    for gpu in (*GPUS, "all"):
        amds, own, alone = (megabytes(download(work, form, gpu)) for form in FORMS)
        is_one = gpu in GPUS
        yield {
            "download for": gpu,
            "fat": f"{fat:,.0f} MB",
            "AMD's format": f"{amds:,.1f} MB",
            "kpack": f"{own:,.1f} MB",
            "to fat": f"{own / fat:.3f}",
            "to AMD's format": f"{own / amds:.3f}",
            "compatible GPUs' code": f"{own - alone:.1f} MB" if is_one else "",
            "without it": f"{alone / amds:.3f}" if is_one else "",
        }


def contents(work: Path) -> Rows:
    """Whose code and databases each download has."""
    for gpu in GPUS:
        (folder := work / f"for-{gpu}").mkdir()
        for wheel in download(work, "kpack", gpu):
            os.link(wheel, folder / wheel.name)
        found = json.loads(output_of(sys.executable, "-m", "kpack", "inspect", folder, "--json"))
        yield {"download for": gpu} | {one: " ".join(found[one]) for one in ("code", "databases")}


def cost(libraries: list[Path], machine: str, variable: str, cache: Path) -> Cost:
    """Each library gets a process of its own, in HIP 7.14. No kernel executes."""
    costs = []
    for library in libraries:
        settings = {variable: "1", "XDG_CACHE_HOME": str(cache)}
        result = launch(library, machine, only=0, environment=settings)
        if not result.cost or any(gpu.failed for gpu in result.gpus):
            raise SystemExit(f"it did not load: {result}")
        costs.append(result.cost)
    return Cost(*map(sum, zip(*costs, strict=True)))


def beside_fat(sites: list[Path], names: list[str], machine: str, variable: str) -> dict[str, str]:
    """The very first process is apart, since it writes any joined packs to the user's cache."""
    with tempfile.TemporaryDirectory(dir=sites[0].parent) as name:
        runs = [
            partial(cost, [site / one for one in names], machine, variable, Path(name))
            for site in sites
        ]
        first = runs[1]()
        fat, own = in_turns(runs, OPENING_ROUNDS if variable == "PRETEND_NO_LAUNCH" else 3)
        joined = megabytes(Path(name).glob("kpack-joined/*"))
    return {
        "fat": f"{fat.seconds * 1000:,.0f} ms, {fat.megabytes:,.1f} MB",
        "split": f"{own.seconds * 1000:,.0f} ms, {own.megabytes:,.1f} MB",
        "time": f"{own.seconds / fat.seconds:.2f}",
        "private memory": f"{own.megabytes / fat.megabytes:.2f}",
        "joined once": f"{joined:.0f} MB, in {first.seconds * 1000:,.0f} ms" if joined else "",
    }


def openings(sites: list[Path]) -> Rows:
    names = [name for name in fat_libraries(sites[0]) if "amdhip64" not in name]
    for title, machine in MACHINES.items():
        yield {"machine": title} | beside_fat(sites, names, machine, "PRETEND_NO_LAUNCH")


def first_launches(sites: list[Path]) -> Rows:
    for library in debian.LARGE_LIBRARIES:
        name = f"torch/lib/{debian.soname(sites[0] / 'torch/lib', library).name}"
        row = beside_fat(sites, [name], f"{GPU},gfx1036", "PRETEND_ONE_KERNEL")
        yield {"library": library} | row


def main() -> None:
    with tempfile.TemporaryDirectory(dir=debian.CACHE, prefix="work-") as name:
        work = Path(name)
        print_table("split", splitting(work))
        print_table("Downloads", downloads(work))
        print_table("What they hold", contents(work))
        forms = {"fat": [debian.torch_wheel()], "plain": download(work, "kpack", "all")}
        sites = [install(wheels, work / form) for form, wheels in forms.items()]
        os.sync()
        print_table("Opening every library after a plain install", openings(sites))
        print_table("One launch, on a gfx1100 beside a built-in gfx1036", first_launches(sites))


if __name__ == "__main__":
    main()
