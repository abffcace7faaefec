"""What is checked of a download."""

import hashlib

import pytest

import kpack
from fixtures.wheels import record
from tests.bundles import files_of
from tests.commands.thin.fetching.support import (
    LARGE,
    OTHER,
    OWN,
    assert_as_from_disk,
    fetch,
    flipping,
    middle_of,
    sha256,
    torch,
)

RECORD = "torch-2.9.0+rocm7.1.dist-info/RECORD"


def with_row(tmp_path, row):
    """A wheel whose RECORD has what `row` makes of `OWN`'s content in place of its own row."""
    files = files_of(torch(tmp_path / "right"))
    right = record({OWN: files[OWN]}, "").splitlines(keepends=True)[0]
    return torch(tmp_path / "in", {RECORD: files[RECORD].replace(right, row(files[OWN]).encode())})


@pytest.mark.parametrize("member", [LARGE, OWN, "torch/lib/libtorch_hip.so"])
@pytest.mark.parametrize("ranges", ["several", "none"])
def test_one_wrong_byte(server, fat, out, refused, member, ranges):
    server.ranges, right, server.send = ranges, server.send, flipping(middle_of(fat, member))
    refused(f"{member}: damaged")
    server.send = right
    fetch(server, out)
    assert_as_from_disk(out, fat)


def test_a_wrong_byte_in_the_directory_does_not_lose_a_file(server, tmp_path, refused):
    server.add(fat := torch(tmp_path / "in"))
    server.send = flipping(fat.read_bytes().rindex(OWN.encode()) + len(OWN) - len("0.co"))
    refused("headers of member '.*Kernels_3_gfx1101.co' disagree")


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_a_member_that_record_contradicts(server, tmp_path, out, refused, algorithm):
    other = hashlib.new(algorithm).hexdigest()
    fat = with_row(tmp_path, lambda _: f"{OWN},{algorithm}={other},40000\n")
    url = server.add(fat, sha256="0" * 64)
    refused(f"{OWN}: not the hash that RECORD gives\n.*--hash", url)
    refused(f"{OWN}: not the hash that RECORD gives, and the wheel does not have the index's hash")
    server.links.clear()
    server.add(fat)
    assert fetch(server, out).fetch.checked == "index-hash"
    assert fetch(server, out, url, hashes=sha256(fat)).fetch.checked == "given-hash"
    assert_as_from_disk(out, fat)


@pytest.mark.parametrize(
    ("row", "unrecorded"),
    [
        (lambda content: f"{OWN},sha256={hashlib.sha256(content).hexdigest()},40000\n", 0),
        (lambda content: f"{OWN},sha512={hashlib.sha512(content).hexdigest()},40000\n", 0),
        (lambda _: f"{OWN},,\n", 1),
        (lambda _: "", 1),
    ],
)
def test_a_record_that_is_only_sloppy(server, tmp_path, out, row, unrecorded):
    server.add(fat := with_row(tmp_path, row))
    assert fetch(server, out).fetch.unrecorded_files == unrecorded
    assert_as_from_disk(out, fat)


@pytest.mark.parametrize("speaks_json", [False, True])
def test_a_whole_download_must_have_the_indexs_hash(server, tmp_path, refused, speaks_json):
    server.add(torch(tmp_path / "in"), sha256="0" * 64)
    server.speaks_json = speaks_json
    refused("does not have the index's hash", gpus="all", compress=True)
    server.ranges = "none"
    refused("does not have the index's hash")


@pytest.mark.parametrize("in_url", [True, False])
def test_a_given_hash_is_checked_on_the_whole_file(server, fat, out, refused, in_url):
    def given(digest):
        if in_url:
            return {"source": f"{server.add(fat)}#sha256={digest}"}
        return {"hashes": [f"sha256:{'1' * 64}", f"sha256:{digest}"]}

    right = given(sha256(fat).upper())
    assert fetch(server, out, dry_run=True, **right).fetch.planned_bytes == fat.stat().st_size
    refused("does not have the given hash", **given("0" * 64))
    refused("cannot read the hash", **given("abc"))
    sound, server.send = server.send, flipping(middle_of(fat, OWN.replace("gfx1100", "gfx942")))
    refused("does not have the given hash", **right)
    server.send = sound
    assert fetch(server, out, **right).fetch.checked == "given-hash"
    assert_as_from_disk(out, fat)


def test_a_given_hash_is_checked_on_a_local_file_too(fat, out):
    with pytest.raises(kpack.KpackError, match="does not have the given hash"):
        kpack.thin(fat, out, gpus="gfx1100", hashes=["0" * 64])
    assert kpack.thin(fat, out, gpus="gfx1100", hashes=[sha256(fat)]).wheels[0].outputs


@pytest.mark.parametrize("content", [b"", b"<html>Please log in</html>"])
@pytest.mark.parametrize("ranges", ["several", "none"])
def test_a_file_that_is_no_wheel(server, fat, refused, content, ranges):
    fat.write_bytes(content)
    server.ranges = ranges
    refused("is empty|not a ZIP archive")


@pytest.mark.parametrize("member", [OWN, OTHER, "torch/lib/libtorch_hip.so", "torch/__init__.py"])
def test_a_flipped_bit_turns_a_file_into_a_symlink(server, tmp_path, refused, member):
    url = server.add(fat := torch(tmp_path / "in", {"torch/__init__.py": b"pass"}))
    # In the directory, the upper byte of the mode comes five bytes before the name.
    server.send = flipping(fat.read_bytes().rindex(member.encode()) - 5, 0x20)
    refused(f"{member}: a symlink to nothing in the wheel, and .* the index's hash")
    refused(f"{member}: a symlink to nothing in the wheel\n", url)


def test_a_symlink_that_the_publisher_left_dangling(server, tmp_path, out):
    server.add(fat := torch(tmp_path / "in", {"torch/a": b"../../b"}, modes={"torch/a": 0o120777}))
    assert fetch(server, out).fetch.checked == "index-hash"
    assert_as_from_disk(out, fat)
