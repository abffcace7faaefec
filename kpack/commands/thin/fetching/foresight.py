"""Tell from the wheels' lists of files what a run will take, and refuse one that cannot succeed."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from kpack.commands.thin.earlier_outputs import other_thinning, thinned_for
from kpack.commands.thin.fetching.inputs import Input
from kpack.commands.thin.results import Forecast
from kpack.commands.thin.run import ThinRun
from kpack.commands.thin.shrinking import batches, may_be_binary, unpacked_bytes
from kpack.diagnostics.notices import Notice, about, notice
from kpack.io.scratch import require_space
from kpack.scan.coverage import gpus_with_code
from kpack.scan.inventory import Inventory
from kpack.scan.refusals import refuse_if_split
from kpack.sizes import format_size, some_of
from kpack.thinning.options import ThinOptions
from kpack.thinning.plan import kept_files
from kpack.thinning.results import ThinResult
from kpack.wheels.reader import Wheel


class Cost(NamedTuple):
    """What one wheel takes, in bytes.

    Attributes:
        download: What is still to be downloaded.
        spared: How much of that only the user's hash makes necessary.
        unpacked: The most scratch space that its libraries take at one time.
        plain: The files that go into the output as they are.
        libraries: The compressed size of those that may shrink.
        to_verify: The scratch space that `--verify` takes.
    """

    download: int
    spared: int = 0
    unpacked: int = 0
    plain: int = 0
    libraries: int = 0
    to_verify: int = 0


def cost_of(wheel: Input, options: ThinOptions) -> Cost:
    """Work out what it takes to thin `wheel`."""
    whole = wheel.download.file.cost([range(wheel.content.size)]) if wheel.download else 0
    if wheel.listing is None:
        return Cost(whole, libraries=wheel.content.size)
    names, members = wheel.kept_members(options), wheel.listing.wheel.members
    needed = whole
    if wheel.download:
        needed = wheel.download.file.cost(wheel.download.ranges_of(names))
    kept = [members[name] for name in names]
    libraries = sum(member.stored.size for member in kept if may_be_binary(member))
    return Cost(
        download=whole if wheel.must_be_hashed else needed,
        spared=whole - needed if wheel.must_be_hashed else 0,
        unpacked=max(sum(map(unpacked_bytes, batch)) for batch in batches(kept)),
        plain=sum(member.stored.size for member in kept) - libraries,
        libraries=libraries,
        to_verify=2 * sum(map(unpacked_bytes, kept)) if options.verify else 0,
    )


def review(wheel: Input, run: ThinRun) -> list[Notice]:
    """Refuse `wheel` if its list of files shows that it cannot be thinned. Return the warnings."""
    options, listing, notices = run.options, wheel.listing, []
    if not options.local_version:
        path = run.delivery.claim(wheel.name, wheel.path)
        if run.delivery.out is not None and path.name not in run.replaceable:
            notices += _other_thinning(path, listing, run)
    if listing is not None and not run.refusals.has_unknown_keys(listing):
        with run.refusals.collected():
            refuse_if_split(listing)
            if listing.databases and options.local_version:
                run.pins.refuse_label(wheel.name)
        notices += _lacking_gpus(listing, options)
    return about(wheel.path.name, notices)


def _other_thinning(path: Path, listing: Inventory[Wheel] | None, run: ThinRun) -> list[Notice]:
    old, kept = thinned_for(path, run.lasting), run.options.kept_gpus
    certain = kept.intersection(db.key for db in listing.databases.values()) if listing else set()
    return [other_thinning(path, old)] if old and not certain <= old <= kept else []


def _lacking_gpus(listing: Inventory[Wheel], options: ThinOptions) -> list[Notice]:
    """Warn of the named GPUs that no kernel database has, or that an earlier thinning left out."""
    registry, databases = options.registry, listing.databases
    if listing.manifest and listing.manifest.partial:
        served, what = set(listing.manifest.gpus), "it was thinned already, and has no code"
    else:
        kept = (databases[name] for name in kept_files(listing, options))
        served = {gpu for database in kept if not database.is_optional for gpu in database.gpus}
        what = "it has kernel databases, but none"
        if all(database.is_optional for database in databases.values()):
            return []
    lacking = []
    for key in options.choice.keys:
        usable = {other for gpu in registry.members(key) for other in _usable_by(gpu, options)}
        if served.isdisjoint(usable):
            lacking.append(key)
    if len(lacking) < len(options.choice.keys):
        optional = (*options.choice.detected, *options.choice.overridden)
        lacking = [key for key in lacking if key not in optional]
    if not lacking or options.keeps_every_gpu:
        return []
    others = listing.manifest.gpus if listing.manifest else gpus_with_code(listing)
    return [notice("lacks-gpu", f"{what} for {', '.join(lacking)}; only for {', '.join(others)}")]


def _usable_by(gpu: str, options: ThinOptions) -> tuple[str, ...]:
    return (*options.identities(gpu), *options.registry.nodes[gpu].runs_code_of)


def announce_hashing(costs: dict[Input, Cost], announce: Callable[[str], None]) -> None:
    names = [wheel.path.name for wheel, cost in costs.items() if cost.spared]
    if names:
        spared = format_size(sum(cost.spared for cost in costs.values()))
        announce(
            f"to check the hashes that you gave, kpack downloads all of {some_of(names)};"
            f" --trust-server skips that check, and saves {spared}"
        )


def require_room(costs: dict[Input, Cost], run: ThinRun) -> None:
    """Refuse if the disks cannot hold even the least that the run takes."""
    assert run.delivery.out is not None
    download, unpacked, output = _least(costs)
    run.lasting.require(unpacked)
    if os.stat(run.delivery.out).st_dev == os.stat(run.lasting.folder).st_dev:
        output = max(output, unpacked)
    require_space(run.delivery.out, download + output, "free some, or choose another folder")


def _least(costs: dict[Input, Cost]) -> tuple[int, int, int]:
    """Add up the download, the scratch space and the output that are certain."""
    download = output = 0
    for wheel, cost in costs.items():
        # Without a database, it may have no GPU code, and then only its libraries are downloaded.
        is_certain = wheel.listing is None or bool(wheel.listing.databases)
        download += cost.download if is_certain else min(cost.download, cost.libraries)
        output += cost.plain if is_certain else 0
    return download, max((cost.unpacked for cost in costs.values()), default=0), output


def forecast(costs: dict[Input, Cost], unknown: Sequence[str]) -> Forecast:
    least_download, unpacked, least_output = _least(costs)
    download = sum(cost.download for cost in costs.values())
    libraries = sum(cost.libraries for cost in costs.values())
    output = libraries + sum(cost.plain for cost in costs.values())
    verifying = max((cost.to_verify for cost in costs.values()), default=0)
    if libraries:
        unknown = ["how much of the libraries is your GPUs' code", *unknown]
    for wheel in costs:
        if wheel.listing is None:
            what = "the size, files" if not wheel.content.size else "the files"
            unknown = [*unknown, f"{what} and dependencies of {wheel.path}: no ranges are served"]
    return Forecast(
        download_bytes=download,
        least_disk_bytes=least_download + max(unpacked, least_output),
        # The thinned libraries wait in scratch space until the output is written.
        most_disk_bytes=download + libraries + max(unpacked, output + verifying),
        unknown=tuple(unknown),
    )


def estimate(wheel: Input, cost: Cost, options: ThinOptions) -> ThinResult:
    """Describe, for a dry run, a wheel that is not downloaded."""
    assert wheel.download is not None
    members = wheel.listing.wheel.members if wheel.listing else {}
    kept = wheel.kept_members(options) if wheel.listing else set()
    served = wheel.download.file.served
    planned = served.version.size and min(served.received + cost.download, served.version.size)
    return ThinResult(
        source=wheel.path,
        size=wheel.content.size,
        outputs=(),
        downloads={},
        scratch_bytes=0,
        notices=options.choice.notices,
        installed_before=sum(member.size for member in members.values()),
        installed_after=sum(members[name].size for name in kept),
        leftovers=(),
        size_with_compress=None,
        fetch=wheel.report(planned),
    )
