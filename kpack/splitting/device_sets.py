"""Gather the files of one set of device wheels: one host's or, with --share, one platform's."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.gpus.databases import Database
from kpack.io.streams import sha256
from kpack.loaders.interface import PackedCode, PackFile, PackSet
from kpack.output.writer import ReadyMember, Writer, renamed
from kpack.release.layout import database_key
from kpack.release.metadata import LICENCE_FILE
from kpack.release.versions import newest_build
from kpack.sizes import format_size, some_of
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.wheels.names import WheelName

# The fraction of the kernels that a host may leave unused before the report mentions it.
_NEGLIGIBLE_SHARE = 0.2


@dataclass(frozen=True)
class DeviceFiles:
    """The bulky part of a device set.

    Attributes:
        by_key: The packs and database files, under the key of the GPUs that need them.
        licences: The host's licence files, relative to `.dist-info`. Each wheel gets a copy.
        leaving: The members that leave the hosts: those that move, and those that are dropped.
    """

    by_key: Mapping[str, Sequence[ReadyMember]]
    licences: Sequence[ReadyMember]
    leaving: frozenset[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceSet:
    """What the device wheels of some hosts will hold, however it is grouped.

    Attributes:
        hosts: One host or, with --share, all hosts of a platform.
        name: The device wheels' file name, except for the project part.
        shared_by: With --share, the hosts' file names.
        build: The hash that ties the hosts and their device wheels together.
        gpus: The GPUs that any of the hosts supports.
        users: For each key that has files or code, the GPUs that need them. A key names a target, a
            generic target or a group.
        filed_under: For each of those keys, the one whose files include its own. That is another
            key only for a processor whose code lies in a group's pack, and that has no other file.
        moves_databases: Whether any database file leaves the hosts.
        fixed_files: For database files that keep their paths, by `LIBRARY/KEY`, the key that they
            are filed under. None if they stay in the hosts.
        own_bytes: For each GPU, the estimated size of its files in a wheel of its own.
        pack_hashes: The SHA-256 of each pack, by member name.
        files: Loads the `DeviceFiles` from scratch space.
        notices: The warnings that concern all of the hosts.
    """

    hosts: tuple[PreparedWheel, ...]
    name: WheelName
    shared_by: tuple[str, ...]
    build: str
    gpus: tuple[str, ...]
    users: Mapping[str, frozenset[str]]
    filed_under: Mapping[str, str]
    moves_databases: bool
    fixed_files: Mapping[str, str | None]
    own_bytes: Mapping[str, int]
    pack_hashes: Mapping[str, str]
    files: Callable[[], DeviceFiles]
    notices: tuple[Notice, ...]


class _HostFiles:
    """The hosts' device files, collected one host at a time."""

    def __init__(self) -> None:
        self.databases: dict[str, Database] = {}
        self.at_fixed_paths: set[str] = set()
        self.staying: set[Database] = set()
        # The database files that every host has, with the same bytes.
        self.common: dict[str, ReadyMember] = {}
        self.licences: list[ReadyMember] = []
        self.code_sizes: dict[bytes, int] = {}
        self.most_bytes_of_one_host = 0

    def add(self, host: PreparedWheel, is_first: bool) -> PackedCode:
        contents = host.contents()
        sizes = contents.code.sizes
        self.code_sizes |= sizes
        self.most_bytes_of_one_host = max(self.most_bytes_of_one_host, sum(sizes.values()))
        self.databases |= contents.databases
        self.at_fixed_paths.update(contents.at_fixed_paths)
        self.staying.update(contents.staying)
        if is_first:
            self.common = {name: contents.items[name] for name in contents.databases}
            self.licences = _licences(contents.items, host.wheel.dist_info)
        for name, item in list(self.common.items()):
            if name not in contents.databases or contents.items[name].sha256 != item.sha256:
                del self.common[name]
        return contents.code


class _FilesByKey:
    def __init__(self) -> None:
        self.files: dict[str, list[ReadyMember]] = {}
        self.users: dict[str, set[str]] = {}
        self.pack_keys: dict[str, str] = {}
        self.fixed_files: dict[str, str | None] = {}
        self.has_databases = False
        self.own_bytes: Counter[str] = Counter()

    def add(self, key: str, items: Iterable[ReadyMember], gpus: Collection[str], size: int) -> None:
        """File `items` under `key`. `size` is what they add to a wheel for just one of `gpus`."""
        self.files.setdefault(key, []).extend(items)
        self.users.setdefault(key, set()).update(gpus)
        self.own_bytes.update(dict.fromkeys(gpus, size))

    def add_pack(self, pack: PackFile) -> None:
        """File `pack` under its key. Every GPU that uses it then needs that key."""
        for processor, gpus in pack.users.items():
            self.add(processor, [], gpus, pack.processor_bytes)
            self.pack_keys[processor] = pack.key
        everyone = {gpu for gpus in pack.users.values() for gpu in gpus}
        self.add(pack.key, [pack.item], everyone, 0)


