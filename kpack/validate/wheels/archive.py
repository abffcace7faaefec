"""Check each wheel as an installer and an index would."""

import csv
import threading
import zipfile
import zlib
from collections.abc import Iterator

from packaging.tags import parse_tag
from wheel.wheelfile import WheelError, WheelFile

from kpack.diagnostics.notices import Finding
from kpack.io.streams import CHUNK
from kpack.io.workers import Workers
from kpack.scan.inventory import Inventory
from kpack.scan.wheel import record_faults
from kpack.validate.wheels.subject import Subject
from kpack.wheels.reader import Wheel
from kpack.wheels.zip.rules import zip_faults

_INHERITED_FAULTS_SHOWN = 5
_REFUSALS = (
    WheelError,
    zipfile.BadZipFile,
    zlib.error,
    csv.Error,
    ValueError,
    KeyError,
    TypeError,
    NotImplementedError,
)


def check_archives(subject: Subject, workers: Workers) -> None:
    findings, report = list[Finding](), subject.report
    for inventory in subject.inventories:
        with inventory.wheel.held():
            findings += _archive_faults(inventory)
    if not findings:
        wheels = [wheel for wheel in subject.wheels.all if wheel.archive]
        sizes = [member.size for wheel in wheels for member in wheel.members.values()]
        workers.begin("checking RECORD", sum(sizes))
        for wheel in wheels:
            findings += _reread_with_wheel(wheel, workers)
    if not subject.is_copy:
        report.findings += findings
        return
    # The wheel is a copy, so its faults are the original's and only get warnings.
    report.warn("same-as-original", f"{subject.name} is the same as the original")
    for finding in findings[:_INHERITED_FAULTS_SHOWN]:
        report.warn("same-as-original", str(finding))


def _archive_faults(inventory: Inventory[Wheel]) -> Iterator[Finding]:
    wheel, name = inventory.wheel, inventory.name
    if wheel.archive:
        yield from (Finding("zip", name, fault) for fault in zip_faults(wheel.archive))
    for path in record_faults(inventory):
        yield Finding("record", name, f"RECORD is wrong about {path}")
    if not wheel.agrees_with_its_name:
        message = "METADATA and the file name disagree on the name or version"
        yield Finding("metadata", name, message)
    if wheel.manifest and wheel.manifest.role == "device" and not _tags_agree(wheel):
        yield Finding("tags", name, "WHEEL and the file name disagree on the tags")


def _tags_agree(wheel: Wheel) -> bool:
    try:
        stated = {tag for text in wheel.wheel_file.all("Tag") for tag in parse_tag(text)}
    except ValueError:
        return False
    return stated == wheel.name.tags


def _reread_with_wheel(wheel: Wheel, workers: Workers) -> list[Finding]:
    """Have the `wheel` library, which shares no code with kpack's reader, validate `RECORD`."""
    has_plain_name = wheel.path.name == str(wheel.name.without_variant())
    if not has_plain_name or wheel.dist_info.lower() != f"{wheel.name.stem}.dist-info/".lower():
        return []  # the library finds .dist-info only through the file name
    opening = threading.Lock()
    try:
        with WheelFile(wheel.path) as archive:

            def reread(name: str) -> None:
                # zipfile counts its open members without a lock.
                with opening:
                    file = archive.open(name)
                while chunk := file.read(CHUNK):
                    workers.advance(len(chunk))
                with opening:
                    file.close()

            workers.map(reread, wheel.members, lambda name: wheel.members[name].size)
    except _REFUSALS as error:
        return [Finding("record", wheel.path.name, f"the wheel library refuses it: {error}")]
    return []
