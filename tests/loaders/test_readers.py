"""Databases move into the release's own folder, and the loader shows each library the way."""

import posixpath
import shutil
import sys
from pathlib import Path

import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from kpack.gpus.registry_file import load_registry
from tests.bundles import files_of
from tests.loaders.reading import database_read_by, files_in, parse_places, places_seen, run_reader
from tests.loaders.recording import installed, topology, unpack
from tests.support import brought, paths, rewrite_wheel, runs_fixtures, warnings_of

ROCBLAS = "demo/lib/librocblas.so.4"
FOLDER = "demo/lib/rocblas/library"
TENSILE = ("TensileLibrary_lazy_gfx90a.dat", "TensileLibrary_lazy_gfx1100.dat", "X_fallback.dat")
READERS = ["bfd.so", "lld.so", "compressed.so"]
OWN_PATH = ("dladdr", "dladdr1", "dl_iterate_phdr")
# For each library: its file, what it seeks by its own path, and the files, from its folder.
LIBRARIES = {
    "rocblas": ("librocblas-1a2b3c.so.4.4", [f"rocblas/library/{name}" for name in TENSILE]),
    "hipblaslt": (
        "libhipblaslt.so",
        [
            "hipblaslt/library/gfx90a/TensileLibrary_lazy_gfx90a.dat",
            "hipblaslt/library/extop_gfx1100.co",
            "hipblaslt/library/hipblasltExtOpLibrary.dat",
            "hipblaslt/library/hipblasltTransform.hsaco",
        ],
    ),
    "hipsparselt": ("libhipsparselt.so.0", [f"hipsparselt/library/{name}" for name in TENSILE]),
    "aotriton": (
        "libaotriton_v2.so.0.11.0",
        ["aotriton.images/amd-gfx90a/f/＊.aks2", "aotriton.images/amd-gfx110x/f/＊.aks2"],
    ),
    "rocfft": (
        "librocfft.so.0",
        ["rocfft/rocfft_kernel_cache_gfx90a.db", "rocfft_kernel_cache.db"],
    ),
}
MIOPEN = {
    "demo/share/miopen/db/gfx90a6e.db.txt": b"tuning",
    "demo/share/miopen/db/gfx908.tn.model": b"for every GPU",
    "demo/lib/libMIOpenCKGroupedConv_gfx90a.so": b"a library",
}


def rocblas_wheel(folder, reader="bfd.so", more=(), text=b"", path=ROCBLAS, **options):
    files = {f"{FOLDER}/{name}": name.encode() + text for name in TENSILE}
    files |= {"demo/__init__.py": b"", path: binary(f"readers/{reader}"), **dict(more)}
    return make_wheel(folder, files, **options)


def database_of(wheel, *gpus):
    """The fat wheel's database: all of it, or what `gpus` need."""
    files = {posixpath.basename(n): data for n, data in files_of(wheel).items() if FOLDER in n}
    is_needed = lambda name: not gpus or "gfx" not in name or any(gpu in name for gpu in gpus)  # noqa: E731
    return {name: data for name, data in files.items() if is_needed(name)}


def kinds_of(result):
    return [notice.kind for wheel in result.wheels for notice in wheel.notices]


@runs_fixtures
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_each_library_finds_its_files_by_its_own_path(tmp_path, library, reader):
    file_name, database = LIBRARIES[library]
    files = {f"demo/lib/{name}": name.encode() for name in database}
    fat = make_wheel(tmp_path, {f"demo/lib/{file_name}": binary(f"readers/{reader}"), **files})
    site = installed(fat, tmp_path, verify=True)
    seen = places_seen(site / "demo/lib" / file_name)
    (own_path,) = {Path(seen.answers[function]) for function in OWN_PATH}
    assert own_path.name == file_name and own_path.is_relative_to(site / "demo.kpack")
    assert files_in(own_path.parent) == {name: name.encode() for name in database}
    assert not any((site / name).exists() for name in files)
    assert "libc.so" in seen.answers["libc"] and seen.messages == []


