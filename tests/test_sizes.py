"""Sizes as people type them."""

import pytest

import kpack
from kpack.sizes import parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("100MB", 10**8),
        ("100 MiB", 100 << 20),
        ("2g", 2 * 10**9),
        (" 1.5 gb ", 15 * 10**8),
        ("512", 512),
        ("4Ki", 4096),
    ],
)
def test_sizes_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "MB", "-1MB", "0", "1,5GB", "10 parsecs", "1e9"])
def test_unclear_sizes_are_refused(text):
    with pytest.raises(kpack.KpackError, match="size"):
        parse_size(text)
