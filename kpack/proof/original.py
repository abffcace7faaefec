"""Compare the files of a set of wheels with those of the fat wheel that they came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kpack.formats import manifest
from kpack.formats.pack import SUFFIX
from kpack.pipeline.device_code import DeviceCode
from kpack.proof.host_code import host_code_changes
from kpack.results import Finding
from kpack.scan.inventory import Inventory
from kpack.wheels.members import Member
from kpack.wheels.names import under_distribution
from kpack.wheels.reader import Wheel
from kpack.wheels.record import UNHASHED

_REWRITTEN = (*UNHASHED, "METADATA", manifest.FILE_NAME)


@dataclass(frozen=True)
class Original:
    inventory: Inventory[Wheel]
    code: DeviceCode

    def compare(
        self,
        host: Inventory[Wheel],
        owners: Mapping[str, tuple[Inventory[Wheel], str]],
        installed_for: Callable[[str], Sequence[Inventory[Wheel]]],
        gpus: Sequence[str],
    ) -> Iterator[Finding]:
        fat, source = self.inventory.wheel, host.wheel.path.name
        keys = set(self.code.databases.values())
        users = {
            key: [g for g in self.code.registry.members(key) if g in gpus and g in self.code.gpus]
            for key in keys
        }
        may_drop = bool(host.wheel.manifest and host.wheel.manifest.partial)
        installed = {gpu: installed_for(gpu) for gpu in gpus}
        payload = {
            under_distribution(member.name, host.wheel.name): member.name for member in fat.payload
        }
        for path, name in payload.items():
            needed_by = users.get(self.code.databases.get(name, ""))
            if path in owners:
                owner, new_name = owners[path]
                yield from self._compare_file(name, owner, new_name)
                needing = gpus if needed_by is None else needed_by
                if without := [gpu for gpu in needing if owner not in installed[gpu]]:
                    message = f"the extra for {without[0]} does not bring {name}"
                    yield Finding("missing-file", source, message)
            elif not (may_drop and needed_by == []):
                yield Finding("missing-file", source, f"{name} is in none of the wheels")
        for path, (owner, name) in owners.items():
            if path not in payload and not path.endswith(SUFFIX):
                yield Finding(
                    "changed-file", owner.wheel.members[name].place, "the original does not have it"
                )
        yield from self._compare_dist_info(host)

    def _compare_file(self, name: str, owner: Inventory[Wheel], new_name: str) -> Iterator[Finding]:
        old, new = self.inventory.wheel.members[name], owner.wheel.members[new_name]
        if _installed_mode(old) != _installed_mode(new):
            message = f"its mode was {old.stamp.mode:o}, and is {new.stamp.mode:o}"
            yield Finding("changed-file", new.place, message)
        if self.inventory.sha256[name] == owner.sha256[new_name]:
            return
        before, after = self.inventory.binaries.get(name), owner.binaries.get(new_name)
        if before is None or after is None or name in self.code.databases:
            yield Finding("changed-file", new.place, "it differs from the original")
        elif [w.address for w in before.wrappers] != [w.address for w in after.wrappers]:
            yield Finding("host-code", new.place, "its wrappers are not where they were")
        else:
            changes = host_code_changes(before, after, by_kpack=owner.wheel.manifest is not None)
            yield from (Finding("host-code", new.place, change) for change in changes)

    def _compare_dist_info(self, host: Inventory[Wheel]) -> Iterator[Finding]:
        old, new = self.inventory.wheel, host.wheel
        for name, digest in self.inventory.sha256.items():
            file = name.removeprefix(old.dist_info)
            must_stay = name.startswith(old.dist_info) and file not in _REWRITTEN
            if must_stay and host.sha256.get(new.dist_info + file) != digest:
                yield Finding("metadata", new.path.name, f"{name} is missing or has changed")
        kept = set(new.metadata.fields())
        for field, value in old.metadata.fields():
            if field != "metadata-version" and (field, value) not in kept:
                yield Finding(
                    "metadata", new.path.name, f"METADATA has lost '{field}: {value[:80]}'"
                )
        if old.metadata.body.splitlines() != new.metadata.body.splitlines():
            yield Finding("metadata", new.path.name, "the description has changed")


def _installed_mode(member: Member) -> tuple[bool, bool]:
    """Installers keep only these two things of a mode."""
    return member.is_link, bool(member.stamp.mode & 0o111)
