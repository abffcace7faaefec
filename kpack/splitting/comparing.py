"""`--previous`: compare a release with the one before it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.release.previous import PreviousRelease, previous_of
from kpack.release.versions import newest_build
from kpack.results import Change, Comparison, Record
from kpack.sizes import some_of
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel, by_release
from kpack.wheels.install_scope import InstallScope
from kpack.wheels.names import WheelName, canonical_version, project_of_file


def refuse_losses(prepared: Sequence[PreparedWheel], options: SplitOptions) -> None:
    """Raise if the last release served a GPU, a Python or a platform that this one does not."""
    has_previous = False
    for wheels in by_release(prepared):
        if previous := previous_of(wheels[0].wheel.name, options.previous):
            has_previous = True
            _refuse_dropped_gpus(wheels, previous, options)
            _refuse_dropped_hosts([fat.wheel.name for fat in wheels], previous, options.allow_drop)
            _refuse_rival_hosts([fat.wheel.name for fat in wheels], previous)
    if options.previous and not has_previous:
        theirs = ", ".join(dict.fromkeys(release.name for release in options.previous))
        ours = ", ".join(dict.fromkeys(fat.wheel.name.project for fat in prepared))
        raise KpackError(f"--previous is a release of {theirs}, not of {ours}")


def is_continued(previous: PreviousRelease, hosts: Iterable[WheelName]) -> bool:
    """Whether `hosts` add to the last release, whose wheels then stay on the index beside them."""
    new, old = newest_build(hosts), newest_build(previous.gpus_by_host)
    return previous.is_published and (new.release, new.build) == (old.release, old.build)


def published_hosts(
    hosts: Sequence[WheelName], options: SplitOptions
) -> tuple[list[WheelName], tuple[str, ...]]:
    """Return the hosts that `hosts` join on the index, and the tags of those that share."""
    previous = previous_of(hosts[0], options.previous)
    if previous and is_continued(previous, hosts):
        return list(previous.gpus_by_host), previous.record.layout.sharing_tags
    return [], ()


def _refuse_rival_hosts(hosts: Sequence[WheelName], previous: PreviousRelease) -> None:
    """Raise if users of a published host that shares its device wheels would get a new host's."""
    published = previous.gpus_by_host if is_continued(previous, hosts) else {}
    for new, old in product(hosts, published):
        is_sharer = published[old] and old.tag in previous.record.layout.sharing_tags
        if is_sharer and new not in published and _may_be_passed_over(new, old):
            raise KpackError(
                f"an installer could pair the published {old} with the device wheels of {new}",
                "nothing was written. Build the release with a new version or a build tag",
                kind="already-published",
            )


def _may_be_passed_over(new: WheelName, old: WheelName) -> bool:
    """Whether an installer that could take `new` may prefer `old`."""
    new_abi, old_abi = (name.tag.split("-")[1] for name in (new, old))
    if new_abi != old_abi and not new_abi.startswith(("abi3", "none")):
        return False  # a wheel for just one Python comes first
    libraries = ["+".join({tag.platform[:4] for tag in name.tags}) for name in (new, old)]
    is_other_libc = sorted(libraries) == ["many", "musl"]
    return not is_other_libc and InstallScope.of(new.tags).overlaps(InstallScope.of(old.tags))


def _refuse_dropped_gpus(
    wheels: Sequence[PreparedWheel], previous: PreviousRelease, options: SplitOptions
) -> None:
    lines, refused = [], set[str]()
    for place, gpus in _dropped_gpus(wheels, previous).items():
        if lost := options.registry.ordered(gpus.difference(options.allow_drop)):
            lines.append(f"{place} has no code for {', '.join(lost)}; {previous.version} had")
            refused.update(lost)
    if refused:
        raise KpackError(
            "a GPU that the last release served is gone, so nothing was written",
            *lines,
            f"if that is meant, pass --allow-drop {','.join(options.registry.ordered(refused))}",
            kind="gpu-dropped",
        )


def _dropped_gpus(
    wheels: Sequence[PreparedWheel], previous: PreviousRelease
) -> dict[str, set[str]]:
    """Find the GPUs that each host has lost, and then those that only a retired host had."""
    dropped = {}
    for fat in wheels:
        dropped[fat.path.name] = _served_before(fat.wheel.name, previous) - set(fat.gpus)
    if not is_continued(previous, (fat.wheel.name for fat in wheels)):
        before = set[str]().union(*previous.gpus_by_host.values())
        named = set[str]().union(*dropped.values(), *(fat.gpus for fat in wheels))
        dropped[wheels[0].wheel.name.stem] = before - named
    return dropped


def _served_before(host: WheelName, previous: PreviousRelease) -> set[str]:
    """Return the GPUs of the hosts that `host` replaces: for its Python, or else its platform."""
    scope, gpus = InstallScope.of(host.tags), previous.gpus_by_host
    scopes = {old: InstallScope.of(old.tags) for old in gpus}
    same_tags = [old for old in scopes if old.tags == host.tags]
    same_python = [old for old in scopes if scopes[old].overlaps(scope)]
    same_platform = [old for old in scopes if any(map(scopes[old].runs_on, scope.platforms))]
    served = [gpus[old] for old in same_tags or same_python or same_platform]
    return set.intersection(*served) if served else set()


