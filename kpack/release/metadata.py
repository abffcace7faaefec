"""The metadata that ties a host to its device wheels. `split` writes it, and `verify` expects it.

`verify` compares existing wheels with this text, so a change here needs a new manifest format.
"""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from kpack.formats.marker import PLACEHOLDER
from kpack.formats.variant import variant_marker
from kpack.gpus.registry import Registry, spelling
from kpack.release.switch import Switch
from kpack.wheels.metadata import Field, Headers, conditional, under_extra
from kpack.wheels.names import WheelName

# The fields of the host's METADATA that a device wheel repeats.
INHERITED_FIELDS = (
    "author",
    "author-email",
    "home-page",
    "license",
    "license-expression",
    "project-url",
    "requires-python",
)
# The files in the host's .dist-info of which each device wheel gets a copy.
LICENCE_FILE = re.compile(r"licenses/.*|(LICEN[CS]E|COPYING|NOTICE)[^/]*", re.IGNORECASE)
# What ROCm's build scripts append to a group, as in gfx94X-dcgpu.
_BUILD_SUFFIXES = ("-all", "-dcgpu", "-dgpu", "-igpu")
# The end of a template that `only_for` made.
_ONE_GPU = re.compile(r' ?(?:;|and) extra == "(device-[\w-]+)"$')


def extra_name(key: str) -> str:
    """Return the name of the extra for a registry key, or for `all`."""
    return f"device-{spelling(key)}"


def extra_names(key: str, registry: Registry) -> list[str]:
    """Return the extra for `key` in every spelling: installers only warn of an unknown extra."""
    node = registry.nodes.get(key)
    if node is None:
        return [extra_name(key)]
    names = [key, *node.aliases]
    # Build scripts write a sub-family with an X, or as its GPU if it has only one.
    in_scripts = [name for name in names if node.level == "sub-family" and name.endswith("x")]
    if node.level == "target" and registry.members(node.parent or key) == (key,):
        in_scripts.append(key)
    names += [name + suffix for name in in_scripts for suffix in _BUILD_SUFFIXES]
    return list(dict.fromkeys(extra_name(name) for name in names if registry.find(name) is node))


def group_of(project: str, registry: Registry) -> str:
    """Return the group at the end of a device wheel's project name, or "" if there is none."""
    name, part = project, ""
    if numbered := re.fullmatch(r"(.+)(-part\d+)", project):
        name, part = numbered.groups()
    keys = [key for key in (*registry.nodes, "all") if name.endswith(f"-{spelling(key)}")]
    return max(keys, key=len) + part if keys else ""


@dataclass(frozen=True)
class DeviceWheel:
    """A device wheel, as far as metadata is concerned.

    Attributes:
        group: The key, or the numbered part of one, at the end of the project name.
        keys: The targets, generic targets and groups whose files it holds.
        gpus: The GPUs that need it.
        follows: The other device wheels that it requires. Only a stored wheel of format 4 has any.
    """

    project: str
    group: str
    keys: tuple[str, ...]
    gpus: tuple[str, ...]
    follows: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class SplitMetadata:
    """The metadata of one set of device wheels, and of their host's extras.

    Attributes:
        host: The host's METADATA, which gives its name and version.
        gpus: The GPUs that the set supports.
        templates: The values of `--device-requires`.
        version: The device wheels' version.
        switch: The switch, if the device wheels require it. A rebuild's do, since `NAME == VERSION`
            cannot keep them from being installed beside an earlier build of the host.
    """

    host: Headers
    gpus: Sequence[str]
    wheels: Sequence[DeviceWheel]
    templates: Sequence[str]
    registry: Registry
    version: str
    switch: Switch | None = None

    def extras(self) -> dict[str, list[str]]:
        """Return the requirements of each extra, by its registry key or `all`."""
        keys = {key for wheel in self.wheels for key in wheel.keys}
        for gpu in self.gpus:
            keys.update(self.registry.chain(gpu))
        extras = {}
        for key in self.registry.ordered(keys):
            members = [gpu for gpu in self.registry.members(key) if gpu in self.gpus]
            holding = [self.pin(wheel) for wheel in self.wheels if key in wheel.keys]
            extras[key] = [*self._needs(members), *holding]
        extras["all"] = [*map(self.pin, self.wheels), *self._needs(self.gpus)]
        return {key: list(dict.fromkeys(requirements)) for key, requirements in extras.items()}

    def pin(self, wheel: DeviceWheel) -> str:
        return f"{wheel.project}=={self.version}"

    def _needs(self, gpus: Sequence[str]) -> list[str]:
        needed = [wheel for wheel in self.wheels if set(gpus).intersection(wheel.gpus)]
        requirements = list(map(self.pin, needed))
        with_own_wheel = {wheel.group for wheel in self.wheels if self._is_for_one_gpu(wheel)}
        for gpu in gpus:
            # A wheel for several GPUs cannot require one GPU's packages, so that GPU's extra does.
            if gpu not in with_own_wheel:
                requirements += self._gpu_requirements(gpu)
        return requirements

    def _is_for_one_gpu(self, wheel: DeviceWheel) -> bool:
        """Whether `wheel` carries its GPU's own requirements."""
        return wheel.group in self.gpus and not self._is_followed(wheel)

    def _is_followed(self, wheel: DeviceWheel) -> bool:
        return any(wheel.project in other.follows for other in self.wheels)

    def _gpu_requirements(self, key: str) -> list[str]:
        """Return the `--device-requires` lines for `key`.

        A template that is not tied to one GPU applies only if `key` has files of its own.
        """
        if key not in self.gpus:
            return []
        has_files = any(key in wheel.keys for wheel in self.wheels)
        templates = [text for text in self.templates if has_files or _ONE_GPU.search(text)]
        return filled_in(templates, key, self.registry)

    def device_metadata(self, wheel: DeviceWheel, inherited: Headers) -> Headers:
        """Build a device wheel's METADATA, ending with the lines `inherited` from the host."""
        name, version = self.host.first("Name"), self.host.first("Version")
        fields = [
            ("Metadata-Version", "2.4" if inherited.first("License-Expression") else "2.1"),
            ("Name", wheel.project),
            ("Version", self.version),
            ("Summary", f"GPU code of {name} for {wheel.group}"),
            ("Description-Content-Type", "text/markdown"),
        ]
        if not self._is_followed(wheel):
            fields.append(("Requires-Dist", f"{name} == {version}"))
        fields += [("Requires-Dist", f"{project} == {version}") for project in wheel.follows]
        if self.switch:
            fields.append(("Requires-Dist", self.switch.any_version))
        if self._is_for_one_gpu(wheel):
            fields += [("Requires-Dist", line) for line in self._gpu_requirements(wheel.group)]
        body = (
            f"\nGPU code of `{name}` for {', '.join(wheel.gpus) or wheel.group}.\n\n"
            f"Install it through the `device-*` extras of `{name}`.\n"
        )
        return Headers(
            (*Headers().adding(fields).lines, *inherited.adding([]).lines), body.encode()
        )


