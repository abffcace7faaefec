"""The fixtures load the same code in every form."""

import pytest

from checks.pretend_gpu import launch
from checks.pretend_gpu.tools import VERSIONS
from checks.runtime.support import assert_forms_agree, assert_runs_on_every_runtime, modes
from fixtures.wheels import BIN, binary, make_wheel
from tests.support import wheel_of

PROGRAM, NO_KERNEL = "cannot dynamically load", "no kernel was registered"
OBJECT_FILE = "only ET_DYN and ET_EXEC"
# The fixtures from which nothing can be launched even when fat, with what the probe says of each.
CANNOT_LOAD = {
    # Programs.
    "no-pie": PROGRAM,
    "no-pie-lld": PROGRAM,
    "no-pie-patchelf": PROGRAM,
    "open": PROGRAM,
    "pie": PROGRAM,
    "pie-lld": PROGRAM,
    "pointer-no-pie": PROGRAM,
    # Files that no loader of x86-64 Linux maps.
    "archive.a": "invalid ELF header",
    "big-endian.so": "cannot open shared object file",
    "elf32.so": "wrong ELF class",
    "gfx1100.co": "cannot open shared object file",
    "object.o": OBJECT_FILE,
    "rdc-new.o": OBJECT_FILE,
    "rdc-old.o": OBJECT_FILE,
    "plain.debug": "no dynamic section",
    # Its constructors need AddressSanitizer's runtime.
    "asan.so": NO_KERNEL,
    # Wrappers written by hand, which register a bundle but no kernel.
    "canvas.so": NO_KERNEL,
    "exported.so": NO_KERNEL,
    "exported-by-compiler.so": NO_KERNEL,
    "no-wrappers.so": NO_KERNEL,
    "pointer-relr.so": NO_KERNEL,
    "pointer-relr-lld.so": NO_KERNEL,
    "private-bundles.so": NO_KERNEL,
    "private-bundles-relr.so": NO_KERNEL,
    "private-second-pointer.so": NO_KERNEL,
    "private-unwrapped-first.so": NO_KERNEL,
    "private-unwrapped-last.so": NO_KERNEL,
    "second-pointer.so": NO_KERNEL,
    "shared-bundle.so": NO_KERNEL,
    "unwrapped-first.so": NO_KERNEL,
    "unwrapped-last.so": NO_KERNEL,
    # Device code for OpenMP, not for HIP.
    "openmp.so": NO_KERNEL,
    # Stubs of the runtime.
    "libstub.so": NO_KERNEL,
    "runtime-with-loader.so": NO_KERNEL,
}
# Folders, with the files for other systems and more stubs of the runtime.
FOLDERS = {"aarch64", "windows", "hip", "readers", "recorders"}
LOADABLE = sorted({path.name for path in BIN.iterdir()} - set(CANNOT_LOAD) - FOLDERS)


@pytest.mark.parametrize("loader", ["kpack", "rocm"])
def test_all_fixtures_in_one_wheel(tmp_path, loader):
    """They share packs, which must then serve plain, generic and xnack code side by side."""
    wheel = make_wheel(tmp_path, {f"demo/{name}": binary(name) for name in LOADABLE})
    groups = [modes("gfx90a", "gfx1151"), modes("gfx1030", "gfx1100", "gfx1201")]
    options = ["--loader", loader, "--allow", "old-runtime"]
    fat = assert_forms_agree(wheel, tmp_path, groups, split_options=options)
    assert {library for library, _ in fat} == {f"demo/{name}" for name in LOADABLE}


@pytest.mark.parametrize("gpus", [("gfx1100", "gfx90a"), ("gfx90a", "gfx1100")], ids=",".join)
def test_each_kind_of_bundle_on_every_runtime(tmp_path, gpus):
    names = ["code-object-v5", "compressed", "compressed-v2", "mixed-forms", "mixed-targets"]
    names += ["generic", "xnack", "spirv", "rdc-new", "last-section"]
    wheel = make_wheel(tmp_path, {f"demo/{name}.so": binary(f"{name}.so") for name in names})
    assert assert_runs_on_every_runtime(wheel, tmp_path, gpus) == list(VERSIONS)


def test_device_variables_are_really_read():
    (gpu,) = launch(BIN / "plain.so", "gfx1100").gpus
    assert gpu.variables == ["1", "2"]


@pytest.mark.parametrize(
    ("fixture", "groups"),
    [
        ("plain.so", [modes("gfx90a", "gfx1201"), modes("gfx1100")]),
        ("xnack.so", [modes("gfx90a")]),
        ("mixed-targets.so", [modes("gfx90a"), modes("gfx1030", "gfx1100")]),
        ("generic.so", [modes("gfx1100", "gfx1102", "gfx1150"), modes("gfx1103", "gfx1151")]),
    ],
)
def test_a_fixture_alone_split_by_target(tmp_path, fixture, groups):
    wheel = wheel_of(tmp_path, fixture)
    assert_forms_agree(wheel, tmp_path, groups, split_options=["--by", "target"])


@pytest.mark.parametrize("fixture", CANNOT_LOAD)
def test_a_fixture_that_is_left_out_cannot_be_loaded(fixture):
    assert CANNOT_LOAD[fixture] in launch(BIN / fixture, "gfx1100").error
