"""`verify` catches each kind of damage."""

import shutil
import subprocess

import pytest

import kpack
from kpack.binary import second_parser
from kpack.loaders.native import splitter
from tests.bundles import files_of
from tests.damage import (
    DEVICE,
    HOST,
    as_amd_would_write,
    edit_code,
    edit_kernel,
    edit_toc,
    kinds,
    pack_name,
    poke,
    replace_in,
    swap_kernels,
)
from tests.support import (
    KPACK,
    LIBRARY,
    assert_same_kernels,
    paths,
    rewrite_wheel,
    wheel_of,
    with_amds_loader,
)

DATABASE = "demo/share/miopen/db/gfx110060.db.txt"


@pytest.fixture
def fat(tmp_path):
    return wheel_of(tmp_path, files={DATABASE: b"database"})


# The wheel, the damage, and the finding with and without the fat wheel.
DAMAGE = {
    "kernels swapped": (DEVICE, swap_kernels, "wrong-kernel", "altered"),
    "kernel cut short": (DEVICE, edit_kernel(lambda code: code[:-1]), "wrong-kernel", "altered"),
    "kernel grown": (DEVICE, edit_kernel(lambda code: code + b"\0"), "wrong-kernel", "altered"),
    "kernel's last byte": (
        DEVICE,
        edit_kernel(lambda code: code[:-1] + bytes([code[-1] ^ 1])),
        "wrong-kernel",
        "altered",
    ),
    "key dropped": (
        DEVICE,
        edit_code(lambda offers: offers[-1].clear()),
        "missing-kernel",
        "altered",
    ),
    "every key dropped": (
        DEVICE,
        edit_code(lambda offers: [offer.clear() for offer in offers]),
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
        replace_in(LIBRARY, b"demo_", b"dumb_"),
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
        lambda files: files.pop(DATABASE),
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


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_caught_and_named_although_record_is_right(fat, out, name, each_loader):
    pattern, damage, with_fat, alone = DAMAGE[name]
    kpack.split(fat, out, databases="miopen")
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
        (whole[:8] + bytes([whole[8] ^ 8]) + whole[9:], "unreadable"),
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


def test_a_large_dll_is_shown_to_lief_by_its_headers(tmp_path, out, monkeypatch):
    monkeypatch.setattr(second_parser, "_WHOLE_FILE_BYTES", 0)
    assert kpack.split(wheel_of(tmp_path, "windows/lld.dll"), out, verify=True).verified


def test_outputs_that_fail_their_check_are_not_kept(fat, out, monkeypatch):
    write = splitter.write_bundle_pack
    monkeypatch.setattr(splitter, "write_bundle_pack", lambda bundles: write(bundles[::-1]))
    with pytest.raises(kpack.KpackError, match=r"(?s)failed their check.*wrong kernel"):
        kpack.split(fat, out, verify=True)
    assert not out.exists()


@with_amds_loader
def test_wheels_without_a_manifest(tmp_path, fat, out):
    kpack.split(fat, out, by="target", default="none", prefix="demo-device")
    as_amd_would_write(out)
    assert kinds(out, fat) == kinds(out) == set()
    assert_same_kernels(fat, kpack.merge(out, tmp_path / "merged"), ["gfx90a", "gfx1100"])
    rewrite_wheel(next(out.glob("*gfx1100*")), edit_toc(lambda toc: toc["toc"].update({"x#9": {}})))
    assert kinds(out) == {"wrong-index"}
    with pytest.raises(kpack.KpackError, match="another build"):
        kpack.merge(out, tmp_path / "merged")


def test_a_good_verdict_prints_one_line_and_nothing_else(tmp_path, out):
    kpack.split(fat := wheel_of(tmp_path), out)
    done = subprocess.run([*KPACK, "verify", out, "--against", fat], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == (
        "ok: 9 wheels, 6 kernel lookups, and every file and metadata line against the fat wheel."
        " Not checked: whether the kernels run\n"
    )


def test_against_takes_what_a_shells_pattern_gives(tmp_path, out, cli):
    first, second = (wheel_of(tmp_path, path=f"{n}/lib.so", name=n) for n in ("demo", "other"))
    kpack.split([first, second], out)
    for words in (
        [out, "--against", first, second],
        ["--against", first, "--against", second, out],
        ["--against", first, out, "--against", second],
    ):
        ran = cli("verify", *words)
        assert ran.status == 0 and "against the fat wheel" in ran.out
    assert cli("verify", out, "--against", first).status == 1
    assert cli("verify", "--against", first).status == 2
