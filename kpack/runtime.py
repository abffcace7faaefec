"""Which code object a GPU gets: the one model of AMD's HIP runtime and its pack loader."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kpack.binary.fatbin import FatBinary, Wrapper
from kpack.errors import located
from kpack.formats.bundle import Bundle
from kpack.formats.code_objects import CodeObject
from kpack.formats.marker import PLACEHOLDER, Marker
from kpack.formats.pack import Kernel, Pack, read_pack
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.gpus.unknown import UnknownKeys
from kpack.io.data import Data
from kpack.io.scratch import Scratch
from kpack.wheels.members import STORED, Member
from kpack.wheels.names import installed_path

# The first release of ROCm whose HIP runtime has the pack loader.
FIRST_WITH_PACKS = "ROCm 7.13"

# A code object, where it lies: in a bundle or in a pack.
Code = CodeObject | Kernel


@dataclass(frozen=True)
class LoaderSettings:
    """The environment variables that steer the pack loader.

    Attributes:
        instead: The packs in ROCM_KPACK_PATH. If there are any, no others are opened.
        first: The packs in ROCM_KPACK_PATH_PREFIX, which come before the marker's.
        disabled: Whether ROCM_KPACK_DISABLE turns the loader off.
    """

    instead: tuple[str, ...] = ()
    first: tuple[str, ...] = ()
    disabled: bool = False

    @classmethod
    def from_environment(cls) -> "LoaderSettings":
        return cls(
            instead=_listed_files("ROCM_KPACK_PATH"),
            first=_listed_files("ROCM_KPACK_PATH_PREFIX"),
            disabled=os.environ.get("ROCM_KPACK_DISABLE", "")[:1] not in ("", "0"),
        )


def _listed_files(variable: str) -> tuple[str, ...]:
    listed = os.environ.get(variable, "").split(os.pathsep)
    return tuple(Path(path).absolute().as_posix() for path in listed if path)


@dataclass(frozen=True)
class _Answer:
    """The pack that has the last word for a GPU, and the target under which it is read."""

    pack: Pack
    target: str


class Runtime:
    """Looks up code objects as the HIP runtime does.

    Args:
        registry: The known GPUs.
        open_pack: Gives the pack at a path, or None if there is none.
        settings: The loader's environment variables. By default, none is set.
    """

    def __init__(
        self,
        registry: Registry,
        open_pack: Callable[[str], Pack | None],
        settings: LoaderSettings | None = None,
    ) -> None:
        self._registry, self._open_pack = registry, open_pack
        self._settings = settings or LoaderSettings()
        self._answers: dict[tuple[Marker, str, TargetId], _Answer | None] = {}

    def load(self, wrapper: Wrapper, folder: str, device: TargetId) -> Code | None:
        """What `device` gets from `wrapper`, whose binary lies in `folder`, links resolved."""
        content = wrapper.content
        if isinstance(content, Bundle):
            target = self._registry.pick(content.code_objects, device)
            return (content, content.code_objects[target]) if target else None
        if content is None:
            return None
        question = (content, folder, device)
        if question not in self._answers:
            self._answers[question] = self._find_pack(*question)
        answer = self._answers[question]
        if answer is None:
            return None
        return answer.pack.kernels.get(content.key(wrapper.index), {}).get(answer.target)

    def paths_tried(self, marker: Marker, folder: str, device: TargetId) -> list[str]:
        """The files that the loader tries to open. It fills in the GPU only in a marker's paths."""
        if self._settings.instead:
            return list(self._settings.instead)
        own = pack_paths(marker, folder, self._registry.candidates(device))
        return [*self._settings.first, *own]

    def _find_pack(self, marker: Marker, folder: str, device: TargetId) -> _Answer | None:
        opened = map(self._open_pack, self.paths_tried(marker, folder, device))
        packs = [pack for pack in opened if pack]
        # The first target that a pack lists ends the search, even if a key is missing there.
        for target in map(str, self._registry.candidates(device)):
            for pack in packs:
                if target in pack.targets:
                    return _Answer(pack, target)
        return None


def pack_paths(marker: Marker, folder: str, targets: Sequence[object]) -> list[str]:
    """The marker's search paths from `folder`, with each of `targets` filled in."""
    paths = []
    for pattern in marker.search_paths:
        for target in targets:
            filled = pattern.replace(PLACEHOLDER, str(target), 1)
            paths.append(posixpath.normpath(posixpath.join(folder, filled)))
    return paths


def installed_folder(member: str) -> str:
    """The folder, below site-packages, from which a wheel's binary looks for its packs."""
    return posixpath.dirname(installed_path(member) or member)


def packs_sought(binaries: Mapping[str, FatBinary], files: Iterable[str]) -> list[str]:
    """Those of `files` that a marker in `binaries` leads to, for any GPU.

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


def pack_content(member: Member, scratch: Scratch) -> Data:
    """The bytes of a pack that is a wheel's member. A deflated one is unpacked into `scratch`."""
    return member.stored if member.method == STORED else scratch.store(member.chunks())


def open_packed(member: Member, scratch: Scratch) -> Pack:
    return read_pack(pack_content(member, scratch), member.place)


def pack_targets(packs: Mapping[str, Pack], registry: Registry) -> set[TargetId]:
    """Every target that `packs`, given by name, list. An unknown one is refused."""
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