@runs_fixtures
def test_miopen_is_given_its_variables_and_keeps_its_own_path(tmp_path):
    library = "demo/lib/libMIOpen.so"
    site = installed(make_wheel(tmp_path, {library: binary("readers/bfd.so"), **MIOPEN}), tmp_path)
    seen = places_seen(site / library).answers
    assert seen["dladdr"] == str(site / library)
    assert files_in(seen["MIOPEN_SYSTEM_DB_PATH"]).keys() == {"gfx90a6e.db.txt", "gfx908.tn.model"}
    assert files_in(seen["MIOPEN_CK_LIB_PATH"]).keys() == {"libMIOpenCKGroupedConv_gfx90a.so"}
    own = places_seen(site / library, MIOPEN_SYSTEM_DB_PATH=tmp_path).answers
    assert own["MIOPEN_SYSTEM_DB_PATH"] == str(tmp_path)


@runs_fixtures
def test_rocfft_still_finds_its_helper(tmp_path):
    library, helper = "demo/lib/librocfft.so", "demo/lib/rocfft/1.0.32/rocfft_rtc_helper"
    files = {library: binary("readers/bfd.so"), helper: b"", "demo/lib/own.db": b""}
    files["demo/lib/rocfft_kernel_cache_gfx90a.db"] = b""
    site = installed(make_wheel(tmp_path, files), tmp_path)
    seen = places_seen(site / library, ROCFFT_RTC_SYS_CACHE_PATH=site / "demo/lib/own.db").answers
    assert seen["ROCFFT_RTC_PROCESS_HELPER"] == str(site / helper)
    assert seen["ROCFFT_RTC_SYS_CACHE_PATH"] == str(site / "demo/lib/own.db")


def test_the_loader_looks_at_each_variable_of_the_rules():
    rules = [layout.reader for layout in load_registry().layouts.values() if layout.reader]
    names = [name for rule in rules for name in rule.variables]
    assert names and all("PATH" in name or "HELPER" in name for name in names)


@runs_fixtures
def test_a_variable_wins_unless_it_names_the_old_place(tmp_path, monkeypatch):
    fat = rocblas_wheel(tmp_path)
    site = installed(fat, tmp_path)
    (tmp_path / "link").symlink_to(site / "demo")
    monkeypatch.chdir(site)

    def given(value):
        variables = {"ROCBLAS_TENSILE_LIBPATH": value, "UNRELATED_PATH": value}
        seen = places_seen(site / ROCBLAS, **variables).answers
        assert seen["UNRELATED_PATH"] == str(value)
        return seen["ROCBLAS_TENSILE_LIBPATH"]

    assert (site / FOLDER).is_dir(), "a package may look before it sets the variable"
    spellings = [site / FOLDER, f"{site}/demo/lib/../lib/rocblas/library/", FOLDER]
    for value in (*spellings, tmp_path / "link/lib/rocblas/library"):
        assert files_in(given(value)) == database_of(fat)
    assert Path(given(site / FOLDER / TENSILE[0])).read_bytes() == TENSILE[0].encode()
    for value in (tmp_path, f"{site}/{FOLDER}2", "/missing/folder", "missing", ""):
        assert given(value) == str(value)
    assert "ROCBLAS_TENSILE_LIBPATH" not in places_seen(site / ROCBLAS).answers


