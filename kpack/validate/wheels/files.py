"""Compare files with the fat wheel's, or with those that kpack writes."""

from collections.abc import Iterable, Mapping

from kpack.scan.inventory import Inventory
from kpack.validate.contents import OwnedMember
from kpack.validate.report import Report
from kpack.validate.wheels.subject import Subject
from kpack.wheels.members import Member
from kpack.wheels.reader import Wheel


def file_faults(
    wheel: Wheel, names: Iterable[str], expected: Mapping[str, bytes]
) -> dict[str, str]:
    """Compare the members `names` with the files that kpack writes. Return the faults by name."""
    faults = {}
    for name in sorted({*names, *expected}):
        member, content = wheel.members.get(name), expected.get(name)
        if member is None:
            faults[name] = f"{name} is missing"
        elif content is None:
            faults[name] = f"kpack does not write {name}"
        elif member.is_link or member.size != len(content) or b"".join(member.chunks()) != content:
            faults[name] = f"{name} is not as kpack writes it"
    return faults


def check_files(subject: Subject) -> None:
    """Compare every file outside `.dist-info` with the fat wheel."""
    original = subject.original
    if original is None:
        return
    before = {subject.name_in_host(member): member for member in original.wheel.payload}
    installed = {gpu: subject.installed_for(gpu) for gpu in subject.gpus}
    unserved = {}  # for each wheel, the GPUs whose extra does not install it
    for inventory in subject.inventories:
        unserved[inventory] = [gpu for gpu in subject.gpus if inventory not in installed[gpu]]
    new_names = {old: new for new, old in subject.fat_names.items() if old in before}
    explained = {new_names.get(path, path) for path in before}
    for path, member in before.items():
        readers = _readers(member, original, subject)
        if owned := subject.files.get(new_names.get(path, path)):
            _compare(member, owned, original, path in subject.readers, subject.report)
            without = [gpu for gpu in unserved[owned.owner] if readers is None or gpu in readers]
            if without:
                message = f"the extra for {without[0]} does not bring {member.name}"
                subject.add("missing-file", message)
        elif not (subject.manifest and subject.manifest.partial and readers == []):
            subject.add("missing-file", f"{member.name} is in none of the wheels")
    explained |= {*subject.pack_files, *subject.loaders, *subject.additions}
    for path, owned in subject.files.items():
        if path not in explained:
            subject.report.add("changed-file", owned.member.place, "the original does not have it")


def _readers(member: Member, original: Inventory[Wheel], subject: Subject) -> list[str] | None:
    """List the supported GPUs that need a database file. Return None for any other file."""
    database = original.databases.get(member.name)
    if database is None:
        return None
    return [gpu for gpu in database.gpus if gpu in subject.gpus and gpu in original.gpus]


def _compare(
    old: Member, owned: OwnedMember, original: Inventory[Wheel], is_reader: bool, report: Report
) -> None:
    new = owned.member
    if old.installed_mode != new.installed_mode:
        message = f"its mode was {old.stamp.mode:o}, and is {new.stamp.mode:o}"
        report.add("changed-file", new.place, message)
    is_same = original.sha256[old.name] == owned.sha256
    # Other passes check a library that changed within the host.
    is_in_host = owned.owner.wheel.name.project == original.wheel.name.project
    is_library = old.name in original.libraries and old.name in owned.owner.binaries
    if not is_same and not (is_in_host and (is_library or is_reader)):
        report.add("changed-file", new.place, "it differs from the original")
