"""`verify --against` for what `thin --local-version` writes."""

import pytest

import kpack
from fixtures.wheels import binary
from tests.support import paths, rewrite_wheel, wheel_of


@pytest.mark.parametrize("version", ["1.0", "2.9+rocm7.1"])
def test_labelled_wheels_are_held_to_their_fat_wheel(tmp_path, out, version):
    data = f"demo-{version}.data/platlib/"
    files = {data + "more.so": binary("plain.so"), data + "text": b"1"}
    fat = wheel_of(tmp_path, version=version, files=files)
    for gpus in ("gfx11", "gfx9_0", "gfx1100,MI250"):
        (thinned,) = paths(kpack.thin(fat, out, gpus=gpus, local_version=True))
    verdict = kpack.verify(out, against=fat)
    assert (verdict.findings, verdict.lookups) == ((), 16)

    rewrite_wheel(thinned, lambda f: f.update({n: b"2" for n in f if n.endswith("/text")}))
    assert [finding.kind for finding in kpack.verify(out, against=fat).findings] == ["changed-file"]


@pytest.mark.parametrize("label", ["gfx12", "gfx11.gfx12", "gfx11.mine"])
def test_a_label_that_names_other_gpus(tmp_path, out, label):
    fat = wheel_of(tmp_path)
    (thinned,) = paths(kpack.thin(fat, out, gpus="gfx11", local_version=True))

    def relabel(files):
        for name in [name for name in files if "+gfx11" in name]:
            files[name.replace("gfx11", label)] = files.pop(name).replace(
                b"+gfx11", f"+{label}".encode()
            )

    rewrite_wheel(thinned, relabel)
    thinned.rename(thinned.with_name(thinned.name.replace("gfx11", label)))
    findings = kpack.verify(out, against=fat).findings
    assert f"its version's label {label} does not name its GPUs" in [f.message for f in findings]
