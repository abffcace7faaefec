"""Work out which code object a GPU gets. This is the only model of the runtime and loaders."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary, Wrapper
from kpack.errors import located
from kpack.formats.bundle import Bundle
from kpack.formats.bundle_pack import BundlePack
from kpack.formats.code_objects import Code
from kpack.formats.marker import (
    PLACEHOLDER,
    Marker,
    NativeMarker,
    code_name_of,
    entry_name,
    entry_names,
    pack_paths,
)
from kpack.formats.pack import RocmPack
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.gpus.unknown import UnknownKeys
from kpack.io.data import Data
from kpack.io.scratch import Scratch
from kpack.loaders import loader_of_binary, read_pack
from kpack.loaders.interface import Pack
from kpack.loaders.native.library import loader_member
from kpack.loaders.native.listings import packs_opened
from kpack.loaders.rocm.settings import LoaderSettings
from kpack.wheels.members import STORED, Member
from kpack.wheels.names import installed_folder, installed_path

# Where a loader looks for a GPU's code, in order: a pack, the binary's name there, and a target.
_Search = list[tuple[Pack, str, TargetId]]


class FoundCode(NamedTuple):
    """The code that a GPU gets, and the target under which it was stored."""

    target: TargetId
    code: Code


class RuntimeModel:
    """Looks up code objects as the HIP runtime does.

    Args:
        open_pack: Returns the pack at a path, or None if there is none.
        environment: The program's environment variables. By default, none is set.
    """

    def __init__(
        self,
        registry: Registry,
        open_pack: Callable[[str], Pack | None],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._registry, self._open_pack = registry, open_pack
        self._settings = LoaderSettings.of(environment or {})
        self._searches: dict[tuple[int, str, TargetId], tuple[Marker, _Search]] = {}

    def load(self, wrapper: Wrapper, folder: str, device: TargetId) -> Code | None:
        """Return the code that `device` gets from `wrapper`, searching for packs from `folder`."""
        found = self.find(wrapper, folder, device)
        return found.code if found else None

    def find(self, wrapper: Wrapper, folder: str, device: TargetId) -> FoundCode | None:
        """Return the code that `load` does, together with the target that it is stored under."""
        content = wrapper.content
        if isinstance(content, Bundle):
            target = self._registry.pick(content.code_objects, device)
            return FoundCode(target, (content, content.code_objects[target])) if target else None
        if content is None:
            return None
        # A marker is slow to hash, and all wrappers of a binary hold the same object.
        question = (id(content), folder, device)
        if question not in self._searches:
            self._searches[question] = (content, self._search(content, folder, device))
        for pack, name, target in self._searches[question][1]:
            if code := pack.kernels.get(entry_name(name, wrapper.index), {}).get(str(target)):
                return FoundCode(target, code)
        return None

    def paths_tried(self, marker: Marker, folder: str, device: TargetId) -> list[str]:
        """List the files that the marker's loader tries to open, the most relevant first."""
        if isinstance(marker, NativeMarker):
            paths = dict(zip(marker.packs, pack_paths(marker, folder), strict=True))
            return [paths[pack] for pack in packs_opened(marker, device.processor)]
        # AMD's loader fills in the GPU placeholder only in the marker's paths, not the variables'.
        own = pack_paths(marker, folder, self._registry.candidates(device))
        return list(self._settings.instead) or [*self._settings.first, *own]

    def _search(self, marker: Marker, folder: str, device: TargetId) -> _Search:
        opened = {path: self._open_pack(path) for path in self.paths_tried(marker, folder, device)}
        packs: list[tuple[Pack, str]] = []
        if isinstance(marker, NativeMarker):
            for listing, path in zip(marker.packs, pack_paths(marker, folder), strict=True):
                pack = opened.get(path)
                if isinstance(pack, BundlePack) and pack.identity == listing.identity:
                    packs.append((pack, pack.identity))
        else:
            packs += [(p, marker.kernel_name) for p in opened.values() if isinstance(p, RocmPack)]
        search: _Search = []
        for target in self._registry.candidates(device):
            search += [(pack, name, target) for pack, name in packs if str(target) in pack.targets]
        # AMD's loader stops at the first target that a pack lists, even if an entry is missing.
        return search if isinstance(marker, NativeMarker) else search[:1]


