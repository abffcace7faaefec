"""Take pages out of an ELF file, or add some, while everything else keeps its address.

Both can need more program headers than there is room for, and the sections behind the table
must not move. So the table moves into a segment of its own, right behind the device code.
"""

from dataclasses import dataclass, replace

from kpack.binary.elf_headers import (
    SECTION_SIZE,
    SEGMENT_SIZE,
    SHF_ALLOC,
    Headers,
    Row,
    changed,
    encode_sections,
    encode_segments,
    file_size,
    is_mapped,
    structs,
)
from kpack.binary.image import PAGE, Section
from kpack.io.data import Data, Edit, Joined, Zeros, align_up, edited

CODE_NAME = ".hip_fatbin"
MARKER_NAME = ".rocm_kpack_ref"
# What a merge calls the section that it leaves behind.
RETIRED_NAME = ".unused"
_PF_R = 4
_IDENT_BYTES = 16
_TABLE_ALIGNMENT = 8
# patchelf grows the program header table in place, over whatever follows it.
_SPARE_HEADERS = 8


@dataclass(frozen=True)
class _Cut:
    """How the freed end of the device-code section leaves the file.

    Attributes:
        segments: The new program headers.
        filler: What takes the place of the freed bytes. Only whole pages can go.
        table_offset: Where in the file the program headers move to, if they move.
    """

    segments: list[Row]
    filler: Data
    table_offset: int | None = None


def segment_of(loads: list[Row], section: Section) -> Row | None:
    """The segment that maps all of `section` from where the section's header says it is."""
    for load in loads:
        inside = load.p_vaddr <= section.address and section.end <= load.p_vaddr + load.p_filesz
        if inside and load.p_vaddr - load.p_offset == section.address - section.offset:
            return load
    return None


def shrink(
    data: Data, headers: Headers, code: Section, size: int, as_marker: bool, edits: list[Edit]
) -> Data:
    """`Image.shrink` for the file `data`, whose tables are `headers`."""
    padding = min(-(code.offset + size) % _TABLE_ALIGNMENT, code.size - size)
    edits = [*edits, Edit.overwrite(code.offset + size, bytes(padding))]
    size += padding
    kept_end, code_end = code.offset + size, code.offset + code.size
    cut = _cut(headers, code, size)
    shift = code_end - kept_end - cut.filler.size
    edits.append(Edit(kept_end, code_end - kept_end, cut.filler))

    def moved(offset: int) -> int:
        if offset >= code_end:
            return offset - shift
        return min(offset, kept_end)

    sections = [changed(row, sh_offset=moved(row.sh_offset)) for row in headers.sections]
    sections[code.index].sh_size = size
    if as_marker:
        end = _content_end(headers)
        names = _rename(headers, sections, {code.index: MARKER_NAME}, end - shift)
        edits.append(Edit(end, 0, names))
    edits.append(Edit.overwrite(headers.file.e_shoff, encode_sections(sections)))

    if cut.table_offset is None:
        edits.append(Edit.overwrite(headers.file.e_phoff, encode_segments(cut.segments)))
    file = changed(
        headers.file,
        e_phoff=cut.table_offset or moved(headers.file.e_phoff),
        e_phnum=len(cut.segments),
        e_shoff=moved(headers.file.e_shoff),
    )
    edits.append(_file_header(file))
    return edited(data, edits)


def _cut(headers: Headers, code: Section, size: int) -> _Cut:
    """Plan to keep only the first `size` bytes of `code`."""
    host = segment_of(headers.loads, code)
    assert host is not None  # Elf.obstacle has checked
    kept_end, code_end = code.offset + size, code.offset + code.size
    freed = code_end - kept_end
    nothing_goes = _Cut(headers.segments, Zeros(freed))
    page = _page([load for load in headers.loads if load.p_offset + load.p_filesz > code_end])

    # What follows the code in its segment needs a segment of its own, and so a longer table.
    has_tail = host.p_offset + host.p_filesz > code_end
    table, table_room = None, 0
    if has_tail or headers.file.e_phoff >= code_end:
        table = _table_segment(headers, host, code.address + size, kept_end)
        if table.p_vaddr + table.p_memsz > code.end // page * page:
            return nothing_goes
        table_room = table.p_offset + table.p_filesz - kept_end
    shift = (freed - table_room) // page * page
    if shift <= 0:
        return nothing_goes

    segments = []
    for row in headers.segments:
        if row is host:
            segments += _pieces(headers, host, code, size, table, shift)
        elif table is not None and _holds_only_the_table(headers, row):
            continue
        elif row.p_offset >= code_end:
            segments.append(changed(row, p_offset=row.p_offset - shift))
        else:
            segments.append(row)
    filler = Zeros(freed - shift)
    if table is None:
        return _Cut(segments, filler)
    segments = _announce_table(segments, table)
    write_table = Edit.overwrite(table.p_offset - kept_end, encode_segments(segments))
    return _Cut(segments, edited(filler, [write_table]), table.p_offset)


