"""Make a library take some of its imports from kpack's loader, in a way that can be undone.

The library need not have device code, whose place the new tables could take. So they go into an
*annex* at the end of the file, after a note for the loader. Nothing else moves. The file ends with
the bytes that were overwritten, which no header describes.
"""

from collections.abc import Sequence
from struct import Struct

from kpack.binary.elf import annex as elf_annex
from kpack.binary.elf.image import Elf
from kpack.binary.image import Image, Link
from kpack.binary.pe import annex as pe_annex
from kpack.binary.pe.image import Pe
from kpack.errors import KpackError
from kpack.io.data import Data, Edit, Joined, edited

# The offset and size of overwritten bytes, which follow.
_SAVED = Struct("<QI")
# The old size of the file, and where the saved bytes start.
_END = Struct("<QQ")
_MOST_SAVED_BYTES = 1 << 16


def with_annex(image: Image, note: bytes, link: Link, imports: Sequence[str]) -> Data:
    """Return the file with `note`, and with each of `imports` taken from the library of `link`."""
    renames = {name: f"{link.function}_{name}" for name in imports}
    if isinstance(image, Elf):
        edits, annex = elf_annex.plan(image, note, link, renames)
    else:
        assert isinstance(image, Pe)
        edits, annex = pe_annex.plan(image, note, link, renames)
    data = image.data
    saved = b"".join(
        _SAVED.pack(edit.offset, edit.size) + data.read(edit.offset, edit.size) for edit in edits
    )
    end = _END.pack(data.size, data.size + annex.size)
    return image.with_edits([*edits, Edit(data.size, 0, Joined([annex, saved, end]))])


def note_in(image: Image) -> Data | None:
    """Return the note of the file's annex, or None if it has no annex."""
    return elf_annex.note_in(image) if isinstance(image, Elf) else pe_annex.note_in(image)


def without_annex(data: Data) -> Data:
    """Return the file as it was before `with_annex`."""
    size, start = data.unpack(_END, data.size - _END.size)
    if not size <= start <= data.size - _END.size <= start + _MOST_SAVED_BYTES:
        raise KpackError("its link to kpack's loader cannot be undone")
    saved, edits = data.slice(start, data.size - _END.size - start), []
    while saved.size:
        offset, length = saved.unpack(_SAVED)
        edits.append(Edit.overwrite(offset, saved.slice(_SAVED.size, length)))
        saved = saved.slice(_SAVED.size + length)
    return edited(data.slice(0, size), edits)
