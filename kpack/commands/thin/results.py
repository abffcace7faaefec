"""What `thin` returns when it fetches. `--json` prints exactly these fields."""

from dataclasses import dataclass
from pathlib import Path

from kpack.diagnostics.notices import Notice
from kpack.results import Result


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
