"""Give each wrapper of a binary something new to point to: a bundle or a marker."""

from collections.abc import Sequence

from kpack.binary.fatbin import HIPF, WRAPPER, FatBinary
from kpack.binary.ranges import subtract
from kpack.formats.bundle import ALIGNMENT, Bundle
from kpack.formats.marker import Marker
from kpack.io.data import Data, Edit, Joined, Memory, Zeros, align_up, edited

# What each wrapper will point to. Wrappers that are given the same payload share it.
Payloads = Sequence[Data | Marker]


def with_marker(binary: FatBinary, moving: Sequence[Bundle | None], marker: Marker) -> Payloads:
    """Return `marker` for each wrapper whose bundle is `moving`, and its own bundle otherwise."""
    pairs = zip(binary.bundle_of_each_wrapper, moving, strict=True)
    return [marker if moves else bundle.data for bundle, moves in pairs]


def keeps_its_end(binary: FatBinary) -> bool:
    """Whether pinned bytes will follow the payloads in the device-code section."""
    assert binary.code is not None
    return _room(binary).stop != binary.code.end


def address_of(marker: Marker, binary: FatBinary, payloads: Payloads) -> int:
    """Return the address at which `shrunk` puts `marker`, which is one of `payloads`."""
    return _lay_out(payloads, _room(binary).start, _alignment(binary))[1][marker]


def fits(binary: FatBinary, payloads: Payloads) -> bool:
    """Whether `payloads` fit into the device-code section of `binary`, beside what is pinned."""
    room = _room(binary)
    content, _ = _lay_out(payloads, room.start, _alignment(binary))
    return content.size <= len(room)


def shrunk(binary: FatBinary, payloads: Payloads) -> Data:
    """Return the binary with its bundles replaced by `payloads`, which must fit."""
    code, room = binary.code, _room(binary)
    assert code is not None
    content, addresses = _lay_out(payloads, room.start, _alignment(binary))
    content_end = room.start + content.size
    # Pinned bytes after the new content keep the section at its full size.
    end = code.end if keeps_its_end(binary) else content_end
    edits = [Edit.overwrite(code.offset_of(room.start), content)]
    for run in _free_runs(binary):
        start = content_end if run == room else run.start
        stop = min(run.stop, end)
        if start < stop:
            edits.append(Edit.overwrite(code.offset_of(start), Zeros(stop - start)))
    edits += _wrapper_edits(binary, payloads, addresses)
    only_marker = not binary.pinned and all(isinstance(p, Marker) for p in payloads)
    return binary.image.shrink(code, end - code.address, only_marker, edits)


def extended(binary: FatBinary, payloads: Payloads) -> Data:
    """Return the split `binary` with `payloads` added, growing the file to hold them."""
    content, offsets = _lay_out(payloads, 0, ALIGNMENT)

    def edits_for(start: int) -> list[Edit]:
        addresses = {payload: start + offset for payload, offset in offsets.items()}
        return _wrapper_edits(binary, payloads, addresses)

    return binary.image.extend(content, _has_pinned_bytes(binary), edits_for)


def _has_pinned_bytes(binary: FatBinary) -> bool:
    """Whether a split kept bytes in the device-code section that no wrapper points to."""
    code = binary.code
    if code is None:
        return False
    sizes = {address: bundle.data.size for address, bundle in binary.bundles.items()}
    for wrapper in binary.wrappers:
        address = wrapper.pointer.target
        if not isinstance(wrapper.content, Marker) or address is None:
            continue
        if not code.holds(address):
            # AMD's splitter puts the marker elsewhere, and leaves only scraps of bundles here.
            return False
        sizes[address] = min(len(wrapper.content.encode()), code.end - address)
    blanks = [Edit.overwrite(at - code.address, Zeros(size)) for at, size in sizes.items()]
    return not edited(binary.image.content(code), blanks).is_zero()


def _free_runs(binary: FatBinary) -> list[range]:
    """Return the address ranges of the device-code section that are not pinned."""
    assert binary.code is not None
    start, end = binary.code.address, binary.code.end
    return subtract(range(start, end), binary.pinned) or [range(start, start)]


def _room(binary: FatBinary) -> range:
    return max(_free_runs(binary), key=len)


def _alignment(binary: FatBinary) -> int:
    """Return the alignment for bundles: no stricter than the linker's, or they might not fit."""
    lowest_bits = [address & -address for address in binary.bundles]
    return min([ALIGNMENT, *lowest_bits])


def _lay_out(
    payloads: Payloads, start: int, alignment: int
) -> tuple[Data, dict[Data | Marker, int]]:
    """Join the distinct payloads from address `start`. Return the bytes and each one's address."""
    distinct = dict.fromkeys(payloads)
    parts: list[Data] = []
    addresses: dict[Data | Marker, int] = {}
    end = start
    for bundle in distinct:
        if isinstance(bundle, Data):
            addresses[bundle] = align_up(end, alignment)
            parts += [Zeros(addresses[bundle] - end), bundle]
            end = addresses[bundle] + bundle.size
    # Markers go last, where they do not push a bundle to the next page.
    for marker in distinct:
        if isinstance(marker, Marker):
            addresses[marker] = end
            parts.append(Memory(marker.encode()))
            end += parts[-1].size
    return Joined(parts), addresses


def _wrapper_edits(
    binary: FatBinary, payloads: Payloads, addresses: dict[Data | Marker, int]
) -> list[Edit]:
    edits = []
    for number, (wrapper, payload) in enumerate(zip(binary.wrappers, payloads, strict=True)):
        if isinstance(payload, Marker):
            magic, index = payload.WRAPPER_MAGIC, number
        else:
            magic, index = HIPF, 0
        image, address = binary.image, addresses[payload]
        record = WRAPPER.pack(magic, 1, image.base + address, index)
        edits.append(Edit.overwrite(wrapper.offset, record))
        edits += image.relocation_edits(wrapper.pointer, address)
    return edits
