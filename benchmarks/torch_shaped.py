"""Generate a wheel of fat PyTorch's shape from real code objects: `FRACTION DIR`.

The code objects come from public wheels. They are relabelled to fill 16 targets, and each copy
gets a serial number, so that none is stored once for many. gcc links the libraries.
"""

import hashlib
import itertools
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from isal import isal_zlib

from checks.corpus import fetch
from fixtures.wheels import record
from kpack.binary.fatbin import read_fat_binary
from kpack.formats.bundle import write_bundle
from kpack.formats.compressed import ZSTD, CompressionForm, write_envelope
from kpack.io.data import Data, Joined, Memory, Zeros

_NUMBERS = "900 906 908 90a 942 950 1030 1100 1101 1102 1103 1150 1151 1170 1200 1201"
TARGETS = [f"gfx{number}" for number in _NUMBERS.split()]
# The name, the wrappers, and whether the bundles are compressed.
LIBRARIES = [
    ("libtorch_hip.so", 1700, False),
    *((f"librocm{n}.so", 150, n % 3 == 0) for n in range(12)),
]
DATABASE_FILES = 66_000
NAME = "torch-2.9.0+rocm7.1"
_serial = itertools.count()


def real_code_objects() -> list[bytes]:
    with zipfile.ZipFile(fetch("cyllama-rocm")) as archive:
        name = max(archive.infolist(), key=lambda info: info.file_size).filename
        binary = read_fat_binary(Memory(archive.read(name)), name)
    assert binary is not None
    found = (b.stored(e) for b in binary.bundles.values() for e in b.code_objects.values())
    return [code.head(code.size) for code in found if code.size < 400_000]


def link(
    path: Path,
    wrappers: int,
    compressed: bool,
    samples: Iterator[bytes],
    targets: Sequence[str] = TARGETS,
) -> None:
    lines, blob = [], path.with_suffix(".bin")
    with blob.open("wb") as file:
        for _ in range(wrappers):
            code = next(samples)
            objects: list[tuple[str, Data]] = [
                (f"hipv4-amdgcn-amd-amdhsa--{target}", Joined([code, b"%16d" % next(_serial)]))
                for target in targets
            ]
            bundle = write_bundle([("host-x86_64-unknown-linux-gnu-", Zeros(0)), *objects])
            if compressed:
                bundle = write_envelope(bundle, CompressionForm(3, ZSTD), 3, Joined)
            lines.append(f".long 0x48495046, 1; .quad code + {file.tell()}, 0")
            file.writelines([*bundle.chunks(), bytes(-bundle.size % 4096)])
    # In a "large" section, as in PyTorch, it lies beyond the reach of 32-bit offsets.
    source = [
        ".text; call __hipRegisterFatBinary@PLT; call __hipUnregisterFatBinary@PLT",
        f'.section .hip_fatbin,"al"; .balign 4096; code: .incbin "{blob}"',
        '.section .hipFatBinSegment,"aw"; .balign 8',
    ]
    linker = ["gcc", "-shared", "-nostdlib", "-x", "assembler", "-", "-o", str(path)]
    subprocess.run(linker, input="\n".join([*source, *lines, ""]), text=True, check=True)
    blob.unlink()


def generate(fraction: float, folder: Path) -> Path:
    samples = itertools.cycle(real_code_objects())
    wheel, rows = folder / f"{NAME}-py3-none-linux_x86_64.whl", []
    # zipfile's own deflate would take most of the benchmark's time.
    zipfile.zlib = isal_zlib  # type: ignore[attr-defined]
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

        def add(name: str, content: bytes) -> None:
            archive.writestr(name, content)
            rows.append(record({name: content}, "").splitlines()[0])

        for name, wrappers, compressed in LIBRARIES:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                link(path := Path(scratch, name), round(wrappers * fraction), compressed, samples)
                with (
                    path.open("rb") as source,
                    archive.open(f"torch/lib/{name}", "w", force_zip64=True) as member,
                ):
                    shutil.copyfileobj(source, member, 1 << 20)
        for number in range(round(DATABASE_FILES * fraction)):
            target = TARGETS[number % len(TARGETS)]
            if number % 3:
                # AOTriton's images are compressed already, so these are noise.
                name = f"aotriton.images/amd-{target}/flash/attn_fwd/FONLY__＊{number}.aks2"
                add(f"torch/lib/{name}", hashlib.shake_128(name.encode()).digest(85_000))
            else:
                add(
                    f"torch/lib/hipblaslt/library/TensileLibrary_{number}_{target}.co",
                    next(samples),
                )
        add(
            f"{NAME}.dist-info/METADATA",
            b"Metadata-Version: 2.1\nName: torch\nVersion: 2.9.0+rocm7.1\n",
        )
        add(
            f"{NAME}.dist-info/WHEEL",
            b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n",
        )
        archive.writestr(f"{NAME}.dist-info/RECORD", b"\n".join(rows))
    return wheel


if __name__ == "__main__":
    print(generate(float(sys.argv[1]), Path(sys.argv[2])))
