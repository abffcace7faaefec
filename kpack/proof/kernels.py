"""Follow every wrapper on every GPU in every feature mode, as the runtime would."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from kpack.binary.fatbin import FatBinary, Wrapper
from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.formats.code_objects import CodeObject, map_code_objects
from kpack.formats.marker import Marker
from kpack.formats.pack import Kernel, Pack
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.io.streams import sha256
from kpack.io.workers import Workers
from kpack.pipeline.loader import Hit, find_pack
from kpack.results import Finding
from kpack.sizes import counted
from kpack.wheels.names import installed_path

Code = CodeObject | Kernel

# Bounds the bookkeeping for a library with thousands of wrappers.
_WRAPPERS_AT_ONCE = 256


class Runtime:
    """What a GPU gets from an installation that has `packs`, given by installed path."""

    def __init__(self, packs: Mapping[str, Pack], registry: Registry) -> None:
        @cache
        def hit(marker: Marker, folder: str, device: TargetId) -> Hit | None:
            return find_pack(marker.search_paths, folder, registry.candidates(device), packs.get)

        self._hit, self._registry = hit, registry

    def load(self, name: str, wrappers: Sequence[Wrapper], device: TargetId) -> list[Code | None]:
        folder = posixpath.dirname(installed_path(name) or name)
        return [self._load(wrapper, folder, device) for wrapper in wrappers]

    def _load(self, wrapper: Wrapper, folder: str, device: TargetId) -> Code | None:
        content = wrapper.content
        if isinstance(content, Marker):
            hit = self._hit(content, folder, device)
            return hit.kernel(content.key(wrapper.index)) if hit else None
        if isinstance(content, Bundle):
            offer = content.code_objects
            if target := self._registry.pick(offer, device):
                return content, offer[target]
        return None


class Comparison:
    """Compares, by content, what each wrapper should give each GPU with what it does give."""

    def __init__(
        self, reference: Runtime, runtimes: Mapping[TargetId, Runtime], workers: Workers
    ) -> None:
        self._reference, self._runtimes, self._workers = reference, runtimes, workers
        self._decoded: set[Kernel] = set()
        self._damage: dict[Finding, None] = {}
        self.lookups = 0

    def compare(self, place: str, name: str, old: FatBinary, new: FatBinary) -> Iterator[Finding]:
        faults: dict[str, list[tuple[int, TargetId]]] = {}
        for start in range(0, len(old.wrappers), _WRAPPERS_AT_ONCE):
            before, after = (b.wrappers[start : start + _WRAPPERS_AT_ONCE] for b in (old, new))
            pairs: list[tuple[int, TargetId, Code | None, Code | None]] = []
            for device, runtime in self._runtimes.items():
                expected = self._reference.load(name, before, device)
                actual = runtime.load(name, after, device)
                for number, pair in enumerate(zip(expected, actual, strict=True), start):
                    pairs.append((number, device, *pair))
            digests = self._digests([code for _, _, *codes in pairs for code in codes if code])
            for number, device, wanted, found in pairs:
                self.lookups += found is not None
                if digests.get(wanted) != digests.get(found):
                    kind = "wrong-kernel" if found else "missing-kernel"
                    faults.setdefault(kind, []).append((number, device))
        for kind, ((number, device), *more) in faults.items():
            what = "gets a wrong kernel" if kind == "wrong-kernel" else "finds no kernel"
            total = counted(len(more) + 1, "lookup")
            yield Finding(kind, place, f"wrapper {number} on {device} {what} ({total} in all)")

    def damage(self, packs: Iterable[Pack]) -> Iterator[Finding]:
        """Decodes the kernels that no lookup has reached, too."""
        self._digests(
            [kernel for pack in packs for kernel in pack.distinct_kernels() - self._decoded]
        )
        yield from self._damage

    def _digests(self, codes: Sequence[Code]) -> dict[Code | None, bytes | Finding]:
        digests: dict[Code | None, bytes | Finding] = {}
        in_packs = (code for code in codes if isinstance(code, Kernel))
        for kernel, digest in kernel_digests(in_packs, self._workers).items():
            digests[kernel] = digest
            self._decoded.add(kernel)
            if isinstance(digest, Finding):
                self._damage[digest] = None
        in_bundles = (code for code in codes if isinstance(code, tuple))
        digests.update(
            map_code_objects(in_bundles, lambda chunks, _: sha256(chunks), self._workers).items()
        )
        return digests


def damaged_pack(place: str, error: KpackError) -> Finding:
    return Finding("damaged-pack", place, error.lines[0].removeprefix(f"{place}: "))


def kernel_digests(kernels: Iterable[Kernel], workers: Workers) -> dict[Kernel, bytes | Finding]:
    def digest(kernel: Kernel) -> bytes | Finding:
        try:
            return sha256(workers.counted(kernel.decode()))
        except KpackError as error:
            return damaged_pack(kernel.place, error)

    return workers.map(digest, kernels, lambda kernel: kernel.size)
