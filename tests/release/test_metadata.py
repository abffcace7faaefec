"""The text that ties a release together. `verify` expects the same text, so it cannot judge it."""

import io
import tarfile
from dataclasses import replace

import pytest

from fixtures.wheels import make_wheel
from kpack.gpus.registry_file import load_registry
from kpack.io.session import Resources
from kpack.release import metadata
from kpack.release.auto import auto_sdist
from kpack.release.host_groups import HostGroup
from kpack.release.labels import added_label, local_label, with_label
from kpack.release.switch import Switch
from kpack.release.switch_plan import plan_switch
from kpack.release.versions import newest_build
from kpack.wheels.metadata import Headers, normalized
from kpack.wheels.names import parse_wheel_name
from kpack.wheels.reader import open_wheel

REGISTRY = load_registry()
HOST = Headers.parse(b"Name: demo\nVersion: 1.0\n")


def name(version="1.0", build=""):
    return parse_wheel_name(f"demo-{version}{build and '-'}{build}-py3-none-linux_x86_64.whl")


@pytest.mark.parametrize(
    ("key", "has", "lacks"),
    [
        ("gfx110x", "gfx110x-dgpu", "gfx11-0-dgpu"),
        ("gfx950", "gfx950-dcgpu", "gfx9"),
        ("gfx1100", "gfx1100", "gfx1100-dgpu"),
        ("gfx11", "gfx11", "gfx11-all"),
    ],
)
def test_an_extra_has_the_spellings_of_rocms_build_scripts(key, has, lacks):
    names = metadata.extra_names(key, REGISTRY)
    assert f"device-{has}" in names and f"device-{lacks}" not in names


@pytest.mark.parametrize(
    ("project", "group"),
    [("demo-device-gfx11", "gfx11"), ("a-gfx9-part2", "gfx9-part2"), ("demo-device", "")],
)
def test_the_group_in_a_device_wheels_name(project, group):
    assert metadata.group_of(project, REGISTRY) == group


@pytest.mark.parametrize(("line", "version"), [(b"License", "2.1"), (b"License-Expression", "2.4")])
def test_a_device_wheel_states_the_metadata_version_that_its_lines_need(line, version):
    wheel = metadata.DeviceWheel("demo-device-gfx11", "gfx11", ("gfx1100",), ("gfx1100",))
    release = metadata.SplitMetadata(HOST, wheel.gpus, [wheel], (), REGISTRY, "1.0")
    written = release.device_metadata(wheel, Headers.parse(line + b": MIT\n"))
    assert written.first("Metadata-Version") == version and b"for gfx1100." in written.body


@pytest.mark.parametrize("is_purelib", [True, False])
def test_a_device_wheel_is_installed_in_the_hosts_folder(is_purelib):
    written = metadata.device_wheel_file(name(), is_purelib)
    assert written.first("Root-Is-Purelib") == str(is_purelib).lower()


def test_only_lines_that_all_hosts_have_are_inherited():
    hosts = [Headers.parse(b"Author: A\nRequires-Python: " + one) for one in (b">=3.11", b">=3.12")]
    assert list(metadata.inherited_lines(hosts).fields()) == [("author", "A")]


def test_a_requirement_for_one_gpu_goes_to_no_other():
    templates = ["sdk-@GFXARCH@", metadata.only_for("gfx90a", "blas==1")]
    assert metadata.filled_in(templates, "gfx90a", REGISTRY) == ["sdk-gfx90a", "blas==1"]
    assert metadata.filled_in(templates, "gfx942", REGISTRY) == ["sdk-gfx942"]


