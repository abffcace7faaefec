"""The fixtures that split cleanly, by kind, and a way to damage one."""

LINKS = """plain mixed-targets mixed-forms compressed compressed-v2 private-bundles old-driver
new-driver rdc-old rdc-new lto lld gold relr relr-lld noseparate-code pages-64k pages-64k-lld
last-section stripped patchelf patchelf-last private-bundles-relr"""
LIBRARIES = [f"{name}.so" for name in LINKS.split()]
PROGRAMS = ["pie", "no-pie", "pie-lld", "no-pie-lld", "no-pie-patchelf"]
AARCH64 = ["aarch64/bfd.so", "aarch64/lld.so", "aarch64/pie"]
WINDOWS = [f"windows/{name}" for name in ("lld.dll", "bfd.dll", "compressed.dll", "program.exe")]
EVERY = [*LIBRARIES, "asan.so", *PROGRAMS, *AARCH64, *WINDOWS]
GPUS = ["gfx90a", "gfx1030", "gfx1100", "gfx1201"]


def patched(content, offset, new):
    return content[:offset] + new + content[offset + len(new) :]
