"""Follow every wrapper on every GPU in every feature mode, as the runtime would."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from kpack.binary.fatbin import FatBinary, Wrapper
from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.formats.marker import Marker
from kpack.formats.pack import Kernel, Pack
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.pipeline.code_objects import CodeObject, map_code_objects
from kpack.pipeline.device_code import by_target
from kpack.pipeline.loader import Hit, find_pack
from kpack.pipeline.scan import sha256
from kpack.pipeline.workers import Workers
from kpack.results import Finding
from kpack.sizes import counted
from kpack.wheels.names import installed_path

Code = CodeObject | Kernel


class Runtime:
    """What a GPU gets from an installation that has `packs`, given by installed path."""

    def __init__(self, packs: Mapping[str, Pack], registry: Registry) -> None:
        @cache
        def hit(marker: Marker, folder: str, device: TargetId) -> Hit | None:
            return find_pack(marker.search_paths, folder, registry.candidates(device), packs.get)

        self._hit, self._offers, self._registry = hit, cache(by_target), registry

    def load(self, name: str, binary: FatBinary, device: TargetId) -> list[Code | None]:
        """One result for each wrapper."""
        folder = posixpath.dirname(installed_path(name) or name)
        return [self._load(wrapper, folder, device) for wrapper in binary.wrappers]

    def _load(self, wrapper: Wrapper, folder: str, device: TargetId) -> Code | None:
        content = wrapper.content
        if isinstance(content, Marker):
            hit = self._hit(content, folder, device)
            return hit.kernel(content.key(wrapper.index)) if hit else None
        if isinstance(content, Bundle):
            offer = self._offers(content)
            if target := self._registry.pick(offer, device):
                return content, offer[target]
        return None


@dataclass
class Lookups:
    """Collects what each wrapper should get and does get, then compares them by content."""

    count: int = 0
    _pairs: list[tuple[str, TargetId, list[Code | None], list[Code | None]]] = field(
        default_factory=list
    )

    def add(
        self, place: str, device: TargetId, expected: list[Code | None], got: list[Code | None]
    ) -> None:
        self._pairs.append((place, device, expected, got))
        self.count += sum(code is not None for code in got)

    def findings(self, packs: list[Pack], workers: Workers) -> Iterator[Finding]:
        """Every kernel of `packs` is decoded, whether a lookup reaches it or not."""
        kernels = [
            k for pack in packs for entries in pack.kernels.values() for k in entries.values()
        ]
        used = (code for _, _, expected, got in self._pairs for code in (*expected, *got))
        code_objects = list(dict.fromkeys(code for code in used if isinstance(code, tuple)))
        total = sum(k.size for k in set(kernels)) + sum(entry.size for _, entry in code_objects)
        workers.begin("comparing kernels", total)
        digests: dict[Code, bytes | KpackError] = {}
        digests.update(kernel_digests(kernels, workers).items())
        digests.update(map_code_objects(code_objects, lambda c, _: sha256(c), workers).items())
        damage = (
            str(d).partition(": damaged pack: ")
            for d in digests.values()
            if isinstance(d, KpackError)
        )
        yield from dict.fromkeys(
            Finding("damaged-pack", place, f"damaged pack: {why}") for place, _, why in damage
        )

        counts: Counter[tuple[str, str]] = Counter()
        first: dict[tuple[str, str], str] = {}
        for place, device, expected, got in self._pairs:
            for number, (wanted, found) in enumerate(zip(expected, got, strict=True)):
                if (wanted and digests[wanted]) != (found and digests[found]):
                    key = ("wrong-kernel" if found else "missing-kernel", place)
                    counts[key] += 1
                    first.setdefault(key, f"wrapper {number} on {device}")
        for (kind, place), count in counts.items():
            what = "gets a wrong kernel" if kind == "wrong-kernel" else "finds no kernel"
            yield Finding(
                kind, place, f"{first[kind, place]} {what} ({counted(count, 'lookup')} in all)"
            )


def kernel_digests(kernels: list[Kernel], workers: Workers) -> dict[Kernel, bytes | KpackError]:
    def digest(kernel: Kernel) -> bytes | KpackError:
        try:
            return sha256(workers.counted(kernel.decode()))
        except KpackError as error:
            return error

    distinct = list(dict.fromkeys(kernels))
    return dict(zip(distinct, workers.map(digest, distinct, lambda k: k.size), strict=True))
