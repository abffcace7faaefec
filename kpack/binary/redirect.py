"""Make a split binary register its wrappers with kpack's loader, in a way that can be undone.

Nothing moves in the file. The new tables go into some room behind the marker, which starts with a
log of every byte that was overwritten.
"""

from struct import Struct

from kpack.binary.image import Image
from kpack.io.data import Data, Edit, Joined, Zeros

# An offset and a size in the file, and the offset at which the bytes that were there lie now.
_LOG_ROW = Struct("<QQQ")
_LOG_ROWS = 7
_LOG_BYTES = 352


def room_needed(image: Image, library: str, function: str) -> int:
    """How much room `redirected` needs. It raises if the binary cannot be redirected."""
    return _LOG_BYTES + image.plan_redirect(0, 0, library, function).tables.size


def redirected(image: Image, room: range, library: str, function: str) -> Data:
    """The file, calling `function` of `library` in the place of the HIP runtime's own.

    Args:
        image: The split binary.
        room: The addresses of zeros at the end of what its marker section holds.
        library: The loader's path from the binary's folder.
        function: The name that the loader exports.
    """
    offset = _offset_of(image, room)
    plan = image.plan_redirect(room.start + _LOG_BYTES, offset + _LOG_BYTES, library, function)
    rows, saved = b"", b""
    for edit in plan.edits:
        rows += _LOG_ROW.pack(
            edit.offset, edit.size, offset + _LOG_ROWS * _LOG_ROW.size + len(saved)
        )
        saved += image.data.read(edit.offset, edit.size)
    rows += _LOG_ROW.pack(plan.vacated.start, len(plan.vacated), offset + _LOG_BYTES)
    log = (rows.ljust(_LOG_ROWS * _LOG_ROW.size, b"\0") + saved).ljust(_LOG_BYTES, b"\0")
    assert len(log) == _LOG_BYTES
    edits = [
        *plan.edits,
        Edit.overwrite(plan.vacated.start, Zeros(len(plan.vacated))),
        Edit.overwrite(offset, Joined([log, plan.tables])),
    ]
    return image.with_edits(edits)


def restored(image: Image, room: range) -> Data:
    """The file as it was before `redirected`."""
    offset, data = _offset_of(image, room), image.data
    edits = [Edit.overwrite(offset, Zeros(data.slice(offset, len(room)).size))]
    for start, size, source in _LOG_ROW.iter_unpack(data.read(offset, _LOG_ROWS * _LOG_ROW.size)):
        if size:
            edits.append(Edit.overwrite(start, data.slice(source, size)))
    return image.with_edits(edits)


def _offset_of(image: Image, room: range) -> int:
    image.view(room.start)  # This raises unless the file holds that address.
    section = image.section_at(room.start)
    assert section is not None
    return section.offset_of(room.start)
