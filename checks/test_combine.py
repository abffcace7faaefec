"""A real project, compiled once for each GPU, combines into a release that AMD's runtime loads.

The judge is the runtime on pretend GPUs. It says which code objects it loaded; no kernel runs.
"""

import functools
import os
import re
import shutil
import sys

import pytest
from elftools.elf.elffile import ELFFile

import kpack
from checks.pretend_gpu import launch
from checks.runtime.support import (
    assert_fat_form_loads,
    assert_same,
    install,
    loaded,
    observe,
    wheels_for,
)
from fixtures.project import GPUS, MINGW, MSVC, compile_objects, link, rdc_flags
from fixtures.wheels import make_wheel
from tests.support import LIBRARY, ROOT, assert_same_kernels, paths, run

LLD, RDC = "-fuse-ld=lld", "-fgpu-rdc"
# The flags for the compiler, and for the linker.
WAYS = {
    "O0-bfd": (("-O0", "-g"), ("-Wl,--build-id",)),
    "O0-lld": (("-O0", "-g"), (LLD, "-Wl,--build-id")),
    "O3-bfd": (("-O3",), ("-Wl,-O1,-z,now",)),
    "O3-lld": (("-O3",), (LLD, "-Wl,-z,pack-relative-relocs,--icf=all")),
    "O3-gold": (("-O3",), ("-fuse-ld=gold",)),
    "rdc": (("-O3", RDC), (LLD,)),
    "rdc-old-driver": (("-O3", RDC, "--no-offload-new-driver"), ("--no-offload-new-driver",)),
    "compressed": (("-O3", "--offload-compress"), (LLD,)),
}


@pytest.fixture(scope="session")
def objects(tmp_path_factory):
    @functools.cache
    def compiled(gpus, flags):
        return compile_objects(tmp_path_factory.mktemp("objects"), gpus, *flags)

    return compiled


@pytest.fixture
def library(objects, tmp_path):
    """Builds the project for some GPUs. As on a CI runner, every build has the same path."""

    def build(gpus, compiling, linking=()):
        if RDC in compiling:
            linking = (*linking, *rdc_flags(gpus))
        name = "demo.dll" if {MINGW, MSVC}.intersection(linking) else "libdemo.so"
        return link(objects(gpus, compiling), tmp_path / "work" / name, *linking)

    return build


def wheel_of(library, gpu, tag="py3-none-linux_x86_64"):
    files = {"demo/__init__.py": b"", f"demo/{library.name}": library.read_bytes()}
    return make_wheel(library.parent.parent / "builds", files, version=f"1.0+{gpu}", tag=tag)


def assert_runtime_gets_each_builds_code(builds, folder, name=lambda site: LIBRARY):
    """Combine `builds`, which go by GPU. Returns what the runtime loaded from the release."""
    result = kpack.combine(builds.values(), folder / "dist", verify=True)
    wheels = [*paths(result, "host"), *paths(result, "device")]
    merged = install(paths(kpack.merge(folder / "dist", folder / "merged")), folder / "site-merged")
    found = {}
    for gpu, wheel in builds.items():
        own = install([wheel], folder / f"own-{gpu}")
        site = install(wheels_for("demo", wheels, [gpu]), folder / f"site-{gpu}")
        seen = [observe(one, [name(one)], [gpu]) for one in (own, site, merged)]
        expected, *forms = ({(LIBRARY, gpu): one.popitem()[1]} for one in seen)
        assert_fat_form_loads(expected)
        assert expected[LIBRARY, gpu].ok and expected[LIBRARY, gpu].kernels == 15
        for form, what in zip(forms, ("the release", "the merged wheel"), strict=True):
            assert_same(expected, form, what)
        found |= forms[0]
    return found


@pytest.mark.parametrize("way", WAYS)
def test_the_runtime_gets_each_builds_code(library, tmp_path, way):
    builds = {gpu: wheel_of(library((gpu,), *WAYS[way]), gpu) for gpu in GPUS}
    found = assert_runtime_gets_each_builds_code(builds, tmp_path)
    # The fat build's code objects hold other cuids, so only their numbers can be the same.
    fat = observe(library(GPUS, *WAYS[way]).parent, ["libdemo.so"], GPUS)
    for gpu in GPUS:
        ours, theirs = found[LIBRARY, gpu].gpus[0], fat["libdemo.so", gpu].gpus[0]
        assert (ours.launched, ours.code_objects) == (theirs.launched, theirs.code_objects)


