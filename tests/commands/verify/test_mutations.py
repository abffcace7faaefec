"""Damage a good release at a random place. `verify --against` must object, unless the change is
harmless by a rule in this file. `make fuzz` runs many more rounds, through KPACK_FUZZ_ROUNDS."""

import email
import hashlib
import io
import json
import os
import random
import re
import struct
import zipfile
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import kpack
from fixtures.wheels import binary, record
from tests.bundles import Binary, files_of, kernels, pack_contents
from tests.releases import LINUX_311, LINUX_312, WINDOWS
from tests.support import LIBRARY, paths, wheel_of

ROUNDS = int(os.environ.get("KPACK_FUZZ_ROUNDS", "300"))
FILES = {
    "demo/share/miopen/db/gfx110060.db.txt": b"a database",
    "demo/tool.py": b"print()\n",
    "demo-1.0.dist-info/licenses/LICENSE": b"terms",
}
NEW_LINES = [
    b"Requires-Dist: evil\n",
    b'Requires-Dist: evil; extra == "device-gfx1100"\n',
    b"Provides-Extra: device-gfx942\n",
    b"Requires-Python: <3\n",
    b"\n",
]


def split_one(folder, out):
    fat = wheel_of(folder, "second-pointer.so", files=FILES, headers="License: MIT\n")
    kpack.split(fat, out, default="gfx1100", device_requires="sdk-@GFXARCH@", gpus="gfx90a,gfx1100")
    return [fat]


def split_release(folder, out):
    contents = {LINUX_311: "generic.so", LINUX_312: "xnack.so", WINDOWS: "windows/compressed.dll"}
    fat = [wheel_of(folder, content, tag=tag) for tag, content in contents.items()]
    kpack.split(fat, out, share=True, max_size="1MB")
    return fat


def thinned(folder, out):
    fat = wheel_of(folder, files={**FILES, "demo/a.dll": binary("windows/lld.dll")})
    kpack.thin(fat, out, gpus="gfx1100")
    return [fat]


def merged(folder, out):
    fat = wheel_of(folder, "lld.so", files=FILES)
    kpack.merge(paths(kpack.split(fat, folder / "split")), out)
    return [fat]