@runs_fixtures
@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_only_that_library_is_affected(tmp_path, mode):
    """Two releases, and a fat copy, are open in one process. A child opens the fat copy too."""
    sites = []
    for name in ("one", "two"):
        fat = rocblas_wheel(tmp_path / name, text=name.encode(), more=MIOPEN, name=name)
        rewrite_wheel(fat, lambda files: files.update({"demo/lib/libMIOpen.so": files[ROCBLAS]}))
        sites.append(installed(fat, tmp_path / name))
    whole = unpack([fat], tmp_path / "fat")
    program = f"""
import ctypes, os, subprocess, sys
libraries = [ctypes.CDLL(path, os.{mode}) for path in sys.argv[1:]]
for library in libraries:
    library.answer()
    print("next", flush=True)
getenv = ctypes.CDLL(None).getenv
assert not getenv(b"MIOPEN_SYSTEM_DB_PATH")
subprocess.run([sys.executable, "-Sc", "import ctypes; ctypes.CDLL(%r).answer()" % sys.argv[-1]])
"""
    opened = [site / ROCBLAS for site in sites] + [sites[0] / "demo/lib/libMIOpen.so"]
    done = run_reader(sys.executable, "-Sc", program, *opened, whole / ROCBLAS)
    one, two, miopen, copy, child = (parse_places(t).answers for t in done.stdout.split("next\n"))
    for seen, text in ((one, b"one"), (two, b"two")):
        for function in OWN_PATH:
            files = files_in(Path(seen[function]).with_name("rocblas") / "library")
            assert files == {name: name.encode() + text for name in TENSILE}
    assert "MIOPEN_SYSTEM_DB_PATH" in miopen
    for seen in (copy, child):
        assert {seen[function] for function in OWN_PATH} == {str(whole / ROCBLAS)}
        assert "MIOPEN_SYSTEM_DB_PATH" not in seen


@runs_fixtures
def test_a_missing_database_gets_the_loaders_message_and_no_old_file_is_read(tmp_path):
    site = installed(rocblas_wheel(tmp_path / "old", text=b"old"), tmp_path / "old")
    (site / FOLDER / TENSILE[1]).write_bytes(b"left by a device wheel of format 4")
    fat = rocblas_wheel(tmp_path, version="2.0")
    unpack(paths(kpack.split(fat, tmp_path / "new"), "host"), site)
    machine = topology(tmp_path, "gfx1100")
    assert database_read_by(site / ROCBLAS) == database_of(fat, "none")
    seen = places_seen(site / ROCBLAS, ROCBLAS_TENSILE_LIBPATH=site / FOLDER, **machine)
    assert files_in(seen.answers["ROCBLAS_TENSILE_LIBPATH"]) == database_of(fat, "none")
    advice = 'Run: pip install "demo[device-gfx1100]==2.0"'
    assert seen.messages == [f"kpack: demo has no GPU code installed for gfx1100. {advice}"]


@runs_fixtures
@pytest.mark.parametrize("cache", ["HOME", "TMPDIR"])
def test_a_database_may_be_spread_over_sys_path(tmp_path, cache):
    """ctypes calls the library without Python's lock, as PyTorch does."""
    fat = rocblas_wheel(tmp_path)
    result = kpack.split(fat, tmp_path / "out", by="target")
    site = unpack(brought(result, "device-gfx90a"), tmp_path / "site")
    layer = unpack(brought(result, "device-gfx1100")[1:], tmp_path / "layer")
    (tmp_path / "cache").mkdir()
    program = "import ctypes, sys; sys.path += sys.argv[2:]; ctypes.CDLL(sys.argv[1]).answer()"

    def read(*layers):
        variables = {cache: tmp_path / "cache", **topology(tmp_path, "gfx90a", "gfx1100")}
        done = run_reader(sys.executable, "-Sc", program, site / ROCBLAS, *layers, **variables)
        seen = parse_places(done.stdout, done.stderr)
        folder = Path(seen.answers["dladdr"]).parent / "../lib/rocblas/library"
        return files_in(folder), len(seen.messages)

    assert read() == (database_of(fat, "gfx90a"), 1)
    assert read(layer) == read(layer) == (database_of(fat), 0)
    assert len(list(tmp_path.glob("cache/**/links-*"))) == 1
    shutil.rmtree(layer)
    assert read(layer) == (database_of(fat, "gfx90a"), 1)