def test_with_fixed_cuids_the_release_has_the_fat_builds_very_code(library, tmp_path):
    flags = ("-O3", "-cuid=FILE")
    builds = {gpu: wheel_of(library((gpu,), flags), gpu) for gpu in GPUS}
    found = assert_runtime_gets_each_builds_code(builds, tmp_path)
    fat = install([wheel_of(library(GPUS, flags), "fat")], tmp_path / "fat")
    assert_same(observe(fat, [LIBRARY], GPUS), found)


def test_gpus_of_different_builds_work_side_by_side(library, tmp_path):
    builds = [wheel_of(library((gpu,), *WAYS["O3-lld"]), gpu) for gpu in GPUS]
    result = kpack.combine(builds, tmp_path / "dist")
    site = install([*paths(result, "host"), *paths(result, "device")], tmp_path / "site")
    for number, (gpu, wheel) in enumerate(zip(GPUS, builds, strict=True)):
        together = launch(site / LIBRARY, ",".join(GPUS), only=number)
        assert together.ok
        assert together.gpus[0].digest == loaded(install([wheel], tmp_path / gpu) / LIBRARY, gpu)


@pytest.mark.parametrize("way", ["O0-bfd", "O3-lld"])
def test_after_strip(library, tmp_path, way):
    builds = {}
    for gpu in GPUS:
        run("strip", stripped := library((gpu,), *WAYS[way]))
        builds[gpu] = wheel_of(stripped, gpu)
    assert_runtime_gets_each_builds_code(builds, tmp_path)


@pytest.mark.parametrize("way", ["O3-bfd", "O3-lld"])
def test_after_auditwheel(library, tmp_path, way):
    """It vendors the library under a name with a hash, in a folder that is named for the build."""
    builds, (compiling, linking) = {}, WAYS[way]
    for gpu in GPUS:
        kernels = library((gpu,), compiling, (*linking, "-Wl,-soname,libdemo.so"))
        module = kernels.with_name("_demo.so")
        source = "void run_all(void); void start(void) { run_all(); }"
        run("clang-22", "-shared", "-fPIC", kernels, "-xc", "-", "-o", module, input=source)
        files = {"demo/__init__.py": b"", "demo/_demo.so": module.read_bytes()}
        wheel = make_wheel(tmp_path / "built", files, name=f"demo_{gpu}")
        flags = ("--exclude", "libamdhip64.so.7", "-w", tmp_path / gpu)
        settings = os.environ | {"LD_LIBRARY_PATH": str(kernels.parent)}
        run(sys.executable, "-m", "auditwheel", "repair", wheel, *flags, env=settings)
        (builds[gpu],) = (tmp_path / gpu).glob("*.whl")

    def vendored(site):
        (path,) = site.glob("demo_gfx*.libs/libdemo-*.so")
        return path.relative_to(site).as_posix()

    assert_runtime_gets_each_builds_code(builds, tmp_path, vendored)


@pytest.mark.parametrize("way", ["O0-bfd", "O3-lld", "rdc"])
def test_a_host_constant_is_refused_by_its_function(library, tmp_path, way):
    compiling, linking = WAYS[way]
    first = wheel_of(library(("gfx90a",), compiling, linking), "gfx90a")
    other = library(("gfx1100",), (*compiling, "-DBLOCK=128"), linking)
    for _ in ("with symbols", "stripped"):
        with pytest.raises(kpack.KpackError, match=r"libdemo\.so: .* differ in launch_reduce"):
            kpack.combine([first, wheel_of(other, "gfx1100")], tmp_path / "dist")
        run("strip", other)
    assert not (tmp_path / "dist").exists()


def test_static_kernels_under_rdc_need_one_name_in_all_builds(library, tmp_path):
    flags = ("-O3", RDC, "-DPRIVATE")
    builds = [wheel_of(library((gpu,), flags), gpu) for gpu in GPUS[:2]]
    with pytest.raises(kpack.KpackError, match="compile with -cuid=FILE"):
        kpack.combine(builds, tmp_path / "dist")
    builds = {gpu: wheel_of(library((gpu,), (*flags, "-cuid=FILE")), gpu) for gpu in GPUS[:2]}
    assert_runtime_gets_each_builds_code(builds, tmp_path)


@pytest.mark.parametrize("target", [MSVC, MINGW])
@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_windows(library, tmp_path, target, level):
    builds = {
        gpu: wheel_of(
            library((gpu,), (level, target), (target, LLD, "-g")), gpu, "py3-none-win_amd64"
        )
        for gpu in GPUS
    }
    result = kpack.combine(builds.values(), tmp_path / "dist", verify=True)
    for gpu, wheel in builds.items():
        assert_same_kernels(wheel, result, [gpu], ["demo/demo.dll"])


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_code_that_gcc_compiled(library, tmp_path, linker):
    """All of libstdc++, with its exceptions, jump tables and cold parts of functions."""
    archive = run("g++", "-print-file-name=libstdc++.a").strip()
    flags = (f"-fuse-ld={linker}", f"-Wl,--whole-archive,{archive},--no-whole-archive")
    builds = [wheel_of(library((gpu,), ("-O3",), flags), gpu) for gpu in GPUS]
    assert kpack.combine(builds, tmp_path / "dist", verify=True).verified


