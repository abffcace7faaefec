"""Explain every byte of a rewritten PE file.

Each field of the headers, of a section, of an export and of a symbol must be the original's, or
have the one value that follows from the new sizes. Only these have some freedom:

- The size in the file of a device-code section that has pinned bytes, or that a merge left unused.
  Each byte in it is explained or zero, and Windows fills the rest with zeros.
- The size in memory of a section that a merge added, beyond its bundles. That is zeros too, and
  the next address and the image's size must follow from it.
- The total size of the data, if the linker did not count the device code. Windows ignores it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from kpack.binary.fatbin import FatBinary
from kpack.binary.image import PAGE, Section
from kpack.binary.pe import headers as pe
from kpack.binary.pe.headers import U16, U32, PeHeaders, PeSection
from kpack.binary.pe.image import CODE_NAME, MARKER_NAME, READ_ONLY_DATA, RETIRED_NAME, Pe
from kpack.binary.ranges import span
from kpack.io.data import align_up
from kpack.proofs.accounting.device_code import DeviceCode
from kpack.proofs.accounting.ledger import ChangedField, Ledger


@dataclass(frozen=True)
class _Rewrite:
    """A PE file before and after one or more rewrites.

    Attributes:
        index: The position of the original's device-code section in the table.
    """

    old: PeHeaders
    new: PeHeaders
    index: int

    @property
    def added(self) -> list[PeSection]:
        """One section for each merge that could not reuse the original section."""
        return self.new.rows[len(self.old.rows) :]

    @property
    def code(self) -> range:
        """The file offsets of the original's device code."""
        return span(self.old.rows[self.index].offset, self.old.rows[self.index].file_size)

    @property
    def sections_end(self) -> int:
        """Where the original's sections end. Symbols and certificates may follow."""
        return max(row.offset + row.file_size for row in self.old.rows)

    @property
    def code_growth(self) -> int:
        return self.new.rows[self.index].file_size - len(self.code)

    @property
    def growth(self) -> int:
        return self.code_growth + sum(row.file_size for row in self.added)

    def moved(self, old_offset: int) -> int:
        """Return the new file offset of a byte outside the device code."""
        if old_offset >= self.sections_end:
            return old_offset + self.growth
        if old_offset >= self.code.stop:
            return old_offset + self.code_growth
        return old_offset


def account_for_pe(before: FatBinary, after: FatBinary, code: Section, ledger: Ledger) -> None:
    """Record every byte of `after` in `ledger`. `code` is the device-code section of `before`."""
    assert isinstance(before.image, Pe) and isinstance(after.image, Pe)
    old, new = before.image.headers, after.image.headers
    ledger.require((new.start, new.table) == (old.start, old.table), "its headers have moved")
    ledger.require(len(new.rows) >= len(old.rows), "it has lost sections")
    if ledger.faults:
        return
    rewrite, device_code = _Rewrite(old, new, code.index), DeviceCode(before, after, ledger)
    ledger.faults += _section_faults(rewrite)
    ledger.faults += _device_section_faults(rewrite, device_code)
    if ledger.faults:
        return  # the rules below would look in the wrong places

    fields = [*device_code.wrapper_fields(), *_header_fields(before.image, after.image, rewrite)]
    section_table = span(new.table, len(new.rows) * pe.SECTION.size)
    ledger.claim(section_table)
    open_parts = [section_table, *ledger.claim_fields(fields)]
    ledger.claim_copy(range(rewrite.code.start), 0, open_parts)
    following = range(rewrite.code.stop, rewrite.sections_end)
    ledger.claim_copy(following, rewrite.code_growth, open_parts)
    _claim_appended(before.image, rewrite, ledger)

    *retired, live = [after.image.sections[code.index], *after.image.sections[len(old.rows) :]]
    # A merge can reuse the original section, so nothing shows whether there was one.
    device_code.account(live, retired, may_be_merged=True)
    ledger.close_file()


