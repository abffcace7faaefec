"""`--take GLOB=WHEEL`: choose which build supplies a file that differs between the builds."""

import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from kpack.errors import KpackError
from kpack.scan.builds.build import Build
from kpack.splitting.exclusion import matching
from kpack.wheels.reader import Wheel


class Takes:
    """The `--take` rules in `given`, checked against the builds in `wheels`.

    GLOB matches as for `--exclude`. WHEEL is a build's path, its file name, or a pattern for
    either, so that one rule can cover the builds for several Pythons.
    """

    def __init__(self, given: Iterable[str], wheels: Sequence[Wheel]) -> None:
        self._choices: list[tuple[str, str, list[Wheel]]] = []
        for text in given:
            pattern, _, build = text.partition("=")
            if not pattern or not build:
                raise KpackError(f"cannot read --take '{text}'", "write it like version.py=WHEEL")
            chosen = [fat for fat in wheels if _is_named(fat, build)]
            if not chosen:
                raise KpackError(f"--take '{text}': {build} is none of the builds")
            if not any(matching(pattern, wheel.members) for wheel in wheels):
                raise KpackError(f"--take '{text}': no build has such a file")
            self._choices.append((text, pattern, chosen))

    def __call__(self, names: Mapping[Build, str | None]) -> Build | None:
        """Return the build to take a file from, given its name in each. The first match wins."""
        for text, pattern, wheels in self._choices:
            builds = [build for build in names if build.wheel in wheels]
            if builds and matching(pattern, filter(None, names.values())):
                if len(builds) > 1:
                    labels = " and ".join(build.label for build in builds)
                    raise KpackError(f"--take '{text}' could mean {labels}")
                return builds[0]
        return None


def _is_named(wheel: Wheel, text: str) -> bool:
    if os.path.realpath(text) == os.path.realpath(wheel.path):
        return True
    return fnmatchcase(wheel.path.name, text) or fnmatchcase(wheel.path.as_posix(), text)
