"""Split one wheel's binaries for kpack's own loader.

Each binary gets one pack for each group of GPUs, and its marker holds the hash of each. So a host
never loads another build's kernels.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from kpack.formats.bundle_pack import StoredBundle, write_bundle_pack
from kpack.formats.marker import PackListing
from kpack.formats.pack import SUFFIX
from kpack.io.data import Data
from kpack.loaders.interface import (
    MovingBundles,
    PackedCode,
    PackFile,
    PackKeys,
    PackSet,
    SplitCode,
    SplitRequest,
    Splitter,
)
from kpack.loaders.native.bundles import BundlePart, store_bundles
from kpack.loaders.native.linker import Linker
from kpack.loaders.native.listings import majors_of, users_by_processor
from kpack.output.writer import PendingMember, Writer, renamed
from kpack.wheels.names import escaped, install_scheme


class FinishedPacks(NamedTuple):
    """One wheel's packs."""

    packs: Sequence[PackFile]

    @property
    def sizes(self) -> dict[bytes, int]:
        return {pack.item.sha256: pack.item.member.stored.size for pack in self.packs}


class _Contents(NamedTuple):
    """What goes into one pack of one binary: a part of each wrapper's bundle, or None."""

    parts: tuple[BundlePart | None, ...]
    is_plain: bool


class _BuiltPack(NamedTuple):
    identity: str
    size: int
    finish: PendingMember


class NativeSplitter(Splitter):
    def __init__(self, request: SplitRequest) -> None:
        self._request, self._writer = request, request.writer
        self._registry, self._wheel = request.inventory.registry, request.inventory.wheel
        self._linker = Linker(request)
        self._gpus = request.chosen or request.inventory.gpus
        self._kept = request.kept_processors()
        self._stored: dict[BundlePart, StoredBundle] = {}
        self._built: dict[_Contents, _BuiltPack] = {}

    def measure(
        self, binaries: Mapping[str, MovingBundles], packs: Collection[frozenset[str]]
    ) -> dict[frozenset[str], int]:
        wanted: dict[frozenset[str], list[_Contents]] = {pack: [] for pack in packs}
        for name, moving in binaries.items():
            present = self._users(moving).keys()
            for pack in packs:
                if own := pack & present:
                    wanted[pack].append(self._contents(name, moving, own))
        self._build(contents for own in wanted.values() for contents in own)

        def size(contents: _Contents) -> int:
            built = self._built[contents]
            return built.finish().member.stored.size if contents.is_plain else built.size

        # Binaries with the same code share their packs.
        return {
            pack: sum({self._built[contents].identity: size(contents) for contents in own}.values())
            for pack, own in wanted.items()
        }

    def obstacle(self, name: str, moving: MovingBundles, pack_keys: PackKeys) -> str | None:
        packs = self._users_by_pack(moving, pack_keys)
        listings = [self._listing(name, key, "0" * 32, users) for key, users in packs.items()]
        return self._linker.obstacle(name, moving, tuple(listings))

    def split(self, binaries: Mapping[str, MovingBundles], pack_keys: PackKeys) -> SplitCode:
        planned = [
            (name, key, users, self._contents(name, moving, users))
            for name, moving in binaries.items()
            for key, users in self._users_by_pack(moving, pack_keys).items()
        ]
        self._build(contents for *_, contents in planned)
        listings: dict[str, tuple[PackListing, ...]] = dict.fromkeys(binaries, ())
        for name, key, users, contents in planned:
            listings[name] += (self._listing(name, key, self._built[contents].identity, users),)
        files = self._linker.start_host_files(binaries, listings)

        packs: dict[str, PackFile] = {}
        for name, key, users, contents in planned:
            built = self._built[contents]
            file_name = self._listing(name, key, built.identity, users).file_name
            item = renamed(built.finish(), self._linker.pack_member(file_name, name))
            # In a compressed pack, one processor's code may account for nearly all the bytes.
            share = item.member.stored.size // (len(users) if contents.is_plain else 1)
            packs.setdefault(item.member.name, PackFile(item, key, users, share))
        return SplitCode(files, FinishedPacks(list(packs.values())), self._linker.new_names)

    def _users(self, moving: MovingBundles) -> dict[str, set[str]]:
        """Map each processor whose code is kept to the GPUs that need that code."""
        offers = [
            [target for target in bundle.code_objects if target.processor in self._kept]
            for bundle in filter(None, moving)
        ]
        users = users_by_processor(offers, self._gpus, self._registry)
        # Without --gpus, code that no GPU gets is kept too, so that `merge` can give it back.
        wanted = [name for name in users if users[name] or not self._request.chosen]
        return {processor: users[processor] for processor in self._registry.ordered(wanted)}

    def _users_by_pack(
        self, moving: MovingBundles, pack_keys: PackKeys
    ) -> dict[str, dict[str, set[str]]]:
        """Divide `_users` by the key of each processor's pack, in the marker's order."""
        packs: dict[str, dict[str, set[str]]] = {}
        for processor, gpus in self._users(moving).items():
            packs.setdefault(pack_keys[processor], {})[processor] = gpus
        # Generic code goes last, for runtimes that take the first entry that fits.
        in_order = sorted(packs, key=lambda key: self._registry.nodes[key].level == "generic")
        return {key: packs[key] for key in in_order}

    def _listing(
        self, name: str, key: str, identity: str, users: Mapping[str, set[str]]
    ) -> PackListing:
        # Each pack has its own tag, so uninstalling an old device wheel cannot delete a new pack.
        tag = self._request.release_tag([identity + install_scheme(name)])
        file_name = f"{escaped(self._wheel.name.project)}_{tag}_{key}{SUFFIX}"
        gpus = self._registry.ordered(set().union(*users.values()))
        return PackListing(file_name, identity, majors_of(users), gpus)

    def _contents(self, name: str, moving: MovingBundles, processors: Collection[str]) -> _Contents:
        level = self._request.level if name in self._request.compressed else 0
        parts = []
        for bundle in moving:
            offer = bundle.code_objects.items() if bundle else ()
            entries = tuple(entry for target, entry in offer if target.processor in processors)
            parts.append((bundle, entries, level) if bundle and entries else None)
        return _Contents(tuple(parts), is_plain=not level)

    def _build(self, wanted: Iterable[_Contents]) -> None:
        """Build those packs that are new, and start compressing them for the wheel."""
        writer, stored = self._writer, self._stored
        new = [contents for contents in dict.fromkeys(wanted) if contents not in self._built]
        parts = [part for contents in new for part in contents.parts if part and part not in stored]
        stored |= store_bundles(parts, writer.workers, writer.scratch)

        def assemble(contents: _Contents) -> tuple[Data, str]:
            return write_bundle_pack([stored[part] if part else None for part in contents.parts])

        def size(contents: _Contents) -> int:
            return sum(stored[part].body.size for part in set(contents.parts) if part)

        for contents, (data, identity) in writer.workers.map(assemble, new, size).items():
            finish = writer.start(identity, self._wheel.new_stamp, data, deflate=contents.is_plain)
            self._built[contents] = _BuiltPack(identity, data.size, cache(finish))


def distinct_packs(codes: Iterable[PackedCode], wanted: PackSet, writer: Writer) -> list[PackFile]:
    """Implement `Loader.write_packs`. The splitters have finished the packs already."""
    # A pack's name depends on its content, so hosts with the same code share one pack.
    packs: dict[str, PackFile] = {}
    for code in codes:
        assert isinstance(code, FinishedPacks)
        for pack in code.packs:
            packs.setdefault(pack.item.member.name, pack)
    return [packs[name] for name in sorted(packs)]
