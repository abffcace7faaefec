"""Refuse a `--local-version` label that would keep another wheel of the run from installing."""

from collections import defaultdict

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kpack.errors import KpackError
from kpack.release.labels import labelled
from kpack.wheels.names import WheelName
from kpack.wheels.reader import Wheel


class Pins:
    """What the wheels of a run require of each other."""

    def __init__(self) -> None:
        self._by_project: dict[str, list[tuple[str, Requirement]]] = defaultdict(list)

    def add(self, wheel: Wheel) -> None:
        for extra, requirement in wheel.metadata.requirements():
            if extra is None:
                project = canonicalize_name(requirement.name)
                self._by_project[project].append((wheel.path.name, requirement))

    def refuse_label(self, name: WheelName) -> None:
        """Raise if some wheel accepts the fat wheel `name`, but would not with a label."""
        versions = [name.version, labelled(name.version, "label")]
        for other, requirement in self._by_project[name.project]:
            if list(requirement.specifier.filter(versions, prereleases=True)) == [name.version]:
                raise KpackError(
                    f"{other} requires {requirement}, which no labelled version of it meets",
                    "leave out --local-version, and give each GPU a folder of its own",
                )
