"""Describe what a split wrote, as its result."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kpack.diagnostics.notices import Notice, in_report_order
from kpack.gpus.registry import Registry
from kpack.release.metadata import extra_name
from kpack.results import DividedFamily, Output, Project, Release, Result, WheelResult
from kpack.splitting.comparing import compare
from kpack.splitting.downloads import Downloads
from kpack.splitting.drafts import DraftedRelease
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.wheels.names import project_of_file

# A plain install fails, or gets fewer GPUs, while a host is on the index without the rest.
_UPLOAD_ORDER = ("device", "switch", "auto", "copy", "host")


def describe(
    prepared: Sequence[PreparedWheel],
    releases: Sequence[DraftedRelease],
    outputs: Mapping[PreparedWheel, Sequence[Output]],
    notices: Mapping[PreparedWheel, Sequence[Notice]],
    options: SplitOptions,
) -> Result:
    downloads = {wheel: one for release in releases for wheel, one in release.downloads.items()}
    results = {
        wheel: WheelResult(
            source=wheel.path,
            size=wheel.size,
            outputs=tuple(outputs[wheel]),
            downloads={gpu: downloads[wheel].by_key[gpu] for gpu in wheel.gpus},
            scratch_bytes=wheel.scratch_bytes,
            notices=in_report_order(notices[wheel]),
            runtime=wheel.oldest_runtime,
            installs=_installs(wheel, downloads.get(wheel)),
            source_sha256=wheel.source_sha256,
        )
        for wheel in prepared
    }
    described = [
        _describe_release(release, {fat: results[fat] for fat in release.notices}, options)
        for release in releases
    ]
    return Result(tuple(results.values()), options.dry_run, options.verify, tuple(described))


def _installs(wheel: PreparedWheel, downloads: Downloads | None) -> dict[str, int]:
    if downloads is None or not wheel.gpus:
        return {}
    name = wheel.wheel.name.project
    with_extras = {f"{name}[{extra_name(key)}]": size for key, size in downloads.by_key.items()}
    return {name: downloads.plain, **with_extras}


def _describe_release(
    release: DraftedRelease, results: Mapping[PreparedWheel, WheelResult], options: SplitOptions
) -> Release:
    distinct = list(dict.fromkeys(one for result in results.values() for one in result.outputs))
    projects = _projects(distinct)
    host = next(iter(results)).wheel.name
    return Release(
        name=host.project,
        version=host.version,
        default=release.default,
        projects=projects,
        shareable_bytes=release.plan.shareable_bytes,
        variants=tuple(output.path for output in distinct if output.role == "variant"),
        pypi_objections=tuple(dict.fromkeys(release.pypi_objections)),
        advice=release.advice,
        left_out=options.registry.ordered({gpu for fat in results for gpu in fat.left_out}),
        divided_families=tuple(_divided_families(results, options.registry)),
        moves_databases=any(devices.database_keys for devices in release.plan.sets),
        index_url=options.index_url,
        previous=compare(results, [project.name for project in projects], options),
    )


def _projects(outputs: Sequence[Output]) -> tuple[Project, ...]:
    files: dict[str, list[Path]] = {}
    for role in _UPLOAD_ORDER:
        for output in outputs:
            if output.role == role:
                files.setdefault(project_of_file(output.path.name), []).append(output.path)
    return tuple(Project(name, tuple(paths)) for name, paths in files.items())


def _divided_families(
    results: Mapping[PreparedWheel, WheelResult], registry: Registry
) -> Iterator[DividedFamily]:
    """Describe each family by the host for which its wheels are the largest."""
    for family in registry.ordered(
        {one for fat in results for one in fat.division.by_compatibility}
    ):
        members, described = set(registry.members(family)), []
        for result in results.values():
            own = [output for output in result.outputs if members.intersection(output.gpus)]
            by_gpu = {
                gpu: sum(output.size for output in own if gpu in output.gpus)
                for gpu in result.downloads
                if gpu in members
            }
            described.append(DividedFamily(family, sum(output.size for output in own), by_gpu))
        largest = max(described, key=lambda one: one.size)
        if largest.by_gpu:
            yield largest
