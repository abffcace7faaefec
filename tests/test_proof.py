"""`verify` catches each kind of damage; `merge` and `inspect`."""

import json
import shutil
import struct
import subprocess

import msgpack
import pytest

import kpack
from fixtures.wheels import BIN, binary, make_torch
from kpack.binary import second_parser
from kpack.plans import split_write
from tests.bundles import Binary, bundle, files_of, library
from tests.support import (
    KPACK,
    LIBRARY,
    assert_same_kernels,
    pack_of,
    packs_in,
    paths,
    rewrite_wheel,
    warnings_of,
    wheel_of,
)


def pack_name(files):
    return packs_in(files)["gfx1100"]


@pytest.fixture
def fat(tmp_path):
    return wheel_of(tmp_path, files={"demo/rocblas/library/a_gfx1100.co": b"database"})


def edit_toc(change):
    def edit(files):
        (start,) = struct.unpack_from("<Q", files[pack_name(files)], 8)
        toc = msgpack.unpackb(files[pack_name(files)][start:])
        change(toc)
        files[pack_name(files)] = files[pack_name(files)][:start] + msgpack.packb(toc)

    return edit


def swap_kernels(toc):
    first, second = toc["toc"]
    toc["toc"][first], toc["toc"][second] = toc["toc"][second], toc["toc"][first]


def poke(member, where, value=None):
    def edit(files):
        name = member(files) if callable(member) else member
        content = bytearray(files[name])
        offset = where(Binary(files[name])) if callable(where) else where
        content[offset] = content[offset] ^ 1 if value is None else value
        files[name] = bytes(content)

    return edit


def replace_in(suffix, old, new):
    def edit(files):
        (name,) = (name for name in files if name.endswith(suffix))
        assert old in files[name]
        files[name] = files[name].replace(old, new)

    return edit


HOST, DEVICE = "demo-*", "*gfx11-*"
# The wheel, the damage, and the finding with and without the fat wheel.
DAMAGE = {
    "kernels swapped": (DEVICE, edit_toc(swap_kernels), "wrong-kernel", "altered"),
    "key dropped": (
        DEVICE,
        edit_toc(lambda toc: toc["toc"].popitem()),
        "missing-kernel",
        "altered",
    ),
    "target unlisted": (
        DEVICE,
        edit_toc(lambda toc: toc["gfx_arches"].clear()),
        "missing-kernel",
        "altered",
    ),
    "pack dropped": (
        DEVICE,
        lambda files: files.pop(pack_name(files)),
        "missing-kernel",
        "missing-file",
    ),
    "frame damaged": (DEVICE, poke(pack_name, 300), "damaged-pack", "damaged-pack"),
    "pack header": (DEVICE, poke(pack_name, 0), "damaged-pack", "damaged-pack"),
    "index of another": (
        HOST,
        poke(LIBRARY, lambda b: b.table[1] + 16, 1),
        "wrong-kernel",
        "wrong-index",
    ),
    "index of none": (
        HOST,
        poke(LIBRARY, lambda b: b.table[1] + 16, 7),
        "missing-kernel",
        "missing-kernel",
    ),
    "search path": (
        HOST,
        replace_in(".so", b".kpack/demo", b".kpack/dumb"),
        "missing-kernel",
        "altered",
    ),
    "host code": (
        HOST,
        poke(LIBRARY, lambda b: b.sections[".text"][1] + 9),
        "host-code",
        "altered",
    ),
    "relocation": (
        HOST,
        poke(LIBRARY, lambda b: b.sections[".rela.dyn"][1] + 16),
        "host-code",
        "altered",
    ),
    "segment": (
        HOST,
        poke(LIBRARY, lambda b: int.from_bytes(b.content[32:40], "little") + 64),
        "binary",
        "binary",
    ),
    "file changed": (
        HOST,
        lambda files: files.update({"demo/__init__.py": b"#"}),
        "changed-file",
        None,
    ),
    "file added": (HOST, lambda files: files.update({"demo/new.py": b""}), "changed-file", None),
    "file lost": (HOST, lambda files: files.pop("demo/__init__.py"), "missing-file", None),
    "database lost": (
        DEVICE,
        lambda files: files.pop("demo/rocblas/library/a_gfx1100.co"),
        "missing-file",
        None,
    ),
    "owned twice": (
        DEVICE,
        lambda files: files.update({"demo/__init__.py": b""}),
        "ownership",
        "ownership",
    ),
    "extra misdirected": (
        HOST,
        replace_in("METADATA", b'== "device-gfx1100"', b'== "device-gfx90a"'),
        "missing-kernel",
        "extras",
    ),
    "pin dropped": (DEVICE, replace_in("METADATA", b"demo == 1.0", b"demo"), "extras", "extras"),
    "tags": (DEVICE, replace_in("WHEEL", b"linux_x86_64", b"win_amd64"), "tags", "tags"),
    "description": (HOST, replace_in("METADATA", b"for tests", b""), "metadata", None),
}


