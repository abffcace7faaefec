"""Write one pack for each processor, in AMD's format."""

from collections.abc import Collection, Iterable, Iterator

from kpack.errors import located
from kpack.formats.marker import PLACEHOLDER
from kpack.formats.pack import PackedCodeObject, RocmPack, write_pack
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.loaders.interface import PackedCode, PackFile, PackSet
from kpack.loaders.rocm.splitter import Kernels
from kpack.output.writer import Writer
from kpack.wheels.names import escaped

# For each entry name, the code object of each target.
_Offers = dict[str, dict[TargetId, PackedCodeObject]]


def write_packs(codes: Iterable[PackedCode], wanted: PackSet, writer: Writer) -> list[PackFile]:
    """Implement `Loader.write_packs`. A pack stores each distinct code object once."""
    offers: dict[str, _Offers] = {}  # by pack path
    kernels: dict[bytes, PackedCodeObject] = {}
    for code in codes:
        assert isinstance(code, Kernels)
        by_name = offers.setdefault(code.pack_path, {})
        for name, hashes in code.offers.items():
            for target, digest in hashes.items():
                kernel = kernels.setdefault(digest, code.kernels[digest])
                by_name.setdefault(name, {})[target] = kernel
    host, started = wanted.host, []
    is_compressed = any(kernel.compressed for kernel in kernels.values())
    for pack_path, by_name in offers.items():
        # Sort shared entries: which host added an entry depends on the order of the inputs.
        in_order = dict(sorted(by_name.items())) if wanted.is_shared else by_name
        for pack, gpus in _plan_packs(in_order, wanted.gpus, wanted.registry):
            with located(host.path.name):
                content = write_pack(pack, escaped(host.name.project), is_compressed)
            path = pack_path.replace(PLACEHOLDER, pack.processor)
            finish = writer.start(path, host.new_stamp, content, not is_compressed)
            started.append((finish, pack.processor, gpus))
    items = [(finish(), processor, gpus) for finish, processor, gpus in started]
    return [PackFile(item, key, {key: gpus}, item.member.stored.size) for item, key, gpus in items]


def _plan_packs(
    offers: _Offers, gpus: Collection[str], registry: Registry
) -> Iterator[tuple[RocmPack, list[str]]]:
    """Yield a pack for each processor that `gpus` need, with those of them that open it."""
    present = {target for offer in offers.values() for target in offer}
    processors = registry.ordered({target.processor for target in present})
    for processor in processors:
        members, users = registry.members(processor), []
        for gpu in members:
            # A GPU's own pack also holds the generic code that it needs.
            if gpu in gpus and (gpu == processor or gpu not in processors):
                users.append(gpu)
        # A generic pack that no GPU opens still holds code that `merge` has to give back.
        if users or not members or set(members).issubset(gpus):
            yield _pack(processor, present, offers, registry), users


def _pack(processor: str, present: set[TargetId], offers: _Offers, registry: Registry) -> RocmPack:
    """Build the pack for `processor`.

    The loader stops at the first target that a pack lists, even if an entry is missing there. So
    under each target, every entry gets what the runtime would have picked from its bundle, even if
    that is less specific or generic code.
    """
    relevant = (processor, registry.nodes[processor].generic)
    settings = _with_unions(target.flags for target in present if target.processor in relevant)
    targets = [TargetId(processor, flags) for flags in settings]
    preferences = {str(target): registry.candidates(target) for target in targets}
    kernels: dict[str, dict[str, PackedCodeObject]] = {}
    for key, offer in offers.items():
        for target, candidates in preferences.items():
            for candidate in candidates:
                if candidate in offer:
                    kernels.setdefault(key, {})[target] = offer[candidate]
                    break
    return RocmPack(processor, tuple(preferences), kernels)


def _with_unions(settings: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Add the combinations of feature settings, so that each mode has one best match.

    For example, `sramecc+` and `xnack+` add `sramecc+:xnack+`.
    """
    closed: set[tuple[str, ...]] = set()
    for flags in set(settings):
        unions = {tuple(sorted({*flags, *other})) for other in closed}
        closed.add(flags)
        for union in unions:
            sets_each_feature_once = len({flag[:-1] for flag in union}) == len(union)
            if sets_each_feature_once:
                closed.add(union)
    return sorted(closed)
