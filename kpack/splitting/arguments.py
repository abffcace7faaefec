"""The arguments that `split` and `combine` share, and how they become options."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from kpack.diagnostics.gate import Gate
from kpack.errors import KpackError
from kpack.gpus.detection import choose_gpus
from kpack.gpus.lists import TargetList, split_list
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.session import Resources
from kpack.loaders import LOADERS, AnyLoader
from kpack.release.previous import read_previous
from kpack.results import Effort, Grouping, LoaderName, Progress, StrPath
from kpack.sizes import parse_size
from kpack.splitting.options import DEFAULT_WORDS, SplitOptions
from kpack.wheels.paths import as_path

# No shell treats any of these characters specially, so the URL can stand in a command as it is.
_INDEX_URL = re.compile(r"(?:https?://[\w.-]+(?::\d+)?|file://)(?:/[\w./%+~=-]*)?", re.ASCII)
_LONGEST_URL = 500


@dataclass(frozen=True, kw_only=True)
class SplitArguments:
    """The keyword arguments of `kpack.split`, as they were given. That function describes them."""

    by: Grouping | None = None
    gpus: TargetList | None = None
    max_size: int | str | None = None
    max_host_size: int | str | None = None
    prefix: str | None = None
    overlay_root: str | None = None
    device_requires: Iterable[str] = ()
    databases: Iterable[str] | None = None
    compression_level: int | None = None
    variant_label: str | None = None
    unpacked: bool = False
    force: bool = False
    effort: Effort = "default"
    verify: bool = False
    dry_run: bool = False
    registry: RegistryFiles = None
    jobs: int | None = None
    tmp_dir: StrPath | None = None
    progress: Progress | None = None
    default: TargetList = "all"
    share: bool = False
    exclude: Iterable[str] = ()
    strict: bool = False
    allow: Iterable[str] = ()
    loader: LoaderName = "kpack"
    compress: bool = False
    previous: StrPath | None = None
    allow_drop: TargetList | None = None
    index_url: str | None = None


def parse_options(given: SplitArguments) -> SplitOptions:
    """Parse and check the arguments, before any wheel is read."""
    known = load_registry(given.registry)
    forced = ["old-runtime"] if given.force else []
    budget = None if given.max_size is None else parse_size(given.max_size)
    if given.by not in (None, *get_args(Grouping)):
        raise KpackError(f"cannot group by '{given.by}'; known: {', '.join(get_args(Grouping))}")
    return SplitOptions(
        registry=known,
        resources=Resources(given.jobs, given.tmp_dir, given.progress),
        gate=Gate(given.strict, (*several(given.allow), *forced)),
        verify=given.verify,
        dry_run=given.dry_run,
        unpacked=given.unpacked,
        loader=_parse_loader(given.loader),
        compress=given.compress,
        by=given.by,
        choice=None if given.gpus is None else choose_gpus(given.gpus, known),
        max_size=budget,
        max_host_size=budget if given.max_host_size is None else parse_size(given.max_host_size),
        prefix=given.prefix,
        overlay_root=given.overlay_root,
        device_requires=several(given.device_requires),
        databases=None if given.databases is None else several(given.databases),
        compression_level=given.compression_level,
        variant_label=given.variant_label,
        effort=given.effort,
        default=_parse_default(given.default, known),
        share=given.share,
        exclude=several(given.exclude),
        previous=() if given.previous is None else read_previous(as_path(given.previous), known),
        may_drop=_parse_gpus(given.allow_drop, known),
        index_url="" if given.index_url is None else _parse_index_url(given.index_url),
    )


def several(texts: Iterable[str]) -> tuple[str, ...]:
    """Return `texts` as a tuple, treating a single string as one item."""
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _parse_loader(name: str) -> AnyLoader:
    if name not in LOADERS:
        raise KpackError(f"unknown loader '{name}'; known: {', '.join(LOADERS)}")
    return LOADERS[name]


def _parse_gpus(typed: TargetList | None, registry: Registry) -> tuple[str, ...]:
    keys = () if typed is None else choose_gpus(typed, registry).keys
    return registry.ordered({gpu for key in keys for gpu in registry.members(key)})


def _parse_default(typed: TargetList, registry: Registry) -> str:
    """Parse `--default` into `none`, `all`, `auto`, or comma-separated keys."""
    given = [typed] if isinstance(typed, str) else list(typed)
    words = split_list(given)
    if len(words) == 1 and words[0] in DEFAULT_WORDS:
        return words[0]
    if mixed := [word for word in words if word in DEFAULT_WORDS]:
        raise KpackError(
            f"'{mixed[0]}' cannot be part of the default's list of GPUs",
            "give none, all, auto, or a list such as gfx942,gfx110X",
        )
    return ",".join(choose_gpus(given, registry).keys)


def _parse_index_url(typed: str) -> str:
    url = typed.strip()
    if len(url) > _LONGEST_URL or not _INDEX_URL.fullmatch(url):
        # The message does not repeat the URL, which may hold a password.
        raise KpackError(
            "--index-url must be a plain URL, such as https://example.org/simple/",
            "every user will see it, so it may have no user name, password or query",
        )
    return url
