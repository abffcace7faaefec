"""Check a host's extras: what they install, and each line that `split` wrote for them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kpack.formats import variant
from kpack.formats.manifest import Manifest
from kpack.release.host_groups import HostGroup
from kpack.release.metadata import (
    SplitMetadata,
    default_keys,
    extra_name,
    extra_names,
    filled_in,
    host_fields,
    only_for,
    variant_fields,
)
from kpack.release.switch_plan import plan_switch
from kpack.release.wheel_sets import DEVICE_EXTRA, pinned_projects
from kpack.scan.builds import CombinedWheel
from kpack.validate.wheels.device_wheels import expected_metadata
from kpack.validate.wheels.subject import Subject
from kpack.wheels.metadata import (
    Field,
    extra_in,
    extra_of,
    normalized,
    parse_requirement,
    shown,
    without_marker,
)

# The environment markers that the pin of a device wheel may have.
_MARKER = re.compile(
    r'(?:[() ]|and|or|(?:extra|sys_platform|platform_machine|python_version) [<>=]= "[\w.-]+")*'
)
_VARIANT_MARKER = re.compile(rf'"[^"]+" in {variant.PROPERTIES}$')


def check_extras(subject: Subject) -> None:
    """Check that any splitter's extras install the device wheels, and those require the host."""
    if not subject.host_manifest and not subject.split:
        return  # a fat wheel's own extras are not checked
    wheels, extras = subject.wheels, subject.extras
    present = {device.name.project for device in wheels.devices}
    for project in sorted(extras.projects - present):
        subject.add("missing-wheel", f"its device wheel {project} is missing")
    for project in sorted(present - extras.needed_by("all")):
        subject.add("extras", f"the extra device-all does not bring {project}")
    for gpu in extras.gpus(subject.registry):
        if extras.extra_for(gpu) is None:
            subject.add("extras", f"it has no extra device-{gpu}")
    manifests = [device.manifest for device in wheels.devices if device.manifest]
    followed = {project for manifest in manifests for project in manifest.follows}
    for device in wheels.devices:
        pinned = pinned_projects(device.metadata, wheels.host.version)
        if wheels.host.name.project not in pinned and device.name.project not in followed:
            subject.report.add("extras", device.path.name, "it does not require its host's version")
        if device.manifest is None:
            continue
        for gpu in device.manifest.gpus:
            if device.name.project not in extras.needed_by(gpu):
                subject.add("extras", f"device-{gpu} does not bring {device.name.project}")
    # The manifest must record what only some builds required. METADATA is compared with that.
    fat, found = subject.original and subject.original.wheel, subject.host_manifest
    if isinstance(fat, CombinedWheel) and found:
        for gpu, text in sorted(fat.requirements):
            if gpu in found.gpus and only_for(gpu, text) not in found.device_requires:
                subject.add("extras", f"{gpu} no longer requires {text}")


def check_split_lines(subject: Subject, found: Manifest, added: Sequence[Field] | None) -> None:
    """Compare the host's lines with those that `split` would give it as the only host.

    `added` is None without the fat wheel. Then only missing lines can be detected.
    """
    extras, metadata = subject.extras, expected_metadata(subject, found.gpus)
    if metadata is None:
        return  # a device wheel is missing, which is reported elsewhere
    if added is not None:
        declared = [canonicalize_name(value) for name, value in added if name == "provides-extra"]
        if sorted(declared) != sorted(found.extras):
            subject.add("extras", "its new extras are not those in its manifest")
    # With several hosts, lines get environment markers, and some are only for the other hosts. And
    # manifest format 1 did not record `--device-requires`.
    is_exact = "device_requires" in found.stored_fields and found.speaks_for_release
    compared = normalized if is_exact else _without_platform
    expected = Counter(map(compared, _expected_fields(subject, found, metadata, is_exact)))
    present = [field for field in extras.metadata.fields() if _applies(field, subject)]
    for field in expected - Counter(map(compared, present)):
        subject.add("extras", f"METADATA lacks {shown(field)}")
    if not all(map(extras.extra_for, default_keys(found.default))):
        subject.add("extras", f"it has no extra for its default, {found.default}")
    if not is_exact:
        if added is not None:
            subject.add_each("extras", _faults_beside_others(subject, found, added))
        return
    for field in Counter(map(normalized, added or ())) - expected:
        kind = "extras" if DEVICE_EXTRA.fullmatch(extra_in(field) or "") else "metadata"
        subject.add(kind, f"METADATA has gained {shown(field)}")
    if found.other_wheels:
        subject.add("manifest", "it names the wheels of other hosts, but there are none")


