"""How keys are packed into device wheels under a size budget."""

from kpack.gpus.division import Division
from kpack.gpus.registry_file import load_registry
from kpack.release.grouping import Grouper


def sizes_of_wheels(sizes, budget):
    by_key = dict(zip(("gfx1100", "gfx1101", "gfx1102", "gfx1103"), sizes, strict=False))

    def size_of(keys):
        return sum(by_key[key] for key in keys)

    groups = Grouper(load_registry(), Division(), budget, size_of).group(list(by_key))
    return [size_of(group.keys) for group in groups]


def test_a_wheel_may_be_exactly_as_large_as_the_budget():
    assert sizes_of_wheels([4, 6], 10) == [10]
    assert sizes_of_wheels([4, 7], 10) == [4, 7]


def test_the_largest_go_first_if_that_saves_a_wheel():
    assert sizes_of_wheels([3, 4, 6, 7], 10) == [10, 10]
