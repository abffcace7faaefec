"""Break down the compressed size of a wheel.

The archive records each member's compressed size. Within a library, the checkpoints of its deflate
stream show how much of that is GPU code.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence

from kpack.binary.fatbin import FatBinary
from kpack.commands.inspect.contents import Contents
from kpack.commands.inspect.results import Download
from kpack.commands.inspect.tally import in_gpu_order
from kpack.formats.code_objects import CodeObject
from kpack.loaders.interface import Pack
from kpack.loaders.lookup import processors_of
from kpack.wheels.deflate.inflation import Checkpoint
from kpack.wheels.members import Member
from kpack.wheels.reader import Wheel
from kpack.wheels.zip import layout as zip_layout

# The bytes of the download that each code object accounts for.
Shares = Mapping[CodeObject, float]


def is_downloadable(wheel: Wheel) -> bool:
    """Whether the wheel has no bzip2 or LZMA members, which package indexes refuse."""
    return all(member.crc is not None for member in wheel.members.values())


def archived_size(member: Member) -> int:
    """Return the bytes that `member` takes in the archive, including both of its ZIP headers."""
    headers = zip_layout.LOCAL.size + zip_layout.CENTRAL.size + 2 * len(member.name)
    return member.stored.size + headers


def code_shares(contents: Contents) -> Shares:
    """Estimate the bytes of the download that each code object in the libraries takes."""
    shares = {}
    for name, binary in contents.inventory.fat_libraries.items():
        shares.update(_shares_in(binary, contents.checkpoints[name]))
    return shares


def _shares_in(binary: FatBinary, checkpoints: Sequence[Checkpoint]) -> dict[CodeObject, float]:
    section = binary.code
    if section is None:
        return {}
    weights = {}
    for address, bundle in binary.bundles.items():
        start = section.offset_of(address)
        entries = [entry for entry in bundle.code_objects.values() if entry.size]
        code_size = sum(entry.size for entry in entries)
        for entry in entries:
            if bundle.envelope:
                # The entries are compressed together, so divide the bundle in proportion to size.
                weights[bundle, entry] = bundle.data.size * entry.size / code_size
            else:
                weights[bundle, entry] = packed_size(checkpoints, start + entry.offset, entry.size)
    # Measured one by one, small code objects would lose bytes to the padding between them.
    total = packed_size(checkpoints, section.offset, section.size)
    for kept in binary.pinned:
        if kept.start not in binary.bundles:
            total -= packed_size(checkpoints, section.offset_of(kept.start), len(kept))
    total_weight = sum(weights.values())
    if not total_weight:
        return dict.fromkeys(weights, 0.0)
    return {code: total * weight / total_weight for code, weight in weights.items()}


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


def break_down(wheel: Wheel, contents: Contents, shares: Shares) -> Download:
    """Divide the wheel's size into parts that add up to it."""
    inventory = contents.inventory
    code: Counter[str] = Counter()
    databases: Counter[str] = Counter()
    host_code = other_code = 0
    for name, member in wheel.members.items():
        if name in contents.packs:
            code.update(_divided(archived_size(member), contents.packs[name]))
        elif name in inventory.databases:
            databases[inventory.databases[name].key] += archived_size(member)
        elif name in contents.checkpoints:
            own_code = by_processor(inventory.libraries.get(name), shares)
            code.update(own_code)
            left = archived_size(member) - own_code.total()
            embedded = _embedded_share(name, contents, left)
            other_code += embedded
            host_code += left - embedded
        elif name in contents.other_code:
            other_code += _embedded_share(name, contents, archived_size(member))
    return Download(
        host_code=host_code,
        code=in_gpu_order(code, inventory.registry),
        databases=in_gpu_order(databases, inventory.registry),
        other_code=other_code,
        rest=wheel.size - host_code - code.total() - databases.total() - other_code,
    )


def _divided(size: int, pack: Pack) -> dict[str, int]:
    """Divide `size` evenly among the pack's processors, whose code is compressed together."""
    processors = processors_of(pack)
    return {processor: size // len(processors) for processor in processors}


def by_processor(binary: FatBinary | None, shares: Shares) -> Counter[str]:
    """Return the bytes of the download that `binary`'s code objects take, by processor."""
    if binary is None:
        return Counter()
    sums: dict[str, float] = {}
    for bundle in binary.bundles.values():
        for target, entry in bundle.code_objects.items():
            sums[target.processor] = sums.get(target.processor, 0) + shares.get((bundle, entry), 0)
    return Counter({processor: int(size) for processor, size in sums.items()})


def _embedded_share(name: str, contents: Contents, packed: int) -> int:
    """Estimate how much of `packed` is the file's other GPU code, assuming even compression."""
    embedded = sum(found.size for found in contents.other_code.get(name, ()))
    size = contents.sizes[name]
    binary = contents.inventory.libraries.get(name)
    if binary and binary.code:
        size -= binary.code.size
    return packed * embedded // max(size, embedded, 1)
