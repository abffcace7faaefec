"""What `inspect` reads from one wheel, folder or file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kpack.binary.other_code import OtherGpuCode
from kpack.commands.inspect.examine import FileCode, binaries_among
from kpack.diagnostics.notices import Notice
from kpack.formats.manifest import Manifest
from kpack.gpus.databases import Database
from kpack.gpus.registry import Registry
from kpack.loaders.interface import Pack
from kpack.scan.inventory import Inventory
from kpack.wheels.deflate.inflation import Checkpoint


@dataclass(frozen=True)
class Origin:
    """A wheel or an installed package that was split or thinned.

    Attributes:
        manifest: What kpack recorded. The device wheels of AMD's splitter have none.
    """

    files: Collection[str]
    manifest: Manifest | None
    is_device: bool


@dataclass(frozen=True, kw_only=True)
class Contents:
    """An inventory, with the extra details that only `inspect` needs.

    Attributes:
        sizes: The unpacked size of each file.
        packs: The packs that a binary looks for or a device wheel holds, by file name.
        other_code: The GPU code that is in no library's bundles, pack or database, by file name.
        checkpoints: For each host binary of a wheel, positions in its deflate stream, in order.
        origins: The packages among the files that were split or thinned.
        notices: Warnings about the files that could not be read.
    """

    inventory: Inventory[object]
    sizes: Mapping[str, int]
    packs: Mapping[str, Pack]
    other_code: Mapping[str, Sequence[OtherGpuCode]]
    checkpoints: Mapping[str, Sequence[Checkpoint]] = field(default_factory=dict)
    origins: Sequence[Origin] = ()
    notices: Sequence[Notice] = ()


def gather(
    name: str,
    sizes: Mapping[str, int],
    examined: Mapping[str, FileCode],
    packs: Mapping[str, Pack],
    databases: Mapping[str, Database],
    registry: Registry,
    manifest: Manifest | None = None,
) -> Contents:
    """Build the `Contents` of `name`. A pack is not also counted as a database or as other code."""
    inventory = Inventory(
        source=None,
        name=name,
        files=sizes,
        binaries=binaries_among(examined),
        databases={file: database for file, database in databases.items() if file not in packs},
        manifest=manifest,
        registry=registry,
    )
    other_code = {
        file: found.other_code
        for file, found in examined.items()
        if found.other_code and file not in packs
    }
    return Contents(inventory=inventory, sizes=sizes, packs=packs, other_code=other_code)
