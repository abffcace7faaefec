"""Take pages out of an ELF file, or add some, while everything else keeps its address.

Both can need more program headers than there is room for, and the sections behind the table
must not move. So the table moves into a segment of its own, right behind the device code.
"""

from dataclasses import replace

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
from kpack.binary.image import Section
from kpack.io.data import Data, Edit, Joined, Zeros, align_up, edited

CODE_NAME = ".hip_fatbin"
MARKER_NAME = ".rocm_kpack_ref"
_RETIRED_NAME = ".unused"
_PAGE = 4096
_PF_R = 4
_TABLE_ALIGNMENT = 8
# patchelf grows the program header table in place, over whatever follows it.
_SPARE_HEADERS = 8


def segment_of(loads: list[Row], section: Section) -> Row | None:
    for load in loads:
        inside = load.p_vaddr <= section.address and section.end <= load.p_vaddr + load.p_filesz
        if inside and load.p_vaddr - load.p_offset == section.address - section.offset:
            return load
    return None


def shrink(
    data: Data, headers: Headers, code: Section, size: int, as_marker: bool, edits: list[Edit]
) -> Data:
    padding = min(-(code.offset + size) % _TABLE_ALIGNMENT, code.size - size)
    edits, size = [*edits, Edit.overwrite(code.offset + size, bytes(padding))], size + padding
    kept_end, code_end = code.offset + size, code.offset + code.size
    segments, filler, table_offset = _cut(headers, code, size)
    shift = code_end - kept_end - filler.size

    def moved(offset: int) -> int:
        return offset - shift if offset >= code_end else min(offset, kept_end)

    sections = [changed(row, sh_offset=moved(row.sh_offset)) for row in headers.sections]
    sections[code.index].sh_size = size
    edits = [*edits, Edit(kept_end, code_end - kept_end, filler)]
    if table_offset is None:
        edits.append(Edit.overwrite(headers.file.e_phoff, encode_segments(segments)))
    file = changed(
        headers.file,
        e_phoff=table_offset or moved(headers.file.e_phoff),
        e_phnum=len(segments),
        e_shoff=moved(headers.file.e_shoff),
    )
    end = _content_end(headers)
    if as_marker:
        names = _rename(headers, sections, {code.index: MARKER_NAME}, end - shift)
        edits.append(Edit(end, 0, names))
    edits.append(Edit.overwrite(headers.file.e_shoff, encode_sections(sections)))
    return edited(data, [*edits, Edit.overwrite(0, structs().Elf_Ehdr.build(file))])


def _cut(headers: Headers, code: Section, size: int) -> tuple[list[Row], Data, int | None]:
    """The new segments, what replaces the freed bytes, and the table's offset if it moves."""
    host = segment_of(headers.loads, code)
    assert host is not None  # Elf.obstacle has checked
    kept_end, code_end = code.offset + size, code.offset + code.size
    untouched = (headers.segments, Zeros(code_end - kept_end), None)
    has_tail = host.p_offset + host.p_filesz > code_end
    moves_table = has_tail or headers.file.e_phoff >= code_end
    later = [load for load in headers.loads if load.p_offset + load.p_filesz > code_end]
    page = max([_PAGE, *(load.p_align for load in later)])

    filler: Data = Zeros(0)
    if moves_table:
        table = _table_segment(headers, host, code.address + size, kept_end)
        if table.p_vaddr + table.p_memsz > code.end // page * page:
            return untouched
        filler = Zeros(table.p_offset + table.p_filesz - kept_end)
    shift = (code_end - kept_end - filler.size) // page * page
    if shift <= 0:
        return untouched

    head_size = kept_end - host.p_offset
    pieces = [changed(host, p_filesz=head_size, p_memsz=head_size)]
    if moves_table:
        pieces.append(table)
    if host.p_vaddr + host.p_memsz > code.end:
        if moves_table:
            pieces.append(_tail_segment(headers, host, code, shift))
        else:
            pieces[0].p_memsz = host.p_memsz
    segments = []
    for row in headers.segments:
        if row is host:
            segments += pieces
        elif not (moves_table and holds_only_the_table(headers, row)):
            segments.append(
                changed(row, p_offset=row.p_offset - shift * (row.p_offset >= code_end))
            )
    filler = Zeros(code_end - kept_end - shift)
    if not moves_table:
        return segments, filler, None
    segments = _announce_table(segments, table)
    write_table = Edit.overwrite(table.p_offset - kept_end, encode_segments(segments))
    return segments, edited(filler, [write_table]), table.p_offset


def _table_segment(headers: Headers, host: Row, address: int, offset: int) -> Row:
    """A segment for the program headers, to follow one that ends at `address` and `offset`.

    GNU strip moves it up against that segment without aligning it, so only whole pages may lie
    between the two. Linux before 5.18, qemu and patchelf take the address in PT_PHDR to be the
    load address plus the file offset, so pages are added until it is.
    """
    first = headers.loads[0]
    base = first.p_vaddr - first.p_offset
    if address - offset != base and any(row.p_type == "PT_PHDR" for row in headers.segments):
        address += align_up(max(offset + base - address, 1), _page(headers))
        offset = address - base
    size = (len(headers.segments) + 2 + _SPARE_HEADERS) * SEGMENT_SIZE
    return _segment(host, address, offset, size, p_align=min(host.p_align, first.p_align))


