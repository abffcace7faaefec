"""One build, and how its files are matched with those of other builds."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from kpack.formats import manifest
from kpack.scan.inventory import Inventory
from kpack.wheels.members import Member
from kpack.wheels.reader import Wheel
from kpack.wheels.record import UNHASHED
from kpack.wheels.unpacking import Unpacked

# auditwheel names its folder after the wheel, and each library in it after a hash of its bytes.
_VENDORED, _HASH = "*.libs/", re.compile(r"(?:-[0-9a-f]{8})+(?=\.[^/]*$)")
_DATA_FOLDER = re.compile(r"[^/]+\.data/")
_WRITTEN_AFRESH = (*UNHASHED, "METADATA", "WHEEL", manifest.FILE_NAME)


@dataclass(frozen=True, eq=False)
class Build:
    """A wheel that was compiled for some of a release's GPUs. Messages call it `label`."""

    label: str
    inventory: Inventory[Wheel]

    @property
    def wheel(self) -> Wheel:
        return self.inventory.wheel

    @cached_property
    def files(self) -> dict[str, Member]:
        """Its files, by a generalized path that depends on neither the wheel's name nor a hash."""
        skipped = {self.wheel.dist_info + name for name in _WRITTEN_AFRESH}
        keys = {name: self._key(name) for name in self.wheel.members if name not in skipped}
        uses = Counter(keys.values())
        members = self.wheel.members
        return {key if uses[key] == 1 else name: members[name] for name, key in keys.items()}

    def _key(self, name: str) -> str:
        if name.startswith(self.wheel.dist_info):
            return "*.dist-info/" + name.removeprefix(self.wheel.dist_info)
        if match := _DATA_FOLDER.match(name):
            return "*.data/" + name[match.end() :]
        if not name.startswith(self._vendored):
            return name
        rest = name.removeprefix(self._vendored)
        return _VENDORED + (rest if "/" in rest else _HASH.sub("", rest))

    @property
    def _vendored(self) -> str:
        return f"{self.wheel.name.distribution}.libs/"

    def name_for(self, key: str, member: Member) -> str:
        """Return the path at which this build's host expects `member`, from whichever build."""
        if not key.startswith(_VENDORED):
            return member.name
        if key in self.files:
            return self.files[key].name
        return self._vendored + member.name.partition("/")[2]

    def unpacked(self, name: str) -> Unpacked:
        """Return what the scan found in the member `name`."""
        found = self.inventory
        return Unpacked(found.sha256[name], found.binaries.get(name), found.runtimes.get(name))

    def content_of(self, key: str) -> tuple[bytes, bool, bool] | None:
        """Return a file's hash and installed mode, or None if this build does not have it."""
        return self.inventory.identity_of(self.files[key].name) if key in self.files else None

    def names_in(self, first: "Build") -> dict[str, str]:
        """Map the names of this build's vendored libraries and their folder to those in `first`."""
        renamed: dict[str, str] = {}
        for key, member in self.files.items():
            if key.startswith(_VENDORED) and key in first.files:
                parts = member.name.split("/"), first.files[key].name.split("/")
                renamed.update(zip(*parts, strict=False))
        return renamed