@runs_fixtures
def test_an_install_of_symlinks_needs_no_cache(tmp_path):
    """As `uv --link-mode symlink` makes it: each file leads into its own wheel's folder."""
    fat, site = rocblas_wheel(tmp_path), tmp_path / "site"
    for wheel in paths(kpack.split(fat, tmp_path / "out")):
        archive = unpack([wheel], tmp_path / "cache" / wheel.name)
        shutil.copytree(
            archive, site, dirs_exist_ok=True, copy_function=lambda a, b: Path(b).symlink_to(a)
        )
    assert database_read_by(site / ROCBLAS) == database_of(fat)
    real = (site / ROCBLAS).resolve().with_name("rocblas") / "library"
    seen = places_seen(site / ROCBLAS, ROCBLAS_TENSILE_LIBPATH=real).answers
    assert Path(seen["ROCBLAS_TENSILE_LIBPATH"]).is_relative_to(site)


@runs_fixtures
@pytest.mark.parametrize("options", [{"overlay_root": "demo/lib"}, {"gpus": "gfx90a"}])
def test_with_other_options(tmp_path, options):
    fat = rocblas_wheel(tmp_path, "compressed.so")
    site = installed(fat, tmp_path, verify=True, **options)
    assert (site / "demo.kpack").exists() == ("gpus" in options)
    gpus = [options["gpus"]] if "gpus" in options else []
    assert database_read_by(site / ROCBLAS) == database_of(fat, *gpus)


def test_no_two_releases_own_one_device_path(tmp_path):
    variants = [{}, {"version": "1.1"}, {"build": "1"}, {"text": b"rebuilt"}]
    runs = [(variant, {}) for variant in variants] + [({}, {"by": "target"})]
    owned = list(files_of(rocblas_wheel(tmp_path)))
    for number, (variant, options) in enumerate(runs):
        fat = rocblas_wheel(tmp_path / str(number), **variant)
        devices = paths(kpack.split(fat, fat.parent / "out", **options), "device")
        own = [name for name in files_of(*devices) if ".dist-info/" not in name]
        assert len(own) == 2 and all(name.startswith("demo.kpack/") for name in own)
        owned += own
    assert len(owned) == len(set(owned))


@pytest.mark.parametrize("reader", [*READERS, "aarch64.so", "bfd.dll", "lld.dll", "kernels.dll"])
def test_merge_gives_back_the_fat_wheels_paths_and_no_trace_of_the_loader(tmp_path, reader):
    path = "demo/lib/rocblas.dll" if reader.endswith(".dll") else ROCBLAS
    fat = rocblas_wheel(tmp_path, reader, path=path)
    result = kpack.split(fat, tmp_path / "out", verify=True)
    assert b"kpack3_getenv" in files_of(*paths(result, "host"))[path]
    (merged,) = paths(kpack.merge(tmp_path / "out", tmp_path / "merged"))
    assert kpack.verify(merged, against=fat, allow="missing-database").findings == ()
    before, after = files_of(fat), files_of(merged)
    assert after.keys() == before.keys() and b"kpack" not in after[path].replace(b"kpack_ref", b"")
    assert reader in ("compressed.so", "kernels.dll") or after[path] == before[path]


def without_import(name):
    return binary("readers/bfd.so").replace(name + b"\0", name[:-1] + b"_\0")


STAYING = {
    "is not in this wheel": ({"path": "demo/lib/libother.so"}, {}),
    "does not import getenv": ({"more": {ROCBLAS: without_import(b"getenv")}}, {}),
    "does not import dladdr": ({"more": {"demo/librocblas.so": binary("plain.so")}}, {}),
    "not built for its platform": ({"more": {ROCBLAS: binary("elf32.so")}}, {}),
    "would not work in another place": ({"more": {f"{FOLDER}/__init__.py": b""}}, {}),
    "--exclude matches": ({}, {"exclude": "X_fallback.dat"}),
}


