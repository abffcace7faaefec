"""How the command starts."""

import sys

import pytest

import kpack
from tests.support import KPACK, run


@pytest.mark.parametrize(
    "arguments",
    [[], ["split"], ["thin", "a.whl", "--gpus", "x"], ["split", "a", "-o", "b", "-j", "0"]],
)
def test_wrong_usage_exits_with_2(cli, arguments):
    assert cli(*arguments).status == 2


def test_the_version():
    assert run(*KPACK, "--version") == f"kpack {kpack.__version__}\n"


@pytest.mark.parametrize("arguments", [["targets"], ["check", "gfx90a"], ["--help"]])
def test_quick_commands_import_no_heavy_library(arguments):
    program = "import atexit, sys, kpack.cli.main; atexit.register(lambda: print(*sys.modules))"
    program += "; kpack.cli.main.run()"
    loaded = set(run(sys.executable, "-c", program, *arguments).splitlines()[-1].split())
    assert "kpack.cli" in loaded
    assert not loaded & {
        "lief",
        "elftools",
        "zstandard",
        "msgpack",
        "isal",
        "deflate",
        "xxhash",
        "tqdm",
        "packaging",
        "wheel",
    }
