"""Plan one wheel's split: which wrappers get a marker, and which bundles go into packs."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.formats.bundle import Bundle
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.loaders.compression import (
    FIRST_WITH_COMPRESSION,
    compression_support,
    compression_warnings,
)
from kpack.loaders.interface import MovingBundles, SplitRequest
from kpack.loaders.rocm import FIRST_WITH_PACKS, runtime_warnings
from kpack.output.writer import Writer
from kpack.release.layout import measure_and_plan
from kpack.results import Layout
from kpack.scan.choice import ChosenGpus
from kpack.scan.inventory import Inventory
from kpack.sizes import counted
from kpack.splitting.databases import DatabasePlan
from kpack.splitting.measuring import wheel_sizes
from kpack.splitting.naming import release_tagger
from kpack.splitting.options import SplitOptions
from kpack.validate import gpu_warnings
from kpack.wheels.names import installed_path
from kpack.wheels.reader import Wheel

_SPIRV_REASON = "SPIR-V serves GPUs that have no other code, and packs cannot hold it"
_DATA_REASON = "the installer decides where it goes, so no search path could lead to the packs"


class SplitPlan:
    """What will happen to one fat wheel. `kept` is what its release has settled.

    Attributes:
        gpus: The GPUs that its outputs support.
        chosen: The GPUs that the user chose, if any. The code of other GPUs is then dropped.
        binaries: For each binary that changes, the bundles that go into packs.
        databases: Where its kernel databases go.
        dropped: The database files that would stay in the host, but that no chosen GPU reads.
        layout: Which of its GPUs share a pack, with all else that is settled for its release.
    """

    def __init__(
        self,
        inventory: Inventory[Wheel],
        choice: ChosenGpus | None,
        kept: Layout,
        options: SplitOptions,
        writer: Writer,
    ) -> None:
        self._inventory, self._choice, self._options = inventory, choice, options
        self.chosen = choice.gpus if choice else None
        self.gpus = self.chosen or inventory.gpus
        self.databases = DatabasePlan(inventory, options, writer.scratch)
        kept_gpus, left = set(self.gpus), self.databases.left
        self.dropped = {name for name in left if choice and kept_gpus.isdisjoint(left[name].gpus)}
        libraries = inventory.fat_libraries.items()
        self._support = {name: compression_support(binary, inventory) for name, binary in libraries}
        request = self._request(writer)
        self.splitter = options.loader.splitter(request)
        self.binaries, self._left_whole = movable_code(inventory, self.chosen)
        self.layout = self._plan_packs(request, kept)
        for name, moving in list(self.binaries.items()):
            if obstacle := self.splitter.obstacle(name, moving, self.layout.packs):
                self._left_whole[name] = obstacle
                del self.binaries[name]
        if self.binaries or inventory.databases:
            _refuse_unusable_name(inventory.wheel, options)
        self._refuse_lost_code()

    def _request(self, writer: Writer) -> SplitRequest:
        options, wheel = self._options, self._inventory.wheel
        level, root = options.compression_level, options.overlay_root
        safe = {name for name, support in self._support.items() if support.is_safe}
        return SplitRequest(
            inventory=self._inventory,
            writer=writer,
            root=root and given_overlay_root(wheel, root),
            databases=self.databases.moved,
            release_tag=release_tagger(wheel.name, options),
            chosen=self.chosen,
            level=writer.zstd_level if level is None else level,
            compressed=set(self._support) if options.compress else safe,
            is_shared=options.share,
            index_url=options.published_at,
        )

    def _plan_packs(self, request: SplitRequest, kept: Layout) -> Layout:
        inventory, binaries = self._inventory, self.binaries
        size = sum(inventory.binaries[name].unpacked_size for name in binaries)
        request.writer.workers.begin(f"packing {inventory.wheel.name.distribution}", size)
        is_plain = not (request.level and any(name in request.compressed for name in binaries))
        sizes = wheel_sizes(inventory, binaries, self.databases.leaving, self.gpus, is_plain)
        processors = request.kept_processors()
        sizes = replace(sizes, code={key: n for key, n in sizes.code.items() if key in processors})
        measure = partial(self.splitter.measure, binaries)
        return measure_and_plan(sizes, measure, self._options.layout_rules, kept)[0]

    def _refuse_lost_code(self) -> None:
        """Raise if a binary of `combine` stays whole: it would have only one build's code."""
        lines = []
        for name in self._inventory.wheel.joined_binaries:
            if name not in self.binaries:
                lines.append(f"{name} cannot be split, so it cannot be combined")
                if reason := self._left_whole.get(name):
                    lines.append(f"{name} was left whole: {reason}")
        if lines:
            raise KpackError(*lines)

    def _compressed_without_evidence(self) -> list[str]:
        """List the binaries whose packs only `--compress` compresses."""
        if not self._options.compress or self._options.loader.is_part_of_runtime:
            return []  # AMD's loader decompresses its packs itself
        return [name for name in self.binaries if not self._support[name].is_safe]

    @property
    def oldest_runtime(self) -> str | None:
        """The oldest ROCm that loads the outputs, if the input takes an older one."""
        if any(self._support[name].may_be_too_old for name in self._compressed_without_evidence()):
            return FIRST_WITH_COMPRESSION
        is_in_amds_format = self.binaries and self._options.loader.is_part_of_runtime
        return FIRST_WITH_PACKS if is_in_amds_format else None

    def warnings(self) -> Iterator[Notice]:
        inventory = self._inventory
        if self._choice:
            yield from self._choice.notices
            yield from gpu_warnings.missing_kernels(inventory, self.gpus)
        for name, binary in inventory.fat_libraries.items():
            if name in self._left_whole:
                yield gpu_warnings.left_whole(name, self._left_whole[name])
                continue
            yield from gpu_warnings.rewrite_notes(name, binary)
            if staying := self.binaries[name].count(None):
                wrappers = counted(staying, "wrapper")
                yield notice("code-kept", f"{name}: {wrappers} stayed in the host: {_SPIRV_REASON}")
        if self.binaries or inventory.databases:
            yield from gpu_warnings.missing_tensile_files(inventory, self.gpus)
        yield from self.databases.warnings(self.gpus)
        for name in self._compressed_without_evidence():
            yield from compression_warnings(name, self._support[name])
        if self.binaries and self._options.loader.is_part_of_runtime:
            split = {name: inventory.binaries[name] for name in self.binaries}
            yield from runtime_warnings(split, inventory.runtimes)
        if self.binaries:
            yield from gpu_warnings.untried_generic_code(inventory, self.gpus)
        yield from gpu_warnings.vendored_split_libraries(inventory)
        yield from gpu_warnings.input_faults(inventory)


