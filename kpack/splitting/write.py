"""Write the drafts of a split, and describe what was written."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kpack.diagnostics.notices import Notice, in_report_order
from kpack.io.session import Session
from kpack.loaders.compression import FIRST_WITH_COMPRESSION
from kpack.output.delivery import Delivery
from kpack.release import pypi
from kpack.release.metadata import extra_name
from kpack.results import Output, Project, Release, Result, WheelResult
from kpack.splitting.downloads import Downloads
from kpack.splitting.drafts import DraftedRelease
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.wheels.names import project_of_file

_LISTING_ORDER = ("copy", "host", "variant", "device", "switch", "auto")
# A plain install finds no kernels while a host is on the index without the rest.
_UPLOAD_ORDER = ("device", "switch", "auto", "copy", "host")


def write_outputs(
    releases: Sequence[DraftedRelease], delivery: Delivery, session: Session
) -> dict[PreparedWheel, list[Output]]:
    """Write the drafts, and return each input's outputs with the hosts listed first.

    A host is renamed into place only after its device wheels.
    """
    batches = [batch for release in releases for batch in release.batches]
    for batch in batches:
        for name in batch.names:
            delivery.claim(name, batch.wheels[0].path)
    outputs: dict[PreparedWheel, list[Output]] = {}
    for batch in batches:
        source = batch.wheels[0].wheel
        written = delivery.write(batch.drafts(), source.path, source.input_files, session.workers)
        for wheel in batch.wheels:
            outputs.setdefault(wheel, []).extend(written)
    for own in outputs.values():
        own.sort(key=lambda output: _LISTING_ORDER.index(output.role))
    return outputs


def describe(
    prepared: Sequence[PreparedWheel],
    releases: Sequence[DraftedRelease],
    outputs: Mapping[PreparedWheel, Sequence[Output]],
    notices: Mapping[PreparedWheel, Sequence[Notice]],
    options: SplitOptions,
    dry_run: bool,
    verified: bool,
) -> Result:
    downloads = {wheel: one for release in releases for wheel, one in release.downloads.items()}
    wheels = []
    for wheel in prepared:
        ordered = in_report_order(notices[wheel])
        wheels.append(
            WheelResult(
                source=wheel.path,
                size=wheel.size,
                outputs=tuple(outputs[wheel]),
                downloads={gpu: downloads[wheel].by_key[gpu] for gpu in wheel.gpus},
                scratch_bytes=wheel.scratch_bytes,
                notices=ordered,
                runtime=_oldest_runtime(options, ordered) if wheel.rewritten else None,
                installs=_installs(wheel, downloads.get(wheel)),
            )
        )
    described = tuple(_describe_release(release, outputs) for release in releases)
    return Result(tuple(wheels), dry_run, verified, described)


def _oldest_runtime(options: SplitOptions, notices: Sequence[Notice]) -> str | None:
    is_newly_compressed = any(one.kind == "needs-rocm-6.2" for one in notices)
    return FIRST_WITH_COMPRESSION if is_newly_compressed else options.loader.oldest_runtime


def _installs(wheel: PreparedWheel, downloads: Downloads | None) -> dict[str, int]:
    if downloads is None or not wheel.gpus:
        return {}
    name = wheel.wheel.name.project
    with_extras = {f"{name}[{extra_name(key)}]": size for key, size in downloads.by_key.items()}
    return {name: downloads.plain, **with_extras}


def _describe_release(
    release: DraftedRelease, outputs: Mapping[PreparedWheel, Sequence[Output]]
) -> Release:
    distinct = dict.fromkeys(one for wheel in release.notices for one in outputs[wheel])
    files: dict[str, list[Path]] = {}
    for role in _UPLOAD_ORDER:
        for output in distinct:
            if output.role == role:
                files.setdefault(project_of_file(output.path.name), []).append(output.path)
    objections: list[str] = []
    for fat, notices in release.notices.items():
        objections += [one.message for one in notices if one.kind in pypi.KINDS]
        objections += pypi.input_objections(fat.wheel.name, fat.wheel.metadata)
    host = next(iter(release.notices)).wheel.name
    return Release(
        name=host.project,
        version=host.version,
        default=release.default,
        projects=tuple(Project(name, tuple(paths)) for name, paths in files.items()),
        shareable_bytes=release.plan.shareable_bytes,
        variants=tuple(output.path for output in distinct if output.role == "variant"),
        pypi_objections=tuple(dict.fromkeys(objections)),
        advice=release.advice,
    )
