"""From names to a lock, and from the lock to an environment."""

import json
import os
import shlex
import shutil

import pytest

import kpack
from fixtures.wheels import binary
from tests.bundles import files_of
from tests.commands.thin.fetching.server import Server
from tests.commands.thin.fetching.support import (
    NAME,
    OTHER,
    OWN,
    THIS_PYTHON,
    device_wheels,
    install,
    lock,
    noise,
    packages,
    sha256,
    small,
    torch,
    versions,
)
from tests.support import Environment, paths


@pytest.fixture
def pytorch(server, tmp_path):
    """PyTorch's index: two releases, each with a torchvision that pins it."""
    for number, vision in (("2.8.0", "0.23"), ("2.9.1", "0.24")):
        needs = "Requires-Dist: numpy\nRequires-Dist: pure\n"
        server.add(torch(tmp_path / "in", version=f"{number}+rocm6.4", headers=needs))
        files = {"torchvision/_C.so": binary("plain.so")}
        needs = f"Requires-Dist: torch=={number}\n"
        server.add(small(tmp_path, "torchvision", f"{vision}+rocm6.4", files, needs))
    files = {
        "numpy/core.so": b"\x7fELF" + noise("core", 9000),
        "numpy/data.bin": noise("d", 90_000),
    }
    server.add(small(tmp_path, "numpy", files=files))
    server.add(small(tmp_path, "pure", files={"pure.py": noise("pure", 90_000)}))


