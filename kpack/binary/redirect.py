"""Make a split binary register its wrappers with kpack's loader, in a way that can be undone.

Nothing moves in the file. The new tables go into space reserved after the marker, the "room". The
room starts with an undo log of every byte that was overwritten.
"""

from struct import Struct

from kpack.binary.image import Image, Link
from kpack.errors import KpackError
from kpack.io.data import Data, Edit, Joined, Zeros

# The offset and size of overwritten bytes, and the offset at which the old bytes are saved.
_LOG_ROW = Struct("<QQQ")


def _log_shape(link: Link) -> tuple[int, int]:
    """Return how many rows the undo log has, and how many bytes with all that it saves."""
    return (7, 352) if link.is_by_path else (9, 472)


def room_sizes(image: Image, link: Link) -> list[int]:
    """List the sizes of room that `redirected` can use, best first. Raise if it cannot work."""
    plan, (_, log_size) = image.plan_redirect(0, 0, link), _log_shape(link)
    return [log_size + size for size in (plan.best_size, plan.tables.size) if size is not None]


def redirected(image: Image, room: range, link: Link) -> Data:
    """Return the file, changed to call the function of `link` instead of the HIP runtime's.

    `room` is the addresses of the zeros at the end of the marker section's content.
    """
    offset, (row_count, log_size) = _offset_of(image, room), _log_shape(link)
    plan = image.plan_redirect(room.start + log_size, offset + log_size, link)
    rows, saved, rows_size = b"", b"", row_count * _LOG_ROW.size
    for edit in plan.edits:
        rows += _LOG_ROW.pack(edit.offset, edit.size, offset + rows_size + len(saved))
        saved += image.data.read(edit.offset, edit.size)
    rows += _LOG_ROW.pack(plan.vacated.start, len(plan.vacated), offset + log_size + plan.copy_at)
    log = (rows.ljust(rows_size, b"\0") + saved).ljust(log_size, b"\0")
    if len(log) != log_size:
        raise KpackError("its sections overlap where the link to kpack's loader goes")
    edits = [
        *plan.edits,
        Edit.overwrite(plan.vacated.start, Zeros(len(plan.vacated))),
        Edit.overwrite(offset, Joined([log, plan.tables])),
    ]
    return image.with_edits(edits)


def restored(image: Image, room: range, link: Link) -> Data:
    """Return the file as it was before `redirected`."""
    offset, data, (row_count, _) = _offset_of(image, room), image.data, _log_shape(link)
    edits = [Edit.overwrite(offset, Zeros(data.slice(offset, len(room)).size))]
    for start, size, source in _LOG_ROW.iter_unpack(data.read(offset, row_count * _LOG_ROW.size)):
        if size:
            edits.append(Edit.overwrite(start, data.slice(source, size)))
    return image.with_edits(edits)


def _offset_of(image: Image, room: range) -> int:
    image.view(room.start)  # This raises unless the file holds that address.
    section = image.section_at(room.start)
    assert section is not None
    return section.offset_of(room.start)
