"""Damage that no list of known faults had: `verify --against` reports whatever is left over."""

import hashlib
import json
import re
import shutil
import struct
import zipfile
import zlib

import pytest

import kpack
from fixtures.wheels import binary
from kpack.binary import second_parser
from kpack.io.data import Memory
from tests.bundles import Binary, bundle, files_of, library
from tests.damage import DEVICE, HOST, edit_code, edit_toc, kinds, pack_name, poke, replace_in
from tests.releases import LINUX_311, LINUX_312, WINDOWS, release_of
from tests.support import LIBRARY, paths, rewrite_wheel, wheel_of, with_amds_loader

INFO = "demo-1.0.dist-info"


def mend_hashes(folder):
    """Make the hashes in each host's manifest those of the files as they now are."""
    for host in folder.glob(f"{HOST}.whl"):
        present = files_of(*folder.glob("*device*.whl"), host)

        def mend(files, present=present):
            found = json.loads(files[f"{INFO}/kpack.json"])
            for name in found["sha256"].keys() & present.keys():
                found["sha256"][name] = hashlib.sha256(present[name]).hexdigest()
            files[f"{INFO}/kpack.json"] = json.dumps(found).encode()

        rewrite_wheel(host, mend)


def add_line(line):
    return replace_in("METADATA", b"\n\n", f"\n{line}\n\n".encode())


def drop_lines(pattern):
    def edit(files):
        (name,) = (name for name in files if name.endswith("/METADATA"))
        files[name], count = re.subn(rb"(?m)^.*" + pattern + rb".*\n", b"", files[name])
        assert count

    return edit


def add_file(name):
    def edit(files):
        (record,) = (name for name in files if name.endswith("/WHEEL"))
        files[record.replace("WHEEL", name)] = b"[console_scripts]\n"

    return edit


def segment(kind, flags):
    """Where the program header of this type and these flags lies."""

    def find(binary):
        start, count = struct.unpack_from("<Q16xH", binary.content, 32)
        rows = range(start, start + 56 * count, 56)
        return next(
            at for at in rows if struct.unpack_from("<II", binary.content, at) == (kind, flags)
        )

    return find


def shorten_last_frame(files):
    pack = bytearray(files[pack_name(files)])
    (table,), (first,) = struct.unpack_from("<Q", pack, 8), struct.unpack_from("<I", pack, 68)
    struct.pack_into("<I", pack, 72 + first, table - 76 - first - 4)
    struct.pack_into("<Q", pack, 8, table - 4)
    files[pack_name(files)] = bytes(pack[: table - 4] + pack[table:])
    edit_toc(lambda toc: toc.update(zstd_size=toc["zstd_size"] - 4))(files)


LOADER = "demo/_kpack/libkpack3_demo.so.1"
DAMAGE = {
    "unmeetable requirement": (
        HOST,
        add_line('Requires-Dist: gone==9; extra == "device-gfx1100"'),
        "extras",
    ),
    "plain requirement": (HOST, add_line("Requires-Dist: evil"), "metadata"),
    "narrowed marker": (
        HOST,
        replace_in("METADATA", b'"device-gfx11"', b'"device-gfx11" and os_name == "nt"'),
        "extras",
    ),
    "group extra removed": (HOST, drop_lines(rb'(: |")device-gfx11"?$'), "extras"),
    "entry points": (HOST, add_file("entry_points.txt"), "metadata"),
    "signature": (HOST, add_file("RECORD.jws"), "metadata"),
    "device entry points": (DEVICE, add_file("entry_points.txt"), "metadata"),
    "device requirement": (DEVICE, add_line("Requires-Dist: evil"), "metadata"),
    "device purelib": (DEVICE, replace_in("WHEEL", b"false", b"true"), "metadata"),
    "device GPUs": (
        DEVICE,
        replace_in("kpack.json", b'"keys": [\n  "gfx1100"', b'"keys": [\n  "gfx1101"'),
        "manifest",
    ),
    "execute flag": (HOST, poke(LIBRARY, lambda b: segment(1, 5)(b) + 4, 4), "host-code"),
    "PT_DYNAMIC removed": (HOST, poke(LIBRARY, segment(2, 6), 0), "host-code"),
    "pack version": (DEVICE, poke(pack_name, 4, 2), "damaged-pack"),
    "contents version": (
        DEVICE,
        edit_toc(lambda toc: toc.update(format_version=2)),
        "damaged-pack",
    ),
    "short frame": (DEVICE, shorten_last_frame, "damaged-pack"),
    "pack padding": (DEVICE, poke(pack_name, 60), "damaged-pack"),
    "loader changed": (HOST, poke(LOADER, 5000), "binary"),
    "loader lost": (HOST, lambda files: files.pop(LOADER), "binary"),
    "marker's GPUs": (HOST, replace_in(LIBRARY, b"\0gfx1100\0", b"\0gfx1101\0"), "binary"),
    "marker's majors": (HOST, replace_in(LIBRARY, b"\x0011\0gfx", b"\x0012\0gfx"), "binary"),
    "loader's path": (HOST, replace_in(LIBRARY, b"$ORIGIN/", b"$ORIGIM/"), "host-code"),
}

