"""Present builds of one source for different GPUs as if they were a single fat wheel.

That wheel has one build's host code, with wrappers that point to the code objects of all builds,
and every build's database files. `combine` splits it, and `verify` compares the result with it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kpack.errors import KpackError
from kpack.io.data import FileAt, Memory
from kpack.io.session import Session
from kpack.io.streams import sha256
from kpack.scan.builds.build import Build
from kpack.scan.builds.files import ChooseBuild, ChosenFiles, choose_files
from kpack.scan.builds.metadata import join_metadata, own_requirements
from kpack.scan.builds.names import ReleaseName
from kpack.scan.inventory import Inventory
from kpack.scan.wheel import with_contents
from kpack.wheels.members import STORED, Member
from kpack.wheels.metadata import Headers
from kpack.wheels.reader import Wheel, all_held
from kpack.wheels.record import sha256_row, write_record
from kpack.wheels.unpacking import Unpacked


@dataclass(frozen=True, eq=False, kw_only=True)
class CombinedWheel(Wheel):
    """The combined fat wheel. It has no file of its own: its members are in the builds.

    Attributes:
        archives: The builds' wheel files.
        total_size: The sum of the builds' sizes.
        requirements: (GPU, requirement) pairs, for the requirements that not all builds share.
    """

    archives: tuple[FileAt, ...]
    total_size: int
    requirements: frozenset[tuple[str, str]]

    @property
    def size(self) -> int:
        return self.total_size

    @property
    def input_files(self) -> list[FileAt]:
        return list(self.archives)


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
    in_metadata: list[str] = []
    with all_held(build.wheel for build in builds):
        files = choose_files(builds, take, session)
        headers = join_metadata(builds, name, take, in_metadata)
    if faults := [*files.faults, *in_metadata]:
        advice = ["Compile each from one source, in one folder, and change only the GPU"]
        if files.may_take or in_metadata:
            advice.append("For a file that only records the build, pass --take GLOB=WHEEL")
        raise KpackError(
            "the builds are not the same program", *faults, *advice, kind="builds-differ"
        )
    return _fat_inventory(builds, name, files, *headers)


def _fat_inventory(
    builds: Sequence[Build],
    release: ReleaseName,
    files: ChosenFiles,
    metadata: Headers,
    wheel_file: Headers,
) -> Inventory[Wheel]:
    first, name = builds[0].wheel, release.in_place_of(builds[0].wheel.name)
    dist_info = first.dist_info if name.stem == first.name.stem else f"{name.stem}.dist-info/"
    members, contents, databases, joined = {}, {}, {}, []
    for key, build in files.owners.items():
        member = build.files[key]
        new = build.wheel.moved_to(name, dist_info, builds[0].name_for(key, member))
        members[new], contents[new] = member._replace(name=new), build.unpacked(member.name)
        if member.name in build.inventory.databases:
            databases[new] = build.inventory.databases[member.name]
        if key in files.joined:
            contents[new] = contents[new]._replace(binary=files.joined[key])
            joined.append(new)

    def add(file: str, content: bytes) -> None:
        path, old = dist_info + file, first.members.get(first.dist_info + file)
        stamp = old.stamp if old else first.new_stamp
        members[path] = Member(path, stamp, len(content), STORED, Memory(content), None, str(name))
        contents[path] = Unpacked(sha256([content]))

    add("METADATA", metadata.encode())
    add("WHEEL", wheel_file.encode())
    add("RECORD", b"")
    rows = [sha256_row(path, contents[path].sha256, members[path].size) for path in members]
    add("RECORD", write_record(rows))
    requirements = set[tuple[str, str]]()
    for build, fields in own_requirements(builds).items():
        requirements.update((gpu, text) for gpu in build.inventory.gpus for _, text in fields)
    wheel = CombinedWheel(
        *(first.path.with_name(str(name)), name, None, members, dist_info),
        *(metadata, wheel_file, None),
        archives=tuple(archive for build in builds for archive in build.wheel.input_files),
        total_size=sum(build.wheel.size for build in builds),
        joined_binaries=tuple(joined),
        requirements=frozenset(requirements),
    )
    registry = builds[0].inventory.registry
    listed = Inventory(
        source=wheel, name=str(name), files=members, databases=databases, registry=registry
    )
    return with_contents(listed, contents)