class PackIndex:
    """Finds all that `packs` hold for a wrapper, whichever GPU it is for, without trying each."""

    def __init__(self, packs: Mapping[str, Pack]) -> None:
        self._holders: dict[str, list[tuple[str, Pack]]] = {}
        for path, pack in packs.items():
            for name in set(map(code_name_of, pack.kernels)):
                self._holders.setdefault(name, []).append((path, pack))

    def entries(self, wrapper: Wrapper) -> Iterator[tuple[str, dict[TargetId, Code]]]:
        """Yield the path of each pack with an entry for `wrapper`, and that entry's code."""
        if not isinstance(wrapper.content, Marker):
            return
        for name in entry_names(wrapper.content, wrapper.index):
            for path, pack in self._holders.get(code_name_of(name), ()):
                if name in pack.kernels:
                    entry = pack.kernels[name].items()
                    yield path, {parse_target_id(t): code for t, code in entry if t in pack.targets}


def was_built_for(binary: FatBinary, gpu: str) -> bool:
    """Whether `binary` is split, and may have had code for `gpu`. AMD's markers do not say."""
    for marker in binary.markers:
        if not isinstance(marker, NativeMarker) or gpu in marker.dropped_gpus:
            return True
        if any(gpu in listing.gpus for listing in marker.packs):
            return True
    return False


def search_folder(binary: FatBinary, path: str | Path) -> str:
    """Return the folder where the loader of the binary at `path` starts to look for packs."""
    resolves_links = binary.is_split and loader_of_binary(binary).is_part_of_runtime
    return Path(os.path.realpath(path) if resolves_links else path).parent.as_posix()


def distinct_code(pack: Pack) -> set[Code]:
    """Return each of the pack's code objects once, however many entries share it."""
    return {code for by_target in pack.kernels.values() for code in by_target.values()}


def entries_sought(binary: FatBinary) -> list[str]:
    """List the entry names under which the wrappers of `binary` look for their code."""
    names = []
    for wrapper in binary.wrappers:
        if isinstance(wrapper.content, Marker):
            names += entry_names(wrapper.content, wrapper.index)
    return names


def unused_entries(pack: Pack, sought: Set[str]) -> set[str]:
    """Find the entries of `pack` that no wrapper asks for."""
    unused = {name for name in pack.kernels if name not in sought}
    if not unused:
        return unused  # the usual case, which spares a pass over `sought` for each pack
    own = set(map(code_name_of, sought))
    # kpack's own packs also have an empty entry for a wrapper that kept its bundle.
    return {name for name in unused if pack.kernels[name] or code_name_of(name) not in own}


def processors_of(pack: Pack) -> tuple[str, ...]:
    """Return the processors that the pack lists, without duplicates."""
    return tuple(dict.fromkeys(target.partition(":")[0] for target in pack.targets))


def packs_sought(binaries: Mapping[str, FatBinary], files: Iterable[str]) -> list[str]:
    """Return the `files` that a marker in `binaries` points to, for any GPU.

    Only these are packs. Any other file is an ordinary one, even if it is named like a pack.
    """
    patterns = set()
    for name, binary in binaries.items():
        for marker in binary.markers:
            for path in pack_paths(marker, installed_folder(name), [PLACEHOLDER]):
                patterns.add(re.escape(path).replace(PLACEHOLDER, "gfx[^/]+", 1))
    if not patterns:
        return []
    sought = re.compile("|".join(patterns))
    return [file for file in files if sought.fullmatch(installed_path(file) or file)]


def support_files(binaries: Mapping[str, FatBinary]) -> set[str]:
    """Return the members that the split `binaries` need to load, such as kpack's loader."""
    members = set()
    for name, binary in binaries.items():
        for marker in binary.markers:
            if isinstance(marker, NativeMarker):
                members.add(loader_member(name, marker))
    return members


def pack_content(member: Member, scratch: Scratch) -> Data:
    """Return the bytes of a pack in a wheel. A deflated pack is unpacked into `scratch`."""
    return member.stored if member.method == STORED else scratch.store(member.chunks())


def open_packed(member: Member, scratch: Scratch) -> Pack:
    return read_pack(pack_content(member, scratch), member.place)


def pack_targets(packs: Mapping[str, Pack], registry: Registry) -> set[TargetId]:
    """Return every target that `packs` (keyed by name) list. Raise if one is unknown."""
    unknown, targets = UnknownKeys(registry), set()
    for name, pack in packs.items():
        with located(name):
            listed = [parse_target_id(text) for text in pack.targets]
        targets.update(listed)
        for target in listed:
            if not registry.compiles_for(target.processor):
                unknown.add(target, name)
    unknown.refuse()
    return targets
