"""Split one wheel's binaries for AMD's loader.

That loader verifies nothing: it opens the path in the marker and takes what is stored under the
entry's name. So the name is a hash of the code that belongs under it, and the path differs between
releases. Together, they keep a host from ever loading another build's kernels.
"""

import hashlib
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from kpack.binary import rewrite
from kpack.binary.fatbin import FatBinary
from kpack.errors import KpackError, located
from kpack.formats.bundle import quick_hash
from kpack.formats.code_objects import CodeObject, map_code_objects
from kpack.formats.marker import PLACEHOLDER, RocmMarker, entry_name
from kpack.formats.pack import SUFFIX, PackedCodeObject, compress_kernel
from kpack.gpus.target_id import TargetId
from kpack.io.streams import Chunk, sha256, tapped
from kpack.io.workers import Workers
from kpack.loaders.interface import MovingBundles, PackKeys, SplitCode, SplitRequest, Splitter
from kpack.scan.inventory import Inventory
from kpack.wheels.names import escaped, installed_path, relative_path
from kpack.wheels.reader import Wheel

_KERNEL_NAME_DIGITS = 32


class Kernels(NamedTuple):
    """One wheel's code objects, each compressed by itself.

    Attributes:
        pack_path: Where the packs are installed, with a placeholder for the GPU.
        offers: For each entry name, the hash of each target's code object.
        kernels: The compressed code objects, by that hash.
    """

    pack_path: str
    offers: Mapping[str, Mapping[TargetId, bytes]]
    kernels: Mapping[bytes, PackedCodeObject]

    @property
    def sizes(self) -> dict[bytes, int]:
        return {digest: kernel.stored.size for digest, kernel in self.kernels.items()}


class RocmSplitter(Splitter):
    def __init__(self, request: SplitRequest) -> None:
        self._request, self._inventory, self._writer = request, request.inventory, request.writer
        self._hashes: dict[CodeObject, bytes] = {}
        self._kernels: dict[bytes, PackedCodeObject] = {}
        libraries = request.inventory.fat_libraries
        usable = {name: binary for name, binary in libraries.items() if not binary.obstacle}
        self._kernel_names = _kernel_names(usable, self._writer.workers)
        project = escaped(request.inventory.wheel.name.project)
        # Hosts that share their packs must all name the same files.
        tag = request.release_tag(() if request.is_shared else self._kernel_names.values())
        file_name = f"{project}_{tag}_{PLACEHOLDER}{SUFFIX}"
        root = _main_package(request.inventory) if request.root is None else request.root
        self._pack_path = posixpath.join(root, ".kpack", file_name)

    def measure(
        self, binaries: Mapping[str, MovingBundles], packs: Collection[frozenset[str]]
    ) -> dict[frozenset[str], int]:
        code = self._compress(binaries)
        offered = {pair for offer in code.offers.values() for pair in offer.items()}
        sizes = code.sizes
        return {
            pack: sum(sizes[digest] for target, digest in offered if target.processor in pack)
            for pack in packs
        }

    def obstacle(self, name: str, moving: MovingBundles, pack_keys: PackKeys) -> str | None:
        if rewrite.fits(self._inventory.binaries[name], self._payloads(name, moving)):
            return None
        return "it has no room for the marker"

    def _payloads(self, name: str, moving: MovingBundles) -> rewrite.Payloads:
        marker = RocmMarker(self._kernel_names[name], (relative_path(self._pack_path, name),))
        return rewrite.with_marker(self._inventory.binaries[name], moving, marker)

    def split(self, binaries: Mapping[str, MovingBundles], pack_keys: PackKeys) -> SplitCode:
        if binaries:
            self._refuse_files_in_the_way()
        pending = {}
        for name, moving in binaries.items():
            member = self._inventory.wheel.members[name]
            with located(member.place):
                payloads = self._payloads(name, moving)
                content = rewrite.shrunk(self._inventory.binaries[name], payloads)
            pending[name] = self._writer.start(name, member.stamp, content)
        return SplitCode(pending, self._compress(binaries))

    def _refuse_files_in_the_way(self) -> None:
        start, wheel = self._pack_path.rpartition(PLACEHOLDER)[0], self._inventory.name
        for name in self._inventory.files:
            if start in name and (installed_path(name) or "").startswith(start):
                raise KpackError(f"{wheel} already has a file {name}, where a pack would go")

    def _compress(self, binaries: Mapping[str, MovingBundles]) -> Kernels:
        """Compress the code objects that a kept GPU could load."""
        processors = self._request.kept_processors()
        wanted: dict[str, dict[TargetId, CodeObject]] = {}
        for name, moving in binaries.items():
            for index, bundle in enumerate(moving):
                if bundle:
                    wanted[entry_name(self._kernel_names[name], index)] = {
                        target: (bundle, entry)
                        for target, entry in bundle.code_objects.items()
                        if target.processor in processors
                    }
        level, writer, kernels = self._request.level, self._writer, self._kernels

        def keep(chunks: Iterator[Chunk], size: int) -> bytes:
            # Equal code objects compress to equal bytes, so hash the smaller, compressed form.
            frame = compress_kernel(chunks, size, level) if level else chunks
            digest = hashlib.sha256()
            stored = writer.scratch.store(tapped(frame, digest.update))
            kernels.setdefault(name := digest.digest(), PackedCodeObject(stored, size, bool(level)))
            return name

        new = [
            code for offer in wanted.values() for code in offer.values() if code not in self._hashes
        ]
        self._hashes |= map_code_objects(new, keep, writer.workers)
        offers = {}
        for key, offer in wanted.items():
            offers[key] = {target: self._hashes[code] for target, code in offer.items()}
        used = {digest: kernels[digest] for offer in offers.values() for digest in offer.values()}
        return Kernels(self._pack_path, offers, used)


def _kernel_names(binaries: Mapping[str, FatBinary], workers: Workers) -> dict[str, str]:
    """Name each binary by a hash of only its wrappers' bundles, in order."""
    bundles = [bundle for binary in binaries.values() for bundle in binary.bundles.values()]
    digests = workers.map(
        lambda bundle: quick_hash(bundle.data), bundles, lambda bundle: bundle.data.size
    )
    names = {}
    for name, binary in binaries.items():
        in_order = [digests[bundle] for bundle in binary.bundle_of_each_wrapper]
        names[name] = sha256(in_order).hex()[:_KERNEL_NAME_DIGITS]
    return names


def _main_package(inventory: Inventory[Wheel]) -> str:
    """Return the package with the most device code, which gets the packs."""
    members = inventory.wheel.members
    total: Counter[str] = Counter()
    device: Counter[str] = Counter()
    for name, member in members.items():
        top, slash, _ = (installed_path(name) or "").partition("/")
        if slash:
            total[top] += member.size + 1
        if slash and name in inventory.binaries:
            device[top] += member.size
    # auditwheel's NAME.libs is used only if there is no real package.
    packages = [top for top in total if re.fullmatch(r"\w+(\.libs)?", top)]
    return max(packages, key=lambda top: ("." not in top, device[top], total[top]), default="")