def test_each_extra_accepts_the_versions_of_the_switch_that_hold_its_wheels():
    gpus = ["gfx90a", "gfx1100", "gfx1101"]
    wheels = [metadata.DeviceWheel(gpu, gpu, (gpu,), (gpu,)) for gpu in gpus]
    hosts = HostGroup(
        frozenset(), [metadata.SplitMetadata(HOST, gpus, wheels, (), REGISTRY, "1.0")]
    )
    plan = plan_switch(Switch.for_release(name(), None), [hosts], "all")
    assert {version: [line for line, _ in needs] for version, needs in plan.required.items()} == {
        "1.0.0.4.0": ["gfx90a==1.0", "gfx1100==1.0", "gfx1101==1.0"],
        "1.0.0.4.1.1": ["gfx1100==1.0", "gfx1101==1.0"],
        "1.0.0.4.1.2": ["gfx90a==1.0"],
        "1.0.0.4.1.3": ["gfx1100==1.0"],
        "1.0.0.4.1.4": ["gfx1101==1.0"],
        "1.0.0.4.2": ["gfx90a==1.0", "gfx1100==1.0", "gfx1101==1.0"],
    }
    extras = {"gfx1100": ["code==1.0"], "all": []}
    narrowing = 'demo-device<=1.0.0.4.1.3,!=1.0.0.4.1.2,>=1.0.0.4.0; extra == "device-gfx1100"'
    fields = metadata.host_fields(extras, plan.switch, plan.narrowing, REGISTRY)
    assert list(map(normalized, fields)) == [
        ("provides-extra", "device-gfx1100"),
        normalized(("requires-dist", narrowing)),
        ("requires-dist", 'code==1.0; extra == "device-gfx1100"'),
        ("provides-extra", "device-all"),
        ("requires-dist", "demo-device==1.0.0.4.*"),
    ]


@pytest.mark.parametrize(
    ("prefix", "project"),
    [(None, "demo-device"), ("AMD_x", "amd-x-device"), ("amd-x-device", "amd-x-device")],
)
def test_the_name_of_the_switch(prefix, project):
    assert Switch.for_release(name(), prefix).project == project


@pytest.mark.parametrize(
    ("hosts", "versions"),
    [
        ([name()], "1.0.0.4.0 1.0.0.4.1 1.0.0.4.2"),
        ([name("1.0rc1")], "1.0.0.3.1.4.0 1.0.0.3.1.4.1.dev0 1.0.0.3.1.4.2"),
        ([name(build="10"), name(build="9")], "1.0.0.5.10.4.0 1.0.0.5.10.4.1 1.0.0.5.10.4.2"),
    ],
)
def test_the_versions_of_a_switch_in_format_3(hosts, versions):
    stored = replace(Switch.for_release(newest_build(hosts), None), suffix="", is_emptiable=True)
    assert stored.wheel_versions == versions.split()


def test_a_local_label_always_gives_the_same_switch():
    # The first five bytes of the SHA-256 of "rocm7.1". Published hosts pin this number.
    assert Switch.for_release(name("1.0+rocm7.1"), None).base == "1.0.0.6.33922784790.4"


def test_a_label_is_added_after_the_one_that_a_version_has():
    assert added_label("2.9+rocm7.1", "2.9+rocm7.1.gfx11") == "gfx11"
    assert added_label("2.9", "2.9.1") == ""
    assert local_label(["gfx11-generic"], REGISTRY) == "gfx11generic"


def test_a_label_changes_only_the_version_line(tmp_path):
    with Resources().scratch() as scratch:
        wheel = open_wheel(make_wheel(tmp_path, {}, headers="Requires-Dist: core==1.0\n"), scratch)
    labelled = with_label(wheel, "gfx11").metadata
    assert [labelled.first("Version"), labelled.first("Requires-Dist")] == [
        "1.0+gfx11",
        "core==1.0",
    ]


def test_the_auto_backend_is_a_whole_package():
    # Without its __init__.py files, an installed kpack would be imported in its place.
    content = auto_sdist(Switch.for_release(name(), None), "demo", {"all": []}, REGISTRY)
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        names = {one.partition("/")[2] for one in archive.getnames()}
    assert {f"kpack/{folder}__init__.py" for folder in ("", "gpus/", "release/")} <= names
