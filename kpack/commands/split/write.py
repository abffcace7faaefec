"""Write the drafts of a split, and describe what was written."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kpack.commands.split.drafts import DraftedRelease
from kpack.commands.split.packing import PackedWheel
from kpack.diagnostics.notices import Notice, in_report_order, messages
from kpack.io.session import Session
from kpack.output.delivery import Delivery
from kpack.results import Output, Project, Release, Result, WheelResult
from kpack.runtime import FIRST_WITH_PACKS
from kpack.wheels.names import project_of_file

_LISTING_ORDER = ("copy", "host", "variant", "device", "auto")


def write_outputs(
    releases: Sequence[DraftedRelease], delivery: Delivery, session: Session
) -> dict[PackedWheel, list[Output]]:
    """Each input's outputs, hosts first. A host gets its name only after its device wheels."""
    parcels = [parcel for release in releases for parcel in release.parcels]
    for parcel in parcels:
        for name in parcel.names:
            delivery.claim(name, parcel.wheels[0].path)
    outputs: dict[PackedWheel, list[Output]] = {}
    for parcel in parcels:
        source = parcel.wheels[0].wheel
        written = delivery.write(parcel.drafts(), source.path, source.input_files, session.workers)
        for wheel in parcel.wheels:
            outputs.setdefault(wheel, []).extend(written)
    for own in outputs.values():
        own.sort(key=lambda output: _LISTING_ORDER.index(output.role))
    return outputs


def describe(
    packed: Sequence[PackedWheel],
    releases: Sequence[DraftedRelease],
    outputs: Mapping[PackedWheel, Sequence[Output]],
    notices: Mapping[PackedWheel, Sequence[Notice]],
    dry_run: bool,
    verified: bool,
) -> Result:
    release_of = {wheel: release for release in releases for wheel in release.notices}
    wheels = []
    for wheel in packed:
        ordered = in_report_order(notices[wheel])
        wheels.append(
            WheelResult(
                source=wheel.path,
                size=wheel.size,
                outputs=tuple(outputs[wheel]),
                downloads=_downloads(wheel, outputs[wheel], release_of[wheel]),
                scratch_bytes=wheel.scratch_bytes,
                warnings=messages(ordered),
                notices=ordered,
                runtime=FIRST_WITH_PACKS if wheel.rewritten else None,
            )
        )
    described = tuple(_describe_release(release, outputs) for release in releases)
    return Result(tuple(wheels), dry_run, verified, described)


def _downloads(
    wheel: PackedWheel, outputs: Sequence[Output], release: DraftedRelease
) -> dict[str, int]:
    downloads = {}
    for gpu in wheel.gpus:
        downloads[gpu] = sum(one.size for one in outputs if _is_downloaded(one, gpu, release))
    return downloads


def _is_downloaded(output: Output, gpu: str, release: DraftedRelease) -> bool:
    if output.role != "device":
        return output.role != "variant"
    if release.default_gpus is None:
        return True
    return gpu in output.gpus or not release.default_gpus.isdisjoint(output.gpus)


def _describe_release(
    release: DraftedRelease, outputs: Mapping[PackedWheel, Sequence[Output]]
) -> Release:
    distinct = dict.fromkeys(one for wheel in release.notices for one in outputs[wheel])
    upload_order = ("device", "auto", "copy", "host", "variant")
    files: dict[str, list[Path]] = {}
    for output in sorted(distinct, key=lambda output: upload_order.index(output.role)):
        files.setdefault(project_of_file(output.path.name), []).append(output.path)
    projects = tuple(Project(name, tuple(paths)) for name, paths in files.items())
    host = next(iter(release.notices)).wheel
    shareable = release.plan.shareable_bytes
    return Release(host.name.project, host.version, release.default, projects, shareable)
