"""Check the wrappers and the device-code sections of a rewritten binary."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from kpack.binary.fatbin import HIPF, WRAPPER, FatBinary
from kpack.binary.image import Section
from kpack.binary.ranges import span, subtract
from kpack.errors import KpackError
from kpack.formats.bundle import ALIGNMENT, Bundle
from kpack.formats.marker import Marker, RocmMarker
from kpack.io.buffers import Buffers
from kpack.io.data import Data, are_equal
from kpack.proofs.accounting.bundles import bundle_fault, padded_end
from kpack.proofs.accounting.ledger import ChangedField, Ledger


def hand_loaded(binary: FatBinary) -> list[range]:
    """Return the addresses of device code that the fat `binary` may use without a wrapper.

    This does not use `binary.pinned`: the rewrite relied on that, so it cannot check the rewrite.
    """
    code = binary.code
    if code is None:
        return []
    wrapped = [span(address, bundle.data.size) for address, bundle in binary.bundles.items()]
    reached = [bundle for bundle in wrapped if any(at in bundle for at in binary.references)]
    gaps = subtract(range(code.address, code.end), wrapped)
    filled = [gap for gap in gaps if not binary.image.view(gap.start, len(gap)).is_zero()]
    return reached + filled


def lost_code(before: FatBinary, after: FatBinary, must_stay: Sequence[range]) -> Iterator[str]:
    """Yield a fault for each address range in `must_stay` whose bytes are not kept in `after`."""
    for addresses in must_stay:
        original = before.image.view(addresses.start, len(addresses))
        section = after.image.section_at(addresses.start)
        is_mapped = section is not None and addresses.stop <= section.end
        if is_mapped and are_equal(original, after.image.view(addresses.start, len(addresses))):
            continue
        yield f"the device code at {addresses.start:#x}, which host code may load by hand, is lost"


class DeviceCode:
    """Checks the device code of `after`, a rewrite of `before`. Faults go to `ledger`.

    Attributes:
        must_stay: The address ranges whose bytes must not change.
    """

    def __init__(self, before: FatBinary, after: FatBinary, ledger: Ledger) -> None:
        self._before, self._after, self._ledger = before, after, ledger
        self.must_stay = hand_loaded(before)
        # The markers and bundles that wrappers point to, by address.
        self._payloads: dict[int, Marker | Bundle] = {}
        for wrapper in after.wrappers:
            if wrapper.pointer.target is not None and wrapper.content is not None:
                self._payloads[wrapper.pointer.target] = wrapper.content

    @property
    def has_bundles(self) -> bool:
        return bool(self._after.bundles)

    def wrapper_fields(self) -> Iterator[ChangedField]:
        """Yield the expected bytes of each wrapper, given what it points to."""
        for number, wrapper in enumerate(self._after.wrappers):
            pointer = self._after.image.base + (wrapper.pointer.target or 0)
            if isinstance(wrapper.content, Marker):
                value = WRAPPER.pack(wrapper.content.WRAPPER_MAGIC, 1, pointer, number)
            else:
                value = WRAPPER.pack(HIPF, 1, pointer, 0)
            yield ChangedField(wrapper.offset, value, f"wrapper {number}")

    def possible_ends(self) -> list[int]:
        """Return the end address of the last marker or bundle, without and with its padding."""
        address = max(self._payloads)
        last = self._payloads[address]
        if isinstance(last, Marker):
            return [address + len(last.encode())]
        if last.envelope:
            return [address + last.data.size]
        return [address + last.data.size, address + padded_end(last)]

    def account(self, live: Section, retired: Sequence[Section], may_be_merged: bool) -> None:
        """Check the section that wrappers point into, and those that a merge left unused."""
        ledger = self._ledger
        ledger.faults += lost_code(self._before, self._after, self.must_stay)
        original = [*retired, live][0]
        for addresses in self.must_stay:
            ledger.claim(span(original.offset_of(addresses.start), len(addresses)))
        for address, payload in self._payloads.items():
            if not ledger.require(live.holds(address), "a wrapper leads out of the device code"):
                return
            offset = live.offset_of(address)
            if isinstance(payload, Marker):
                field = ChangedField(offset, payload.encode(), "the encoding of a marker")
                ledger.claim_fields([field])
            else:
                ledger.claim(span(offset, payload.data.size))
        ledger.faults += self._bundle_faults(may_be_merged)
        ledger.close(span(live.offset, live.size))
        for section in retired:
            ledger.close(span(section.offset, section.size), [_old_marker, self._old_bundle])

    def _bundle_faults(self, may_be_merged: bool) -> Iterator[str]:
        # Bundles are aligned as strictly as the linker aligned all of them.
        alignment = min([ALIGNMENT, *(address & -address for address in self._before.bundles)])
        if any(address % alignment for address in self._after.bundles):
            yield "a bundle is misaligned"
        buffers, judged = Buffers(), set()
        pairs = zip(self._before.wrappers, self._after.wrappers, strict=True)
        for number, (old_wrapper, new_wrapper) in enumerate(pairs):
            old, new = old_wrapper.content, new_wrapper.content
            if isinstance(old, Bundle) and isinstance(new, Bundle) and (old, new) not in judged:
                judged.add((old, new))
                if fault := bundle_fault(old, new, may_be_merged, buffers):
                    yield f"the bundle of wrapper {number} {fault}"

    def _old_bundle(self, data: Data, position: int) -> range | None:
        """Match a leftover bundle: the split kept it in the host, and the merge copied it."""
        for bundle in self._before.bundles.values():
            size = bundle.data.size
            if position + size <= data.size and are_equal(bundle.data, data.slice(position, size)):
                return span(position, size)
        return None


def _old_marker(data: Data, position: int) -> range | None:
    """Match a leftover marker, which no wrapper points to after a merge."""
    with suppress(KpackError):
        encoded = RocmMarker.read(data.slice(position)).encode()
        if data.slice(position).head(len(encoded)) == encoded:
            return span(position, len(encoded))
    return None
