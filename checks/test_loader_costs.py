"""`make loader-checks`: opening a split library costs a program no more than a fat one did."""

import os
import shutil
import subprocess
from typing import NamedTuple

import pytest

from checks.test_conformance import WINE
from fixtures.wheels import BIN, binary
from kpack.formats.marker import ENTRY_POINT
from loader import build
from tests.bundles import bundle, code
from tests.loaders.recording import (
    RECORDER,
    early_runtime,
    fat_bundles,
    installed,
    parse,
    topology,
    unpack,
    wsl,
)
from tests.loaders.test_joining import Install
from tests.support import LIBRARY, ROOT, run, wheel_of

OPENER = ROOT / "checks/opener.c"
LARGE_GPUS = ["gfx90a", "gfx942", "gfx1100", "gfx1201"]
CODE_BYTES = 32 << 20
# One wrapper, whose bundle is the file `bundle`.
LARGE_LIBRARY = r"""
#ifdef _WIN32
#define CODE ".hip_fat,\"dr\""
#else
#define CODE ".hip_fatbin,\"a\""
#endif
__asm__(".section " CODE "\n.balign 4096\ncode: .incbin \"bundle\"\n.text");
extern const char code[] __attribute__((visibility("hidden")));
__attribute__((section(".hipFatBinSegment")))
static struct { int magic, version; const void *pointer, *unused; } wrapper = {0x48495046, 1, code};
void *__hipRegisterFatBinary(const void *);
__attribute__((constructor)) static void announce(void) { __hipRegisterFatBinary(&wrapper); }
"""


class Opening(NamedTuple):
    output: str
    errors: str
    cpu_seconds: float
    loader_seconds: float
    private_megabytes: float


def opening(*command, env, cwd=None):
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, (done.returncode, done.stdout[-200:], done.stderr)
    *seconds, kilobytes = map(float, done.stdout.rpartition("cost ")[2].split())
    return Opening(done.stdout, done.stderr, *seconds, kilobytes * 1024 / 1e6)


@pytest.fixture(scope="module")
def opener(tmp_path_factory):
    program = tmp_path_factory.mktemp("opener") / "opener"
    timing = program.with_name("timing")
    run("clang-22", *build.FLAGS, OPENER, "-pthread", "-o", program)
    run("clang-22", *build.FLAGS, OPENER, "-pthread", "-DTIMING", "-rdynamic", "-o", timing)

    def start(mode, *libraries, **setting):
        usual = {"LD_LIBRARY_PATH": str(BIN), "LD_PRELOAD": str(RECORDER)}
        return opening(
            timing if "TIMED_LOADER" in setting else program, mode, *libraries, env=usual | setting
        )

    return start


@pytest.mark.parametrize("gpus", [["gfx1100"], ["gfx90a", "gfx1100"], ["gfx1101"]], ids=str)
def test_a_thread_with_32_kib_of_stack(tmp_path, opener, gpus):
    wheel = wheel_of(tmp_path)
    sites = unpack([wheel], tmp_path / "fat"), installed(wheel, tmp_path, "gfx1100")
    setting = topology(tmp_path, *gpus) | {"KPACK_DEBUG": "1", "PYTHONPATH": "a:b"}
    fat, split = (opener("small-stack", site / LIBRARY, **setting) for site in sites)
    assert parse(fat.output).bundles == fat_bundles(binary("plain.so"))
    found = [one["gfx1100"] for one in parse(split.output).bundles]
    assert found == [one["gfx1100"] for one in parse(fat.output).bundles]
    assert ("has no GPU code" in split.errors) == (gpus != ["gfx1100"])


def test_that_thread_can_decode_into_the_cache(tmp_path, opener):
    install = Install(tmp_path, level=3)
    seen = parse(
        opener("small-stack", install.path, **install.setting | early_runtime(tmp_path)).output
    )
    assert seen.bundles == [install.code] * 6
    assert seen.mappings == set(map(str, install.cache.iterdir()))


def test_a_warning_into_a_broken_pipe(tmp_path, opener):
    wheel, machine = wheel_of(tmp_path), topology(tmp_path, "gfx1100")
    fat, split = unpack([wheel], tmp_path / "fat"), installed(wheel, tmp_path, "gfx90a")
    assert "has no GPU code" in opener("plain", split / LIBRARY, **machine).errors
    for site in (fat, split):
        assert len(parse(opener("broken-pipe", site / LIBRARY, **machine).output).bundles) == 2


