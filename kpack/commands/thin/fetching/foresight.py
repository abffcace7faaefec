"""Tell from the wheels' lists of files what a run will take, and refuse one that cannot succeed."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from kpack.commands.thin.earlier_outputs import other_thinning, thinned_for
from kpack.commands.thin.fetching.choice import Choice
from kpack.commands.thin.fetching.inputs import Input
from kpack.commands.thin.run import ThinRun
from kpack.commands.thin.shrinking import batches, may_be_binary, unpacked_bytes
from kpack.diagnostics.notices import Notice, about, notice
from kpack.io.scratch import require_space
from kpack.scan.coverage import gpus_with_code
from kpack.scan.inventory import Inventory
from kpack.sizes import format_size, some_of
from kpack.thinning.options import ThinOptions
from kpack.thinning.plan import kept_files
from kpack.thinning.results import Forecast, ThinResult
from kpack.wheels.reader import Wheel


class Cost(NamedTuple):
    """What one wheel takes, in bytes.

    Attributes:
        download: What is still to be downloaded.
        spared: How much of that only the user's hash makes necessary.
        doubtful: How much of it is needed only if the wheel has GPU code.
        unpacked: The most scratch space that its libraries take at one time.
        least_output: The files that are certain to go into an output as they are.
        most_output: All that may go there.
        libraries: The compressed size of those that may shrink.
        to_verify: The scratch space that `--verify` takes.
    """

    download: int
    spared: int = 0
    doubtful: int = 0
    unpacked: int = 0
    least_output: int = 0
    most_output: int = 0
    libraries: int = 0
    to_verify: int = 0


def review(choice: Choice, run: ThinRun) -> list[Notice]:
    """Refuse the wheels whose lists of files show that they cannot be thinned. Return warnings."""
    notices = []
    for host in choice.hosts:
        if host.lacking:
            notices.append(notice("lacks-gpu", f"{host.project}: {'; '.join(host.lack())}"))
    for wheel in choice.wheels:
        if not wheel.note.verdict:
            notices += about(wheel.path.name, _review(wheel, run))
    return notices


def _review(wheel: Input, run: ThinRun) -> list[Notice]:
    options, listing, notices = run.options, wheel.listing, []
    if not options.local_version:
        path = run.delivery.claim(wheel.name, wheel.path)
        if run.delivery.out is not None and path.name not in run.replaceable:
            notices += _other_thinning(path, listing, run)
    if listing is not None and run.refusals.accepts(listing):
        if listing.databases and options.local_version:
            with run.refusals.collected():
                run.pins.refuse_label(wheel.name)
        notices += _lacking_gpus(listing, options)
    return notices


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
    lacking = options.choice.required(lacking)
    if not lacking or options.keeps_every_gpu:
        return []
    others = listing.manifest.gpus if listing.manifest else gpus_with_code(listing)
    return [notice("lacks-gpu", f"{what} for {', '.join(lacking)}; only for {', '.join(others)}")]


def _usable_by(gpu: str, options: ThinOptions) -> tuple[str, ...]:
    return (*options.identities(gpu), *options.registry.nodes[gpu].runs_code_of)


def prepare(
    wheels: Sequence[Input], run: ThinRun, announce: Callable[[str], None] | None
) -> dict[Input, Cost]:
    """Work out what `wheels` take. Say if hashes add to that, and refuse if there is no room."""
    costs = {}
    for wheel in wheels:
        if not wheel.note.verdict:
            costs[wheel] = _cost_of_thinning(wheel, run.options)
        elif wheel.needs_whole_file and wheel.download:
            costs[wheel] = Cost(wheel.download.cost())
    total = _total(costs)
    if announce and total.spared:
        names = some_of([wheel.path.name for wheel, cost in costs.items() if cost.spared])
        announce(
            f"to check the hashes that you gave, kpack downloads all of {names};"
            f" --trust-server skips that check, and saves {format_size(total.spared)}"
        )
    if run.delivery.out is not None and not run.options.dry_run:
        run.lasting.require(total.unpacked)
        is_one_disk = os.stat(run.delivery.out).st_dev == os.stat(run.lasting.folder).st_dev
        least = _least_disk(total if is_one_disk else total._replace(unpacked=0))
        require_space(run.delivery.out, least, "free some, or choose another folder")
    return costs


def _cost_of_thinning(wheel: Input, options: ThinOptions) -> Cost:
    whole = wheel.download.cost() if wheel.download else 0
    if wheel.listing is None:
        return Cost(whole, most_output=wheel.content.size, libraries=wheel.content.size)
    names, members = wheel.kept_members(), wheel.listing.wheel.members
    needed = wheel.download.cost(names) if wheel.download else 0
    download = whole if wheel.must_be_hashed else needed
    kept = [members[name] for name in names]
    output = sum(member.stored.size for member in kept)
    libraries = sum(member.stored.size for member in kept if may_be_binary(member))
    # Without a database, it may have no GPU code, and then only its libraries are downloaded.
    is_certain = bool(wheel.listing.databases)
    return Cost(
        download=download,
        spared=download - needed,
        doubtful=0 if is_certain else max(download - libraries, 0),
        unpacked=max(sum(map(unpacked_bytes, batch)) for batch in batches(kept)),
        least_output=output - libraries if is_certain else 0,
        most_output=output,
        libraries=libraries,
        to_verify=2 * sum(map(unpacked_bytes, kept)) if options.verify else 0,
    )


def _total(costs: dict[Input, Cost]) -> Cost:
    """Add up `costs`. Each wheel uses the scratch space that the one before has freed."""
    each = [Cost(0), *costs.values()]
    return Cost(*map(sum, zip(*each, strict=True)))._replace(
        unpacked=max(cost.unpacked for cost in each), to_verify=max(cost.to_verify for cost in each)
    )


def _least_disk(total: Cost) -> int:
    return total.download - total.doubtful + max(total.unpacked, total.least_output)


def forecast(costs: dict[Input, Cost], writes_lock: bool) -> Forecast:
    total, unknown, doubted = _total(costs), [], []
    for wheel in costs:
        if wheel.listing is None:
            what = "the size, files" if not wheel.content.size else "the files"
            unknown.append(f"{what} and dependencies of {wheel.path}: no ranges are served")
        elif writes_lock and wheel.download and not (wheel.note.verdict or wheel.listing.databases):
            doubted.append(wheel.name.project)
    if doubted:
        unknown.insert(0, f"whether there is GPU code in {some_of(doubted)}")
    if total.libraries:
        unknown.insert(0, "how much of the libraries is your GPUs' code")
    # The thinned libraries wait in scratch space until the output is written.
    most = total.libraries + max(total.unpacked, total.most_output + total.to_verify)
    return Forecast(total.download, _least_disk(total), total.download + most, tuple(unknown))


def estimate(wheel: Input, cost: Cost, options: ThinOptions) -> ThinResult:
    """Describe, for a dry run, a wheel that is not downloaded."""
    assert wheel.download is not None
    members = wheel.listing.wheel.members if wheel.listing else {}
    kept = wheel.kept_members() if wheel.listing else set()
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
