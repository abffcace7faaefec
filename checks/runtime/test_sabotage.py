"""The comparison fails when a pack is wrong."""

import struct

import msgpack
import pytest

from checks.runtime import support
from checks.runtime.support import assert_forms_agree, differences, install, observe, rebuilt, write
from fixtures.wheels import binary
from tests.bundles import files_of, kernels, pack_contents
from tests.support import LIBRARY, rewrite_wheel, wheel_of

GPU, TWIN = "gfx1100", "demo/libtwin.so"


@pytest.fixture
def fat(tmp_path):
    """Two libraries, whose kernels have the same names but not the same code."""
    return wheel_of(tmp_path, "plain.so", files={TWIN: rebuilt(binary("plain.so"))})


def swap(wheels, first, second):
    """Make two code objects change places, in the pack that holds both."""
    swapped = []

    def change(files):
        for name, pack in files.items():
            if not name.endswith(".kpack"):
                continue
            table, objects = pack_contents(pack)
            if first not in objects or second not in objects:
                continue
            other = {first: second, second: first}
            for targets in table["toc"].values():
                for entry in targets.values():
                    if code := other.get(objects[entry["ordinal"]]):
                        entry.update(ordinal=objects.index(code), original_size=len(code))
            (table_offset,) = struct.unpack_from("<Q", pack, 8)
            files[name] = pack[:table_offset] + msgpack.packb(table)
            swapped.append(name)

    for wheel in wheels:
        rewrite_wheel(wheel, change)
    assert len(swapped) == 1


def differences_after_swapping(fat, folder, first, second):
    libraries, gpus = [LIBRARY, TWIN], [GPU, "gfx1201"]
    expected = observe(install([fat], folder / "fat"), libraries, gpus)
    wheels = write("split", fat, folder / "split")
    assert not differences(expected, observe(install(wheels, folder / "good"), libraries, gpus))
    swap(wheels, first, second)
    return differences(expected, observe(install(wheels, folder / "bad"), libraries, gpus))


def test_a_swap_of_code_for_different_kernels_fails_the_launches(fat, tmp_path):
    first, second = kernels(files_of(fat), LIBRARY, GPU)
    different = differences_after_swapping(fat, tmp_path, first, second)
    assert list(different) == [(LIBRARY, GPU)]
    assert different[LIBRARY, GPU]["failed"] == ([0], [2])


def test_a_swap_of_code_for_kernels_of_one_name_shows_only_in_the_digest(fat, tmp_path):
    first, second = (kernels(files_of(fat), library, GPU)[0] for library in (LIBRARY, TWIN))
    different = differences_after_swapping(fat, tmp_path, first, second)
    facts = {key: list(changed) for key, changed in different.items()}
    assert facts == {(LIBRARY, GPU): ["digest"], (TWIN, GPU): ["digest"]}


def test_the_whole_check_fails_if_split_swaps_code(fat, tmp_path, monkeypatch):
    first, second = (kernels(files_of(fat), library, GPU)[0] for library in (LIBRARY, TWIN))

    def faulty_write(command, source, out, *options):
        if command == "merge":  # It might refuse the faulty pack, and so hide the comparison.
            return [fat]
        wheels = write(command, source, out, *options)
        if command == "split":
            swap(wheels, first, second)
        return wheels

    monkeypatch.setattr(support, "write", faulty_write)
    with pytest.raises(AssertionError, match=r"the split form, installed by pip, differs.*digest"):
        assert_forms_agree(fat, tmp_path, [[GPU]])
