"""Account for every byte and field of a pack. This is stricter than AMD's loader.

Only these are left: an entry's `metadata`, which the loader never reads; the order of a map's keys,
none of which comes twice; and how MessagePack and zstd encoded the same values.
"""

from collections.abc import Iterator

from kpack.formats.pack import HEADER, PackLayout, RocmPack, needed_fields, read_layout
from kpack.formats.pack_contents import KERNEL_TYPE, PackTable
from kpack.io.data import Data

_HEADER_FIELD_BYTES = 16


def pack_faults(data: Data, pack: RocmPack) -> Iterator[str]:
    """Yield a message for anything in `data` that neither kpack nor AMD's splitter would write.

    `pack` is the result of `read_pack` for `data`. `PackedCodeObject.decode` checks the kernels'
    own bytes, and the caller must check `pack.group_name`.
    """
    layout = read_layout(data)
    if any(data.head(HEADER.size)[_HEADER_FIELD_BYTES:]):
        yield "the padding of its header is not zero"
    yield from _field_faults(layout.contents)
    yield from _place_faults(layout)
    yield from _entry_faults(layout)
    yield from _target_faults(pack)


def _field_faults(contents: PackTable) -> Iterator[str]:
    scheme = contents.fields["compression_scheme"]
    expected = ["format_version", "group_name", *needed_fields(scheme)]
    for name in expected:
        if name not in contents.fields:
            yield f"its table of contents lacks the field '{name}'"
    for name in contents.fields:
        if name not in expected:
            yield f"its table of contents has the unknown field '{name}'"
    if contents.unknown_inner_field is not None:
        yield f"an entry has the unknown field '{contents.unknown_inner_field}'"


def _place_faults(layout: PackLayout) -> Iterator[str]:
    """Check that the kernels fill the space between the header and the table, with no overlap."""
    position = HEADER.size
    for start, size in [*sorted(layout.extents), (layout.table_offset, 0)]:
        if start > position:
            yield f"nothing refers to the bytes from offset {position:#x} to {start:#x}"
            return
        if start < position:
            yield f"two of its parts overlap at offset {start:#x}"
            return
        position = start + size


def _entry_faults(layout: PackLayout) -> Iterator[str]:
    unused = set(range(len(layout.kernels)))
    empty, mistyped = [], []
    for key, by_target in layout.contents.fields["toc"].items():
        if not by_target:
            empty.append(key)
        for listing in by_target.values():
            unused.discard(listing.ordinal)
            if listing.type != KERNEL_TYPE:
                mistyped.append(key)
    if empty:
        yield f"the key '{empty[0]}' has no entry"
    if mistyped:
        yield f"an entry of '{mistyped[0]}' does not have the type '{KERNEL_TYPE}'"
    if unused:
        yield f"no entry refers to kernel {min(unused)} ({len(unused):,} such in all)"


def _target_faults(pack: RocmPack) -> Iterator[str]:
    used: set[str] = set()
    for by_target in pack.kernels.values():
        used.update(by_target)
    listed = set(pack.targets)
    if len(listed) < len(pack.targets):
        yield "gfx_arches lists a target twice"
    if unlisted := used - listed:
        yield f"it has entries for {min(unlisted)}, which gfx_arches does not list"
    if idle := listed - used:
        yield f"gfx_arches lists {min(idle)}, which has no entry"
    for target in pack.targets:
        # AMD's splitter may name the family with its features.
        if pack.processor not in (target, target.partition(":")[0]):
            yield f"gfx_arch_family is '{pack.processor}', but gfx_arches lists {target}"
            return
