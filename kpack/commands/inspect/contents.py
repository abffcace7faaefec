"""What `inspect` reads from one wheel, folder or file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from kpack.formats.manifest import Manifest
from kpack.formats.pack import Pack
from kpack.notices import Notice
from kpack.scan.inventory import Inventory


@dataclass(frozen=True)
class Origin:
    """A wheel or an installed package that a split or a thinning wrote.

    Attributes:
        files: Its files.
        manifest: What kpack recorded. The device wheels of AMD's splitter have none.
        is_device: Whether it is a device wheel.
    """

    files: Collection[str]
    manifest: Manifest | None
    is_device: bool


@dataclass(frozen=True, kw_only=True)
class Contents:
    """An inventory, and what only `inspect` needs to know besides.

    Attributes:
        inventory: The binaries and the database files.
        sizes: The unpacked size of each file.
        packs: The packs that a binary or a device wheel accounts for, by file name.
        origins: The packages among the files that were split or thinned.
        notices: What could not be read.
    """

    inventory: Inventory[object]
    sizes: Mapping[str, int]
    packs: Mapping[str, Pack]
    origins: Sequence[Origin] = ()
    notices: Sequence[Notice] = ()
