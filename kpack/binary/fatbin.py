"""Find a binary's wrappers, and through them its bundles or its marker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from struct import Struct

from kpack import limits
from kpack.binary.elf import headers as elf_headers
from kpack.binary.elf.image import Elf
from kpack.binary.image import Image, Pointer, Section
from kpack.binary.pe import headers as pe_headers
from kpack.binary.pe.image import Pe
from kpack.errors import KpackError, located
from kpack.formats.bundle import HIP_KINDS, Bundle, read_bundle
from kpack.formats.marker import MARKER_TYPES, Marker
from kpack.gpus.target_id import SPIRV
from kpack.io.data import Data, Zeros

# The magic number of a wrapper that points to a bundle. Each kind of marker has its own.
HIPF = 0x48495046
# Magic, version, pointer, index.
WRAPPER = Struct("<IIQQ")
POINTER_OFFSET = 8

_ELF_64_LITTLE = b"\x7fELF\x02\x01"
_SECTION_HINT = b".hip"
_GPU_MACHINE = elf_headers.EM_AMDGPU.to_bytes(2, "little")


@dataclass(frozen=True, slots=True)
class Wrapper:
    """The record that host code passes to the HIP runtime to register some device code.

    Attributes:
        address: Where it is in memory.
        offset: Where it is in the file.
        index: If it points to a marker, the number under which packs hold its code; otherwise 0.
        content: What it points to; None if kpack cannot follow the pointer.
    """

    address: int
    offset: int
    pointer: Pointer
    index: int
    content: Bundle | Marker | None


@dataclass(frozen=True, eq=False)
class FatBinary:
    """A library or program that has device code, or had it before a split.

    Attributes:
        code: Its device-code section; None if a split has left only a marker.
        wrappers: Its wrappers, in the order of their table.
        bundles: The bundles that the wrappers point to, by address.
        markers: The distinct markers that the wrappers point to.
        pinned: Addresses in `code` that host code may use without a wrapper. Their bytes stay.
        obstacle: Why it cannot be rewritten safely, if it cannot.
        references: The addresses in `code` that other pointers and exported names refer to.
    """

    image: Image
    code: Section | None
    wrappers: tuple[Wrapper, ...]
    bundles: Mapping[int, Bundle]
    markers: list[Marker]
    pinned: tuple[range, ...]
    obstacle: str | None
    references: Sequence[int] = ()

    @property
    def is_split(self) -> bool:
        return bool(self.markers)

    @property
    def bundle_of_each_wrapper(self) -> list[Bundle]:
        """One bundle for each wrapper, if the binary is not split and has no obstacle."""
        return [w.content for w in self.wrappers if isinstance(w.content, Bundle)]

    @property
    def unpacked_size(self) -> int:
        """The size that the file would have if no bundle were compressed."""
        size = self.image.data.size
        for bundle in self.bundles.values():
            if bundle.envelope:
                size += bundle.envelope.raw_size - bundle.data.size
        return size


def may_be_host_binary(start: bytes) -> bool:
    """Whether a file whose first 20 bytes are `start` may be a library or program for the host."""
    # Kernel databases hold thousands of ELF files for the GPU.
    is_elf = start.startswith(_ELF_64_LITTLE) and start[18:20] != _GPU_MACHINE
    return is_elf or start.startswith(b"MZ")


def read_image(data: Data, mentioning: bytes = b"") -> Image | None:
    """Parse `data`. Return None unless it is a loadable 64-bit little-endian ELF or PE file.

    An ELF file without `mentioning` in a section name also gives None, which is much quicker.
    """
    start = data.head(20)
    if not may_be_host_binary(start):
        return None
    try:
        if start.startswith(b"MZ"):
            pe = pe_headers.read_headers(data)
            return Pe(pe) if pe else None
        is_loadable = elf_headers.is_loadable(data, mentioning)
        return Elf(elf_headers.read_headers(data)) if is_loadable else None
    except KpackError:
        return None  # wheels carry test data, and files that only start like a binary


def may_hold_device_code(data: Data) -> bool:
    """Whether `read_fat_binary` may find something in `data`, judged by the headers alone."""
    return read_image(data, _SECTION_HINT) is not None


def read_fat_binary(data: Data, place: str) -> FatBinary | None:
    """Read the wrappers and bundles of the file `data`. `place` names the file in errors.

    Return None for a file without device code, which includes a separate debug file.
    """
    image = read_image(data, _SECTION_HINT)
    if image is None:
        return None
    code, table = image.section(image.code_names), image.section(image.wrapper_names)
    if table is None:
        if code is None:
            return None
        return FatBinary(image, code, (), {}, [], (), "it has no wrapper table")
    with located(place):
        rows, is_clean = _wrapper_rows(image.content(table))
        slots = [table.address + position + POINTER_OFFSET for position, _, _ in rows]
        pointers, references = image.pointers(slots, code)
        code_bytes = image.content(code) if code else Zeros(0)
    # Each is read once, however many wrappers point to it.
    bundles: dict[int, Bundle] = {}
    markers: dict[int, Marker] = {}
    wrappers = []
    for (position, magic, index), pointer in zip(rows, pointers, strict=True):
        target = pointer.target
        content: Bundle | Marker | None = None
        if magic != HIPF:
            with located(place):
                content = _marker_at(image, target, magic, markers)
        elif target is not None and code and code.holds(target):
            if target not in bundles:
                where = f"{place}: damaged bundle at offset {code.offset_of(target):#x}"
                bundles[target] = read_bundle(code_bytes.slice(target - code.address), where)
            content = bundles[target]
        address, offset = table.address + position, table.offset + position
        wrappers.append(Wrapper(address, offset, pointer, index, content))

    obstacle = _obstacle(image, code, wrappers, is_clean)
    pinned: tuple[range, ...] = ()
    if code and not obstacle and not markers:
        pinned = _pinned(image, code, bundles, references)
    distinct = list(dict.fromkeys(markers.values()))
    return FatBinary(image, code, tuple(wrappers), bundles, distinct, pinned, obstacle, references)


def _marker_at(image: Image, target: int | None, magic: int, known: dict[int, Marker]) -> Marker:
    if target is None:
        raise KpackError("damaged: a split wrapper does not lead to a marker")
    if target not in known:
        known[target] = MARKER_TYPES[magic].read(image.view(target))
    if magic != known[target].WRAPPER_MAGIC:
        raise KpackError("damaged: wrappers of two kinds lead to one marker")
    return known[target]


def _wrapper_rows(table: Data) -> tuple[list[tuple[int, int, int]], bool]:
    """Return each wrapper's position, magic and index, and whether `table` holds nothing else."""
    limits.enforce("the size of its wrapper table", table.size, limits.HEADER_TABLE_BYTES)
    content = table.head(table.size)
    rows, position, is_clean = [], 0, True
    while position + WRAPPER.size <= len(content):
        magic, version, _, index = WRAPPER.unpack_from(content, position)
        if magic == HIPF or magic in MARKER_TYPES:
            rows.append((position, magic, index))
            if version != 1 or (magic == HIPF and index != 0):
                is_clean = False
            position += WRAPPER.size
        else:
            # AddressSanitizer and incremental links pad the table with zeros.
            if magic or version:
                is_clean = False
            position += 8
    limits.enforce("its number of wrappers", len(rows), limits.WRAPPERS)
    return rows, is_clean