def test_three_thousand_libraries(tmp_path, opener):
    """The dynamic linker's own work grows faster than their number, with fat libraries too."""
    wheel = wheel_of(tmp_path)
    # Plain, as the fat code is: for a runtime that gives no version, the loader would decompress.
    split = installed(wheel, tmp_path, compression_level=0)
    fat = unpack([wheel], tmp_path / "fat")
    (loader,) = split.rglob(f"*{ENTRY_POINT}*")
    # The libraries link a runtime that reads next to nothing. The recorder only shows the GPU.
    (tmp_path / "machine.so").write_bytes(RECORDER.read_bytes().replace(b"__hip", b"__not"))
    setting = topology(tmp_path, "gfx1100") | {"LD_PRELOAD": str(tmp_path / "machine.so")}
    setting["TIMED_LOADER"] = str(loader)
    copies = {
        site: [shutil.copy(site / LIBRARY, f"{site / LIBRARY}.{n}") for n in range(3000)]
        for site in (fat, split)
    }
    runs = {(site, count): [] for site in copies for count in (300, 3000)}
    for site, count in [*runs] * 7:
        runs[site, count].append(opener("plain", *copies[site][:count], **setting))
        assert runs[site, count][-1].output.count(b"__CLANG".hex()) == 2 * count
    whole = {key: min(one.cpu_seconds for one in runs[key]) for key in runs}
    few, many = (min(one.loader_seconds for one in runs[split, count]) for count in (300, 3000))
    print(f"3,000 to 300: the loader {many / few:.1f},", end=" ")
    for form, site in (("fat", fat), ("split", split)):
        print(f"{form} {whole[site, 3000] / whole[site, 300]:.1f},", end=" ")
    print(f"split to fat {whole[split, 3000] / whole[fat, 3000]:.2f}")
    assert many < 15 * few  # ten, and a margin for the processor's caches
    assert whole[split, 3000] < 2 * whole[fat, 3000]


def large_sites(folder, compiler, member):
    """The fat and the plain install of a library with 128 MiB of code for three families."""
    stored = bundle({gpu: code(gpu, size=CODE_BYTES) for gpu in LARGE_GPUS})
    (folder / "bundle").write_bytes(stored)
    (folder / "large.c").write_text(LARGE_LIBRARY)
    run(*compiler, "large.c", "-shared", "-fuse-ld=lld", "-lstub", "-o", "large.out", cwd=folder)
    wheel = wheel_of(folder, (folder / "large.out").read_bytes(), member)
    return unpack([wheel], folder / "fat"), installed(wheel, folder, compression_level=0)


def assert_joining_takes_no_private_memory(start, sites, cache):
    """`start` opens a site's library, with the user's cache in the folder that it is given."""
    fat, first, second = (start(site, cache) for site in (*sites, sites[1]))
    copied = start(sites[1], "")
    print([f"{one.private_megabytes:.1f} MB" for one in (fat, first, second, copied)])
    assert all(b"__CLANG".hex() in one.output for one in (fat, first, second, copied))
    assert max(first.private_megabytes, second.private_megabytes) < fat.private_megabytes + 2
    # Without a cache the code is copied, which shows that the measure sees a copy.
    code_bytes = len(LARGE_GPUS) * CODE_BYTES
    assert copied.private_megabytes > code_bytes / 1e6
    (joined,) = cache.glob("kpack-joined/*")
    assert joined.read_bytes()[-code_bytes:] == (cache.parent / "bundle").read_bytes()[-code_bytes:]


def test_private_memory_under_wsl(tmp_path, opener):
    sites = large_sites(tmp_path, ["clang-22", "-fPIC", f"-L{BIN}"], LIBRARY)
    setting = wsl(tmp_path) | {"LD_PRELOAD": f"{BIN}/libstub.so:{RECORDER}"}

    def start(site, cache):
        return opener("plain", site / LIBRARY, XDG_CACHE_HOME=str(cache), **setting)

    assert_joining_takes_no_private_memory(start, sites, tmp_path / "cache")


def test_private_memory_on_windows(tmp_path):
    compiler = ["clang-22", "--target=x86_64-w64-mingw32", f"-L{BIN}/windows"]
    # Windows maps any section of a DLL, but wine copies one that does not start on a page.
    sites = large_sites(tmp_path, [*compiler, "-Wl,--file-alignment=4096"], "demo/large.dll")
    run(*compiler, OPENER, "-lpsapi", "-o", tmp_path / "opener.exe")
    shutil.copy(BIN / "windows/stub.dll", tmp_path)
    cache = tmp_path / "cache"
    cache.mkdir()

    def start(site, cache):
        # Wine sets this variable itself, so the command line has to.
        script = f"set LOCALAPPDATA={f'Z:{cache}' if cache else ''}\nZ:{tmp_path}/opener.exe"
        (site / "demo/open.bat").write_text(f"{script} plain large.dll\n".replace("/", "\\"))
        return opening("wine", "cmd", "/c", "open.bat", env=WINE, cwd=site / "demo")

    assert_joining_takes_no_private_memory(start, sites, cache)

    # A file that is out of date is replaced, and one that has long been unused goes then.
    (joined,) = cache.glob("kpack-joined/*")
    size, unused = joined.stat().st_size, joined.with_name("unused-0.bundles")
    for file in (joined, unused):
        file.write_text("short")
        os.utime(file, (10**9, 10**9))
    start(sites[1], cache)
    assert [(one, one.stat().st_size) for one in joined.parent.iterdir()] == [(joined, size)]
