"""Give each wrapper of a binary something new to point to: a bundle or a marker."""

from collections.abc import Sequence
from itertools import pairwise
from struct import Struct

from kpack.binary.fatbin import HIPF, HIPK, POINTER_OFFSET, FatBinary
from kpack.formats.bundle import ALIGNMENT
from kpack.formats.marker import Marker
from kpack.io.data import Data, Edit, Joined, Memory, Zeros, align_up

# One for each wrapper. Wrappers that are given the same one share it.
Payloads = Sequence[Data | Marker]

_U32, _U64 = Struct("<I"), Struct("<Q")
_INDEX_OFFSET = 16


def fits(binary: FatBinary, payloads: Payloads) -> bool:
    room = _room(binary)
    return _lay_out(payloads, room.start, _alignment(binary))[0].size <= len(room)


def shrunk(binary: FatBinary, payloads: Payloads) -> Data:
    """The binary with `payloads`, which must fit, in the place of its bundles."""
    code, room = binary.code, _room(binary)
    assert code is not None
    content, addresses = _lay_out(payloads, room.start, _alignment(binary))
    size = room.start + content.size - code.address if room.stop == code.end else code.size
    edits = [Edit.overwrite(code.offset_of(room.start), content)]
    for run in _free_runs(binary):
        start = run.start + content.size * (run == room)
        if (stop := min(run.stop, code.address + size)) > start:
            edits.append(Edit.overwrite(code.offset_of(start), Zeros(stop - start)))
    only_marker = not binary.pinned and all(isinstance(p, Marker) for p in payloads)
    edits += _wrapper_edits(binary, payloads, addresses)
    return binary.image.shrink(code, size, only_marker, edits)


def extended(binary: FatBinary, payloads: Payloads) -> Data:
    """A split binary with room made for `payloads`."""
    content, offsets = _lay_out(payloads, 0, ALIGNMENT)
    start = binary.image.address_for(content.size)
    addresses = {payload: start + offset for payload, offset in offsets.items()}
    return binary.image.extend(content, _wrapper_edits(binary, payloads, addresses))


def _free_runs(binary: FatBinary) -> list[range]:
    assert binary.code is not None
    start, end = binary.code.address, binary.code.end
    fences = [range(start, start), *binary.pinned, range(end, end)]
    return [range(before.stop, after.start) for before, after in pairwise(fences)]


def _room(binary: FatBinary) -> range:
    return max(_free_runs(binary), key=len)


def _alignment(binary: FatBinary) -> int:
    """No stricter than the linker was, or the same bundles might not fit again."""
    return min(ALIGNMENT, *(address & -address for address in binary.bundles))


def _lay_out(
    payloads: Payloads, start: int, alignment: int
) -> tuple[Data, dict[Data | Marker, int]]:
    parts: list[Data] = []
    addresses, end = {}, start
    # The marker goes last, where it does not push a bundle to the next page.
    for payload in sorted(dict.fromkeys(payloads), key=lambda p: isinstance(p, Marker)):
        content = Memory(payload.encode()) if isinstance(payload, Marker) else payload
        addresses[payload] = end if isinstance(payload, Marker) else align_up(end, alignment)
        parts += [Zeros(addresses[payload] - end), content]
        end = addresses[payload] + content.size
    return Joined(parts), addresses


def _wrapper_edits(
    binary: FatBinary, payloads: Payloads, addresses: dict[Data | Marker, int]
) -> list[Edit]:
    edits = []
    for number, (wrapper, payload) in enumerate(zip(binary.wrappers, payloads, strict=True)):
        magic, index = (HIPK, number) if isinstance(payload, Marker) else (HIPF, 0)
        slot = wrapper.offset + POINTER_OFFSET
        edits += [
            Edit.overwrite(wrapper.offset, _U32.pack(magic)),
            *binary.image.repoint(slot, wrapper.pointer, addresses[payload]),
            Edit.overwrite(wrapper.offset + _INDEX_OFFSET, _U64.pack(index)),
        ]
    return edits
