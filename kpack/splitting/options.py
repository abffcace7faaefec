"""The options of a split, checked before any wheel is read."""

from dataclasses import dataclass, field

from packaging.utils import InvalidName, canonicalize_name

from kpack.diagnostics.gate import Gate
from kpack.errors import KpackError
from kpack.formats.marker import PLACEHOLDER
from kpack.gpus.databases import chosen_layouts
from kpack.gpus.detection import GpuChoice
from kpack.gpus.registry import Registry
from kpack.io.session import Resources, Session
from kpack.loaders import AnyLoader
from kpack.output.writer import Writer
from kpack.release.previous import PreviousRelease
from kpack.results import Effort, Grouping
from kpack.wheels.metadata import parse_requirement
from kpack.wheels.names import VARIANT_LABEL

DEFAULT_WORDS = ("none", "all", "auto")


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    """The arguments of `kpack.split`, parsed.

    Every field goes into the names of the packs, unless it has `compare=False`. That is only for
    fields that cannot change what a wheel holds.

    Attributes:
        by: None keeps the last release's grouping, and is otherwise the same as `auto`.
        choice: What `gpus` named, or None to keep every GPU.
        compression_level: None for the effort's own level.
        default: One of `none`, `all` and `auto`, or comma-separated keys.
        previous: The releases in the file that `previous` named.
        may_drop: The GPUs that `allow_drop` named.
    """

    resources: Resources = field(compare=False)
    gate: Gate = field(compare=False)
    verify: bool = field(compare=False)
    dry_run: bool = field(compare=False)
    unpacked: bool = field(compare=False)
    registry: Registry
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
    effort: Effort
    default: str
    share: bool
    exclude: tuple[str, ...]
    previous: tuple[PreviousRelease, ...]
    may_drop: tuple[str, ...]
    index_url: str

    def __post_init__(self) -> None:
        if self.may_drop and not self.previous:
            raise KpackError("--allow-drop means nothing without --previous", kind="usage")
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
        if self.choice is None or self.default in DEFAULT_WORDS:
            return
        kept = {gpu for key in self.choice.keys for gpu in self.registry.members(key)}
        for key in self.default.split(","):
            if kept.isdisjoint(self.registry.members(key)):
                raise KpackError(f"{key} cannot be the default: --gpus leaves it out")

    def project(self, host: str, key: str) -> str:
        """Return the name of the device project for the group `key` of the project `host`."""
        prefix = self.prefix or f"{host}-device"
        return canonicalize_name(f"{prefix}-{key}")

    @property
    def is_amds_layout(self) -> bool:
        """Whether the wheels stand in for those of AMD's splitter, whose projects are fixed."""
        is_amds_format = self.loader.is_part_of_runtime and self.by == "target"
        return is_amds_format and self.default == "none" and self.prefix is not None

    def writer(self, session: Session) -> Writer:
        return Writer(session, self.effort, deflate=not self.unpacked)


def _is_project_name(text: str) -> bool:
    try:
        return text.isprintable() and bool(canonicalize_name(text, validate=True))
    except InvalidName:
        return False