def movable_code(
    inventory: Inventory[Wheel], chosen: tuple[str, ...] | None
) -> tuple[dict[str, MovingBundles], dict[str, str]]:
    """Return the bundles that may leave each binary, and why none may leave the other binaries."""
    binaries: dict[str, MovingBundles] = {}
    left_whole = {}
    for name, binary in inventory.fat_libraries.items():
        moving = [
            None if _needs_spirv(bundle, chosen, inventory.registry) else bundle
            for bundle in binary.bundle_of_each_wrapper
        ]
        if binary.obstacle:
            left_whole[name] = binary.obstacle
        elif installed_path(name) is None:
            left_whole[name] = _DATA_REASON
        elif not any(moving):
            left_whole[name] = _SPIRV_REASON
        else:
            binaries[name] = moving
    return binaries, left_whole


def _needs_spirv(bundle: Bundle, chosen: tuple[str, ...] | None, registry: Registry) -> bool:
    """Whether some GPU that is kept would get this bundle's SPIR-V."""
    offer, spirv = bundle.code_objects, TargetId(SPIRV)
    if spirv not in offer or chosen is None:
        return spirv in offer
    return any(spirv in registry.picks(gpu, offer) for gpu in chosen)


def _refuse_unusable_name(wheel: Wheel, options: SplitOptions) -> None:
    if options.variant_label and wheel.name.variant:
        raise KpackError(f"{wheel.path.name} is a variant wheel already: drop --variant-label")
    if not wheel.agrees_with_its_name:
        raise KpackError(
            f"{wheel.path.name}: METADATA and the file name disagree on the name or version",
            "no installer could match the device wheels to this host",
        )


def given_overlay_root(wheel: Wheel, given: str) -> str:
    """Normalize the value of `--overlay-root`. Raise if the wheel has no such folder."""
    root = posixpath.normpath(given.replace("\\", "/").strip("/") or ".")
    if root == ".":
        return ""
    if not any((installed_path(name) or "").startswith(f"{root}/") for name in wheel.members):
        raise KpackError(f"{wheel.path.name} has no folder '{given}' to be the overlay root")
    return root
