"""Check every line of the host's METADATA, and the other files in its `.dist-info`."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from kpack.formats import manifest, variant
from kpack.formats.manifest import Manifest
from kpack.release.labels import added_label, label_word
from kpack.release.metadata import variant_gpus
from kpack.release.wheel_sets import DEVICE_EXTRA
from kpack.scan.inventory import Inventory
from kpack.validate.wheels.extras import check_split_lines
from kpack.validate.wheels.subject import Subject
from kpack.wheels.metadata import Field, Headers, extra_in, extra_of, shown
from kpack.wheels.reader import Wheel
from kpack.wheels.record import UNHASHED


def check_host_metadata(subject: Subject) -> None:
    host, original, added = subject.wheels.host, subject.original, None
    if subject.is_copy:
        return
    if original:
        subject.add_each("metadata", _dist_info_faults(subject, original))
        subject.add_each("metadata", _lost_lines(original.wheel.metadata, host))
        subject.add_each("metadata", _label_faults(subject, original.wheel))
        added = _added_fields(original.wheel.metadata, host.metadata)
    if found := subject.host_manifest:
        check_split_lines(subject, found, added)
        subject.add_each("metadata", _variant_file_faults(subject, found))
    elif added:
        _check_other_lines(subject, added)


def _dist_info_faults(subject: Subject, original: Inventory[Wheel]) -> Iterator[str]:
    old, new = (_dist_info_files(wheel) for wheel in (original, subject.host))
    exempt = {"RECORD", "METADATA", manifest.FILE_NAME}
    exempt |= {name.removeprefix(subject.host.wheel.dist_info) for name in subject.additions}
    if subject.extras.has_added_variant:
        exempt.add(variant.FILE_NAME)
    if original.wheel.dist_info != subject.host.wheel.dist_info:
        yield f"its {original.wheel.dist_info} has another name"
    for file in old.keys() - exempt - set(UNHASHED):
        if new.get(file) != old[file]:
            yield f"{original.wheel.dist_info}{file} is missing or has changed"
    # A signature of the old RECORD cannot be right for the new one.
    for file in sorted(new.keys() - exempt - (old.keys() - set(UNHASHED))):
        yield f"the fat wheel has no {subject.host.wheel.dist_info}{file}"
    for file in sorted(new.keys() & exempt):
        if subject.host.wheel.dist_info_members[file].is_link:
            yield f"its {file} is a symbolic link"


def _dist_info_files(inventory: Inventory[Wheel]) -> dict[str, object]:
    members = inventory.wheel.dist_info_members
    return {file: inventory.identity_of(member.name) for file, member in members.items()}


def _lost_lines(old: Headers, host: Wheel) -> Iterator[str]:
    new = host.metadata
    kept = Counter(new.fields())
    lost = [field for field in Counter(old.fields()) - kept if field[0] != "metadata-version"]
    yield from (f"METADATA has lost {shown(field)}" for field in lost)
    # Another splitter may write the lines afresh. kpack only appends to them.
    if host.manifest:
        allowed = [form.adding([]).lines for form in (old, old.allowing_extras())]
        if not lost and new.adding([]).lines[: len(old.lines)] not in allowed:
            yield "the fat wheel's lines in METADATA have changed"
        if old.body != new.body:
            yield "the description has changed"
    else:
        versions = [form.all("Metadata-Version") for form in (old, old.allowing_extras())]
        if new.all("Metadata-Version") not in versions:
            yield "its Metadata-Version has changed"
        if old.body.splitlines() != new.body.splitlines():
            yield "the description has changed"


def _added_fields(old: Headers, new: Headers) -> list[Field]:
    added = Counter(new.fields()) - Counter(old.fields())
    if len(new.all("Metadata-Version")) == len(old.all("Metadata-Version")):
        return [field for field in added.elements() if field[0] != "metadata-version"]
    return list(added.elements())


def _label_faults(subject: Subject, original: Wheel) -> Iterator[str]:
    """Check that a label from `thin --local-version` names the GPUs. Users pick wheels by it."""
    before = Headers.parse(original.read_dist_info("METADATA")).first("Version")
    label = added_label(before, subject.wheels.host.version)
    if subject.manifest is None or not label:
        return
    registry, gpus = subject.registry, set(subject.manifest.gpus)
    named: dict[str, set[str]] = {}
    for node in registry.nodes.values():
        for name in (node.key, *node.aliases):
            named[label_word(name)] = gpus.intersection(registry.members(node.key))
    parts = [named.get(part, set()) for part in label.split(".")]
    if not all(parts) or set[str]().union(*parts) != gpus:
        yield f"its version's label {label} does not name its GPUs"


def _check_other_lines(subject: Subject, added: Sequence[Field]) -> None:
    """Check the new lines in a wheel that was thinned, merged, or split by another tool."""
    was_thinned = bool(subject.manifest and subject.manifest.sha256)
    # `merge` keeps a device extra only while it requires something.
    required_by = {extra_of(value) for name, value in added if name == "requires-dist"}
    in_use = required_by.intersection(subject.wheels.host.metadata.extras)
    for field in added:
        extra = extra_in(field) or ""
        if subject.split:
            subject.report.skip("the METADATA lines that another splitter added")
        elif DEVICE_EXTRA.fullmatch(extra) and extra in in_use and not was_thinned:
            subject.report.skip("what a merged wheel's extras took over from device wheels")
        else:
            subject.add("metadata", f"METADATA has gained {shown(field)}")


def _variant_file_faults(subject: Subject, found: Manifest) -> Iterator[str]:
    host = subject.wheels.host
    if not subject.extras.has_added_variant:
        is_publishers = subject.original is None or subject.original.wheel.name.variant
        if host.name.variant and not is_publishers:
            yield "it is named as a variant wheel, but has no marker for a device wheel"
        return
    gpus = variant_gpus(host.metadata.extras, subject.registry)
    if not found.conventions.describes_release:
        gpus = {subject.registry.nodes[gpu].packaged_as for gpu in found.gpus}
    try:
        described = json.loads(host.read_dist_info(variant.FILE_NAME))
    except (ValueError, RecursionError):
        described = None
    if found.conventions.names_providers and isinstance(described, dict):
        described.pop("providers", None)
    if described != variant.variant_description(host.name.variant, gpus):
        yield f"its {variant.FILE_NAME} does not describe its label and its GPUs"
