"""Check that every wrapper gives every GPU its code, through only what the GPU's extra brings."""

from collections.abc import Sequence

from kpack.formats.code_objects import size_of
from kpack.formats.marker import Marker, entry_names
from kpack.gpus.target_id import TargetId
from kpack.io.workers import Workers
from kpack.loaders.lookup import Runtime, distinct_code
from kpack.scan.inventory import Inventory
from kpack.sizes import counted
from kpack.validate.comparison import Comparison
from kpack.validate.wheels.report import Report
from kpack.validate.wheels.subject import Subject
from kpack.wheels.names import installed_folder, installed_path
from kpack.wheels.reader import Wheel


def check_pack_keys(subject: Subject, report: Report) -> None:
    """Wrappers and pack keys must match up. A changed index or a foreign pack breaks that."""
    packed = {key for pack in subject.packs.values() for key in pack.kernels}
    is_partial = subject.manifest and subject.manifest.partial
    asked: set[str] = set()
    for name, binary in subject.split.items():
        absent = []
        for wrapper in binary.wrappers:
            if isinstance(wrapper.content, Marker):
                keys = entry_names(wrapper.content, wrapper.index)
                asked.update(keys)
                absent += [key for key in keys if key not in packed]
        if absent and not is_partial:
            message = f"no pack has {min(absent)} ({counted(len(absent), 'key')} in all)"
            report.add("missing-kernel", f"{subject.name}: {name}", message)
    if not subject.has_all_sharers:
        report.unchecked.append("the kernels of hosts that share device wheels but were not given")
    elif subject.wheels.host in subject.sharers:
        _check_unasked_keys(subject, asked, report)


def _check_unasked_keys(subject: Subject, asked: set[str], report: Report) -> None:
    """A key in a shared pack is judged once all of its hosts have been seen."""
    own = {key.rpartition("#")[0] for key in asked}
    for name, pack in subject.packs.items():
        # kpack's own packs also have an empty entry for a wrapper that kept its bundle.
        empty = {k for k, code in pack.kernels.items() if not code and k.rpartition("#")[0] in own}
        place = subject.files[name].member.place if name in subject.files else name
        unasked, hosts_seen = report.unasked_keys.pop(place, (set(pack.kernels), 0))
        unasked -= asked | empty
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
    packed_bytes = sum(size_of(code) for pack in packs for code in distinct_code(pack))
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
        if subject.files[name].owner in installed:
            packs[installed_path(name) or name] = pack
    return Runtime(subject.registry, packs.get)