def _expected_fields(
    subject: Subject, found: Manifest, metadata: SplitMetadata, is_exact: bool
) -> list[Field]:
    host, extras, own_extras = subject.wheels.host, subject.extras, metadata.extras()
    narrowing: Mapping[str, str] = {}
    if extras.switch and extras.switch.empty:
        narrowing = dict.fromkeys(own_extras, f"{extras.switch.project}=={extras.switch.empty}")
    elif extras.switch and is_exact:
        alone = [HostGroup(frozenset(), [metadata])]
        narrowing = plan_switch(extras.switch, alone, found.default).narrowing
    # The registry may have learned more spellings since the split.
    required = {None, *map(extra_name, own_extras), *found.extras}
    required.update(host.metadata.extras if found.conventions.describes_release else ())
    written = host_fields(own_extras, extras.switch, narrowing, subject.registry)
    fields = [field for field in map(normalized, written) if extra_in(field) in required]
    if host.name.variant and extras.has_added_variant:
        fields += variant_fields(own_extras, subject.registry)
    if found.conventions.default_by == "pins":
        plain = [line for key in default_keys(found.default) for line in own_extras.get(key, ())]
        plain = [f"{found.auto}=={host.version}"] if found.default == "auto" else plain
        fields += [("Requires-Dist", line) for line in dict.fromkeys(plain)]
    return fields


def _without_platform(field: Field) -> Field:
    """Return `field` without any condition except its extra or its variant's GPU."""
    name, value = normalized(field)
    if name != "requires-dist":
        return name, value
    gpu, extra = _VARIANT_MARKER.search(value), extra_of(value)
    condition = gpu[0] if gpu else extra and f'extra == "{extra}"'
    return name, "; ".join(filter(None, [str(without_marker(value)), condition]))


def _applies(field: Field, subject: Subject) -> bool:
    """Whether `field` counts. A pin does only if it holds wherever this host is installed."""
    extras = subject.extras
    requirement = parse_requirement(field[1]) if field[0] == "requires-dist" else None
    if requirement is None or not extras.is_of_the_release(requirement):
        return True
    return extras.applies(requirement, extra_of(field[1]) or "")


def template_requirements(subject: Subject, found: Manifest) -> set[str]:
    """Return every requirement that `--device-requires` gives some GPU, without markers."""
    lines = set()
    for gpu in subject.registry.gpus:
        for text in filled_in(found.device_requires, gpu, subject.registry):
            lines.add(str(without_marker(text)))
    return lines


def _faults_beside_others(
    subject: Subject, found: Manifest, added: Sequence[Field]
) -> Iterator[str]:
    """Check each new line by itself, when this host alone does not determine the exact lines."""
    extras, registry = subject.extras, subject.registry
    known_extras = {name for key in (*registry.nodes, "all") for name in extra_names(key, registry)}
    templates = template_requirements(subject, found)
    plain = extras.switch and normalized(("Requires-Dist", extras.switch.any_version))
    is_unrecorded = "device_requires" not in found.stored_fields
    pinned = set()
    for name, value in added:
        base = without_marker(value) if name == "requires-dist" else None
        if name == "provides-extra" and value in known_extras:
            continue
        if normalized((name, value)) == plain:
            continue
        if base and extras.is_switch(base) and extra_of(value) in extras.brings:
            continue  # `check_switch` examines these
        if base and extras.is_of_the_release(base) and not extras.is_switch(base):
            pinned.add(canonicalize_name(base.name))
            yield from _pin_faults(subject, found, value, base)
        elif base and str(base) in templates:
            subject.report.skip("the markers of --device-requires in a release of several hosts")
        elif base and is_unrecorded and (extra_of(value) in known_extras or _is_variant(value)):
            subject.report.skip("the lines of --device-requires, which format 1 did not record")
        else:
            yield f"METADATA has gained {shown((name, value))}"
    if not pinned.issuperset(found.other_wheels):
        yield "its manifest names a device wheel that nothing requires"


def _is_variant(requirement: str) -> bool:
    return variant.PROPERTIES in requirement


def _pin_faults(subject: Subject, found: Manifest, line: str, base: Requirement) -> Iterator[str]:
    extras, name = subject.extras, canonicalize_name(base.name)
    if base.extras or len(base.specifier) != 1:
        yield f"'{line}' asks for more than the version"
    if _is_variant(line):
        if not subject.wheels.host.name.variant:
            yield f"pip cannot read '{line}'"
        return
    requirement, extra = parse_requirement(line), extra_of(line)
    has_plain_pins = found.default not in ("none", "auto") and not found.switch
    if requirement is None or not _MARKER.fullmatch(str(requirement.marker or "")):
        yield f"'{line}' has a marker that kpack does not write"
    elif extra is None and name != found.auto and not has_plain_pins:
        yield f"every install brings {name}, whatever its extra"
    elif extra is not None and extra not in extras.brings:
        yield f"'{line}' is for an extra that it does not have"
    elif name in found.other_wheels and extras.may_apply(requirement, extra or ""):
        yield f"'{line}' cannot be met: only other hosts have that wheel"
