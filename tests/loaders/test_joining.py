"""Bundles that the loader has to make: the file that it keeps them in, and early runtimes."""

import os
import time

import pytest

from fixtures.wheels import BIN
from tests.bundles import bundle, code, library
from tests.loaders.recording import (
    RECORDER,
    early_runtime,
    installed,
    record_library,
    record_python,
    topology,
    wsl,
)
from tests.support import LIBRARY, runs_fixtures, wheel_of

pytestmark = runs_fixtures

GPUS = ["gfx90a", "gfx1100", "gfx1201"]


class Install:
    """A library with six wrappers, whose joined bundles are too large to stay in memory."""

    def __init__(self, folder, salt=0, level=0):
        self.code = {gpu: code(gpu, salt, size=200_000) for gpu in GPUS}
        fat = wheel_of(folder, library(bundle(self.code, (2, 1))))
        self.path = installed(fat, folder, compression_level=level) / LIBRARY
        self.setting = {"SHOW_MAPPING": "1", "HOME": str(folder), **wsl(folder)}
        self.cache = folder / ".cache/kpack-joined"

    def open(self, program="", gpus=GPUS, **setting):
        """Returns the one place where the bundles lay. They must be right."""
        program += "\nlibrary = ctypes.CDLL(paths[0])"
        seen = record_python(program, self.path, **self.setting | setting)
        assert seen.bundles == [{gpu: self.code[gpu] for gpu in gpus}] * 6
        assert seen.messages == []
        (mapping,) = seen.mappings
        return mapping


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


@pytest.mark.parametrize("level", [0, 3])
def test_a_large_join_is_made_once_and_then_mapped(tmp_path, level):
    install = Install(tmp_path, level=level)
    first = install.open()
    (file,) = install.cache.iterdir()
    os.link(file, tmp_path / "first")
    assert first == install.open() == str(file)
    assert file.samefile(tmp_path / "first")


def test_each_choice_of_packs_and_each_build_has_its_own_file(install, tmp_path):
    two = topology(tmp_path, "gfx90a", "gfx1201")
    other = Install(tmp_path / "other", salt=1)
    files = {install.open(), install.open(gpus=["gfx90a", "gfx1201"], **two)}
    files.add(other.open(HOME=str(tmp_path)))
    assert files == set(map(str, install.cache.iterdir())) and len(files) == 3


def test_another_builds_file_is_not_taken_for_this_ones(install, tmp_path):
    """Their tables are the same, so only the key tells them apart."""
    other = Install(tmp_path / "other", salt=1).open()
    os.replace(other, install.open())
    install.open()


@pytest.mark.parametrize(
    "damage",
    [lambda file: b"", lambda file: file[:-1], lambda file: file.replace(b"gfx1100", b"gfx1101")],
)
def test_a_damaged_file_is_made_again(install, damage):
    install.open()
    (file,) = install.cache.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert install.open() == str(file)


def test_reinstalling_a_damaged_pack_mends_the_file(install):
    (pack,) = install.path.parent.glob("_kpack/*gfx12*")
    sound = pack.read_bytes()
    pack.write_bytes(sound.replace(install.code["gfx1201"], bytes(200_000)))
    os.utime(pack, (0, time.time() - 60))
    assert not any(record_library(install.path, **install.setting).bundles[0]["gfx1201"])
    pack.write_bytes(sound)
    install.open()


def test_files_that_have_long_been_unused_are_removed(install, tmp_path):
    in_use = install.open(gpus=GPUS[:2], **topology(tmp_path, *GPUS[:2]))
    for name in ("old-0.bundles", "notes.txt"):
        (install.cache / name).touch()
    for file in install.cache.iterdir():
        os.utime(file, (0, time.time() - 31 * 86400))
    install.open(gpus=GPUS[:2], **topology(tmp_path, *GPUS[:2]))
    (install.cache / "killed-0.bundles.draft").touch()
    os.utime(install.cache / "killed-0.bundles.draft", (0, time.time() - 2 * 86400))
    newest = install.open()
    left = set(map(str, install.cache.iterdir()))
    assert left == {in_use, newest, str(install.cache / "notes.txt")}


