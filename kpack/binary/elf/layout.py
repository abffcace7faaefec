"""Take pages out of an ELF file, or add some, while everything else keeps its address.

Both can need more program headers than there is room for, and the sections after the table
must not move. So the table moves into a segment of its own, right after the device code.
"""

from collections.abc import Callable

from kpack.binary.elf.headers import (
    HEADER,
    PF_R,
    PT_LOAD,
    PT_PHDR,
    SECTION,
    SEGMENT,
    SHF_ALLOC,
    SHT_PROGBITS,
    ElfHeaders,
    SectionHeader,
    Segment,
    encode_sections,
    encode_segments,
)
from kpack.binary.image import PAGE, Section
from kpack.io.data import Data, Edit, Joined, Zeros, align_up, edited

CODE_NAME = ".hip_fatbin"
MARKER_NAME = ".rocm_kpack_ref"
# A merge gives this name to the section that it no longer uses.
RETIRED_NAME = ".unused"
_TABLE_ALIGNMENT = 8
# patchelf grows the program header table in place, over whatever follows it.
_SPARE_HEADERS = 8


def segment_of(loads: list[Segment], section: Section) -> Segment | None:
    """Return the segment that maps all of `section` from the offset in the section's header."""
    for load in loads:
        inside = load.address <= section.address and section.end <= load.address + load.file_size
        if inside and load.address - load.offset == section.address - section.offset:
            return load
    return None


def shrink(
    headers: ElfHeaders, code: Section, size: int, as_marker: bool, edits: list[Edit]
) -> Data:
    """Implement `Image.shrink`."""
    padding = min(-(code.offset + size) % _TABLE_ALIGNMENT, code.size - size)
    edits = [*edits, Edit.overwrite(code.offset + size, bytes(padding))]
    size += padding
    kept_end, code_end = code.offset + size, code.offset + code.size
    shift, segments, table = _cut(headers, code, size)

    def moved(offset: int) -> int:
        if offset >= code_end:
            return offset - shift
        return min(offset, kept_end)

    # Only whole pages are removed. The rest of the freed bytes become zeros.
    filler: Data = Zeros(code_end - kept_end - shift)
    if table is None:
        edits.append(Edit.overwrite(headers.file.phoff, encode_segments(segments)))
    else:
        rows = encode_segments(_announce_table(segments, table))
        filler = edited(filler, [Edit.overwrite(table.offset - kept_end, rows)])
    edits.append(Edit(kept_end, code_end - kept_end, filler))

    sections = [row._replace(offset=moved(row.offset)) for row in headers.sections]
    sections[code.index] = sections[code.index]._replace(size=size)
    if as_marker:
        end = headers.content_end
        names = _rename(headers, sections, {code.index: MARKER_NAME}, end - shift)
        edits.append(Edit(end, 0, names))
    edits.append(Edit.overwrite(headers.file.shoff, encode_sections(sections)))
    file = headers.file._replace(
        phoff=table.offset if table else moved(headers.file.phoff),
        phnum=len(segments),
        shoff=moved(headers.file.shoff),
    )
    return edited(headers.data, [*edits, Edit.overwrite(0, HEADER.pack(*file))])


def _cut(
    headers: ElfHeaders, code: Section, size: int
) -> tuple[int, list[Segment], Segment | None]:
    """Plan to keep only the first `size` bytes of `code`.

    Return how many bytes can go, the new program headers, and their own segment if they move.
    """
    host = segment_of(headers.loads, code)
    assert host is not None  # Elf.obstacle has checked
    kept_end, code_end = code.offset + size, code.offset + code.size
    nothing_goes = 0, headers.segments, None
    page = _page([load for load in headers.loads if load.offset + load.file_size > code_end])

    # What follows the code in its segment needs a segment of its own, and so a longer table.
    has_tail = host.offset + host.file_size > code_end
    table, used_end = None, kept_end
    if has_tail or headers.file.phoff >= code_end:
        table = _table_segment(headers, host, code.address + size, kept_end)
        if table.address + table.memory_size > code.end // page * page:
            return nothing_goes
        used_end = table.offset + table.file_size
    shift = (code_end - used_end) // page * page
    if shift <= 0:
        return nothing_goes

    kept = headers.segments if table is None else without_table_segment(headers)
    segments = []
    for row in kept:
        if row is host:
            segments += _pieces(headers, host, code, size, table, shift)
        elif row.offset >= code_end:
            segments.append(row._replace(offset=row.offset - shift))
        else:
            segments.append(row)
    return shift, segments, table


def _pieces(
    headers: ElfHeaders, host: Segment, code: Section, size: int, table: Segment | None, shift: int
) -> list[Segment]:
    """Return the segments that replace `host`, which mapped the device code."""
    head_size = code.offset + size - host.offset
    head = host._replace(file_size=head_size, memory_size=head_size)
    goes_on = host.address + host.memory_size > code.end
    if table is None:
        if goes_on:
            # Only zeroed memory follows the code.
            head = head._replace(memory_size=host.memory_size)
        return [head]
    if goes_on:
        return [head, table, _tail_segment(headers, host, code, shift)]
    return [head, table]


def _table_segment(headers: ElfHeaders, host: Segment, address: int, offset: int) -> Segment:
    """Return a segment for the program headers, after one that ends at `address` and `offset`.

    GNU strip moves it up against that segment without aligning it, so the gap between the two must
    be whole pages. Linux before 5.18, qemu and patchelf assume that the address in PT_PHDR is the
    load address plus the file offset, so pages are added until that is true.
    """
    first = headers.loads[0]
    base = first.address - first.offset
    if address - offset != base and any(row.type == PT_PHDR for row in headers.segments):
        address += align_up(max(offset + base - address, 1), _page(headers.loads))
        offset = address - base
    size = (len(headers.segments) + 2 + _SPARE_HEADERS) * SEGMENT.size
    return host.placed(offset, address, size)._replace(
        alignment=min(host.alignment, first.alignment)
    )