def _pieces(
    headers: Headers, host: Row, code: Section, size: int, table: Row | None, shift: int
) -> list[Row]:
    """The segments that take the place of `host`, which mapped the device code."""
    head_size = code.offset + size - host.p_offset
    head = changed(host, p_filesz=head_size, p_memsz=head_size)
    goes_on = host.p_vaddr + host.p_memsz > code.end
    if table is None:
        if goes_on:
            head.p_memsz = host.p_memsz  # only zeroed memory follows the code
        return [head]
    if goes_on:
        return [head, table, _tail_segment(headers, host, code, shift)]
    return [head, table]


def _table_segment(headers: Headers, host: Row, address: int, offset: int) -> Row:
    """A segment for the program headers, to follow one that ends at `address` and `offset`.

    GNU strip moves it up against that segment without aligning it, so only whole pages may lie
    between the two. Linux before 5.18, qemu and patchelf take the address in PT_PHDR to be the
    load address plus the file offset, so pages are added until it is.
    """
    first = headers.loads[0]
    base = first.p_vaddr - first.p_offset
    if address - offset != base and any(row.p_type == "PT_PHDR" for row in headers.segments):
        address += align_up(max(offset + base - address, 1), _page(headers.loads))
        offset = address - base
    size = (len(headers.segments) + 2 + _SPARE_HEADERS) * SEGMENT_SIZE
    return _segment(host, address, offset, size, p_align=min(host.p_align, first.p_align))


def _tail_segment(headers: Headers, host: Row, code: Section, shift: int) -> Row:
    """A segment for what `host` mapped behind the device code."""
    file_end = host.p_vaddr + host.p_filesz
    following = []
    for row in headers.sections:
        if is_mapped(row) and file_size(row) and code.end <= row.sh_addr < file_end:
            following.append(row.sh_addr)
    start = min(following, default=code.end)
    tail = _segment(host, start, code.offset_of(start) - shift, file_end - start)
    return changed(tail, p_memsz=host.p_vaddr + host.p_memsz - start)


def _segment(like: Row, address: int, offset: int, size: int, **fields: object) -> Row:
    """A copy of `like` that maps `size` bytes from `offset` to `address`."""
    place = {"p_vaddr": address, "p_paddr": address, "p_offset": offset}
    return changed(like, **place, p_filesz=size, p_memsz=size, **fields)


def _announce_table(segments: list[Row], table: Row) -> list[Row]:
    """`segments`, with PT_PHDR giving the place of `table`."""
    announced = []
    for row in segments:
        if row.p_type == "PT_PHDR":
            row = _segment(row, table.p_vaddr, table.p_offset, len(segments) * SEGMENT_SIZE)
        announced.append(row)
    return announced


def _holds_only_the_table(headers: Headers, row: Row) -> bool:
    """Whether an earlier rewrite made this segment for the program headers."""
    if row.p_type != "PT_LOAD" or row.p_offset != headers.file.e_phoff:
        return False
    mapped = range(row.p_vaddr, row.p_vaddr + row.p_memsz)
    return not any(is_mapped(section) and section.sh_addr in mapped for section in headers.sections)


def without_table_segment(headers: Headers) -> list[Row]:
    """The program headers, less one that an earlier rewrite made to map just them."""
    return [row for row in headers.segments if not _holds_only_the_table(headers, row)]


