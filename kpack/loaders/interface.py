"""How a split writes for a loader: the code that reads a split binary's kernels from packs.

`lookup.py` has how each loader finds them again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kpack.binary.image import Image
from kpack.formats.bundle import Bundle
from kpack.formats.bundle_pack import BundlePack
from kpack.formats.pack import RocmPack
from kpack.gpus.registry import Registry
from kpack.output.writer import PendingMember, ReadyMember, Writer
from kpack.scan.inventory import Inventory
from kpack.wheels.reader import Wheel

# Each has `targets`, and `kernels` by entry name and then by target.
Pack = BundlePack | RocmPack
# For each wrapper of a binary, the bundle that goes into packs. None if it stays in the binary.
MovingBundles = Sequence[Bundle | None]
# For each processor whose code is kept, the key of its pack.
PackKeys = Mapping[str, str]


class Reader(NamedTuple):
    """A library that reads a moved database. `ReaderNote` explains the fields.

    Attributes:
        loader_path: Where its loader goes, unless splitting the library decides that.
    """

    image: Image
    imports: tuple[str, ...]
    variables: tuple[tuple[str, str], ...]
    loader_path: str


class MovedDatabase(NamedTuple):
    """One library's kernel database, which goes into a folder of the release's own.

    Attributes:
        files: Its members, the shared ones too.
        folders: The folders, below site-packages, that have no other files.
    """

    library: str
    files: tuple[str, ...]
    folders: tuple[str, ...]
    readers: Mapping[str, Reader]


class SplitRequest(NamedTuple):
    """One wheel whose device code is to go into packs.

    Attributes:
        inventory: The fat wheel.
        writer: Compresses the new files.
        root: The value of `--overlay-root`: a folder, below site-packages, for the folder of packs.
        databases: The kernel databases whose readers the loader is to redirect.
        release_tag: Makes the tag in a pack's file name from hashes of its code. The tag differs
            between releases.
        chosen: The GPUs to keep, or None for all.
        level: The zstd level, or 0 for none.
        compressed: The binaries whose runtime reads compressed bundles, as far as kpack can tell or
            the user has promised.
        is_shared: Whether hosts for other Pythons will use the same device wheels.
        index_url: The publisher's package index, or "" if none was given.
    """

    inventory: Inventory[Wheel]
    writer: Writer
    root: str | None
    databases: Sequence[MovedDatabase]
    release_tag: Callable[[Iterable[str]], str]
    chosen: tuple[str, ...] | None
    level: int
    compressed: Collection[str]
    is_shared: bool
    index_url: str

    def kept_processors(self) -> set[str]:
        """Return the processors whose code goes into packs."""
        nodes = self.inventory.registry.nodes
        if self.chosen is None:
            return set(nodes)
        return {*self.chosen, *(nodes[gpu].generic or "" for gpu in self.chosen)}


class PackedCode(Protocol):
    """One wheel's device code, compressed into scratch space."""

    @property
    def sizes(self) -> Mapping[bytes, int]:
        """The stored size of each part that hosts could share, by its hash."""


class SplitCode(NamedTuple):
    """The result of a split.

    Attributes:
        files: The rewritten and added files, by member name.
        code: The code for packs.
        new_names: The new name of each member of a moved database.
    """

    files: Mapping[str, PendingMember]
    code: PackedCode
    new_names: Mapping[str, str] = {}


class Splitter(ABC):
    """Takes the device code out of one wheel's binaries."""

    @abstractmethod
    def measure(
        self, binaries: Mapping[str, MovingBundles], packs: Collection[frozenset[str]]
    ) -> dict[frozenset[str], int]:
        """Compress the code of `binaries` for each set of processors, and return the sizes."""

    @abstractmethod
    def obstacle(self, name: str, moving: MovingBundles, pack_keys: PackKeys) -> str | None:
        """Return why the binary `name` cannot be split, or None if it can."""

    @abstractmethod
    def split(self, binaries: Mapping[str, MovingBundles], pack_keys: PackKeys) -> SplitCode:
        """Rewrite `binaries`, none of which has an obstacle, and pack their code."""


class PackFile(NamedTuple):
    """A finished pack.

    Attributes:
        item: The compressed file, under the name that it would have in the host.
        key: The processor, or the group, whose code it holds.
        users: For each processor in the pack, the GPUs that need that processor's code.
        processor_bytes: The estimated maximum size of a pack with only one processor's code.
    """

    item: ReadyMember
    key: str
    users: Mapping[str, Collection[str]]
    processor_bytes: int


class PackSet(NamedTuple):
    """The packs that one host needs or, with `--share`, several.

    Attributes:
        host: The first of the hosts.
        gpus: The GPUs to write packs for.
        is_shared: Whether the result must not depend on the order of the hosts.
    """

    host: Wheel
    gpus: Sequence[str]
    is_shared: bool
    registry: Registry


@dataclass(frozen=True)
class Loader:
    """How to write binaries and packs for one loader.

    Attributes:
        name: The value of `--loader`.
        splitter: Creates the splitter for one wheel.
        write_packs: Writes the packs for the code that such splitters made.
        is_part_of_runtime: Whether it is built into the HIP runtime. Such a loader resolves
            symlinks before it looks for packs, and gives all GPUs the same code object.
    """

    name: str
    splitter: Callable[[SplitRequest], Splitter]
    write_packs: Callable[[Iterable[PackedCode], PackSet, Writer], list[PackFile]]
    is_part_of_runtime: bool = False