@pytest.mark.parametrize("reason", STAYING)
def test_a_database_stays_in_the_host_if_a_reader_cannot_be_redirected(tmp_path, reason):
    wheel, options = STAYING[reason]
    more = {"demo/libdemo.so": binary("plain.so"), **wheel.get("more", {})}
    fat = rocblas_wheel(tmp_path, **{**wheel, "more": more})
    result = kpack.split(fat, tmp_path / "out", verify=True, **options)
    assert database_of(*paths(result, "host")) == database_of(fat)
    assert not any(FOLDER in name for name in files_of(*paths(result, "device")))
    assert "rocblas's database stays in the host, so each user downloads all" in warnings_of(result)
    assert reason in warnings_of(result)


def test_a_library_in_a_database_must_not_need_its_neighbours(tmp_path):
    files = {"demo/lib/libMIOpen.so": binary("readers/bfd.so"), "demo/lib/libstub.so": b""}
    files["demo/lib/libMIOpenCKGroupedConv_gfx90a.so"] = binary("plain.so")
    result = kpack.split(make_wheel(tmp_path, files), dry_run=True)
    assert "it does not load libstub.so" in warnings_of(result)


def test_only_a_flag_moves_files_at_their_old_paths(tmp_path):
    code = "aiter_meta/hsa/gfx90a/a.co"
    fat = make_wheel(tmp_path, {code: b"", code.replace("90a", "942"): b""})
    assert kinds_of(kpack.split(fat, dry_run=True)) == ["unchanged", "database-kept"]
    result = kpack.split(fat, tmp_path / "one", gpus="gfx90a", verify=True)
    assert [name for name in files_of(*paths(result)) if name.endswith(".co")] == [code]
    result = kpack.split(fat, tmp_path / "out", databases="aiter", verify=True)
    assert code in files_of(*paths(result, "device")) and kinds_of(result) == ["fixed-paths"]


@pytest.mark.parametrize(("length", "is_long"), [(140, False), (141, True)])
def test_the_report_says_how_much_a_long_path_grew_on_windows(tmp_path, length, is_long):
    image = f"demo/aotriton.images/amd-gfx1100/xyz{'a' * length}"
    files = {"demo/aotriton_v2.dll": binary("readers/lld.dll"), image: b""}
    result = kpack.split(make_wheel(tmp_path, files, tag="py3-none-win_amd64"), dry_run=True)
    assert ("grew by 24 characters, to 201" in warnings_of(result)) == is_long
    assert kinds_of(result).count("long-paths") == is_long


def moved_back(files):
    (name,) = (name for name in files if name.endswith("X_fallback.dat"))
    files[f"{FOLDER}/X_fallback.dat"] = files.pop(name)


def flipped(text):
    def change(files):
        assert text in files[ROCBLAS]
        files[ROCBLAS] = files[ROCBLAS].replace(text, text[:-1] + bytes([text[-1] ^ 1]))

    return change


@pytest.mark.parametrize("reader", ["bfd.so", "compressed.so"])
@pytest.mark.parametrize(
    "damage",
    [
        moved_back,
        flipped(b"kpack3_dladdr1"),
        flipped(b"demo/lib/kpack-demo"),
        flipped(b"SHOW_PLACES"),
        lambda files: files.update({ROCBLAS: binary("readers/bfd.so")}),
        lambda files: files.pop(f"{FOLDER}/kpack-demo.txt"),
    ],
)
def test_verify_finds_a_wrong_way_to_the_database(tmp_path, monkeypatch, reader, damage):
    fat = rocblas_wheel(tmp_path, reader)
    (host,) = paths(kpack.split(fat, tmp_path / "out"), "host")
    check = lambda: kpack.verify(host.parent, against=fat, allow="missing-database")  # noqa: E731
    assert check().findings == ()
    rewrite_wheel(host, damage)
    # Beyond the hashes in the manifest, which a fault of `split` would have right.
    assert {finding.kind for finding in check().findings} - {"altered"}
