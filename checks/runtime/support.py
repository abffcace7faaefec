"""Install wheels, launch their kernels on pretend GPUs, and compare what the runtime loaded.

`assert_forms_agree` is the whole check for one wheel. For any other pair of folders:

    fat = observe(install([fat_wheel], tmp_path / "fat"), libraries, modes("gfx90a"))
    assert_same(fat, observe(other_folder, libraries, modes("gfx90a")))
"""

import email
import io
import itertools
import os
import shutil
import sys
import threading
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import xxhash
from elftools.elf.elffile import ELFFile
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from checks.pretend_gpu import launch, launch_each
from checks.pretend_gpu.tools import VERSIONS
from tests.bundles import Binary, entries
from tests.support import KPACK, ROOT, run

FULL = os.environ.get("KPACK_RUNTIME_FULL") == "1"
INSTALLERS = ("pip", "uv")
# The features that a GPU can have on or off.
FEATURES = {
    **dict.fromkeys(["gfx801", "gfx900", "gfx1010", "gfx1011", "gfx1012"], ("xnack",)),
    **dict.fromkeys(["gfx906", "gfx908", "gfx90a", "gfx942", "gfx950"], ("sramecc", "xnack")),
}

# What `assert_forms_agree` has compared, for the summary at the end of a run.
totals = Counter()
_totals_lock = threading.Lock()
_seen = {}


def modes(*gpus):
    """Each GPU in each of its feature modes, named as the runtime names them."""
    found = []
    for gpu in gpus:
        choices = [(f"{feature}+", f"{feature}-") for feature in FEATURES.get(gpu, ())]
        found += [":".join([gpu, *mode]) for mode in itertools.product(*choices)]
    return found


def processor(mode):
    return mode.partition(":")[0]


def rebuilt(library):
    """Another build of a library with plain bundles: one byte of each code object's code differs.

    Names and sizes stay, so the runtime would load either build's code for the other.
    """
    for _, bundle, _ in Binary(library).wrappers():
        for code in entries(bundle).values():
            changed = bytearray(code)
            changed[ELFFile(io.BytesIO(code)).get_section_by_name(".text")["sh_offset"]] ^= 1
            library = library.replace(code, changed)
    return library


# Installing


def write(command, source, out, *options):
    """Run `kpack split`, `thin` or `merge`, and return the wheels that it wrote."""
    run(*KPACK, command, source, "-o", out, *options, cwd=ROOT)
    return sorted(out.glob("*.whl"))


def wheels_for(name, wheels, gpus):
    """The host `name` among split wheels, and those that its extras for `gpus` require."""
    by_name = {parse_wheel_filename(wheel.name)[0]: wheel for wheel in wheels}
    host = by_name[canonicalize_name(name)]
    with zipfile.ZipFile(host) as archive:
        (member,) = (
            path
            for path in archive.namelist()
            if path.count("/") == 1 and path.endswith(".dist-info/METADATA")
        )
        metadata = email.message_from_bytes(archive.read(member))
    chosen = {host}
    for gpu in gpus:
        assert f"device-{gpu}" in metadata.get_all("Provides-Extra")
        for required in map(Requirement, metadata.get_all("Requires-Dist", [])):
            wheel = by_name.get(canonicalize_name(required.name))
            if wheel and required.marker and required.marker.evaluate({"extra": f"device-{gpu}"}):
                chosen.add(wheel)
    return sorted(chosen)


def install(wheels, folder, installer="uv", python="3.12"):
    """Have pip or uv install wheels for any Python into `folder`, without their dependencies.

    The installer `links` is uv, which makes each file a symbolic link into its cache.
    """
    # The switch holds no files, and only one of its versions could be installed.
    wheels = [wheel for wheel in wheels if not wheel.name.endswith("-none-any.whl")]
    options = ["--no-index", "--no-deps", "--target", folder, "--python-version", python]
    if installer == "pip":
        command = ["pip", "--isolated", "install", "--no-compile", "--no-cache-dir"]
        for wheel in wheels:
            options += [f"--platform={tag.platform}" for tag in parse_wheel_filename(wheel.name)[3]]
    else:
        linking = ["--link-mode", "symlink", "--cache-dir", f"{folder}-cache"]
        command = ["uv", "--no-config", "--offline", "pip", "install"]
        options += linking if installer == "links" else ["--no-cache"]
        options += ["--python", sys.executable, "--python-platform", "x86_64-manylinux_2_39"]
    run(sys.executable, "-m", *command, *options, *wheels)
    return folder


