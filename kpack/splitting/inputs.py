"""Check the inputs of a split as a whole."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

from packaging.version import Version

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.gpus.registry import Registry
from kpack.splitting.exclusion import Exclusions
from kpack.splitting.options import SplitOptions
from kpack.splitting.plan import given_overlay_root
from kpack.splitting.preparing import PreparedWheel
from kpack.wheels.reader import open_wheel

_COMBINE = "`kpack combine` makes one release of builds for different GPUs"


def refuse_early(paths: Sequence[Path], options: SplitOptions) -> None:
    """Raise for problems that the wheels' names and file lists show, before unpacking them."""
    seen: dict[str, Path] = {}
    for path in paths:
        if path.suffix == ".whl" and seen.setdefault(path.name, path) != path:
            clash = f"{seen[path.name]} and {path} would both be written to one file"
            raise KpackError(clash, _COMBINE, kind="needs-combine")
    exclusions = Exclusions(options.exclude)
    for path in paths if options.exclude or options.overlay_root else ():
        with options.resources.scratch() as scratch:
            wheel = open_wheel(path, scratch)
            exclusions.among(member.name for member in wheel.payload)
            given_overlay_root(wheel, options.overlay_root or "")
    exclusions.refuse_unmatched()


def refuse_rival_builds(prepared: Sequence[PreparedWheel], registry: Registry) -> None:
    """Raise if two wheels are builds for different GPUs that an installer cannot tell apart."""
    for one, other in combinations(prepared, 2):
        if _are_rivals(one, other, registry):
            raise KpackError(
                f"{one.path.name} and {other.path.name} are builds for different GPUs, and an"
                " installer would take the same one for every GPU",
                *(f"{fat.path.name}: {' '.join(fat.gpus)}" for fat in (one, other)),
                f"{_COMBINE}. To keep them apart, split each into a folder of its own",
                kind="needs-combine",
            )


def _are_rivals(one: PreparedWheel, other: PreparedWheel, registry: Registry) -> bool:
    ours, theirs = one.wheel.name, other.wheel.name
    if ours.project != theirs.project or ours.variant != theirs.variant:
        return False
    if one.gpus == other.gpus or not (one.gpus and other.gpus) or ours.tags.isdisjoint(theirs.tags):
        return False
    if ours.release == theirs.release:
        return True
    versions = Version(ours.version), Version(theirs.version)
    if Version(versions[0].public) != Version(versions[1].public):
        return False
    # Labels such as +rocm6.4 and +rocm7.1 mark releases of their own, whose GPUs differ a little.
    labels = [set((version.local or "").split(".")) for version in versions]
    return set(one.gpus).isdisjoint(other.gpus) or any(map(registry.find, labels[0] ^ labels[1]))


def sdist_notices(sdists: Iterable[Path]) -> list[Notice]:
    outcome = "it is not among the outputs, so upload it yourself, after the wheels"
    return [notice("source-left", f"{path} is a source distribution: {outcome}") for path in sdists]
