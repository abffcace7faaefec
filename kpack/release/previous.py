"""Read what `split --json` printed for the last release."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PureWindowsPath
from typing import Any, get_args

from packaging.version import Version

from kpack import limits
from kpack.errors import KpackError, located
from kpack.gpus.registry import Registry, spelling
from kpack.release.layout import inferred_layout
from kpack.release.metadata import group_of
from kpack.results import Layout, Record
from kpack.wheels.names import WheelName, parse_wheel_name, project_of_file

_EXPECTED = "--previous takes what `kpack split --json` printed for the last release"
# The keywords of `split` that a release passes on to the next, and the type of each.
LASTING_CHOICES: Mapping[str, type] = {
    "default": str,
    "prefix": str,
    "index_url": str,
    "find_links": str,
    "loader": str,
    "overlay_root": str,
    "share": bool,
    "by": str,
    "max_size": int,
    "max_host_size": int,
}


@dataclass(frozen=True)
class PreviousRelease:
    """The last release of one project. That of a dry run cannot have been published."""

    name: str
    version: str
    record: Record
    is_published: bool

    @property
    def gpus_by_host(self) -> dict[WheelName, set[str]]:
        return {parse_wheel_name(host): set(gpus) for host, gpus in self.record.downloads.items()}


# What a project's first release follows.
NO_RELEASE = PreviousRelease("", "", Record({}, Layout(), {}, None, {}, {}, ""), is_published=False)


def read_previous(path: Path, registry: Registry) -> tuple[PreviousRelease, ...]:
    """Read the releases in the file at `path`. Raise if it is not the result of a split."""
    with located(str(path)):
        with path.open("rb") as file:
            content = file.read(limits.METADATA_BYTES + 1)
        limits.enforce("its size", len(content), limits.METADATA_BYTES)
        if not content.strip():
            cause = "a shell's `>` empties a file before kpack starts, so write to another name"
            raise KpackError("it is empty", cause)
        try:
            stored = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise KpackError(f"it is not JSON ({error})", _EXPECTED) from None
        if isinstance(stored, dict) and "error" in stored:
            raise KpackError("it is from a run that failed, and describes no release", _EXPECTED)
        try:
            releases = tuple(_release(release, stored, registry) for release in stored["releases"])
        except (LookupError, TypeError, ValueError, AttributeError):
            releases = ()
        if not releases:
            raise KpackError("it describes no release, or is damaged", _EXPECTED)
        return releases


def _release(stored: Any, result: Any, registry: Registry) -> PreviousRelease:
    if "record" in stored:
        record = _stored_record(stored["record"], registry)
    else:
        record = _inferred_record(stored, result["wheels"], registry)
    host, *_ = map(parse_wheel_name, record.downloads)
    version = str(Version(stored["version"]))
    return PreviousRelease(host.project, version, record, is_published=not result["dry_run"])


def _stored_record(stored: Any, registry: Registry) -> Record:
    layout, choices = stored["layout"], stored["choices"]
    return Record(
        choices={
            name: _checked(choices[name], kind)
            for name, kind in LASTING_CHOICES.items()
            if name in choices
        },
        layout=Layout(
            gpus=_gpus(layout["gpus"], registry),
            divided=_texts(layout["divided"]),
            divided_families=_texts(layout["divided_families"]),
            too_large=_texts(layout["too_large"]),
            wheels={name: _texts(keys) for name, keys in layout["wheels"].items()},
            sharing_tags=_texts(layout.get("sharing_tags", [])),
        ),
        downloads={host: _sizes(sizes, registry) for host, sizes in stored["downloads"].items()},
        plain_download=_checked(stored["plain_download"], int | None),
        files={name: _checked(digest, str | None) for name, digest in stored["files"].items()},
        owners={files: _checked(project, str) for files, project in stored["owners"].items()},
        requirements=_checked(stored["requirements"], str),
    )


def _inferred_record(stored: Any, results: Any, registry: Registry) -> Record:
    """Piece a record together from the result of a kpack that wrote none."""
    hosts = set(stored["projects"][-1]["files"])
    own = [result for result in results if result["outputs"][0]["path"] in hosts]
    outputs = [output for result in own for output in result["outputs"]]
    empty = {project["name"] for project in stored["projects"] if project.get("is_empty")}
    choices = {
        name: _checked(stored[name], str) for name in ("default", "index_url") if stored.get(name)
    }
    usual_prefix = f"{stored['name']}-device"
    gpus_by_wheel: dict[str, set[str]] = {}
    for output in outputs:
        project = project_of_file(_file_name(output))
        if output["role"] == "device" and project not in empty:
            group = _group(project, registry)
            gpus_by_wheel.setdefault(group, set()).update(_gpus(output["gpus"], registry))
            prefix = project.removesuffix(f"-{spelling(group)}")
            if prefix != usual_prefix:
                choices["prefix"] = prefix
    families = {family["family"] for family in stored.get("divided_families", ())}
    plain = [
        _checked(result["installs"][stored["name"]], int) for result in own if result["installs"]
    ]
    layout, owners = inferred_layout(gpus_by_wheel, registry.ordered(families), registry), {}
    if stored.get("moves_databases"):
        # Such a release moved every database file at its fixed path, to its key's smallest wheel.
        for group in sorted(layout.wheels, key=lambda group: -len(layout.wheels[group])):
            project = f"{choices.get('prefix', usual_prefix)}-{spelling(group)}"
            for library, key in product(registry.layouts, layout.wheels[group]):
                owners[f"{library}/{key}"] = project
    return Record(
        choices=choices,
        layout=layout,
        downloads={
            _file_name(result["outputs"][0]): _sizes(result["downloads"], registry)
            for result in own
        },
        plain_download=max(plain, default=None),
        files={_file_name(output): _checked(output["sha256"], str | None) for output in outputs},
        owners=owners,
        requirements="unknown" if gpus_by_wheel else "",
    )


def _checked(value: Any, kind: Any) -> Any:
    """Return `value` if it is of the type `kind`, and a size only if a file could have it."""
    if type(value) not in (get_args(kind) or [kind]):
        raise TypeError(value)
    if type(value) is int and not 0 <= value < 1 << 63:
        raise ValueError(value)
    return value


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(_checked(value, str) for value in _checked(values, list))


def _sizes(stored: Any, registry: Registry) -> dict[str, int]:
    return {gpu: _checked(stored[gpu], int) for gpu in _gpus(stored.keys(), registry)}


def _file_name(output: Any) -> str:
    # The release may have been split on another system. This reads both kinds of slash.
    name = PureWindowsPath(output["path"]).name
    return name if name.endswith((".whl", ".tar.gz")) else f"{name}.whl"


def _gpus(keys: Collection[str], registry: Registry) -> tuple[str, ...]:
    for key in keys:
        if key not in registry.gpus:
            raise KpackError(f"it served {key}: pass the --registry that it was made with")
    return registry.ordered(keys)


def _group(project: str, registry: Registry) -> str:
    if not (group := group_of(project, registry)):
        raise KpackError(f"{project} names no known GPU: pass the --registry that it was made with")
    return group


def previous_of(host: WheelName, releases: Sequence[PreviousRelease]) -> PreviousRelease:
    """Find the release that the release of `host` follows: `NO_RELEASE` if its project is new."""
    own = [release for release in releases if release.name == host.project]
    if len(own) > 1:
        # Labels such as +rocm6.4 and +rocm7.1 mark lines of releases that run side by side.
        label = Version(host.version).local
        alike = [release for release in own if Version(release.version).local == label]
        if len(alike) != 1:
            versions = ", ".join(release.version for release in own)
            raise KpackError(
                f"--previous has several releases of {host.project}: {versions}",
                f"kpack cannot tell which {host.version} follows, so give a file with only one",
            )
        own = alike
    return own[0] if own else NO_RELEASE
