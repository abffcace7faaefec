"""Explain every byte of a rewritten ELF file.

Each field of the file header, of a section and of a symbol must be the original's, or have the one
value that follows from the pages taken out. Only these have some freedom:

- The place of the section table and of the section names, once they are rewritten. The system does
  not read them, tools find them by the headers, and the ledger lets nothing else lie there.
- Where in those names a device-code section's name is. Its text is compared.
- The size of a device-code section that has pinned bytes, or that a merge left unused. It is mapped
  whole, and each byte in it is explained or zero.
- The address and offset of a section that a merge added. It lies past all that the original maps,
  has a segment of its own, and only wrappers point to it.
- The offset of an empty section inside the device code, which has no byte to read.

Symbols are compared byte for byte, but one that points into the device code may now point to other
bytes. Those of an export must stay (`hand_loaded`). A local symbol cannot be looked up, and no
program looks up the compiler's `__hip_fatbin*`.
"""

import re
from collections.abc import Iterator
from functools import partial

from kpack.binary.elf.headers import (
    HEADER,
    SECTION,
    SHF_ALLOC,
    SHT_PROGBITS,
    ElfHeaders,
    SectionHeader,
)
from kpack.binary.elf.image import Elf
from kpack.binary.elf.layout import CODE_NAME, MARKER_NAME, RETIRED_NAME
from kpack.binary.elf.pointers import POINTER_TYPES, RELA
from kpack.binary.fatbin import POINTER_OFFSET, FatBinary
from kpack.binary.image import PAGE, Section
from kpack.binary.ranges import span
from kpack.io.data import Data, align_up
from kpack.proofs.accounting.device_code import DeviceCode
from kpack.proofs.accounting.elf_segments import (
    Rewrite,
    former_table,
    segment_faults,
    table_segment,
)
from kpack.proofs.accounting.ledger import ChangedField, Ledger, LeftoverRule, exact_leftover

_SECTION_ALIGNMENT = 8
_NEW_NAME = "|".join(map(re.escape, (CODE_NAME, MARKER_NAME, RETIRED_NAME)))
_NEW_NAMES = re.compile(f"(?:(?:{_NEW_NAME})\0)*".encode())


def account_for_elf(before: FatBinary, after: FatBinary, code: Section, ledger: Ledger) -> None:
    """Record every byte of `after` in `ledger`. `code` is the device-code section of `before`."""
    assert isinstance(before.image, Elf) and isinstance(after.image, Elf)
    old, new = before.image.headers, after.image.headers
    places = {name: getattr(old.file, name) for name in ("phoff", "phnum", "shoff", "shnum")}
    ledger.require(new.file._replace(**places) == old.file, "its file header has changed")
    ledger.require(len(new.sections) >= len(old.sections), "it has lost sections")
    if ledger.faults:
        return
    removed = _removed_bytes(old, new, code)
    if removed % PAGE or not 0 <= removed <= code.size - new.sections[code.index].size:
        ledger.faults.append("what follows its device code has not moved by the pages freed")
        return
    rewrite, device_code = Rewrite(old, new, code, removed), DeviceCode(before, after, ledger)
    ledger.faults += _section_faults(rewrite, device_code)
    if ledger.faults:
        return  # the rules below would look in the wrong places
    ledger.faults += segment_faults(rewrite)

    fields = [*device_code.wrapper_fields(), *_relocation_fields(before, after, rewrite)]
    open_parts = ledger.claim_fields(fields) + _claim_tables(rewrite, ledger)
    _claim_copies(rewrite, ledger, open_parts)

    indexes = _device_sections(rewrite)
    *retired, live = [section for section in after.image.sections if section.index in indexes]
    device_code.account(live, retired, rewrite.is_merged)
    ledger.close_file(_leftovers(rewrite))


def _removed_bytes(old: ElfHeaders, new: ElfHeaders, code: Section) -> int:
    """Return how many bytes were removed, from how far something after the device code moved."""
    code_end = code.offset + code.size
    for index, section in enumerate(old.sections):
        if section.offset >= code_end and index not in (code.index, old.file.shstrndx):
            return section.offset - new.sections[index].offset
    if len(new.sections) == len(old.sections):
        return old.file.shoff - new.file.shoff
    # A merge has written new tables, so only the former section table shows it.
    second_row = SECTION.pack(*new.sections[1])
    for removed in reversed(range(0, code.size, PAGE)):
        if new.data.slice(old.file.shoff + SECTION.size - removed).head(SECTION.size) == second_row:
            return removed
    return 0


def _device_sections(rewrite: Rewrite) -> list[int]:
    """Return the indexes of the original device-code section and of those that merges added."""
    return [rewrite.code.index, *range(len(rewrite.old.sections), len(rewrite.new.sections))]


def _section_faults(rewrite: Rewrite, device_code: DeviceCode) -> Iterator[str]:
    old, new = rewrite.old, rewrite.new
    if not new.names.startswith(old.names) or not _NEW_NAMES.fullmatch(new.names, len(old.names)):
        yield "its section names have changed"
    if not rewrite.is_merged and new.file.shoff != rewrite.moved(old.file.shoff):
        yield "its section table has moved"
    for index, (was, now) in enumerate(zip(old.sections, new.sections, strict=False)):
        if index == rewrite.code.index:
            is_right = now._replace(name=was.name, size=was.size) == was
        elif index == old.file.shstrndx and new.names != old.names:
            is_right = now._replace(offset=was.offset, size=was.size) == was
        else:
            is_right = now._replace(offset=was.offset) == was
            is_right = is_right and rewrite.has_followed(was.offset, now.offset)
        if not is_right:
            yield f"section {old.name_of(was)} is gone, has moved or has another header"
    # Overlapping segments are not checked here: `Image.faults` reports them.
    last_address = max(row.address for row in old.sections if row.is_mapped)
    for now in new.sections[len(old.sections) :]:
        kind = SectionHeader(now.name, SHT_PROGBITS, SHF_ALLOC, 0, 0, 0, 0, 0, PAGE, 0)
        is_free = now.address > last_address and now.address % PAGE == 0
        if not is_free or now._replace(address=0, offset=0, size=0) != kind:
            yield f"section {new.name_of(now)} is new, and is not one that a merge adds"
    yield from _device_section_faults(rewrite, device_code)


