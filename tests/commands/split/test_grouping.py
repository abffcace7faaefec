"""Grouping, and size budgets."""

import pytest

import kpack
from tests.bundles import bundle, code, library
from tests.support import (
    assert_record_is_right,
    assert_same_kernels,
    paths,
    wheel_of,
    with_amds_loader,
)

BUDGETED = [
    "gfx90a",
    "gfx1030",
    "gfx1031",
    "gfx1032",
    "gfx1033",
    "gfx1034",
    "gfx1100",
    "gfx1101",
    "gfx1201",
]


def budgeted(folder, budget, size=40_000, **options):
    """Each GPU's pack is a little over half of `size`."""
    fat = wheel_of(folder, library(bundle({gpu: code(gpu, size=size) for gpu in BUDGETED})))
    result = kpack.split(fat, folder / "out", max_size=budget, **options)
    assert all(output.size <= budget for output in result.wheels[0].outputs)
    assert_same_kernels(fat, result, BUDGETED)
    return {
        o.path.name.split("-")[0][len("demo_device_") :]: o.gpus
        for o in result.wheels[0].outputs
        if o.role == "device"
    }


def test_a_budget_makes_few_wheels_and_keeps_relatives_together(tmp_path):
    assert budgeted(tmp_path / "a", 10**6) == {"all": tuple(BUDGETED)}
    assert list(budgeted(tmp_path / "b", 10**6, by="family")) == ["gfx9", "gfx10", "gfx11", "gfx12"]
    assert budgeted(tmp_path / "c", 110_000) == {
        "all_part1": ("gfx90a", "gfx1100", "gfx1101", "gfx1201"),
        "gfx10": tuple(BUDGETED[1:6]),
    }
    parted = budgeted(tmp_path / "d", 70_000)
    assert parted == {
        "all_part1": ("gfx90a", "gfx1100", "gfx1101"),
        "gfx12": ("gfx1201",),
        "gfx10_3_part1": ("gfx1030", "gfx1031", "gfx1032"),
        "gfx10_3_part2": ("gfx1033", "gfx1034"),
    }
    assert budgeted(tmp_path / "next-build", 70_000, size=42_000) == parted


@with_amds_loader
def test_what_cannot_fit_is_named_with_its_size(tmp_path, out):
    with pytest.raises(
        kpack.KpackError, match=r"gfx90a alone needs 2\d\.\d kB .* budget of 15.0 kB"
    ):
        budgeted(tmp_path, 15_000)
    heavy = wheel_of(tmp_path, files={"demo/weights": code("weights", size=100_000)})
    with pytest.raises(
        kpack.KpackError, match=r"host wheel .* needs 5\d\.\d kB .* budget of 30.0 kB"
    ):
        kpack.split(heavy, out, max_size="30kB")
    assert not out.exists()
    assert paths(kpack.split(heavy, out, max_size="30kB", max_host_size="1MB"))


def keys(result):
    return [
        path.name.split("-")[0].removeprefix("demo_device_") for path in paths(result, "device")
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["gfx9", "gfx11", "gfx12"]),
        ({"by": "sub-family"}, ["gfx9_0", "gfx110x", "gfx12_0"]),
        ({"by": "target"}, ["gfx90a", "gfx1100", "gfx1201"]),
        ({"gpus": "GFX110X-all; gfx90a,"}, ["gfx9", "gfx11"]),
    ],
)
def test_grouping(tmp_path, out, options, expected):
    result = kpack.split(wheel_of(tmp_path), out, **options)
    assert keys(result) == expected
    assert sorted(out.iterdir()) == sorted(paths(result))
    for wheel in paths(result):
        assert_record_is_right(wheel)
