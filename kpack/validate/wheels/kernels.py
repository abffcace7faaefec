"""Check that each GPU gets its code from every wrapper, with only what its extra installs."""

from kpack.formats.code_objects import size_of
from kpack.gpus.target_id import TargetId
from kpack.io.workers import Workers
from kpack.loaders.lookup import RuntimeModel, distinct_code, entries_sought, unused_entries
from kpack.sizes import counted
from kpack.validate.comparison import Comparison
from kpack.validate.wheels.subject import Subject
from kpack.wheels.names import installed_folder

# For each pack that hosts share: the entries that no host has asked for so far, and how many
# hosts have been seen.
UnusedEntries = dict[str, tuple[set[str], int]]


def check_pack_entries(subject: Subject, unused: UnusedEntries) -> None:
    """Check that wrappers and pack entries match up, to catch a changed index or foreign pack."""
    packed = {key for pack in subject.packs.values() for key in pack.kernels}
    is_partial = subject.manifest and subject.manifest.partial
    asked: set[str] = set()
    for name, binary in subject.split.items():
        sought = entries_sought(binary)
        asked.update(sought)
        absent = [key for key in sought if key not in packed]
        if absent and not is_partial:
            message = f"no pack has {min(absent)} ({counted(len(absent), 'key')} in all)"
            subject.report.add("missing-kernel", f"{subject.name}: {name}", message)
    if not subject.has_all_sharers:
        subject.report.skip("the kernels of hosts that share device wheels but were not given")
    elif subject.wheels.host in subject.sharers:
        _check_unused_entries(subject, asked, unused)


def _check_unused_entries(subject: Subject, asked: set[str], unused: UnusedEntries) -> None:
    """Report entries that no wrapper asks for. A shared pack waits until its last host."""
    for name, pack in subject.packs.items():
        place = subject.pack_files[name].member.place
        unasked, hosts_seen = unused.pop(place, (set(pack.kernels), 0))
        unasked &= unused_entries(pack, asked)
        if hosts_seen + 1 < len(subject.sharers):
            unused[place] = (unasked, hosts_seen + 1)
        elif unasked:
            message = f"no wrapper has the name and index of its key {min(unasked)}"
            subject.report.add("wrong-index", name, message)


def check_kernels(subject: Subject, workers: Workers) -> None:
    # Without the fat wheel, a GPU must get from its extra what it gets from all the wheels.
    before, registry = (subject.original or subject.host).binaries, subject.registry
    reference = RuntimeModel(registry, ({} if subject.original else subject.all_packs).get)
    runtimes: dict[TargetId, RuntimeModel] = {}
    for gpu in subject.gpus:
        runtime = RuntimeModel(registry, subject.packs_in(subject.installed_for(gpu)).get)
        runtimes |= dict.fromkeys(registry.devices(gpu, subject.targets), runtime)

    packs, report = subject.packs.values(), subject.report
    packed_bytes = sum(size_of(code) for pack in packs for code in distinct_code(pack))
    workers.begin("comparing kernels", packed_bytes + sum(b.unpacked_size for b in before.values()))
    comparison = Comparison(reference, runtimes, workers, subject.packs)
    for name, old in before.items():
        new = subject.host.binaries.get(name)
        # Otherwise it went to a device wheel, or has been reported already.
        if new and len(new.wrappers) == len(old.wrappers):
            place, folder = f"{subject.name}: {name}", installed_folder(name)
            report.findings += comparison.compare(place, folder, old, new)
    report.findings += comparison.damage()
    report.lookups += comparison.lookups
