"""Check a release as a whole: its hosts against each other, and against the fat wheels."""

import json
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from kpack import limits
from kpack.formats.manifest import Manifest
from kpack.io.data import FileAt
from kpack.io.streams import sha256
from kpack.release.auto_backend import DATA_FILE
from kpack.release.labels import added_label, with_label
from kpack.release.wheel_sets import WheelSet
from kpack.validate.report import Report
from kpack.validate.wheels.labels import unlabelled_original
from kpack.validate.wheels.subject import Subject
from kpack.wheels.metadata import Field, extra_of, normalized, without_marker
from kpack.wheels.names import WheelName, sdist_stem
from kpack.wheels.paths import SDIST_SUFFIX
from kpack.wheels.reader import Wheel


def pair_with_originals(
    sets: Sequence[WheelSet], originals: Sequence[Wheel], report: Report
) -> dict[Wheel, Wheel]:
    """Map each host to its fat wheel. If any is given, report unmatched wheels on both sides."""
    if not originals:
        report.skip("what differs from the fat wheel, which takes --against")
        return {}
    by_name = {_identity(wheel.name): wheel for wheel in originals}
    paired, matched = {}, set()
    for host in (wheels.host for wheels in sets):
        own, plain = _identity(host.name), _identity(host.name.without_variant())
        if fat := by_name.get(own) or by_name.get(plain):
            paired[host] = fat
        elif fat := unlabelled_original(host, originals):
            paired[host] = with_label(fat, added_label(fat.name.version, host.name.version))
        else:
            message = "none of the fat wheels has its name, version and tags"
            report.add("no-original", host.path.name, message)
            continue
        matched.add(_identity(fat.name))
    for fat in originals:
        if _identity(fat.name) not in matched:
            report.add(
                "missing-wheel", fat.path.name, "no wheel here has its name, version and tags"
            )
        elif by_name[_identity(fat.name)] is not fat:
            report.add("no-original", fat.path.name, "two of the fat wheels have this name")
    return paired


def _identity(name: WheelName) -> tuple[object, ...]:
    return name.release, name.build, name.tags, name.variant


def check_hosts_agree(sets: Sequence[WheelSet], report: Report) -> None:
    """Check that the hosts of a release have the same device extras and requirements.

    uv reads the metadata of one wheel of a release, and applies it to all of them.
    """
    releases: dict[tuple[str, str], list[WheelSet]] = {}
    for wheels in sets:
        # An installer that knows variants reads their metadata separately.
        if not wheels.host.name.variant:
            releases.setdefault(wheels.host.name.release, []).append(wheels)
    for hosts in releases.values():
        split = [wheels for wheels in hosts if wheels.extras.projects]
        if not split:
            continue
        model, expected = split[0].host, _device_lines(split[0])
        for wheels in hosts:
            if differing := sorted(_device_lines(wheels) ^ expected):
                message = (
                    f"it and {model.path.name} differ in '{': '.join(differing[0])}', so uv may"
                    " install no kernels; split the wheels of a release in one run"
                )
                report.add("hosts-disagree", wheels.host.path.name, message)


def _device_lines(wheels: WheelSet) -> set[Field]:
    # `all` is a device extra only for AMD's splitter. Its pins are still collected below.
    extras = set(wheels.extras.brings) - {"all"}
    base = wheels.extras.switch.base if wheels.extras.switch else ""
    lines = {("provides-extra", extra) for extra in extras}
    for text in wheels.host.metadata.all("Requires-Dist"):
        requirement = without_marker(text)
        is_pin = requirement is not None and wheels.extras.is_of_the_release(requirement)
        if is_pin or extra_of(text) in extras:
            # Each build tag has versions of its own, and any of them will do.
            if requirement and is_pin and not wheels.extras.is_switch(requirement):
                text = text.replace(f"=={wheels.extras.device_version}", "==0")
            lines.add(normalized(("requires-dist", text.replace(base, "0") if base else text)))
    return lines


def check_auto(subject: Subject, report: Report) -> None:
    """Check that the source distribution of `--default auto` is next to the host, and correct."""
    found, host = subject.host_manifest, subject.wheels.host
    if found is None or found.default != "auto":
        return
    switch = subject.wheels.extras.switch
    stem = switch.sdist_stem if switch else sdist_stem(found.auto, host.version)
    path = host.path.with_name(Path(stem + SDIST_SUFFIX).name)
    if not path.is_file():
        report.add("missing-wheel", subject.name, f"its source distribution {path.name} is missing")
    elif sha256(FileAt(path).chunks()).hex() != found.auto_sha256:
        report.add("altered", path.name, "it is not the file that kpack wrote for this host")
    elif not _chooses_rightly(path, stem, found, subject):
        report.add("extras", path.name, "it does not require what the host's extras do")


def _chooses_rightly(path: Path, stem: str, found: Manifest, subject: Subject) -> bool:
    try:
        with tarfile.open(path) as archive:
            file = archive.extractfile(f"{stem}/{DATA_FILE}")
            release = json.loads(file.read(limits.METADATA_BYTES) if file else b"")
        chosen = {key: release["gpus"][key] for key in found.gpus} | {"all": release["all"]}
        for key, requirements in chosen.items():
            projects = {text.partition("==")[0] for text in map(str, requirements)}
            if not projects.issuperset(subject.wheels.extras.needed_by(key)):
                return False
    except (tarfile.TarError, zlib.error, EOFError, ValueError, LookupError, TypeError):
        return False
    return True
