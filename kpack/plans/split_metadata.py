"""The metadata that ties a host wheel to its device wheels."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from kpack.formats.marker import PLACEHOLDER
from kpack.gpus.registry import spelling
from kpack.plans.grouping import Group
from kpack.plans.split import SplitPlan
from kpack.wheels.metadata import Headers, conditional, under_extra
from kpack.wheels.reader import Wheel

_INHERITED = {"author", "author-email", "home-page", "project-url", "requires-python"}
_LICENCE = {"license", "license-expression"}
_VARIANT_PROVIDER = "rocm_bootstrap.variant_provider:AMDVariantPlugin"
_VARIANT_SCHEMA = "https://variants-schema.wheelnext.dev/peps/825/v0.1.1.json"


@dataclass(frozen=True)
class Metadata:
    host: Wheel
    plan: SplitPlan

    def project(self, group: Group) -> str:
        prefix = self.plan.options.prefix or f"{self.host.name.project}-device"
        return canonicalize_name(f"{prefix}-{group.key}")

    def gpus(self, group: Group) -> tuple[str, ...]:
        return self.plan.code.registry.ordered(
            {gpu for share in group.shares for gpu in share.gpus}
        )

    def _amd_name(self, gpu: str) -> str:
        return self.plan.code.registry.nodes[gpu].packaged_as

    def _own_requirements(self, key: str) -> list[str]:
        """`--device-requires`, for a GPU with files of its own. A group has no such package."""
        if key not in self.plan.gpus or all(share.key != key for share in self.plan.shares):
            return []
        return [
            template.replace(PLACEHOLDER, self._amd_name(key))
            for template in self.plan.options.device_requires
        ]

    def device_metadata(self, group: Group) -> bytes:
        host = self.host.metadata
        inherited = host.keeping(lambda name, _: name in _INHERITED | _LICENCE)
        served = ", ".join(self.gpus(group)) or group.key
        fields = [
            ("Metadata-Version", "2.4" if host.first("License-Expression") else "2.1"),
            ("Name", self.project(group)),
            ("Version", self.host.version),
            ("Summary", f"GPU code of {host.first('Name')} for {group.key}"),
            ("Description-Content-Type", "text/markdown"),
            ("Requires-Dist", f"{host.first('Name')} == {self.host.version}"),
            *(("Requires-Dist", text) for text in self._own_requirements(group.key)),
        ]
        body = (
            f"\nGPU code of `{host.first('Name')}` for {served}.\n\n"
            f"Install it through the `device-*` extras of `{host.first('Name')}`.\n"
        )
        lines = (*Headers().adding(fields).lines, *inherited.adding([]).lines)
        return Headers(lines, body.encode()).encode()

    def device_wheel_file(self) -> bytes:
        name, purelib = self.host.name, self.host.wheel_file.first("Root-Is-Purelib").lower()
        fields = [
            ("Wheel-Version", "1.0"),
            ("Generator", "kpack"),
            ("Root-Is-Purelib", "true" if purelib == "true" else "false"),
            *([("Build", name.build)] if name.build else []),
            *(("Tag", tag) for tag in sorted(map(str, name.tags))),
        ]
        return Headers().adding(fields).encode()

    def _needs(self, gpus: Sequence[str], groups: Sequence[Group]) -> Iterator[str]:
        for group in groups:
            if set(gpus) & set(self.gpus(group)):
                yield self._pin(group)
        # A shared wheel cannot require one GPU's packages, so that GPU's extra does.
        alone = {group.key for group in groups}
        yield from (
            text for gpu in gpus if gpu not in alone for text in self._own_requirements(gpu)
        )

    def _pin(self, group: Group) -> str:
        return f"{self.project(group)}=={self.host.version}"

    def _extras(self, groups: Sequence[Group]) -> Mapping[str, list[str]]:
        registry, gpus = self.plan.code.registry, self.plan.gpus
        keys = {key for gpu in gpus for key in registry.chain(gpu)}
        keys |= {share.key for share in self.plan.shares}
        extras = {}
        for key in registry.ordered(keys):
            members = [gpu for gpu in registry.members(key) if gpu in gpus]
            named = [self._pin(g) for g in groups if any(share.key == key for share in g.shares)]
            extras[f"device-{spelling(key)}"] = [*self._needs(members, groups), *named]
        extras["device-all"] = [*map(self._pin, groups), *self._needs(gpus, groups)]
        return extras

    def host_metadata(self, groups: Sequence[Group]) -> Headers:
        metadata = self.host.metadata.allowing_extras()
        declared, fields = set(metadata.extras), []
        for extra, requirements in self._extras(groups).items():
            if extra not in declared:
                fields.append(("Provides-Extra", extra))
            fields += [under_extra(text, extra) for text in dict.fromkeys(requirements)]
        return metadata.adding(fields)

    def variant_files(self, groups: Sequence[Group], label: str) -> dict[str, bytes]:
        """What turns the host into a variant wheel (PEP 825)."""
        fields = []
        for gpu in self.plan.gpus:
            marker = f'"amd :: gfx_arch :: {self._amd_name(gpu)}" in variant_properties'
            fields += [
                ("Requires-Dist", conditional(t, marker)) for t in self._needs([gpu], groups)
            ]
        values = list(dict.fromkeys(map(self._amd_name, self.plan.gpus)))
        description = {
            "$schema": _VARIANT_SCHEMA,
            "default-priorities": {"namespace": ["amd"]},
            "providers": {"amd": {"requires": ["rocm-bootstrap"], "plugin-api": _VARIANT_PROVIDER}},
            "variants": {label: {"amd": {"gfx_arch": sorted(values)}}},
        }
        return {
            "METADATA": self.host_metadata(groups).adding(dict.fromkeys(fields)).encode(),
            "variant.json": json.dumps(description, indent=1).encode() + b"\n",
        }
