"""Target ids, such as `gfx90a:sramecc+:xnack-`, and which of them a GPU can run."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import product
from typing import NamedTuple

from kpack import limits
from kpack.errors import KpackError

SPIRV = "amdgcnspirv"

_FLAG = re.compile(r"[a-z0-9_-]*[a-z0-9][+-]")


class TargetId(NamedTuple):
    """A processor and its feature settings. It describes either code or a GPU in one mode.

    Attributes:
        processor: A GPU, a generic target or SPIR-V.
        flags: The settings, such as `xnack-`, in alphabetical order.
    """

    processor: str
    flags: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ":".join((self.processor, *self.flags))

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that are set, whether on or off."""
        return tuple(flag[:-1] for flag in self.flags)


@cache
def parse_target_id(text: str) -> TargetId:
    """Parse `text`, without checking that its processor and features exist."""
    processor, *flags = text.split(":")
    target = TargetId(processor, tuple(sorted(flags)))
    if not all(map(_FLAG.fullmatch, flags)):
        raise KpackError(
            f"malformed target '{text}': a feature ends in + or -, as in gfx90a:xnack+"
        )
    if len(set(target.features)) < len(flags):
        raise KpackError(f"malformed target '{text}': it sets a feature twice")
    return target


def override_version(gpu: str) -> str | None:
    """Return the HSA_OVERRIDE_GFX_VERSION that stands for `gpu`: `9.0.10` for gfx90a."""
    match = re.fullmatch(r"gfx(\d+)([0-9a-f])([0-9a-f])", gpu)
    return f"{match[1]}.{int(match[2], 16)}.{int(match[3], 16)}" if match else None


def modes(processor: str, features: Iterable[str]) -> list[TargetId]:
    """Return `processor` with every on/off combination of `features`."""
    names = sorted(set(features))
    limits.enforce(f"the number of {processor}'s features", len(names), limits.FEATURES)
    choices = [(f"{name}+", f"{name}-") for name in names]
    return [TargetId(processor, flags) for flags in product(*choices)]