def _obstacle(
    image: Image, code: Section | None, wrappers: list[Wrapper], is_clean: bool
) -> str | None:
    if not wrappers or not is_clean:
        return "its wrapper table is empty or holds something other than version 1 wrappers"
    if reason := image.obstacle(code):
        return reason
    if any(wrapper.content is None for wrapper in wrappers):
        return "a wrapper points outside its device-code section"
    if len([section for section in image.sections if section.name in image.code_names]) > 1:
        return "it has several device-code sections"
    for bundle in dict.fromkeys(w.content for w in wrappers if isinstance(w.content, Bundle)):
        native = [e for e in bundle.entries if e.kind != "host" and e.target != SPIRV]
        if any(entry.kind not in HIP_KINDS for entry in native):
            return "a bundle holds code for a runtime other than HIP"
        targets = [target for target in bundle.code_objects if target.processor != SPIRV]
        if len(native) > len(targets):
            return "a bundle holds two code objects for one target"
    return None


def _pinned(
    image: Image, code: Section, bundles: Mapping[int, Bundle], references: Sequence[int]
) -> tuple[range, ...]:
    """Return the ranges of bundles that `references` point into, and of gaps that are not zero."""
    pinned, position = [], code.address
    spans = [range(address, address + bundles[address].data.size) for address in sorted(bundles)]
    for span in [*spans, range(code.end, code.end)]:
        gap = range(position, max(span.start, position))
        if not image.data.slice(code.offset_of(gap.start), len(gap)).is_zero():
            pinned.append(gap)
        if any(address in span for address in references):
            pinned.append(span)
        position = max(position, span.stop)
    return tuple(pinned)
