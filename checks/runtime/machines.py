"""Generate machines, and ask each runtime what it loads on them from a fat library.

`python -m checks.runtime.machines` writes the table that tests/loaders/machines.py reads.
"""

import os
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checks.pretend_gpu import launch
from checks.pretend_gpu.tools import RUNTIMES
from fixtures.wheels import BIN
from tests.gpus.samples import unique_id
from tests.loaders.machines import TARGETS, Machine, write_table
from tests.support import ROOT, run

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
HIP, CUDA, ROCR = (f"{layer}_VISIBLE_DEVICES" for layer in ("HIP", "CUDA", "ROCR"))
UNSERVED = ("gfx90c", "gfx906", "gfx1031", "gfx1036", "gfx1103")
OVERRIDES = {
    **dict.fromkeys(["gfx90c", "gfx906", "gfx90a"], "9.0.0"),
    **dict.fromkeys(["gfx900", "gfx942"], "9.0.10"),
    **dict.fromkeys(["gfx1030", "gfx1031", "gfx1036"], "10.3.0"),
    **dict.fromkeys(["gfx1102", "gfx1103"], "11.0.0"),
    "gfx1100": "11.0.2",
}
# In these, {0} is a GPU's number, and {u0} its UUID; {U0} is in capitals, and {s0} is cut short.
LISTS = (
    *("{0}", "{0},{1}", "{0},{0},{1}", "{0}, {1}", " {0}", "{0},", "{0},9,{1}", "{0},x,{1}"),
    *("+{0},{1}", "0{0},{1}", "0x{0},{1}", '"{0},{1}"', "", "-1"),
    *("{u0}", "{u0},{u1}", "{0},{u1}", "{U0},{1}", "{s0},{s1}", "GPU-ab,{0}"),
)
VERSIONS = ("{}", " {}", "+{}", "0{}", "{} ", '"{}"', "{}.0", "")
RANDOM_MACHINES = 16


def machines():
    """The known hard cases, each spelling of each variable, and mixtures of them."""
    chance = random.Random(1)
    yield from (machine(gpus) for gpus in ("gfx1100 gfx1036", "gfx1036 gfx1100", "gfx90c gfx1102"))
    yield from map(machine, UNSERVED)
    yield machine("gfx1100 gfx90a gfx1030", {HIP: "0,0,1"})
    yield machine("gfx1100 gfx90a", {HIP: "", CUDA: "1"})
    yield machine("gfx1100 gfx90a", {"GPU_DEVICE_ORDINAL": "1"})
    yield machine("gfx90a gfx1031 gfx1100", {f"{OVERRIDE}_1": "10.3.0", HIP: "1,0"}, closed=[0])
    yield machine("gfx1036 gfx1102", {f"{OVERRIDE}_1": "10.3.0", f"{OVERRIDE}_2": "11.0.0"})
    yield machine("gfx1102 gfx1103", {OVERRIDE: "11.0.0", f"{OVERRIDE}_1": ""})
    yield machine("gfx1036 gfx1100", late={HIP: "1"})
    yield machine("gfx1100 gfx90a", {ROCR: "0"}, late={ROCR: "1,0"})
    for gpu in ("gfx90c", "gfx1102"):
        yield machine(gpu, late={OVERRIDE: OVERRIDES[gpu]})
    for spelling in VERSIONS:
        yield machine("gfx942", {OVERRIDE: spelling.format("9.0.10")})
    for variable in (HIP, ROCR):
        for spelling in LISTS:
            yield machine(
                " ".join(chance.sample(TARGETS, 2)), {variable: spelled(spelling, [1, 0])}
            )
    for _ in range(RANDOM_MACHINES):
        yield random_machine(chance)


def machine(gpus, variables=(), late=(), closed=()):
    return Machine(gpus.split(), dict(variables), dict(late), list(closed), {})


def spelled(spelling, order):
    names = {}
    for place, position in enumerate(order):
        uuid = f"GPU-{unique_id(position):016x}"
        names |= {f"u{place}": uuid, f"U{place}": uuid.upper(), f"s{place}": uuid[:8]}
    return spelling.format(*order, **names)


def random_machine(chance):
    gpus = [chance.choice(TARGETS), *chance.choices(TARGETS + UNSERVED, k=chance.randint(1, 2))]
    chance.shuffle(gpus)
    variables = {}
    for variable in chance.sample([HIP, CUDA, ROCR], chance.randint(0, 2)):
        variables[variable] = spelled(chance.choice(LISTS[:4]), chance.sample(range(len(gpus)), 2))
    if chance.random() < 0.5:
        position = chance.randrange(len(gpus))
        variable = chance.choice([OVERRIDE, f"{OVERRIDE}_{position + 1}"])
        variables[variable] = chance.choice(VERSIONS[:4]).format(OVERRIDES[gpus[position]])
    return machine(" ".join(gpus), variables)


def compile_library(folder):
    """A library with two bundles, whose code objects even the oldest runtime loads."""
    source, flags = ROOT / "fixtures/src", ["-O2", "-fPIC"]
    hip = ["-x", "hip", "-nogpulib", "-nogpuinc", "-mcode-object-version=5", "-c"]
    hip.append(f"--offload-arch={','.join(TARGETS)}")
    for unit in (1, 2):
        own = [f"-DUNIT={unit}", f"-cuid={unit}", "-o", folder / f"{unit}.o"]
        run("clang-22", *flags, *hip, *own, source / "unit.hip")
    inputs = [source / "host.c", folder / "1.o", folder / "2.o", f"-L{BIN}", "-lstub"]
    run("clang-22", *flags, "-shared", *inputs, "-o", folder / "fat.so")
    return folder / "fat.so"


def launch_on(library, machine, runtime, only=None):
    variables = dict(machine.variables)
    for name, value in machine.late.items():
        variables["PRETEND_LATE_SETTING"] = f"{name}={value}"
    for position in machine.closed:
        variables["PRETEND_WITHHELD"] = f"/dev/dri/renderD{128 + position}"
    gpus = ",".join(machine.gpus)
    return launch(library, gpus, only=only, runtime=runtime, environment=variables)


def observe(library, machine, runtime):
    """Return the first process's result, with a `GpuResult` or None for each listed GPU.

    A launch that finds no code crashes some runtimes. The later GPUs then get a process each.
    """
    result = launch_on(library, machine, runtime)
    for number in range(len(result.gpus), len(result.listed)):
        result.gpus += launch_on(library, machine, runtime, only=number).gpus or [None]
    return result


def code_of(gpu):
    """The digest of a GPU's code, if every launch worked."""
    return gpu.digest if gpu and not (gpu.failed or gpu.crashed) else None


def answer_of(result):
    answer = []
    for position, gpu in zip(result.listed, result.gpus, strict=True):
        (code,) = gpu.code_objects if code_of(gpu) else [None]
        answer.append([position, gpu and gpu.gpu.partition(":")[0], code])
    return answer


def on_each_runtime(function, runtimes=RUNTIMES):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(runtimes, pool.map(function, runtimes), strict=True))


def answered(library, machine):
    answers = on_each_runtime(lambda runtime: answer_of(observe(library, machine, runtime)))
    return machine._replace(answers=answers)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        fat = compile_library(Path(work))
        write_table([answered(fat, machine) for machine in machines()])
