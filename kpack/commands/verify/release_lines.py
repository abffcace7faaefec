"""Judge a host's new lines where they cannot be worked out from this host alone.

In a release of several hosts, some lines serve only the others. And format 1 did not record
`--device-requires`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kpack.commands.verify.report import Report
from kpack.commands.verify.subject import Subject
from kpack.formats import variant
from kpack.formats.manifest import Manifest
from kpack.split_metadata import extra_name, filled_in
from kpack.wheels.metadata import Field, extra_of, parse_requirement, without_marker

# All that the marker of a device wheel may be made of.
_MARKER = re.compile(
    r'(?:[() ]|and|or|(?:extra|sys_platform|platform_machine|python_version) [<>=]= "[\w.-]+")*'
)


def release_line_faults(
    subject: Subject,
    found: Manifest,
    own_extras: Mapping[str, Sequence[str]],
    added: Sequence[Field] | None,
    report: Report,
) -> Iterator[str]:
    """`own_extras` are what this host would have if it were alone. It must have at least those."""
    yield from _missing(subject, found, own_extras)
    known_extras = {extra_name(key) for key in (*subject.registry.nodes, "all")}
    templates = _template_lines(subject, found)
    pinned = set()
    for name, value in added or ():
        base = without_marker(value) if name == "requires-dist" else None
        if name == "provides-extra" and value in known_extras:
            continue
        if base and subject.wheels.extras.is_of_the_release(base):
            pinned.add(canonicalize_name(base.name))
            yield from _pin_faults(subject, found, value, base)
        elif base and str(base) in templates:
            report.unchecked.append(
                "the markers of --device-requires in a release of several hosts"
            )
        elif base and found.format == 1 and (extra_of(value) in known_extras or _is_variant(value)):
            report.unchecked.append("the lines of --device-requires, which format 1 did not record")
        else:
            yield f"METADATA has gained '{name}: {value}'"
    if added is not None and not pinned.issuperset(found.other_wheels):
        yield "its manifest names a device wheel that nothing requires"


def _is_variant(requirement: str) -> bool:
    return variant.PROPERTIES in requirement


def _template_lines(subject: Subject, found: Manifest) -> set[str]:
    """What `--device-requires` gives for any GPU, without markers."""
    lines = set()
    for gpu in subject.registry.gpus if found.device_requires else ():
        for text in filled_in(found.device_requires, gpu, subject.registry):
            lines.add(str(without_marker(text)))
    return lines


def _missing(
    subject: Subject, found: Manifest, own_extras: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    extras, host = subject.wheels.extras, subject.wheels.host
    present: set[tuple[str | None, str]] = set()
    for extra, requirement in host.metadata.requirements():
        if not extras.is_of_the_release(requirement) or extras.applies(requirement, extra or ""):
            present.add((extra, str(without_marker(str(requirement)))))
    variant_lines = [text for text in host.metadata.all("Requires-Dist") if _is_variant(text)]
    defaults = found.default.split(",")
    for key, requirements in own_extras.items():
        if extra_name(key) not in host.metadata.extras:
            yield f"it has no extra {extra_name(key)}"
        for base in (str(without_marker(text)) for text in requirements):
            if (extra_name(key), base) not in present:
                yield f"{extra_name(key)} does not bring {base}"
            if key in defaults and (None, base) not in present:
                yield f"a plain install does not bring {base}"
            if extras.has_added_variant and key in subject.registry.gpus:
                marker = variant.variant_marker(subject.registry.nodes[key].packaged_as)
                if not any(
                    text.startswith(base) and text.endswith(marker) for text in variant_lines
                ):
                    yield f"its variant markers do not bring {base} for {key}"
    if found.default == "auto" and (None, f"{found.auto}=={host.version}") not in present:
        yield f"a plain install does not bring {found.auto}"
    if found.default not in ("none", "auto") and not all(map(extras.extra_for, defaults)):
        yield f"it has no extra for its default, {found.default}"


def _pin_faults(subject: Subject, found: Manifest, line: str, base: Requirement) -> Iterator[str]:
    extras, name = subject.wheels.extras, canonicalize_name(base.name)
    if base.extras or len(base.specifier) != 1:
        yield f"'{line}' asks for more than the version"
    if _is_variant(line):
        if not subject.wheels.host.name.variant:
            yield f"pip cannot read '{line}'"
        return
    requirement, extra = parse_requirement(line), extra_of(line)
    if requirement is None or not _MARKER.fullmatch(str(requirement.marker or "")):
        yield f"'{line}' has a marker that kpack does not write"
    elif extra is None and name != found.auto and found.default in ("none", "auto"):
        yield f"a plain install brings {name}, though its default is {found.default}"
    elif extra is not None and extra not in extras.brings:
        yield f"'{line}' is for an extra that it does not have"
    elif name in found.other_wheels and extras.may_apply(requirement, extra or ""):
        yield f"'{line}' cannot be met: only other hosts have that wheel"