def filled_in(templates: Sequence[str], gpu: str, registry: Registry) -> list[str]:
    """Return the `templates` that apply to `gpu`, filled in with its name in AMD's packages."""
    lines = []
    for text in templates:
        only = _ONE_GPU.search(text)
        if only is None or only[1] == extra_name(gpu):
            line = _ONE_GPU.sub("", text)
            lines.append(line.replace(PLACEHOLDER, registry.nodes[gpu].packaged_as))
    return lines


def only_for(gpu: str, requirement: str) -> str:
    """Make a `--device-requires` template that gives `requirement` to `gpu` only."""
    return under_extra(requirement, extra_name(gpu))[1]


def host_fields(
    extras: Mapping[str, Sequence[str]],
    switch: Switch | None,
    narrowing: Mapping[str, str],
    registry: Registry,
    declared: Container[str] = (),
) -> list[Field]:
    """Return the METADATA fields for `extras` and `switch`. The host already has `declared`.

    `narrowing` has the requirement on the switch of each extra that has one.
    """
    fields = []
    for key, requirements in extras.items():
        lines = [narrowing[key], *requirements] if key in narrowing else requirements
        for extra in extra_names(key, registry):
            if extra not in declared:
                fields.append(("Provides-Extra", extra))
            fields += [under_extra(line, extra) for line in lines]
    return [*fields, ("Requires-Dist", switch.any_version)] if switch else fields


def variant_fields(extras: Mapping[str, Sequence[str]], registry: Registry) -> list[Field]:
    """Return the fields that make a variant wheel install what each GPU's extra would."""
    lines = []
    for gpu in registry.gpus:
        marker = variant_marker(registry.nodes[gpu].packaged_as)
        lines += [conditional(requirement, marker) for requirement in extras.get(gpu, ())]
    return [("Requires-Dist", line) for line in dict.fromkeys(lines)]


def variant_gpus(extras: Container[str], registry: Registry) -> set[str]:
    """Return the GPUs for `variant.json`, from the names of a host's `extras`.

    These are the whole release's GPUs, since a label must mean the same in each wheel (PEP 825).
    """
    return {registry.nodes[gpu].packaged_as for gpu in registry.gpus if extra_name(gpu) in extras}


def default_keys(default: str) -> list[str]:
    """Return the keys of the extras that a plain install gets. `auto` falls back on `all`."""
    return {"none": [], "auto": ["all"]}.get(default, default.split(","))


def inherited_lines(hosts: Sequence[Headers]) -> Headers:
    """Return the lines on authors, licence and Python versions that all `hosts` share."""

    def is_inherited(field: str, value: str) -> bool:
        return field in INHERITED_FIELDS and all(value in other.all(field) for other in hosts[1:])

    return hosts[0].keeping(is_inherited)


def device_wheel_file(name: WheelName, is_purelib: bool) -> Headers:
    fields = [
        ("Wheel-Version", "1.0"),
        ("Generator", "kpack"),
        ("Root-Is-Purelib", "true" if is_purelib else "false"),
    ]
    if name.build:
        fields.append(("Build", name.build))
    fields += [("Tag", tag) for tag in sorted(map(str, name.tags))]
    return Headers().adding(fields)
