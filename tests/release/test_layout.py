"""Which GPUs share a pack and a device wheel, from sizes alone."""

import pytest

from kpack.gpus.registry_file import load_registry
from kpack.release.layout import Rules, Sizes, measure_and_plan, plan_layout
from kpack.results import Layout

REGISTRY = load_registry()
MB = 1_000_000


def wheels_of(sizes, limit, kept=None):
    files = dict(zip(("gfx1100", "gfx1101", "gfx1102", "gfx1103"), sizes, strict=False))
    sizes = Sizes(files, {gpu: [gpu] for gpu in files})
    layout = plan_layout([sizes], Rules(REGISTRY, max_size=limit), kept or Layout())
    return layout, [sum(files[key] for key in keys) for keys in layout.wheels.values()]


def test_a_wheel_may_be_exactly_as_large_as_the_limit():
    assert wheels_of([4, 6], 10)[1] == [10]
    assert wheels_of([4, 7], 10)[1] == [4, 7]


def test_the_largest_go_first_if_that_saves_a_wheel():
    assert wheels_of([3, 4, 6, 7], 10)[1] == [10, 10]


def test_kept_wheels_stay_while_they_fit():
    kept, _ = wheels_of([3, 4, 6, 7], 10)
    assert wheels_of([1, 1, 1, 1], 10, kept)[0].wheels == kept.wheels
    assert max(wheels_of([3, 4, 6, 9], 10, kept)[1]) <= 10


@pytest.mark.parametrize(
    ("together", "apart", "is_divided", "rounds"),
    [(8 * MB, 7 * MB, False, 1), (40 * MB, 35 * MB, False, 2), (40 * MB, 21 * MB, True, 2)],
)
def test_only_real_sizes_divide_a_family(together, apart, is_divided, rounds):
    gpus, asked = ["gfx90a", "gfx942"], []

    def measure(packs):
        asked.append(packs)
        return {pack: together if len(pack) == 2 else apart for pack in packs}

    sizes = Sizes({}, {gpu: [gpu] for gpu in gpus}, dict.fromkeys(gpus, 100 * MB))
    layout, _ = measure_and_plan(sizes, measure, Rules(REGISTRY), Layout())
    assert list(layout.wheels) == (gpus if is_divided else ["gfx9"]) and len(asked) == rounds


@pytest.mark.parametrize(
    ("guess", "real", "is_divided", "rounds"),
    [(0.3, 0.2, True, 1), (0.3, 0.05, False, 2), (0.05, 0.2, True, 2), (0.02, 0.05, False, 1)],
)
def test_uncompressed_packs_are_built_once_if_the_fat_wheel_shows_their_size(
    guess, real, is_divided, rounds
):
    gpus, asked = ["gfx90a", "gfx942"], []

    def measure(packs):
        asked.append(packs)
        return {pack: int(len(pack) * real * 100 * MB) for pack in packs}

    code = dict.fromkeys(gpus, 100 * MB)
    sizes = Sizes({}, {gpu: [gpu] for gpu in gpus}, code, deflate_rate=guess)
    layout, _ = measure_and_plan(sizes, measure, Rules(REGISTRY), Layout())
    assert list(layout.wheels) == (gpus if is_divided else ["gfx9"]) and len(asked) == rounds
