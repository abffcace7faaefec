"""`make conformance`: real loaders and real tools judge what kpack writes."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import lief
import msgpack
import pytest

import kpack
from checks import public
from fixtures.wheels import BIN, binary, make_wheel
from tests.binary.samples import AARCH64, EVERY, LIBRARIES, PROGRAMS, WINDOWS
from tests.bundles import (
    HIPF,
    HIPK,
    Binary,
    bundle,
    code,
    entries,
    files_of,
    form_of,
    kernels,
    library,
)
from tests.support import (
    LIBRARY,
    MARKER,
    ROOT,
    extract,
    handed_to_the_runtime,
    load,
    paths,
    run,
    wheel_of,
)

# Not in the checkout: a prefix links to /, and the sdist's builder follows links.
WINE = {**os.environ, "WINEDEBUG": "-all", "WINEPREFIX": f"{tempfile.gettempdir()}/kpack-wine"}


def rewrites(tmp_path, name, path=LIBRARY):
    """The fixture after each command, unpacked, with the magic that its wrappers must have."""
    fat = wheel_of(tmp_path, name, path)
    split = kpack.split(fat, tmp_path / "split")
    amds = kpack.split(fat, tmp_path / "amds", loader="rocm")
    thin = kpack.thin(fat, tmp_path / "thin", gpus="gfx1100")
    merged = kpack.merge(paths(split), tmp_path / "merged")
    wheels = [(paths(amds)[0], HIPK), *((paths(one)[0], HIPF) for one in (split, thin, merged))]
    for device in paths(split, "device"):
        extract(device, path, device.parent)
    return [(extract(wheel, path, wheel.parent), magic) for wheel, magic in wheels]


def assert_handed(wrappers, magic):
    assert wrappers
    for found, _, content in wrappers:
        assert found == magic
        assert content == MARKER if magic == HIPK else content.startswith((b"__CLANG_", b"CCOB"))


@pytest.mark.parametrize("name", AARCH64)
@pytest.mark.parametrize("page", ["4096", "65536"])
def test_qemu_loads_aarch64(tmp_path, name, page):
    qemu = [
        "qemu-aarch64",
        "-p",
        page,
        "-L",
        "/usr/aarch64-linux-gnu",
        "-E",
        f"LD_LIBRARY_PATH={BIN}/aarch64",
    ]
    for path, magic in rewrites(tmp_path, name):
        path.chmod(0o755)
        if page == "65536" and name.endswith("pie") and path.match("split/*/*"):
            continue  # qemu hides part of ld.so's last page, which one more library makes it use
        opener = [BIN / "aarch64/open"] if name.endswith(".so") else []
        assert_handed(handed_to_the_runtime(run(*qemu, *opener, path)), magic)


@pytest.mark.parametrize("name", [*PROGRAMS, "pointer-no-pie"])
def test_programs_run_where_the_headers_are_sought_the_old_way(tmp_path, name):
    """Like Linux before 5.18, this qemu adds e_phoff to the load address."""
    for path, magic in rewrites(tmp_path, name):
        path.chmod(0o755)
        assert_handed(
            handed_to_the_runtime(run("qemu-x86_64", "-E", f"LD_LIBRARY_PATH={BIN}", path)), magic
        )


@pytest.mark.parametrize("name", [*WINDOWS, "windows/pointer.dll", "windows/exported.dll"])
def test_wine_loads_pe(tmp_path, name):
    member = f"demo/a{Path(name).suffix}"
    for path, magic in rewrites(tmp_path, name, member):
        for helper in ("stub.dll", "open.exe"):
            shutil.copy(BIN / "windows" / helper, path.parent)
        opener = ["open.exe"] if name.endswith(".dll") else []
        output = run("wine", *opener, path.name, cwd=path.parent, env=WINE)
        assert_handed(handed_to_the_runtime(output), magic)


def test_address_sanitizer_accepts_the_rewrite(tmp_path):
    runtime = run("clang-22", "-print-file-name=libclang_rt.asan-x86_64.so").strip()
    for path, magic in rewrites(tmp_path, "asan.so"):
        assert_handed(load(path, LD_PRELOAD=runtime), magic)


RPATH = ["--add-rpath", "/" + "long/" * 40]
PATCHELF = ["/usr/bin/patchelf", *RPATH]
NEWER_PATCHELF = [Path(sys.executable).with_name("patchelf"), *RPATH]
AFTERWARDS = {
    "strip": [["strip"]],
    "llvm-strip": [["llvm-strip-22"]],
    "patchelf": [PATCHELF],
    "newer patchelf": [NEWER_PATCHELF],
    "patchelf, strip": [PATCHELF, ["strip"]],
    "newer patchelf, strip": [NEWER_PATCHELF, ["strip"]],
    "strip, newer patchelf": [["strip"], NEWER_PATCHELF],
}


@pytest.mark.parametrize("tool", AFTERWARDS)
@pytest.mark.parametrize("name", [*LIBRARIES, *PROGRAMS])
def test_it_still_loads_after(tmp_path, request, name, tool):
    if (name, tool) == ("no-pie-patchelf", "patchelf, strip"):
        reason = "patchelf 0.14 lays a section across two segments: see the loader's limits"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))

    def loaded_after_tool(path):
        for command in AFTERWARDS[tool]:
            run(*command, path)
        return load(path, name in PROGRAMS)

    control = tmp_path / "control"
    control.write_bytes(binary(name))
    try:
        loaded_after_tool(control)
    except AssertionError:
        pytest.skip(f"{tool} breaks the fat binary too")
    for path, magic in rewrites(tmp_path, name):
        assert_handed(loaded_after_tool(path), magic)


def complaints(path):
    is_pe = path.read_bytes()[:2] == b"MZ"
    lief_parse = "import lief, sys; assert lief.parse(sys.argv[1])"
    commands = [["llvm-readobj-22", "--all"], [sys.executable, "-c", lief_parse]]
    if not is_pe:
        commands += [["llvm-readelf-22", "--all"], ["readelf", "--all"]]
    found = set()
    for command in commands:
        done = subprocess.run([*command, path], capture_output=True, encoding="latin-1", check=True)
        found |= {
            re.sub(r"0x\w+|\d+", "N", line.replace(str(path), ""))
            for line in done.stderr.splitlines()
        }
    return found


@pytest.mark.parametrize("name", [*EVERY, "spirv.so"])
def test_parsers_have_no_new_warning(tmp_path, name):
    before = complaints(BIN / name)
    for path, _ in rewrites(tmp_path, name):
        assert complaints(path) <= before


def unbundled(stored, folder):
    if form := form_of(stored):
        stored = stored[: int.from_bytes(stored[8 : 12 if form[0] == 2 else 16], "little")]
    (folder / "in").write_bytes(stored)
    bundler = ["clang-offload-bundler-22", "--type=o", f"--input={folder / 'in'}"]
    found = {}
    for entry in run(*bundler, "--list").split():
        if not entry.startswith("host"):
            run(*bundler, "--unbundle", f"--targets={entry}", f"--output={folder / 'out'}")
            found[entry.partition("amdhsa--")[2]] = (folder / "out").read_bytes()
    return found


@pytest.mark.parametrize(
    "name",
    [
        "plain.so",
        "xnack.so",
        "mixed-targets.so",
        "mixed-forms.so",
        "compressed-v2.so",
        "rdc-new.so",
        *WINDOWS,
    ],
)
def test_the_bundler_gives_the_bytes_that_the_pack_holds(tmp_path, name):
    fat = wheel_of(tmp_path, name)
    installed = files_of(*paths(kpack.split(fat, tmp_path / "split")))
    thin = files_of(*paths(kpack.thin(fat, tmp_path / "thin", gpus="gfx90a")))
    pairs = zip(Binary(binary(name)).wrappers(), Binary(thin[LIBRARY]).wrappers(), strict=True)
    for number, ((_, stored, _), (_, thinned, _)) in enumerate(pairs):
        expected = unbundled(stored, tmp_path)
        assert expected
        assert {t: kernels(installed, LIBRARY, t)[number] for t in expected} == expected
        assert unbundled(thinned, tmp_path) == {t: c for t, c in expected.items() if "gfx90a" in t}


class CodeObjectInfo(ctypes.Structure):
    _fields_ = (("isa", ctypes.c_char_p), ("size", ctypes.c_size_t), ("offset", ctypes.c_uint64))


def comgr_lookup(stored, device):
    comgr = ctypes.CDLL(str(ROOT / "build/hip/lib/libamd_comgr.so"))
    data, fat_binary_kind = ctypes.c_uint64(), 0x10
    assert not comgr.amd_comgr_create_data(fat_binary_kind, ctypes.byref(data))
    assert not comgr.amd_comgr_set_data(data, ctypes.c_size_t(len(stored)), stored)
    query = CodeObjectInfo(f"amdgcn-amd-amdhsa--{device}".encode())
    assert not comgr.amd_comgr_lookup_code_object(data, ctypes.byref(query), ctypes.c_size_t(1))
    comgr.amd_comgr_release_data(data)
    return stored[query.offset : query.offset + query.size]


@pytest.mark.parametrize("source", ["plain.so", "features", "torch-scatter-rocm", "gafime-rocm"])
def test_comgr_finds_the_same_code_object_in_a_thinned_bundle(tmp_path, source):
    features = library(bundle(["gfx1100", "gfx90a:xnack+", "gfx90a:xnack-"]))
    fixture = {"plain.so": binary("plain.so"), "features": features}.get(source)
    fat = wheel_of(tmp_path, fixture) if fixture else public.fetch(source)
    before, after = (
        files_of(fat),
        files_of(*paths(kpack.thin(fat, tmp_path / "thin", gpus="gfx90a"))),
    )
    changed = [name for name in before if name.endswith(".so") and before[name] != after[name]]
    assert changed
    for name in changed:
        for (_, old, _), (_, new, _) in zip(
            Binary(before[name]).wrappers(), Binary(after[name]).wrappers(), strict=True
        ):
            for device in ("gfx90a:sramecc+:xnack-", "gfx90a:sramecc+:xnack+"):
                assert comgr_lookup(new, device) == comgr_lookup(old, device) != b""
            assert comgr_lookup(new, "gfx1100") == b""


@pytest.mark.skipif(not public.AUDIT.exists(), reason="the audit drives AMD's loader")
@pytest.mark.parametrize("level", [None, 0])
def test_amds_loader_finds_each_kernel(tmp_path, out, amd_libraries, level):
    mixed = library(
        bundle(["gfx90a:xnack+", "gfx90a:xnack-", "gfx1100"]),
        bundle(["gfx90a", "gfx11-generic"], (3, 1)),
        bundle(["gfx90a:sramecc+", "gfx9-4-generic:xnack-", "gfx942:sramecc-"]),
    )
    fat = wheel_of(tmp_path, mixed)
    kpack.split(fat, out, by="target", compression_level=level, loader="rocm", default="none")
    (loader,) = amd_libraries.glob("librocm_kpack*")
    audit = [sys.executable, "-B", public.AUDIT, "split", fat, out]
    assert run(*audit, env=os.environ | {"KPACK_LOADER": str(loader)}).startswith("ok")


def test_amds_windows_loader_finds_each_kernel(tmp_path, out):
    public.extract(public.fetch(public.AMD_BUILT, "windows"), "rocm_kpack.dll", tmp_path)
    run("x86_64-w64-mingw32-gcc", ROOT / "checks/load_kernel.c", "-o", tmp_path / "load_kernel.exe")
    fat = wheel_of(tmp_path, "windows/lld.dll", "demo/lib/a.dll")
    for wheel in paths(kpack.split(fat, out, loader="rocm")):
        shutil.unpack_archive(wheel, tmp_path, "zip")
    for _, stored, index in Binary((tmp_path / "demo/lib/a.dll").read_bytes()).wrappers():
        (tmp_path / "marker").write_bytes(stored)
        for device in ("gfx90a:sramecc+:xnack-", "gfx1100", "gfx1201"):
            arguments = ("demo\\lib\\a.dll", index, f"amdgcn-amd-amdhsa--{device}")
            run("wine", "load_kernel.exe", *arguments, cwd=tmp_path, env=WINE)
            assert (tmp_path / "kernel").read_bytes() == kernels(
                files_of(fat), "demo/lib/a.dll", device
            )[index]


@pytest.mark.parametrize(("system", "name"), [("linux", "librocfft"), ("windows", "rocfft.dll")])
def test_a_binary_that_amds_tool_split_is_merged(tmp_path, out, system, name):
    """Its own packs are not public, so the test supplies one under the key that it asks for."""
    folder = public.extract(
        public.fetch(public.AMD_BUILT, system), ".libs/" if system == "linux" else ".dll", tmp_path
    )
    (path,) = folder.glob(f"{name}*")
    ((_, stored, index),) = Binary(path.read_bytes()).wrappers()
    unpacker = msgpack.Unpacker()
    unpacker.feed(stored)
    marker, kernel = next(unpacker), code("rocfft", size=200_000)
    toc = {
        "gfx_arch_family": "gfx1100",
        "gfx_arches": ["gfx1100"],
        "compression_scheme": "none",
        "blobs": [{"offset": 64, "size": len(kernel)}],
        "toc": {
            f"{marker['kernel_name']}#{index}": {
                "gfx1100": {"ordinal": 0, "original_size": len(kernel)}
            }
        },
    }
    pack = (
        (b"KPAK\1\0\0\0" + (64 + len(kernel)).to_bytes(8, "little")).ljust(64, b"\0")
        + kernel
        + msgpack.packb(toc)
    )
    pack_path = os.path.normpath(f"demo/lib/{marker['kpack_search_paths'][0]}").replace(
        "@GFXARCH@", "gfx1100"
    )
    extra = 'Provides-Extra: gfx1100\nRequires-Dist: amd-gfx1100 == 1.0; extra == "gfx1100"\n'
    extra += 'Provides-Extra: all\nRequires-Dist: amd-gfx1100 == 1.0; extra == "all"\n'
    member, given = f"demo/lib/{path.name}", tmp_path / "given"
    make_wheel(given, {member: path.read_bytes()}, headers=extra)
    make_wheel(given, {pack_path: pack}, name="amd_gfx1100", headers="Requires-Dist: demo == 1.0\n")
    # As published, the Linux library has a misaligned segment, and does not load.
    found = {finding.kind for finding in kpack.verify(given).findings}
    assert found == ({"binary", "broken-library"} if system == "linux" else set())

    merged = files_of(*paths(kpack.merge(given, out, allow="signature-dropped")))[member]
    assert [entries(stored) for _, stored, _ in Binary(merged).wrappers()] == [{"gfx1100": kernel}]
    assert kpack.verify(out).findings == ()
    assert lief.parse(merged)
    if system == "linux":
        path.write_bytes(merged)
        opening = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
        assert run(sys.executable, "-c", opening, path) == ""
