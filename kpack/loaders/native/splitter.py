"""Split one wheel's binaries for kpack's own loader.

Each binary gets one pack for each group of GPUs, and its marker holds the hash of each. So a host
never loads another build's kernels.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kpack.formats.bundle import Bundle, Entry
from kpack.formats.bundle_pack import StoredBundle, write_bundle_pack
from kpack.formats.marker import PackListing
from kpack.formats.pack import SUFFIX
from kpack.gpus.division import Division
from kpack.gpus.target_id import TargetId
from kpack.io.data import Data
from kpack.loaders.interface import (
    MovingBundles,
    PackFile,
    SplitCode,
    SplitRequest,
    Splitter,
)
from kpack.loaders.native.bundles import BundlePart, store_bundles
from kpack.loaders.native.linker import Linker
from kpack.loaders.native.listings import majors_of, users_by_processor
from kpack.output.writer import Writer
from kpack.wheels.names import (
    escaped,
    install_scheme,
)

# Upper bounds for a device wheel's metadata (without licences) and for one member's overhead.
_METADATA_BYTES = 4000
_MEMBER_BYTES = 600


@dataclass(frozen=True)
class FinishedPacks:
    """One wheel's packs."""

    packs: Sequence[PackFile]

    @property
    def sizes(self) -> dict[bytes, int]:
        return {pack.item.sha256: pack.item.member.stored.size for pack in self.packs}


class _PlannedPack(NamedTuple):
    """One binary's pack for one group."""

    binary: str
    group: str
    parts: tuple[BundlePart | None, ...]  # one for each wrapper


