"""`--local-version`: name a thinned wheel's GPUs in its version, as in `2.9+gfx11`."""

import re
from collections.abc import Iterable
from dataclasses import replace

from kpack.gpus.registry import Registry
from kpack.wheels.reader import Wheel


def local_label(keys: Iterable[str], registry: Registry) -> str:
    """Join `keys` into a label. A key with `_` uses its alias: versions turn `_` into a dot."""
    parts = []
    for key in registry.ordered(set(keys)):
        plain = [name for name in (key, *registry.nodes[key].aliases) if name.isalnum()]
        parts.append(plain[0] if plain else label_word(key))
    return ".".join(parts)


def label_word(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def labelled(version: str, label: str) -> str:
    """Add `label` to `version`, after any label that it already has."""
    if version.endswith((f"+{label}", f".{label}")):
        return version
    return f"{version}{'.' if '+' in version else '+'}{label}"


def with_label(wheel: Wheel, label: str) -> Wheel:
    """Return `wheel` with `label` in its file name, its folder names and its `METADATA`."""
    name = replace(wheel.name, version=labelled(wheel.name.version, label))
    dist_info, members = f"{name.stem}.dist-info/", {}
    for member in wheel.members.values():
        path = wheel.moved_to(name, dist_info, member.name)
        members[path] = member._replace(name=path)
    old, new = wheel.version.encode(), labelled(wheel.version, label).encode()
    lines = tuple(
        line.replace(old, new, 1) if line.lower().startswith(b"version:") else line
        for line in wheel.metadata.lines
    )
    metadata = replace(wheel.metadata, lines=lines)
    return replace(wheel, name=name, members=members, dist_info=dist_info, metadata=metadata)


def added_label(old: str, new: str) -> str:
    """Find the label by which the version `new` differs from `old`. Empty if there is none."""
    start = old + ("." if "+" in old else "+")
    return new.removeprefix(start) if new.startswith(start) else ""