def fat_libraries(folder):
    """The ELF files in `folder` that have a section of device code, found without kpack."""
    found = []
    for path in _files(folder):
        with path.open("rb") as file:
            if file.read(4) == b"\x7fELF" and ELFFile(file).has_section(".hip_fatbin"):
                found.append(path.relative_to(folder).as_posix())
    return found


def _files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


# Launching


def observe(folder, libraries, gpus, runtime="7.14"):
    """Launch each library's kernels on each of the machines `gpus`: {(library, gpu): result}.

    A folder with the same bytes as an earlier one gets the earlier results.
    """
    fingerprint, gpus, found = _fingerprint(folder), tuple(gpus), {}
    for library in libraries:
        key = fingerprint, library, gpus, runtime
        if key not in _seen:
            _seen[key] = launch_each(folder / library, gpus, runtime=runtime)
            _count("launches made", sum(_launches(result) for result in _seen[key]))
        for gpu, result in zip(gpus, _seen[key], strict=True):
            found[library, gpu] = result
    return found


def loaded(library, gpu, **options):
    """The digest of the code that one GPU gets from a library. Every launch must succeed."""
    result = launch(library, gpu, **options)
    assert result.ok, result
    (only,) = result.gpus
    assert only.digest
    return only.digest


def _fingerprint(folder):
    """Stands for every installed file's path and bytes, but for what installers write."""
    fingerprint = xxhash.xxh3_128()
    for path in _files(folder):
        name = path.relative_to(folder)
        if name.parts[0] in ("bin", ".lock") or name.parts[0].endswith(".dist-info"):
            continue
        # The runtime searches for packs from the place that a link leads to.
        link = path.resolve() if path.is_symlink() else None
        fingerprint.update(repr((name, link, path.stat().st_size)).encode())
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                fingerprint.update(block)
    return fingerprint.hexdigest()


def _launches(result):
    return sum(gpu.launched for gpu in result.gpus)


def _count(what, count):
    with _totals_lock:
        totals[what] += count


# Comparing


def differences(expected, found):
    """{(library, gpu): {fact: (expected, found)}} for what differs between two `observe` results.

    Only the libraries and GPUs in `found` are compared.
    """
    assert found, "nothing was launched, so nothing can be compared"
    different = {}
    for key, result in found.items():
        before, after = _facts(expected[key]), _facts(result)
        for fact in before:
            if before[fact] != after[fact]:
                different.setdefault(key, {})[fact] = before[fact], after[fact]
    return different


def _facts(result):
    # Error names are left out: a GPU without code gets another one from a pack than from a bundle.
    facts = {"kernels": result.kernels, "crash": result.crash, "error": result.error}
    for fact in ("gpu", "launched", "failed", "code_objects", "digest", "variables"):
        facts[fact] = [getattr(gpu, fact) for gpu in result.gpus]
    return facts


def assert_same(expected, found, what="the second form"):
    """Two `observe` results agree, and not merely because nothing loads from either."""
    different = differences(expected, found)
    assert not different, f"{what} differs, as (expected, found): {different}"
    assert any(map(_has_code, found.values())), f"{what} loaded no code object"


def _has_code(result):
    return any(gpu.digest for gpu in result.gpus)


def assert_fat_form_loads(fat):
    """The reference is sound: no crash, and each library and each GPU loaded some code."""
    for (library, gpu), result in fat.items():
        assert (result.crash, result.error) == (None, None), (library, gpu)
        # The pretend GPU really is in the mode that was asked for.
        assert set(gpu.split(":")) <= set(result.gpus[0].gpu.split(":"))
    with_code = [key for key, result in fat.items() if _has_code(result)]
    assert {library for library, _ in with_code} == {library for library, _ in fat}
    assert {gpu for _, gpu in with_code} == {gpu for _, gpu in fat}


