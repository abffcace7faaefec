"""`inspect`."""

import json
import shutil

import pytest

import kpack
from fixtures.wheels import BIN, binary
from tests.bundles import bundle, files_of, library
from tests.damage import (
    DEVICE,
)
from tests.support import (
    pack_of,
    paths,
    wheel_of,
)


@pytest.fixture
def fat(tmp_path):
    return wheel_of(tmp_path, files={"demo/rocblas/library/a_gfx1100.co": b"database"})


def test_inspect_counts_and_carries_on_past_unknown_keys(tmp_path, cli):
    files = {
        "demo/b.so": library(bundle(["gfx1172", "gfx11-generic"])),
        "demo/rocblas/library/a_gfx90a.co": b"12",
    }
    fat = wheel_of(
        tmp_path, library(bundle(["gfx90a", "gfx1100"]), bundle(["gfx90a"], (3, 1))), files=files
    )
    found = json.loads(cli("inspect", fat, "--json").out)
    assert (found["state"], found["unknown_keys"], found["databases"]) == (
        "fat",
        ["gfx1172"],
        {"gfx90a": 2},
    )
    assert found["code"] == {
        "gfx90a": 10000,
        "gfx1100": 5000,
        "gfx11-generic": 5000,
        "gfx1172": 5000,
    }
    assert found["libraries"][1]["lacks"] == ["gfx90a"]
    done = cli("inspect", fat)
    assert done.status == 0 and "unknown bundle key 'gfx1172'" in done.err
    bars = {line.split()[0]: line.count("█") for line in done.out.splitlines() if "kB  █" in line}
    assert (bars["gfx90a"], bars["gfx1100"]) == (30, 15)


def test_inspect_takes_every_kind_of_input(tmp_path, fat, out):
    kpack.split(fat, out)
    (thin,) = paths(kpack.thin(fat, tmp_path / "thin", gpus="gfx90a"))
    shutil.unpack_archive(thin, tmp_path / "unpacked", "zip")
    (pack := tmp_path / "a.kpack").write_bytes(pack_of(files_of(*out.glob(DEVICE)), "gfx11"))
    inputs = [
        BIN / "windows/lld.dll",
        BIN / "libstub.so",
        out,
        pack,
        thin,
        tmp_path / "unpacked",
        tmp_path,
    ]
    states = ["fat", "no device code", "split", "split", "thinned", "thinned", "mixed"]
    assert [kpack.inspect(path).state for path in inputs] == states
    assert kpack.inspect(out).code == kpack.inspect(fat).code
    assert kpack.inspect(BIN / "plain.so").size == len(binary("plain.so"))
    with pytest.raises(kpack.KpackError, match="not a wheel, a binary, a pack or a folder"):
        kpack.inspect(__file__)
