"""Check the program headers of a rewritten ELF file.

They must be the original's, in the same order, with these changes:

- offsets after the device code are lower, by the pages that were taken out;
- the segment with the device code ends with what is left of it, and a second maps the rest;
- each section that a merge added has a read-only segment;
- if the table has moved, it has a segment of its own, and PT_PHDR points to it.

Every field is compared. The table's segment may have any free address, offset and length, and the
pieces of the device code's segment may keep some of the freed zeros. That cannot matter as long as
no segment replaces a page of its neighbour, which is checked too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from kpack.binary.elf.headers import (
    PF_R,
    PT_LOAD,
    PT_PHDR,
    SEGMENT,
    ElfHeaders,
    Segment,
)
from kpack.binary.image import PAGE, Section
from kpack.binary.ranges import span
from kpack.io.data import Data

# More than a long chain of rewrites adds.
_MOST_ADDED_SEGMENTS = 16
_LARGEST_PAGE = 1 << 16


@dataclass(frozen=True)
class Rewrite:
    """An ELF file before and after one or more rewrites.

    Attributes:
        code: The original's device-code section.
        removed: How many bytes of that section were removed from the file.
    """

    old: ElfHeaders
    new: ElfHeaders
    code: Section
    removed: int

    @property
    def is_merged(self) -> bool:
        return len(self.new.sections) > len(self.old.sections)

    @property
    def kept_end(self) -> int:
        """The address at which the original's device-code section ends now."""
        return self.code.address + self.new.sections[self.code.index].size

    @property
    def host(self) -> Segment:
        """The segment that mapped the device code."""
        loads = self.old.loads
        return next(row for row in loads if self.code.address in span(row.address, row.file_size))

    @property
    def table_has_moved(self) -> bool:
        return self.new.file.phoff != self.old.file.phoff

    def moved(self, old_offset: int) -> int:
        """Return the new file offset of a byte outside the device code."""
        if old_offset >= self.code.offset + self.code.size:
            return old_offset - self.removed
        return old_offset

    def has_followed(self, old_offset: int, new_offset: int) -> bool:
        """Whether `new_offset` is right for a segment or section that was at `old_offset`."""
        if self.code.offset < old_offset < self.code.offset + self.code.size:
            # Only something empty can be inside the device code, and nothing reads its offset.
            return self.code.offset <= new_offset <= old_offset
        return new_offset == self.moved(old_offset)


def table_segment(rewrite: Rewrite) -> Segment | None:
    """Return the segment that holds the program headers, if they have moved."""
    if not rewrite.table_has_moved:
        return None
    # The empty remains of the device code's segment can start at the same offset.
    rows = [row for row in rewrite.new.loads if row.offset == rewrite.new.file.phoff]
    return next((row for row in rows if row.file_size), None)


def segment_faults(rewrite: Rewrite) -> Iterator[str]:
    """Yield what is wrong with the program headers of the new file."""
    rest, table = list(rewrite.new.segments), table_segment(rewrite)
    if table:
        rest.remove(table)
    if rewrite.table_has_moved and not (table and _is_table_segment(rewrite, table)):
        yield "its program headers have moved, but not into a segment of their own"
        return
    for section in rewrite.new.sections[len(rewrite.old.sections) :]:
        load = next((row for row in rest if row.address == section.address), None)
        like = rewrite.old.loads[0]._replace(flags=PF_R)
        if load and load == like.placed(
            section.offset, section.address, _mapped(load, section.size)
        ):
            rest.remove(load)
        else:
            yield f"the device code at {section.address:#x} has no read-only segment"

    for old in _surviving(rewrite):
        if not rest:
            yield f"{_name(old)} is gone"
            return
        new = rest.pop(0)
        if old == rewrite.host:
            is_right = _are_pieces_of_host(rewrite, new, _take_tail(rewrite, rest))
        elif old.type == PT_PHDR and table:
            is_right = _announces(rewrite, old, new, table)
        else:
            is_right = new._replace(offset=old.offset) == old
            is_right = is_right and rewrite.has_followed(old.offset, new.offset)
        if not is_right:
            yield f"{_name(old)} is gone or has changed"
            return
    for new in rest:
        yield f"{_name(new)} is new"
    yield from _replaced_pages(rewrite)


def _replaced_pages(rewrite: Rewrite) -> Iterator[str]:
    """Find neighbours that share a page of memory, but take it from two places in the file."""
    was_so = {second.address for second in _clashing(rewrite.old.loads)}
    for second in _clashing(rewrite.new.loads):
        if second.address not in was_so:
            yield f"{_name(second)} replaces the last page of the segment before it"


def _clashing(loads: list[Segment]) -> Iterator[Segment]:
    for first, second in pairwise(load for load in loads if load.memory_size):
        page = max(PAGE, min(first.alignment, second.alignment, _LARGEST_PAGE))
        is_shared = (first.address + first.memory_size - 1) // page == second.address // page
        if is_shared and first.address - first.offset != second.address - second.offset:
            yield second