def assert_runs_on_every_runtime(wheel, folder, gpus, *, python="3.12", split_options=()):
    """On a machine with all of `gpus`, each runtime that loads a fat library loads it split.

    Returns the runtimes that loaded any.
    """
    name, machine = parse_wheel_filename(wheel.name)[0], [",".join(gpus)]
    written = write("split", wheel, folder / "split", *split_options)
    wheels = wheels_for(name, written, map(processor, gpus))
    fat_site = install([wheel], folder / "fat", "uv", python)
    sites = [install(wheels, folder / one, one, python) for one in (*INSTALLERS, "links")]
    libraries = fat_libraries(fat_site)
    assert all((sites[-1] / library).is_symlink() for library in libraries)

    newest = observe(fat_site, libraries, machine)

    def loads(key, result):
        """An older runtime may read only some of a library's bundles."""
        is_whole = _facts(result)["failed"] == _facts(newest[key])["failed"]
        return is_whole and _has_code(result) and not result.crash

    def compare(runtime):
        fat = observe(fat_site, libraries, machine, runtime)
        loadable = [key[0] for key, result in fat.items() if loads(key, result)]
        if runtime == "6.3.3":
            # It goes on past a GPU without code only in compressed bundles: see docs/loader.md.
            loadable = [name for name in loadable if not fat[name, machine[0]].gpus[0].failed]
        for site in sites if loadable else ():
            found = observe(site, loadable, machine, runtime)
            assert_same(fat, found, f"on {runtime}, the split form, installed by {site.name},")
        _count(f"libraries on HIP {runtime}", len(loadable))
        return bool(loadable)

    with ThreadPoolExecutor(min(os.cpu_count(), 4)) as pool:
        return list(itertools.compress(VERSIONS, pool.map(compare, VERSIONS)))


def assert_forms_agree(
    wheel,
    folder,
    groups,
    *,
    python="3.12",
    split_options=(),
    merge_options=(),
    pip_forms=("fat", "split", "thinned", "merged"),
):
    """The runtime loads the same code from the fat, split, thinned and merged forms of a wheel.

    Returns what `observe` saw of the fat form.

    Args:
        wheel: the fat wheel. Every library in it that has device code is launched.
        folder: for the outputs and installations.
        groups: lists of GPUs in their modes. Each list has a thinned wheel of its own, and an
            installation of the split wheel with only the device wheels that its extras bring.
        python: the Python version that the wheel is for.
        split_options: more arguments for `kpack split`.
        merge_options: more arguments for `kpack merge`.
        pip_forms: the forms that pip installs. uv installs all of them.
    """
    name = parse_wheel_filename(wheel.name)[0]
    every_gpu = list(itertools.chain(*groups))
    fat_site = install([wheel], folder / "fat", "uv", python)
    libraries = fat_libraries(fat_site)
    numbers = itertools.count()

    def try_form(form, wheels, gpus):
        found = {}
        for installer in INSTALLERS:
            if installer == "pip" and form not in pip_forms:
                continue
            if (form, installer) == ("fat", "uv"):
                site = fat_site
            else:
                site = install(wheels, folder / f"{form}-{next(numbers)}", installer, python)
            found[form, installer] = observe(site, libraries, gpus)
            shutil.rmtree(site)
        return found

    def try_split(gpus):
        return try_form("split", wheels_for(name, split.result(), map(processor, gpus)), gpus)

    def try_thinned(gpus):
        kept = ",".join(dict.fromkeys(map(processor, gpus)))
        thinned = write("thin", wheel, folder / f"thin-{next(numbers)}", "--gpus", kept)
        return try_form("thinned", thinned, gpus)

    def try_merged():
        split.result()
        merged = write("merge", folder / "split", folder / "merged", *merge_options)
        return try_form("merged", merged, every_gpu)

    with ThreadPoolExecutor(min(os.cpu_count(), 4)) as pool:
        split = pool.submit(write, "split", wheel, folder / "split", *split_options)
        jobs = [pool.submit(try_form, "fat", [wheel], every_gpu), pool.submit(try_merged)]
        for gpus in groups:
            jobs += [pool.submit(try_thinned, gpus), pool.submit(try_split, gpus)]

    fat = jobs[0].result()["fat", "uv"]
    assert_fat_form_loads(fat)
    for job in jobs:
        for (form, installer), found in job.result().items():
            if found is not fat:
                assert_same(fat, found, f"the {form} form, installed by {installer},")
                _count("installations", 1)
                _count("results for one library and GPU", len(found))
    _count("wheels", 1)
    _count("libraries", len(libraries))
    return fat
