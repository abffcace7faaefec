"""Wheels as they really come, through `split`, `thin` and `merge` alike."""

import stat
import struct
import tracemalloc
import zipfile

import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from kpack import limits
from kpack.wheels import zip_writer
from tests.bundles import bundle, files_of, kernels, library
from tests.support import (
    LIBRARY,
    Environment,
    assert_record_is_right,
    metadata,
    paths,
    snapshot,
    warnings_of,
    wheel_of,
)

INFO = "demo-1.0.dist-info"


def thin(wheel, out):
    return kpack.thin(wheel, out, gpus="gfx1100")


def merge(wheel, out):
    return kpack.merge(paths(kpack.split(wheel, out.with_name("split"))), out)


@pytest.fixture(params=[kpack.split, thin, merge], ids=lambda function: function.__name__)
def repack(request, out):
    """Runs the command, checks what must always hold, and returns the main output."""

    def run(fat):
        result = request.param(fat, out)
        assert kpack.verify(out, against=fat).findings == ()
        for wheel in paths(result):
            assert zipfile.ZipFile(wheel).testzip() is None
        return paths(result)[0]

    return run


@pytest.fixture(params=[kpack.split, thin, kpack.merge], ids=lambda function: function.__name__)
def refuses(request, tmp_path, out):
    def check(wheel, message, folder=out):
        before = snapshot(tmp_path)
        with pytest.raises(kpack.KpackError, match=message):
            request.param(wheel, folder)
        assert snapshot(tmp_path) == before

    return check


def test_zip64_fields(tmp_path, out, repack, monkeypatch):
    """`make scale` does this with real sizes."""
    monkeypatch.setattr(zip_writer, "ZIP64_FROM", 1000)
    output = repack(wheel_of(tmp_path))
    assert b"PK\6\6" in output.read_bytes()
    assert LIBRARY in Environment(tmp_path / "env").install(output).files()


def test_more_than_65535_members(tmp_path, out):
    files = {f"demo/{number:x}": b"" for number in range(66_000)}
    fat = wheel_of(tmp_path, files=files, method=zipfile.ZIP_STORED)
    host = paths(kpack.split(fat, out))[0]
    assert set(zipfile.ZipFile(host).namelist()) > set(files)
    assert struct.unpack_from("<Q", host.read_bytes(), -22 - 20 - 24)[0] == 66_006


def test_modes_and_links(tmp_path, repack):
    modes = {LIBRARY: 0o100755, "demo/tool": 0o100750, "demo/link.so": stat.S_IFLNK | 0o777}
    output = repack(
        wheel_of(tmp_path, files={"demo/tool": b"#!", "demo/link.so": b"libdemo.so"}, modes=modes)
    )
    assert {
        name: zipfile.ZipFile(output).getinfo(name).external_attr >> 16 for name in modes
    } == modes


def test_folder_entries(tmp_path, repack):
    output = repack(wheel_of(tmp_path, files={"demo/": b"", f"{INFO}/": b""}))
    assert not any(name.endswith("/") for name in files_of(output))
    assert_record_is_right(output)


def test_odd_names(tmp_path, repack):
    names = ["demo/a,b.txt", 'demo/"q".txt', "demo/a b/é＊.txt", "demo/back\\slash"]
    output = repack(wheel_of(tmp_path, path="demo/lib é,.so", files=dict.fromkeys(names, b"x")))
    assert set(names) < files_of(output).keys()
    assert_record_is_right(output)


def test_dist_info_in_another_case_and_a_vendored_one(tmp_path, repack):
    vendored = {"six-1.0.dist-info/WHEEL": b"x", "demo/_vendor/a-1.dist-info/METADATA": b"y"}
    output = repack(
        wheel_of(tmp_path, files=vendored, name="My_Demo", dist_info="my_demo-1.0.dist-info")
    )
    assert vendored.items() < files_of(output).items()
    assert output.name.startswith("My_Demo-1.0") and "my_demo-1.0.dist-info/RECORD" in files_of(
        output
    )


@pytest.mark.parametrize("path", ["demo-1.0.data/platlib/demo/sub/a.so", "demo.libs/a.so", "a.so"])
@pytest.mark.parametrize("package", [{"demo/__init__.py": b""}, {}], ids=["package", "alone"])
def test_the_search_path_is_right_once_installed(tmp_path, repack, path, package):
    output = repack(make_wheel(tmp_path, {path: binary("plain.so"), **package}))
    files = Environment(tmp_path / "env").install(*output.parent.iterdir()).files()
    expected = kernels({"a": binary("plain.so")}, "a", "gfx1100")
    assert kernels(files, path.removeprefix("demo-1.0.data/platlib/"), "gfx1100") == expected