ONLY_IN = {
    "rocm": ["contents version", "short frame"],
    "kpack": ["loader changed", "loader lost", "marker's GPUs", "marker's majors", "loader's path"],
}
CASES = [
    (name, loader)
    for loader, other in (("kpack", "rocm"), ("rocm", "kpack"))
    for name in DAMAGE
    if name not in ONLY_IN[other]
]


@pytest.mark.parametrize(("name", "loader"), CASES)
def test_damage_with_every_hash_mended(tmp_path, out, name, loader):
    pattern, damage, kind = DAMAGE[name]
    kpack.split(fat := wheel_of(tmp_path), out, loader=loader)
    mend_hashes(out)
    assert kinds(out, fat) == set()
    rewrite_wheel(next(out.glob(pattern)), damage)
    mend_hashes(out)
    assert kind in kinds(out, fat)


@pytest.mark.parametrize("name", ["second-pointer.so", "private-unwrapped-first.so"])
def test_a_bundle_that_host_code_loads_by_hand_is_zeroed(tmp_path, out, name):
    def zero(files):
        offset = Binary(files[LIBRARY]).sections[".hip_fatbin"][1]
        files[LIBRARY] = files[LIBRARY][:offset] + bytes(9000) + files[LIBRARY][offset + 9000 :]

    kpack.split(fat := wheel_of(tmp_path, name), out)
    rewrite_wheel(next(out.glob(HOST)), zero)
    mend_hashes(out)
    assert "host-code" in kinds(out, fat)


def test_code_that_no_gpu_reaches_is_compared_too(tmp_path, out, each_loader):
    fat = wheel_of(tmp_path, library(bundle(["gfx90a", "gfx90a:xnack+", "gfx90a:xnack-"])))

    def misdirect(offers):
        for entries in offers:
            entries["gfx90a"] = entries["gfx90a:xnack+"]

    kpack.split(fat, out)
    rewrite_wheel(next(out.glob("*gfx9*")), edit_code(misdirect, "gfx90a"))
    mend_hashes(out)
    assert "wrong-kernel" in kinds(out, fat)


