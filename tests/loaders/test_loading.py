"""What kpack's loader hands to the runtime, and what it says."""

import os
import re
import shlex
import shutil

import pytest

import kpack
from fixtures.wheels import BIN, binary
from tests.binary.samples import LIBRARIES, PROGRAMS
from tests.bundles import Binary, bundle, files_of
from tests.bundles import library as built_library
from tests.loaders.recording import (
    RECORDER,
    fat_bundles,
    installed,
    record,
    record_library,
    record_python,
    topology,
    unpack,
)
from tests.support import LIBRARY, Environment, paths, runs_fixtures, wheel_of

pytestmark = runs_fixtures

PLAIN = binary("plain.so")
ADVICE = 'kpack: demo has no GPU code installed for {0}. Run: pip install "demo[device-{0}]==1.0"'


@pytest.fixture
def library(tmp_path):
    return installed(wheel_of(tmp_path), tmp_path) / LIBRARY


@pytest.fixture
def gfx1100(tmp_path):
    return topology(tmp_path, "gfx1100")


@pytest.mark.parametrize("name", [*LIBRARIES, *PROGRAMS])
def test_the_runtime_gets_the_fat_binarys_code(tmp_path, name):
    fat = wheel_of(tmp_path, name)
    machine, seen = topology(tmp_path, "gfx90a", "gfx1030", "gfx1100", "gfx1201"), []
    for site in (unpack([fat], tmp_path / "fat"), installed(fat, tmp_path)):
        (site / LIBRARY).chmod(0o755)
        seen.append((record if name in PROGRAMS else record_library)(site / LIBRARY, **machine))
    assert seen[0].bundles
    assert seen[1] == seen[0]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("gpus", [["gfx1100"], ["gfx90a", "gfx1201"], ["gfx1201", "gfx90a"]])
def test_only_this_machines_packs_are_used(tmp_path, gpus, compress):
    library = installed(wheel_of(tmp_path), tmp_path, compress=compress) / LIBRARY
    seen = record_library(library, **topology(tmp_path, *gpus))
    assert (seen.bundles, seen.messages) == (fat_bundles(PLAIN, *gpus), [])


@pytest.mark.parametrize("name", LIBRARIES)
def test_no_padding_lies_outside_the_sections(tmp_path, name):
    """GNU strip would drop it, and so misalign the segment that follows."""
    host = installed(wheel_of(tmp_path, name), tmp_path) / LIBRARY
    sections = Binary(host.read_bytes()).sections
    address, _, size = sections[".dynstr"]
    assert (address + size) % 8 == 0 or sections[".dynstr"] == Binary(binary(name)).sections[
        ".dynstr"
    ]


def test_a_machine_without_a_gpu_is_silent_with_no_pack(tmp_path, out):
    site = unpack(paths(kpack.split(wheel_of(tmp_path), out), "host"), tmp_path / "site")
    seen = record_library(site / LIBRARY)
    assert (seen.bundles, seen.messages) == ([{}, {}], [])


def test_a_missing_pack_is_named_once_for_two_libraries(tmp_path, gfx1100):
    fat = wheel_of(tmp_path, files={"demo/other.so": binary("lld.so")})
    site = installed(fat, tmp_path, "gfx90a")
    program = "for path in paths: library = ctypes.CDLL(path)"
    seen = record_python(program, site / LIBRARY, site / "demo/other.so", **gfx1100)
    assert (seen.bundles, seen.messages) == ([{}] * 4, [ADVICE.format("gfx1100")])


@pytest.mark.parametrize(
    ("setting", "missing"),
    [
        ({}, ["gfx90a", "gfx1102"]),
        ({"HIP_VISIBLE_DEVICES": "1"}, ["gfx1102"]),
        ({"ROCR_VISIBLE_DEVICES": "0"}, ["gfx90a"]),
        ({"HIP_VISIBLE_DEVICES": "1", "HSA_OVERRIDE_GFX_VERSION": "12.0.1"}, []),
    ],
)
def test_advice_is_for_the_gpus_that_the_runtime_will_see(tmp_path, setting, missing):
    fat = wheel_of(tmp_path, files={"demo/generic.so": binary("generic.so")})
    site = installed(fat, tmp_path, "gfx1201")
    machine = topology(tmp_path, "gfx90a", "gfx1102")
    program = "for path in paths: library = ctypes.CDLL(path)"
    seen = record_python(program, site / LIBRARY, site / "demo/generic.so", **machine, **setting)
    assert seen.messages == [ADVICE.format(gpu) for gpu in missing]


def test_one_variable_explains_the_choice(library, gfx1100):
    said = "\n".join(record_library(library, KPACK_DEBUG="1", **gfx1100).messages)
    assert "finds GPU 0, a gfx1100" in said
    assert f"uses {next(library.parent.glob('../demo.kpack/*gfx11.kpack'))}" in said
    assert "gfx9.kpack: it is for other GPUs" in said