def _device_section_faults(rewrite: Rewrite, device_code: DeviceCode) -> Iterator[str]:
    *retired, live = [rewrite.new.sections[index] for index in _device_sections(rewrite)]
    # `must_stay` is in the original section, so an added section may hold only markers.
    if retired:
        has_only_markers = not device_code.has_bundles
    else:
        has_only_markers = not device_code.has_bundles and not device_code.must_stay
    expected = [RETIRED_NAME] * len(retired) + [MARKER_NAME if has_only_markers else CODE_NAME]
    if [rewrite.new.name_of(section) for section in [*retired, live]] != expected:
        yield "its device-code section has the wrong name"

    ends = [align_up(end, _SECTION_ALIGNMENT) for end in device_code.possible_ends()]
    if not retired:
        ends = [min(end, rewrite.code.end) for end in ends]
    may_be_longer = bool(device_code.must_stay) and not retired
    if live.address + live.size not in ends and not may_be_longer:
        yield "its device-code section does not end with its last marker or bundle"


def _relocation_fields(
    before: FatBinary, after: FatBinary, rewrite: Rewrite
) -> Iterator[ChangedField]:
    """Yield the expected RELA record of each wrapper's pointer, which must now be relative."""
    relative = POINTER_TYPES[rewrite.old.file.machine].relative
    for number, (old, new) in enumerate(zip(before.wrappers, after.wrappers, strict=True)):
        if old.pointer.relocation is not None:
            record = RELA.pack(old.address + POINTER_OFFSET, relative, new.pointer.target)
            offset = rewrite.moved(old.pointer.relocation)
            yield ChangedField(offset, record, f"the relocation of wrapper {number}")


def _claim_tables(rewrite: Rewrite, ledger: Ledger) -> list[range]:
    """Claim the header tables, and return the ranges where the old ones are out of date."""
    old, new = rewrite.old, rewrite.new
    for table in (range(HEADER.size), new.segment_table, new.section_table):
        ledger.claim(table)
    if new.names != old.names:
        ledger.claim(span(new.sections[new.file.shstrndx].offset, len(new.names)))
    if own := table_segment(rewrite):
        # The spare rows of the program header table must be zeros.
        ledger.close(span(own.offset, own.file_size))
    outdated = [range(HEADER.size), span(rewrite.moved(old.file.shoff), len(old.section_table))]
    # A split may have rewritten the program headers in place before a merge moved them.
    if rewrite.is_merged or not rewrite.table_has_moved:
        outdated.append(span(rewrite.moved(old.file.phoff), len(old.segment_table)))
    return outdated


def _claim_copies(rewrite: Rewrite, ledger: Ledger, open_parts: list[range]) -> None:
    """Claim what precedes the device code, what follows it, and what was appended to the file."""
    code, old_end, new_end = rewrite.code, rewrite.old.content_end, rewrite.new.content_end
    ledger.claim_copy(range(code.offset), 0, open_parts)
    ledger.claim_copy(range(code.offset + code.size, old_end), -rewrite.removed, open_parts)
    appended = range(old_end, rewrite.old.data.size)
    if ledger.require(rewrite.new.data.size == new_end + len(appended), "it has the wrong size"):
        ledger.claim_copy(appended, new_end - old_end)


def _leftovers(rewrite: Rewrite) -> list[LeftoverRule]:
    """Return rules that match unused tables, which one rewrite wrote and a later one replaced."""
    old, new = rewrite.old, rewrite.new
    # Each rewrite that renames a section appends a longer copy of the names.
    ends = [at + 1 for at in range(len(old.names), len(new.names) - 1) if new.names[at] == 0]
    rules = [exact_leftover(new.names[:end]) for end in reversed(ends)]
    rules.append(partial(former_table, rewrite))
    if rewrite.is_merged:
        rules.append(partial(_former_sections, rewrite))
    return rules


def _former_sections(rewrite: Rewrite, data: Data, position: int) -> range | None:
    """Match the section table from before a merge: the current first rows, with old names."""
    new, renamed = rewrite.new, _device_sections(rewrite)
    start_of_table = SECTION.pack(*new.sections[0]) + SECTION.pack(*new.sections[1])
    known = exact_leftover(start_of_table)(data, position)
    if known is None:
        return None
    count = 0
    for index, now in enumerate(new.sections[:-1]):
        offset = known.start + index * SECTION.size
        if offset + SECTION.size > data.size:
            break
        was = SectionHeader(*data.unpack(SECTION, offset))
        if index in renamed and new.name_of(was) in (CODE_NAME, MARKER_NAME, RETIRED_NAME):
            was = was._replace(name=now.name)
        elif index == new.file.shstrndx and _holds_former_names(rewrite, was):
            was = was._replace(offset=now.offset, size=now.size)
        if was != now:
            break
        count += 1
    if count < len(rewrite.old.sections):
        return None
    return span(known.start, count * SECTION.size)


def _holds_former_names(rewrite: Rewrite, section: SectionHeader) -> bool:
    file, names = rewrite.new.data, rewrite.new.names[: section.size]
    if not len(rewrite.old.names) <= section.size < len(rewrite.new.names) or names[-1] != 0:
        return False
    return section.offset < file.size and file.slice(section.offset).head(section.size) == names