def test_a_host_without_a_fat_wheel_is_never_verified(tmp_path, out):
    first, second = release_of(tmp_path, dict.fromkeys([LINUX_311, LINUX_312], ("gfx1100",)))
    kpack.split([first, second], out)
    assert kinds(out, first) == {"no-original"}
    assert kinds(out, [first, second, wheel_of(tmp_path, name="other")]) == {"missing-wheel"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"sha256=", b"\0ha256="),
        (b"sha256=", b"sha257="),
        (f"{INFO}/RECORD,,".encode(), b""),
        (b"RECORD,,", b"RECORD,\0=a,1"),
    ],
)
def test_a_record_that_an_index_would_refuse(tmp_path, out, old, new):
    (thinned,) = paths(kpack.thin(fat := wheel_of(tmp_path), out, gpus="gfx1100"))
    files = files_of(thinned)
    files[f"{INFO}/RECORD"] = files[f"{INFO}/RECORD"].replace(old, new, 1).rstrip()
    with zipfile.ZipFile(thinned, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    assert kinds(out, fat) == {"record"}


def test_a_manifest_with_a_malformed_requirement(tmp_path, out):
    kpack.split(fat := wheel_of(tmp_path), out, device_requires="sdk-@GFXARCH@")
    rewrite_wheel(next(out.glob(HOST)), replace_in("kpack.json", b"@GFXARCH@", b"@GFX@"))
    assert kinds(out, fat) == {"unreadable", "extras"}


@pytest.mark.parametrize(
    "line", ["Provides-Extra: device-gfx803", 'Requires-Dist: a; extra == "device-gfx803"']
)
def test_a_merged_wheel_that_gains_half_an_extra(tmp_path, out, line):
    split = kpack.split(fat := wheel_of(tmp_path), tmp_path / "split", device_requires="sdk")
    (merged,) = paths(kpack.merge(paths(split), out))
    assert kinds(out, fat) == set()
    rewrite_wheel(merged, add_line(line))
    assert kinds(out, fat) == {"metadata"}


def test_a_stream_without_a_final_block(tmp_path, out, monkeypatch):
    class Unfinished:
        def __init__(self):
            self.deflater = zlib.compressobj(wbits=-15)
            self.compress = self.deflater.compress

        def flush(self):
            return self.deflater.flush(zlib.Z_SYNC_FLUSH)

    kpack.split(fat := wheel_of(tmp_path), out)
    broken = shutil.copy(fat, shutil.copytree(out, tmp_path / "in"))
    monkeypatch.setattr(zipfile, "_get_compressor", lambda *_: Unfinished())
    for wheel in (next(out.glob(DEVICE)), broken):
        rewrite_wheel(wheel, lambda files: None)
    assert "unreadable" in kinds(out, fat)
    with pytest.raises(kpack.KpackError, match="damaged"):
        kpack.split(broken, tmp_path / "again")


@pytest.mark.parametrize("offset", [-18, -14, -12])
def test_an_end_record_that_only_pip_would_forgive(tmp_path, out, offset):
    (host,) = paths(kpack.split(fat := wheel_of(tmp_path), out), "host")
    content = bytearray(host.read_bytes())
    content[offset] ^= 1
    host.write_bytes(content)
    assert kinds(out, fat) == {"zip"}


@pytest.mark.parametrize(
    ("parser", "function", "name", "other"),
    [
        ("pyelftools", "_elf_mappings", "plain.so", "lld.so"),
        ("lief", "_pe_mappings", "windows/lld.dll", "windows/bfd.dll"),
    ],
)
def test_a_second_parser_is_asked(tmp_path, out, monkeypatch, parser, function, name, other):
    """kpack's own rules agree with it on every fixture, so it is given other files."""
    kpack.split(fat := wheel_of(tmp_path, name), out)
    read = getattr(second_parser, function)
    for content, fault in ((binary(other), "does not find"), (binary(other)[:70], "cannot parse")):
        monkeypatch.setattr(second_parser, function, lambda _, given=content: read(Memory(given)))
        (finding, *_) = kpack.verify(out, against=fat).findings
        assert finding.kind == "binary" and finding.message.startswith(f"{parser} {fault}")


DIFFERING = {LINUX_311: ["gfx90a", "gfx1100"], WINDOWS: ["gfx1100"]}


def test_hosts_that_were_split_in_separate_runs(tmp_path, out):
    for fat in release_of(tmp_path, DIFFERING):
        kpack.split(fat, out, default="none")
    assert kinds(out) == {"hosts-disagree"}
    for fat in release_of(tmp_path, dict.fromkeys(DIFFERING, ("gfx1100",))):
        kpack.split(fat, tmp_path / "alike")
    assert kinds(tmp_path / "alike") == set()


@pytest.mark.parametrize(
    "damage",
    [
        add_line('Requires-Dist: demo-device-gfx9==1.0; extra == "device-gfx1100"'),
        add_line('Requires-Dist: gone==9; sys_platform == "darwin" and extra == "device-all"'),
        add_line("Requires-Dist: demo-device-gfx11==1.0"),
        drop_lines(rb'(: |")device-gfx11"?$'),
        replace_in("METADATA", b'"linux"', b'"darwin"'),
    ],
)
def test_the_same_damage_in_every_host_of_a_release(tmp_path, out, damage):
    result = kpack.split(fat := release_of(tmp_path, DIFFERING), out)
    for host in paths(result, "host"):
        rewrite_wheel(host, damage)
    assert "extras" in kinds(out, fat)


@with_amds_loader
def test_a_foreign_key_in_a_shared_pack(tmp_path, out):
    fat = release_of(tmp_path, dict.fromkeys([LINUX_311, LINUX_312], ("gfx1100",)))
    kpack.split(fat, out, share=True)
    copy_one = edit_toc(lambda toc: toc["toc"].update({"x#0": next(iter(toc["toc"].values()))}))
    rewrite_wheel(next(out.glob(DEVICE)), copy_one)
    mend_hashes(out)
    assert kinds(out, fat) == {"wrong-index"}


def test_the_source_distribution_must_be_there_and_be_the_hosts(tmp_path, out):
    (sdist,) = paths(kpack.split(fat := wheel_of(tmp_path), out, default="auto"), "auto")
    other = kpack.split(fat, tmp_path / "other", default="auto", by="target")
    shutil.copy(*paths(other, "auto"), sdist)
    assert kinds(out, fat) == {"altered"}

    def mend(files):
        found = json.loads(files[f"{INFO}/kpack.json"])
        found["auto_sha256"] = hashlib.sha256(sdist.read_bytes()).hexdigest()
        files[f"{INFO}/kpack.json"] = json.dumps(found).encode()

    rewrite_wheel(next(out.glob(HOST)), mend)
    assert kinds(out, fat) == {"extras"}
    sdist.unlink()
    assert kinds(out, fat) == {"missing-wheel"}
