"""Packs that AMD's runtime would reject, although every checksum in them is right.

Each is made by giving `split` a bug, so that the marker and the manifest agree with the pack.
"""

import pytest

import kpack
from kpack.formats import bundle_pack
from kpack.io.data import Joined
from kpack.loaders.native import bundles, splitter
from tests.bundles import bundle, library
from tests.support import wheel_of

GPUS = ["gfx1100", "gfx1101"]


@pytest.fixture
def findings_with(tmp_path, out, monkeypatch):
    def split_and_verify(module, name, wrap, level):
        fat = wheel_of(tmp_path, library(bundle(GPUS), bundle(GPUS, salt=1)))
        with monkeypatch.context() as patch:
            patch.setattr(module, name, wrap(getattr(module, name)))
            kpack.split(fat, out, compression_level=level, compress=level > 0)
        return [f"{one.kind}: {one.message}" for one in kpack.verify(out, against=fat).findings]

    return split_and_verify


each_level = pytest.mark.parametrize("level", [0, 3], ids=["plain", "compressed"])


@each_level
def test_the_control(findings_with, level):
    assert findings_with(bundles, "lay_out", lambda original: original, level) == []


@each_level
@pytest.mark.parametrize(("old", "new"), [("amdhsa", "amdpal"), ("hipv4", "hipv5")])
def test_an_entry_with_another_id(findings_with, level, old, new):
    def renaming(lay_out):
        def lay_out_wrongly(entries):
            layout = lay_out(entries)
            return layout._replace(table=layout.table.replace(old.encode(), new.encode(), 1))

        return lay_out_wrongly

    findings = findings_with(bundles, "lay_out", renaming, level)
    assert any("is new or moved" in one and new in one for one in findings)


@each_level
def test_entries_in_another_order(findings_with, level):
    findings = findings_with(bundles, "lay_out", lambda f: lambda entries: f(entries[::-1]), level)
    assert any("is new or moved" in one for one in findings)


def test_two_compressed_bundles_with_one_digest(findings_with):
    digests = []

    def repeating(compressed_bundle):
        def with_the_first_digest(layout, frame, digest):
            digests.append(digest)
            return compressed_bundle(layout, frame, digests[0])

        return with_the_first_digest

    (finding,) = findings_with(bundles, "compressed_bundle", repeating, 3)
    assert finding.startswith("damaged-pack") and "wrong digest" in finding


def test_padding_that_is_not_zero(findings_with):
    def dirtying(plain_bundle):
        def with_a_last_byte(layout, code):
            head, body = plain_bundle(layout, code)
            return bundle_pack.StoredBundle(head, Joined([body.slice(0, body.size - 1), b"x"]))

        return with_a_last_byte

    assert "padding" in findings_with(bundles, "plain_bundle", dirtying, 0)[0]


@each_level
def test_a_bundle_that_no_row_refers_to(findings_with, level):
    def hiding(write_bundle_pack):
        def with_more_bytes(stored):
            content = write_bundle_pack(stored)[0]
            header = content.unpack(bundle_pack._HEADER)
            rest = Joined([content.slice(bundle_pack._HEADER.size), b"more"])
            identity = bundle_pack.quick_hash(rest).hex()
            mended = bundle_pack._HEADER.pack(*header[:4], header[4] + 4, identity.encode())
            return Joined([mended, rest]), identity

        return with_more_bytes

    assert "nothing refers to" in findings_with(splitter, "write_bundle_pack", hiding, level)[0]
