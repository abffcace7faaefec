"""The tools before and after kpack in a release job, and the installers of its users."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import kpack
from checks.indexes import block
from fixtures.wheels import BIN, make_torch
from tests.bundles import files_of, kernels
from tests.commands.split.test_databases import GPUS, databases_in, needed_by
from tests.support import (
    KPACK,
    LIBRARY,
    ROOT,
    Environment,
    load,
    packs_in,
    paths,
    rewrite_wheel,
    run,
    wheel_of,
)


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("by", ["family", "sub-family", "target"])
def test_every_gpu_installs_its_share_and_no_more(tmp_path, out, installer, by):
    fat = make_torch(tmp_path)
    kpack.split(fat, out, by=by)
    environment, before = Environment(tmp_path / "env", installer), files_of(fat)
    for gpu in GPUS:
        level = ["target", "sub-family", "family"].index(by)
        relatives = set(kpack.targets(kpack.targets(gpu)[0].chain[level])[0].members)
        files = environment.install(f"torch[device-{gpu}]==2.9.0", links=out).files()
        assert databases_in(files) == set().union(*map(needed_by, relatives))
        own = kpack.targets(gpu)[0]
        assert packs_in(files).keys() <= {own.chain[level], own.generic}
        for name in (name for name in before if b".hip_fatbin" in before[name]):
            for device in (gpu, f"{gpu}:xnack+"):
                assert kernels(files, name, device) == kernels(before, name, device)
        environment.uninstall_all()
        # pip may leave empty folders that two distributions shared.
        assert not [path for path in environment.site.glob("torch*/**/*") if path.is_file()]


def test_after_auditwheel(tmp_path, out):
    environment = os.environ | {"LD_LIBRARY_PATH": str(BIN)}
    run(
        sys.executable,
        "-m",
        "auditwheel",
        "repair",
        wheel_of(tmp_path),
        "-w",
        tmp_path / "repaired",
        env=environment,
    )
    (repaired,) = (tmp_path / "repaired").iterdir()
    assert any(name.startswith("demo.libs/libstub-") for name in files_of(repaired))
    run(*KPACK, "split", repaired, "-o", out)
    assert kpack.verify(out, against=repaired).findings == ()
    site = Environment(tmp_path / "env").install("demo[device-gfx90a]", links=out).site
    handed = load(site / LIBRARY, LD_LIBRARY_PATH="")
    assert [start[:4] for _, _, start in handed] == [b"CCOB"] * 2


@pytest.mark.parametrize("name", ["plain.so", "last-section.so", "aarch64/lld.so"])
def test_auditwheel_gives_a_host_its_fat_wheels_policy(tmp_path, out, name):
    def policy(wheel):
        libraries = {"LD_LIBRARY_PATH": str((BIN / name).parent)}
        shown = run(sys.executable, "-m", "auditwheel", "show", wheel, env=os.environ | libraries)
        return re.findall(r'"(\w*linux\w+)"', shown), set(re.findall(r"[\w-]+\.so[.\d]*", shown))

    tag = f"py3-none-linux_{'aarch64' if 'aarch64' in name else 'x86_64'}"
    fat = wheel_of(tmp_path, name, tag=tag)
    (before, needed), (after, needed_now) = policy(fat), policy(paths(kpack.split(fat, out))[0])
    assert after == before != []
    assert needed_now - needed <= {"libc.so.6", "libdl.so.2"}


def test_after_delvewheel(tmp_path, out):
    fat = wheel_of(tmp_path, "windows/lld.dll", "demo/a.pyd", tag="cp312-cp312-win_amd64")
    system = ["--exclude", "kernel32.dll:msvcrt.dll", "--add-path", BIN / "windows"]
    run(sys.executable, "-m", "delvewheel", "repair", fat, *system, "-w", tmp_path / "repaired")
    (repaired,) = (tmp_path / "repaired").iterdir()
    assert any(name.startswith("demo.libs/stub-") for name in files_of(repaired))
    run(*KPACK, "split", repaired, "-o", out)
    verdict = kpack.verify(out, against=repaired)
    assert (verdict.findings, verdict.lookups) == ((), 6)


def test_twine_accepts_every_output(tmp_path, out):
    headers = "License: Two\n        lines\nAuthor-email: A <a@example.com>\nProject-URL: Home, https://example.com\n"
    fat = [make_torch(tmp_path), wheel_of(tmp_path, headers=headers)]
    kpack.split(fat, out, by="target", device_requires="sdk-@GFXARCH@")
    checked = run(sys.executable, "-m", "twine", "--no-color", "check", "--strict", *out.iterdir())
    assert checked.count("PASSED") == len(list(out.iterdir()))


def test_actionlint_accepts_the_workflow(tmp_path):
    actionlint = ROOT / "build/actionlint/bin/actionlint"
    if not actionlint.exists():
        prefix = actionlint.parents[1]
        run("micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", "actionlint")
    workflow, file = block("publishing.md", "yaml", "twine upload"), tmp_path / "release.yml"
    file.write_text(workflow)
    run(actionlint, file)
    file.write_text(workflow.replace("needs: split", "needs: spilt"))
    with pytest.raises(AssertionError, match="spilt"):
        run(actionlint, file)


def install_variant(tmp_path, out, variant):
    # An index tells installers of its variants through this file.
    (out / "demo-1.0-variants.json").write_bytes(
        files_of(variant)["demo-1.0.dist-info/variant.json"]
    )
    environment = Environment(tmp_path / "env")
    command = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "-v",
        "--no-cache",
        "--no-index",
        "-f",
        out,
    ]
    command += ["--preview-features", "wheel-variants", "--python", environment.prefix, "demo"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packs = [name for name in environment.files() if name.endswith(".kpack")]
    shutil.rmtree(environment.prefix)
    return log, packs


def test_what_stops_uv_from_picking_the_device_wheels(tmp_path, out):
    """When this fails with a newer uv, docs/releasing.md needs its good news."""
    result = kpack.split(wheel_of(tmp_path), out, variant_label="amd", default="none")
    (variant,) = paths(result, "variant")
    log, packs = install_variant(tmp_path, out, variant)
    assert packs == [], log

    # uv takes the variant only with a key that its schema does not allow.
    def answer_for_the_provider(files):
        described = json.loads(files["demo-1.0.dist-info/variant.json"])
        described["providers"] = {"amd": {"static-properties": {"gfx_arch": ["gfx1100"]}}}
        files["demo-1.0.dist-info/variant.json"] = json.dumps(described).encode()

    rewrite_wheel(variant, answer_for_the_provider)
    log, packs = install_variant(tmp_path, out, variant)
    assert f"Selecting: demo==1.0 [compatible] ({variant.name})" in log and packs == []