@pytest.mark.parametrize(
    "original",
    [
        b"Metadata-Version: 2.1\r\nName: demo\r\nLicense: a\r\n  b\r\n \r\n\tc\r\n"
        b"Version: 1.0\r\n\r\nBody\r\n\r\nKey: x\r\n",
        b"Metadata-Version: 2.4\nName: demo\nVersion: 1.0\nAuthor: Andr\xe9\n\n"
        + b"long\r\n\n" * 50_000,
        b"Metadata-Version: 2.1\nname: demo\nversion: 1.0\n",
    ],
    ids=["crlf", "long", "bodiless"],
)
def test_only_new_lines_differ_in_metadata(tmp_path, repack, original):
    output = repack(wheel_of(tmp_path, files={f"{INFO}/METADATA": original}))
    lines = files_of(output)[f"{INFO}/METADATA"].splitlines(keepends=True)
    assert b"".join(line for line in lines if b"device-" not in line) == original
    added = [line for line in lines if b"device-" in line]
    assert len(added) == len(
        metadata(output).get_all("Requires-Dist", [])
        + metadata(output).get_all("Provides-Extra", [])
    )
    assert all(line.endswith(b"\r\n") == (b"\r\nName" in original) for line in added)


def test_old_or_unterminated_metadata(tmp_path, out):
    fat = wheel_of(
        tmp_path, files={f"{INFO}/METADATA": b"Metadata-Version: 1.1\nName: demo\nVersion: 1.0"}
    )
    headers = metadata(paths(kpack.split(fat, out, verify=True))[0])
    assert (headers["Metadata-Version"], headers["Version"]) == ("2.1", "1.0")


def test_existing_device_extras_are_extended(tmp_path, repack):
    own = [
        'rocm[device-gfx1100]; extra == "device-gfx1100"',
        'sdk-gfx1100==1.0; extra == "device_all"',
    ]
    headers = "".join(
        f"Provides-Extra: {e}\n" for e in ("device-gfx1100", "Device_All", "device-gfx90a")
    )
    found = metadata(
        repack(wheel_of(tmp_path, headers=headers + "".join(f"Requires-Dist: {r}\n" for r in own)))
    )
    extras = [extra.lower().replace("_", "-") for extra in found.get_all("Provides-Extra")]
    assert len(extras) == len(set(extras))
    assert found.get_all("Requires-Dist")[:2] == own


def test_build_tag_platform_tags_and_local_version(tmp_path, repack):
    fat = wheel_of(
        tmp_path, version="1.0+rocm7.1", build="7b", tag="py3-none-manylinux1_x86_64.linux_x86_64"
    )
    output = repack(fat.rename(fat.with_name(fat.name.replace("+", "%2B"))))
    assert all(
        path.name.endswith(fat.name.removeprefix("demo")) for path in output.parent.iterdir()
    )
    files = (
        Environment(tmp_path / "env").install("demo[device-gfx1100]", links=output.parent).files()
    )
    assert all(kernels(files, LIBRARY, "gfx1100"))


@pytest.mark.parametrize(
    ("date", "epoch"), [((1980, 0, 0, 0, 0, 0), None), ((2026, 1, 1, 0, 0, 0), "0")]
)
def test_early_times_are_clamped(tmp_path, repack, monkeypatch, date, epoch):
    fat = wheel_of(tmp_path, date=date)
    if epoch:
        monkeypatch.setenv("SOURCE_DATE_EPOCH", epoch)
    assert {info.date_time for info in zipfile.ZipFile(repack(fat)).infolist()} == {
        (1980, 1, 1, 0, 0, 0)
    }


@pytest.mark.parametrize(
    "wrong", [b"", b"\xff\0", f"{LIBRARY},sha256=AAAA,1\ngone.py,,\n".encode()]
)
def test_a_wrong_record_is_mended(tmp_path, repack, wrong):
    fat = wheel_of(tmp_path, files={f"{INFO}/RECORD": wrong})
    assert_record_is_right(repack(fat))
    assert "RECORD is wrong" in warnings_of(thin(fat, tmp_path / "again"))


def test_signatures_are_dropped(tmp_path, repack):
    fat = wheel_of(tmp_path, files={f"{INFO}/RECORD.jws": b"{}", f"{INFO}/RECORD.p7s": b"0"})
    assert [name for name in files_of(repack(fat)) if "RECORD" in name] == [f"{INFO}/RECORD"]
    assert warnings_of(thin(fat, tmp_path / "again")).count("dropped RECORD.") == 2


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_compression_methods(tmp_path, repack, method):
    output = repack(wheel_of(tmp_path, method=method))
    assert {info.compress_type for info in zipfile.ZipFile(output).infolist()} <= {0, 8}


