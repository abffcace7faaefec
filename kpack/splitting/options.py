"""The options of a split, checked before any wheel is read."""

from dataclasses import dataclass
from typing import get_args

from packaging.utils import InvalidName, canonicalize_name

from kpack.errors import KpackError
from kpack.formats.marker import PLACEHOLDER
from kpack.gpus.databases import chosen_layouts
from kpack.gpus.detection import GpuChoice, choose_gpus
from kpack.gpus.lists import TargetList, split_list
from kpack.gpus.registry import Registry
from kpack.io.session import Resources, Session
from kpack.loaders import LOADERS, AnyLoader
from kpack.output.writer import Writer
from kpack.results import Effort, Grouping
from kpack.wheels.metadata import parse_requirement
from kpack.wheels.names import VARIANT_LABEL

_DEFAULT_WORDS = ("none", "all", "auto")


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    """The arguments of `kpack.split`, parsed. These differ from what that function documents:

    Attributes:
        by: None lets families share a wheel, which happens only with a size limit.
        choice: What `gpus` named, or None to keep every GPU.
        compression_level: None for the effort's own level.
        default: One of `none`, `all` and `auto`, or comma-separated keys.
    """

    registry: Registry
    resources: Resources
    loader: AnyLoader
    compress: bool
    by: Grouping | None
    choice: GpuChoice | None
    max_size: int | None
    max_host_size: int | None
    prefix: str | None
    overlay_root: str | None
    device_requires: tuple[str, ...]
    databases: tuple[str, ...] | None
    compression_level: int | None
    variant_label: str | None
    unpacked: bool
    effort: Effort
    default: str
    share: bool
    exclude: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.by not in (None, *get_args(Grouping)):
            raise KpackError(f"cannot group by '{self.by}'; known: {', '.join(get_args(Grouping))}")
        if self.prefix is not None and not _is_project_name(self.prefix):
            raise KpackError(f"the prefix '{self.prefix}' is not a valid package name")
        for template in self.device_requires:
            example = template.replace(PLACEHOLDER, "gfx")
            if not example.isprintable() or not parse_requirement(example):
                raise KpackError(f"'{template}' is not a valid requirement")
        chosen_layouts(self.databases, self.registry)
        if not 0 <= (self.compression_level or 0) <= 22:
            raise KpackError(f"the compression level is {self.compression_level}, not 0 to 22")
        if self.compress and self.compression_level == 0:
            raise KpackError("--compress and a compression level of 0 contradict each other")
        self._refuse_default_without_code()
        label = self.variant_label
        if label is not None and not VARIANT_LABEL.fullmatch(label):
            raise KpackError(f"the variant label '{label}' may hold only 0-9, a-z, _ and .")
        if label == "null":
            raise KpackError(
                "the variant label 'null' is reserved for a variant with no properties"
            )

    def _refuse_default_without_code(self) -> None:
        if self.choice is None or self.default in _DEFAULT_WORDS:
            return
        kept = {gpu for key in self.choice.keys for gpu in self.registry.members(key)}
        for key in self.default.split(","):
            if kept.isdisjoint(self.registry.members(key)):
                raise KpackError(f"{key} cannot be the default: --gpus leaves it out")

    def project(self, host: str, key: str) -> str:
        """Return the name of the device project for the group `key` of the project `host`."""
        prefix = self.prefix or f"{host}-device"
        return canonicalize_name(f"{prefix}-{key}")

    def writer(self, session: Session) -> Writer:
        return Writer(session, self.effort, deflate=not self.unpacked)


def parse_loader(name: str) -> AnyLoader:
    if name not in LOADERS:
        raise KpackError(f"unknown loader '{name}'; known: {', '.join(LOADERS)}")
    return LOADERS[name]


def parse_default(typed: TargetList, registry: Registry) -> str:
    """Parse `--default` into `none`, `all`, `auto`, or comma-separated keys."""
    given = [typed] if isinstance(typed, str) else list(typed)
    words = split_list(given)
    if len(words) == 1 and words[0] in _DEFAULT_WORDS:
        return words[0]
    if mixed := [word for word in words if word in _DEFAULT_WORDS]:
        raise KpackError(
            f"'{mixed[0]}' cannot be part of the default's list of GPUs",
            "give none, all, auto, or a list such as gfx942,gfx110X",
        )
    return ",".join(choose_gpus(given, registry).keys)


def _is_project_name(text: str) -> bool:
    try:
        return text.isprintable() and bool(canonicalize_name(text, validate=True))
    except InvalidName:
        return False