def kinds(folder, against=None):
    verdict = kpack.verify(folder, against=against)
    assert verdict.ok == (not verdict.findings)
    return {finding.kind for finding in verdict.findings}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_caught_and_named_although_record_is_right(fat, out, name):
    pattern, damage, with_fat, alone = DAMAGE[name]
    kpack.split(fat, out)
    rewrite_wheel(next(out.glob(pattern)), lambda files: None)
    assert kinds(out, fat) == kinds(out) == set()
    rewrite_wheel(next(out.glob(pattern)), damage)
    assert with_fat in kinds(out, fat)
    assert alone is None or alone in kinds(out)


def test_whole_wheels_missing_foreign_or_broken(tmp_path, fat, out, cli):
    kpack.split(fat, out)
    device = next(out.glob(DEVICE))
    kpack.split(wheel_of(tmp_path / "b", "mixed-targets.so"), tmp_path / "other")
    whole = device.read_bytes()
    shutil.copy(tmp_path / "other" / device.name, device)
    assert "other-build" in kinds(out)
    for content, kind in [
        (whole[:-9], "unreadable"),
        (whole + b"tail", "zip"),
        (whole[:8] + b"\x08" + whole[9:], "zip"),
    ]:
        device.write_bytes(content)
        assert kind in kinds(out)
    device.unlink()
    done = cli("verify", out, "--against", fat)
    assert done.status == 1 and "its device wheel demo-device-gfx11 is missing" in done.out
    assert "wrapper 0 on gfx1100 finds no kernel (2 lookups in all)" in done.out
    next(out.glob(HOST)).unlink()
    assert kinds(out, fat) == {"stray-wheel", "missing-wheel"}


def test_a_wrong_record_is_caught(tmp_path):
    assert kinds(
        wheel_of(tmp_path, files={"demo-1.0.dist-info/RECORD": b"demo/__init__.py,,\n"})
    ) == {"record"}


def test_the_wheel_library_checks_hashes_of_other_kinds(tmp_path):
    files = files_of(wheel_of(tmp_path))
    files["demo-1.0.dist-info/RECORD"] = files["demo-1.0.dist-info/RECORD"].replace(
        b"sha256", b"sha512", 1
    )
    assert kinds(wheel_of(tmp_path, files=files)) == {"record"}


def test_a_thinned_wheel_with_a_wrong_kernel(fat, out):
    (thin,) = paths(kpack.thin(fat, out, gpus="gfx1100"))
    assert kinds(out, fat) == set()
    rewrite_wheel(thin, poke(LIBRARY, lambda b: b.sections[".hip_fatbin"][1] + 5000))
    assert "wrong-kernel" in kinds(out, fat) and "altered" in kinds(out)


@pytest.mark.parametrize("name", ["lld.so", "windows/lld.dll"])
def test_a_large_binary_is_shown_to_lief_by_its_headers(tmp_path, out, monkeypatch, name):
    monkeypatch.setattr(second_parser, "_WHOLE_FILE_BYTES", 0)
    assert kpack.split(wheel_of(tmp_path, name), out, verify=True).verified


def test_outputs_that_fail_their_check_are_not_kept(fat, out, monkeypatch):
    compress = split_write.compress_kernel
    monkeypatch.setattr(
        split_write, "compress_kernel", lambda _, size, level: compress([bytes(size)], size, level)
    )
    with pytest.raises(kpack.KpackError, match=r"(?s)failed their check.*wrong kernel"):
        kpack.split(fat, out, verify=True)
    assert not out.exists()


def as_amd_would_write(folder):
    """No kpack.json, and extras named `gfx1100` and `all`."""

    def change(files):
        for name in list(files):
            if name.endswith("kpack.json"):
                del files[name]
            elif name.endswith("METADATA"):
                files[name] = files[name].replace(b'"device-', b'"').replace(b": device-", b": ")

    for wheel in folder.iterdir():
        rewrite_wheel(wheel, change)


def test_wheels_without_a_manifest(tmp_path, fat, out):
    kpack.split(fat, out, by="target")
    as_amd_would_write(out)
    assert kinds(out, fat) == kinds(out) == set()
    assert_same_kernels(fat, kpack.merge(out, tmp_path / "merged"), ["gfx90a", "gfx1100"])
    rewrite_wheel(next(out.glob("*gfx1100*")), edit_toc(lambda toc: toc["toc"].update({"x#9": {}})))
    assert kinds(out) == {"wrong-index"}
    with pytest.raises(kpack.KpackError, match="another build"):
        kpack.merge(out, tmp_path / "merged")


def test_split_and_merge_give_back_all_but_the_binaries_bytes(tmp_path, out):
    fat = make_torch(tmp_path)
    merged = kpack.merge(paths(kpack.split(fat, out, by="target")), tmp_path / "merged")
    before, after = files_of(fat), files_of(*paths(merged))
    assert before.keys() == after.keys()
    changed = [
        name for name in before if before[name] != after[name] and not name.endswith("RECORD")
    ]
    assert len(changed) == 5
    assert_same_kernels(fat, merged, ["gfx90a:xnack+", "gfx1030", "gfx1151"], changed)


