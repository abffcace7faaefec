"""Which device wheels go with a host. Those of AMD's splitter have no manifest to tell."""

from dataclasses import replace

import pytest
from packaging.requirements import Requirement

import kpack
from fixtures.wheels import make_wheel
from kpack.io.session import Resources
from kpack.release.wheel_sets import Extras, sort_into_sets, why_not_its_host
from kpack.wheels.reader import open_wheel
from tests.support import paths, wheel_of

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


def test_database_files_make_a_device_wheel_too(tmp_path):
    assert sort(tmp_path, HOST_TAG, "demo/rocblas/library/a_gfx1100.co") == ([1], 0)
    assert sort(tmp_path, HOST_TAG, "demo/gfx1100/module.py") == ([0, 0], 0)


@pytest.fixture
def shared(tmp_path, out):
    """A host, and a device wheel that it shares with other Pythons."""
    result = kpack.split(wheel_of(tmp_path, tag=HOST_TAG), out, share=True, prefix="code")
    with Resources().scratch() as scratch:
        return [open_wheel(paths(result, role)[0], scratch) for role in ("host", "device")]


def retagged(wheel, tag):
    return replace(wheel, name=replace(wheel.name, tag=tag))


def test_a_shared_wheel_fits_only_the_hosts_that_it_lists(shared):
    host, device = shared
    assert why_not_its_host(device, host) is None
    assert why_not_its_host(device, retagged(host, "cp311-cp311-linux_x86_64")) == "tags differ"
    assert why_not_its_host(retagged(device, "py3-none-win_amd64"), host) == "tags differ"
    assert why_not_its_host(retagged(device, HOST_TAG), host) == "tags differ"


@pytest.mark.parametrize(
    ("line", "is_own"),
    [("code-gfx9==1.0", True), ("code-gfx9==2.0", False), ("sdk-gfx9==1.0", False)],
)
def test_the_manifest_tells_which_requirements_the_split_added(shared, line, is_own):
    extras = Extras(shared[0].metadata, shared[0].manifest)
    assert extras.is_of_the_release(Requirement(line)) == is_own
