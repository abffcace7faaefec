"""`kpack caps`, with a stand-in compiler."""

import sys

import pytest

from tests.gpus.samples import script

COMPILER = """read line
case "$4:$line" in
*gfx1170*) echo "invalid target ID" >&2; exit 1;;
*s_endpgm|*gfx90a*v_mfma_f32_4x4*|*s101,*|*gfx1100*s105,*) ;;
*) exit 1;;
esac"""


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in compiler is a shell script")
def test_caps_reports_what_the_compiler_says(tmp_path, cli):
    compiler = script(tmp_path / "clang", COMPILER)
    done = cli("caps", "gfx90a,gfx1100,gfx1170", "--compiler", compiler)
    rows = [line.split() for line in done.out.splitlines()]
    assert ["HasMFMA", "probed", "yes", "no"] in rows
    assert ["MaxSgpr", "probed", "102", "106"] in rows
    assert ["HasWave32", "registry", "no", "yes"] in rows
    assert done.status == 1 and "does not know gfx1170" in done.err and "gfx1170" not in done.out
    assert (
        "cannot assemble"
        in cli("caps", "gfx90a", "--compiler", script(tmp_path / "cc", "exit 1")).err
    )
    assert "no such program" in cli("caps", "gfx90a", "--compiler", tmp_path / "none").err
