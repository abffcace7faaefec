"""Judge a drafted release: what to warn of, what PyPI would refuse, and which flag would help."""

from collections.abc import Iterator, Mapping, Sequence

from kpack.diagnostics.notices import Notice, messages, notice
from kpack.release import pypi
from kpack.release.layout import hosts_by_set
from kpack.release.previous import NO_RELEASE
from kpack.results import Output
from kpack.sizes import format_size
from kpack.splitting.drafts import Downloads, DraftedRelease
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel

# The loader and the metadata add some kilobytes, which outweigh the saving only in a tiny wheel.
_NEGLIGIBLE_BYTES = 64_000
# All device wheels together are often a little larger than the fat wheel's kernels.
_NEGLIGIBLE_GROWTH = 1.05
# More projects on the index are worth it only for a saving of this fraction.
_WORTHWHILE_SAVING = 0.2


def release_notices(
    release: DraftedRelease, options: SplitOptions
) -> dict[PreparedWheel, list[Notice]]:
    """Return the warnings about each input."""
    plan = release.plan
    notices = {fat: [*(fat.notices if plan.sets else fat.notices_if_copied)] for fat in plan.wheels}
    for devices in plan.sets:
        of_all = list(devices.sharing_notices())
        for fat in devices.hosts:
            notices[fat] += [*of_all, *_size_notices(fat, release.downloads[fat], options)]
    for fat, own in notices.items():
        own += release.pypi_notices[fat]
    notices[plan.wheels[0]] += plan.history.owner_notices(plan.owners)
    return notices


def pypi_objections(release: DraftedRelease) -> tuple[str, ...]:
    objections: list[str] = []
    for fat, notices in release.pypi_notices.items():
        objections += [*messages(notices), *pypi.input_objections(fat.name, fat.wheel.metadata)]
    return tuple(dict.fromkeys(objections))


def shareable_bytes(wheels: Sequence[PreparedWheel]) -> int:
    """Count the bytes of code and database files that repeat among wheels of one platform."""
    by_name, repeated = {fat.name: fat for fat in wheels}, 0
    for hosts in hosts_by_set(by_name, sharing=[name.tag for name in by_name]):
        if len(hosts) == 1:
            continue
        seen: set[bytes] = set()
        for fat in map(by_name.__getitem__, hosts):
            contents, sizes = fat.contents(), dict(fat.code().sizes)
            for name in contents.databases:
                item = contents.items[name]
                sizes[name.encode() + item.sha256] = item.member.stored.size
            repeated += sum(size for content, size in sizes.items() if content in seen)
            seen.update(sizes)
    return repeated


def advice_for(
    release: DraftedRelease, outputs: Sequence[Output], shareable: int, options: SplitOptions
) -> Iterator[str]:
    """Yield a sentence for each flag that would improve the release, and each step it needs."""
    history = release.plan.history
    if history.published_files and history.continued is NO_RELEASE:
        yield "Delete the earlier build's hosts from the index, or Poetry mixes the two builds."
    if release.downloads and not options.unpacked:
        yield from _smaller_downloads(release.downloads, options)
    if shareable:
        yield f"--share would save about {format_size(shareable)} on the index."
    devices = (output for output in outputs if output.role == "device")
    if not options.unpacked and any(output.size > pypi.FILE_LIMIT for output in devices):
        yield "--max-size 100MB would divide the device wheels to fit PyPI's limit."


def _size_notices(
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


def _smaller_downloads(
    downloads: Mapping[PreparedWheel, Downloads], options: SplitOptions
) -> Iterator[str]:
    worst = max((own.by_key[gpu] for fat, own in downloads.items() for gpu in fat.gpus), default=0)
    by_target = max(own.by_target for own in downloads.values())
    is_worthwhile = worst - by_target > max(worst * _WORTHWHILE_SAVING, _NEGLIGIBLE_BYTES)
    if options.by != "target" and is_worthwhile:
        yield (
            f"--by target would cut the largest download for one GPU from {format_size(worst)} to"
            f" about {format_size(by_target)}, with more projects to publish."
        )
    if any(_plain_is_larger(fat, own, options) for fat, own in downloads.items()):
        yield "--default auto would give a plain install only the machine's own GPUs."
