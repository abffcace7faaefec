"""The keywords that `split` and `combine` share, and how they become options."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from kpack.diagnostics.gate import Gate
from kpack.errors import KpackError
from kpack.gpus.detection import choose_gpus
from kpack.gpus.lists import TargetList, split_list
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.session import Resources
from kpack.loaders import LOADERS
from kpack.release.previous import LASTING_CHOICES, PreviousRelease, read_previous
from kpack.results import Effort, Grouping, LoaderName, Progress, StrPath
from kpack.sizes import parse_size
from kpack.splitting.options import DEFAULT_WORDS, SplitOptions
from kpack.wheels.paths import as_path

# No shell treats any of these characters specially, so the URL can stand in a command as it is.
_INDEX_URL = re.compile(r"(?:https?://[\w.-]+(?::\d+)?|file://)(?:/[\w./%+~=-]*)?", re.ASCII)
_LONGEST_URL = 500
# A Python or a platform, as in a wheel's file name.
_WHEEL_TAG = re.compile(r"(?:cp|pp|py|graalpy)\d\w*|(?:win|macosx|(?:many|musl)?linux)\w*")


class SplitKeywords(TypedDict, total=False):
    """The keywords of `kpack.split`, which describes them. Each flag has the one of its name."""

    by: Grouping | None
    gpus: TargetList | None
    max_size: int | str | None
    max_host_size: int | str | None
    prefix: str | None
    overlay_root: str | None
    device_requires: Iterable[str]
    databases: Iterable[str] | None
    compression_level: int | None
    variant_label: str | None
    unpacked: bool
    effort: Effort
    verify: bool
    dry_run: bool
    registry: RegistryFiles
    jobs: int | None
    tmp_dir: StrPath | None
    progress: Progress | None
    default: TargetList | None
    share: bool | None
    exclude: Iterable[str]
    strict: bool
    allow: Iterable[str]
    loader: LoaderName | None
    compress: bool
    previous: StrPath | None
    allow_drop: TargetList | None
    index_url: str | None
    find_links: str | None


def parse_options(keywords: SplitKeywords) -> SplitOptions:
    """Parse and check the keywords, before any wheel is read.

    A keyword that needs no parsing goes straight to the field of its name.
    """
    if unknown := keywords.keys() - SplitKeywords.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    registry = given["registry"] = load_registry(given.get("registry"))
    if "previous" in given:
        given["previous"] = read_previous(as_path(given["previous"]), registry)
    kept = _kept_choices(given.get("previous", ()), given)
    keeps_layout, given = "by" not in given, {**kept, **given}
    parsers: Mapping[str, Any] = {
        "gpus": lambda typed: choose_gpus(typed, registry),
        "max_size": parse_size,
        "max_host_size": parse_size,
        "device_requires": several,
        "databases": several,
        "default": lambda typed: _parse_default(typed, registry),
        "exclude": several,
        "allow_drop": lambda typed: _parse_droppable(typed, registry),
        "index_url": lambda typed: _parse_url(typed, "--index-url"),
        "find_links": lambda typed: _parse_url(typed, "--find-links"),
    }
    given.update({name: parse(given[name]) for name, parse in parsers.items() if name in given})
    choices = {name: given[name] for name in LASTING_CHOICES if name in given}
    if (loader := given.get("loader", "kpack")) not in LOADERS:
        raise KpackError(f"unknown loader '{loader}'; known: {', '.join(LOADERS)}")
    given["loader"] = LOADERS[loader]
    given.setdefault("max_host_size", given.get("max_size"))
    resources = Resources(*(given.pop(name, None) for name in ("jobs", "tmp_dir", "progress")))
    gate = Gate(given.pop("strict", False), several(given.pop("allow", ())))
    return SplitOptions(
        **given,
        resources=resources,
        gate=gate,
        choices=choices,
        kept_choices=kept,
        keeps_layout=keeps_layout,
    )


def _kept_choices(previous: Sequence[PreviousRelease], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the last release's choices that no keyword replaces. `by` replaces its limits too."""
    replaced = {*given, "max_size", "max_host_size"} if "by" in given else set(given)
    if replaced & {"index_url", "find_links"}:
        replaced |= {"index_url", "find_links"}
    choices = previous[0].record.choices if previous else {}
    return {name: value for name, value in choices.items() if name not in replaced}


def several(texts: Iterable[str]) -> tuple[str, ...]:
    """Return `texts` as a tuple, treating a single string as one item."""
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _parse_droppable(typed: TargetList, registry: Registry) -> tuple[str, ...]:
    """Parse `--allow-drop` into GPUs, and parts of wheel tags."""
    tags, gpus = list[str](), list[str]()
    for entry in split_list(typed):
        tags += filter(_WHEEL_TAG.fullmatch, entry.split())
        if rest := [word for word in entry.split() if word not in tags]:
            keys = choose_gpus(" ".join(rest), registry).keys
            gpus += [gpu for key in keys for gpu in registry.members(key)]
    return (*gpus, *tags)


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


def _parse_url(typed: str, flag: str) -> str:
    url = typed.strip()
    if len(url) > _LONGEST_URL or not _INDEX_URL.fullmatch(url):
        # The message does not repeat the URL, which may hold a password.
        raise KpackError(
            f"{flag} must be a plain URL, such as https://example.org/simple/",
            "every user will see it, so it may have no user name, password or query",
        )
    return url
