"""Move the requirements that only some builds have to the device wheels of their GPUs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kpack.errors import KpackError
from kpack.release.metadata import default_keys, only_for
from kpack.scan.builds import CombinedWheel
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel


def with_build_requirements(
    options: SplitOptions, prepared: Sequence[PreparedWheel]
) -> SplitOptions:
    """Return `options` with each GPU's own requirements added to `device_requires`."""
    by_gpu: dict[str, list[str]] = {}
    for fat in prepared:
        assert isinstance(fat.wheel, CombinedWheel)
        for gpu in fat.gpus:
            own = sorted(text for owner, text in fat.wheel.requirements if owner == gpu)
            if by_gpu.setdefault(gpu, own) != own:
                raise KpackError(
                    f"the builds for {gpu} differ in their requirements from Python to Python",
                    "give them the same lines, with environment markers",
                    kind="builds-differ",
                )
    pairs = [(gpu, text) for gpu in options.registry.ordered(by_gpu) for text in by_gpu[gpu]]
    _refuse_rival_pins(pairs, options)
    lines = (only_for(gpu, text) for gpu, text in pairs)
    return replace(options, device_requires=(*options.device_requires, *lines))


def _refuse_rival_pins(pairs: Sequence[tuple[str, str]], options: SplitOptions) -> None:
    """Raise if two GPUs of a plain install require conflicting versions of a package.

    An installer that cannot meet a plain install's requirements falls back on one GPU's.
    """
    keys, chain = set(default_keys(options.default)), options.registry.chain
    plain = [(gpu, Requirement(text)) for gpu, text in pairs if keys & {"all", *chain(gpu)}]
    for (gpu, ours), (other, theirs) in permutations(plain, 2):
        if canonicalize_name(ours.name) != canonicalize_name(theirs.name):
            continue
        pins = [clause.version for clause in ours.specifier if clause.operator == "=="]
        exact = [pin for pin in pins if "*" not in pin]
        is_met = all(theirs.specifier.contains(pin, prereleases=True) for pin in exact)
        if ours.marker == theirs.marker and not is_met:
            raise KpackError(
                f"{gpu} requires {ours} and {other} requires {theirs}, so no install can have both",
                "make them agree, or pass --default none, so that each user names a GPU",
                kind="builds-differ",
            )
