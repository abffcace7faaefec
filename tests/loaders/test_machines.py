"""The loader and kpack's Python agree with the real runtimes, on each machine of the table."""

import re

import pytest

from kpack.gpus.detection import visible_gpus
from kpack.gpus.registry_file import load_registry
from tests.bundles import bundle, library
from tests.gpus.samples import pretend_machine, unique_id, version_of
from tests.loaders.machines import TARGETS, read_table
from tests.loaders.recording import fat_bundles, installed, record_library, runtime_of, topology
from tests.support import LIBRARY, runs_fixtures, wheel_of

FAT = library(bundle(TARGETS))
NEWEST = "7.14"
# One runtime of each age that the loader tells apart.
RELEASES = {"debian-13": 5.7, "6.0.2": 6.0, "debian-sid": 6.4, NEWEST: 7.14}

every_machine = pytest.mark.parametrize("machine", read_table(), ids=str)


@pytest.fixture(scope="module")
def split_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machines")
    return installed(wheel_of(folder, FAT), folder, by="target", compression_level=0) / LIBRARY


def targets_listed(machine):
    """The newest runtime refuses an override of another major version, which older ones take."""
    answer = machine.answers[NEWEST] or machine.answers["7.2.4"]
    return [target for _, target, _ in answer]


@runs_fixtures
@every_machine
def test_the_loader(split_library, tmp_path, machine):
    setting = topology(tmp_path, *machine.gpus, closed=machine.closed) | machine.variables
    for runtime, release in RELEASES.items():
        setting |= runtime_of(release, tmp_path)
        seen = record_library(split_library, KPACK_DEBUG="1", **setting)
        for code in filter(None, (code for _, _, code in machine.answers[runtime])):
            assert [{code: found.get(code)} for found in seen.bundles] == fat_bundles(FAT, code)
    said = "\n".join(seen.messages)
    listed = re.findall(r"finds GPU \d+, a (.*)", said)
    # No GPU is left under an override that is no version. The loader then wants all packs.
    is_refused = not targets_listed(machine) and "reads HSA_OVERRIDE_GFX_VERSION," in said
    assert machine.late or is_refused or listed == targets_listed(machine)


@every_machine
def test_detection(tmp_path, monkeypatch, machine):
    (render_nodes := tmp_path / "dev/dri").mkdir(parents=True)
    nodes = []
    for position, gpu in enumerate(machine.gpus):
        own = {"unique_id": unique_id(position), "drm_render_minor": 128 + position}
        nodes.append({"gfx_target_version": version_of(gpu), **own})
        if position not in machine.closed:
            (render_nodes / f"renderD{128 + position}").touch()
    pretend_machine(monkeypatch, tmp_path / "sys", *nodes)
    for name, value in (machine.variables | machine.late).items():
        monkeypatch.setenv(name, value)
    assert list(visible_gpus(load_registry())) == targets_listed(machine)
