"""Remove from a host's name and METADATA what `split` added."""

from dataclasses import replace

from packaging.utils import canonicalize_name

from kpack.formats import variant
from kpack.release.wheel_sets import WheelSet
from kpack.wheels.metadata import Headers, extra_of, under_extra, without_marker
from kpack.wheels.names import WheelName


def merged_name(wheels: WheelSet) -> WheelName:
    name = wheels.host.name
    return name.without_variant() if wheels.extras.has_added_variant else name


def merged_metadata(wheels: WheelSet) -> Headers:
    extras = wheels.extras

    def stays(field: str, value: str) -> bool:
        if field != "requires-dist":
            return True
        if variant.PROPERTIES in value:
            return not extras.has_added_variant
        requirement = without_marker(value)
        return not (requirement and extras.is_of_the_release(requirement))

    metadata = _without_default(wheels).keeping(stays).adding(_device_requirements(wheels))
    if extras.manifest:
        added = set(extras.manifest.extras)
    else:
        added = {extra for extra, projects in extras.brings.items() if projects}
    emptied = added.difference(map(extra_of, metadata.all("Requires-Dist")))
    return metadata.keeping(
        lambda field, value: field != "provides-extra" or canonicalize_name(value) not in emptied
    )


def _without_default(wheels: WheelSet) -> Headers:
    """Remove the requirements that `--default` added: the last lines, after the extras'."""
    metadata, manifest = wheels.host.metadata, wheels.host.manifest
    if manifest is None or manifest.default == "none":
        return metadata
    fields = list(metadata.fields())
    while fields and fields[-1][0] == "requires-dist" and not extra_of(fields[-1][1]):
        fields.pop()
    return replace(metadata, lines=metadata.lines[: len(fields)])


def _device_requirements(wheels: WheelSet) -> list[tuple[str, str]]:
    """Return each device wheel's own requirements, under the extras that installed that wheel."""
    fields = []
    for device in wheels.devices:
        project = device.name.project
        bringing = [extra for extra, brought in wheels.extras.brings.items() if project in brought]
        for own_extra, requirement in device.metadata.requirements():
            is_host = canonicalize_name(requirement.name) == wheels.host.name.project
            if own_extra is None and not (is_host or wheels.extras.is_of_the_release(requirement)):
                fields += [under_extra(str(requirement), extra) for extra in bringing]
    return fields
