"""Take the link to kpack's loader out of a split binary again, for `verify` and `merge`."""

from dataclasses import replace

from kpack.binary import redirect
from kpack.binary.fatbin import FatBinary, read_image
from kpack.binary.ranges import span
from kpack.errors import KpackError
from kpack.formats.marker import RocmMarker
from kpack.io.data import Data, Edit, Zeros, are_equal, edited
from kpack.loaders.native.library import link_of
from kpack.loaders.native.readers import unlinked


def detached(binary: FatBinary, keep_marker: bool) -> FatBinary:
    """Return `binary` without its link, if it has one. Raise if that is not as kpack writes it."""
    marker, markers = binary.markers[0], binary.markers
    if isinstance(marker, RocmMarker):
        return binary
    address, *others = {w.pointer.target for w in binary.wrappers if w.content in markers}
    if others or address is None:
        raise KpackError("it has more than one marker")
    binary = _with_bytes(binary, unlinked(binary.image))
    room, link = span(address + len(marker.text()), marker.room), link_of(marker)
    restored = _with_bytes(binary, redirect.restored(binary.image, room, link))
    is_right = marker.room in redirect.room_sizes(restored.image, link)
    if not is_right or not are_equal(
        redirect.redirected(restored.image, room, link), binary.image.data
    ):
        raise KpackError("its link to kpack's loader is not as kpack writes it")
    if keep_marker:
        return restored
    section = restored.image.section_at(address)
    assert section is not None
    blank = Edit.overwrite(section.offset_of(address), Zeros(len(marker.text())))
    return _with_bytes(restored, edited(restored.image.data, [blank]))


def _with_bytes(binary: FatBinary, data: Data) -> FatBinary:
    image = read_image(data)
    if image is None:
        raise KpackError("its link to kpack's loader cannot be undone")
    return replace(binary, image=image, code=image.section(image.code_names))
