"""The interface of a loader: the code that reads a split binary's kernels from packs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

from kpack.binary.fatbin import FatBinary
from kpack.binary.image import Image
from kpack.diagnostics.notices import Notice
from kpack.formats.bundle import Bundle
from kpack.formats.code_objects import Code
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.io.data import Data
from kpack.output.writer import PendingMember, ReadyMember, Writer
from kpack.scan.inventory import Inventory
from kpack.wheels.reader import Wheel

M = TypeVar("M")
# For each wrapper of a binary, the bundle that goes into packs. None if it stays in the binary.
MovingBundles = Sequence[Bundle | None]
# For each processor whose code is kept, the key of its pack.
PackKeys = Mapping[str, str]


class Pack(Protocol):
    """A pack of either format."""

    @property
    def targets(self) -> tuple[str, ...]:
        """The targets that the pack lists."""

    @property
    def kernels(self) -> Mapping[str, Mapping[str, Code]]:
        """The code objects, by entry name and then by target."""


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


@dataclass(frozen=True, kw_only=True)
class SplitRequest:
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


@dataclass(frozen=True, kw_only=True)
class PackSet:
    """The packs that one host needs or, with `--share`, several.

    Attributes:
        host: The first of the hosts.
        gpus: The GPUs to write packs for.
        is_shared: Whether the result must not depend on the order of the hosts.
        is_compressed: Whether the zstd level was above 0.
    """

    host: Wheel
    gpus: Sequence[str]
    is_shared: bool
    is_compressed: bool
    registry: Registry


class PackSearch(NamedTuple):
    """One search: a binary in `folder` looks for the code of the GPU `device`."""

    folder: str
    device: TargetId
    registry: Registry
    environment: Mapping[str, str]


class FoundCode(NamedTuple):
    """The code that a GPU gets, and the target under which it was stored."""

    target: TargetId
    code: Code


class SplitBinary(NamedTuple):
    """A split binary and its release, for `verify` to check.

    Attributes:
        name: The binary's member name in the host.
        packs: The release's packs, by their paths below site-packages.
        original: The fat binary, if it was given.
    """

    name: str
    binary: FatBinary
    host: Inventory[Wheel]
    packs: Mapping[str, Pack]
    original: FatBinary | None


class Loader(ABC, Generic[M]):
    """Writes and reads one format of packs, whose markers are of the type `M`.

    Attributes:
        name: The value of `--loader`.
        pack_magic: The first bytes of its packs.
        is_part_of_runtime: Whether it is built into the HIP runtime. Such a loader resolves
            symlinks before it looks for packs, and gives all GPUs the same code object.
        oldest_runtime: The first release of ROCm that has it, if it is part of the runtime.
    """

    name: ClassVar[str]
    pack_magic: ClassVar[bytes]
    is_part_of_runtime: ClassVar[bool]
    oldest_runtime: ClassVar[str | None]

    @abstractmethod
    def splitter(self, request: SplitRequest, writer: Writer) -> Splitter:
        """Create the splitter for one wheel."""

    @abstractmethod
    def write_packs(
        self, codes: Iterable[PackedCode], wanted: PackSet, writer: Writer
    ) -> list[PackFile]:
        """Write the packs for `codes`, which this loader's splitters made."""

    @abstractmethod
    def read_pack(self, data: Data, place: str) -> Pack:
        """Read a pack, and raise if the loader would refuse it. `place` names it in errors."""

    @abstractmethod
    def pack_faults(self, data: Data, pack: Pack, project: str) -> Iterator[str]:
        """Yield each way in which a pack of `project` differs from what kpack writes."""

    @abstractmethod
    def paths_tried(self, marker: M, search: PackSearch) -> list[str]:
        """List the files that the loader tries to open, the most relevant first."""

    @abstractmethod
    def select(
        self, marker: M, packs: Mapping[str, Pack], search: PackSearch
    ) -> Callable[[int], FoundCode | None]:
        """Return a function from a wrapper's index to its code, given the `packs` that opened."""

    def runtime_warnings(
        self, binaries: Mapping[str, FatBinary], runtimes: Mapping[str, Data]
    ) -> list[Notice]:
        """Warn if a runtime that `binaries` link, or one of `runtimes`, cannot use their packs."""
        return []

    def is_intact(self, data: Data, pack: Pack) -> bool:
        """Whether the pack's content matches the hash in its header, if it has one."""
        return True

    def was_built_for(self, marker: M, gpu: str) -> bool:
        """Whether the fat binary may have had code for `gpu`."""
        return True

    def support_files(self, marker: M) -> list[str]:
        """List the files that the binary needs in order to load, relative to its folder."""
        return []

    def release_faults(self, marker: M, split: SplitBinary) -> Iterator[str]:
        """Yield each way in which the marker or the support files disagree with the release."""
        return iter(())

    def detached(self, binary: FatBinary) -> FatBinary:
        """Return `binary` without its dependency on this loader. Wrappers and marker stay."""
        return binary

    def cleared(self, binary: FatBinary) -> FatBinary:
        """Return `binary` ready for `merge` to put its bundles back."""
        return binary