def archive(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as writer:
        for name, stored in files.items():
            writer.writestr(name, stored)
    return content.getvalue()


def changed_byte(content, rng, regions=()):
    start, size = rng.choice([(0, len(content)), *regions])
    at = start + rng.randrange(size)
    new = rng.choice([content[at] ^ 1 << rng.randrange(8), rng.randrange(256), 0])
    return content[:at] + bytes([new]) + content[at + 1 :]


def changed_line(content, rng):
    lines = content.splitlines(keepends=True)
    at = rng.randrange(len(lines))
    lines[at : at + 1] = rng.choice([[], [lines[at]] * 2, [rng.choice(NEW_LINES), lines[at]]])
    return b"".join(lines)


def change_a_member(files, rng):
    names = [name for name in files if files[name]]
    name = rng.choice(
        names + [name for name in names if name.endswith((".so", ".dll", ".kpack"))] * 2
    )
    content = files[name]
    match rng.choice(["byte"] * 6 + ["line"] * 3 + ["drop", "add", "rename", "cut", "grow"]):
        case "line" if ".dist-info/" in name:
            files[name] = changed_line(content, rng)
        case "byte" | "line":
            ends = min(len(content), 2000)
            files[name] = changed_byte(content, rng, [(0, ends), (len(content) - ends, ends)])
        case "drop":
            del files[name]
        case "add":
            files[rng.choice([name + ".kpack", "new.pth", name + "2"])] = content
        case "rename":
            files[name.replace("gfx", "gfx1") if "gfx" in name else name + "~"] = files.pop(name)
        case "cut":
            files[name] = content[: -rng.choice([1, 4, 64])]
        case "grow":
            files[name] = content + rng.choice([b"\0", b"x"])


def mend_record(files):
    for own in [name for name in files if name.endswith("-info/RECORD")]:
        del files[own]
        files[own] = record(files, own)


def mend_manifests(wheels):
    for files in wheels.values():
        for name in [name for name in files if name.endswith("kpack.json")]:
            for other in (*wheels.values(), files):
                for member in (one for one in other if not one.endswith("kpack.json")):
                    if other is files or member.endswith(".kpack"):
                        digest = hashlib.sha256(other[member]).hexdigest().encode()
                        listed = rb'("' + re.escape(member.encode()) + rb'": ")\w{64}'
                        files[name] = re.sub(listed, rb"\g<1>" + digest, files[name])


def damage(good, rng):
    """The bytes of each wheel that changes."""
    target = rng.choice(sorted(good.archives))
    if rng.random() < 0.15:
        content = good.archives[target]
        return {target: changed_byte(content, rng, [(len(content) - 400, 400), (0, 60)])}
    wheels = {path: dict(files) for path, files in good.files.items()}
    change_a_member(wheels[target], rng)
    if rng.random() < 0.8:
        mend_manifests(wheels)
        for path, files in wheels.items():
            if files != good.files[path]:
                mend_record(files)
    return {path: archive(files) for path, files in wheels.items() if files != good.files[path]}


def meaning_of_metadata(content):
    """What an installer takes from it. The order of lines and repeated ones do not count."""
    message = email.message_from_bytes(content)
    fields = set()
    for name, value in message.items():
        name, value = name.lower(), " ".join(str(value).split())
        if name == "requires-dist":
            value = Requirement(value.lower())
        fields.add(
            (name, re.sub("[-_.]+", "-", value.lower()) if name == "provides-extra" else value)
        )
    return fields, message.get_payload().splitlines()


def meaning_of_manifest(content):
    """The other hosts' tags only say whom `verify` should expect, and no list's order counts."""
    found = json.loads(content)
    found.pop("release_tags", None)
    found.pop("fat_wheel", None)  # where it came from, which no copy of it can confirm
    found["sha256"] = sorted(found["sha256"])  # the files' own meaning is compared
    return {name: set(value) if isinstance(value, list) else value for name, value in found.items()}


def meaning_of_binary(content, files, name):
    """Its bytes outside the marker, and the code that each GPU gets through it."""
    sections = Binary(content).sections
    _, offset, size = sections.get(".rocm_kpack_ref") or sections.get(".kpackrf") or (0, 0, 0)
    devices = ("gfx90a:xnack+", "gfx90a:xnack-", "gfx1100", "gfx1151", "gfx1201")
    return (
        content[:offset],
        content[offset + size :],
        [kernels(files, name, one) for one in devices],
    )


def meaning(name, files):
    content = files[name]
    if name.endswith(("/METADATA", "/WHEEL")):
        return meaning_of_metadata(content)
    if name.endswith("/RECORD"):
        # A wrong hash is left to `installed`.
        return {line.partition(",")[0] for line in content.decode().splitlines() if line}
    if name.endswith("kpack.json"):
        return meaning_of_manifest(content)
    if name.endswith(".kpack"):
        # zstd can spell the same bytes in several ways, and its checksum vouches for them.
        return pack_contents(content)
    return meaning_of_binary(content, files, name) if name == LIBRARY else content


def installed(content):
    """Each member, as `zipfile` reads it, with the bits of its mode that installers keep."""
    with zipfile.ZipFile(io.BytesIO(content)) as reader:
        files = {info.filename: reader.read(info) for info in reader.infolist()}
        modes = []
        for info in reader.infolist():
            # Nothing runs a metadata file, so its permissions do not count.
            ignored = 0o777 if ".dist-info/" in info.filename else 0
            modes.append(info.external_attr >> 16 & ~ignored)
    (own,) = (name for name in files if name.endswith("-info/RECORD"))
    right = record({n: c for n, c in files.items() if n != own}, own).splitlines()
    assert set(right[:-1]) <= set(files[own].splitlines())
    return files, [(mode & 0o170000 == 0o120000, bool(mode & 0o111)) for mode in modes]


def strictly_read_fields(content):
    """The fields of the ZIP headers that uv or PyPI compare: all but times, makers and modes."""
    fields = [content[-22:]]
    with zipfile.ZipFile(io.BytesIO(content)) as reader:
        for info in reader.infolist():
            local = struct.unpack_from("<4s2xHH4xIIIHH", content, info.header_offset)
            fields.append(
                (local[0], local[1] & ~0x806, *local[2:], info.flag_bits & ~0x806, info.volume)
            )
    return fields


def assert_harmless(good, damaged):
    for path, content in damaged.items():
        (old, old_modes), (new, new_modes) = installed(good.archives[path]), installed(content)
        assert (old.keys(), sorted(old_modes)) == (new.keys(), sorted(new_modes))
        if old == new and len(content) == len(good.archives[path]):
            assert strictly_read_fields(content) == strictly_read_fields(good.archives[path])
        others = {}
        for other, files in good.files.items():
            if "device" in other.name and ("win" in other.name) == ("win" in path.name):
                others |= files
        for name in (name for name in old if old[name] != new[name]):
            assert meaning(name, others | old) == meaning(name, others | new), name


@pytest.mark.parametrize("make", [split_one, split_release, thinned, merged])
def test_no_false_ok(tmp_path, out, make):
    fat = make(tmp_path, out)
    archives = {path: path.read_bytes() for path in out.iterdir()}
    good = SimpleNamespace(archives=archives, files={path: files_of(path) for path in archives})
    rewritten = {path: archive(files) for path, files in good.files.items()}
    for path, content in rewritten.items():
        path.write_bytes(content)
    assert kpack.verify(out, against=fat).findings == ()
    objections = 0
    for seed in range(ROUNDS // 4):
        damaged = damage(good, random.Random(seed))
        for path, content in (archives | damaged).items():
            path.write_bytes(content)
        try:
            if not kpack.verify(out, against=fat, jobs=1).ok:
                objections += 1
            else:
                assert_harmless(good, damaged)
        except kpack.UnknownKeyError:
            objections += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert objections > ROUNDS // 8
