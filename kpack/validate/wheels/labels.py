"""Check the label that `thin --local-version` adds to a version, as in `2.9+gfx11`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kpack.release.labels import added_label, label_word
from kpack.validate.wheels.subject import Subject
from kpack.wheels.metadata import Headers
from kpack.wheels.reader import Wheel


def unlabelled_original(host: Wheel, originals: Sequence[Wheel]) -> Wheel | None:
    """Find the fat wheel whose name differs from the thinned `host`'s only by a label."""
    if host.manifest is None or host.manifest.role != "thinned":
        return None
    fitting = []
    for fat in originals:
        is_alike = replace(fat.name, version=host.name.version) == host.name
        if is_alike and added_label(fat.name.version, host.name.version):
            fitting.append(fat)
    return max(fitting, key=lambda fat: len(fat.name.version), default=None)


def label_faults(subject: Subject) -> Iterator[str]:
    """Yield a fault unless an added label names the wheel's GPUs. Users pick wheels by it."""
    if subject.original is None or subject.manifest is None:
        return
    before = Headers.parse(subject.original.wheel.read_dist_info("METADATA")).first("Version")
    if not (label := added_label(before, subject.wheels.host.version)):
        return
    registry, gpus = subject.registry, set(subject.manifest.gpus)
    named: dict[str, set[str]] = {}
    for node in registry.nodes.values():
        for name in (node.key, *node.aliases):
            named[label_word(name)] = gpus.intersection(registry.members(node.key))
    parts = [named.get(part, set()) for part in label.split(".")]
    if not all(parts) or set[str]().union(*parts) != gpus:
        yield f"its version's label {label} does not name its GPUs"
