"""Check one wheel as an installer and an index would."""

import threading
import zipfile
from collections.abc import Iterator

from packaging.tags import parse_tag
from wheel.wheelfile import WheelError, WheelFile

from kpack.io.streams import CHUNK
from kpack.io.workers import Workers
from kpack.results import Finding
from kpack.scan.inventory import Inventory
from kpack.scan.wheel import record_faults
from kpack.wheels.reader import Wheel
from kpack.wheels.zip_reader import strict_faults


def check_archive(inventory: Inventory[Wheel]) -> Iterator[Finding]:
    wheel = inventory.wheel
    name = wheel.path.name
    if wheel.archive:
        yield from (Finding("zip", name, fault) for fault in strict_faults(wheel.archive))
    for path in record_faults(inventory):
        yield Finding("record", name, f"RECORD is wrong about {path}")
    if not wheel.agrees_with_its_name:
        yield Finding(
            "metadata", name, "METADATA and the file name disagree on the name or version"
        )
    if wheel.manifest and wheel.manifest.role == "device" and not _tags_agree(wheel):
        yield Finding("tags", name, "WHEEL and the file name disagree on the tags")


def _tags_agree(wheel: Wheel) -> bool:
    try:
        stated = {tag for text in wheel.wheel_file.all("Tag") for tag in parse_tag(text)}
    except ValueError:
        return False
    return stated == wheel.name.tags


def reread_with_wheel(wheel: Wheel, workers: Workers) -> list[Finding]:
    """Have the `wheel` library, which shares no code with kpack's reader, validate `RECORD`."""
    expected = f"{wheel.name.stem}.dist-info/".lower()
    is_standard = (
        wheel.path.name == str(wheel.name.without_variant()) and wheel.dist_info.lower() == expected
    )
    if not is_standard:
        return []  # it finds .dist-info only through the file name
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
    except (WheelError, zipfile.BadZipFile, ValueError, KeyError, NotImplementedError) as error:
        return [Finding("record", wheel.path.name, f"the wheel library refuses it: {error}")]
    return []
