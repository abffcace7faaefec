"""Bundles that the loader has to make: the file that it keeps them in, and early runtimes."""

import fcntl
import os
import shutil
import time
from pathlib import Path

import pytest

from fixtures.wheels import BIN
from kpack.loaders.native.joins import damaged_joins
from tests.bundles import bundle, code, library
from tests.loaders.recording import (
    early_runtime,
    installed,
    record_library,
    record_python,
    runtime_of,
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
    (pack,) = install.path.parents[1].glob("demo.kpack/*gfx12*")
    sound = pack.read_bytes()
    pack.write_bytes(sound.replace(install.code["gfx1201"], bytes(200_000)))
    os.utime(pack, (0, time.time() - 60))
    assert not any(record_library(install.path, **install.setting).bundles[0]["gfx1201"])
    pack.write_bytes(sound)
    install.open()


def test_one_installs_damage_does_not_reach_another(install, tmp_path):
    twin = shutil.copytree(tmp_path / "site", tmp_path / "twin")
    (pack,) = twin.rglob("*gfx12*.kpack")
    before = pack.stat()
    pack.write_bytes(pack.read_bytes().replace(install.code["gfx1201"], bytes(200_000)))
    os.utime(pack, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not any(record_library(twin / LIBRARY, **install.setting).bundles[0]["gfx1201"])
    install.open()


@pytest.mark.parametrize(("level", "release"), [(0, 7.0), (3, 7.0), (3, 6.0)])
def test_changed_code_is_found_and_a_reinstall_leaves_it_behind(
    tmp_path, monkeypatch, level, release
):
    install, site = Install(tmp_path, level=level), tmp_path / "site"
    monkeypatch.setenv("XDG_CACHE_HOME", str(install.cache.parent))
    install.setting |= runtime_of(release, tmp_path)
    file = Path(install.open())
    assert damaged_joins([site]) == []
    sound = file.read_bytes()
    for gpu in GPUS:
        position = sound.rindex(install.code[gpu][1000:1016])
        file.write_bytes(sound[:position] + b"changed" + sound[position + 7 :])
        assert damaged_joins([site]) == [file]
    assert damaged_joins([tmp_path / "split"]) == []
    # uv links the very same files again.
    for pack in list(site.rglob("*_gfx*.kpack")):
        pack.rename(tmp_path / "kept")
        (tmp_path / "kept").rename(pack)
    assert damaged_joins([site]) == []
    assert [install.open()] == list(map(str, install.cache.iterdir()))


def test_the_file_of_a_deleted_install_stays_only_while_it_is_mapped(install, tmp_path):
    other = Install(tmp_path / "other")
    program = f"""library = ctypes.CDLL(paths[0])
import shutil; shutil.rmtree({str(tmp_path / "other/site")!r})
ctypes.CDLL(paths[1])"""
    seen = record_python(program, other.path, install.path, **install.setting)
    assert seen.mappings == set(map(str, install.cache.iterdir())) and len(seen.mappings) == 2
    install.open(gpus=GPUS[:2], **topology(tmp_path, *GPUS[:2]))
    assert len(seen.mappings.intersection(map(str, install.cache.iterdir()))) == 1


@pytest.mark.parametrize("is_written", [False, True])
def test_a_killed_writers_draft_goes_and_a_living_ones_stays(install, is_written):
    file = Path(install.open())
    if not is_written:
        file.unlink()
    Path(f"{file}.killed").touch()
    with Path(f"{file}.living").open("w") as living:
        fcntl.flock(living, fcntl.LOCK_SH)
        install.open()
    assert set(install.cache.iterdir()) == {file, Path(living.name)}


def test_files_that_have_long_been_unused_are_removed(install, tmp_path):
    in_use = install.open(gpus=GPUS[:2], **topology(tmp_path, *GPUS[:2]))
    for name in ("old-0.bundles", "notes.txt"):
        (install.cache / name).touch()
    for file in install.cache.iterdir():
        os.utime(file, (0, time.time() - 31 * 86400))
    install.open(gpus=GPUS[:2], **topology(tmp_path, *GPUS[:2]))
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


def test_of_eight_processes_that_start_together_one_writes(install):
    install.cache.mkdir(parents=True, mode=0o700)
    # They all come to wait for the folder, which this process holds at first.
    program = f"""import fcntl, time
folder = os.open({str(install.cache)!r}, os.O_RDONLY); fcntl.flock(folder, fcntl.LOCK_EX)
for _ in range(8):
    if not os.fork():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1); ctypes.CDLL(paths[0]); os._exit(0)
time.sleep(0.2); assert not os.listdir(folder); fcntl.flock(folder, fcntl.LOCK_UN)
assert not any(os.wait()[1] for _ in range(8))
library = ctypes.CDLL(paths[0])"""
    room = {"FREE_BYTES": "11000000", "KPACK_DEBUG": "1"}
    said = "\n".join(record_python(program, install.path, **install.setting, **room).messages)
    assert (said.count("loader writes"), said.count("maps the joined code")) == (1, 9)
    assert len(list(install.cache.iterdir())) == 1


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
    (pack,) = install.path.parents[1].glob("demo.kpack/*gfx11*")
    start, magic, rest = pack.read_bytes().rpartition(b"\x28\xb5\x2f\xfd")
    pack.write_bytes(start + magic[::-1] + rest)
    setting = install.setting | topology(tmp_path, "gfx1100") | early_runtime(tmp_path)
    seen = record_library(install.path, **setting)
    assert seen.bundles == [{}] * 6 and "a pack is damaged" in seen.messages[0]
    assert not list(install.cache.iterdir())


@pytest.mark.parametrize(
    ("release", "llvms", "is_decoded"),
    [
        (6.4, [21], True),
        (7.2, [21], True),
        (7.2, [None, 21], True),
        (7.2, [19, 21], False),
        (6.3, [21], False),  # it uses a comgr of another name
    ],
)
def test_debians_comgr_with_a_faulty_cache(tmp_path, release, llvms, is_decoded):
    """`llvms` says what the comgr in each folder of the runtime's search path links."""
    install = Install(tmp_path, level=3)
    folders = [tmp_path / f"lib{number}" for number in range(len(llvms))]
    for folder, llvm in zip(folders, llvms, strict=True):
        folder.mkdir()
        if llvm:
            (folder / "libamd_comgr.so.3").write_text(f"libz.so.1\0libLLVM.so.{llvm}.1\0")
    setting = install.setting | topology(tmp_path, "gfx1100") | runtime_of(release, tmp_path)
    setting["LD_LIBRARY_PATH"] = ":".join(map(str, [*folders, BIN]))
    seen = record_library(install.path, KPACK_DEBUG="1", **setting)
    assert any("decompresses the code" in line for line in seen.messages) == is_decoded
    assert seen.bundles[0]["gfx1100"] == install.code["gfx1100"]
