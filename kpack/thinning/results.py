"""What the forms of `thin` return. `--json` prints exactly these fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kpack.diagnostics.notices import Notice
from kpack.results import Result, WheelResult

Checked = Literal["given-hash", "index-hash", "members", "nothing"]


@dataclass(frozen=True)
class Leftover:
    """Code or files for other GPUs that are still there after a thinning.

    Attributes:
        path: The library, or the folder of the files.
        kind: `library`; `database`; or `named`, for files that no database rule claims, but whose
            path names only other GPUs.
        size: The bytes that they take on disk.
        gpus: The targets that they are for.
    """

    path: str
    kind: str
    size: int
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class Fetch:
    """How a wheel came from a server. The URLs have no login and no query.

    Attributes:
        url: The wheel's URL.
        index_url: The index, if one was given.
        extras: The extras that the requirement named.
        fetched_bytes: How many of the wheel's bytes this run downloaded.
        reused_bytes: How many an interrupted run had downloaded.
        planned_bytes: In a dry run, how many a real one would download, if the server tells.
        requests: How many requests for the wheel were made, without their redirects.
        checked: `given-hash` or `index-hash`, for the whole file; `members`, for the CRC and the
            `RECORD` hash of each file that was downloaded; or, in a dry run, `nothing`.
        unrecorded_files: With `members`, how many of those files have no hash in `RECORD`.
    """

    url: str
    index_url: str | None
    extras: tuple[str, ...]
    fetched_bytes: int
    reused_bytes: int
    planned_bytes: int | None
    requests: int
    checked: Checked
    unrecorded_files: int


@dataclass(frozen=True, kw_only=True)
class ThinResult(WheelResult):
    """The result of `thin` for one wheel or library.

    Attributes:
        installed_before: The bytes that the input's files take once they are installed.
        installed_after: The bytes that the output's files take once they are installed.
        leftovers: What stays for other GPUs, the largest first.
        size_with_compress: About how large the output would be with `compress`, if that saves a
            tenth or more.
        overrides: The value of `HSA_OVERRIDE_GFX_VERSION` for each chosen GPU that needs one.
            It is the same for all inputs of a run.
        saving_with_exact: About how many more bytes on disk `exact` would save.
        fetch: For a wheel on a server, what was downloaded. `source` is then only its file name.
            After a dry run it has no outputs, and `installed_after` counts its libraries whole.
    """

    installed_before: int
    installed_after: int
    leftovers: tuple[Leftover, ...]
    size_with_compress: int | None
    overrides: Mapping[str, str] = field(default_factory=dict)
    saving_with_exact: int = 0
    fetch: Fetch | None = None


@dataclass(frozen=True)
class LockFiles:
    """The files from which to install the thinned wheels, together with all that they need.

    Attributes:
        pylock: The lock, in the format of PEP 751.
        requirements: The same packages for the chosen Python, in pip's older format.
        packages: The names of those packages.
        is_hashed: Whether all have hashes. A folder or a repository has none.
        extras: The extras that bring the GPUs' code for split releases, as `NAME[extra]`.
        up_to_date: The thinned wheels that an earlier run had written, and that were still right.
        removed: The wheels of an earlier run that this one replaced with others.
        unlisted: Those of an earlier run whose projects the lock no longer has. They stay.
    """

    pylock: Path
    requirements: Path
    packages: tuple[str, ...]
    is_hashed: bool
    extras: tuple[str, ...]
    up_to_date: tuple[Path, ...]
    removed: tuple[Path, ...] = ()
    unlisted: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Forecast:
    """What a run would take, as far as the wheels' lists of files tell.

    Attributes:
        download_bytes: The most that it would download.
        least_disk_bytes: The least that its download, scratch files and output take at the peak.
        most_disk_bytes: About the most that they take.
        unknown: What only the download can tell, each as a phrase.
    """

    download_bytes: int
    least_disk_bytes: int
    most_disk_bytes: int
    unknown: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class FetchResult(Result):
    """What `thin` returns if it reads from a server, or resolves requirements.

    With a lock, `wheels` has only those with GPU code or, after a dry run, those that may have.

    Attributes:
        fetched_bytes: How much of all wheels was downloaded, also of those without GPU code.
        lock: None if nothing was resolved together.
        forecast: Only after a dry run.
        notices: The warnings that are about none of `wheels`.
    """

    fetched_bytes: int
    lock: LockFiles | None
    forecast: Forecast | None
    notices: tuple[Notice, ...]


@dataclass(frozen=True)
class Saving:
    """What thinning in place did to one installed package.

    Attributes:
        package: Its name.
        version: Its version.
        gpus: The GPUs whose code was kept.
        saved_bytes: How much smaller its files are. A file that is hard-linked into several
            packages counts only for the first.
        rewritten_files: How many binaries were replaced.
        removed_files: How many database files were deleted.
        size_before: The bytes that its binaries with GPU code and its database files took.
    """

    package: str
    version: str
    gpus: tuple[str, ...]
    saved_bytes: int
    rewritten_files: int
    removed_files: int
    size_before: int


@dataclass(frozen=True)
class InPlaceResult:
    """What `thin_env` and `thin_tree` both report.

    Attributes:
        dry_run: Whether nothing was changed.
        notices: The warnings, each with its kind. The serious ones come first.
        verified: Whether each new file passed a check against the old one.
        linked_bytes: The bytes of old files that hard links elsewhere keep on the disk.
        leftovers: What stays for other GPUs, the largest first.
        saving_with_compress: About how many more bytes `compress` would save, if that is a tenth
            or more of what the GPU files now take.
        overrides: The value of `HSA_OVERRIDE_GFX_VERSION` for each chosen GPU that needs one.
        saving_with_exact: About how many more bytes on disk `exact` would save.
    """

    dry_run: bool
    notices: tuple[Notice, ...]
    verified: bool
    linked_bytes: int
    leftovers: tuple[Leftover, ...]
    saving_with_compress: int | None
    overrides: Mapping[str, str]
    saving_with_exact: int


@dataclass(frozen=True)
class EnvironmentResult(InPlaceResult):
    """What `thin_env` returns. `packages` are those with GPU code that were not left alone."""

    packages: tuple[Saving, ...]


@dataclass(frozen=True)
class TreeResult(InPlaceResult):
    """What `thin_tree` returns. In its sizes, a file with several hard links counts once.

    Attributes:
        tree: The folder, with symlinks resolved.
        gpus: The GPUs whose code was kept.
        size_before: The bytes that the binaries with GPU code and the database files took,
            without those of packages that were left alone.
        saved_bytes: How much less they take now.
        rewritten: The binaries that were replaced, by their paths below `tree`.
        removed: The database files and symlinks that were deleted, by their paths below `tree`.
    """

    tree: Path
    gpus: tuple[str, ...]
    size_before: int
    saved_bytes: int
    rewritten: tuple[str, ...]
    removed: tuple[str, ...]