def _tail_segment(headers: Headers, host: Row, code: Section, shift: int) -> Row:
    file_end = host.p_vaddr + host.p_filesz
    following = [row.sh_addr for row in headers.sections if is_mapped(row) and file_size(row)]
    start = min((at for at in following if code.end <= at < file_end), default=code.end)
    tail = _segment(host, start, code.offset_of(start) - shift, file_end - start)
    return changed(tail, p_memsz=host.p_vaddr + host.p_memsz - start)


def _segment(like: Row, address: int, offset: int, size: int, **fields: object) -> Row:
    place = {"p_vaddr": address, "p_paddr": address, "p_offset": offset}
    return changed(like, **place, p_filesz=size, p_memsz=size, **fields)


def _announce_table(segments: list[Row], table: Row) -> list[Row]:
    size = len(segments) * SEGMENT_SIZE
    return [
        _segment(row, table.p_vaddr, table.p_offset, size) if row.p_type == "PT_PHDR" else row
        for row in segments
    ]


def holds_only_the_table(headers: Headers, row: Row) -> bool:
    """Whether an earlier rewrite made this segment for the table that is about to move."""
    addresses = (section.sh_addr for section in headers.sections if is_mapped(section))
    return (
        row.p_type == "PT_LOAD"
        and row.p_offset == headers.file.e_phoff
        and not any(row.p_vaddr <= address < row.p_vaddr + row.p_memsz for address in addresses)
    )


def _page(headers: Headers) -> int:
    return int(max([_PAGE, *(load.p_align for load in headers.loads)]))


def _content_end(headers: Headers) -> int:
    """Where ELF's own content ends. Anything appended to the file must stay last."""
    return int(
        max(
            headers.file.e_shoff + len(headers.sections) * SECTION_SIZE,
            headers.file.e_phoff + len(headers.segments) * SEGMENT_SIZE,
            *(row.p_offset + row.p_filesz for row in headers.segments if row.p_filesz),
            *(row.sh_offset + row.sh_size for row in headers.sections if file_size(row)),
        )
    )


def _rename(headers: Headers, sections: list[Row], names: dict[int, str], offset: int) -> bytes:
    """Give `sections` new names, and return the longer name table that belongs at `offset`."""
    table = headers.names
    for index, name in names.items():
        sections[index].sh_name = len(table)
        table += name.encode() + b"\0"
    sections[headers.file.e_shstrndx].update({"sh_offset": offset, "sh_size": len(table)})
    return table


def address_for_code(headers: Headers) -> int:
    last, first = headers.loads[-1], headers.loads[0]
    file_end = _content_end(headers) + first.p_vaddr - first.p_offset
    return align_up(max(last.p_vaddr + last.p_memsz, file_end), _page(headers))


def extend(data: Data, headers: Headers, code: Data, edits: list[Edit]) -> Data:
    address, end, page = address_for_code(headers), _content_end(headers), _page(headers)
    code = Joined([code, Zeros(-code.size % _TABLE_ALIGNMENT)])
    segments = [row for row in headers.segments if not holds_only_the_table(headers, row)]
    if headers.file.e_type == "ET_EXEC" or any(row.p_type == "PT_INTERP" for row in segments):
        offset = address - headers.loads[0].p_vaddr + headers.loads[0].p_offset
    else:
        # A library does without PT_PHDR, which would take padding as large as the old code.
        offset = align_up(end, page)
        segments = [row for row in segments if row.p_type != "PT_PHDR"]
    load = _segment(headers.loads[0], address, offset, code.size, p_flags=_PF_R)
    table = _table_segment(
        replace(headers, segments=segments), load, address + code.size, offset + code.size
    )
    after = max(number for number, row in enumerate(segments) if row.p_type == "PT_LOAD") + 1
    segments[after:after] = [load, table]
    encoded = encode_segments(_announce_table(segments, table)).ljust(table.p_filesz, b"\0")

    sections = [changed(row) for row in headers.sections]
    old = [i for i, row in enumerate(sections) if headers.name(row) in (CODE_NAME, MARKER_NAME)]
    place = {"sh_addr": address, "sh_offset": offset, "sh_size": code.size, "sh_addralign": _PAGE}
    sections.append(changed(sections[0], **place, sh_type="SHT_PROGBITS", sh_flags=SHF_ALLOC))
    renamed = dict.fromkeys(old, _RETIRED_NAME) | {len(sections) - 1: CODE_NAME}
    sections_offset = table.p_offset + table.p_filesz
    names = _rename(headers, sections, renamed, sections_offset + len(sections) * SECTION_SIZE)

    addition = Joined([Zeros(offset - end), code, encoded, encode_sections(sections), names])
    tables = {"e_phoff": table.p_offset, "e_phnum": len(segments), "e_shoff": sections_offset}
    file = structs().Elf_Ehdr.build(changed(headers.file, **tables, e_shnum=len(sections)))
    return edited(data, [*edits, Edit.overwrite(0, file), Edit(end, 0, addition)])
