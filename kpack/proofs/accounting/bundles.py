"""Check a bundle in a rewritten binary, apart from the content of its code objects."""

from collections.abc import Iterator

from kpack.binary.ranges import span, subtract
from kpack.formats.bundle import ALIGNMENT, HOST_ID, Bundle, Entry
from kpack.formats.compressed import WIDELY_READ, ZLIB, zlib_size
from kpack.io.buffers import Buffers
from kpack.io.data import align_up, are_equal
from kpack.io.streams import Chunk, sha256

_HEADER_SIZE, _ENTRY_SIZE = 32, 24
_MERGED_PREFIXES = ("hipv4-amdgcn-amd-amdhsa--", "hip-amdgcn-amd-amdhsa--")


def bundle_fault(old: Bundle, new: Bundle, may_be_merged: bool, buffers: Buffers) -> str | None:
    """Return what is wrong with `new`, or None if it is `old`, unchanged, thinned or merged."""
    if old.envelope and new.envelope and are_equal(old.data, new.data):
        return None
    is_merged = may_be_merged and _has_merged_entries(old, new)
    if not is_merged and not _has_thinned_entries(old, new):
        return "has an entry that the original's does not"
    if not _has_allowed_form(old, new, is_merged):
        return "is compressed in another form than the original's"
    has_old_layout = new.entries == old.entries
    if not has_old_layout and not _has_rebuilt_layout(new):
        return "has an entry at an unexpected offset"
    if new.envelope and new.envelope.raw_size not in (_content_end(new), padded_end(new)):
        return "has bytes after its last code object"
    padding = _padding(new)
    if not all(new.extract(padding, _is_zero, buffers).values()):
        is_inherited = has_old_layout and _digests(old, padding, buffers) == _digests(
            new, padding, buffers
        )
        if not is_inherited:
            return "has bytes between its code objects"
    if new.envelope and new.envelope.form.method == ZLIB:
        body = new.envelope.body
        if zlib_size(body, new.envelope.raw_size) < body.size:
            return "has bytes after its compressed stream"
    old_host, new_host = _filled_host_entries(old), _filled_host_entries(new)
    if new_host and _digests(old, old_host, buffers) != _digests(new, new_host, buffers):
        return "has another host entry than the original's"
    return None


def _has_thinned_entries(old: Bundle, new: Bundle) -> bool:
    """Whether `new` lists the host entries of `old` and some of the others, in the same order."""
    kept = {entry.id for entry in new.entries}
    expected = [(e.id, e.size) for e in old.entries if e.kind == "host" or e.id in kept]
    return [(entry.id, entry.size) for entry in new.entries] == expected


def _has_merged_entries(old: Bundle, new: Bundle) -> bool:
    """Whether `new` lists an empty host entry, and then code objects that `old` can supply."""
    if [(entry.id, entry.size) for entry in new.entries[:1]] != [(HOST_ID, 0)]:
        return False
    for target, entry in new.code_objects.items():
        if entry.id not in [f"{prefix}{target}" for prefix in _MERGED_PREFIXES]:
            return False
        # A pack may hold a code object under a more exact target than its bundle did.
        sizes = [
            source.size
            for known, source in old.code_objects.items()
            if known.processor == target.processor or known.processor.endswith("-generic")
        ]
        if entry.size not in sizes:
            return False
    return len(new.entries) == len(new.code_objects) + 1


def _has_allowed_form(old: Bundle, new: Bundle, is_merged: bool) -> bool:
    old_form = old.envelope.form if old.envelope else None
    new_form = new.envelope.form if new.envelope else None
    if new_form == old_form:
        return True
    if is_merged:
        return new_form in (None, WIDELY_READ)
    # A runtime that reads the old version may not read a newer one.
    return new_form == WIDELY_READ and (old_form is None or old_form.version >= WIDELY_READ.version)


def _table_end(bundle: Bundle) -> int:
    return _HEADER_SIZE + sum(_ENTRY_SIZE + len(entry.id) for entry in bundle.entries)


def _content_end(bundle: Bundle) -> int:
    ends = [entry.offset + entry.size for entry in bundle.entries if entry.size]
    return max([_table_end(bundle), *ends])


def padded_end(bundle: Bundle) -> int:
    """Return the unpacked size of `bundle`, including the padding before an empty last entry."""
    return max([_table_end(bundle), *(entry.offset + entry.size for entry in bundle.entries)])


def _has_rebuilt_layout(bundle: Bundle) -> bool:
    """Whether each entry starts on the next free page, or shares an earlier one's bytes."""
    end, seen = _table_end(bundle), set()
    for entry in bundle.entries:
        if entry.offset == align_up(end, ALIGNMENT):
            end = entry.offset + entry.size
        elif (entry.offset, entry.size) not in seen:
            return False
        seen.add((entry.offset, entry.size))
    return True


def _padding(bundle: Bundle) -> list[Entry]:
    """Return the gaps outside the table and the entries, as entries that can be extracted."""
    size = bundle.envelope.raw_size if bundle.envelope else bundle.data.size
    filled = [span(entry.offset, entry.size) for entry in bundle.entries]
    gaps = subtract(range(_table_end(bundle), size), filled)
    return [Entry("padding", gap.start, len(gap)) for gap in gaps]


def _filled_host_entries(bundle: Bundle) -> list[Entry]:
    return [entry for entry in bundle.entries if entry.kind == "host" and entry.size]


def _is_zero(chunks: Iterator[Chunk], size: int) -> bool:
    return sum(bytes(chunk).count(0) for chunk in chunks) == size


def _digests(bundle: Bundle, entries: list[Entry], buffers: Buffers) -> list[bytes]:
    return list(bundle.extract(entries, lambda chunks, _: sha256(chunks), buffers).values())
