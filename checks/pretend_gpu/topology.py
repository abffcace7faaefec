"""The pretend GPUs, and the files in which the kernel's driver would describe them."""

import re
from dataclasses import dataclass
from pathlib import Path

from tests.gpus.samples import unique_id

FIRST_GPU_ID = 1000  # as in driver.c
DOORBELLS, SRAM_ECC = 2 << 12, 1 << 26  # capability bits of a GPU


@dataclass(frozen=True)
class Gpu:
    """`version` is (9, 0, 10) for gfx90a. `features` holds modes such as `xnack+`."""

    version: tuple[int, int, int]
    features: frozenset[str]


def parse_gpus(text: str) -> list[Gpu]:
    """The GPUs in a list such as `gfx1100,gfx90a:xnack-`."""
    gpus = []
    for name in text.split(","):
        match = re.fullmatch(r"gfx(\d{1,2})(\d)([\da-f])((?::(?:xnack|sramecc)[+-])*)", name)
        if not match:
            raise ValueError(f"{name!r} is not like gfx1100 or gfx90a:xnack-")
        version = int(match[1]), int(match[2]), int(match[3], 16)
        gpus.append(Gpu(version, frozenset(match[4].split(":")[1:])))
    if has_feature(gpus, "xnack+") and has_feature(gpus, "xnack-"):
        raise ValueError("xnack is on or off for a whole process")
    return gpus


def has_feature(gpus: list[Gpu], feature: str) -> bool:
    return any(feature in gpu.features for gpu in gpus)


def write_topology(root: Path, gpus: list[Gpu]) -> None:
    """Node 0 is the processor. Each GPU hangs off it, on a PCI bus of its own."""
    _write(root / "system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    (root / "generation_id").write_text("1\n")
    gpu_nodes = list(range(1, len(gpus) + 1))
    _write_node(root, 0, gpu_id=0, heap=0, peers=gpu_nodes, cpu_cores_count=1)
    for index, gpu in enumerate(gpus):
        properties = _properties(gpu, index)
        _write_node(root, index + 1, gpu_id=FIRST_GPU_ID + index, heap=1, peers=[0], **properties)
        # Debian builds the runtime with its assertions, and one of them asks for a cache.
        cache = root / f"nodes/{index + 1}/caches/0/properties"
        _write(cache, level=1, size=16, cache_line_size=64, type=9)


def _properties(gpu: Gpu, index: int) -> dict[str, int]:
    major, minor, step = gpu.version
    capability = DOORBELLS
    if "sramecc-" not in gpu.features:
        capability |= SRAM_ECC
    if major < 10:
        shape = {"simd_per_cu": 4, "array_count": 1, "wave_front_size": 64}
    else:
        shape = {"simd_per_cu": 2, "array_count": 2, "wave_front_size": 32}
    return shape | {
        "gfx_target_version": major * 10000 + minor * 100 + step,
        "capability": capability,
        "vendor_id": 0x1002,
        "device_id": 0xFFFF,
        "location_id": (index + 1) << 8,
        "drm_render_minor": 128 + index,
        "unique_id": unique_id(index),
        "caches_count": 1,
        "fw_version": 999,
        "num_xcc": 1,
        "num_cp_queues": 8,
        "simd_count": 16,
        "cu_per_simd_array": 4,
        "simd_arrays_per_engine": 1,
        "max_waves_per_simd": 8,
        "max_slots_scratch_cu": 32,
        "lds_size_in_kb": 64,
        "max_engine_clk_fcompute": 1000,
    }


def _write_node(
    root: Path, number: int, gpu_id: int, heap: int, peers: list[int], **properties: int
) -> None:
    node = root / f"nodes/{number}"
    _write(node / "properties", mem_banks_count=1, io_links_count=len(peers), **properties)
    _write(node / "mem_banks/0/properties", heap_type=heap, size_in_bytes=8 << 30, width=64)
    for index, peer in enumerate(peers):
        link = node / f"io_links/{index}/properties"
        _write(link, type=2, node_from=number, node_to=peer, weight=20, flags=1)
    (node / "gpu_id").write_text(f"{gpu_id}\n")


def _write(path: Path, **properties: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{key} {value}\n" for key, value in properties.items()))
