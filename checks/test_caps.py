"""`caps` and `check` against Debian's clang-22."""

import subprocess

import pytest

import kpack

GPUS = [key.key for key in kpack.targets() if key.level in ("target", "generic")]


@pytest.fixture(scope="module")
def found():
    return {target.target: target for target in kpack.caps(GPUS, compiler="clang-22")}


def row(found, table, name, gpus="gfx90a gfx942 gfx1030 gfx1100 gfx1200"):
    return [found[gpu].tables[table][name].value for gpu in gpus.split()]


def test_known_answers(found):
    assert row(found, "assembler", "HasMFMA") == [True, True, False, False, False]
    assert row(found, "assembler", "HasWMMA_V1") == [False, False, False, True, False]
    assert row(found, "assembler", "HasWMMA") == [False, False, False, True, True]
    assert row(found, "assembler", "v_dot2_f32_f16") == [True] * 5
    assert row(found, "registers", "MaxSgpr") == [102, 102, 106, 106, 106]
    assert row(found, "architecture", "HasAccCD", "gfx908 gfx90a") == [False, True]


def test_targets_that_this_compiler_does_not_know(found):
    unknown = "gfx940 gfx941 gfx1170 gfx1171 gfx1250-strict gfx11-7-generic gfx12-5-generic"
    assert [gpu for gpu in GPUS if not found[gpu].known] == unknown.split()


def test_no_probe_is_misspelt(found):
    """A line that is wrong would assemble for no target, and read as "cannot"."""
    known = [target for target in found.values() if target.known]
    for table, entries in known[0].tables.items():
        for name in entries:
            values = {target.tables[table][name].value for target in known}
            assert len(values) > 1 or (name, values) == ("MaxVgpr", {256}), name


def clang_accepts(targets):
    command = ["clang-22", "-x", "hip", "-nogpulib", "-nogpuinc", "-###", "-c", "/dev/null"]
    done = subprocess.run([*command, f"--offload-arch={targets}"], capture_output=True, text=True)
    return "error:" not in done.stderr


def test_check_agrees_with_the_compiler(found):
    lists = [
        f"{gpu}:{flag}"
        for gpu in GPUS
        if found[gpu].known and "gfx125" not in gpu
        for flag in ("xnack+", "sramecc-")
    ]
    lists += [
        "gfx90a,gfx90a:xnack+",
        "gfx90a:xnack+,gfx90a:xnack-",
        "gfx90a:xnack+,gfx90a:sramecc+",
        "gfx1100,gfx11-generic",
    ]
    for typed in lists:
        try:
            accepted = kpack.check(typed).ok
        except kpack.KpackError:
            accepted = False
        assert accepted == clang_accepts(typed), typed
