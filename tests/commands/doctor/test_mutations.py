"""Damage a good environment at a random place. `doctor` must object, or the change is excused.

What excuses a change is worked out here, without kpack. `make fuzz` runs many more rounds,
through KPACK_FUZZ_ROUNDS.
"""

import json
import os
import random
from collections import Counter
from functools import cache
from importlib import import_module

import pytest

from fixtures.wheels import DATABASES, binary, make_wheel
from kpack.gpus.registry_file import load_registry
from tests.commands.doctor.installs import FORMS, examine, mend_record, unpack, wheels_for

ROUNDS = int(os.environ.get("KPACK_FUZZ_ROUNDS", "150"))
GPU = "gfx90a"
NOT_CHECKED = "changes that RECORD was rewritten to match, unless kpack.json lists the file"

LIBRARIES = {"demo/lib/libone.so.1": "compressed.so"}
DATA = {f"demo/{path}": gpus for path, gpus in DATABASES.items()}
NEEDED = {
    *LIBRARIES,
    *(name for name, gpus in DATA.items() if gpus and GPU in gpus),
    *(name for name, gpus in DATA.items() if gpus is None and "/library/" in name),
}


def is_needed(name):
    """Whether the runtime or a library opens this file on the GPU. None opens metadata."""
    return name in NEEDED or name.endswith((f"_{GPU}.kpack", "_gfx9.kpack", "_demo.so.1"))


def changed_bytes(content, rng):
    # Damage to a header is what makes a library stop looking like one.
    size = len(content)
    start, end = rng.choice([(0, size), (0, size), (0, 64), (size - 2500, size)])
    at = rng.randrange(max(start, 0), min(end, size))
    match rng.randrange(5):
        case 0:
            return content[:at]
        case 1:
            return content + bytes([rng.randrange(256)])
        case _:
            return content[:at] + bytes([content[at] ^ rng.randrange(1, 256)]) + content[at + 1 :]


def changed_lines(content, rng):
    lines = content.splitlines(keepends=True)
    at = rng.randrange(len(lines))
    line = lines[at]
    lines[at] = rng.choice(
        [b"", line * 2, b'"' + line, rng.choice(lines), changed_bytes(line, rng)]
    )
    return b"".join(lines)


def damage(site, name, originals, rng):
    path = site / name
    match rng.randrange(10):
        case 0:
            path.unlink()
        case 1:
            path.unlink()
            path.symlink_to(rng.choice(["nowhere", path.name]))
        case 2:
            path.write_bytes(rng.choice(list(originals.values())))
        case 3 | 4 | 5 | 6 if ".dist-info/" in name:
            path.write_bytes(changed_lines(originals[name], rng))
        case _:
            path.write_bytes(changed_bytes(originals[name], rng))


def restore(site, names, originals):
    for name in names:
        (site / name).unlink(missing_ok=True)
        (site / name).write_bytes(originals[name])


@pytest.fixture(autouse=True)
def _one_registry(monkeypatch):
    """Loading and searching the registry would take most of a round."""
    registry = load_registry()
    monkeypatch.setattr(registry, "members", cache(registry.members))
    monkeypatch.setattr(import_module("kpack.commands.doctor"), "load_registry", lambda _: registry)


@pytest.mark.parametrize("form", FORMS)
def test_no_false_ok(tmp_path, out, form):
    files = {name: binary(fixture) for name, fixture in LIBRARIES.items()}
    files |= {name: name.encode() * 9 for name in ("demo/__init__.py", *DATA)}
    site = unpack(tmp_path / "env", *wheels_for(make_wheel(tmp_path, files), form, GPU, out))
    on_disk = sorted(path for path in site.rglob("*") if path.is_file())
    originals = {path.relative_to(site).as_posix(): path.read_bytes() for path in on_disk}
    records = [name for name in originals if name.endswith("/RECORD")]
    in_manifest = set()
    for path in site.glob("*/kpack.json"):
        in_manifest.update(json.loads(path.read_bytes())["sha256"])
    places = [
        list(originals),
        list(filter(is_needed, originals)),
        [name for name in originals if name in LIBRARIES or name.endswith(".kpack")],
        [name for name in originals if ".dist-info/" in name],
    ]

    outcomes = Counter()
    for seed in range(-(-ROUNDS // len(FORMS))):
        rng = random.Random(f"{form} {seed}")
        name = rng.choice(rng.choice(places))
        damage(site, name, originals, rng)
        is_mended = name not in records and rng.random() < 0.4
        if is_mended:
            mend_record(site, name)
        is_same = os.path.isfile(site / name) and (site / name).read_bytes() == originals[name]
        verdict = examine(site, GPU, jobs=1)
        if not verdict.ok:
            # An objection to a file that the GPU never opens would be a false alarm.
            assert is_needed(name) or ".dist-info/" in name, (seed, name, verdict.findings)
            outcomes["objected"] += 1
        elif is_same or not is_needed(name):
            outcomes["harmless"] += 1
        else:
            assert is_mended and name not in in_manifest, f"a false ok: seed {seed}, {name}"
            assert NOT_CHECKED in verdict.unchecked, (seed, name)
            outcomes["beyond any record"] += 1
        restore(site, [name, *records], originals)
    print(form, dict(outcomes))
    assert examine(site, GPU).ok and outcomes["objected"] and outcomes["harmless"]