def test_data_descriptors_comments_and_a_prefix(tmp_path, repack):
    class Pipe(bytearray):
        def write(self, content):
            self.extend(content)
            return len(content)

        def flush(self):
            pass

    fat, pipe = wheel_of(tmp_path), Pipe()
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"built by hand"
        for name, content in files_of(fat).items():
            archive.writestr(name, content)
    fat.write_bytes(b"#!/bin/sh\n" + pipe)
    assert {finding.kind for finding in kpack.verify(fat).findings} == {"zip"}
    assert b"PK\7\x08" not in repack(fat).read_bytes()


def test_a_wheel_without_device_code(tmp_path, out):
    plain = wheel_of(tmp_path, "libstub.so")
    assert paths(thin(plain, out), "copy")[0].read_bytes() == plain.read_bytes()
    with pytest.raises(kpack.KpackError, match="not a split wheel"):
        kpack.merge(plain, out)


def test_the_input_is_never_replaced(tmp_path, refuses):
    refuses(wheel_of(tmp_path), "would replace the input", tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path)
    refuses(wheel_of(tmp_path), "would replace the input", tmp_path / "alias")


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


def test_a_bad_crc(tmp_path, refuses):
    fat = wheel_of(tmp_path, files={"demo/a.txt": b"sound"}, method=zipfile.ZIP_STORED)
    fat.write_bytes(fat.read_bytes().replace(b"sound", b"round"))
    refuses(fat, "demo/a.txt: damaged: bad CRC")


def test_files_that_are_not_wheels(tmp_path, refuses):
    fat = wheel_of(tmp_path)
    whole = fat.read_bytes()
    for content, message in [
        (whole[:-300], "truncated"),
        (b"<html>", "not a ZIP"),
        (b"", "not a ZIP"),
    ]:
        fat.write_bytes(content)
        refuses(fat, f"{fat.name}: .*{message}")
    with zipfile.ZipFile(fat, "w") as archive:
        archive.writestr("a.txt", "")
    refuses(fat, "not a wheel")
    refuses(fat.rename(tmp_path / "demo.zip"), "demo.zip is not a wheel")
    refuses(fat, "No such file")


@pytest.mark.parametrize(
    "limit",
    [
        "MEMBERS",
        "UNPACKED_BYTES",
        "ZIP_DIRECTORY_BYTES",
        "METADATA_BYTES",
        "NAME_LENGTH",
        "BUNDLE_ENTRIES",
        "BUNDLE_BYTES",
        "WRAPPERS",
    ],
)
def test_limits(tmp_path, refuses, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    refuses(wheel_of(tmp_path), "past the limit of 1")


@pytest.mark.parametrize("limit", ["PACK_KERNELS", "PACK_KERNEL_BYTES", "PACK_TOC_BYTES"])
def test_a_pack_past_the_loaders_limits_is_refused(tmp_path, out, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(kpack.KpackError, match=r"gfx90a.*past the limit of 1"):
        kpack.split(wheel_of(tmp_path), out)
    assert not out.exists()


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, "bundle"])
def test_a_size_that_lies_is_refused_in_little_memory(tmp_path, refuses, method):
    zeros = bytes(40 << 20)
    if method == "bundle":
        stored = bytearray(bundle({"gfx1100": b"code", "gfx90a": zeros}, (3, 0)))
        struct.pack_into("<Q", stored, 16, 9000)
        fat = wheel_of(tmp_path, library(stored))
    else:
        with zipfile.ZipFile(fat := wheel_of(tmp_path), "a") as archive:
            archive.writestr("demo/bomb", zeros, method, compresslevel=1)
            archive.getinfo("demo/bomb").file_size = 10
    tracemalloc.start()
    try:
        refuses(fat, "damaged")
        assert tracemalloc.get_traced_memory()[1] < len(zeros) / 4
    finally:
        tracemalloc.stop()


def test_names_never_reach_the_terminal_as_control_codes(tmp_path, out, cli):
    name = "demo/\x1b[2J\nerror: \x9b\u202e.so"
    fat = wheel_of(tmp_path, files={name: binary("no-wrappers.so")})
    escaping = wheel_of(tmp_path / "b", files={f"../{name}": b""})
    for done in (
        cli("split", fat, "-o", out),
        cli("inspect", fat),
        cli("split", escaping, "-o", out),
    ):
        assert "\\x1b[2J\\nerror: \\x9b\\u202e" in done.err
        assert (done.out + done.err).replace("\n", "").isprintable()
