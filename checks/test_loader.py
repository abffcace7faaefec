"""`make loader-checks`: what the loader's tests cannot do without a compiler or an emulator."""

import os
import shutil

import pytest

import kpack
from checks.test_conformance import WINE
from fixtures.wheels import BIN
from loader import build
from tests.binary.samples import AARCH64, WINDOWS
from tests.bundles import files_of
from tests.loaders.recording import installed, parse, unpack
from tests.support import ANSWER, LIBRARY, ROOT, paths, run, wheel_of

FUZZ_SECONDS = os.environ.get("KPACK_FUZZ_SECONDS", "30")


def compiled(program, sanitizers, *sources):
    flags = [*build.FLAGS, "-g", "-O1", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    run("clang-22", *flags, *sources, "-o", program, cwd=build.SOURCE)
    return program


def test_the_binaries_are_rebuilt_byte_for_byte(tmp_path):
    run(ROOT / "build/zig/bin/python", "-m", "loader.build", tmp_path, cwd=ROOT)
    assert build.fingerprints(tmp_path) == build.fingerprints()


def test_the_pack_reader_is_fuzzed(tmp_path):
    sources = "tests/fuzz_pack.c", "pack.c", "join.c", "text.c"
    program = compiled(tmp_path / "fuzz", "fuzzer,address,undefined", *sources)
    (seeds := tmp_path / "seeds").mkdir()
    for name in ("plain.so", "compressed.so", "xnack.so"):
        result = kpack.split(wheel_of(tmp_path / name, name), tmp_path / name / "out")
        for member, content in files_of(*paths(result)).items():
            if member.endswith(".kpack"):
                (seeds / os.path.basename(member)).write_bytes(content)
    count = len(os.listdir(seeds))
    run(program, seeds, "-seed=1", f"-max_total_time={FUZZ_SECONDS}", cwd=tmp_path)
    assert len(os.listdir(seeds)) > count, "the fuzzer reached no new code"


def assert_both_forms_give_the_same(tmp_path, name, member, start):
    """`start` runs a binary against the stand-in runtime, and returns what that printed."""
    fat = wheel_of(tmp_path, name, member)
    sites = [unpack([fat], tmp_path / "fat"), installed(fat, tmp_path)]
    outputs = [start(site / member) for site in sites]
    assert all(f"answer {ANSWER}" in output for output in outputs)
    before, after = (parse(output).bundles for output in outputs)
    assert before == after and all(before)
    # With no packs there is no code, so it really came from them.
    for pack in sites[1].glob("demo.kpack/*.kpack"):
        pack.unlink()
    assert parse(start(sites[1] / member)).bundles == [{}] * len(before)


@pytest.mark.parametrize("name", AARCH64)
def test_aarch64_under_qemu(tmp_path, name):
    shutil.copy(BIN / "recorders/linux-aarch64.so", tmp_path / "libstub.so")
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={tmp_path}"]

    def start(path):
        path.chmod(0o755)
        return run(*qemu, *([BIN / "aarch64/open"] if name.endswith(".so") else []), path)

    assert_both_forms_give_the_same(tmp_path, name, LIBRARY, start)


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_under_wine(tmp_path, name):
    def start(path):
        shutil.copy(BIN / "recorders/windows-x86_64.dll", path.with_name("stub.dll"))
        shutil.copy(BIN / "windows/open.exe", path.parent)
        opener = ["open.exe"] if name.endswith(".dll") else []
        return run("wine", *opener, path.name, cwd=path.parent, env=WINE)

    assert_both_forms_give_the_same(tmp_path, name, f"demo/lib é/a{name[-4:]}", start)
