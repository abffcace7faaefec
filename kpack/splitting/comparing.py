"""`--previous`: compare a release with the one before it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.release.previous import NO_RELEASE, previous_of
from kpack.release.versions import newest_build
from kpack.results import Change, Comparison, Record
from kpack.sizes import some_of
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.wheels.install_scope import InstallScope
from kpack.wheels.names import WheelName, canonical_version, project_of_file


def refuse_foreign_previous(prepared: Sequence[PreparedWheel], options: SplitOptions) -> None:
    """Raise if `--previous` has a release of none of the projects that are being split."""
    theirs = dict.fromkeys(release.name for release in options.previous)
    ours = dict.fromkeys(fat.name.project for fat in prepared)
    if theirs and theirs.keys().isdisjoint(ours):
        raise KpackError(
            f"--previous is a release of {', '.join(theirs)}, not of {', '.join(ours)}"
        )


class History:
    """The `wheels` of one release, beside the release before it.

    Attributes:
        last: That release. It is empty without `--previous`, and for a new project.
        published_files: The hash of each file that the index already has for this version.
        continued: `last`, if `wheels` join its hosts on the index. Otherwise an empty release.
    """

    def __init__(self, wheels: Sequence[PreparedWheel], options: SplitOptions) -> None:
        self._wheels, self._options = wheels, options
        self._hosts = [fat.name for fat in wheels]
        newest = newest_build(self._hosts)
        self.last = last = previous_of(newest, options.previous)
        self.published_files: Mapping[str, str | None] = {}
        self.continued = NO_RELEASE
        if last.is_published and canonical_version(last.version) == newest.release[1]:
            self.published_files = last.record.files
            if newest_build(last.gpus_by_host).build == newest.build:
                self.continued = last

    def refuse_losses(self) -> None:
        """Raise if the last release served a GPU, a Python or a platform that this one does not."""
        self._refuse_dropped_gpus()
        if self.continued is NO_RELEASE:
            self._refuse_dropped_hosts()
        else:
            self._refuse_rival_hosts()

    def _refuse_dropped_gpus(self) -> None:
        lines, refused, ordered = [], set[str](), self._options.registry.ordered
        for place, gpus in self._dropped_gpus().items():
            if lost := ordered(gpus.difference(self._options.allow_drop)):
                lines.append(f"{place} has no code for {', '.join(lost)}; {self.last.version} had")
                refused.update(lost)
        if refused:
            raise KpackError(
                "a GPU that the last release served is gone, so nothing was written",
                *lines,
                f"if that is meant, pass --allow-drop {','.join(ordered(refused))}",
                kind="gpu-dropped",
            )

    def _dropped_gpus(self) -> dict[str, set[str]]:
        """Find the GPUs that each host has lost, and then those that only a retired host had."""
        wheels, before = self._wheels, self.last.gpus_by_host
        dropped = {fat.path.name: _served_before(fat.name, before) - {*fat.gpus} for fat in wheels}
        if self.continued is NO_RELEASE:
            named = set[str]().union(*dropped.values(), *(fat.gpus for fat in wheels))
            dropped[wheels[0].name.stem] = set[str]().union(*before.values()) - named
        return dropped

    def _refuse_dropped_hosts(self) -> None:
        lost, allowed = {}, self._options.allow_drop
        for old in self.last.gpus_by_host:
            python, abi, platforms = old.tag.split("-")
            on_platform = [new for new in self._hosts if _has_platforms_of(new, old)]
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

    def _refuse_rival_hosts(self) -> None:
        """Raise if users of a published host would get a new host's wheels, not the shared ones."""
        published, sharing = self.last.gpus_by_host, self.last.record.layout.sharing_tags
        for new, old in product(self._hosts, published):
            is_sharer = published[old] and old.tag in sharing
            if is_sharer and new not in published and _may_be_passed_over(new, old):
                raise KpackError(
                    f"an installer could pair the published {old} with the device wheels of {new}",
                    "nothing was written. Build the release with a new version or a build tag",
                    kind="already-published",
                )

    def owner_notices(self, owners: Mapping[str, str]) -> Iterator[Notice]:
        """Warn if files at fixed paths pass to another project. `Record` explains `owners`."""
        before = self.last.record.owners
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

    def refuse_changes(self, record: Record) -> None:
        """Raise if `record` does not fit the files that are published under the same version."""
        published = self.published_files.items()
        changed = [name for name, old in published if old and record.files[name] not in (old, None)]
        if changed:
            cause = f"the last release has {some_of(changed)}, with other bytes"
        elif self.continued is NO_RELEASE or self.last.record.requirements == record.requirements:
            return
        else:
            cause = "this version's published wheels require other device wheels than these would"
        raise KpackError(
            f"{cause}, so nothing was written",
            "an index never lets a file be replaced: build with a new version or a build tag",
            "a Python can be added to a published version only if its wheel has the same GPUs",
            "if the published wheels differ in their GPUs or use --share, pass all of them again",
            kind="already-published",
        )

    def compare(self, record: Record) -> Comparison:
        """Describe how the release, with its `record`, differs from the last."""
        old, ordered = self.last.record, self._options.registry.ordered
        before, after = _largest(old.downloads.values()), _largest(record.downloads.values())
        gpus, known = ordered({*before, *after}), set(map(project_of_file, old.files))
        projects = dict.fromkeys(map(project_of_file, record.files))
        return Comparison(
            version=self.last.version or None,
            downloads={gpu: Change(before.get(gpu), after.get(gpu)) for gpu in gpus},
            plain_download=Change(old.plain_download, record.plain_download),
            dropped_gpus=ordered(set[str]().union(*self._dropped_gpus().values())),
            new_projects=tuple(project for project in projects if project not in known),
            kept_choices=self._options.kept_choices,
        )


