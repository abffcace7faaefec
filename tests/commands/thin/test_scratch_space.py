"""Each library is thinned, and its scratch space freed, before the next is unpacked."""

import random

import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from kpack.commands.thin import shrinking
from kpack.io.scratch import Scratch
from kpack.scan import wheel as scanning
from tests.support import paths

PADDING = bytes(1 << 20)


@pytest.mark.parametrize("options", [{}, {"compress": True}, {"effort": "small"}])
def test_one_library_at_a_time(tmp_path, monkeypatch, options):
    kinds = ("plain.so", "generic.so", "links-hip7.so", "plain.so", "plain.so")
    files = {f"demo/lib{number}.so": binary(kind) + PADDING for number, kind in enumerate(kinds)}
    # Without this file the output could grow, and kpack would read the wheel again to try harder.
    other = {"demo/share/miopen/db/gfx900_56.db.txt": random.Random(0).randbytes(20_000)}
    fat = make_wheel(tmp_path, files | other)
    together = kpack.thin(fat, tmp_path / "together", gpus="gfx1100", **options)

    spaces, peaks, unpacked = [], [], []
    create, unpack = Scratch.__init__, scanning.unpack

    def counting(member, *rest):
        found = unpack(member, *rest)
        unpacked.append(member.name)
        peaks.append(sum(space.used() for space in spaces))
        return found

    monkeypatch.setattr(
        Scratch, "__init__", lambda *given: spaces.append(given[0]) or create(*given)
    )
    monkeypatch.setattr(scanning, "unpack", counting)
    monkeypatch.setattr(shrinking, "SMALLEST_BATCH", 0)
    apart = kpack.thin(fat, tmp_path / "apart", gpus="gfx1100", jobs=1, **options)
    assert paths(apart)[0].read_bytes() == paths(together)[0].read_bytes()
    assert sorted(name for name in unpacked if name in files) == sorted(files)
    largest = max(map(len, files.values()))
    assert largest <= max(peaks) <= apart.wheels[0].scratch_bytes < 1.2 * largest
    assert together.wheels[0].scratch_bytes > 4 * largest
