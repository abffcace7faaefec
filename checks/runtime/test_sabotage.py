"""The comparison fails when a pack is wrong."""

import re
import zlib

import pytest

from checks.runtime import support
from checks.runtime.support import assert_forms_agree, differences, install, observe, rebuilt, write
from fixtures.wheels import binary
from tests.bundles import files_of, kernels
from tests.support import LIBRARY, rewrite_wheel, wheel_of

GPU, TWIN = "gfx1100", "demo/libtwin.so"
PLAIN = ("--compression-level", "0")  # so that code objects can be found in the packs


@pytest.fixture
def fat(tmp_path):
    """Two libraries, whose kernels have the same names but not the same code."""
    return wheel_of(tmp_path, "plain.so", files={TWIN: rebuilt(binary("plain.so"))})


def swap(wheels, first, second):
    """Make two code objects change places in the packs, whose checksums do not cover the code."""
    assert len(first) == len(second)
    other, swapped = {first: second, second: first}, []

    def replace(match):
        swapped.append(match[0])
        return other[match[0]]

    def change(files):
        for name in pack_names(files):
            files[name] = re.sub(b"|".join(map(re.escape, other)), replace, files[name])

    for wheel in wheels:
        rewrite_wheel(wheel, change)
    assert sorted(swapped) == sorted(other)


def pack_names(files):
    return [name for name in files if name.endswith(".kpack")]


def swap_bundles(wheels):
    """Make each pack's two bundles change places, and mend the checksum of its table."""

    def change(files):
        for name in pack_names(files):
            pack = files[name]
            rows = pack[80:104] + pack[56:80]
            crc = zlib.crc32(rows).to_bytes(4, "little")
            files[name] = pack[:12] + crc + pack[16:56] + rows + pack[104:]

    for wheel in wheels:
        rewrite_wheel(wheel, change)


def differences_after_swapping(fat, folder, first, second):
    libraries, gpus = [LIBRARY, TWIN], [GPU, "gfx1201"]
    expected = observe(install([fat], folder / "fat"), libraries, gpus)
    wheels = write("split", fat, folder / "split", *PLAIN)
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


@pytest.mark.parametrize("what", ["code", "bundles"])
def test_the_whole_check_fails_after_a_swap(fat, tmp_path, monkeypatch, what):
    first, second = (kernels(files_of(fat), library, GPU)[0] for library in (LIBRARY, TWIN))

    def faulty_write(command, source, out, *options):
        if command == "merge":  # It might refuse the faulty pack, and so hide the comparison.
            return [fat]
        wheels = write(command, source, out, *options)
        if command == "split" and what == "code":
            swap(wheels, first, second)
        elif command == "split":
            swap_bundles(wheels)
        return wheels

    monkeypatch.setattr(support, "write", faulty_write)
    with pytest.raises(
        AssertionError, match=r"the split form, installed by pip, differs.*(digest|failed)"
    ):
        assert_forms_agree(fat, tmp_path, [[GPU]], split_options=PLAIN)
