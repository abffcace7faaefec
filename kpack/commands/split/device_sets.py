"""Gather the files of one set of device wheels: one host's or, with --share, one platform's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from kpack.commands.split.options import SplitOptions
from kpack.commands.split.packing import PackedWheel
from kpack.commands.split.packs import plan_packs
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError, located
from kpack.formats.marker import PLACEHOLDER
from kpack.formats.pack import Kernel, write_pack
from kpack.gpus.databases import Database
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.io.streams import sha256
from kpack.output.writer import Item, Writer, renamed
from kpack.sizes import format_size, some_of
from kpack.split_metadata import LICENCE_FILE
from kpack.wheels.names import WheelName, escaped

# The share of the kernels that a host may leave unused before the report mentions it.
_NEGLIGIBLE_SHARE = 0.2


@dataclass(frozen=True)
class DeviceFiles:
    """The bulky part of a device set.

    Attributes:
        by_key: The packs and database files, under the key of the GPUs that need them.
        licences: The host's licence files, named as below `.dist-info`. Each wheel gets a copy.
        leaving: The members that leave the hosts: those that move, and those that are dropped.
    """

    by_key: Mapping[str, Sequence[Item]]
    licences: Sequence[Item]
    leaving: frozenset[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceSet:
    """What the device wheels of some hosts will hold, however it is grouped.

    Attributes:
        hosts: One host or, with --share, all of a platform.
        name: The device wheels' file name, but for the project.
        shared_by: With --share, the hosts' file names.
        build: The hash that ties the hosts and their device wheels together.
        gpus: The GPUs that any of the hosts serves.
        users: For each key that has files, the GPUs that need them. A key is a target's, a
            generic target's or a group's.
        stored_bytes: For each key, the compressed size of its files.
        pack_hashes: The SHA-256 of each pack, by member name.
        files: Fetches the rest from scratch space.
        notices: The warnings that concern all of the hosts.
    """

    hosts: tuple[PackedWheel, ...]
    name: WheelName
    shared_by: tuple[str, ...]
    build: str
    gpus: tuple[str, ...]
    users: Mapping[str, frozenset[str]]
    stored_bytes: Mapping[str, int]
    pack_hashes: Mapping[str, str]
    files: Callable[[], DeviceFiles]
    notices: tuple[Notice, ...]


class _Gathered:
    """The hosts' device files, taken in one host at a time."""

    def __init__(self) -> None:
        self.offers: dict[str, dict[str, dict[TargetId, Kernel]]] = {}  # by pack path, then key
        self.databases: dict[str, Database] = {}
        # The database files that every host has, with the same bytes.
        self.common: dict[str, Item] = {}
        self.licences: list[Item] = []
        self.kernels: dict[bytes, Kernel] = {}
        self.most_bytes_of_one_host = 0

    def add(self, host: PackedWheel, is_first: bool) -> None:
        contents = host.contents()
        offers = self.offers.setdefault(host.pack_path, {})
        for key, hashes in contents.offers.items():
            for target, digest in hashes.items():
                kernel = self.kernels.setdefault(digest, contents.kernels[digest])
                offers.setdefault(key, {})[target] = kernel
        own_bytes = _kernel_bytes(contents.kernels)
        self.most_bytes_of_one_host = max(self.most_bytes_of_one_host, own_bytes)
        self.databases |= contents.databases
        if is_first:
            self.common = {name: contents.items[name] for name in contents.databases}
            self.licences = _licences(contents.items, host.wheel.dist_info)
        for name, item in list(self.common.items()):
            if name not in contents.databases or contents.items[name].sha256 != item.sha256:
                del self.common[name]


class _Shares:
    """For each key, its files and the GPUs that need them."""

    def __init__(self) -> None:
        self.files: dict[str, list[Item]] = {}
        self.users: dict[str, set[str]] = {}

    def add(self, key: str, items: Iterable[Item], gpus: Iterable[str]) -> None:
        self.files.setdefault(key, []).extend(items)
        self.users.setdefault(key, set()).update(gpus)


def gather_device_set(
    hosts: Sequence[PackedWheel], options: SplitOptions, writer: Writer, in_memory: bool
) -> DeviceSet:
    """Write the packs of `hosts`, and sort their database files by the GPUs that read them."""
    gpus = options.registry.ordered({gpu for host in hosts for gpu in host.gpus})
    gathered = _Gathered()
    for host in hosts:
        gathered.add(host, is_first=host is hosts[0])

    shares = _Shares()
    pack_hashes = _add_packs(gathered, gpus, hosts, options, writer, shares)
    leaving, differing = _add_databases(gathered, gpus, options, shares)

    files = DeviceFiles(shares.files, gathered.licences, frozenset(leaving))
    return DeviceSet(
        hosts=tuple(hosts),
        name=_shared_name(hosts) if options.share else hosts[0].wheel.name,
        shared_by=tuple(str(host.wheel.name) for host in hosts) if options.share else (),
        build=_build_of(hosts),
        gpus=gpus,
        users={key: frozenset(own) for key, own in shares.users.items()},
        stored_bytes={key: _stored_size(items) for key, items in shares.files.items()},
        pack_hashes=pack_hashes,
        files=writer.scratch.park(files, in_memory),
        notices=(*_differing_code_notes(gathered), *_differing_notes(differing)),
    )


