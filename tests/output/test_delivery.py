"""Where outputs may go."""

import pytest

import kpack
from tests.repacking import thin
from tests.support import (
    paths,
    wheel_of,
)


def test_a_wheel_without_device_code(tmp_path, out):
    plain = wheel_of(tmp_path, "libstub.so")
    assert paths(thin(plain, out), "copy")[0].read_bytes() == plain.read_bytes()
    with pytest.raises(kpack.KpackError, match="not a split wheel"):
        kpack.merge(plain, out)


def test_the_input_is_never_replaced(tmp_path, refuses):
    refuses(wheel_of(tmp_path), "would replace the input", tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path)
    refuses(wheel_of(tmp_path), "would replace the input", tmp_path / "alias")
