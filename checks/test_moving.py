"""`make loader-checks`: a split library survives the tools that people run on installed wheels.

Each check runs the real tool on the fat wheel too, as the control. A stand-in runtime writes down
the bundles that it is handed.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import kpack
from fixtures.wheels import BIN, binary, make_wheel
from tests.bundles import files_of
from tests.loaders.reading import files_in, parse_places, run_reader
from tests.loaders.recording import fat_bundles, record, record_library, topology, unpack
from tests.loaders.test_readers import database_of, rocblas_wheel
from tests.support import KPACK, ROOT, Environment, brought, paths, run, warnings_of

GPU = "gfx1100"
LIBRARY = "demo/lib/libdemo.so"
MODULE = "demo/_native" + sysconfig.get_config_var("EXT_SUFFIX")
PATCHELFS = {"0.14": "/usr/bin/patchelf", "newest": Path(sys.executable).with_name("patchelf")}
PATCHELF = PATCHELFS["newest"]
TOOLS = [
    "pyinstaller",
    "cx_Freeze",
    "nuitka",
    "setuptools",
    "cyclonedx-python-lib[json-validation]",
]
APP = "import demo; print('answer', demo.answer())"
MODULE_SOURCE = """
#include <Python.h>
int answer(void);
static PyObject *call(PyObject *self, PyObject *unused) { return PyLong_FromLong(answer()); }
static PyMethodDef methods[] = {{"answer", call, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", 0, -1, methods};
PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }
"""

both_forms = pytest.mark.parametrize("form", ["fat", "split"])


def compiled(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    run("gcc", "-shared", "-fPIC", "-o", path, "-xc", "-", "-xnone", *flags, input=source)
    return path.read_bytes()


def module_linking(library, folder, run_path):
    flags = [f"-I{sysconfig.get_path('include')}", f"-L{library.parent}", "-ldemo"]
    flags.append(f"-Wl,--enable-new-dtags,-rpath,{run_path}")
    return compiled(folder / "module.so", MODULE_SOURCE, *flags)


def patched(folder, name, *arguments):
    path = folder / "patched"
    path.write_bytes(binary(name))
    run(PATCHELF, *arguments, path)
    return path.read_bytes()


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A package's files: an extension module that links lib/libdemo.so by DT_RUNPATH."""
    folder = tmp_path_factory.mktemp("package")
    shutil.copy(BIN / "plain.so", folder / "libdemo.so")
    return {
        "demo/__init__.py": b"from ._native import answer\n",
        MODULE: module_linking(folder / "libdemo.so", folder, "$ORIGIN/lib"),
        LIBRARY: binary("plain.so"),
    }


def wheels_of(files, form, folder, **options):
    """The wheels that a user of `GPU` installs, the host first."""
    fat = make_wheel(folder / "fat", files, **options)
    if form == "fat":
        return [fat]
    result = kpack.split(fat, folder / "split", verify=True)
    assert not warnings_of(result)
    return brought(result, f"device-{GPU}")


@pytest.fixture
def wheels(package, form, tmp_path):
    return wheels_of(package, form, tmp_path)


@pytest.fixture
def site(wheels, tmp_path):
    return unpack(wheels, tmp_path / "site")


@pytest.fixture
def machine(tmp_path):
    return topology(tmp_path, GPU)


def assert_kernels_load(seen, name="plain.so"):
    own = [{GPU: bundle.get(GPU)} for bundle in seen.bundles]
    assert (own, seen.messages) == (fat_bundles(binary(name), GPU), [])


def assert_packs_are_missed(seen):
    assert seen.bundles and not any(seen.bundles)
    assert seen.messages[0].startswith("kpack: demo ") and GPU in seen.messages[0]


def run_app(*folders, **environment):
    search = os.pathsep.join(map(str, folders))
    return record(sys.executable, "-Sc", APP, PYTHONPATH=search, **environment)


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    """An environment with the freezers. Each check installs its own wheels there."""
    environment = Environment(tmp_path_factory.mktemp("tools") / "env")
    python = environment.prefix / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile", *TOOLS)
    return environment


def use(tools, folder, *arguments, **variables):
    """Run the tools' Python in `folder`."""
    search = f"{tools.prefix}/bin:{os.environ['PATH']}"
    settings = os.environ | {"LD_LIBRARY_PATH": str(BIN), "PATH": search, **variables}
    return run(tools.prefix / "bin/python", *arguments, cwd=folder, env=settings)


def freeze(tools, wheels, folder, *arguments, app=APP, **variables):
    """Run a freezer on app.py, with `wheels` installed only meanwhile."""
    (folder / "app.py").write_text(app)
    tools.install("--no-deps", *wheels)
    try:
        use(tools, folder, "-m", *arguments, **variables)
    finally:
        tools.uninstall(*(wheel.name.split("-")[0] for wheel in wheels))


def doctor(*subject):
    command = [*KPACK, "doctor", *subject, "--gpus", GPU, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@both_forms
@pytest.mark.parametrize("flags", [[], ["--collect-all", "demo"], ["--onefile"]], ids=" ".join)
def test_pyinstaller(tools, wheels, tmp_path, machine, flags):
    freeze(tools, wheels, tmp_path, "PyInstaller", *flags, "app.py")
    program = "dist/app" if "--onefile" in flags else "dist/app/app"
    assert_kernels_load(record(tmp_path / program, **machine))


@pytest.mark.parametrize("owner", ["the wheel", "the user"])
@both_forms
def test_pyinstaller_still_runs_the_packages_own_hook(
    tools, package, tmp_path, machine, form, owner
):
    hook = b"hiddenimports = ['demo.hidden']\n"
    files, flags = package | {"demo/hidden.py": b""}, []
    if owner == "the wheel":
        files["demo_hooks/hook-demo.py"] = hook
        files["demo_hooks/__init__.py"] = b"def folders(): return __path__\n"
        entry_points = b"[pyinstaller40]\nhook-dirs = demo_hooks:folders\n"
        files["demo-1.0.dist-info/entry_points.txt"] = entry_points
    else:
        (tmp_path / "hook-demo.py").write_bytes(hook)
        flags = ["--additional-hooks-dir", "."]
    app = f"{APP}; __import__('demo.' + 'HIDDEN'.lower())"
    wheels = wheels_of(files, form, tmp_path)
    freeze(tools, wheels, tmp_path, "PyInstaller", *flags, "app.py", app=app)
    assert_kernels_load(record(tmp_path / "dist/app/app", **machine))


def test_pyinstaller_takes_the_packs_of_the_projects_that_a_program_imports(
    tools, package, tmp_path, machine
):
    """Two of them share a namespace package. The third is installed, and not used."""
    wheels = []
    for name, prefix in (("one", "shared/one"), ("two", "shared/two"), ("unused", "unused")):
        files = {prefix + path.removeprefix("demo"): content for path, content in package.items()}
        wheels += wheels_of(files, "split", tmp_path / name, name=name)
    app = "from shared import one, two; print('answer', one.answer())"
    freeze(tools, wheels, tmp_path, "PyInstaller", "app.py", app=app)
    packs = (tmp_path / "dist").rglob("*_*.kpack")
    assert sorted(pack.name.partition("_")[0] for pack in packs) == ["one", "two"]
    assert_kernels_load(record(tmp_path / "dist/app/app", **machine))


def test_pyinstaller_takes_a_moved_database(tools, package, tmp_path):
    (tmp_path / "libdemo.so").write_bytes(binary("readers/bfd.so"))
    module = module_linking(tmp_path / "libdemo.so", tmp_path, "$ORIGIN/lib")
    files = {MODULE: module.replace(b"libdemo.so", b"rocblas.so")}
    files["demo/__init__.py"] = package["demo/__init__.py"]
    fat = rocblas_wheel(tmp_path, more=files, path="demo/lib/rocblas.so")
    result = kpack.split(fat, tmp_path / "out")
    freeze(tools, brought(result, f"device-{GPU}"), tmp_path, "PyInstaller", "app.py")
    own_path = Path(parse_places(run_reader(tmp_path / "dist/app/app").stdout).answers["dladdr"])
    assert own_path.is_relative_to(tmp_path / "dist")
    assert files_in(own_path.with_name("rocblas") / "library") == database_of(fat, GPU)


def test_pyinstaller_finds_a_device_wheel_in_another_folder(tools, package, tmp_path, machine):
    host, *devices = wheels_of(package, "split", tmp_path)
    layer = str(unpack(devices, tmp_path / "layer"))
    freeze(tools, [host], tmp_path, "PyInstaller", "app.py", PYTHONPATH=layer)
    shutil.rmtree(layer)
    assert_kernels_load(record(tmp_path / "dist/app/app", **machine))


@both_forms
def test_cx_freeze(tools, wheels, tmp_path, machine, form):
    flags = ["--script", "app.py", "--target-dir", "dist"]
    if form == "split":
        freeze(tools, wheels, tmp_path, "cx_Freeze", *flags)
        message = record(tmp_path / "dist/app", **machine).messages[-1]
        assert f"demo.kpack from site-packages to {tmp_path}/dist/lib/demo.kpack" in message
        include = f'include_files = [["{tools.site}/demo.kpack", "lib/demo.kpack"]]'
        (tmp_path / "pyproject.toml").write_text(f"[tool.cxfreeze.build_exe]\n{include}\n")
    freeze(tools, wheels, tmp_path, "cx_Freeze", *flags)
    assert_kernels_load(record(tmp_path / "dist/app", **machine))


@both_forms
def test_nuitka(tools, wheels, tmp_path, machine, form):
    flags = ["--standalone", "--lto=no", "--jobs=1"]
    if form == "split":
        flags.append(f"--include-raw-dir={tools.site}/demo.kpack=demo.kpack")
    freeze(tools, wheels, tmp_path, "nuitka", *flags, "app.py", CCFLAGS="-O0")
    assert_kernels_load(record(tmp_path / "app.dist/app.bin", **machine))


@both_forms
@pytest.mark.parametrize("put", [os.symlink, shutil.copy], ids=["links", "copies"])
def test_the_libraries_alone_in_another_folder(site, tmp_path, machine, form, put):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    for path in site.glob("demo/lib/*.so*"):
        put(path, elsewhere / path.name)
    if form == "split":  # The loader has to come too.
        shutil.copytree(site / "demo/lib/_kpack", elsewhere / "_kpack", copy_function=put)
    seen = record_library(elsewhere / "libdemo.so", **machine)
    if (form, put) == ("split", shutil.copy):
        assert_packs_are_missed(seen)
        assert "copied without its GPU code" in seen.messages[-1]
    else:
        assert_kernels_load(seen)


@both_forms
def test_vendored_by_setuptools(tools, package, tmp_path, machine, form):
    project, fat = tmp_path / "project", make_wheel(tmp_path, package)
    split = paths(kpack.split(fat, tmp_path / "out", overlay_root="demo"))
    site = unpack([fat] if form == "fat" else split, tmp_path / "site")
    shutil.copytree(site / "demo", project / "outer/_vendor/demo")
    (project / "outer/__init__.py").touch()
    (project / "pyproject.toml").write_text(
        '[project]\nname = "outer"\nversion = "1"\n[tool.setuptools]\npackages = ["outer"]\n'
        'package-data = {outer = ["_vendor/**/*"]}\n'
    )
    use(tools, project, "-c", "from setuptools.build_meta import *; build_wheel('dist')")
    outer = unpack(project.glob("dist/*.whl"), tmp_path / "outer")
    assert_kernels_load(run_app(outer / "outer/_vendor", **machine))


def repaired(wheel, folder, *search):
    settings = {"LD_LIBRARY_PATH": ":".join(map(str, [BIN, *search]))}
    settings["PATH"] = f"{PATCHELF.parent}:{os.environ['PATH']}"
    repair = [sys.executable, "-m", "auditwheel", "repair", wheel, "-w", folder]
    run(*repair, env=os.environ | settings)
    return list(folder.iterdir())


@both_forms
def test_auditwheel_grafts_it_into_another_wheel(site, tmp_path, machine, form):
    module = module_linking(site / LIBRARY, tmp_path, site / "demo/lib")
    wheel = make_wheel(tmp_path, {"user" + MODULE.removeprefix("demo"): module}, name="user")
    user = unpack(repaired(wheel, tmp_path / "repaired"), tmp_path / "user")
    assert list(user.glob("user.libs/libdemo-*.so"))
    app = [sys.executable, "-Sc", "import user._native as n; print('answer', n.answer())"]
    assert_kernels_load(record(*app, PYTHONPATH=f"{user}:{site}", **machine))
    shutil.rmtree(site)
    alone = record(*app, PYTHONPATH=str(user), **machine)
    (assert_kernels_load if form == "fat" else assert_packs_are_missed)(alone)


@both_forms
def test_auditwheel_repairs_the_host_itself(wheels, tmp_path, machine):
    host, *devices = wheels
    site = unpack([*repaired(host, tmp_path / "repaired"), *devices], tmp_path / "site")
    assert list(site.glob("demo.libs/libstub-*"))
    assert_kernels_load(run_app(site, LD_LIBRARY_PATH="", **machine))


def assert_segments_are_aligned(path):
    """glibc before 2.35 refuses a segment that is off by part of its own alignment."""
    with path.open("rb") as file:
        for load in ELFFile(file).iter_segments("PT_LOAD"):
            assert (load["p_vaddr"] - load["p_offset"]) % load["p_align"] == 0


@both_forms
@pytest.mark.parametrize("name", ["plain.so", "lld.so", "patchelf.so", "pages-64k.so"])
@pytest.mark.parametrize("version", PATCHELFS)
@pytest.mark.parametrize("order", [1, -1], ids=["patchelf first", "strip first"])
def test_patchelf_and_strip(package, tmp_path, machine, form, name, version, order):
    site = unpack(wheels_of(package | {LIBRARY: binary(name)}, form, tmp_path), tmp_path / "site")
    steps = [
        [PATCHELFS[version], "--set-rpath", "$ORIGIN/_kpack:/opt/rocm/lib:/opt/rocm/lib64"],
        ["strip"],
    ]
    for step in steps[::order]:
        for path in site.glob("demo/lib/**/*.so*"):
            run(*step, path)
    assert_segments_are_aligned(site / LIBRARY)
    assert_kernels_load(run_app(site, **machine), name)


@both_forms
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_a_program_is_linked_against_it(site, tmp_path, machine, linker):
    library, program = site / LIBRARY, tmp_path / "program"
    flags = f"-Wl,--fatal-warnings,-rpath,{library.parent},-rpath-link,{BIN}"
    run(
        "clang-22",
        ROOT / "fixtures/src/main.c",
        f"-fuse-ld={linker}",
        library,
        flags,
        "-o",
        program,
    )
    assert_kernels_load(record(program, **machine))


RUN_PATHS = {
    "none": [],
    "RPATH": ["--force-rpath", "--set-rpath", "{own}"],
    "RUNPATH": ["--set-rpath", "{own}"],
    "empty RUNPATH": ["--set-rpath", ""],
    "RPATH with $ORIGIN": ["--force-rpath", "--set-rpath", "{own}:$ORIGIN"],
    "RUNPATH with a shipped folder": ["--set-rpath", "{own}:$ORIGIN/../../demo.libs"],
}


@pytest.mark.parametrize("run_path", RUN_PATHS)
@pytest.mark.parametrize("neighbour", [None, "libdirect.so", "libindirect.so"])
@pytest.mark.parametrize("name", ["plain.so", "relr-lld.so"])
def test_it_finds_every_other_library_where_it_did(tmp_path, machine, run_path, neighbour, name):
    """The library needs libdirect.so, which needs libindirect.so. Many folders have both."""
    indirect = compiled(tmp_path / "libindirect.so", "")
    direct = compiled(tmp_path / "d.so", "", f"-L{tmp_path}", "-Wl,--no-as-needed", "-lindirect")
    copies = {"libdirect.so": direct, "libindirect.so": indirect}
    flags = [flag.format(own=tmp_path / "own") for flag in RUN_PATHS[run_path]]
    files = {LIBRARY: patched(tmp_path, name, "--add-needed", "libdirect.so", *flags)}
    files["demo.libs/libunrelated.so"] = indirect
    files |= {f"demo/lib/{neighbour}": copies[neighbour]} if neighbour else {}
    for folder in ("own", "programs", "variable", "working"):
        (tmp_path / folder).mkdir()
        for file_name, content in copies.items():
            (tmp_path / folder / file_name).write_bytes(content)
    program = shutil.copy(BIN / "open", tmp_path / "open-with-rpath")
    run(PATCHELF, "--force-rpath", "--set-rpath", tmp_path / "programs", program)

    def found(site, opener, search):
        """The files that are initialised, and whether the library opened."""
        settings = {"LD_LIBRARY_PATH": search, "LD_DEBUG": "files"}
        command, folder = [opener, site / LIBRARY], tmp_path / "working"
        done = subprocess.run(command, env=settings, cwd=folder, capture_output=True, text=True)
        lines = done.stderr.replace(str(site), "SITE").splitlines()
        opened = {line.partition("calling init: ")[2] for line in lines if "libkpack" not in line}
        return {path for path in opened if "libdl" not in path}, done.returncode

    fat, split = (
        unpack(wheels_of(files, form, tmp_path), tmp_path / f"{form} site")
        for form in ("fat", "split")
    )
    everywhere = f"{BIN}:{tmp_path / 'variable'}"
    for opener in (BIN / "open", program):
        for search in (everywhere, str(BIN)):
            assert found(split, opener, search) == found(fat, opener, search)
    seen = record_library(split / LIBRARY, LD_LIBRARY_PATH=everywhere, **machine)
    assert_kernels_load(seen, name)


@both_forms
def test_doctor_agrees_with_the_loader_on_a_frozen_program(tools, wheels, tmp_path, machine, form):
    freeze(tools, wheels, tmp_path, "PyInstaller", "app.py")
    folder = tmp_path / "dist/app"
    assert_kernels_load(record(folder / "app", **machine))
    verdict = doctor(folder)
    assert (verdict["findings"], verdict["lookups"] > 0) == ([], True)
    if form == "split":
        next(folder.rglob("*_*.kpack")).unlink()
        assert_packs_are_missed(record(folder / "app", **machine))
        assert doctor(folder)["findings"]


@both_forms
def test_doctor_agrees_with_the_loader_on_a_device_wheel_elsewhere(wheels, tmp_path, machine, form):
    host, *devices = wheels
    environment = Environment(tmp_path / "env").install("--no-deps", host)
    app = [environment.prefix / "bin/python", "-c", APP]
    if form == "split":
        assert_packs_are_missed(record(*app, **machine))
        assert doctor("--env", environment.prefix)["findings"]
    (environment.site / "layer.pth").write_text(f"{unpack(devices, tmp_path / 'layer')}\n")
    assert_kernels_load(record(*app, **machine))
    verdict = doctor("--env", environment.prefix)
    assert (verdict["findings"], verdict["lookups"] > 0) == ([], True)


VALIDATE = """
import sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
print(JsonStrictValidator(SchemaVersion.V1_4).validate_str(open(sys.argv[1]).read()))
"""


def test_the_sbom_is_valid(tools, package, tmp_path):
    others = {
        "demo/lib é/arm.so": binary("aarch64/lld.so"),
        "demo/a.dll": binary("windows/lld.dll"),
    }
    fat = make_wheel(tmp_path, package | others, version="1!1.0+rocm7")
    host = files_of(*paths(kpack.split(fat, tmp_path / "out"), "host"))
    (sbom,) = (content for name, content in host.items() if "/sboms/" in name)
    for content, is_valid in ((sbom, True), (sbom.replace(b"MIT-0", b"MIT-9"), False)):
        (tmp_path / "sbom.json").write_bytes(content)
        assert (use(tools, tmp_path, "-c", VALIDATE, "sbom.json") == "None\n") == is_valid
