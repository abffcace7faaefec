"""The PyInstaller hook and the SBOM that a host gains. checks/test_moving.py runs the tools."""

import hashlib
import json
import sys

import pytest

import kpack
from fixtures.wheels import binary, make_wheel
from tests.bundles import files_of
from tests.loaders.recording import unpack
from tests.support import LIBRARY, paths, rewrite_wheel, run, wheel_of

INFO = "demo-1.0.dist-info"
ENTRY_POINTS, SBOM = f"{INFO}/entry_points.txt", f"{INFO}/sboms/kpack.cdx.json"
HOOKS = "_kpack_hooks_demo"
OWN = {
    ENTRY_POINTS: b"[console_scripts]\nd = demo:main\n[pyinstaller40]\nhook-dirs = own:a.dirs\n",
    f"{INFO}/sboms/auditwheel.cdx.json": b"{}",
    "own.py": b"class a:\n    dirs = lambda: ['theirs']\n",
}
HOOK_DIRS = """
import sys
from importlib.metadata import entry_points
(entry,) = entry_points(group="pyinstaller40", name="hook-dirs")
print(*entry.load()(), "demo" in sys.modules)
"""


@pytest.mark.parametrize(
    ("files", "theirs"),
    [({}, []), (OWN, ["theirs"]), (OWN | {"own.py": b"1 / 0"}, [])],
    ids=["no hook of its own", "its own hook", "its own hook fails"],
)
def test_the_entry_point_gives_every_folder_of_hooks_without_an_import(
    tmp_path, out, files, theirs
):
    result = kpack.split(wheel_of(tmp_path, files=files), out, verify=True)
    site = unpack(paths(result, "host"), tmp_path / "site")
    printed = run(sys.executable, "-Sc", HOOK_DIRS, env={"PYTHONPATH": str(site)}, cwd=tmp_path)
    assert printed.split() == [*theirs, str(site / HOOKS), "False"]
    assert not list(site.glob("*.pth"))


def test_the_hooks_displace_none_of_the_wheels(tmp_path, out):
    files = {"tool/hooks/pre_find_module_path/hook-demo.py": b"", "demo.libs/libz.so": b""}
    files |= {"demo-1.0.data/purelib/extra.py": b"", "demo-1.0.data/scripts/run.py": b""}
    host = files_of(*paths(kpack.split(wheel_of(tmp_path, files=files), out, verify=True), "host"))
    assert {name.removeprefix(HOOKS) for name in host if name.startswith(HOOKS)} == {
        "/__init__.py",
        f"/hook-{HOOKS}.py",
        "/pre_safe_import_module/hook-demo.py",
        "/pre_find_module_path/hook-extra.py",
        "/pre_find_module_path/hook-tool.py",
    }


def test_a_folders_name_stays_text_in_the_hook(tmp_path, out):
    folder = "dé'm{o}\"[x]"
    fat = make_wheel(tmp_path, {f"{folder}/libdemo.so": binary("plain.so")})
    result = kpack.split(fat, out, overlay_root=folder, verify=True)
    hook = files_of(*paths(result, "host"))[f"{HOOKS}/hook-{HOOKS}.py"].decode()
    values = {}
    exec(hook.replace(f"from {HOOKS} import", "#"), values)
    assert values["GPU_CODE"] == [(f"{folder}/_kpack", "demo_*.kpack")]


def test_the_sbom_names_each_loader(tmp_path, out):
    fat = wheel_of(tmp_path, files={"demo/a.dll": binary("windows/lld.dll")})
    host = files_of(*paths(kpack.split(fat, out), "host"))
    sbom = json.loads(host[SBOM])
    assert sbom["metadata"]["component"]["purl"] == "pkg:pypi/demo@1.0"
    assert sbom["metadata"]["tools"] == [{"name": "kpack", "version": kpack.__version__}]
    loaders = ["demo/_kpack/libkpack3_demo.so.1", "demo/kpack3-demo.dll"]
    for component, member in zip(sbom["components"], loaders, strict=True):
        assert (component["name"], component["version"]) == ("kpack-loader", "3")
        assert component["licenses"] == [{"license": {"id": "MIT-0"}}]
        digest = hashlib.sha256(host[member]).hexdigest()
        assert component["hashes"] == [{"alg": "SHA-256", "content": digest}]


