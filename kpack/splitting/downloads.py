"""Work out what each install downloads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kpack.output.writer import Draft
from kpack.release.host_groups import HostGroup
from kpack.release.metadata import SplitMetadata
from kpack.splitting.device_sets import DeviceSet
from kpack.splitting.switch import DraftedSwitch

# What a device wheel and the switch take besides the GPU's files.
_ONE_WHEEL_BYTES = 2500


@dataclass(frozen=True)
class Downloads:
    """The bytes that the users of one host download.

    Attributes:
        plain: With no extra. Under `--default auto`, the most that it can be.
        by_key: With each extra, by its registry key or `all`.
        by_target: The estimated largest download for one GPU under `--by target`.
    """

    plain: int
    by_key: Mapping[str, int]
    by_target: int


def count_downloads(
    host: Draft,
    wheels: Sequence[Draft],
    switch: DraftedSwitch | None,
    hosts: HostGroup,
    metadata: SplitMetadata,
    devices: DeviceSet,
) -> Downloads:
    """Add up what each way of installing `host`, one of `hosts`, downloads.

    `wheels` are the drafts of `metadata.wheels`.
    """
    sizes = {
        metadata.pin(wheel): draft.size
        for wheel, draft in zip(metadata.wheels, wheels, strict=True)
    }

    def total(own: Sequence[str], key: str | None) -> int:
        size, required = host.size, set(own)
        if switch:
            version = switch.plan.chosen[key] if key else switch.plan.switch.default
            size += switch.wheels[version].size
            required.update(line for line, group in switch.plan.required[version] if group is hosts)
        return size + sum(sizes.get(requirement, 0) for requirement in required)

    return Downloads(
        plain=total([], None),
        by_key={key: total(required, key) for key, required in metadata.extras().items()},
        by_target=host.size + _ONE_WHEEL_BYTES + max(devices.own_bytes.values(), default=0),
    )
