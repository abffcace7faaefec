"""`--previous`: compare a release with the one before it."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from kpack.errors import KpackError
from kpack.release.previous import PreviousRelease, previous_of
from kpack.results import Change, Comparison, WheelResult
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel, by_release
from kpack.wheels.install_scope import InstallScope
from kpack.wheels.names import WheelName


def refuse_dropped_gpus(prepared: Sequence[PreparedWheel], options: SplitOptions) -> None:
    """Raise if the last release served a GPU that this one does not, unless that is allowed."""
    if not options.previous:
        return
    pairs = [
        (own, previous_of(own[0].wheel.name, options.previous)) for own in by_release(prepared)
    ]
    if not any(previous for _, previous in pairs):
        theirs = ", ".join(dict.fromkeys(release.name for release in options.previous))
        ours = ", ".join(dict.fromkeys(wheel.wheel.name.project for wheel in prepared))
        raise KpackError(f"--previous is a release of {theirs}, not of {ours}")
    lines, refused = [], set[str]()
    for wheels, previous in pairs:
        for place, gpus in _dropped(wheels, previous).items() if previous else ():
            if lost := options.registry.ordered(gpus.difference(options.may_drop)):
                assert previous is not None
                lines.append(f"{place} has no code for {', '.join(lost)}; {previous.version} had")
                refused.update(lost)
    if refused:
        flag = f"--allow-drop {','.join(options.registry.ordered(refused))}"
        raise KpackError(
            "a GPU that the last release served is gone, so nothing was written",
            *lines,
            f"if that is meant, pass {flag}",
            kind="gpu-dropped",
        )


def _dropped(wheels: Sequence[PreparedWheel], previous: PreviousRelease) -> dict[str, set[str]]:
    """Find the GPUs that each host has lost, and then those that only a retired host had."""
    dropped = {}
    for wheel in wheels:
        dropped[wheel.path.name] = _served_before(wheel.wheel.name, previous) - set(wheel.gpus)
    before = {gpu for downloads in previous.downloads.values() for gpu in downloads}
    named = set[str]().union(*dropped.values(), *(wheel.gpus for wheel in wheels))
    return {**dropped, wheels[0].wheel.name.stem: before - named}


def _served_before(host: WheelName, previous: PreviousRelease) -> set[str]:
    """Return the GPUs of the hosts that `host` replaces: for its Python, or else its platform."""
    scope = InstallScope.of(host.tags)
    scopes = {old: InstallScope.of(old.tags) for old in previous.downloads}
    same_tags = [old for old in scopes if old.tags == host.tags]
    same_python = [old for old in scopes if scopes[old].overlaps(scope)]
    same_platform = [old for old in scopes if any(map(scopes[old].runs_on, scope.platforms))]
    served = [set(previous.downloads[old]) for old in same_tags or same_python or same_platform]
    return set.intersection(*served) if served else set()


def compare(
    results: Mapping[PreparedWheel, WheelResult], projects: Collection[str], options: SplitOptions
) -> Comparison | None:
    """Describe how the release of `results`, with its `projects`, differs from the last."""
    if not options.previous:
        return None
    host = next(iter(results)).wheel.name
    previous = previous_of(host, options.previous)
    before = _largest(previous.downloads.values() if previous else ())
    after = _largest(result.downloads for result in results.values())
    plain_before = previous.plain_downloads.values() if previous else ()
    plain_after = [one.installs[host.project] for one in results.values() if one.installs]
    dropped = set[str]().union(*_dropped(list(results), previous).values()) if previous else ()
    gpus = options.registry.ordered({*before, *after})
    return Comparison(
        version=previous.version if previous else None,
        downloads={gpu: Change(before.get(gpu), after.get(gpu)) for gpu in gpus},
        plain_download=Change(max(plain_before, default=None), max(plain_after, default=None)),
        dropped_gpus=options.registry.ordered(dropped),
        new_projects=tuple(one for one in projects if not previous or one not in previous.projects),
    )


def _largest(downloads: Iterable[Mapping[str, int]]) -> dict[str, int]:
    largest: dict[str, int] = {}
    for of_host in downloads:
        for gpu, size in of_host.items():
            largest[gpu] = max(size, largest.get(gpu, 0))
    return largest