@pytest.fixture
def combine_with(library, tmp_path):
    """Combines two builds, each with one more source file, in which V is one of `values`."""

    def combine(source, values, compiler, linker):
        builds = []
        for gpu, value in zip(GPUS[:2], values, strict=True):
            flags = ("-O2", "-fPIC", f"-DV={value}", "-c", "-xc++", "-", "-o", tmp_path / "more.o")
            run(compiler, *flags, input=source)
            linking = (f"-fuse-ld={linker}", str(tmp_path / "more.o"))
            builds.append(wheel_of(library((gpu,), ("-O3",), linking), gpu))
        return kpack.combine(builds, tmp_path / "dist", dry_run=True)

    return combine


ALIGNED = {
    "thread-local": "alignas(V) thread_local char array[256];",
    "initialised thread-local": "alignas(V) thread_local char array[256] = {1};",
    "constant": 'alignas(V) extern const char array[256] __attribute__((section("own"))) = {1};',
    "shared constant": "alignas(V) extern const char array[256] = {1};",
    "variable": 'alignas(V) char array[256] __attribute__((section("own"))) = {1};',
}


@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize("kind", ALIGNED)
def test_data_that_is_aligned_differently(combine_with, kind, linker):
    combine_with(ALIGNED[kind], (256, 256), "clang++-22", linker)
    for values in ((16, 256), (256, 16)):
        with pytest.raises(kpack.KpackError, match=r"differ in .*(section|thread-local)"):
            combine_with(ALIGNED[kind], values, "clang++-22", linker)


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_an_export_with_the_name_of_a_linkers_symbol(combine_with, linker):
    source = """
        #define TEXT(name) #name
        #define ALIAS(name) __attribute__((alias(TEXT(name))))
        extern "C" {
        int one() { return 1; }
        int two() { return 2; }
        int end() ALIAS(V);
        }"""
    combine_with(source, ("one", "one"), "clang++-22", linker)
    with pytest.raises(kpack.KpackError, match="differ in end"):
        combine_with(source, ("one", "two"), "clang++-22", linker)


TABLE = """
    static int tab[64];
    extern "C" void put(long i, int value) { tab[i] = value; }
    extern "C" int get(long first, long n) {
        int sum = 0;
        for (long i = first; i < n; i++) {
            INDEX at = i - V;
            sum += tab[at] * i;
        }
        return sum;
    }"""


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_an_address_that_gcc_takes_outside_its_table(combine_with, library, linker):
    source = TABLE.replace("INDEX", "long")
    ends = [bss_of(library((gpu,), ("-O3",), (f"-fuse-ld={linker}",))) for gpu in GPUS[:2]]
    # In the first two pairs, V changes by as much as the table moves, so the address stays.
    shift, far = (ends[1] - ends[0]) // 4, ends[0] // 4
    assert shift
    for values in ((far - 1024, far - 1024 + shift), (far * 2, far * 2 + shift), (16384, 16384)):
        with pytest.raises(kpack.KpackError, match=r"differ in get \(perhaps: .*table\[i - N\]"):
            combine_with(source, values, "g++", linker)
    combine_with(source, (1, 1), "g++", linker)
    # The message's two ways out.
    combine_with(source, (16384, 16384), "clang++-22", linker)
    combine_with(TABLE.replace("INDEX", "volatile long"), (16384, 16384), "g++", linker)


def bss_of(library):
    with library.open("rb") as file:
        return ELFFile(file).get_section_by_name(".bss")["sh_addr"]


def test_the_manuals_workflow(library, tmp_path):
    (workflow,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/combining.md").read_text(), re.S)
    (tmp_path / "release.yml").write_text(workflow)
    prefix = ROOT / "build/actionlint"
    actionlint = shutil.which("actionlint") or prefix / "bin/actionlint"
    if not os.path.exists(actionlint):
        run("micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", "actionlint")
    run(actionlint, tmp_path / "release.yml")
    for gpu in GPUS:
        wheel = wheel_of(library((gpu,), ("-O3",)), gpu)
        (tmp_path / "builds" / gpu).mkdir()
        wheel.rename(tmp_path / "builds" / gpu / wheel.name)
    (command,) = re.findall(r"run: (kpack combine .*)", workflow)
    run("bash", "-c", command, cwd=tmp_path)
    assert list((tmp_path / "dist").glob("demo_device_gfx12-*.whl"))
