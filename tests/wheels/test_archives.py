"""ZIP archives, as they really come."""

import stat
import struct
import zipfile

import pytest

import kpack
from kpack.wheels.zip import writer as zip_writer
from tests.bundles import code, files_of
from tests.repacking import INFO
from tests.support import (
    LIBRARY,
    Environment,
    assert_record_is_right,
    paths,
    wheel_of,
)


def test_zip64_fields(tmp_path, out, repack, monkeypatch):
    """`make scale` does this with real sizes."""
    monkeypatch.setattr(zip_writer, "ZIP64_FROM", 1000)
    output = repack(wheel_of(tmp_path))
    assert b"PK\6\6" in output.read_bytes()
    assert LIBRARY in Environment(tmp_path / "env").install(output, links=out).files()


def test_more_than_65535_members(tmp_path, out):
    files = {f"demo/{number:x}": b"" for number in range(66_000)}
    fat = wheel_of(tmp_path, files=files, method=zipfile.ZIP_STORED)
    host = paths(kpack.split(fat, out))[0]
    assert set(zipfile.ZipFile(host).namelist()) > set(files)
    assert struct.unpack_from("<Q", host.read_bytes(), -22 - 20 - 24)[0] == len(files) + 12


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


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_compression_methods(tmp_path, repack, method):
    # Without this to drop, `thin` could not beat LZMA's size, and would copy the wheel.
    database = {"demo/aotriton.images/amd-gfx90a/a.aks2": code("database")}
    output = repack(wheel_of(tmp_path, files=database, method=method))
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
    ("offset", "what"), [(46 + len("demo/"), "name"), (10, "method"), (16, "CRC"), (24, "size")]
)
def test_a_central_header_that_disagrees_with_the_local_one(tmp_path, out, cli, offset, what):
    fat = wheel_of(tmp_path)
    content = bytearray(fat.read_bytes())
    content[content.index(b"PK\1\2") + offset] ^= 8
    fat.write_bytes(content)
    for command in ("split -o", "thin --gpus gfx1100 -o", "merge -o", "inspect", "verify", "check"):
        name, *flags = command.split()
        done = cli(name, fat, *flags, *([out] if flags else []))
        assert done.status == 1 and "headers of member" in done.err + done.out, (what, name)
    assert not out.exists()
