"""The choices of a split, checked before any wheel is read."""

from dataclasses import dataclass
from typing import get_args

from packaging.utils import InvalidName, canonicalize_name

from kpack.errors import KpackError
from kpack.formats.marker import PLACEHOLDER
from kpack.results import Grouping
from kpack.wheels.metadata import parse_requirement
from kpack.wheels.names import VARIANT_LABEL


@dataclass(frozen=True)
class SplitOptions:
    # None lets families share a wheel, which only a size budget asks for.
    by: Grouping | None
    gpus: tuple[str, ...]
    max_size: int | None
    max_host_size: int | None
    prefix: str | None
    overlay_root: str | None
    device_requires: tuple[str, ...]
    # None for the effort's level; 0 stores code objects uncompressed.
    compression_level: int | None
    variant_label: str | None
    force: bool

    def __post_init__(self) -> None:
        if self.by not in (None, *get_args(Grouping)):
            raise KpackError(f"cannot group by '{self.by}'; known: {', '.join(get_args(Grouping))}")
        if self.prefix is not None and not _is_project_name(self.prefix):
            raise KpackError(f"the prefix '{self.prefix}' is not a valid package name")
        for template in self.device_requires:
            example = template.replace(PLACEHOLDER, "gfx")
            if not example.isprintable() or not parse_requirement(example):
                raise KpackError(f"'{template}' is not a valid requirement")
        if not 0 <= (self.compression_level or 0) <= 22:
            raise KpackError(f"the compression level is {self.compression_level}, not 0 to 22")
        if self.variant_label is not None and not VARIANT_LABEL.fullmatch(self.variant_label):
            raise KpackError(
                f"the variant label '{self.variant_label}' may hold only 0-9, a-z, _ and ."
            )


def _is_project_name(text: str) -> bool:
    try:
        return text.isprintable() and bool(canonicalize_name(text, validate=True))
    except InvalidName:
        return False
