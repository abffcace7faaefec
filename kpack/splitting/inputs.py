"""Where the fat wheels of a run come from, and the checks on them as a whole."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from packaging.version import Version

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.gpus.registry import Registry
from kpack.io.session import Session
from kpack.output.delivery import Delivery
from kpack.results import StrPath
from kpack.scan.inventory import Inventory
from kpack.scan.wheel import scan_wheel
from kpack.splitting.exclusion import Exclusions, excluded_in
from kpack.splitting.options import SplitOptions
from kpack.splitting.plan import given_overlay_root
from kpack.splitting.preparing import PreparedWheel, Source
from kpack.wheels.paths import as_paths, sdist_paths, wheel_paths
from kpack.wheels.reader import Wheel, open_wheel

_COMBINE = "`kpack combine` makes one release of builds for different GPUs"


class Inputs(ABC):
    """The wheels that a user named: fat wheels for `split`, or builds for `combine`."""

    are_builds = False

    def __init__(self, wheels: StrPath | Iterable[StrPath]) -> None:
        self._given = as_paths(wheels)
        self.paths = wheel_paths(self._given)

    @abstractmethod
    def open(self, options: SplitOptions, delivery: Delivery, session: Session) -> Iterator[Source]:
        """Yield each fat wheel in turn. First raise for what the names and file lists show."""

    @abstractmethod
    def review(self, prepared: Sequence[PreparedWheel], options: SplitOptions) -> SplitOptions:
        """Raise if the wheels do not fit together. Return `options`, with what they add to it."""

    def in_given_order(self, prepared: Sequence[PreparedWheel]) -> list[PreparedWheel]:
        places = {path: number for number, path in enumerate(self.paths)}
        return sorted(prepared, key=lambda fat: places.get(fat.path, 0))

    def notices(self) -> list[Notice]:
        outcome = "it is not among the outputs, so upload it yourself, after the wheels"
        return [
            notice("source-left", f"{path} is a source distribution: {outcome}")
            for path in sdist_paths(self._given)
        ]


@dataclass(frozen=True)
class _FatWheel:
    wheel: Wheel

    def scan(self, options: SplitOptions, session: Session) -> Inventory[Wheel]:
        excluded, databases = excluded_in(self.wheel, options.exclude), options.databases
        return scan_wheel(
            self.wheel, options.registry, session, databases=databases, excluded=excluded
        )


class FatWheels(Inputs):
    def open(self, options: SplitOptions, delivery: Delivery, session: Session) -> Iterator[Source]:
        self._refuse_equal_names()
        self._check_file_lists(options)
        session.scratch.has_one_input = len(self.paths) == 1
        # The first wheel with a family's code decides its layout, so the largest goes first.
        for path in sorted(self.paths, key=lambda path: (-file_size(path), path.name)):
            wheel = open_wheel(path, session.scratch)
            delivery.claim(wheel.name, path)
            yield _FatWheel(wheel)

    def _refuse_equal_names(self) -> None:
        seen: dict[str, Path] = {}
        for path in self.paths:
            if path.suffix == ".whl" and seen.setdefault(path.name, path) != path:
                clash = f"{seen[path.name]} and {path} would both be written to one file"
                raise KpackError(clash, _COMBINE, kind="needs-combine")

    def _check_file_lists(self, options: SplitOptions) -> None:
        """Raise if an option names a file or folder that the wheels lack."""
        if not (options.exclude or options.overlay_root):
            return
        exclusions = Exclusions(options.exclude)
        for path in self.paths:
            with options.resources.scratch() as scratch:
                wheel = open_wheel(path, scratch)
                exclusions.among(member.name for member in wheel.payload)
                given_overlay_root(wheel, options.overlay_root or "")
        exclusions.refuse_unmatched()

    def review(self, prepared: Sequence[PreparedWheel], options: SplitOptions) -> SplitOptions:
        _refuse_rival_builds(prepared, options.registry)
        return options


def file_size(path: Path) -> int:
    """Return the size of a packed wheel, and 0 for an unpacked first."""
    return path.stat().st_size if path.is_file() else 0


def _refuse_rival_builds(prepared: Sequence[PreparedWheel], registry: Registry) -> None:
    """Raise if two wheels are builds for different GPUs that an installer cannot tell apart."""
    for first, other in combinations(prepared, 2):
        if _are_rivals(first, other, registry):
            raise KpackError(
                f"{first.path.name} and {other.path.name} are builds for different GPUs, and an"
                " installer would take the same one for every GPU",
                *(f"{fat.path.name}: {' '.join(fat.gpus)}" for fat in (first, other)),
                f"{_COMBINE}. To keep them apart, split each into a folder of its own",
                kind="needs-combine",
            )


def _are_rivals(first: PreparedWheel, other: PreparedWheel, registry: Registry) -> bool:
    ours, theirs = first.wheel.name, other.wheel.name
    if ours.project != theirs.project or ours.variant != theirs.variant:
        return False
    if (
        first.gpus == other.gpus
        or not (first.gpus and other.gpus)
        or ours.tags.isdisjoint(theirs.tags)
    ):
        return False
    if ours.release == theirs.release:
        return True
    versions = Version(ours.version), Version(theirs.version)
    if Version(versions[0].public) != Version(versions[1].public):
        return False
    # Labels such as +rocm6.4 and +rocm7.1 mark releases of their own, whose GPUs differ a little.
    labels = [set((version.local or "").split(".")) for version in versions]
    return set(first.gpus).isdisjoint(other.gpus) or any(map(registry.find, labels[0] ^ labels[1]))
