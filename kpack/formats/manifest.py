"""`kpack.json`: what kpack did to a wheel, kept in its `.dist-info`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, NamedTuple, get_args

from kpack.errors import KpackError

FILE_NAME = "kpack.json"
FORMAT = 5
# In `index_url`, this comes before the URL of a flat page of links, which is no index.
FLAT = "flat+"

Role = Literal["host", "device", "thinned", "switch", "auto"]


class Conventions(NamedTuple):
    """How the wheels of one format differ from the others'. Nothing else asks for the number.

    Attributes:
        last_field: The last field of `Manifest` that it stored.
        retired_fields: The fields before that one which it no longer stored.
        default_by: What brings a plain install its device wheels: the host's own `pins`, a `switch`
            whose every version requires some, or an `emptiable switch`.
        describes_release: Whether a host's metadata was made for its whole release, with each
            spelling of each extra, and not only for its own GPUs.
        lists_served_gpus: Whether `gpus` has only GPUs that the fat wheel supported.
        names_providers: Whether `variant.json` has a key from an earlier draft of PEP 825.
        marks_pre_releases: Whether a pre-release's switch has pre-release versions.
    """

    last_field: str = ""
    retired_fields: tuple[str, ...] = ()
    default_by: Literal["pins", "emptiable switch", "switch"] = "switch"
    describes_release: bool = True
    lists_served_gpus: bool = True
    names_providers: bool = False
    marks_pre_releases: bool = False


_CONVENTIONS = {
    1: Conventions("sha256", (), "pins", False, lists_served_gpus=False, names_providers=True),
    2: Conventions("excluded", default_by="pins", describes_release=False),
    3: Conventions("switch_base", default_by="emptiable switch"),
    4: Conventions("never_served"),
    FORMAT: Conventions(
        retired_fields=("release_tags", "auto", "follows"), marks_pre_releases=True
    ),
}


@dataclass(frozen=True)
class Manifest:
    """The content of `kpack.json`. Fields from `wheels` on are empty where they do not apply.

    Attributes:
        role: What the wheel is. `auto` is the package that `--default auto` builds on install.
        gpus: The GPUs that it supports.
        partial: Whether other GPUs' code was left out on purpose.
        build: A hash of the fat wheels' files. A host and its device wheels have the same one.
        wheels: A host's device wheels, by project name.
        extras: The extras that the split added to a host.
        sha256: The hashes, by member name, of rewritten binaries and of the packs that they read.
        tag: A host's compatibility tag, which tells which environment markers hold for it.
        release_tags: Up to format 4, the tags of all hosts of a host's release.
        keys: The targets, generic targets and groups whose files a device wheel holds.
        other_wheels: The device wheels that only other hosts of the release have.
        shared_by: The file names of the hosts that share one set of device wheels.
        default: What a plain install gets: `none`, `all`, `auto`, or comma-separated GPUs.
        auto: In format 2, the project that a host requires under `--default auto`.
        auto_sha256: The hash of the source distribution of `--default auto`.
        device_requires: The templates of `--device-requires`.
        excluded: The members that `--exclude` left in the host.
        loader: What reads a host's packs: `kpack` or `rocm`. Before format 3 it was `rocm`.
        switch: The project through which a plain install of a host gets its default. A device wheel
            names it only if it requires it, as a rebuild's does.
        switch_base: The prefix of that project's versions for this host.
        kpack_version: The version of kpack that split a host.
        source_sha256: The hash of a host's fat wheel or, after `combine`, of each build. An
            unpacked wheel has none.
        index_url: The package index that has a host's device wheels, if its publisher named one,
            or a thinned wheel's fat one.
        switch_sets: For each narrowed version of the switch, lowest first, the key of an extra
            whose wheels it requires.
        host: A device wheel's host project.
        follows: In format 4, the other device wheels that a device wheel requires.
        never_served: The GPUs that a wheel was thinned for, though it had no code for them.
        fat_wheel: Where a thinned wheel's fat one came from: a URL without a login, or a path.
        device_version: The version of a host's device wheels, if it is not the host's own.
        hosts_differ: Whether another host of the release has other GPUs, wheels or build tag.
        format: The format version that the manifest was written in.
    """

    role: Role
    gpus: tuple[str, ...]
    partial: bool = False
    build: str = ""
    wheels: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    sha256: Mapping[str, str] = field(default_factory=dict)
    tag: str = ""
    release_tags: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    other_wheels: tuple[str, ...] = ()
    shared_by: tuple[str, ...] = ()
    default: str = "none"
    auto: str = ""
    auto_sha256: str = ""
    device_requires: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    loader: str = ""
    switch: str = ""
    switch_base: str = ""
    kpack_version: str = ""
    source_sha256: tuple[str, ...] = ()
    index_url: str = ""
    switch_sets: tuple[str, ...] = ()
    host: str = ""
    follows: tuple[str, ...] = ()
    never_served: tuple[str, ...] = ()
    fat_wheel: str = ""
    device_version: str = ""
    hosts_differ: bool = False
    format: int = FORMAT

    @property
    def conventions(self) -> Conventions:
        return _CONVENTIONS[self.format]

    @property
    def speaks_for_release(self) -> bool:
        """Whether a host's metadata follows from its own wheels, whatever other hosts there are."""
        return not self.hosts_differ and len(self.release_tags) <= 1

    @property
    def stored_fields(self) -> list[str]:
        """The fields that its file has. An empty value says nothing about any other."""
        return _field_names(self.format)

    def encode(self) -> bytes:
        values = asdict(self)
        written = {name: values[name] for name in ("format", *self.stored_fields)}
        return json.dumps(written, indent=1).encode() + b"\n"


def _field_names(version: int) -> list[str]:
    conventions = _CONVENTIONS[version]
    left_out = ("format", *conventions.retired_fields)
    names = [spec.name for spec in fields(Manifest) if spec.name not in left_out]
    return names[: names.index(conventions.last_field) + 1] if conventions.last_field else names


def read_manifest(content: bytes) -> Manifest:
    """Parse a manifest of any format up to `FORMAT`. It must have exactly that format's fields."""
    damaged = KpackError(f"{FILE_NAME} is damaged")
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError):
        raise damaged from None
    version = stored.get("format") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise damaged
    if version > FORMAT:
        raise KpackError(f"{FILE_NAME} has format {version}, which needs a newer kpack")
    names = _field_names(version)
    if stored.keys() != {"format", *names} or stored["role"] not in get_args(Role):
        raise damaged
    example = Manifest("host", ())
    values: dict[str, Any] = {}
    for name in names:
        value = tuple(stored[name]) if isinstance(stored[name], list) else stored[name]
        if type(value) is not type(getattr(example, name)) or not _holds_only_text(value):
            raise damaged
        values[name] = value
    return Manifest(**values, format=version)


def _holds_only_text(value: object) -> bool:
    if isinstance(value, dict):
        value = tuple(value.values())
    return not isinstance(value, tuple) or all(isinstance(item, str) for item in value)
