"""The options of a split, checked before any wheel is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import get_args

from packaging.utils import canonicalize_name

from kpack.diagnostics.gate import Gate
from kpack.errors import KpackError
from kpack.formats.manifest import FLAT
from kpack.formats.marker import PLACEHOLDER
from kpack.gpus.databases import chosen_layouts
from kpack.gpus.detection import GpuChoice
from kpack.gpus.registry import Registry
from kpack.io.session import Resources, Session
from kpack.loaders.interface import Loader
from kpack.output.writer import Writer
from kpack.release.layout import Rules
from kpack.release.previous import PreviousRelease, previous_of
from kpack.results import Effort, Grouping, Layout
from kpack.wheels.metadata import parse_requirement
from kpack.wheels.names import VARIANT_LABEL, WheelName, is_project_name

DEFAULT_WORDS = ("none", "all", "auto")


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    """The keywords of `kpack.split`, parsed, under the same names.

    Every field goes into the names of the packs, unless it has `compare=False`.

    Attributes:
        gpus: The GPUs to keep, or None for all.
        compression_level: None for the effort's own level.
        default: One of `none`, `all` and `auto`, or comma-separated keys.
        previous: The releases in the file that the keyword named.
        allow_drop: GPUs, and parts of wheel tags.
        choices: The keywords to pass on to the next release.
        kept_choices: Those of them that come from the last release.
        keeps_layout: Whether the last release's layout applies, because `by` was not given.
    """

    resources: Resources = field(compare=False)
    gate: Gate = field(compare=False)
    choices: Mapping[str, str | int | bool] = field(compare=False)
    kept_choices: Mapping[str, str | int | bool] = field(compare=False)
    keeps_layout: bool = field(compare=False)
    previous: tuple[PreviousRelease, ...] = field(default=(), compare=False)
    allow_drop: tuple[str, ...] = field(default=(), compare=False)
    verify: bool = field(default=False, compare=False)
    dry_run: bool = field(default=False, compare=False)
    unpacked: bool = field(default=False, compare=False)
    registry: Registry
    loader: Loader
    compress: bool = False
    by: Grouping = "auto"
    gpus: GpuChoice | None = None
    max_size: int | None = None
    max_host_size: int | None = None
    prefix: str | None = None
    overlay_root: str | None = None
    device_requires: tuple[str, ...] = ()
    databases: tuple[str, ...] | None = None
    compression_level: int | None = None
    variant_label: str | None = None
    effort: Effort = "default"
    default: str = "all"
    share: bool = False
    exclude: tuple[str, ...] = ()
    index_url: str = ""
    find_links: str = ""

    def __post_init__(self) -> None:
        if self.index_url and self.find_links:
            raise KpackError("give --index-url or --find-links, not both", kind="usage")
        if self.allow_drop and not self.previous:
            raise KpackError("--allow-drop means nothing without --previous", kind="usage")
        if self.by not in get_args(Grouping):
            raise KpackError(f"cannot group by '{self.by}'; known: {', '.join(get_args(Grouping))}")
        if self.prefix is not None and not is_project_name(self.prefix):
            raise KpackError(f"the prefix '{self.prefix}' is not a valid package name")
        for template in self.device_requires:
            example = template.replace(PLACEHOLDER, "gfx")
            if not example.isprintable() or not parse_requirement(example):
                raise KpackError(f"'{template}' is not a valid requirement")
        chosen_layouts(self.databases, self.registry)
        if not 0 <= (self.compression_level or 0) <= 22:
            raise KpackError(f"the compression level is {self.compression_level}, not 0 to 22")
        if self.compress and self.compression_level == 0:
            raise KpackError("--compress contradicts a compression level of 0", kind="usage")
        self._refuse_default_without_code()
        label = self.variant_label
        if label is not None and not VARIANT_LABEL.fullmatch(label):
            raise KpackError(f"the variant label '{label}' may hold only 0-9, a-z, _ and .")
        if label == "null":
            raise KpackError(
                "the variant label 'null' is reserved for a variant with no properties"
            )

    def _refuse_default_without_code(self) -> None:
        if self.gpus is None or self.default in DEFAULT_WORDS:
            return
        kept = {gpu for key in self.gpus.keys for gpu in self.registry.members(key)}
        for key in self.default.split(","):
            if kept.isdisjoint(self.registry.members(key)):
                raise KpackError(f"{key} cannot be the default: --gpus leaves it out")

    def project(self, host: str, key: str) -> str:
        """Return the name of the device project for the group `key` of the project `host`."""
        prefix = self.prefix or f"{host}-device"
        return canonicalize_name(f"{prefix}-{key}")

    @property
    def layout_rules(self) -> Rules:
        return Rules(self.registry, self.by, self.max_size, self.loader.is_part_of_runtime)

    def kept_layout(self, host: WheelName) -> Layout:
        """Return the layout of the release before that of `host`, if it is to be kept."""
        return previous_of(host, self.previous).record.layout if self.keeps_layout else Layout()

    @property
    def published_at(self) -> str:
        """The URL that a host stores for its advice, or ""."""
        return FLAT + self.find_links if self.find_links else self.index_url

    def writer(self, session: Session) -> Writer:
        return Writer(session, self.effort, deflate=not self.unpacked)