def test_the_cache_can_be_moved(install, tmp_path):
    assert install.open(XDG_CACHE_HOME=str(tmp_path / "x")).startswith(
        f"{tmp_path}/x/kpack-joined/"
    )


def test_memory_is_used_if_there_is_no_cache(install):
    assert install.open(HOME="") == install.open(HOME="/dev/null") == "memory"


def test_a_cache_that_others_can_write_to_is_not_used(install):
    install.open()
    install.cache.chmod(0o777)
    assert install.open() == "memory"


def test_a_disk_that_is_nearly_full_is_left_alone(install):
    assert install.open(FREE_BYTES="5000000") == "memory"
    assert install.open(FREE_BYTES="10000000") != "memory"


def test_a_failed_write_leaves_nothing_and_ends_no_program(install):
    program = """import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))"""
    assert install.open(program) == "memory"
    assert not list(install.cache.iterdir())


def test_processes_that_start_together_share_one_file(install):
    program = """for _ in range(4):
    if not os.fork():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1); ctypes.CDLL(paths[0]); os._exit(0)
assert not any(os.wait()[1] for _ in range(4))"""
    assert [install.open(program)] == list(map(str, install.cache.iterdir()))


def test_nothing_is_written_on_a_machine_without_a_driver(install):
    setting = {"HOME": install.setting["HOME"], "SHOW_MAPPING": "1"}
    assert record_library(install.path, **setting).mappings == {"memory"}


@pytest.mark.parametrize("gpus", [["gfx1100"], ["gfx90a", "gfx1201"]])
@pytest.mark.parametrize("has_cache", [False, True])
def test_an_early_runtime_gets_compressed_code_decoded(tmp_path, gpus, has_cache):
    install = Install(tmp_path, level=3)
    setting = topology(tmp_path, *gpus) | early_runtime(tmp_path)
    mapping = install.open(gpus=gpus, HOME=str(tmp_path) * has_cache, **setting)
    assert mapping.endswith(".bundles" if has_cache else "memory")


def test_zstd_is_needed_only_by_an_early_runtime(tmp_path):
    install = Install(tmp_path, level=3)
    (tmp_path / "libzstd.so.1").write_text("no library")
    setting = topology(tmp_path, "gfx1100") | {"LD_LIBRARY_PATH": f"{tmp_path}:{BIN}"}
    assert install.open(gpus=["gfx1100"], **setting).endswith(".kpack")
    (said,) = record_library(install.path, **setting, **early_runtime(tmp_path)).messages
    assert "Install libzstd.so.1" in said


def test_code_that_cannot_be_decoded_is_not_handed_over(tmp_path):
    install = Install(tmp_path, level=3)
    (pack,) = install.path.parent.glob("_kpack/*gfx11*")
    start, magic, rest = pack.read_bytes().rpartition(b"\x28\xb5\x2f\xfd")
    pack.write_bytes(start + magic[::-1] + rest)
    setting = install.setting | topology(tmp_path, "gfx1100") | early_runtime(tmp_path)
    seen = record_library(install.path, **setting)
    assert seen.bundles == [{}] * 6 and "a pack is damaged" in seen.messages[0]
    assert not list(install.cache.iterdir())


@pytest.mark.parametrize(
    ("llvm", "is_hip_7", "is_decoded"), [(21, False, True), (19, False, False), (21, True, False)]
)
def test_debians_runtime_with_a_faulty_cache(tmp_path, llvm, is_hip_7, is_decoded):
    install = Install(tmp_path, level=3)
    runtime = tmp_path / "rocm/libamdhip64.so"
    runtime.parent.mkdir()
    runtime.write_bytes(RECORDER.read_bytes())
    runtime.with_name("libamd_comgr.so.3").write_text(f"libz.so.1\0libLLVM.so.{llvm}.1\0")
    preload = f"{runtime}:{BIN}/recorders/since-rocm-7.so" if is_hip_7 else str(runtime)
    setting = install.setting | topology(tmp_path, "gfx1100") | {"LD_PRELOAD": preload}
    seen = record_library(install.path, KPACK_DEBUG="1", **setting)
    assert any("decompresses the code" in line for line in seen.messages) == is_decoded
    assert seen.bundles[0]["gfx1100"] == install.code["gfx1100"]
