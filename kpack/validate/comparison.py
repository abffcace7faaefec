"""Look up every wrapper's code for every GPU, as the runtime would, and compare the content."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kpack.binary.fatbin import FatBinary, Wrapper
from kpack.diagnostics.notices import Finding
from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.formats.bundle_pack import PackedBundle
from kpack.formats.code_objects import Code, CodeObject, map_code_objects
from kpack.formats.pack import PackedCodeObject
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.io.streams import sha256
from kpack.io.workers import Workers
from kpack.loaders.interface import Pack
from kpack.loaders.lookup import PackIndex, RuntimeModel, distinct_code
from kpack.sizes import counted

# Bounds the bookkeeping for a library with thousands of wrappers.
_WRAPPERS_AT_ONCE = 256


class Decoded(NamedTuple):
    """The SHA-256 of each code object that decodes, and findings for those that do not."""

    digests: dict[Code, bytes]
    damage: list[Finding]


def decode_kernels(kernels: Iterable[Code], workers: Workers) -> Decoded:
    """Decode and hash code objects from packs."""
    damage: set[Finding] = set()

    def report(place: str, error: KpackError) -> None:
        damage.add(damaged_pack(place, error))

    digests = map_code_objects(kernels, lambda chunks, _: sha256(chunks), workers, report)
    return Decoded(digests, sorted(damage, key=str))


def damaged_pack(place: str, error: KpackError) -> Finding:
    return Finding("damaged-pack", place, error.lines[0].removeprefix(f"{place}: "))


class _Lookup(NamedTuple):
    wrapper: int
    device: TargetId
    expected: Code | None
    found: Code | None


class Comparison:
    """Compares what each wrapper should give each GPU with what it does give.

    Args:
        reference: The runtime that loads the old binary, and so gives the expected code.
        runtimes: For each GPU and feature mode to try, the runtime that loads the new binary.
        packs: The new binaries' packs. Their entries are compared even if no GPU reaches them.

    Attributes:
        lookups: How many lookups in new binaries have found code so far.
    """

    def __init__(
        self,
        reference: RuntimeModel,
        runtimes: Mapping[TargetId, RuntimeModel],
        workers: Workers,
        packs: Mapping[str, Pack] = {},
    ) -> None:
        self._reference, self._runtimes, self._workers = reference, runtimes, workers
        self._packs, self._index = packs, PackIndex(packs)
        self._decoded: set[Code] = set()
        self._damage: dict[Finding, None] = {}
        self.lookups = 0

    def compare(self, place: str, folder: str, old: FatBinary, new: FatBinary) -> Iterator[Finding]:
        """Yield findings where `new` gives other code than `old`.

        Both binaries must have the same number of wrappers. They are in `folder`.
        """
        wrong: list[_Lookup] = []
        missing: list[_Lookup] = []
        for start in range(0, len(old.wrappers), _WRAPPERS_AT_ONCE):
            lookups = []
            for number in range(start, min(start + _WRAPPERS_AT_ONCE, len(old.wrappers))):
                lookups += self._look_up(number, old.wrappers[number], new.wrappers[number], folder)
            lookups = self._without_copies(lookups)
            codes = [lookup.expected for lookup in lookups] + [lookup.found for lookup in lookups]
            digests = self._digests(codes)
            for lookup in lookups:
                if digests.get(lookup.expected) != digests.get(lookup.found):
                    faults = wrong if lookup.found else missing
                    faults.append(lookup)
        if wrong:
            yield _finding("wrong-kernel", place, "gets a wrong kernel", wrong)
        if missing:
            yield _finding("missing-kernel", place, "finds no kernel", missing)
        if fault := next(self._table_faults(old, new), None):
            yield Finding("wrong-kernel", place, fault)

    def _table_faults(self, old: FatBinary, new: FatBinary) -> Iterator[str]:
        """Yield a message for each bundle in a pack whose table is not a part of the old one.

        A lookup here goes by the target alone. The runtime also reads the rest of an entry's id,
        and takes entries in their order.
        """
        for number, (before, after) in enumerate(zip(old.wrappers, new.wrappers, strict=True)):
            if not isinstance(before.content, Bundle):
                continue
            for _, by_target in self._index.entries(after):
                code = next(iter(by_target.values()), None)
                if not isinstance(code, tuple):
                    continue  # AMD's packs hold code objects, without a table.
                remaining = (entry.id for entry in before.content.entries)
                for entry in code[0].entries[1:]:
                    if entry.id not in remaining:
                        yield f"wrapper {number} has an entry that is new or moved: {entry.id}"

    def damage(self) -> Iterator[Finding]:
        """Yield findings for code in the packs that does not decode, even if no lookup used it."""
        for pack in self._packs.values():
            self._digests(list(distinct_code(pack) - self._decoded))
        yield from self._damage

    def _look_up(self, number: int, old: Wrapper, new: Wrapper, folder: str) -> list[_Lookup]:
        lookups = []
        for device, runtime in self._runtimes.items():
            expected = self._reference.load(old, folder, device)
            lookups.append(_Lookup(number, device, expected, runtime.load(new, folder, device)))
        self.lookups += len([lookup for lookup in lookups if lookup.found])
        if isinstance(old.content, Bundle):
            # All that is stored is compared, even code that no GPU loads.
            for target, code in self._stored(new):
                expected = None
                if entry := old.content.code_objects.get(target):
                    expected = (old.content, entry)
                elif target.processor != SPIRV:
                    expected = self._reference.load(old, "", target)
                lookups.append(_Lookup(number, target, expected, code))
        return list(dict.fromkeys(lookups))

    def _stored(self, wrapper: Wrapper) -> Iterator[tuple[TargetId, Code]]:
        content = wrapper.content
        if isinstance(content, Bundle):
            for target, entry in content.code_objects.items():
                yield target, (content, entry)
        for _, by_target in self._index.entries(wrapper):
            yield from by_target.items()

    def _without_copies(self, lookups: Sequence[_Lookup]) -> list[_Lookup]:
        """Drop the lookups whose kernel equals the code in a plain bundle, byte for byte.

        That is the usual case, and comparing the bytes is quicker than hashing both.
        """
        pairs: list[tuple[CodeObject, PackedCodeObject]] = []
        for _, _, expected, found in lookups:
            if isinstance(expected, tuple) and isinstance(found, PackedCodeObject):
                bundle, _ = expected
                if not bundle.envelope:
                    pairs.append((expected, found))
        is_copy = self._workers.map(self._is_copy, pairs, lambda pair: pair[1].size)
        copies = {pair for pair in pairs if is_copy[pair]}
        self._decoded.update(kernel for _, kernel in copies)
        return [lookup for lookup in lookups if (lookup.expected, lookup.found) not in copies]

    def _is_copy(self, pair: tuple[CodeObject, PackedCodeObject]) -> bool:
        (bundle, entry), kernel = pair
        original, position = bundle.stored(entry), 0
        try:
            for chunk in kernel.decode():
                if chunk != original.read(position, len(chunk)):
                    return False
                position += len(chunk)
                self._workers.advance(2 * len(chunk))
        except KpackError:
            return False  # the damage is reported when it is hashed
        return position == original.size

    def _digests(self, codes: Sequence[Code | None]) -> dict[Code | None, bytes]:
        in_packs: list[Code] = []
        in_bundles: list[Code] = []
        for code in filter(None, codes):
            is_packed = isinstance(code, PackedCodeObject) or isinstance(code[0], PackedBundle)
            (in_packs if is_packed else in_bundles).append(code)
        decoded = decode_kernels(in_packs, self._workers)
        self._decoded.update(in_packs)
        self._damage.update(dict.fromkeys(decoded.damage))
        hashed = map_code_objects(in_bundles, lambda chunks, _: sha256(chunks), self._workers)
        return dict([*decoded.digests.items(), *hashed.items()])


def _finding(kind: str, place: str, what: str, faults: list[_Lookup]) -> Finding:
    wrapper, device, _, _ = faults[0]
    total = counted(len(faults), "lookup")
    return Finding(kind, place, f"wrapper {wrapper} on {device} {what} ({total} in all)")
