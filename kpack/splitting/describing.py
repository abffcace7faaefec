"""Describe what a split wrote, as its result."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kpack.diagnostics.notices import Notice, in_report_order
from kpack.gpus.registry import Registry
from kpack.io.streams import sha256
from kpack.release.metadata import extra_name
from kpack.release.previous import previous_of
from kpack.results import (
    DividedFamily,
    Layout,
    Output,
    Project,
    Record,
    Release,
    Result,
    WheelResult,
)
from kpack.splitting.advice import advice_for, pypi_objections
from kpack.splitting.comparing import compare, is_continued, published_files, refuse_changes
from kpack.splitting.downloads import Downloads
from kpack.splitting.drafts import DraftedRelease
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.splitting.release import ReleasePlan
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
    downloads = {fat: own for release in releases for fat, own in release.downloads.items()}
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
    first_given = {fat.wheel.name.release: None for fat in prepared}
    by_release = {release.plan.wheels[0].wheel.name.release: release for release in releases}
    described = [_describe_release(by_release[key], results, options) for key in first_given]
    return Result(tuple(results.values()), options.dry_run, options.verify, tuple(described))


def _installs(wheel: PreparedWheel, downloads: Downloads | None) -> dict[str, int]:
    if downloads is None or not wheel.gpus:
        return {}
    name = wheel.wheel.name.project
    with_extras = {f"{name}[{extra_name(key)}]": size for key, size in downloads.by_key.items()}
    return {name: downloads.plain, **with_extras}


def _describe_release(
    release: DraftedRelease, of_all: Mapping[PreparedWheel, WheelResult], options: SplitOptions
) -> Release:
    plan, results = release.plan, {fat: of_all[fat] for fat in release.uploads}
    outputs = list(dict.fromkeys(output for own in results.values() for output in own.outputs))
    uploads = [output for role in _UPLOAD_ORDER for output in outputs if output.role == role]
    host = next(iter(results)).wheel.name
    published = published_files(host, options)
    record = _record(plan, results, {**published, **_hashes(uploads)}, options)
    refuse_changes([fat.wheel.name for fat in results], record, options)
    return Release(
        name=host.project,
        version=host.version,
        default=options.default if plan.sets else "none",
        projects=_projects(uploads, published),
        shareable_bytes=plan.shareable_bytes,
        variants=tuple(output.path for output in outputs if output.role == "variant"),
        pypi_objections=pypi_objections(release, options),
        advice=tuple(advice_for(release, options)),
        left_out=options.registry.ordered({gpu for fat in results for gpu in fat.left_out}),
        divided_families=tuple(_divided_families(plan.layout, results, options.registry)),
        moves_databases=any(devices.moves_databases for devices in plan.sets),
        index_url=options.index_url,
        find_links=options.find_links,
        previous=compare(plan.wheels, record, options) if options.previous else None,
        record=record,
    )


def _hashes(outputs: Sequence[Output]) -> dict[str, str | None]:
    return {output.path.name: output.sha256 for output in outputs}


def _projects(uploads: Sequence[Output], published: Container[str]) -> tuple[Project, ...]:
    files: dict[str, list[Path]] = {}
    for output in uploads:
        own = files.setdefault(project_of_file(output.path.name), [])
        if output.path.name not in published:
            own.append(output.path)
    return tuple(Project(name, tuple(paths)) for name, paths in files.items())


def _record(
    plan: ReleasePlan,
    results: Mapping[PreparedWheel, WheelResult],
    files: Mapping[str, str | None],
    options: SplitOptions,
) -> Record:
    hosts = [fat.wheel.name for fat in results]
    downloads = {str(fat.wheel.name): result.downloads for fat, result in results.items()}
    plain = [result.installs[hosts[0].project] for result in results.values() if result.installs]
    layout, owners = plan.layout, plan.owners
    previous = previous_of(hosts[0], options.previous)
    if previous and is_continued(previous, hosts):
        earlier = previous.record
        downloads, owners = {**earlier.downloads, **downloads}, {**earlier.owners, **owners}
        layout = replace(layout, wheels={**earlier.layout.wheels, **layout.wheels})
    extras = json.dumps([options.default, plan.extras]).encode()
    requirements = sha256([extras]).hex() if plan.extras else ""
    largest_plain = max(plain, default=None)
    return Record(options.choices, layout, downloads, largest_plain, files, owners, requirements)


def _divided_families(
    layout: Layout, results: Mapping[PreparedWheel, WheelResult], registry: Registry
) -> Iterator[DividedFamily]:
    """Describe each family by the host for which its wheels are the largest."""
    for family in registry.ordered(layout.divided_families):
        members, described = set(registry.members(family)), []
        for result in results.values():
            own = [output for output in result.outputs if members.intersection(output.gpus)]
            by_gpu = {
                gpu: sum(output.size for output in own if gpu in output.gpus)
                for gpu in result.downloads
                if gpu in members
            }
            described.append(DividedFamily(family, sum(output.size for output in own), by_gpu))
        largest = max(described, key=lambda divided: divided.size)
        if largest.by_gpu:
            yield largest
