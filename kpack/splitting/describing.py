"""Describe what a split wrote, as its result."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kpack.diagnostics.notices import Notice, in_report_order
from kpack.gpus.registry import Registry
from kpack.io.streams import sha256
from kpack.release.metadata import extra_name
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
from kpack.splitting.advice import advice_for, pypi_objections, shareable_bytes
from kpack.splitting.drafts import DraftedRelease
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.splitting.release import ReleasePlan
from kpack.wheels.names import project_of_file

_LISTING_ORDER = ("copy", "host", "variant", "device", "switch", "auto")
# A plain install fails, or gets fewer GPUs, while a host is on the index without the rest.
_UPLOAD_ORDER = ("device", "switch", "auto", "copy", "host")


def describe(
    prepared: Sequence[PreparedWheel],
    releases: Sequence[DraftedRelease],
    outputs: Mapping[PreparedWheel, Sequence[Output]],
    notices: Mapping[PreparedWheel, Sequence[Notice]],
    options: SplitOptions,
) -> Result:
    """Describe the `prepared` wheels, in their order, and then their releases."""
    release_of = {fat: release for release in releases for fat in release.plan.wheels}
    results = {}
    for fat in prepared:
        installs, by_gpu = {}, {}
        if fat.gpus:
            name, (plain, by_key, _) = fat.name.project, release_of[fat].downloads[fat]
            installs = {name: plain} | {f"{name}[{extra_name(key)}]": by_key[key] for key in by_key}
            by_gpu = {gpu: by_key[gpu] for gpu in fat.gpus}
        results[fat] = WheelResult(
            source=fat.path,
            size=fat.size,
            outputs=tuple(sorted(outputs[fat], key=lambda own: _LISTING_ORDER.index(own.role))),
            downloads=by_gpu,
            scratch_bytes=fat.scratch_bytes,
            notices=in_report_order(notices[fat]),
            runtime=fat.oldest_runtime,
            installs=installs,
            source_sha256=fat.source_sha256,
        )
    in_order = dict.fromkeys(release_of[fat] for fat in prepared)
    described = tuple(_describe_release(release, results, options) for release in in_order)
    return Result(tuple(results.values()), options.dry_run, options.verify, described)


def _describe_release(
    release: DraftedRelease, of_all: Mapping[PreparedWheel, WheelResult], options: SplitOptions
) -> Release:
    plan, history = release.plan, release.plan.history
    results = {fat: of_all[fat] for fat in plan.hosts}
    outputs = list(dict.fromkeys(output for own in results.values() for output in own.outputs))
    uploads = [output for role in _UPLOAD_ORDER for output in outputs if output.role == role]
    record = _record(plan, results, uploads, options)
    history.refuse_changes(record)
    shareable = 0 if options.share else shareable_bytes(plan.wheels)
    return Release(
        name=plan.hosts[0].name.project,
        version=plan.hosts[0].name.version,
        default=options.default if plan.sets else "none",
        projects=_projects(uploads, history.published_files),
        shareable_bytes=shareable,
        variants=tuple(output.path for output in outputs if output.role == "variant"),
        pypi_objections=pypi_objections(release),
        advice=tuple(advice_for(release, outputs, shareable, options)),
        left_out=options.registry.ordered({gpu for fat in results for gpu in fat.left_out}),
        divided_families=tuple(_divided_families(plan.layout, results, options.registry)),
        moves_databases=any(devices.moves_databases for devices in plan.sets),
        index_url=options.index_url,
        find_links=options.find_links,
        previous=history.compare(record) if options.previous else None,
        record=record,
    )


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
    uploads: Sequence[Output],
    options: SplitOptions,
) -> Record:
    """Record this run, together with any earlier ones for the same version."""
    earlier, project = plan.history.continued.record, plan.hosts[0].name.project
    downloads = {str(fat.name): result.downloads for fat, result in results.items()}
    plain = [result.installs[project] for result in results.values() if result.installs]
    extras = json.dumps([options.default, plan.extras]).encode()
    return Record(
        choices=options.choices,
        layout=replace(plan.layout, wheels={**earlier.layout.wheels, **plan.layout.wheels}),
        downloads={**earlier.downloads, **downloads},
        plain_download=max(plain, default=None),
        files={**plan.history.published_files, **{own.path.name: own.sha256 for own in uploads}},
        owners={**earlier.owners, **plan.owners},
        requirements=sha256([extras]).hex() if plan.extras else "",
    )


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