def test_merging_some_of_the_device_wheels(tmp_path, out):
    fat = make_torch(tmp_path)
    (host,) = paths(kpack.split(fat, out, by="target"), "host")
    with pytest.raises(kpack.KpackError, match=r"no GPU has all.*\n.*torch-device-gfx11,"):
        kpack.merge([host, *out.glob("*gfx1100*")], tmp_path / "merged")
    needed = [path for key in ("gfx1100", "gfx110x", "gfx11") for path in out.glob(f"*_{key}-*")]
    result = kpack.merge([*needed, host], tmp_path / "merged")
    assert "it serves only gfx1100" in warnings_of(result)
    assert kinds(tmp_path / "merged", fat) == set()


def test_wheels_that_do_not_belong_together_are_refused(tmp_path, fat, out):
    host, _, device, _ = paths(kpack.split(fat, out))
    others = {
        "another build": wheel_of(tmp_path / "a", "mixed-targets.so"),
        "version differs": wheel_of(tmp_path / "b", version="1.1"),
        "tags differ": wheel_of(tmp_path / "c", tag="py3-none-linux_aarch64"),
        "no host wheel here asks": wheel_of(tmp_path / "d", name="other"),
    }
    refused = {"no kernel pack was given": [host], "no host wheel here": [device]}
    for message, other in others.items():
        kpack.split(other, other.parent / "out")
        refused[message] = [host, *other.parent.glob("out/*gfx11*")]
    rewrite_wheel(device, edit_toc(swap_kernels))
    refused["not the file that kpack wrote for this host"] = [host, device]
    for message, wheels in refused.items():
        with pytest.raises(kpack.KpackError, match=message):
            kpack.merge(wheels, tmp_path / "merged")
    assert not (tmp_path / "merged").exists()


def test_merge_and_verify_refuse_two_names_for_one_installed_file(tmp_path, fat, out):
    device = paths(kpack.split(fat, out), "device")[0]
    twin = f"{'-'.join(device.name.split('-')[:2])}.data/platlib/{LIBRARY}"
    rewrite_wheel(device, lambda files: files.update({twin: b"another"}))
    assert "ownership" in kinds(out, fat)
    with pytest.raises(kpack.KpackError, match="has this file too"):
        kpack.merge(out, tmp_path / "merged")


@pytest.mark.parametrize("windows", [False, True])
def test_merged_code_may_need_more_room_than_it_had(tmp_path, out, windows):
    fat = wheel_of(
        tmp_path, library(bundle({"gfx1100": b"code" * 300_000}, (3, 1)), windows=windows)
    )
    assert_same_kernels(
        fat, kpack.merge(paths(kpack.split(fat, tmp_path / "split")), out), ["gfx1100"]
    )
    assert kinds(out, fat) == set()


def test_inspect_counts_and_carries_on_past_unknown_keys(tmp_path, cli):
    files = {
        "demo/b.so": library(bundle(["gfx1172", "gfx11-generic"])),
        "demo/rocblas/library/a_gfx90a.co": b"12",
    }
    fat = wheel_of(
        tmp_path, library(bundle(["gfx90a", "gfx1100"]), bundle(["gfx90a"], (3, 1))), files=files
    )
    found = json.loads(cli("inspect", fat, "--json").out)
    assert (found["state"], found["unknown_keys"], found["databases"]) == (
        "fat",
        ["gfx1172"],
        {"gfx90a": 2},
    )
    assert found["code"] == {
        "gfx90a": 10000,
        "gfx1100": 5000,
        "gfx11-generic": 5000,
        "gfx1172": 5000,
    }
    assert found["libraries"][1]["lacks"] == ["gfx90a"]
    done = cli("inspect", fat)
    assert done.status == 0 and "unknown bundle key 'gfx1172'" in done.err
    bars = {line.split()[0]: line.count("█") for line in done.out.splitlines() if "kB  █" in line}
    assert (bars["gfx90a"], bars["gfx1100"]) == (30, 15)


def test_inspect_takes_every_kind_of_input(tmp_path, fat, out):
    kpack.split(fat, out)
    (thin,) = paths(kpack.thin(fat, tmp_path / "thin", gpus="gfx90a"))
    shutil.unpack_archive(thin, tmp_path / "unpacked", "zip")
    (pack := tmp_path / "a.kpack").write_bytes(pack_of(files_of(*out.glob(DEVICE)), "gfx1100"))
    inputs = [
        BIN / "windows/lld.dll",
        BIN / "libstub.so",
        out,
        pack,
        thin,
        tmp_path / "unpacked",
        tmp_path,
    ]
    states = ["fat", "no device code", "split", "split", "thinned", "thinned", "mixed"]
    assert [kpack.inspect(path).state for path in inputs] == states
    assert kpack.inspect(out).code == kpack.inspect(fat).code
    assert kpack.inspect(BIN / "plain.so").size == len(binary("plain.so"))
    with pytest.raises(kpack.KpackError, match="not a wheel, a binary, a pack or a folder"):
        kpack.inspect(__file__)


def test_a_good_verdict_prints_one_line_and_nothing_else(fat, out):
    kpack.split(fat, out)
    done = subprocess.run([*KPACK, "verify", out, "--against", fat], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "ok: 4 wheels, 6 kernel lookups, the same code as from the fat wheel\n"