def _mapped(load: Segment, section_size: int) -> int:
    """Return the expected size of the segment for a section that a merge added."""
    # Thinning shortens the segment only if that frees a page.
    if load.memory_size == load.file_size:
        return max(load.file_size, section_size)
    return section_size


def _name(row: Segment) -> str:
    return f"the program header of type {row.type:#x} for address {row.address:#x}"


def _surviving(rewrite: Rewrite) -> Iterator[Segment]:
    """Yield the original's program headers, except those that a rewrite drops."""
    old = rewrite.old
    addresses = [section.address for section in old.sections if section.is_mapped]
    for row in old.segments:
        if row.type == PT_PHDR and rewrite.is_merged and not old.is_program:
            continue
        held_table = row.type == PT_LOAD and row.offset == old.file.phoff
        has_sections = any(address in span(row.address, row.memory_size) for address in addresses)
        if held_table and not has_sections and rewrite.table_has_moved:
            continue
        yield row


def _is_table_segment(rewrite: Rewrite, table: Segment) -> bool:
    first, host = rewrite.old.loads[0], rewrite.host
    if rewrite.is_merged:
        like = first._replace(flags=PF_R)
        last = rewrite.new.sections[-1]
        is_in_free_memory = table.address >= last.address + last.size
    else:
        like = host._replace(alignment=min(host.alignment, first.alignment))
        end = table.address + table.memory_size
        is_in_free_memory = rewrite.kept_end <= table.address and end <= rewrite.code.end
    is_whole = table.file_size >= len(rewrite.new.segment_table)
    is_as_like = table == like.placed(table.offset, table.address, table.file_size)
    return is_in_free_memory and is_whole and is_as_like


def _announces(rewrite: Rewrite, old: Segment, new: Segment, table: Segment) -> bool:
    # Older kernels take the table's address to be the load address plus its offset.
    first = rewrite.old.loads[0]
    if table.address - table.offset != first.address - first.offset:
        return False
    return new == old.placed(table.offset, table.address, len(rewrite.new.segment_table))


def _take_tail(rewrite: Rewrite, rest: list[Segment]) -> Segment | None:
    """Pop from `rest` the segment for what followed the device code, if it comes first."""
    host = rewrite.host
    if rest and rest[0].type == PT_LOAD and rest[0].address in span(host.address, host.memory_size):
        return rest.pop(0)
    return None


def _are_pieces_of_host(rewrite: Rewrite, head: Segment, tail: Segment | None) -> bool:
    """Whether `head` and `tail` map all of the device code's segment except the freed part."""
    host, code = rewrite.host, rewrite.code
    if not rewrite.removed:
        return head == host and tail is None
    if head._replace(file_size=host.file_size, memory_size=host.memory_size) != host:
        return False
    # A later thinning that frees no page leaves the segment longer than its section.
    if not rewrite.kept_end <= head.address + head.file_size <= code.end - rewrite.removed:
        return False
    file_end, memory_end = host.address + host.file_size, host.address + host.memory_size
    if tail is None:
        if memory_end == code.end:
            return head.memory_size == head.file_size
        return file_end == code.end and head.memory_size == host.memory_size

    following = []
    for section in rewrite.old.sections:
        if section.is_mapped and section.size and section.address >= code.end:
            following.append(section.address)
    if not rewrite.kept_end <= tail.address <= min([file_end, *following]):
        return False
    offset = code.offset_of(tail.address) - rewrite.removed
    expected = host.placed(offset, tail.address, file_end - tail.address)
    expected = expected._replace(memory_size=memory_end - tail.address)
    return head.memory_size == head.file_size and tail == expected


def former_table(rewrite: Rewrite, data: Data, position: int) -> range | None:
    """Match the program headers of an earlier rewrite at `position` in `data`.

    A rewrite that moves the table leaves the old one in the file, where no header refers to it.
    """
    rows: list[Segment] = []
    for start in range(position, data.size - SEGMENT.size + 1, SEGMENT.size):
        row = Segment(*data.unpack(SEGMENT, start))
        if not any(row) or len(rows) == len(rewrite.old.segments) + _MOST_ADDED_SEGMENTS:
            break
        rows.append(row)
    # The table's own segment tells where it was, and so how many bytes were removed since.
    distances = {row.offset - position for row in rows if row.type == PT_LOAD}
    for distance in {0, *distances}:
        if distance < 0 or distance % PAGE or not rows:
            continue
        if all(_was_once_right(rewrite, row, position + distance, distance) for row in rows):
            return span(position, len(rows) * SEGMENT.size)
    return None


def _was_once_right(rewrite: Rewrite, row: Segment, table_offset: int, removed_since: int) -> bool:
    if row in rewrite.old.segments or row in rewrite.new.segments:
        return True
    if row._replace(offset=row.offset - removed_since) in rewrite.new.segments:
        return True
    for like in [*rewrite.old.segments, *rewrite.new.segments]:
        if like.type not in (PT_LOAD, PT_PHDR):
            continue
        # The table's own segment, or the device code's when it was longer.
        is_own = row == like.placed(table_offset, row.address, row.file_size)
        if is_own or row == like._replace(file_size=row.file_size, memory_size=row.file_size):
            return True
    return False
