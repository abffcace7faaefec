"""`inspect` on folders and paths that are damaged or odd."""

import os
import shutil
import sys

import pytest

import kpack
from fixtures.wheels import BIN, binary
from kpack.diagnostics.notices import messages
from tests.bundles import bundle, library
from tests.support import Like, paths, wheel_of

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links, pipes or odd names")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tree").mkdir()
    shutil.copy(BIN / "plain.so", tmp_path / "tree")
    return tmp_path / "tree"


def damaged_library():
    return library(bundle(["gfx90a"]).replace(b"__CLANG", b"__CLONG"))


def names(found):
    return [library.name for library in found.libraries]


@posix_only
def test_links_are_not_followed(folder, cli):
    (folder / "self").symlink_to("self")
    (folder / "up").symlink_to(".")
    (folder / "again.so").symlink_to("plain.so")
    found = kpack.inspect(folder)
    assert (names(found), found.size, found.notices) == (["plain.so"], len(binary("plain.so")), ())
    done = cli("inspect", folder / "self")
    assert done.status == 1 and "symbolic links" in done.err


@posix_only
def test_a_farm_of_links_is_not_said_to_have_no_code(tmp_path, folder):
    (farm := tmp_path / "farm").mkdir()
    (farm / "libdemo.so").symlink_to(folder / "plain.so")
    found = kpack.inspect(farm)
    assert found.state == "unknown"
    assert [(n.kind, n.message) for n in found.notices] == [
        ("outside-link", Like(".*libdemo.so.*"))
    ]


@posix_only
def test_a_pipe_is_never_opened(folder):
    for name in ("pipe", "pipe-1.0-py3-none-any.whl"):
        os.mkfifo(folder / name)
        with pytest.raises(kpack.KpackError, match="not a wheel, a binary, a pack or a folder"):
            kpack.inspect(folder / name)
    assert names(kpack.inspect(folder)) == ["plain.so"]


@pytest.mark.skipif(sys.platform != "linux", reason="depends on the longest path that Linux takes")
@pytest.mark.parametrize(("depth", "is_reachable"), [(1200, True), (2500, False)])
def test_very_deep_folders(folder, monkeypatch, depth, is_reachable):
    monkeypatch.chdir(folder)
    for _ in range(depth):
        os.mkdir("d")
        os.chdir("d")
    shutil.copy(BIN / "plain.so", "deep.so")
    try:
        found = kpack.inspect(folder)
    finally:
        # pytest's own clean-up recurses.
        os.remove("deep.so")
        for _ in range(depth):
            os.chdir("..")
            os.rmdir("d")
    if is_reachable:
        assert (names(found), found.notices) == (["d/" * depth + "deep.so", "plain.so"], ())
    else:
        assert (names(found), [n.kind for n in found.notices]) == (["plain.so"], ["unreadable"])


@pytest.mark.parametrize("content", [b"", b"{", b"[" * 100_000, b'{"format": 99}', b"\xff"])
def test_a_damaged_manifest_is_a_warning(tmp_path, content):
    (thin,) = paths(kpack.thin(wheel_of(tmp_path), tmp_path / "thin", gpus="gfx90a"))
    shutil.unpack_archive(thin, tmp_path / "site", "zip")
    (tmp_path / "site/demo-1.0.dist-info/kpack.json").write_bytes(content)
    found = kpack.inspect(tmp_path / "site")
    assert list(found.code) == ["gfx90a"]
    assert messages(found.notices) == (Like(r"demo-1\.0\.dist-info: kpack\.json .*"),)


def test_damaged_files_are_warnings_and_the_rest_is_counted(folder):
    (folder / "bad.so").write_bytes(damaged_library())
    (folder / "cut-1.0-py3-none-any.whl").write_bytes(b"PK\3\4")
    (folder / "nameless.whl").write_bytes(b"")
    found = kpack.inspect(folder)
    assert (found.state, names(found)) == ("fat", ["plain.so"])
    assert [notice.kind for notice in found.notices] == ["unreadable"] * 3
    for name, warning in zip(
        ("bad.so", "cut-1.0", "nameless"), messages(found.notices), strict=True
    ):
        assert name in warning


def test_a_folder_that_could_not_be_read_is_not_said_to_have_no_code(tmp_path):
    assert kpack.inspect(tmp_path).state == "no device code"
    (tmp_path / "bad.so").write_bytes(damaged_library())
    assert kpack.inspect(tmp_path).state == "unknown"


def test_a_thinned_package_stays_thinned_with_a_library_that_needed_no_change(tmp_path):
    fat = wheel_of(tmp_path, files={"demo/one.so": library(bundle(["gfx90a"]))})
    (thin,) = paths(kpack.thin(fat, tmp_path / "thin", gpus="gfx90a"))
    shutil.unpack_archive(thin, tmp_path / "env/site", "zip")
    found = kpack.inspect(tmp_path / "env")
    assert (found.state, found.thinned_for) == ("thinned", ("gfx90a",))


@posix_only
def test_names_stay_text(folder, cli):
    for suffix, content in (("fat", binary("plain.so")), ("co", binary("gfx1100.co"))):
        (folder / os.fsdecode(b"\x1b[2J\n\xff." + suffix.encode())).write_bytes(content)
    (folder / "\x1b[2J.bad").write_bytes(damaged_library())
    done = cli("inspect", folder)
    assert done.out.count("\\x1b[2J\\n") == 2 and "\\x1b[2J.bad" in done.err
    assert (done.out + done.err).replace("\n", "").isprintable()
    assert cli("inspect", folder, "--json").out.isascii()


def test_an_empty_path_is_not_the_current_folder():
    with pytest.raises(kpack.KpackError, match="a path is empty"):
        kpack.inspect("")