def _served_before(host: WheelName, gpus: Mapping[WheelName, set[str]]) -> set[str]:
    """Return the `gpus` of the hosts that `host` replaces: for its Python, or else its platform."""
    scope, scopes = InstallScope.of(host.tags), {old: InstallScope.of(old.tags) for old in gpus}
    same_tags = [old for old in scopes if old.tags == host.tags]
    same_python = [old for old in scopes if scopes[old].overlaps(scope)]
    same_platform = [old for old in scopes if any(map(scopes[old].runs_on, scope.platforms))]
    served = [gpus[old] for old in same_tags or same_python or same_platform]
    return set.intersection(*served) if served else set()


def _has_platforms_of(new: WheelName, old: WheelName) -> bool:
    """Whether `new` is for each system, processor and C library that `old` was for."""
    return new.tag.endswith("-any") or _platforms(old) <= _platforms(new)


def _platforms(name: WheelName) -> set[str]:
    """Return a wheel's platform tags, without the versions of the system that they need."""
    return {re.sub(r"^many|(?<=linux)\d+|_\d+_\d+(?=_)", "", tag) for tag in name.platforms}


def _has_python_of(new: WheelName, old: WheelName) -> bool:
    """Whether `new` is for the oldest Python that `old` was for, and is free-threaded if it was."""
    if InstallScope.of(old.tags).minors[0] not in InstallScope.of(new.tags).minors:
        return False
    new_abi, old_abi = (name.tag.split("-")[1] for name in (new, old))
    return new_abi == "none" or new_abi.endswith("t") == old_abi.endswith("t")


def _may_be_passed_over(new: WheelName, old: WheelName) -> bool:
    """Whether an installer that could take `new` may prefer `old`."""
    new_abi, old_abi = (name.tag.split("-")[1] for name in (new, old))
    if new_abi != old_abi and not new_abi.startswith(("abi3", "none")):
        return False  # a wheel for just one Python comes first
    libraries = ["+".join({tag[:4] for tag in name.platforms}) for name in (new, old)]
    is_other_libc = sorted(libraries) == ["many", "musl"]
    return not is_other_libc and InstallScope.of(new.tags).overlaps(InstallScope.of(old.tags))


def _largest(downloads: Iterable[Mapping[str, int]]) -> dict[str, int]:
    largest: dict[str, int] = {}
    for of_host in downloads:
        for gpu, size in of_host.items():
            largest[gpu] = max(size, largest.get(gpu, 0))
    return largest
