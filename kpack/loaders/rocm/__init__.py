"""AMD's loader, which is part of the HIP runtime from ROCm 7.13 on."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from kpack.binary.fatbin import FatBinary
from kpack.binary.hip_runtime import lacks_pack_loader, linked_major, linked_runtime
from kpack.diagnostics.notices import Notice, notice
from kpack.formats import pack as rocm_pack
from kpack.formats.marker import RocmMarker, entry_name, pack_paths
from kpack.formats.pack_faults import pack_faults
from kpack.io.data import Data
from kpack.loaders.interface import (
    FoundCode,
    Loader,
    Pack,
    PackedCode,
    PackFile,
    PackSearch,
    PackSet,
    SplitRequest,
    Splitter,
)
from kpack.loaders.rocm.packs import write_packs
from kpack.loaders.rocm.settings import LoaderSettings
from kpack.loaders.rocm.splitter import RocmSplitter
from kpack.output.writer import Writer
from kpack.sizes import some_of
from kpack.wheels.names import escaped

FIRST_WITH_PACKS = "ROCm 7.13"
# A runtime of this major version or a lower one never has the pack loader.
_LAST_MAJOR_WITHOUT_PACKS = 6
_OTHER_WAY = "Split with kpack's own loader, whose output runs on any runtime"


class RocmLoader(Loader[RocmMarker]):
    name = "rocm"
    pack_magic = rocm_pack.MAGIC
    is_part_of_runtime = True
    oldest_runtime = FIRST_WITH_PACKS

    def splitter(self, request: SplitRequest, writer: Writer) -> Splitter:
        return RocmSplitter(request, writer.workers)

    def write_packs(
        self, codes: Iterable[PackedCode], wanted: PackSet, writer: Writer
    ) -> list[PackFile]:
        return write_packs(codes, wanted, writer)

    def runtime_warnings(
        self, binaries: Mapping[str, FatBinary], runtimes: Mapping[str, Data]
    ) -> list[Notice]:
        messages = []
        for name, runtime in runtimes.items():
            if lacks_pack_loader(runtime):
                lack = f"it lacks the pack loader of {self.oldest_runtime} and later"
                messages.append(f"{name}: {lack}, so no kernel would load")
        linking: dict[str | None, list[str]] = {}
        for name, binary in binaries.items():
            major = linked_major(binary.image)
            if major is not None and major <= _LAST_MAJOR_WITHOUT_PACKS:
                linking.setdefault(linked_runtime(binary.image), []).append(name)
        for linked, names in linking.items():
            outcome = f"so {some_of(names)} will crash at the first launch in AMD's format"
            messages.append(f"{linked} never reads kernel packs, {outcome}")
        return [notice("old-runtime", f"{message}. {_OTHER_WAY}") for message in messages]

    def read_pack(self, data: Data, place: str) -> Pack:
        return rocm_pack.read_pack(data, place)

    def pack_faults(self, data: Data, pack: Pack, project: str) -> Iterator[str]:
        assert isinstance(pack, rocm_pack.RocmPack)
        yield from pack_faults(data, pack)
        if pack.group_name != escaped(project):
            yield f"its group name is '{pack.group_name}'"

    def paths_tried(self, marker: RocmMarker, search: PackSearch) -> list[str]:
        settings = LoaderSettings.of(search.environment)
        if settings.instead:
            return list(settings.instead)
        # The loader fills in the GPU placeholder only in the marker's paths, not the variables'.
        own = pack_paths(marker, search.folder, search.registry.candidates(search.device))
        return [*settings.first, *own]

    def select(
        self, marker: RocmMarker, packs: Mapping[str, Pack], search: PackSearch
    ) -> Callable[[int], FoundCode | None]:
        # The first target that a pack lists ends the search, even if an entry is missing there.
        listed = (
            (target, pack)
            for target in search.registry.candidates(search.device)
            for pack in packs.values()
            if isinstance(pack, rocm_pack.RocmPack) and str(target) in pack.targets
        )
        first = next(listed, None)

        def find(index: int) -> FoundCode | None:
            if first is None:
                return None
            target, pack = first
            code = pack.kernels.get(entry_name(marker.kernel_name, index), {}).get(str(target))
            return FoundCode(target, code) if code else None

        return find
