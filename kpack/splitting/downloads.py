"""Work out what each install downloads, and which flag would make it smaller."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kpack.diagnostics.notices import Notice, notice
from kpack.output.writer import Draft
from kpack.release.metadata import SplitMetadata
from kpack.sizes import format_size
from kpack.splitting.device_sets import DeviceSet
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.splitting.switch import DraftedSwitch

# The loader and the metadata add some kilobytes, which outweigh the saving only in a tiny wheel.
_NEGLIGIBLE_BYTES = 64_000
# All device wheels together are often a little larger than the fat wheel's kernels.
_NEGLIGIBLE_GROWTH = 1.05
# What a device wheel and the switch take besides the GPU's files.
_ONE_WHEEL_BYTES = 2500
# More projects on the index are worth it only for a saving of this fraction.
_WORTHWHILE_SAVING = 0.2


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
    audience: int,
    metadata: SplitMetadata,
    devices: DeviceSet,
) -> Downloads:
    """Add up what each way of installing `host`, which is in that `audience`, downloads.

    `wheels` are the drafts of `metadata.wheels`.
    """
    sizes = {
        metadata.pin(one): draft.size for one, draft in zip(metadata.wheels, wheels, strict=True)
    }

    def total(own: Sequence[str], key: str | None) -> int:
        size, required = host.size, set(own)
        if switch:
            version = switch.plan.chosen[key] if key else switch.plan.switch.default
            size += switch.wheels[version].size
            required.update(line for line, n in switch.plan.required[version] if n == audience)
        return size + sum(sizes.get(requirement, 0) for requirement in required)

    return Downloads(
        plain=total([], None),
        by_key={key: total(required, key) for key, required in metadata.extras().items()},
        by_target=host.size + _ONE_WHEEL_BYTES + max(devices.own_bytes.values(), default=0),
    )


def size_notices(
    fat: PreparedWheel, downloads: Downloads, options: SplitOptions
) -> Iterator[Notice]:
    """Warn if a plain install, or some GPU's extra, downloads more than the fat wheel."""
    if not fat.has_device_files:
        message = "it has no device code to take out, but gets the extras of its release"
        yield notice("no-device-code", message)
        return
    if fat.wheel.archive is None or options.unpacked:
        return  # a folder has no download size

    def beside_fat(size: int) -> str:
        return f"{format_size(size)}, {size / fat.size:.0%} of the fat wheel"

    facts = []
    if _plain_is_larger(fat, downloads, options):
        facts.append(f"a plain install would download {beside_fat(downloads.plain)}")
    if larger := [gpu for gpu in fat.gpus if downloads.by_key[gpu] > fat.size + _NEGLIGIBLE_BYTES]:
        worst = max(downloads.by_key[gpu] for gpu in larger)
        facts.append(f"owners of {', '.join(larger)} would download up to {beside_fat(worst)}")
        if options.by != "target":
            facts.append(f"with --by target, up to about {format_size(downloads.by_target)}")
    if facts:
        yield notice("larger-download", "; ".join(facts))


def _plain_is_larger(fat: PreparedWheel, downloads: Downloads, options: SplitOptions) -> bool:
    limit = max(fat.size * _NEGLIGIBLE_GROWTH, fat.size + _NEGLIGIBLE_BYTES)
    return options.default != "auto" and downloads.plain > limit


def better_flags(
    downloads: Mapping[PreparedWheel, Downloads], options: SplitOptions
) -> Iterator[str]:
    """Yield advice on each flag that would make a release's downloads clearly smaller."""
    if options.unpacked:
        return
    worst = max((one.by_key[gpu] for fat, one in downloads.items() for gpu in fat.gpus), default=0)
    by_target = max(one.by_target for one in downloads.values())
    if options.by != "target" and worst - by_target > max(
        worst * _WORTHWHILE_SAVING, _NEGLIGIBLE_BYTES
    ):
        yield (
            f"--by target would cut the largest download for one GPU from {format_size(worst)} to"
            f" about {format_size(by_target)}, with more projects to publish."
        )
    if any(_plain_is_larger(fat, one, options) for fat, one in downloads.items()):
        yield "--default auto would give a plain install only the machine's own GPUs."
