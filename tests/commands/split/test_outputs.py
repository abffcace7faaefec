"""The wheels that `split` writes."""

import zipfile

import pytest

import kpack
from fixtures.wheels import binary
from tests.bundles import code, files_of
from tests.support import (
    LIBRARY,
    paths,
    warnings_of,
    wheel_of,
)


@pytest.mark.parametrize("effort", ["fast", "default", "small"])
def test_the_bytes_do_not_depend_on_the_jobs(tmp_path, effort):
    # Large enough to be spooled, and deflated in several blocks.
    padded = binary("mixed-forms.so") + code("tail", size=100_000) * 100
    fat = wheel_of(
        tmp_path, padded, files={"demo/b.so": binary("xnack.so")}, method=zipfile.ZIP_DEFLATED
    )
    results = [kpack.split(fat, tmp_path / str(jobs), jobs=jobs, effort=effort) for jobs in (1, 5)]
    assert [p.read_bytes() for p in paths(results[0])] == [
        p.read_bytes() for p in paths(results[1])
    ]
    assert files_of(*paths(results[1], "host"))[LIBRARY].endswith(code("tail", size=100_000) * 100)


def test_more_effort_gives_smaller_wheels(tmp_path):
    fat = wheel_of(tmp_path, "mixed-forms.so")
    results = [kpack.split(fat, tmp_path / e, effort=e) for e in ("fast", "default", "small")]
    fast, default, small = (sum(p.stat().st_size for p in paths(result)) for result in results)
    assert fast > default > small


def test_a_wheel_without_device_code_is_copied(tmp_path, out, cli):
    plain = wheel_of(tmp_path, "libstub.so")
    done = cli("split", plain, "-o", out, "--verify")
    assert done.status == 0 and "no device code" in done.out
    assert [path.read_bytes() for path in out.iterdir()] == [plain.read_bytes()]


def test_a_release_of_many_wheels(tmp_path, out):
    wheels = [wheel_of(tmp_path, tag=f"cp31{n}-cp31{n}-linux_x86_64") for n in (1, 2)]
    wheels.append(wheel_of(tmp_path, "windows/lld.dll", tag="cp312-cp312-win_amd64"))
    result = kpack.split(wheels, out, verify=True)
    assert len(set(paths(result))) == len(list(out.iterdir())) == 17
    assert kpack.verify(out, against=wheels).ok


def test_a_script_is_left_whole_because_its_place_is_unknown(tmp_path, out):
    fat = wheel_of(tmp_path, files={"demo-1.0.data/scripts/tool": binary("pie")})
    assert "scripts/tool was left whole" in warnings_of(kpack.split(fat, out))
