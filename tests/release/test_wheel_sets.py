"""Which device wheels of AMD's splitter, which have no manifest, go with a host."""

import pytest

from fixtures.wheels import make_wheel
from kpack.io.session import Resources
from kpack.release.wheel_sets import sort_into_sets
from kpack.wheels.reader import open_wheel

HOST_TAG = "cp312-cp312-linux_x86_64"
EXTRA = 'Provides-Extra: gfx1100\nRequires-Dist: demo-gfx1100==1.0; extra == "gfx1100"\n'


def sort(folder, tag, member):
    host = make_wheel(folder, {}, tag=HOST_TAG, headers=EXTRA)
    other = make_wheel(folder, {member: b""}, name="demo_gfx1100", tag=tag)
    with Resources(None, None, None).scratch() as scratch:
        sets, strays = sort_into_sets([open_wheel(path, scratch) for path in (host, other)])
    return [len(one.devices) for one in sets], len(strays)


@pytest.mark.parametrize(
    ("tag", "fits"),
    [
        (HOST_TAG, True),
        ("py3-none-linux_x86_64", True),
        ("cp311-cp311-linux_x86_64", False),
        ("py3-none-win_amd64", False),
    ],
)
def test_its_tags_must_fit(tmp_path, tag, fits):
    assert sort(tmp_path, tag, "demo/a.kpack") == (([1], 0) if fits else ([0], 1))


def test_a_package_with_modules_is_no_device_wheel(tmp_path):
    assert sort(tmp_path, HOST_TAG, "other/__init__.py") == ([0, 0], 0)
