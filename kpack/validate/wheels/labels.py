"""Account for the label that `thin --local-version` adds to a version, as in `2.9+gfx11`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kpack.validate.wheels.subject import Subject
from kpack.wheels.metadata import Headers
from kpack.wheels.names import under_distribution
from kpack.wheels.reader import Wheel


def unlabelled_original(host: Wheel, originals: Sequence[Wheel]) -> Wheel | None:
    """The fat wheel that differs from the thinned `host` only by a label."""
    if host.manifest is None or host.manifest.role != "thinned":
        return None
    fitting = []
    for fat in originals:
        is_alike = replace(fat.name, version=host.name.version) == host.name
        if is_alike and _added_label(fat.name.version, host.name.version):
            fitting.append(fat)
    return max(fitting, key=lambda fat: len(fat.name.version), default=None)


def _added_label(old: str, new: str) -> str:
    start = old + ("." if "+" in old else "+")
    return new.removeprefix(start) if new.startswith(start) else ""


def with_label_of(host: Wheel, fat: Wheel) -> Wheel:
    """`fat`, with the folder names and the Version line that the label of `host` must give it."""
    dist_info, members = f"{host.name.stem}.dist-info/", {}
    for name, member in fat.members.items():
        path = under_distribution(name, host.name)
        if name.startswith(fat.dist_info):
            path = dist_info + name.removeprefix(fat.dist_info)
        members[path] = member._replace(name=path)
    old = fat.version.encode()
    new = old + host.name.version.removeprefix(fat.name.version).encode()
    lines = [
        line.replace(old, new, 1) if name == "version" else line
        for line, (name, _) in zip(fat.metadata.lines, fat.metadata.fields(), strict=True)
    ]
    metadata = replace(fat.metadata, lines=tuple(lines))
    return replace(fat, name=host.name, members=members, dist_info=dist_info, metadata=metadata)


def label_faults(subject: Subject) -> Iterator[str]:
    """A label that was added must name the wheel's GPUs, or users would pick the wrong wheel."""
    if subject.original is None or subject.manifest is None:
        return
    before = Headers.parse(subject.original.wheel.read_dist_info("METADATA")).first("Version")
    if not (label := _added_label(before, subject.wheels.host.version)):
        return
    registry, gpus = subject.registry, set(subject.manifest.gpus)
    named: dict[str, set[str]] = {}
    for node in registry.nodes.values():
        for name in (node.key, *node.aliases):
            named[re.sub(r"[\W_]", "", name)] = gpus.intersection(registry.members(node.key))
    parts = [named.get(part, set()) for part in label.split(".")]
    if not all(parts) or set[str]().union(*parts) != gpus:
        yield f"its version's label {label} does not name its GPUs"
