"""Break down the compressed size of a wheel.

The archive records each member's compressed size. Within a library, the checkpoints of its deflate
stream show how much of that is GPU code.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from kpack.binary.fatbin import FatBinary
from kpack.commands.inspect.contents import Contents
from kpack.commands.inspect.results import Download
from kpack.commands.inspect.tally import in_gpu_order
from kpack.formats.bundle import Bundle
from kpack.gpus.target_id import TargetId
from kpack.loaders.lookup import processors_of
from kpack.wheels.deflate.inflation import Checkpoint
from kpack.wheels.members import Member
from kpack.wheels.reader import Wheel
from kpack.wheels.zip import layout as zip_layout

# For each bundle, the bytes of the download that each target's code accounts for.
Shares = Mapping[Bundle, Mapping[TargetId, float]]


def archived_size(member: Member) -> int:
    """Return the bytes that `member` takes in the archive, including both of its ZIP headers."""
    headers = zip_layout.LOCAL.size + zip_layout.CENTRAL.size + 2 * len(member.name)
    return member.stored.size + headers


def code_shares(contents: Contents[Wheel]) -> Shares:
    """Estimate the bytes of the download that each code object in the libraries takes."""
    shares: dict[Bundle, Mapping[TargetId, float]] = {}
    for name, binary in contents.inventory.fat_libraries.items():
        shares.update(_shares_in(binary, contents.examined[name].checkpoints))
    return shares


def _shares_in(binary: FatBinary, checkpoints: Sequence[Checkpoint]) -> Shares:
    section = binary.code
    if section is None:
        return {}
    shares: dict[Bundle, dict[TargetId, float]] = {}
    for address, bundle in binary.bundles.items():
        start, own = section.offset_of(address), shares.setdefault(bundle, {})
        code_size = sum(entry.size for entry in bundle.code_objects.values())
        for target, entry in bundle.code_objects.items():
            if bundle.envelope:
                # The entries are compressed together, so divide the bundle in proportion to size.
                own[target] = bundle.data.size * entry.size / (code_size or 1)
            else:
                own[target] = packed_size(checkpoints, start + entry.offset, entry.size)
    # Measured one by one, small code objects would lose bytes to the padding between them.
    total = packed_size(checkpoints, section.offset, section.size)
    for kept in binary.pinned:
        if kept.start not in binary.bundles:
            total -= packed_size(checkpoints, section.offset_of(kept.start), len(kept))
    measured = sum(by_processor(shares, shares).values())
    for own in shares.values():
        for target in own:
            own[target] *= total / (measured or 1)
    return shares


def by_processor(bundles: Iterable[Bundle], shares: Shares) -> dict[str, float]:
    """Return the bytes of the download that the code in `bundles` takes, by processor."""
    sums: dict[str, float] = {}
    for bundle in bundles:
        for target, share in shares.get(bundle, {}).items():
            sums[target.processor] = sums.get(target.processor, 0) + share
    return sums


def packed_size(checkpoints: Sequence[Checkpoint], offset: int, size: int) -> float:
    """Estimate the compressed size of the `size` uncompressed bytes at `offset`."""
    return _packed_offset(checkpoints, offset + size) - _packed_offset(checkpoints, offset)


def _packed_offset(checkpoints: Sequence[Checkpoint], offset: int) -> float:
    """Estimate the position in the compressed stream of the uncompressed `offset`."""
    index = bisect_right(checkpoints, offset, key=lambda point: point.plain)
    if index == len(checkpoints):
        return checkpoints[-1].packed
    before, after = checkpoints[index - 1], checkpoints[index]
    fraction = (offset - before.plain) / (after.plain - before.plain)
    return before.packed + fraction * (after.packed - before.packed)


def break_down(contents: Contents[Wheel], shares: Shares) -> Download:
    """Divide the wheel's size into parts that add up to it."""
    inventory, wheel = contents.inventory, contents.listed.wheel
    code: Counter[str] = Counter()
    databases: Counter[str] = Counter()
    host_code = other_code = 0
    for name, member in wheel.members.items():
        left, unpacked = archived_size(member), member.size
        if name in contents.packs:
            # Its processors' code is compressed together, so each gets an even part.
            processors = processors_of(contents.packs[name])
            code.update({processor: left // len(processors) for processor in processors})
        elif name in inventory.databases:
            databases[inventory.databases[name].key] += left
        elif found := contents.examined.get(name):
            if found.binary and found.binary.code:
                unpacked -= found.binary.code.size
                for processor, size in by_processor(found.binary.bundles.values(), shares).items():
                    code[processor] += int(size)
                    left -= int(size)
            # Other GPU code is assumed to compress as well as the rest of its file.
            embedded = sum(other.size for other in found.other_code)
            embedded_share = left * embedded // max(unpacked, embedded, 1)
            other_code += embedded_share
            if found.checkpoints:
                host_code += left - embedded_share
    return Download(
        host_code=host_code,
        code=in_gpu_order(code, inventory.registry),
        databases=in_gpu_order(databases, inventory.registry),
        other_code=other_code,
        rest=wheel.size - host_code - code.total() - databases.total() - other_code,
    )
