"""Gather the files of one set of device wheels: one host's or, with --share, one platform's."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.io.streams import sha256
from kpack.loaders.interface import PackSet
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
# Packs and database files, under the key of the GPUs that need them.
FilesByKey = dict[str, list[ReadyMember]]


class DeviceSet:
    """What the device wheels of some hosts will hold, however it is grouped.

    Attributes:
        hosts: One host or, if they share, all hosts of a platform.
        name: The device wheels' file name, except for the project part.
        shared_by: If the hosts share, their file names.
        build: The hash that ties the hosts and their device wheels together.
        gpus: The GPUs that any of the hosts supports.
        users: For each key that has files or code, the GPUs that need them. A key names a target, a
            generic target or a group.
        filed_under: For each of those keys, the one whose files include its own. That is another
            key only for a processor whose code lies in a group's pack, and that has no other file.
        moves_databases: Whether any database file leaves the hosts.
        fixed_files: For database files that keep their paths, by `LIBRARY/KEY`, the key that they
            are filed under. None if they stay in the hosts.
        differing: The database files that stay in the hosts, because their copies differ.
        own_bytes: For each GPU, the estimated size of its files in a wheel of its own.
        pack_hashes: The SHA-256 of each pack, by member name.
        licences: The host's licence files, relative to `.dist-info`. Each wheel gets a copy.
        files: Loads the `FilesByKey` from scratch space.
    """

    def __init__(
        self, hosts: Sequence[PreparedWheel], is_shared: bool, options: SplitOptions, writer: Writer
    ) -> None:
        self.hosts, self._options = hosts, options
        self.name = _shared_name(hosts) if is_shared else hosts[0].name
        self.shared_by = tuple(str(host.name) for host in hosts) if is_shared else ()
        builds = sorted(host.build for host in hosts)
        self.build = sha256(map(str.encode, builds)).hex() if len(hosts) > 1 else builds[0]
        self.gpus = options.registry.ordered({gpu for host in hosts for gpu in host.gpus})
        self.users: dict[str, set[str]] = {}
        self.filed_under: dict[str, str] = {}
        self.moves_databases = False
        self.fixed_files: dict[str, str | None] = {}
        self.differing: list[str] = []
        self.own_bytes: Counter[str] = Counter()
        self.pack_hashes: dict[str, str] = {}
        files: FilesByKey = {}
        self._add_packs(files, writer)
        self._add_databases(files)
        self.filed_under |= {key: key for key in files}
        self.files = writer.scratch.park(files)

    def _add_users(self, key: str, gpus: Collection[str], size: int) -> None:
        """Note that `gpus` need `key`. `size` is what that adds to a wheel for just one of them."""
        self.users.setdefault(key, set()).update(gpus)
        self.filed_under.setdefault(key, key)
        self.own_bytes.update(dict.fromkeys(gpus, size))

    def _add_packs(self, files: FilesByKey, writer: Writer) -> None:
        """Write the packs, and file each under its key. Every GPU that uses it needs that key."""
        options = self._options
        wanted = PackSet(
            host=self.hosts[0].wheel,
            gpus=self.gpus if options.gpus else options.registry.gpus,
            is_shared=bool(self.shared_by),
            registry=options.registry,
        )
        for pack in options.loader.write_packs((fat.code() for fat in self.hosts), wanted, writer):
            for processor, gpus in pack.users.items():
                self._add_users(processor, gpus, pack.processor_bytes)
                self.filed_under[processor] = pack.key
            self._add_users(pack.key, set[str]().union(*pack.users.values()), 0)
            files.setdefault(pack.key, []).append(pack.item)
            self.pack_hashes[pack.item.member.name] = pack.item.sha256.hex()

    def _add_databases(self, files: FilesByKey) -> None:
        """File the database files that all hosts have, with the same bytes, by their readers."""
        first = self.hosts[0].contents()
        self.licences = _licences(first.items, self.hosts[0].wheel.dist_info)
        databases, common = dict(first.databases), set(first.databases)
        for other in (host.contents() for host in self.hosts[1:]):
            databases |= other.databases
            common &= other.databases.keys()
            common = {n for n in common if other.items[n].sha256 == first.items[n].sha256}
        # Worked out once for each kind of file: there can be 66,000 files of a few dozen kinds.
        readers, keys = {}, {}
        for database in set(databases.values()):
            readers[database] = [gpu for gpu in database.gpus if gpu in self.gpus]
            keys[database] = database_key(database, readers[database], self._options.registry)
        at_fixed_paths = {library for host in self.hosts for library in host.at_fixed_paths}
        for host in self.hosts:
            self.fixed_files |= {f"{kind.library}/{kind.key}": None for kind in host.staying}
        for name, database in databases.items():
            if self._options.gpus and not readers[database]:
                continue  # it is dropped
            if name not in common:
                self.differing.append(name)
                continue
            item, key = first.items[name], keys[database]
            self._add_users(key, readers[database], item.member.stored.size)
            files.setdefault(key, []).append(item)
            self.moves_databases = True
            if database.library in at_fixed_paths:
                self.fixed_files[f"{database.library}/{database.key}"] = key

    def sharing_notices(self) -> Iterator[Notice]:
        """Warn of the code and the files that differ between the hosts."""
        sizes: dict[bytes, int] = {}
        most_of_one_host = 0
        for own in (host.code().sizes for host in self.hosts):
            sizes |= own
            most_of_one_host = max(most_of_one_host, sum(own.values()))
        total = sum(sizes.values())
        if (unused := total - most_of_one_host) > total * _NEGLIGIBLE_SHARE:
            yield notice(
                "not-shared",
                f"the Python versions' device code differs: a host never loads"
                f" {format_size(unused)} of the {format_size(total)} of shared kernels. Without"
                " --share, each user downloads less",
            )
        if self.differing:
            cause = "the Python versions' files are not the same"
            yield notice("not-shared", f"{some_of(self.differing)} stayed in the hosts: {cause}")


def _licences(items: Mapping[str, ReadyMember], dist_info: str) -> list[ReadyMember]:
    licences = []
    for name, item in items.items():
        below = name.removeprefix(dist_info)
        if name.startswith(dist_info) and LICENCE_FILE.fullmatch(below):
            licences.append(renamed(item, below))
    return licences


def _shared_name(hosts: Sequence[PreparedWheel]) -> WheelName:
    """Return a wheel name that installs for every Python, on each platform of `hosts`."""
    if len({host.wheel.is_purelib for host in hosts}) > 1:
        raise KpackError(
            f"the wheels of {hosts[0].name.stem} differ in Root-Is-Purelib",
            "they may be installed in different folders, so split them without --share",
        )
    platforms = sorted({platform for host in hosts for platform in host.name.platforms})
    newest = newest_build(host.name for host in hosts)
    return replace(newest, tag=f"py3-none-{'.'.join(platforms)}")
