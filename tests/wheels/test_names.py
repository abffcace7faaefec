"""The names of wheels and of their members."""

import zipfile

import pytest

from fixtures.wheels import binary, make_wheel
from tests.bundles import files_of, kernels
from tests.support import (
    LIBRARY,
    Environment,
    assert_record_is_right,
    wheel_of,
)


def test_odd_names(tmp_path, repack):
    names = ["demo/a,b.txt", 'demo/"q".txt', "demo/a b/é＊.txt", "demo/back\\slash"]
    output = repack(wheel_of(tmp_path, path="demo/lib é,.so", files=dict.fromkeys(names, b"x")))
    assert set(names) < files_of(output).keys()
    assert_record_is_right(output)


@pytest.mark.parametrize("path", ["demo-1.0.data/platlib/demo/sub/a.so", "demo.libs/a.so", "a.so"])
@pytest.mark.parametrize("package", [{"demo/__init__.py": b""}, {}], ids=["package", "alone"])
def test_the_search_path_is_right_once_installed(tmp_path, repack, path, package):
    output = repack(make_wheel(tmp_path, {path: binary("plain.so"), **package}))
    files = Environment(tmp_path / "env").install(output, links=output.parent).files()
    expected = kernels({"a": binary("plain.so")}, "a", "gfx1100")
    assert kernels(files, path.removeprefix("demo-1.0.data/platlib/"), "gfx1100") == expected


def test_build_tag_platform_tags_and_local_version(tmp_path, repack):
    fat = wheel_of(
        tmp_path, version="1.0+rocm7.1", build="7b", tag="py3-none-manylinux1_x86_64.linux_x86_64"
    )
    output = repack(fat.rename(fat.with_name(fat.name.replace("+", "%2B"))))
    assert all(
        path.name.endswith(fat.name.partition("rocm7.1")[2])
        for path in output.parent.iterdir()
        if "demo_device-" not in path.name
    )
    files = (
        Environment(tmp_path / "env").install("demo[device-gfx1100]", links=output.parent).files()
    )
    assert all(kernels(files, LIBRARY, "gfx1100"))


@pytest.mark.parametrize(
    "name", ["../evil", "demo/../../evil", "/etc/evil", "C:/evil", "demo\\..\\..\\evil"]
)
def test_names_that_leave_the_environment(tmp_path, refuses, name):
    refuses(wheel_of(tmp_path, files={name: b""}), "evil' would be installed outside")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", [LIBRARY, "demo//libdemo.so", f"{LIBRARY}/below"])
def test_two_members_for_one_path(tmp_path, refuses, name):
    with zipfile.ZipFile(fat := wheel_of(tmp_path), "a") as archive:
        archive.writestr(name, b"")
    refuses(fat, "libdemo.so")