@pytest.mark.parametrize("files", [{}, OWN, {ENTRY_POINTS: b""}])
def test_merge_takes_them_out(tmp_path, out, files):
    fat = wheel_of(tmp_path, files=files)
    merged = paths(kpack.merge(paths(kpack.split(fat, out)), tmp_path / "merged"))
    before, after = files_of(fat), files_of(*merged)
    changed = {name for name in {*before, *after} if before.get(name) != after.get(name)}
    assert changed == {LIBRARY, f"{INFO}/RECORD"}
    assert kpack.verify(merged, against=fat).ok


def test_amds_format_gains_nothing(tmp_path, out):
    fat = wheel_of(tmp_path)
    host = files_of(*paths(kpack.split(fat, out, loader="rocm"), "host"))
    assert host.keys() - files_of(fat).keys() == {f"{INFO}/kpack.json"}


@pytest.mark.parametrize("name", [SBOM, f"{HOOKS}/x.py", f"demo-1.0.data/purelib/{HOOKS}/x.py"])
def test_a_file_in_their_place_is_refused(tmp_path, out, name):
    with pytest.raises(kpack.KpackError, match="where one of kpack's would go"):
        kpack.split(wheel_of(tmp_path, files={name: b""}), out)


def edit(name, old, new):
    return lambda files: files.update({name: files[name].replace(old, new)})


DAMAGE = {
    "no SBOM": lambda files: files.pop(SBOM),
    "another licence": edit(SBOM, b"MIT-0", b"MIT"),
    "another hash": edit(SBOM, b'"content": "', b'"content": "0'),
    "no hook": lambda files: files.pop(f"{HOOKS}/pre_find_module_path/hook-demo.py"),
    "code in the hook": edit(f"{HOOKS}/__init__.py", b"import os", b"import evil"),
    "another hook": lambda files: files.update({f"{HOOKS}/hook-os.py": b""}),
    "no entry points": lambda files: files.pop(ENTRY_POINTS),
    "another entry point": edit(ENTRY_POINTS, b":hook_dirs", b":other"),
    "another script": edit(ENTRY_POINTS, b"demo:main", b"evil:main"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_verify_checks_them(tmp_path, out, name):
    (host,) = paths(kpack.split(fat := wheel_of(tmp_path, files=OWN), out), "host")
    rewrite_wheel(host, DAMAGE[name])
    assert {finding.kind for finding in kpack.verify(out, against=fat).findings} == {"metadata"}
    # Only the fat wheel knows its own scripts.
    assert kpack.verify(out).ok == (name == "another script")


@pytest.mark.parametrize(
    ("algorithm", "text", "hashed"),
    [
        ("sha256", '{{"alg": "SHA-256", "content": "{}"}}', LIBRARY),
        ("sha3_512", '<hash alg="SHA3-512">{}</hash>', LIBRARY),
        ("sha1", "FileChecksum: SHA1: {}", LIBRARY),
        ("md5", '{{"algorithm": "MD5", "checksumValue": "{}"}}', LIBRARY),
        ("sha256", '{{"alg": "SHA-256", "content": "{}"}}', "demo/__init__.py"),
    ],
)
def test_the_report_names_an_sbom_that_goes_stale(tmp_path, out, algorithm, text, hashed):
    digest = hashlib.new(algorithm, files_of(wheel_of(tmp_path))[hashed]).hexdigest().upper()
    own = {f"{INFO}/sboms/own": text.format(digest).encode()}
    result = kpack.split(wheel_of(tmp_path, files=own), out, strict=True)
    notes = [one.message for one in result.wheels[0].notices if one.kind == "stale-sbom"]
    expected = f"{INFO}/sboms/own lists the hash of {LIBRARY}, which kpack rewrites"
    assert notes == [expected] * (hashed == LIBRARY)
    assert own.items() <= files_of(*paths(result, "host")).items()
