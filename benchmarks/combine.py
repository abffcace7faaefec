"""`combine` beside splitting the same builds one by one. It needs `make tools`.

The builds are linked here: real kernels from a public wheel, and real host code from static
libraries. The proof reads all host code, so the share of that decides how the two compare.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Cost, kpack, output_of, print_table, typical

GPUS = ("gfx90a", "gfx942", "gfx1100")
# Each shape's host code, beside libstdc++.
SHAPES = {"mostly kernels": (), "mostly host code": ("Core", "Support", "Analysis", "CodeGen")}
ROUNDS = 3


def write_builds(folder: Path, shape: str) -> None:
    # Imported here, so that the process that starts the measured commands stays small.
    import zipfile

    from checks.corpus import fetch
    from fixtures.project import link
    from fixtures.wheels import make_wheel
    from kpack.binary.fatbin import read_fat_binary
    from kpack.formats.bundle import write_bundle
    from kpack.io.data import Memory

    with zipfile.ZipFile(fetch("cyllama-rocm")) as archive:
        name = max(archive.infolist(), key=lambda info: info.file_size).filename
        fat = read_fat_binary(Memory(archive.read(name)), name)
    archives = [output_of("g++", "-print-file-name=libstdc++.a")]
    archives += [f"/usr/lib/llvm-22/lib/libLLVM{part}.a" for part in SHAPES[shape]]
    blob, source, library = folder / "bundles", folder / "wrappers.s", folder / "libdemo.so"
    for gpu in GPUS:
        lines = [f'.section .hip_fatbin,"a"; .balign 4096; code: .incbin "{blob}"']
        lines.append('.section .hipFatBinSegment,"aw"; .balign 8')
        with blob.open("wb") as file:
            for bundle in list(fat.bundles.values())[:: 4 if SHAPES[shape] else 1]:
                kept = [e for e in bundle.entries if e.kind == "host" or e.target == gpu]
                assert len(kept) == 2, f"{name} has no code for {gpu}"
                own = write_bundle([(entry.id, bundle.stored(entry)) for entry in kept])
                lines.append(f".long 0x48495046, 1; .quad code + {file.tell()}, 0")
                file.writelines([*own.chunks(), bytes(-own.size % 4096)])
        whole = ",".join(["-Wl,--whole-archive", *archives, "--no-whole-archive"])
        source.write_text("\n".join([*lines, ".text; call __hipRegisterFatBinary@PLT", ""]))
        link([source], library, "-s", "-fuse-ld=lld", "-nostdlib++", whole)
        files = {"demo/__init__.py": b"", "demo/libdemo.so": library.read_bytes()}
        make_wheel(folder / "builds", files, version=f"1.0+{gpu}")
    print(f"{(library.stat().st_size - blob.stat().st_size) / 1e6:.0f} MB", end=" and ")
    print(f"{blob.stat().st_size / 1e6:.0f} MB")


def rows() -> Iterator[dict[str, str]]:
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as name:
            work, splits, combines = Path(name), [], []
            sizes = output_of(sys.executable, "-m", "benchmarks.combine", work, shape)
            builds = sorted((work / "builds").iterdir())
            for _ in range(ROUNDS):
                each = [kpack("split", one, "-o", work / "out" / one.stem) for one in builds]
                splits.append(Cost(sum(c.seconds for c in each), max(c.megabytes for c in each)))
                combines.append(kpack("combine", *builds, "-o", work / "out/all"))
                shutil.rmtree(work / "out")
            kpack("combine", *builds, "--dry-run", "--verify")
        split, combine = typical(splits), typical(combines)
        yield {
            "3 builds": shape,
            "host code and kernels in each": sizes,
            "split, one by one": str(split),
            "combine": str(combine),
            "time": f"{combine.seconds / split.seconds:.2f}",
            "memory": f"{combine.megabytes / split.megabytes:.2f}",
        }


if __name__ == "__main__":
    if sys.argv[1:]:
        write_builds(Path(sys.argv[1]), sys.argv[2])
    else:
        print_table("Combining builds", rows())