DAMAGE = {
    "is empty": lambda pack: b"",
    "is cut short": lambda pack: pack[:30],
    "has the wrong size": lambda pack: pack[:-1],
    "is not a pack of this format": lambda pack: b"KPAK" + pack[4:],
    "belongs to another build": lambda pack: pack[:24] + b"0" * 32 + pack[56:],
    "has a damaged table": lambda pack: pack[:57] + bytes([pack[57] ^ 16]) + pack[58:],
    "has a damaged table,": lambda pack: pack.replace(b"--gfx1100", b"--gfx1101", 1),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_damaged_pack_is_named_and_not_used(library, gfx1100, fault):
    (pack,) = library.parent.glob("../demo.kpack/*gfx11.kpack")
    pack.write_bytes(DAMAGE[fault](pack.read_bytes()))
    seen = record_library(library, **gfx1100)
    assert seen.bundles == [{}, {}]
    assert seen.messages[0].startswith(f"kpack: {pack} {fault}")


def test_every_file_is_a_link(tmp_path, out, gfx1100):
    kpack.split(wheel_of(tmp_path), out)
    environment = Environment(tmp_path / "env")
    environment.install("--link-mode", "symlink", "demo[device-gfx1100]", links=out)
    assert (environment.site / LIBRARY).is_symlink()
    seen = record_library(environment.site / LIBRARY, **gfx1100)
    assert seen.bundles == fat_bundles(PLAIN, "gfx1100")


def beside_the_library(library, folder, put):
    """What a tool takes that knows only about libraries: this one, and its loader."""
    shutil.copytree(library.parent / "_kpack", folder / "_kpack", copy_function=put)
    put(library, folder / library.name)
    return folder / library.name


def test_only_the_libraries_are_links(library, tmp_path, gfx1100):
    link = beside_the_library(library, tmp_path / "other/lib", os.symlink)
    seen = record_library(link, **gfx1100)
    assert (seen.bundles, seen.messages) == (fat_bundles(PLAIN, "gfx1100"), [])


def test_a_library_that_left_its_packs_behind_says_where_they_belong(library, tmp_path, gfx1100):
    copy = beside_the_library(library, tmp_path / "other", shutil.copy)
    seen = record_library(copy, **gfx1100)
    assert (seen.bundles, seen.messages[0]) == ([{}, {}], ADVICE.format("gfx1100"))
    source, target = re.search(
        "folder (.*) from site-packages to (.*), as with", seen.messages[1]
    ).groups()
    shutil.copytree(tmp_path / "site" / source, target)
    seen = record_library(copy, **gfx1100)
    assert (seen.bundles, seen.messages) == (fat_bundles(PLAIN, "gfx1100"), [])


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_release_with_the_first_loader_shares_a_process(library, tmp_path, gfx1100, scope, order):
    stored = BIN.parent / "stored/3"
    (fat,) = stored.glob("fat/*linux_x86_64.whl")
    old = unpack(stored.glob("split/*linux_x86_64.whl"), tmp_path / "old") / LIBRARY
    program = f"for path in paths: library = ctypes.CDLL(path, ctypes.{scope})"
    seen = record_python(program, *[old, library][::order], **gfx1100)
    first, second = [files_of(fat)[LIBRARY], PLAIN][::order]
    expected = fat_bundles(first, "gfx1100") + fat_bundles(second, "gfx1100")
    assert (seen.bundles, seen.messages) == (expected, [])


def test_each_wheel_in_its_own_folder_on_sys_path(tmp_path, out, gfx1100):
    wheels = paths(kpack.split(wheel_of(tmp_path), out))
    host, *devices = (unpack([wheel], tmp_path / wheel.stem) for wheel in wheels)

    program = "sys.path += [None, *paths[1:]]; library = ctypes.CDLL(paths[0])"
    seen = record_python(program, host / LIBRARY, *devices, **gfx1100)
    assert (seen.bundles, seen.messages) == (fat_bundles(PLAIN, "gfx1100"), [])


def test_a_library_that_is_opened_again_and_again(library, gfx1100):
    program = """import _ctypes
for _ in range(20): _ctypes.dlclose(ctypes.CDLL(paths[0])._handle)
library = ctypes.CDLL(paths[0])
print(open("/proc/self/maps").read().count("gfx11.kpack"), file=sys.stderr)"""
    seen = record_python(program, library, **gfx1100)
    assert (seen.bundles, seen.messages) == (fat_bundles(PLAIN, "gfx1100") * 21, ["1"])


def test_a_child_after_fork(library, gfx1100):
    second = shutil.copy(library, library.with_name("second.so"))
    program = """library = ctypes.CDLL(paths[0])
if not os.fork(): os._exit(ctypes.CDLL(paths[1]).answer())
assert os.waitstatus_to_exitcode(os.wait()[1]) == library.answer()"""
    seen = record_python(program, library, second, **gfx1100)
    assert seen.bundles == fat_bundles(PLAIN, "gfx1100") * 2


def test_threads_that_open_libraries_at_once(library, gfx1100):
    copies = [shutil.copy(library, library.with_name(f"{number}.so")) for number in range(8)]
    program = """from concurrent.futures import ThreadPoolExecutor
dlopen = ctypes.CDLL(None).dlopen  # this one lets go of Python's lock
list(ThreadPoolExecutor(8).map(lambda path: dlopen(os.fsencode(path), 2), paths))
library = ctypes.CDLL(paths[0])"""
    assert record_python(program, *copies, **gfx1100).bundles == fat_bundles(PLAIN, "gfx1100") * 8


def two_packages(tmp_path):
    """The fat and the split libraries of two packages, which link different runtimes."""
    fat, split = [], []
    for major in (6, 7):
        shutil.copy(RECORDER, tmp_path / f"libamdhip64.so.{major}")
        folder, member = tmp_path / str(major), f"demo{major}/lib.so"
        wheel = wheel_of(folder, f"links-hip{major}.so", member, name=f"demo{major}")
        fat.append(unpack([wheel], folder / "fat") / member)
        split.append(installed(wheel, folder) / member)
    return fat, split


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_two_packages_with_two_runtimes(tmp_path, scope):
    fat, split = two_packages(tmp_path)
    program = f"for path in paths: library = ctypes.CDLL(path, ctypes.{scope})"
    settings = {"LD_LIBRARY_PATH": str(tmp_path), "LD_PRELOAD": ""}
    before, after = (record_python(program, *libraries, **settings) for libraries in (fat, split))
    assert len(set(before.runtimes)) == (2 if scope == "RTLD_LOCAL" else 1)
    assert after == before


@pytest.mark.parametrize("is_first_split", [False, True])
def test_a_package_that_prefers_its_own_runtime(tmp_path, is_first_split):
    fat, split = two_packages(tmp_path)
    # ctypes would add RTLD_NOW.
    program = """ctypes.CDLL(paths[0], ctypes.RTLD_GLOBAL)
ctypes.CDLL(None).dlopen(os.fsencode(paths[1]), os.RTLD_LAZY | os.RTLD_DEEPBIND)
library = ctypes.CDLL(paths[1])"""
    settings = {"LD_LIBRARY_PATH": str(tmp_path), "LD_PRELOAD": ""}
    before = record_python(program, *fat, **settings)
    after = record_python(program, (split if is_first_split else fat)[0], split[1], **settings)
    assert after == before and len(set(before.runtimes)) == 2


@pytest.mark.parametrize("member", ["demo/a/b/lib.so", "lib.so"])
def test_the_advice_repairs_a_rebuild_of_the_same_version(tmp_path, gfx1100, member):
    builds = [built_library(bundle(["gfx90a", "gfx1100"], salt=salt)) for salt in (0, 1)]
    for number, content in enumerate(builds):
        kpack.split(wheel_of(tmp_path / str(number), content, member), tmp_path / f"out{number}")
    environment = Environment(tmp_path / "env", "pip")
    environment.install("demo[device-gfx1100]", links=tmp_path / "out0")
    environment.install("--force-reinstall", "--no-deps", "demo", links=tmp_path / "out1")
    seen = record_library(environment.site / member, **gfx1100)
    assert not any(seen.bundles)
    (said,) = seen.messages
    environment.install(
        *shlex.split(said.partition("Run: pip install")[2]), links=tmp_path / "out1"
    )
    seen = record_library(environment.site / member, **gfx1100)
    assert (seen.bundles, seen.messages) == (fat_bundles(builds[1], "gfx1100"), [])


def test_a_flat_page_of_links_is_advised_as_such(tmp_path, out, gfx1100, cli):
    """The report's, the loader's and doctor's commands, of which the loader's is run."""
    flag = f"--find-links {out.as_uri()}"
    fat = wheel_of(tmp_path)
    assert f'"demo==1.0" {flag}' in cli("split", fat, "-o", out, *flag.split()).out
    environment = Environment(tmp_path / "env", "pip").install("--no-deps", *out.glob("demo-*"))
    quoted = f'--find-links "{out.as_uri()}"'
    assert quoted in kpack.doctor(environment.prefix, gpus="gfx1100").findings[0].message
    (message,) = record_library(environment.site / LIBRARY, **gfx1100).messages
    assert quoted in message
    environment.install(*shlex.split(message.partition("pip install ")[2]))
    seen = record_library(environment.site / LIBRARY, **gfx1100)
    assert (seen.bundles, seen.messages) == (fat_bundles(PLAIN, "gfx1100"), [])