def _section_faults(rewrite: _Rewrite) -> Iterator[str]:
    old, new = rewrite.old, rewrite.new
    for index, (was, now) in enumerate(zip(old.rows, new.rows, strict=False)):
        if index == rewrite.index:
            expected = was._replace(
                name=now.name, memory_size=now.memory_size, file_size=now.file_size
            )
        else:
            expected = was._replace(offset=rewrite.moved(was.offset))
        if now != expected:
            yield f"section {old.name(was)} is gone, has moved or has another header"
    previous, offset = new.rows[len(old.rows) - 1], rewrite.sections_end + rewrite.code_growth
    for now in rewrite.added:
        place = (_next_address(old, previous), offset, bytes(12), READ_ONLY_DATA)
        if (now.address, now.offset, now.unused, now.flags) != place:
            yield f"section {new.name(now)} is new, and is not one that a merge adds"
        previous, offset = now, offset + now.file_size


def _next_address(headers: PeHeaders, row: PeSection) -> int:
    size = row.memory_size or row.file_size
    return align_up(row.address + size, headers.field(pe.SECTION_ALIGNMENT))


def _device_section_faults(rewrite: _Rewrite, device_code: DeviceCode) -> Iterator[str]:
    was, now = rewrite.old.rows[rewrite.index], rewrite.new.rows[rewrite.index]
    *retired, live = [now, *rewrite.added]
    is_shared = bool(device_code.must_stay) and not retired
    if device_code.has_bundles or is_shared:
        names = (was.name, CODE_NAME)
    else:
        names = (MARKER_NAME, MARKER_NAME)
    is_retired = all(row.name.rstrip(b"\0") == RETIRED_NAME for row in retired)
    if live.name not in names or not is_retired:
        yield "its device-code section has the wrong name"

    sizes = [end - live.address for end in device_code.possible_ends()]
    stored = [align_up(size, rewrite.old.field(pe.FILE_ALIGNMENT)) for size in sizes]
    if live.file_size not in stored and not is_shared:
        yield "its device-code section does not end with its last marker or bundle"
    # The section keeps its size in memory, unless merged bundles need the rest of its last page.
    may_grow = device_code.has_bundles and now.memory_size in sizes
    has_grown = may_grow and was.memory_size < now.memory_size <= align_up(was.memory_size, PAGE)
    if now.memory_size != was.memory_size and not has_grown:
        yield "its device-code section has another size in memory"
    if retired and live.memory_size < min(sizes):
        yield "its device-code section is not mapped whole"


def _header_fields(before: Pe, after: Pe, rewrite: _Rewrite) -> Iterator[ChangedField]:
    """Yield the fields outside the section table and the wrappers that a rewrite changes."""
    old, new = rewrite.old, rewrite.new

    def number(offset: int, value: int, what: str) -> ChangedField:
        return ChangedField(offset, U32.pack(value % (1 << 32)), what)

    yield ChangedField(
        old.start + pe.SECTION_COUNT, U16.pack(len(new.rows)), "its number of sections"
    )
    symbols = rewrite.moved(old.field(pe.SYMBOL_TABLE))
    yield number(old.start + pe.SYMBOL_TABLE, symbols, "the offset of its symbols")
    yield number(old.start + pe.CHECKSUM, after.checksum, "its checksum")
    data_size = old.field(pe.DATA_SIZE) + rewrite.growth
    if old.field(pe.DATA_SIZE) < len(rewrite.code):
        # The linker did not count the device code. Windows ignores the field.
        data_size = new.field(pe.DATA_SIZE)
    yield number(old.start + pe.DATA_SIZE, data_size, "the size of its data")
    if rewrite.added:
        image_size = _next_address(old, new.rows[-1])
        yield number(old.start + pe.IMAGE_SIZE, image_size, "its size in memory")
    if before.signed:
        entry = old.directory_offset(pe.CERTIFICATES)
        yield ChangedField(entry, bytes(pe.DIRECTORY.size), "its certificate directory")
    for field in before.offset_fields():
        (offset,) = before.data.unpack(U32, field)
        yield number(rewrite.moved(field), rewrite.moved(offset), "the offset of its debug data")


def _claim_appended(before: Pe, rewrite: _Rewrite, ledger: Ledger) -> None:
    """Claim what follows the sections, except the signature, which a rewrite drops."""
    end = before.data.size
    signature = range(end, end)
    if before.signed:
        signature = span(*rewrite.old.directory(pe.CERTIFICATES))
    size = end + rewrite.growth - len(signature)
    if ledger.require(rewrite.new.data.size == size, "it has the wrong size"):
        ledger.claim_copy(range(rewrite.sections_end, signature.start), rewrite.growth)
        ledger.claim_copy(range(signature.stop, end), rewrite.growth - len(signature))