@pytest.mark.parametrize("file", ["pylock.toml", "requirements.txt"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_requirements_are_resolved_together(server, pytorch, tmp_path, out, installer, file):
    result = lock(server, out, "torch==2.8.0", "torchvision", verify=True)
    expected = {"torch": "2.8.0+rocm6.4", "torchvision": "0.23+rocm6.4"}
    assert versions(out) == {**expected, "numpy": "1.0", "pure": "1.0"}
    assert sorted(out.glob("*.whl")) == sorted(paths(result)) and len(paths(result)) == 2
    moved = out.rename(tmp_path / "an image")
    server.log.clear()
    installed = install(tmp_path, installer, "-r", moved / file)
    assert {OWN, "torchvision/_C.so", "numpy/core.so", "pure.py"} <= installed.keys()
    assert OTHER not in installed
    assert len(installed["torchvision/_C.so"]) < len(binary("plain.so"))
    assert not any("torch" in request.path for request in server.log)


def test_wheels_without_gpu_code_stay_and_are_barely_read(server, pytorch, out):
    result = lock(server, out, "torch")
    for name in ("numpy", "pure"):
        wheel = f"{name}-1.0-py3-none-any.whl"
        (entry,) = packages(out)[name]["wheels"]
        assert entry["url"] == f"{server.url}/files/{wheel}"
        assert entry["hashes"] == {"sha256": sha256(server.files[wheel])}
        assert server.sent_of(name) < 15_000
    assert server.sent_of("torch") < 0.6 * result.wheels[0].size
    assert server.sent == result.fetched_bytes


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_reports_commands_replace_a_fat_wheel(server, fat, tmp_path, out, cli, installer):
    report = cli("thin", "torch", "-i", server.index, "--gpus", "gfx1100", "-o", out, *THIS_PYTHON)
    assert OTHER in install(tmp_path, installer, fat)
    commands = [shlex.split(line) for line in report.out.splitlines() if "  pip install" in line]
    assert len(commands) == 3
    for command in commands:
        installed = install(tmp_path, installer, *command[2:])
    assert OWN in installed and OTHER not in installed


def test_metadata_comes_from_the_index_if_it_offers_it(server, pytorch, out):
    server.has_metadata = True
    lock(server, out, "torch==2.8.0", "torchvision")
    assert versions(out)["torchvision"] == "0.23+rocm6.4"
    assert not server.sent_of("torchvision-0.24")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_flat_page_of_links_without_hashes(server, pytorch, tmp_path, out, installer):
    server.links = [(name, "", *rest) for name, _, *rest in server.links]
    options = {"index_url": None, "no_index": True, "find_links": server.flat}
    result = lock(server, out, "torch", **options)
    assert server.sent_of("torch") < 0.6 * result.wheels[0].size
    server.log.clear()
    assert lock(server, out, "torch", **options).lock.up_to_date == tuple(paths(result))
    assert server.sent < 30_000
    installed = install(tmp_path, installer, "-r", out / "pylock.toml")
    assert {OWN, "numpy/core.so", "pure.py"} <= installed.keys() and OTHER not in installed


def test_the_best_version_of_any_index_or_folder(server, fat, tmp_path, out):
    server.add(small(tmp_path, "one"))
    server.add(small(tmp_path, "two"))
    small(tmp_path / "local", "two", "3.0")
    with Server() as extra:
        extra.add(small(tmp_path, "one", "2.0"))
        extra.before = lambda request: "/one" not in request.path and request.answer(403)
        places = {"extra_index_urls": [extra.index], "find_links": tmp_path / "local/in"}
        lock(server, out, "torch", "one", "two", **places)
        assert versions(out) == {"one": "2.0", "two": "3.0", "torch": "2.9.0+rocm7.1"}
        assert packages(out)["one"]["index"] == extra.index
        assert OWN in install(tmp_path, "pip", "-r", out / "requirements.txt")


def test_pre_releases_constraints_and_markers(server, fat, tmp_path, out):
    for version in ("1.0", "2.0", "3.0rc1"):
        server.add(small(tmp_path, "one", version))
    (limit := tmp_path / "constraints.txt").write_text("one<2\nunused==1\n")
    for options, version in (
        ({}, "2.0"),
        ({"pre": True}, "3.0rc1"),
        ({"constraints": limit}, "1.0"),
    ):
        lock(server, out, "torch", "one", "absent; python_version < '3'", **options)
        assert versions(out) == {"one": version, "torch": "2.9.0+rocm7.1"}


@pytest.mark.parametrize(
    ("platform", "tag", "names"),
    [
        ("win_amd64", "win_amd64", {"torch", "colorama"}),
        ("manylinux_2_28_x86_64", "manylinux2014_x86_64", {"torch"}),
        ("manylinux_2_39_x86_64", "manylinux_2_35_x86_64", {"torch"}),
    ],
)
def test_another_platform(server, tmp_path, out, platform, tag, names):
    needs = "Requires-Dist: colorama; sys_platform == 'win32'\n"
    for offered in ("win_amd64", "manylinux2014_x86_64", "manylinux_2_35_x86_64"):
        server.add(torch(tmp_path / "in", tag=f"cp313-cp313-{offered}", headers=needs))
    server.add(small(tmp_path, "colorama"))
    (wheel,) = paths(lock(server, out, "torch", python="3.13", platform=platform))
    assert wheel.name.endswith(f"-{tag}.whl") and versions(out).keys() == names


def test_a_url_and_a_file_are_resolved_with_the_names(server, pytorch, tmp_path, out):
    old = "torch-2.8.0+rocm6.4-py3-none-any.whl"
    for source in (f"{server.url}/files/{old}", server.files[old]):
        lock(server, out, source, "torchvision")
        assert versions(out)["torchvision"] == "0.23+rocm6.4"
        assert packages(out)["torch"]["wheels"][0]["path"] == old


def test_a_conflict_is_explained(server, pytorch, refused_lock):
    error = refused_lock("unsatisfiable", "torch==2.8.0", "torchvision==0.24")
    assert "depends on torch==2.9.1" in str(error) and server.sent < 20_000
    assert f"{server.index}/nothing/: HTTP 404" in str(refused_lock("not found", "nothing"))


def test_the_users_settings_for_uv_do_not_apply(server, fat, tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "uv.toml").write_text("no-index = true\n")
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert paths(lock(server, out, "torch")) == [out / NAME]


@pytest.mark.parametrize("where", ["variable", "file"])
def test_the_default_index_is_pips(server, fat, tmp_path, out, monkeypatch, where):
    (listed := tmp_path / "requirements.txt").write_text("torch\n")
    monkeypatch.setenv("PIP_INDEX_URL", server.index)
    if where == "file":
        monkeypatch.delenv("PIP_INDEX_URL")
        (tmp_path / "pip.conf").write_text(f"[install]\nindex-url = {server.index}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        # Were the file ignored, the request for the public index would end here too.
        monkeypatch.setenv("HTTPS_PROXY", server.url)
    assert paths(lock(server, out, requirements=listed, index_url=None)) == [out / NAME]


def test_no_login_and_no_token_is_written(server, pytorch, tmp_path, out, cli):
    server.login, server.query = "me:s3cret", "?token=s3cret"
    index = server.index.replace("://", "://me:s3cret@")
    arguments = ["thin", "torch", "-i", index, "--gpus", "gfx1100", "-o", out, *THIS_PYTHON]
    for flag in ("-v", "--json"):
        done = cli(*arguments, flag)
        assert done.status == 0 and "s3cret" not in done.out + done.err
    assert not any(b"s3cret" in path.read_bytes() for path in out.iterdir())
    assert {OWN, "pure.py"} <= install(tmp_path, "uv", "-r", out / "pylock.toml").keys()


@pytest.mark.parametrize(("default", "installer"), [("all", "pip"), ("none", "uv"), ("auto", "uv")])
def test_a_split_release_gets_the_extra(server, tmp_path, out, each_loader, default, installer):
    split = kpack.split(torch(tmp_path / "in"), tmp_path / "split", default=default, by="family")
    for wheel in paths(split):
        server.add(wheel)
    result = lock(server, out, "torch", gpus="RX 7900 XTX")
    assert (result.wheels, result.lock.extras) == ((), ("torch[device-gfx1100]",))
    assert server.sent < 100_000
    installed = install(tmp_path, installer, "-r", out / "pylock.toml")
    assert device_wheels(installed) == {"torch_device_gfx11"}
    with pytest.raises(
        kpack.KpackError, match=r"no code for gfx803; it has an extra for: .*gfx1100"
    ):
        lock(server, out, "torch", gpus="gfx803")


def test_a_split_release_whose_links_are_signed_anew(server, tmp_path, out):
    for wheel in paths(kpack.split(torch(tmp_path / "in"), tmp_path / "split", default="none")):
        server.add(wheel)
    server.before = lambda _: setattr(server, "query", f"?token={len(server.log)}")
    assert lock(server, out, "torch").lock.extras == ("torch[device-gfx1100]",)
    assert device_wheels(install(tmp_path, "uv", "-r", out / "pylock.toml"))


def test_a_split_release_whose_projects_are_all_pinned(server, tmp_path, out):
    for wheel in paths(kpack.split(torch(tmp_path / "in"), tmp_path / "split", default="all")):
        server.add(wheel)
    environment = Environment(tmp_path / "frozen").install("torch", links=tmp_path / "split")
    pins = [path.stem.replace("-", "==") for path in environment.site.glob("*.dist-info")]
    lock(server, out, *pins)
    assert len(versions(out)) == len(pins) > 3


def test_an_unknown_gpu_in_a_dependency(server, tmp_path, out):
    library = binary("plain.so").replace(b"--gfx1100", b"--gfx1999")
    server.add(small(tmp_path, "vision", files={"vision/_C.so": library}))
    with pytest.raises(kpack.UnknownKeyError, match="gfx1999"):
        lock(server, out, "vision")


def test_a_label_that_breaks_a_pin_is_refused(server, fat, tmp_path, out, refused_lock):
    server.add(pinning := small(tmp_path, "exact", needs="Requires-Dist: torch==2.9.0+rocm7.1\n"))
    message = r"exact-1.0.* requires torch==2.9.0\+rocm7.1, which no labelled version"
    refused_lock(message, "exact", local_version=True)
    assert server.sent < 15_000
    with pytest.raises(kpack.KpackError, match=message):
        kpack.thin([fat, pinning], out, gpus="gfx1100", local_version=True)
    server.add(small(tmp_path, "loose", needs="Requires-Dist: torch==2.9.0\n"))
    lock(server, out, "loose", local_version=True)
    assert versions(out)["torch"] == "2.9.0+rocm7.1.gfx1100"
    assert OWN in install(tmp_path, "pip", "-r", out / "pylock.toml")


def test_a_dependency_without_the_gpu(server, tmp_path, out, refused_lock):
    files = {"torch/lib/hipblaslt/library/Kernels_0_gfx803.co": noise("old", 100)}
    server.add(torch(tmp_path / "in", files))
    server.add(small(tmp_path, "vision", files={"vision/_C.so": binary("plain.so")}))
    with pytest.raises(
        kpack.KpackError, match=r"(?s)vision-1.0.*no code for gfx803.*--allow lacks"
    ):
        lock(server, out, "torch", "vision", gpus="gfx803")
    result = lock(server, out, "torch", "vision", gpus="gfx803", allow="lacks-gpu")
    assert [notice.kind for notice in result.notices] == ["lacks-gpu"]
    assert "url" in packages(out)["vision"]["wheels"][0]
    lock(server, out, "torch", "vision")
    assert "path" in packages(out)["vision"]["wheels"][0]


def test_a_result_without_gpu_code_is_a_warning(server, pytorch, out, refused_lock):
    refused_lock("no wheel in the result has code", "pure", strict=True)
    assert [notice.kind for notice in lock(server, out, "numpy").notices] == ["unchanged"]


def test_a_rerun_fetches_nothing_that_is_still_right(server, pytorch, out, cli):
    first = lock(server, out, "torch", "torchvision")
    before = {path: path.read_bytes() for path in out.iterdir()}
    server.has_metadata, server.log = True, []
    again = lock(server, out, "torch", "torchvision", strict=True)
    assert server.sent == 0 and again.lock.up_to_date == tuple(paths(first))
    assert [wheel.outputs for wheel in again.wheels] == [wheel.outputs for wheel in first.wheels]
    assert {path: path.read_bytes() for path in out.iterdir()} == before

    vision = paths(first)[1]
    vision.write_bytes(before[vision][:-1])
    assert lock(server, out, "torch", "torchvision").lock.up_to_date == (paths(first)[0],)
    assert vision.read_bytes() == before[vision] and not server.sent_of("torch-")


@pytest.mark.parametrize("has_hashes", [True, False])
def test_a_rerun_from_a_server_without_ranges(server, pytorch, out, has_hashes):
    server.ranges = "none"
    server.links = [(name, digest * has_hashes, *rest) for name, digest, *rest in server.links]
    first = lock(server, out, "torch")
    assert first.fetched_bytes < 1.2 * first.wheels[0].size
    before = (out / "pylock.toml").read_bytes()
    for _ in range(2):
        assert lock(server, out, "torch").fetched_bytes == 0
        assert (out / "pylock.toml").read_bytes() == before


def test_a_file_without_a_hash_is_replaced_on_the_server(server, tmp_path, out):
    server.add(torch(tmp_path / "in"), sha256="")
    lock(server, out, "torch")
    server.files[NAME] = torch(tmp_path / "new", {"torch/new.py": b""})
    lock(server, out, "torch")
    assert "torch/new.py" in files_of(out / NAME)


def test_a_rerun_repeats_the_override(server, fat, out):
    for _ in range(2):
        assert lock(server, out, "torch", gpus="gfx1101").wheels[0].overrides == {
            "gfx1101": "11.0.0"
        }


@pytest.mark.parametrize("options", [{"gpus": "gfx942"}, {"compress": True}, {"verify": True}])
def test_other_options_thin_again(server, fat, tmp_path, out, options):
    lock(server, out, "torch")
    result = lock(server, out, "torch", **options)
    fresh = lock(server, tmp_path / "fresh", "torch", **options)
    assert not result.lock.up_to_date and sha256(out / NAME) == sha256(paths(fresh)[0])
    assert packages(out) == packages(tmp_path / "fresh")


def test_an_upgrade_removes_only_what_it_replaces(server, pytorch, out):
    old_torch, vision = paths(lock(server, out, "torch==2.8.0", "torchvision"))
    shutil.copy(old_torch, mine := out / "torch-1.0-py3-none-any.whl")
    result = lock(server, out, "torch")
    assert (result.lock.removed, result.lock.unlisted) == ((old_torch,), (vision,))
    assert set(out.glob("*.whl")) == {*paths(result), vision, mine}
    assert lock(server, out, "torchvision").lock.removed == (vision,)


def test_a_failed_upgrade_leaves_the_old_folder(server, pytorch, out):
    lock(server, out, "torch==2.8.0")
    before = {path: path.read_bytes() for path in out.iterdir()}
    server.before = lambda request: len(request.ranges) > 1 and request.answer(404)
    with pytest.raises(kpack.KpackError, match="HTTP 404"):
        lock(server, out, "torch")
    assert {path: path.read_bytes() for path in out.glob("[!.]*")} == before


@pytest.mark.parametrize("name", ["requirements.txt", "pylock.toml"])
def test_the_users_own_files_are_not_replaced(server, fat, out, name):
    out.mkdir()
    (out / name).write_text("mine\n")
    with pytest.raises(kpack.KpackError, match="not as kpack writes it"):
        lock(server, out, "torch")
    assert os.listdir(out) == [name] and not server.log


@pytest.mark.parametrize("no_deps", [False, True])
def test_a_fat_wheel_in_the_output_folder_is_not_replaced(server, fat, no_deps):
    before = fat.read_bytes()
    with pytest.raises(kpack.KpackError, match="would replace the input"):
        lock(server, fat.parent, "torch", find_links=fat.parent, no_deps=no_deps)
    assert fat.read_bytes() == before


def test_refusals_before_the_download(server, fat, out, refused_lock, monkeypatch):
    refused_lock("kernel databases, but none for gfx1201", "torch", gpus="gfx1201")
    with monkeypatch.context() as patch:
        usage = shutil.disk_usage(fat)._replace(free=1_500_000)
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        refused_lock("not enough space .* needs 1.9 MB, has 1.5 MB", "torch")
    kpack.thin(fat, out, gpus="gfx942")
    with pytest.raises(kpack.KpackError, match="is there already, with code for gfx942"):
        lock(server, out, "torch")
    server.files[NAME] = out / NAME
    with pytest.raises(kpack.KpackError, match="thinned already, and has no code for gfx1100"):
        lock(server, out.with_name("other"), "torch")
    assert server.sent < 30_000


def test_a_dry_run(server, pytorch, out, cli):
    planned = lock(server, out, "torch", dry_run=True)
    assert not out.exists() and server.sent < 20_000
    result, forecast = lock(server, out, "torch"), planned.forecast
    assert result.fetched_bytes <= planned.fetched_bytes + forecast.download_bytes
    assert forecast.download_bytes < 1.1 * result.fetched_bytes
    peak = result.fetched_bytes + result.wheels[0].scratch_bytes + result.wheels[0].outputs[0].size
    assert 0.9 * peak < forecast.least_disk_bytes < peak < 1.05 * forecast.most_disk_bytes
    assert lock(server, out, "torch", dry_run=True).forecast.download_bytes == 0

    arguments = [
        "thin",
        "torch",
        "-i",
        server.index,
        "--gpus",
        "gfx1100",
        "--dry-run",
        *THIS_PYTHON,
    ]
    report = cli(*arguments).out
    assert "Peak disk space: from" in report
    assert "Not yet known: whether there is GPU code in numpy" in report
    assert json.loads(cli(*arguments, "--json").out)["forecast"]["unknown"]
    server.ranges = "none"
    assert "the files and dependencies of torch-2.9.1" in cli(*arguments).out


def test_a_split_release_needs_no_extra_for_an_overridden_gpu(server, tmp_path, out, monkeypatch):
    for wheel in paths(kpack.split(torch(tmp_path / "in"), tmp_path / "split", default="none")):
        server.add(wheel)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "9.0.10")
    result = lock(server, out, "torch", gpus="gfx90c")
    assert result.lock.extras == ("torch[device-gfx90a]",)
    assert "lacks-gpu" not in [notice.kind for notice in result.notices]


def test_a_changed_registry_file_is_noticed_however_it_is_given(server, fat, tmp_path, out):
    rules = tmp_path / "rules.toml"
    rules.write_text("")
    lock(server, out, "torch", registry=iter([rules]))
    assert lock(server, out, "torch", registry=iter([rules])).lock.up_to_date
    rules.write_text('[databases.mine]\nfiles = ["mine/{target}/**"]')
    assert not lock(server, out, "torch", registry=iter([rules])).lock.up_to_date
