"""Check that every wrapper gives every GPU its code, through only what the GPU's extra brings."""

from collections.abc import Sequence

from kpack.commands.verify.report import Report
from kpack.commands.verify.subject import Subject
from kpack.comparison import Comparison
from kpack.formats.marker import Marker
from kpack.gpus.target_id import TargetId
from kpack.io.workers import Workers
from kpack.runtime import Runtime, installed_folder
from kpack.scan.inventory import Inventory
from kpack.sizes import counted
from kpack.wheels.names import installed_path
from kpack.wheels.reader import Wheel


def check_pack_keys(subject: Subject, report: Report) -> None:
    """Wrappers and pack keys must match up. A changed index or a foreign pack breaks that."""
    packed = {key for pack in subject.packs.values() for key in pack.kernels}
    is_partial = subject.manifest and subject.manifest.partial
    asked: set[str] = set()
    for name, binary in subject.split.items():
        keys = {w.content.key(w.index) for w in binary.wrappers if isinstance(w.content, Marker)}
        asked |= keys
        if not is_partial and (absent := sorted(keys - packed)):
            message = f"no pack has {absent[0]} ({counted(len(absent), 'key')} in all)"
            report.add("missing-kernel", f"{subject.name}: {name}", message)
    if not subject.has_all_sharers:
        report.unchecked.append("the kernels of hosts that share device wheels but were not given")
    elif subject.wheels.host in subject.sharers:
        _check_unasked_keys(subject, asked, report)


def _check_unasked_keys(subject: Subject, asked: set[str], report: Report) -> None:
    """A key in a shared pack is judged once all of its hosts have been seen."""
    for name, pack in subject.packs.items():
        place = subject.files[name].member.place if name in subject.files else name
        unasked, hosts_seen = report.unasked_keys.pop(place, (set(pack.kernels), 0))
        unasked -= asked
        if hosts_seen + 1 < len(subject.sharers):
            report.unasked_keys[place] = (unasked, hosts_seen + 1)
        elif unasked:
            message = f"no wrapper has the name and index of its key {min(unasked)}"
            report.add("wrong-index", name, message)


def check_kernels(subject: Subject, workers: Workers, report: Report) -> None:
    # Without the fat wheel, a GPU must get from its extra what it gets from all the wheels.
    before = (subject.original or subject.host).binaries
    reference = _runtime(subject, [] if subject.original else subject.inventories)
    runtimes: dict[TargetId, Runtime] = {}
    for gpu in subject.gpus:
        runtime = _runtime(subject, subject.installed_for(gpu))
        runtimes |= dict.fromkeys(subject.registry.devices(gpu, subject.targets), runtime)

    packs = subject.packs.values()
    packed_bytes = sum(kernel.size for pack in packs for kernel in pack.distinct_kernels())
    workers.begin("comparing kernels", packed_bytes + sum(b.unpacked_size for b in before.values()))
    comparison = Comparison(reference, runtimes, workers, packs)
    for name, old in before.items():
        new = subject.host.binaries.get(name)
        # Otherwise it went to a device wheel, or has a finding already.
        if new and len(new.wrappers) == len(old.wrappers):
            place, folder = f"{subject.name}: {name}", installed_folder(name)
            report.findings += comparison.compare(place, folder, old, new)
    report.findings += comparison.damage(packs)
    report.lookups += comparison.lookups


def _runtime(subject: Subject, installed: Sequence[Inventory[Wheel]]) -> Runtime:
    packs = {}
    for name, pack in subject.packs.items():
        if any(name in inventory.files for inventory in installed):
            packs[installed_path(name) or name] = pack
    return Runtime(subject.registry, packs.get)