class NativeSplitter(Splitter):
    def __init__(self, request: SplitRequest) -> None:
        self._request, self._inventory = request, request.inventory
        self._registry, self._wheel = request.inventory.registry, request.inventory.wheel
        self._linker = Linker(request)
        self._gpus = request.chosen or request.inventory.gpus
        self._kept = request.kept_processors()
        self._present = self._kept & {target.processor for target in self._inventory.targets}
        self._division = request.division
        # For each binary, and each processor that is kept, the GPUs that need that code.
        self._users: dict[str, dict[str, set[str]]] = {}

    def obstacle(self, name: str, moving: MovingBundles) -> str | None:
        self._users[name] = self._find_users(moving)
        return self._linker.obstacle(name, moving, self._most_listings(name))

    def _most_listings(self, name: str) -> tuple[PackListing, ...]:
        """Return the longest list of packs that the binary's marker could end up with."""
        users = self._users[name]
        groups: dict[str, dict[str, set[str]]] = {}
        for processor in users:
            group = processor if self._request.max_size else self._group_of(processor)
            groups[group] = {**groups.get(group, {}), processor: users[processor]}
        return tuple(self._listing(name, group, "0" * 32, own) for group, own in groups.items())

    def _find_users(self, moving: MovingBundles) -> dict[str, set[str]]:
        offers = [
            [t for t in one.code_objects if t.processor in self._kept] for one in moving if one
        ]
        users = users_by_processor(offers, self._gpus, self._registry)
        # Without --gpus, code that no GPU gets is kept too, so that `merge` can give it back.
        wanted = [one for one in users if users[one] or not self._request.chosen]
        return {processor: users[processor] for processor in self._registry.ordered(wanted)}

    def _group_of(self, processor: str) -> str:
        return self._division.pack_group(processor, self._present, self._registry)

    def _listing(
        self, name: str, group: str, identity: str, users: Mapping[str, set[str]]
    ) -> PackListing:
        # Each pack has its own tag, so uninstalling an old device wheel cannot delete a new pack.
        tag = self._request.release_tag([identity + install_scheme(name)])
        file_name = f"{escaped(self._wheel.name.project)}_{tag}_{group}{SUFFIX}"
        gpus = self._registry.ordered(set().union(*users.values()))
        return PackListing(file_name, identity, majors_of(users), gpus)

    def split(self, binaries: Mapping[str, MovingBundles], writer: Writer) -> SplitCode:
        if self._request.max_size and not all(map(self._level_for, binaries)):
            # Uncompressed code gains nothing from sharing a pack, so make one for each target.
            self._division = Division.at_level("target", self._registry)
        stored: dict[BundlePart, StoredBundle] = {}
        while True:
            planned = [one for name in binaries for one in self._plan(name, binaries[name])]
            parts = [part for pack in planned for part in pack.parts if part and part not in stored]
            stored |= store_bundles(parts, writer.workers, writer.scratch)
            if not self._divide_large_groups(planned, stored):
                break

        def assemble(pack: _PlannedPack) -> tuple[Data, str]:
            return write_bundle_pack([stored[part] if part else None for part in pack.parts])

        assembled = writer.workers.map(assemble, planned, lambda pack: _size_of(pack, stored))
        listings: dict[str, dict[str, PackListing]] = {name: {} for name in binaries}
        pack_users = {}
        for pack, (_, identity) in assembled.items():
            own = self._users[pack.binary]
            pack_users[pack] = {one: own[one] for one in own if self._group_of(one) == pack.group}
            listing = self._listing(pack.binary, pack.group, identity, pack_users[pack])
            listings[pack.binary][pack.group] = listing

        listed = {name: tuple(by_group.values()) for name, by_group in listings.items()}
        files = self._linker.start_host_files(binaries, listed, writer)
        started = {}
        for pack, (content, _) in assembled.items():
            file_name = listings[pack.binary][pack.group].file_name
            member = self._linker.pack_member(file_name, pack.binary)
            if member not in started:
                is_plain = not self._level_for(pack.binary)
                finish = writer.start(member, self._wheel.new_stamp, content, deflate=is_plain)
                started[member] = (finish, pack, is_plain)
        packs = []
        for finish, pack, is_plain in started.values():
            item, own = finish(), pack_users[pack]
            # In a compressed pack, one processor's code may account for nearly all the bytes.
            packs.append(
                PackFile(
                    item, pack.group, own, item.member.stored.size // (len(own) if is_plain else 1)
                )
            )
        return SplitCode(files, FinishedPacks(packs))

    def _level_for(self, name: str) -> int:
        """Return the zstd level for a binary: 0 unless its runtime reads compressed bundles."""
        return self._request.level if name in self._request.compressed else 0

    def _plan(self, name: str, moving: MovingBundles) -> list[_PlannedPack]:
        level = self._level_for(name)
        groups = {processor: self._group_of(processor) for processor in self._users[name]}
        planned = []
        for group in dict.fromkeys(groups.values()):
            parts = []
            for bundle in moving:
                entries = _entries_of(bundle, groups, group) if bundle else ()
                parts.append((bundle, entries, level) if bundle and entries else None)
            planned.append(_PlannedPack(name, group, tuple(parts)))
        # Generic code goes last, for runtimes that take the first entry that fits.
        return sorted(planned, key=lambda pack: self._registry.nodes[pack.group].level == "generic")

    def _divide_large_groups(
        self, planned: Sequence[_PlannedPack], stored: Mapping[BundlePart, StoredBundle]
    ) -> bool:
        """Subdivide each group that is too large for one wheel. Return whether any was."""
        if self._request.max_size is None:
            return False
        sizes: Counter[str] = Counter()
        for pack in planned:
            sizes[pack.group] += _size_of(pack, stored) + _MEMBER_BYTES
        wheel = self._wheel
        metadata = wheel.dist_info_members.values()
        overhead = _METADATA_BYTES + sum(one.stored.size + _MEMBER_BYTES for one in metadata)
        too_large = set()
        for group, size in sizes.items():
            members = set(self._registry.members(group))
            for name, database in self._inventory.databases.items():
                if not members.isdisjoint(database.gpus):
                    size += wheel.members[name].stored.size + _MEMBER_BYTES
            if size + overhead > self._request.max_size and self._registry.nodes[group].is_group:
                too_large.add(group)
        # Compatible GPUs are parted too, if their common pack is what does not fit.
        families = {self._registry.chain(group)[-1] for group in too_large}
        self._division = Division(
            self._division.divided | too_large, self._division.by_compatibility - families
        )
        return bool(too_large)


def _entries_of(bundle: Bundle, groups: Mapping[str, str], group: str) -> tuple[Entry, ...]:
    offer: Mapping[TargetId, Entry] = bundle.code_objects
    return tuple(entry for target, entry in offer.items() if groups.get(target.processor) == group)


def _size_of(pack: _PlannedPack, stored: Mapping[BundlePart, StoredBundle]) -> int:
    bundles = [stored[part] for part in set(pack.parts) if part]
    return sum(len(bundle.head) + bundle.body.size for bundle in bundles) + 24 * len(pack.parts)
