"""The default number of threads follows a container's CPU quota."""

import os

import pytest

from kpack.io import cores
from kpack.io.workers import job_count


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


CASES = {
    "v2": ("0::/\n", {"cpu.max": "400000 100000\n"}, 4),
    "v2, part of a core": ("0::/\n", {"cpu.max": "50000 100000\n"}, 1),
    "v2, rounded up": ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
    "v2, no quota": ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
    "v2, above the cores": ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
    "v2, a parent's": (
        "0::/pod/job\n",
        {"pod/cpu.max": "200000 100000\n", "pod/job/cpu.max": "800000 100000\n"},
        2,
    ),
    "v1": ("4:memory:/x\n3:cpu,cpuacct:/job\n0::/\n", v1("cpu/job", 600000), 6),
    "v1, seen as the root": ("3:cpu,cpuacct:/docker/abc\n", v1("cpu", 300000), 3),
    "v1, no quota": ("3:cpu:/\n", v1("cpu", -1), 64),
    "v1, another controller's group": ("2:cpuset:/job\n3:cpu:/\n", v1("cpu/job", 100000), 64),
    "not Linux": (None, {}, 64),
}


@pytest.mark.parametrize("case", CASES)
def test_default_jobs(tmp_path, monkeypatch, case):
    own, files, expected = CASES[case]
    if own:
        (tmp_path / "own").write_text(own)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cores.usable_cores() == expected
    assert (job_count(None), job_count(99)) == (min(expected, 16), 16)
    assert job_count(7) == 7