def gather_device_set(
    hosts: Sequence[PreparedWheel], is_shared: bool, options: SplitOptions, writer: Writer
) -> DeviceSet:
    """Write the packs of `hosts`, and sort their database files by the GPUs that read them."""
    registry = options.registry
    gpus = registry.ordered({gpu for host in hosts for gpu in host.gpus})
    wanted = PackSet(
        host=hosts[0].wheel,
        gpus=gpus if options.gpus else registry.gpus,
        is_shared=is_shared,
        is_compressed=options.compression_level != 0,
        registry=registry,
    )
    gathered, shares = _HostFiles(), _FilesByKey()
    codes = (gathered.add(host, is_first=host is hosts[0]) for host in hosts)
    packs = options.loader.write_packs(codes, wanted, writer)
    for pack in packs:
        shares.add_pack(pack)
    leaving, differing = _add_databases(gathered, gpus, options, shares)

    files = DeviceFiles(shares.files, gathered.licences, frozenset(leaving))
    return DeviceSet(
        hosts=tuple(hosts),
        name=_shared_name(hosts) if is_shared else hosts[0].wheel.name,
        shared_by=tuple(str(host.wheel.name) for host in hosts) if is_shared else (),
        build=_build_of(hosts),
        gpus=gpus,
        users={key: frozenset(own) for key, own in shares.users.items()},
        filed_under={
            key: key if own else shares.pack_keys[key] for key, own in shares.files.items()
        },
        moves_databases=shares.has_databases,
        fixed_files=shares.fixed_files,
        own_bytes=dict(shares.own_bytes),
        pack_hashes={pack.item.member.name: pack.item.sha256.hex() for pack in packs},
        files=writer.scratch.park(files),
        notices=(*_differing_code_notes(gathered), *_differing_notes(differing)),
    )


def _add_databases(
    gathered: _HostFiles, gpus: Sequence[str], options: SplitOptions, shares: _FilesByKey
) -> tuple[set[str], list[str]]:
    """Add the database files to `shares`.

    Return the files that leave the hosts, and those that stay because the hosts' copies differ.
    """
    leaving, differing = set(), []
    # Worked out once for each kind of file: there can be 66,000 files of a few dozen kinds.
    readers, keys = {}, {}
    for database in set(gathered.databases.values()):
        readers[database] = [gpu for gpu in database.gpus if gpu in gpus]
        keys[database] = database_key(database, readers[database], options.registry)
    for database in gathered.staying:
        shares.fixed_files[f"{database.library}/{database.key}"] = None
    for name, database in gathered.databases.items():
        if options.gpus and not readers[database]:
            leaving.add(name)
        elif name in gathered.common:
            item = gathered.common[name]
            shares.add(keys[database], [item], readers[database], item.member.stored.size)
            shares.has_databases = True
            if database.library in gathered.at_fixed_paths:
                shares.fixed_files[f"{database.library}/{database.key}"] = keys[database]
            leaving.add(name)
        else:
            differing.append(name)
    return leaving, differing


def _licences(items: Mapping[str, ReadyMember], dist_info: str) -> list[ReadyMember]:
    licences = []
    for name, item in items.items():
        below = name.removeprefix(dist_info)
        if name.startswith(dist_info) and LICENCE_FILE.fullmatch(below):
            licences.append(renamed(item, below))
    return licences


def _shared_name(hosts: Sequence[PreparedWheel]) -> WheelName:
    """Return a wheel name that installs for every Python, on each platform of `hosts`."""
    wheels = [host.wheel for host in hosts]
    if len({wheel.is_purelib for wheel in wheels}) > 1:
        raise KpackError(
            f"the wheels of {wheels[0].name.stem} differ in Root-Is-Purelib",
            "they may be installed in different folders, so split them without --share",
        )
    platforms = sorted({tag.platform for wheel in wheels for tag in wheel.name.tags})
    newest = newest_build(wheel.name for wheel in wheels)
    return replace(newest, tag=f"py3-none-{'.'.join(platforms)}")


def _build_of(hosts: Sequence[PreparedWheel]) -> str:
    if len(hosts) == 1:
        return hosts[0].build
    return sha256(sorted(host.build.encode() for host in hosts)).hex()


def _differing_code_notes(gathered: _HostFiles) -> tuple[Notice, ...]:
    total = sum(gathered.code_sizes.values())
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
