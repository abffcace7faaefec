"""What the commands that read or write wheels return. `--json` prints exactly these fields."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Literal

from kpack.diagnostics.notices import Finding, Notice
from kpack.version import __version__

StrPath = str | PathLike[str]
# Called, from any thread, with a step's name, its bytes done and its total bytes.
Progress = Callable[[str, int, int], None]
Effort = Literal["fast", "default", "small"]
LoaderName = Literal["kpack", "rocm"]
Grouping = Literal["auto", "family", "sub-family", "target"]
Role = Literal["host", "variant", "device", "switch", "auto", "thinned", "merged", "copy"]


@dataclass(frozen=True)
class Output:
    """A file that a command wrote, or would write.

    Attributes:
        path: Its path in the output folder.
        role: The kind of output, such as `host` or `device`.
        size: Its size in bytes.
        sha256: Its SHA-256 in hex, or None for an unpacked wheel.
        gpus: The GPUs whose code it holds. A host wheel has none.
    """

    path: Path
    role: Role
    size: int
    sha256: str | None
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class WheelResult:
    """The result for one input.

    Attributes:
        source: The input. For `merge`, the host wheel.
        size: The input's size in bytes. For `merge`, this includes the device wheels.
        outputs: The files made from it. A device wheel that hosts share is listed under each host.
        downloads: For each GPU, the bytes that a user downloads (after a split, with its extra).
        scratch_bytes: The scratch space that was used for it.
        notices: The warnings, each with its kind. The serious ones come first.
        runtime: The oldest ROCm that can load the output, if it needs a newer one than the input.
        installs: After a split, the bytes that `NAME` and each `NAME[extra]` download.
        source_sha256: After a split, the SHA-256 of the fat wheel, or of each combined build.
    """

    source: Path
    size: int
    outputs: tuple[Output, ...]
    downloads: Mapping[str, int]
    scratch_bytes: int
    notices: tuple[Notice, ...]
    runtime: str | None = None
    installs: Mapping[str, int] = field(default_factory=dict)
    source_sha256: tuple[str, ...] = ()


@dataclass(frozen=True)
class Project:
    """A name on the package index, and the files to upload under it that it lacks."""

    name: str
    files: tuple[Path, ...]


@dataclass(frozen=True)
class DividedFamily:
    """A family of GPUs that got several device wheels, because that makes downloads smaller.

    Attributes:
        size: The bytes of all of its device wheels, which `NAME[device-FAMILY]` downloads.
        by_gpu: The bytes of those that each of its GPUs needs.
    """

    family: str
    size: int
    by_gpu: Mapping[str, int]


@dataclass(frozen=True)
class Layout:
    """Which GPUs of a release share a pack, and which share a device wheel.

    Attributes:
        gpus: The GPUs that it was planned for.
        divided: The groups, and `all`, whose GPUs do not share one wheel, by choice.
        divided_families: The families that were divided because that pays. Compatible GPUs still
            share their packs.
        too_large: The groups that did not fit the size limit.
        packs: For each GPU or generic target with code, the key of its pack.
        wheels: For each device project, by the end of its name, the keys whose files it holds.
        sharing_tags: The tags of the hosts that use device wheels for every Python.
    """

    gpus: tuple[str, ...] = ()
    divided: tuple[str, ...] = ()
    divided_families: tuple[str, ...] = ()
    too_large: tuple[str, ...] = ()
    packs: Mapping[str, str] = field(default_factory=dict)
    wheels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    sharing_tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    """What the next release reads through `previous`. It covers earlier runs for this version too.

    Attributes:
        choices: The keywords of `split` that the next release keeps, unless it is given others.
        downloads: For each host's file name, the bytes that each of its GPUs downloads.
        plain_download: The bytes of the largest install without extras.
        files: The SHA-256 of each file to publish, by its name. None for an unpacked wheel.
        owners: For database files that keep their fat wheel's paths, by `LIBRARY/KEY`, the project
            that has them.
        requirements: A hash of what the hosts' extras require, or "" if they are not split.
    """

    choices: Mapping[str, str | int | bool]
    layout: Layout
    downloads: Mapping[str, Mapping[str, int]]
    plain_download: int | None
    files: Mapping[str, str | None]
    owners: Mapping[str, str]
    requirements: str


@dataclass(frozen=True)
class Change:
    """The bytes of a download in the last release and in this one. None where there is none."""

    before: int | None
    after: int | None


@dataclass(frozen=True)
class Comparison:
    """How a release differs from the last. With several hosts, a download is the largest one.

    Attributes:
        version: The last release's version. None if the project is new.
        downloads: Each GPU's download.
        plain_download: That of an install without extras.
        dropped_gpus: The GPUs that a host no longer serves, as `allow_drop` permitted.
        new_projects: The names that must be registered on the index before the upload.
        kept_choices: The last release's keywords that apply, because no others were given.
    """

    version: str | None
    downloads: Mapping[str, Change]
    plain_download: Change
    dropped_gpus: tuple[str, ...]
    new_projects: tuple[str, ...]
    kept_choices: Mapping[str, str | int | bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Release:
    """The outputs of `split` or `combine` for one name and version.

    Attributes:
        name: The hosts' project name.
        version: The hosts' version.
        default: What is installed without extras: `none`, `all`, `auto`, or comma-separated GPUs.
        projects: The release's projects, in upload order. The hosts' project comes last.
        shareable_bytes: About how many bytes `share=True` would save; 0 if it was used.
        variants: The variant wheels. PyPI does not accept them, so `projects` leaves them out.
        pypi_objections: Why PyPI would refuse the release, if it would.
        advice: One sentence for each option or step that would give a better result.
        left_out: The GPUs that the fat wheels had code for, and that `gpus` dropped.
        divided_families: The families that were divided because that pays.
        moves_databases: Whether kernel databases went from the hosts into device wheels.
        index_url: The package index that the release names, or "".
        find_links: The flat page of links that it names instead, or "".
        previous: With `previous`, how it differs from the last release.
        record: What the next release needs to know of it.
    """

    name: str
    version: str
    default: str
    projects: tuple[Project, ...]
    shareable_bytes: int
    variants: tuple[Path, ...]
    pypi_objections: tuple[str, ...]
    advice: tuple[str, ...]
    left_out: tuple[str, ...] = ()
    divided_families: tuple[DividedFamily, ...] = ()
    moves_databases: bool = False
    index_url: str = ""
    previous: Comparison | None = None
    record: Record | None = None
    find_links: str = ""


@dataclass(frozen=True)
class Result:
    """What `split`, `combine`, `thin` and `merge` return.

    Attributes:
        wheels: One entry for each input, in the order given.
        dry_run: Whether nothing was written.
        verified: Whether the outputs passed a check against the inputs.
        releases: What to publish. Only `split` and `combine` fill this in.
        kpack_version: The version of kpack that made it.
    """

    wheels: tuple[WheelResult, ...]
    dry_run: bool
    verified: bool
    releases: tuple[Release, ...] = ()
    kpack_version: str = __version__


@dataclass(frozen=True)
class Verdict:
    """What `verify` and `doctor` return.

    Attributes:
        ok: Whether there are no findings.
        checked: The wheels or packages that were examined.
        lookups: How many code lookups succeeded: one for each wrapper, GPU and feature mode.
        findings: The faults that were found.
        notices: The warnings, each with its kind. The serious ones come first.
        unchecked: What could not be checked, each as a phrase.
    """

    ok: bool
    checked: tuple[str, ...]
    lookups: int
    findings: tuple[Finding, ...]
    notices: tuple[Notice, ...]
    unchecked: tuple[str, ...]
