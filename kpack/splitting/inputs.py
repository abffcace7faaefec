"""Where the fat wheels of a run come from, and the checks on them as a whole."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path

from packaging.version import Version

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.gpus.registry import Registry
from kpack.io.session import Session
from kpack.output.delivery import Delivery
from kpack.results import StrPath
from kpack.scan.wheel import scan_wheel
from kpack.splitting.exclusion import excluded_in, refuse_unmatched
from kpack.splitting.options import SplitOptions
from kpack.splitting.plan import given_overlay_root
from kpack.splitting.preparing import PreparedWheel, Scan
from kpack.wheels.paths import as_paths, sdist_paths, wheel_paths
from kpack.wheels.reader import Wheel, open_wheel

_COMBINE = "`kpack combine` makes one release of builds for different GPUs"


class FatWheels:
    """The wheels that a user named for `split`. `combine` overrides `open` and `review`."""

    are_builds = False

    def __init__(self, wheels: StrPath | Iterable[StrPath]) -> None:
        self._given = as_paths(wheels)
        self.paths = wheel_paths(self._given)

    def in_given_order(self, prepared: Sequence[PreparedWheel]) -> list[PreparedWheel]:
        places = {path: number for number, path in enumerate(self.paths)}
        return sorted(prepared, key=lambda fat: places.get(fat.path, 0))

    def notices(self) -> list[Notice]:
        outcome = "it is not among the outputs, so upload it yourself, after the wheels"
        return [
            notice("source-left", f"{path} is a source distribution: {outcome}")
            for path in sdist_paths(self._given)
        ]

    def open(self, options: SplitOptions, delivery: Delivery, session: Session) -> Iterator[Scan]:
        """Yield each fat wheel's scan. First raise for what the names and file lists show."""
        self._refuse_equal_names()
        if options.exclude or options.overlay_root:
            refuse_unmatched(options.exclude, self._with_overlay_root(options))
        session.scratch.has_one_input = len(self.paths) == 1
        # The first wheel with a family's code decides its layout, so the largest goes first.
        sizes = {path: path.stat().st_size if path.is_file() else 0 for path in self.paths}
        for path in sorted(self.paths, key=lambda path: (-sizes[path], path.name)):
            wheel = open_wheel(path, session.scratch)
            delivery.claim(wheel.name, path)
            excluded = excluded_in(wheel, options.exclude)
            scan = partial(scan_wheel, databases=options.databases, excluded=excluded)
            yield partial(scan, wheel, options.registry)

    def _refuse_equal_names(self) -> None:
        seen: dict[str, Path] = {}
        for path in self.paths:
            if path.suffix == ".whl" and seen.setdefault(path.name, path) != path:
                clash = f"{seen[path.name]} and {path} would both be written to one file"
                raise KpackError(clash, _COMBINE, kind="needs-combine")

    def _with_overlay_root(self, options: SplitOptions) -> Iterator[Wheel]:
        """Open each wheel in turn, and raise if it lacks the folder that `--overlay-root` names."""
        for path in self.paths:
            with options.resources.scratch() as scratch:
                wheel = open_wheel(path, scratch)
            given_overlay_root(wheel, options.overlay_root or "")
            yield wheel

    def review(self, prepared: Sequence[PreparedWheel], options: SplitOptions) -> SplitOptions:
        """Raise if the wheels do not fit together. Return `options`, with what they add to it."""
        for first, other in combinations(prepared, 2):
            if _are_rivals(first, other, options.registry):
                raise KpackError(
                    f"{first.path.name} and {other.path.name} are builds for different GPUs, and an"
                    " installer would take the same one for every GPU",
                    *(f"{fat.path.name}: {' '.join(fat.gpus)}" for fat in (first, other)),
                    f"{_COMBINE}. To keep them apart, split each into a folder of its own",
                    kind="needs-combine",
                )
        return options


def _are_rivals(first: PreparedWheel, other: PreparedWheel, registry: Registry) -> bool:
    """Whether two wheels are builds for different GPUs that an installer cannot tell apart."""
    ours, theirs = first.name, other.name
    is_same_kind = (ours.project, ours.variant) == (theirs.project, theirs.variant)
    has_other_gpus = first.gpus and other.gpus and first.gpus != other.gpus
    if not is_same_kind or not has_other_gpus or ours.tags.isdisjoint(theirs.tags):
        return False
    if ours.release == theirs.release:
        return True
    versions = Version(ours.version), Version(theirs.version)
    if Version(versions[0].public) != Version(versions[1].public):
        return False
    # Labels such as +rocm6.4 and +rocm7.1 mark releases of their own, whose GPUs differ a little.
    labels = [set((version.local or "").split(".")) for version in versions]
    return set(first.gpus).isdisjoint(other.gpus) or any(map(registry.find, labels[0] ^ labels[1]))
