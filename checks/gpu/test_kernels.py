"""Kernels that are compiled for the GPU give the right results, in each form of their wheel."""

import shutil
from functools import cache

import pytest

from checks.gpu.machine import HERE, Machine, chosen_runtime, results_of
from checks.runtime.support import install, wheels_for, write
from fixtures.wheels import make_wheel
from kpack.gpus.registry_file import load_registry
from kpack.gpus.target_id import override_version
from tests.support import KPACK, run

FORMS = ("fat", "split", "uncompressed", "narrowed", "thinned", "merged", "combined")
REGISTRY = load_registry()


def expected(target, calls_other_unit=False):
    """What unit.hip prints, worked out on the CPU."""
    lines = []
    for unit in (1, 2):
        factors, counter = (3 * unit, 5, 7, 11), 10 * unit + 1
        mask = 0x5EED0000 + (3 - unit if calls_other_unit else unit)
        values = [(i * i * factors[i % 4] + unit) ^ mask for i in range(128)]
        lines.append([target, *map(str, [counter, 100 * unit + 5 + counter, *values])])
    return lines


class Project:
    """A wheel's libraries, for the machine's GPU and for others.

    Attributes:
        stand_in: Another GPU whose code this one can run. If there is none, the GPU itself.
    """

    def __init__(self, machine, folder):
        self._machine, self._folder = machine, folder
        node = REGISTRY.nodes[machine.gpu]
        self.stand_in, self.generic = (*node.runs_code_of, machine.gpu)[0], node.generic
        self._gpus = list(dict.fromkeys([machine.gpu, self.stand_in, "gfx90a", "gfx1201"]))
        self.site = cache(self._install)

    def _library(self, path, targets, *flags):
        hip = ["-nogpulib", "-O2", "-fPIC", f"--offload-arch={','.join(targets)}", *flags]
        objects = [path.with_suffix(f".{unit}.o") for unit in (1, 2)]
        for unit, output in enumerate(objects, 1):
            own = [f"-DUNIT={unit}", f"-cuid={unit}", "-o", output]
            run("clang-22", "-x", "hip", "-nogpuinc", "-c", *hip, *own, HERE / "unit.hip")
        link = ["--hip-link", "-no-hip-rt", *hip] if "-fgpu-rdc" in flags else []
        runtime = f"-Wl,{self._machine.runtime.library}"
        run("clang-22", "-shared", *link, *objects, runtime, "-o", path)
        return path.read_bytes()

    def _build(self, name, gpus):
        (folder := self._folder / name).mkdir()
        generics = dict.fromkeys(REGISTRY.nodes[gpu].generic or gpu for gpu in gpus)
        libraries = {
            "plain": (gpus,),
            "rdc": (gpus, "-fgpu-rdc", "-DCALLS_OTHER_UNIT"),
            "generic": (generics,),
        }
        files = {
            f"demo/{name}.so": self._library(folder / f"{name}.so", *how)
            for name, how in libraries.items()
        }
        return make_wheel(folder, files)

    def _wheels(self, form):
        out, wanted = self._folder / f"{form}-wheels", [self._machine.gpu, self.stand_in]
        if form == "combined":
            builds = [self._build("most", self._gpus[:-1]), self._build("last", self._gpus[-1:])]
            run(*KPACK, "combine", *builds, "-o", out)
            return list(out.glob("*.whl"))
        fat = next(self._folder.glob("all/*.whl"), None) or self._build("all", self._gpus)
        if form == "fat":
            return [fat]
        if form == "thinned":
            return write("thin", fat, out, "--gpus", ",".join(wanted))
        level = "0" if form == "uncompressed" else "3"
        split = write("split", fat, out, "--by", "target", "--compression-level", level)
        if form == "merged":
            return write("merge", out, self._folder / "merged-wheel")
        return wheels_for("demo", split, wanted) if form == "narrowed" else split

    def _install(self, form):
        return install(self._wheels(form), self._folder / form)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return Machine(chosen_runtime(), tmp_path_factory.mktemp("machine"))


@pytest.fixture(scope="module")
def project(machine, tmp_path_factory):
    return Project(machine, tmp_path_factory.mktemp("project"))


every_form = pytest.mark.parametrize("form", FORMS)


@every_form
def test_variables_and_statics_also_after_reopening(machine, project, form):
    library = project.site(form) / "demo/plain.so"
    results, wanted = (
        machine.results("reopen", library),
        expected(machine.gpu) + expected(machine.gpu),
    )
    # After reopening, HIP 7.14 loses a kernel's write to a managed variable, in the fat form too.
    for line in results[2:] + wanted[2:]:
        del line[2]
    assert results == wanted


@every_form
def test_relocatable_device_code(machine, project, form):
    library = project.site(form) / "demo/rdc.so"
    assert machine.results("units", library) == expected(machine.gpu, calls_other_unit=True)


@every_form
def test_generic_code(machine, project, form):
    if not project.generic:
        pytest.skip(f"no generic code runs on {machine.gpu}")
    library = project.site(form) / "demo/generic.so"
    assert machine.results("units", library) == expected(project.generic.replace("-", "_"))


@every_form
def test_an_override(machine, project, form):
    library, version = project.site(form) / "demo/plain.so", override_version(project.stand_in)
    results = machine.results("units", library, HSA_OVERRIDE_GFX_VERSION=version)
    assert results == expected(project.stand_in)


@pytest.mark.parametrize("form", ["split", "uncompressed"])
def test_a_changed_byte_in_a_pack_is_noticed(machine, project, tmp_path, form):
    site = shutil.copytree(project.site(form), tmp_path / "site")
    for pack in site.rglob(f"*_{machine.gpu}.kpack"):
        content = bytearray(pack.read_bytes())
        # A constant in the first kernel's instructions, or the start of the last one's zstd frame.
        constant, frame = content.find(b"\1\0\xed\x5e"), content.rfind(b"\x28\xb5\x2f\xfd")
        content[constant if form == "uncompressed" else frame] ^= 4
        pack.write_bytes(content)
    # The runtime's own cache may hold the sound code, decompressed.
    done = machine.start("units", site / "demo/plain.so", XDG_CACHE_HOME=tmp_path)
    assert results_of(done) != expected(machine.gpu)