def _tail_segment(headers: ElfHeaders, host: Segment, code: Section, shift: int) -> Segment:
    """Return a segment for what `host` mapped after the device code."""
    file_end = host.address + host.file_size
    following = []
    for row in headers.sections:
        if row.is_mapped and row.file_size and code.end <= row.address < file_end:
            following.append(row.address)
    start = min(following, default=code.end)
    tail = host.placed(code.offset_of(start) - shift, start, file_end - start)
    return tail._replace(memory_size=host.address + host.memory_size - start)


def _announce_table(segments: list[Segment], table: Segment) -> list[Segment]:
    """Return `segments`, with PT_PHDR pointing to `table`."""
    announced = []
    for row in segments:
        if row.type == PT_PHDR:
            row = row.placed(table.offset, table.address, len(segments) * SEGMENT.size)
        announced.append(row)
    return announced


def _holds_only_the_table(headers: ElfHeaders, row: Segment) -> bool:
    """Whether an earlier rewrite made this segment for the program headers."""
    if row.type != PT_LOAD or row.offset != headers.file.phoff:
        return False
    mapped = range(row.address, row.address + row.memory_size)
    return not any(section.is_mapped and section.address in mapped for section in headers.sections)


def without_table_segment(headers: ElfHeaders) -> list[Segment]:
    """Return the program headers, without a segment that an earlier rewrite added for them."""
    return [row for row in headers.segments if not _holds_only_the_table(headers, row)]


def _page(loads: list[Segment]) -> int:
    """Return the step by which all of `loads` can move and stay aligned."""
    return max([PAGE, *(load.alignment for load in loads)])


def section_for(headers: ElfHeaders, segment: Segment, kind: int, alignment: int) -> SectionHeader:
    """Return the header of a read-only section that fills `segment`. It has no name yet."""
    return headers.sections[0]._replace(
        type=kind,
        flags=SHF_ALLOC,
        address=segment.address,
        offset=segment.offset,
        size=segment.file_size,
        alignment=alignment,
    )


def _rename(
    headers: ElfHeaders, sections: list[SectionHeader], names: dict[int, str], offset: int
) -> bytes:
    """Give `sections` new names, and return the longer name table that belongs at `offset`."""
    table = headers.names
    for index, name in names.items():
        sections[index] = sections[index]._replace(name=len(table))
        table += name.encode() + b"\0"
    own = headers.file.shstrndx
    sections[own] = sections[own]._replace(offset=offset, size=len(table))
    return table


def address_for_code(headers: ElfHeaders) -> int:
    """Return the address of the first page after both the file's memory and its content."""
    last, first = headers.loads[-1], headers.loads[0]
    file_end = headers.content_end + first.address - first.offset
    return align_up(max(last.address + last.memory_size, file_end), _page(headers.loads))


def extend(headers: ElfHeaders, code: Data, edits_for: Callable[[int], list[Edit]]) -> Data:
    """Implement `Image.extend`: append `code`, with new tables that describe it."""
    address, end, first = address_for_code(headers), headers.content_end, headers.loads[0]
    code = Joined([code, Zeros(-code.size % _TABLE_ALIGNMENT)])
    offset = align_up(end, _page(headers.loads))
    if headers.is_program:
        offset = address - first.address + first.offset
    load = first.placed(offset, address, code.size)._replace(flags=PF_R)
    new_names = {}
    for index, row in enumerate(headers.sections):
        if headers.name_of(row) in (CODE_NAME, MARKER_NAME):
            new_names[index] = RETIRED_NAME
    new_names[len(headers.sections)] = CODE_NAME
    sections = [*headers.sections, section_for(headers, load, SHT_PROGBITS, PAGE)]
    file_header, tables = tables_after(headers, load, [], sections, new_names)
    addition = Edit(end, 0, Joined([Zeros(offset - end), code, tables]))
    return edited(headers.data, [*edits_for(address), file_header, addition])


def tables_after(
    headers: ElfHeaders,
    load: Segment,
    notes: list[Segment],
    sections: list[SectionHeader],
    new_names: dict[int, str],
) -> tuple[Edit, Data]:
    """Describe a file that gains the segments `load` and `notes`, and then has `sections`.

    Return the edit of the file header, and the header tables that must follow the bytes of `load`.
    """
    segments = without_table_segment(headers)
    if not headers.is_program:
        # Drop a library's PT_PHDR: keeping it would need padding as large as the old code.
        segments = [row for row in segments if row.type != PT_PHDR]
    load_end = load.address + load.file_size, load.offset + load.file_size
    table = _table_segment(headers._replace(segments=segments), load, *load_end)
    after_loads = max(number for number, row in enumerate(segments) if row.type == PT_LOAD) + 1
    segments = [*segments[:after_loads], load, table, *segments[after_loads:], *notes]
    segment_table = encode_segments(_announce_table(segments, table)).ljust(table.file_size, b"\0")

    sections_at = table.offset + table.file_size
    names = _rename(headers, sections, new_names, sections_at + len(sections) * SECTION.size)
    file = headers.file._replace(
        phoff=table.offset, phnum=len(segments), shoff=sections_at, shnum=len(sections)
    )
    tables = Joined([segment_table, encode_sections(sections), names])
    return Edit.overwrite(0, HEADER.pack(*file)), tables
