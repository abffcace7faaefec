"""What `inspect` reads from one wheel, folder or file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

from kpack.commands.inspect.examine import FileCode
from kpack.diagnostics.notices import Notice
from kpack.formats import pack
from kpack.formats.manifest import Manifest
from kpack.loaders.interface import Pack
from kpack.loaders.lookup import packs_sought
from kpack.scan.inventory import Inventory

Source = TypeVar("Source", covariant=True)


class Processed(NamedTuple):
    """A wheel or an installed package that was split or thinned."""

    files: Collection[str]
    manifest: Manifest | None  # The device wheels of AMD's splitter have none.
    is_device: bool


@dataclass(frozen=True)
class Contents(Generic[Source]):
    """The files of `listed`, and the GPU code in them. Its readers fill it in.

    Attributes:
        listed: What the names of the files tell.
        sizes: The unpacked size of each file.
        examined: What was found in each file that may hold GPU code.
        packs: The packs that a binary looks for or a device wheel holds, by file name.
        notices: Warnings about the files that could not be read.
    """

    listed: Inventory[Source]
    sizes: Mapping[str, int]
    examined: dict[str, FileCode] = field(default_factory=dict)
    packs: dict[str, Pack] = field(default_factory=dict)
    processed: list[Processed] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    def add_examined(self, examined: Mapping[str, FileCode | None]) -> None:
        self.examined.update((name, found) for name, found in examined.items() if found)

    def pack_names(self) -> list[str]:
        """Tell which files are packs, once all have been examined."""
        names = set(packs_sought(self.inventory.binaries, self.sizes))
        for package in self.processed:
            if package.is_device:
                names.update(name for name in package.files if name.endswith(pack.SUFFIX))
        return [name for name in self.sizes if name in names]

    @property
    def inventory(self) -> Inventory[Source]:
        """The binaries and the database files. A pack does not count as either."""
        binaries = {name: found.binary for name, found in self.examined.items() if found.binary}
        return replace(self.listed, binaries=binaries).without(self.packs)