def _refuse_dropped_hosts(
    hosts: Sequence[WheelName], previous: PreviousRelease, allowed: Collection[str]
) -> None:
    if is_continued(previous, hosts):
        return
    lost = {}
    for old in previous.gpus_by_host:
        python, abi, platforms = old.tag.split("-")
        on_platform = [new for new in hosts if _has_platforms_of(new, old)]
        is_allowed = any(re.search(rf"\b{word}(\b|_)", old.tag) for word in allowed)
        if not is_allowed and not any(_has_python_of(new, old) for new in on_platform):
            name = abi if abi.startswith(python) else python
            lost[old] = (name if on_platform else platforms).partition(".")[0]
    if lost:
        raise KpackError(
            "a Python or platform that the last release served is gone, so nothing was written",
            *(f"no wheel takes the place of {old}" for old in lost),
            f"if that is meant, pass --allow-drop {','.join(dict.fromkeys(lost.values()))}",
            kind="host-dropped",
        )


def _has_platforms_of(new: WheelName, old: WheelName) -> bool:
    """Whether `new` is for each system, processor and C library that `old` was for."""
    return new.tag.endswith("-any") or _platforms(old) <= _platforms(new)


def _platforms(name: WheelName) -> set[str]:
    """Return a wheel's platform tags, without the versions of the system that they need."""
    return {re.sub(r"^many|(?<=linux)\d+|_\d+_\d+(?=_)", "", tag.platform) for tag in name.tags}


def _has_python_of(new: WheelName, old: WheelName) -> bool:
    """Whether `new` is for the oldest Python that `old` was for, and is free-threaded if it was."""
    if InstallScope.of(old.tags).minors[0] not in InstallScope.of(new.tags).minors:
        return False
    new_abi, old_abi = (name.tag.split("-")[1] for name in (new, old))
    return new_abi == "none" or new_abi.endswith("t") == old_abi.endswith("t")


def owner_notices(owners: Mapping[str, str], previous: PreviousRelease) -> Iterator[Notice]:
    """Warn if files at fixed paths pass to another project. `Record` explains `owners`."""
    before = previous.record.owners
    changes = [
        f"{files} from {before[files]} to {project}"
        for files, project in owners.items()
        if before.get(files, project) != project
    ]
    if changes:
        message = f"database files would pass to another project: {some_of(changes)}"
        outcome = "their paths are fixed, so pip would delete them along with the old one"
        remedy = "Keep the last grouping and prefix, and name what it moved with --databases"
        yield notice("owner-changed", f"{message}; {outcome}. {remedy}")


def published_files(host: WheelName, options: SplitOptions) -> Mapping[str, str | None]:
    """Return the hash of each file that the index already has for the version of `host`."""
    previous = previous_of(host, options.previous)
    if (
        previous
        and previous.is_published
        and canonical_version(previous.version) == host.release[1]
    ):
        return previous.record.files
    return {}


def refuse_changes(hosts: Sequence[WheelName], record: Record, options: SplitOptions) -> None:
    """Raise if `record` does not fit the files that are published under the same version."""
    published, previous = (
        published_files(hosts[0], options),
        previous_of(hosts[0], options.previous),
    )
    changed = [
        name for name, old in published.items() if old and record.files[name] not in (old, None)
    ]
    if changed:
        cause = f"the last release has {some_of(changed)}, with other bytes"
    elif (
        previous
        and is_continued(previous, hosts)
        and previous.record.requirements != record.requirements
    ):
        cause = "the published wheels of this version require other device wheels than these would"
    else:
        return
    raise KpackError(
        f"{cause}, so nothing was written",
        "an index never lets a file be replaced: build with a new version or a build tag",
        "a Python can be added to a published version only if its wheel has the same GPUs",
        "if the published wheels differ in their GPUs or use --share, pass all of them again too",
        kind="already-published",
    )


def compare(wheels: Sequence[PreparedWheel], record: Record, options: SplitOptions) -> Comparison:
    """Describe how the release of `wheels`, with its `record`, differs from the last."""
    previous = previous_of(wheels[0].wheel.name, options.previous)
    before = _largest(previous.record.downloads.values() if previous else ())
    after = _largest(record.downloads.values())
    dropped = set[str]().union(*_dropped_gpus(wheels, previous).values()) if previous else ()
    gpus = options.registry.ordered({*before, *after})
    plain_before = previous.record.plain_download if previous else None
    known = previous.projects if previous else set()
    projects = dict.fromkeys(map(project_of_file, record.files))
    return Comparison(
        version=previous.version if previous else None,
        downloads={gpu: Change(before.get(gpu), after.get(gpu)) for gpu in gpus},
        plain_download=Change(plain_before, record.plain_download),
        dropped_gpus=options.registry.ordered(dropped),
        new_projects=tuple(project for project in projects if project not in known),
        kept_choices=options.kept_choices,
    )


def _largest(downloads: Iterable[Mapping[str, int]]) -> dict[str, int]:
    largest: dict[str, int] = {}
    for of_host in downloads:
        for gpu, size in of_host.items():
            largest[gpu] = max(size, largest.get(gpu, 0))
    return largest
