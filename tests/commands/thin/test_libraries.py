"""`thin LIBRARY... -o DIR`."""

import pytest

import kpack
from fixtures.wheels import binary
from tests.bundles import files_of
from tests.commands.thin.support import kinds, state, tree_of
from tests.support import LIBRARY, load, paths, runs_fixtures, warnings_of, wheel_of


def test_libraries_and_wheels_in_one_run(tmp_path, out):
    tree_of(tmp_path, {"liba.so.1.2": "plain.so"}, {"liba.so": "liba.so.1.2"})
    inputs = [tmp_path / "liba.so", wheel_of(tmp_path)]
    library, wheel = paths(kpack.thin(inputs, out, gpus="gfx1100", verify=True))
    assert library == out / "liba.so" and library.read_bytes() == files_of(wheel)[LIBRARY]
    assert (tmp_path / "liba.so").read_bytes() == binary("plain.so")


@runs_fixtures
def test_a_program_stays_executable(tmp_path, out):
    program = tree_of(tmp_path, {"tool": "pie"}) / "tool"
    program.chmod(0o750)
    (thin,) = paths(kpack.thin(program, out, gpus="gfx1100"))
    assert thin.stat().st_mode & 0o777 == 0o750
    assert len(load(thin, is_program=True)) == len(load(program, is_program=True))


def test_a_library_without_the_gpu_is_copied_whole(tmp_path, out):
    files = {"a.so": "plain.so", "b.so": "xnack.so", "c.so": "libstub.so"}
    tree_of(tmp_path, files)
    result = kpack.thin([tmp_path / name for name in files], out, gpus="gfx1100")
    assert [path.read_bytes() for path in paths(result, "copy")] == [
        binary("xnack.so"),
        binary("libstub.so"),
    ]
    assert "b.so was left whole: it has no code for gfx1100" in warnings_of(result)
    assert kinds(result).count("unchanged") == 2
    with pytest.raises(kpack.KpackError, match=r"b\.so has no code for gfx1100"):
        kpack.thin(tmp_path / "b.so", out / "alone", gpus="gfx1100")


def test_no_input_or_output_is_overwritten(tmp_path, out):
    tree_of(tmp_path, {"a/lib.so": "plain.so", "b/lib.so": "lld.so"})
    before = state(tmp_path)
    with pytest.raises(kpack.KpackError, match="would replace the input"):
        kpack.thin(tmp_path / "a/lib.so", tmp_path / "a", gpus="gfx1100")
    with pytest.raises(kpack.KpackError, match="would both be written"):
        kpack.thin([tmp_path / "a/lib.so", tmp_path / "b/lib.so"], out, gpus="gfx1100")
    assert state(tmp_path) == before


def test_a_library_that_changes_after_its_scan_is_refused(tmp_path, out):
    tree_of(tmp_path, {"a.so": "plain.so", "new": "lld.so"})

    def progress(step, *_):
        if step.startswith("writing") and (tmp_path / "new").exists():
            (tmp_path / "new").replace(tmp_path / "a.so")

    with pytest.raises(kpack.KpackError, match="changed while"):
        kpack.thin(tmp_path / "a.so", out, gpus="gfx1100", progress=progress)
    assert not out.exists()
