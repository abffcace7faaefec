"""Check that a rewritten binary differs from its original only as `docs/formats.md` says.

The rules in this package describe the result. They do not run the code that made it.
"""

from collections.abc import Iterator

from kpack.binary.elf.image import Elf
from kpack.binary.fatbin import FatBinary
from kpack.errors import KpackError
from kpack.io.data import are_equal
from kpack.proofs.accounting.elf import account_for_elf
from kpack.proofs.accounting.foreign import foreign_changes
from kpack.proofs.accounting.ledger import Ledger
from kpack.proofs.accounting.pe import account_for_pe


def unexplained_changes(before: FatBinary, after: FatBinary, by_kpack: bool) -> Iterator[str]:
    """Yield a message for each difference that splitting, thinning and merging do not explain.

    The caller must check the rest: the content of the code objects, which of them each wrapper
    should have, the values in a marker, and `Image.faults`.

    Args:
        before: The original, with all of its bundles.
        after: The result of one or more rewrites.
        by_kpack: Whether kpack did the rewrites. If so, every byte of `after` must be explained.
            Another tool may use any layout, so only the mapped bytes are compared.
    """
    try:
        yield from dict.fromkeys(_changes(before, after, by_kpack))
    except KpackError as error:
        yield f"it is damaged: {error.lines[0]}"


def _changes(before: FatBinary, after: FatBinary, by_kpack: bool) -> Iterator[str]:
    if are_equal(before.image.data, after.image.data):
        return
    if type(before.image) is not type(after.image):
        yield "it is another kind of binary"
    elif [w.address for w in before.wrappers] != [w.address for w in after.wrappers]:
        yield "its wrappers are not where they were"
    elif not by_kpack:
        yield from foreign_changes(before, after)
    elif before.code is None or before.obstacle or before.is_split:
        yield "it has changed, though kpack does not rewrite such a binary"
    elif after.obstacle:
        yield f"it is damaged: {after.obstacle}"
    else:
        ledger = Ledger(before.image, after.image)
        if isinstance(before.image, Elf):
            account_for_elf(before, after, before.code, ledger)
        else:
            account_for_pe(before, after, before.code, ledger)
        yield from ledger.faults
