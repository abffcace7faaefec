"""Present builds of one source for different GPUs as if they were a single fat wheel.

That wheel has one build's host code, with wrappers that point to the code objects of all builds,
and every build's database files. `combine` splits it, and `verify` compares the result with it.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from kpack.errors import KpackError
from kpack.io.data import FileAt, Memory
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.scan.builds.build import Build
from kpack.scan.builds.files import ChooseBuild, ChosenFiles, choose_files
from kpack.scan.builds.metadata import JoinedMetadata, join_metadata
from kpack.scan.builds.names import ReleaseName
from kpack.scan.builds.scanning import Source, renamed_rows
from kpack.scan.inventory import Inventory
from kpack.wheels.members import STORED, Member
from kpack.wheels.reader import Wheel
from kpack.wheels.record import sha256_row, write_record


@dataclass(frozen=True, eq=False)
class CombinedWheel(Wheel):
    """The combined fat wheel. It has no file of its own: its members are in the builds.

    Attributes:
        archives: The builds' wheel files.
        total_size: The sum of the builds' sizes.
        joined: The binaries that have the code of several builds.
        requirements: (GPU, requirement) pairs, for the requirements that not all builds share.
    """

    archives: tuple[FileAt, ...]
    total_size: int
    joined: tuple[str, ...]
    requirements: frozenset[tuple[str, str]]

    @property
    def joined_binaries(self) -> tuple[str, ...]:
        return self.joined

    @property
    def size(self) -> int:
        return self.total_size

    @property
    def input_files(self) -> list[FileAt]:
        return list(self.archives)

    @contextmanager
    def held(self) -> Iterator[None]:
        with ExitStack() as stack:
            for archive in self.archives:
                stack.enter_context(archive.held())
            yield


def by_tags(wheels: Iterable[Wheel]) -> list[list[Wheel]]:
    """Group builds by Python, platform and variant. Each group makes one fat wheel."""
    groups: dict[object, list[Wheel]] = {}
    for wheel in wheels:
        groups.setdefault((wheel.name.tags, wheel.name.variant), []).append(wheel)
    return list(groups.values())


def join_builds(
    builds: Sequence[Build], name: ReleaseName, take: ChooseBuild, session: Session
) -> Inventory[Wheel]:
    """Combine `builds` into one fat wheel. If they are not one program, raise and list why."""
    session.workers.begin(f"comparing {name.project}", 0)
    with ExitStack() as stack:
        for build in builds:
            stack.enter_context(build.wheel.held())
        files, metadata = choose_files(builds, take, session), join_metadata(builds, name, take)
    if faults := [*files.faults, *metadata.faults]:
        advice = ["Compile each from one source, in one folder, and change only the GPU"]
        if files.may_take or metadata.faults:
            advice.append("For a file that only records the build, pass --take GLOB=WHEEL")
        raise KpackError(
            "the builds are not the same program", *faults, *advice, kind="builds-differ"
        )
    return _fat_inventory(builds, name, files, metadata)


def _fat_inventory(
    builds: Sequence[Build], release: ReleaseName, files: ChosenFiles, metadata: JoinedMetadata
) -> Inventory[Wheel]:
    first, name = builds[0].wheel, release.in_place_of(builds[0].wheel.name)
    dist_info = first.dist_info if name.stem == first.name.stem else f"{name.stem}.dist-info/"
    sources: dict[str, Source] = {}
    joined = {}
    for key, build in files.owners.items():
        old = build.files[key].name
        new = build.wheel.moved_to(name, dist_info, builds[0].name_for(key, build.files[key]))
        sources[new] = build.inventory, old
        if key in files.joined:
            joined[new] = files.joined[key]

    members = {
        n: m._replace(name=n)
        for n, m in renamed_rows(sources, lambda inventory: inventory.wheel.members).items()
    }
    hashes = renamed_rows(sources, lambda inventory: inventory.sha256)

    def add(file: str, content: bytes) -> None:
        path, old = dist_info + file, first.members.get(first.dist_info + file)
        stamp = old.stamp if old else first.new_stamp
        members[path] = Member(path, stamp, len(content), STORED, Memory(content), None, str(name))
        hashes[path] = sha256([content])

    add("METADATA", metadata.metadata.encode())
    add("WHEEL", metadata.wheel_file.encode())
    add("RECORD", b"")
    add("RECORD", write_record(sha256_row(n, hashes[n], m.size) for n, m in members.items()))
    wheel = CombinedWheel(
        *(first.path.with_name(str(name)), name, None, members, dist_info),
        *(metadata.metadata, metadata.wheel_file, None),
        archives=tuple(archive for build in builds for archive in build.wheel.input_files),
        total_size=sum(build.wheel.size for build in builds),
        joined=tuple(joined),
        requirements=metadata.requirements,
    )
    return Inventory(
        source=wheel,
        name=str(name),
        files=members,
        binaries=renamed_rows(sources, lambda inventory: inventory.binaries) | joined,
        databases=renamed_rows(sources, lambda inventory: inventory.databases),
        runtimes=renamed_rows(sources, lambda inventory: inventory.runtimes),
        sha256=hashes,
        registry=builds[0].inventory.registry,
    )