def _file_header(file: Row) -> Edit:
    """Write all of the header but its identification, whose padding the parser does not keep."""
    return Edit.overwrite(_IDENT_BYTES, structs().Elf_Ehdr.build(file)[_IDENT_BYTES:])


def _page(loads: list[Row]) -> int:
    """The step by which all of `loads` can move and stay aligned."""
    return int(max([PAGE, *(load.p_align for load in loads)]))


def _content_end(headers: Headers) -> int:
    """Where ELF's own content ends. Anything appended to the file must stay last."""
    ends = [
        headers.file.e_shoff + len(headers.sections) * SECTION_SIZE,
        headers.file.e_phoff + len(headers.segments) * SEGMENT_SIZE,
    ]
    ends += [row.p_offset + row.p_filesz for row in headers.segments if row.p_filesz]
    ends += [row.sh_offset + row.sh_size for row in headers.sections if file_size(row)]
    return int(max(ends))


def _rename(headers: Headers, sections: list[Row], names: dict[int, str], offset: int) -> bytes:
    """Give `sections` new names, and return the longer name table that belongs at `offset`."""
    table = headers.names
    for index, name in names.items():
        sections[index].sh_name = len(table)
        table += name.encode() + b"\0"
    sections[headers.file.e_shstrndx].update({"sh_offset": offset, "sh_size": len(table)})
    return table


def address_for_code(headers: Headers) -> int:
    """The first page that lies behind both the file's memory and its content."""
    last, first = headers.loads[-1], headers.loads[0]
    file_end = _content_end(headers) + first.p_vaddr - first.p_offset
    return align_up(max(last.p_vaddr + last.p_memsz, file_end), _page(headers.loads))


def extend(data: Data, headers: Headers, code: Data, edits: list[Edit]) -> Data:
    """`Image.extend` for the file `data`: append `code`, and new tables that describe it."""
    address, end, first = address_for_code(headers), _content_end(headers), headers.loads[0]
    code = Joined([code, Zeros(-code.size % _TABLE_ALIGNMENT)])
    segments = without_table_segment(headers)
    if headers.file.e_type == "ET_EXEC" or any(row.p_type == "PT_INTERP" for row in segments):
        offset = address - first.p_vaddr + first.p_offset
    else:
        # A library does without PT_PHDR, which would take padding as large as the old code.
        offset = align_up(end, _page(headers.loads))
        segments = [row for row in segments if row.p_type != "PT_PHDR"]
    load = _segment(first, address, offset, code.size, p_flags=_PF_R)
    table = _table_segment(
        replace(headers, segments=segments), load, address + code.size, offset + code.size
    )
    last_load = max(number for number, row in enumerate(segments) if row.p_type == "PT_LOAD")
    segments[last_load + 1 : last_load + 1] = [load, table]
    segment_table = encode_segments(_announce_table(segments, table)).ljust(table.p_filesz, b"\0")

    sections_offset = table.p_offset + table.p_filesz
    sections, names = _with_code_section(headers, load, sections_offset)
    file = changed(
        headers.file,
        e_phoff=table.p_offset,
        e_phnum=len(segments),
        e_shoff=sections_offset,
        e_shnum=len(sections),
    )
    addition = Joined([Zeros(offset - end), code, segment_table, encode_sections(sections), names])
    header = _file_header(file)
    return edited(data, [*edits, header, Edit(end, 0, addition)])


def _with_code_section(headers: Headers, load: Row, table_offset: int) -> tuple[list[Row], bytes]:
    """The section headers with one more for `load`, and the names that are to follow them."""
    sections = [changed(row) for row in headers.sections]
    new_names = {}
    for index, row in enumerate(sections):
        if headers.name(row) in (CODE_NAME, MARKER_NAME):
            new_names[index] = RETIRED_NAME
    new_names[len(sections)] = CODE_NAME
    code = changed(
        sections[0],
        sh_type="SHT_PROGBITS",
        sh_flags=SHF_ALLOC,
        sh_addr=load.p_vaddr,
        sh_offset=load.p_offset,
        sh_size=load.p_filesz,
        sh_addralign=PAGE,
    )
    sections.append(code)
    names_offset = table_offset + len(sections) * SECTION_SIZE
    return sections, _rename(headers, sections, new_names, names_offset)