def _add_packs(
    gathered: _Gathered,
    gpus: Sequence[str],
    hosts: Sequence[PackedWheel],
    options: SplitOptions,
    writer: Writer,
    shares: _Shares,
) -> dict[str, str]:
    """Returns the SHA-256 of each pack, by member name."""
    registry, first = options.registry, hosts[0].wheel
    compressed = options.compression_level != 0
    started = []
    for pack_path, offers in gathered.offers.items():
        # Which host brought a key depends on the order of the inputs.
        in_order = dict(sorted(offers.items())) if options.share else offers
        for planned in plan_packs(in_order, gpus if options.choice else registry.gpus, registry):
            with located(first.path.name):
                content = write_pack(planned.pack, escaped(first.name.project), compressed)
            name = pack_path.replace(PLACEHOLDER, planned.pack.processor)
            started.append((planned, writer.start(name, first.new_stamp, content, not compressed)))
    hashes = {}
    for planned, finish in started:
        item = finish()
        shares.add(planned.pack.processor, [item], planned.gpus)
        hashes[item.member.name] = item.sha256.hex()
    return hashes


def _add_databases(
    gathered: _Gathered, gpus: Sequence[str], options: SplitOptions, shares: _Shares
) -> tuple[set[str], list[str]]:
    """Returns the files that leave the hosts, and those that stay because the hosts differ."""
    leaving, differing = set(), []
    # Worked out once for each kind of file: there can be 66,000 files of a few dozen kinds.
    readers, keys = {}, {}
    for database in set(gathered.databases.values()):
        readers[database] = [gpu for gpu in database.gpus if gpu in gpus]
        keys[database] = _key_for(database, readers[database], options.registry)
    for name, database in gathered.databases.items():
        if options.choice and not readers[database]:
            leaving.add(name)
        elif name in gathered.common:
            shares.add(keys[database], [gathered.common[name]], readers[database])
            leaving.add(name)
        else:
            differing.append(name)
    return leaving, differing


def _stored_size(items: Iterable[Item]) -> int:
    return sum(item.member.stored.size for item in items)


def _kernel_bytes(kernels: Mapping[bytes, Kernel]) -> int:
    return sum(kernel.stored.size for kernel in kernels.values())


def _licences(items: Mapping[str, Item], dist_info: str) -> list[Item]:
    licences = []
    for name, item in items.items():
        below = name.removeprefix(dist_info)
        if name.startswith(dist_info) and LICENCE_FILE.fullmatch(below):
            licences.append(renamed(item, below))
    return licences


def _key_for(database: Database, readers: Iterable[str], registry: Registry) -> str:
    """The file's own key or, if other GPUs borrow it, the smallest group that has them all."""
    for key in registry.chain(database.key):
        if set(readers).issubset(registry.members(key)):
            return key
    return database.key


def _shared_name(hosts: Sequence[PackedWheel]) -> WheelName:
    """A name that installs for every Python, wherever one of `hosts` does."""
    wheels = [host.wheel for host in hosts]
    if len({wheel.is_purelib for wheel in wheels}) > 1:
        raise KpackError(
            f"the wheels of {wheels[0].name.stem} differ in Root-Is-Purelib",
            "they may be installed in different folders, so split them without --share",
        )
    platforms = sorted({tag.platform for wheel in wheels for tag in wheel.name.tags})
    newest = max((wheel.name for wheel in wheels), key=lambda name: name.build_order)
    return replace(newest, tag=f"py3-none-{'.'.join(platforms)}")


def _build_of(hosts: Sequence[PackedWheel]) -> str:
    if len(hosts) == 1:
        return hosts[0].build
    return sha256(sorted(host.build.encode() for host in hosts)).hex()


def _differing_code_notes(gathered: _Gathered) -> tuple[Notice, ...]:
    total = _kernel_bytes(gathered.kernels)
    unused = total - gathered.most_bytes_of_one_host
    if unused <= total * _NEGLIGIBLE_SHARE:
        return ()
    message = (
        f"the Python versions' device code differs: a host never loads {format_size(unused)} of the"
        f" {format_size(total)} of shared kernels. Without --share, each user downloads less"
    )
    return (notice("not-shared", message),)


def _differing_notes(names: Sequence[str]) -> tuple[Notice, ...]:
    if not names:
        return ()
    message = f"{some_of(names)} stayed in the hosts: the Python versions' files are not the same"
    return (notice("not-shared", message),)
