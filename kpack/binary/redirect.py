"""Make a split binary register its wrappers with kpack's loader, in a way that can be undone.

Nothing moves in the file. The new tables go into space reserved after the marker, the "room". The
room starts with an undo log of every byte that was overwritten.
"""

from struct import Struct

from kpack.binary.image import Image
from kpack.io.data import Data, Edit, Joined, Zeros

# The offset and size of overwritten bytes, and the offset at which the old bytes are saved.
_LOG_ROW = Struct("<QQQ")
_LOG_ROWS = 7
_LOG_BYTES = 352


def room_needed(image: Image, library: str, function: str) -> int:
    """Return how many bytes `redirected` needs. Raise if the binary cannot be redirected."""
    return _LOG_BYTES + image.plan_redirect(0, 0, library, function).tables.size


def redirected(image: Image, room: range, library: str, function: str) -> Data:
    """Return the file, changed to call `function` of `library` instead of the HIP runtime's.

    Args:
        room: The addresses of the zeros at the end of the marker section's content.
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
    """Return the file as it was before `redirected`."""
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
