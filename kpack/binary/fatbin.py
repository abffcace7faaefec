"""Find a binary's wrappers, and through them its bundles or its marker."""

from collections.abc import Mapping
from dataclasses import dataclass
from struct import Struct

from kpack import limits
from kpack.binary import elf_headers, pe_headers
from kpack.binary.elf import Elf
from kpack.binary.image import Image, Pointer, Section
from kpack.binary.pe import Pe
from kpack.errors import KpackError, located
from kpack.formats.bundle import HIP_KINDS, Bundle, read_bundle
from kpack.formats.marker import Marker, read_marker
from kpack.gpus.target_id import SPIRV
from kpack.io.data import Data

HIPF, HIPK = 0x48495046, 0x4B504948
WRAPPER = Struct("<IIQQ")
POINTER_OFFSET = 8

_ELF_64_LITTLE = b"\x7fELF\x02\x01"
_SECTION_HINT = b".hip"
_EM_AMDGPU = b"\xe0\0"


@dataclass(frozen=True, slots=True)
class Wrapper:
    address: int
    offset: int
    pointer: Pointer
    index: int
    # None if the pointer leads somewhere that kpack cannot follow.
    content: Bundle | Marker | None


@dataclass(frozen=True, eq=False)
class FatBinary:
    image: Image
    code: Section | None
    wrappers: tuple[Wrapper, ...]
    bundles: Mapping[int, Bundle]  # by address
    # Addresses in `code` that host code may use without a wrapper. Their bytes have to stay.
    pinned: tuple[range, ...]
    obstacle: str | None

    @property
    def markers(self) -> list[Marker]:
        return list(
            dict.fromkeys(w.content for w in self.wrappers if isinstance(w.content, Marker))
        )

    @property
    def is_split(self) -> bool:
        return bool(self.markers)

    @property
    def bundle_of_each_wrapper(self) -> list[Bundle]:
        """For a binary that is not split and has no obstacle."""
        return [w.content for w in self.wrappers if isinstance(w.content, Bundle)]

    @property
    def unpacked_size(self) -> int:
        growth = (b.envelope.raw_size - b.data.size for b in self.bundles.values() if b.envelope)
        return self.image.data.size + sum(growth)


def may_be_host_binary(start: bytes) -> bool:
    """Judge by a file's first bytes. Kernel databases hold thousands of ELF files for the GPU."""
    is_elf = start.startswith(_ELF_64_LITTLE) and start[18:20] != _EM_AMDGPU
    return is_elf or start.startswith(b"MZ")


def read_image(data: Data, mentioning: bytes = b"") -> Image | None:
    """None for anything but a loadable 64-bit little-endian ELF or PE file.

    An ELF file without `mentioning` in a section name is passed over too, which is much quicker.
    """
    start = data.head(20)
    if not may_be_host_binary(start):
        return None
    try:
        if start.startswith(b"MZ"):
            pe = pe_headers.read_headers(data)
            return Pe(pe) if pe else None
        elf = elf_headers.read_headers(data, mentioning)
        return Elf(data, elf) if elf else None
    except KpackError:
        return None  # wheels carry test data, and files that only start like a binary


def may_hold_device_code(data: Data) -> bool:
    return read_image(data, _SECTION_HINT) is not None


def read_fat_binary(data: Data, place: str) -> FatBinary | None:
    """None for a file without device code, which a debug companion is too."""
    image = read_image(data, _SECTION_HINT)
    if image is None:
        return None
    code, table = image.section(image.code_names), image.section(image.wrapper_names)
    if table is None:
        return FatBinary(image, code, (), {}, (), "it has no wrapper table") if code else None
    with located(place):
        rows, is_clean = _wrapper_rows(image.content(table))
        slots = [table.address + position + POINTER_OFFSET for position, _, _ in rows]
        pointers, others = image.pointers(slots, code)
        room = image.content(code) if code else None

    bundles: dict[int, Bundle] = {}
    markers: dict[int, Marker] = {}
    wrappers = []
    for (position, magic, index), pointer in zip(rows, pointers, strict=True):
        target = pointer.target
        content: Bundle | Marker | None = None
        if magic == HIPK:
            with located(place):
                if target is None:
                    raise KpackError("damaged: a split wrapper does not lead to a marker")
                content = markers[target] = markers.get(target) or read_marker(image.view(target))
        elif target is not None and code and room and code.holds(target):
            where = f"{place}: damaged bundle at offset {code.offset_of(target):#x}"
            content = bundles.get(target) or read_bundle(room.slice(target - code.address), where)
            bundles[target] = content
        offset = table.offset + position
        wrappers.append(Wrapper(table.address + position, offset, pointer, index, content))

    obstacle = _obstacle(image, code, wrappers, is_clean)
    pinned = _pinned(image, code, bundles, others) if code and not obstacle and not markers else ()
    return FatBinary(image, code, tuple(wrappers), bundles, pinned, obstacle)


def _wrapper_rows(table: Data) -> tuple[list[tuple[int, int, int]], bool]:
    """Each wrapper's position, magic and index, and whether the table holds nothing else."""
    limits.enforce("the size of its wrapper table", table.size, limits.HEADER_TABLE_BYTES)
    content = table.head(table.size)
    rows, position, is_clean = [], 0, True
    while position + WRAPPER.size <= len(content):
        magic, version, _, index = WRAPPER.unpack_from(content, position)
        if magic in (HIPF, HIPK):
            rows.append((position, magic, index))
            is_clean &= version == 1 and (magic == HIPK or index == 0)
            position += WRAPPER.size
        else:
            # AddressSanitizer and incremental links pad the table with zeros.
            is_clean &= magic == version == 0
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
    if sum(section.name in image.code_names for section in image.sections) > 1:
        return "it has several device-code sections"
    for bundle in {w.content for w in wrappers if isinstance(w.content, Bundle)}:
        devices = [e for e in bundle.entries if e.kind != "host" and e.target != SPIRV]
        if any(entry.kind not in HIP_KINDS for entry in devices):
            return "a bundle holds code for a runtime other than HIP"
        if len(devices) > sum(target.processor != SPIRV for target in bundle.code_objects):
            return "a bundle holds two code objects for one target"
    return None


def _pinned(
    image: Image, code: Section, bundles: Mapping[int, Bundle], others: list[int]
) -> tuple[range, ...]:
    pinned, position = [], code.address
    spans = [range(address, address + bundles[address].data.size) for address in sorted(bundles)]
    for span in [*spans, range(code.end, code.end)]:
        gap = range(position, max(span.start, position))
        if not image.data.slice(code.offset_of(gap.start), len(gap)).is_zero():
            pinned.append(gap)
        if any(address in span for address in others):
            pinned.append(span)
        position = max(position, span.stop)
    return tuple(pinned)
