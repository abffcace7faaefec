"""`make c-tests`: the loader's C, built with the machine's own compiler and its sanitizers."""

import subprocess

from loader import build
from tests.support import run

SANITIZERS = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def test_it_builds_without_warnings(tmp_path):
    sources = [*build.PORTABLE, *build.LINUX_SOURCES]
    flags = [*build.FLAGS, "-shared", "-fPIC", "-Wl,--no-undefined"]
    run("cc", *flags, *sources, "-ldl", "-o", tmp_path / "loader.so", cwd=build.SOURCE)


def test_the_parts(tmp_path):
    sources = "tests/test_parts.c", "marker.c", "pack.c", "report.c", "text.c", "linux_files.c"
    program = tmp_path / "parts"
    run("cc", *build.FLAGS, *SANITIZERS, *sources, "-pthread", "-o", program, cwd=build.SOURCE)
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stderr.splitlines()) == sorted(f"kpack: warning {n}?" for n in range(200))
