"""A wrong or signed `RECORD`."""

import pytest

from tests.bundles import files_of
from tests.repacking import INFO, thin
from tests.support import (
    LIBRARY,
    assert_record_is_right,
    warnings_of,
    wheel_of,
)


@pytest.mark.parametrize(
    "wrong", [b"", b"\xff\0", b'"a,,\n', f"{LIBRARY},sha256=AAAA,1\ngone.py,,\n".encode()]
)
def test_a_wrong_record_is_mended(tmp_path, repack, wrong):
    fat = wheel_of(tmp_path, files={f"{INFO}/RECORD": wrong})
    assert_record_is_right(repack(fat))
    assert "RECORD is wrong" in warnings_of(thin(fat, tmp_path / "again"))


@pytest.mark.parametrize("command", [["split"], ["thin", "--gpus", "gfx1100"]], ids=" ".join)
def test_signatures_are_dropped_only_if_that_is_allowed(tmp_path, out, cli, command):
    fat = wheel_of(tmp_path, files={f"{INFO}/RECORD.jws": b"{}", f"{INFO}/RECORD.p7s": b"0"})
    assert cli(*command, fat, "-o", out).status == 1
    done = cli(*command, fat, "-o", out, "--verify", "--allow", "signature-dropped")
    assert [name for name in files_of(out / fat.name) if "RECORD" in name] == [f"{INFO}/RECORD"]
    assert done.err.count("loses RECORD.") == 2
