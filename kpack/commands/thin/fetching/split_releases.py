"""A wheel that its publisher has split needs no thinning, but the extra for the user's GPUs."""

import shlex
from collections.abc import Container

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kpack.errors import KpackError
from kpack.io.urls import Url
from kpack.release.wheel_sets import Extras
from kpack.thinning.options import ThinOptions
from kpack.wheels.reader import Wheel


class SplitHost:
    """The extras of `wheel` for the GPUs in `options`.

    Attributes:
        projects: Its device wheels. It has none unless it is the host of a split release.
        wanted: The extras that bring the GPUs' code.
        lacking: The GPUs that it must serve, and has no extra for.
    """

    def __init__(self, wheel: Wheel, options: ThinOptions) -> None:
        self._wheel, self._options = wheel, options
        self._extras = Extras(wheel.metadata, wheel.manifest)
        self.project, self.projects = wheel.name.project, self._extras.projects
        keys = ["all"] if options.keeps_every_gpu else options.choice.keys
        by_key = {key: self._extras_for(key) for key in keys}
        self.wanted = list(dict.fromkeys(extra for found in by_key.values() for extra in found))
        self.lacking = options.choice.required([key for key in keys if not by_key[key]])
        self.with_extras = f"{self.project}[{','.join(self.wanted)}]"
        self.requirement = f"{self.with_extras}=={wheel.name.version}"

    def _extras_for(self, key: str) -> list[str]:
        """Find the extras for `key`, and for the usual overrides of its GPUs."""
        extras, options = self._extras, self._options
        if key == "all":
            return list(filter(None, [extras.extra_for(key)]))
        covered = set(options.registry.members(key)) if extras.needed_by(key) else set()
        keys = [key] if covered else []
        for gpu in options.registry.members(key):
            keys += [other for other in options.identities(gpu) if other not in covered]
        return list(filter(None, (extras.extra_for(key) for key in keys if extras.needed_by(key))))

    def requirements_beyond(self, locked: Container[str]) -> list[Requirement]:
        """List what the extras require, without markers, apart from the projects `locked`."""
        return [
            Requirement(f"{requirement.name}{requirement.specifier}")
            for extra, requirement in self._wheel.metadata.requirements()
            if extra in self.wanted
            and self._extras.may_apply(requirement, extra)
            and canonicalize_name(requirement.name) not in locked
        ]

    def lack(self) -> tuple[str, str]:
        return (
            f"it has no code for {', '.join(self.lacking)}",
            f"it has an extra for: {', '.join(self._extras.gpus(self._options.registry))}",
        )

    def refusal(self, index: Url | None) -> KpackError:
        headline = f"{self._wheel.path.name} is already split, so there is nothing to thin"
        if not self.wanted:
            return KpackError(headline, *self.lack())
        command = f'pip install "{self.requirement}"'
        if index:
            command += f" --index-url {shlex.quote(str(index))}"
        return KpackError(headline, "to download only your GPUs' code, run:", f"  {command}")
