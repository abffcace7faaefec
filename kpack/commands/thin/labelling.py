"""`--local-version`: name a thinned wheel's GPUs in its version, as in `2.9+gfx11`."""

import re
from collections.abc import Iterable
from dataclasses import replace

from kpack.gpus.registry import Registry
from kpack.output.writer import Item, renamed
from kpack.wheels.names import WheelName, under_distribution
from kpack.wheels.reader import Wheel


def local_label(keys: Iterable[str], registry: Registry) -> str:
    """Join `keys` into a label. One with `_` goes by its alias: a version would show a dot."""
    parts = []
    for key in registry.ordered(set(keys)):
        plain = [name for name in (key, *registry.nodes[key].aliases) if name.isalnum()]
        parts.append(plain[0] if plain else re.sub(r"[\W_]", "", key))
    return ".".join(parts)


def labelled(version: str, label: str) -> str:
    """Add `label` to `version`, behind any label that it has."""
    if version.endswith((f"+{label}", f".{label}")):
        return version
    return f"{version}{'.' if '+' in version else '+'}{label}"


def relabel(wheel: Wheel, items: Iterable[Item], label: str) -> tuple[WheelName, list[Item], bytes]:
    """Give the wheel's name, files and `METADATA` as they are with `label` in the version."""
    name = replace(wheel.name, version=labelled(wheel.name.version, label))
    moved = []
    for item in items:
        path = under_distribution(item.member.name, name)
        if path.startswith(wheel.dist_info):
            path = f"{name.stem}.dist-info/{path.removeprefix(wheel.dist_info)}"
        moved.append(renamed(item, path))
    old, new = wheel.version.encode(), labelled(wheel.version, label).encode()
    lines = tuple(
        line.replace(old, new, 1) if line.lower().startswith(b"version:") else line
        for line in wheel.metadata.lines
    )
    return name, moved, replace(wheel.metadata, lines=lines).encode()
