"""`verify`: account for everything in wheels that were split, thinned or merged."""

from collections.abc import Iterable
from os import PathLike

from kpack.diagnostics.gate import Gate
from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.session import Resources
from kpack.results import Progress, StrPath, Verdict
from kpack.validate.wheels import verify_wheels
from kpack.wheels.paths import wheel_paths


@os_errors_explained()
def verify(
    paths: StrPath | Iterable[StrPath],
    *,
    against: StrPath | Iterable[StrPath] | None = None,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
    strict: bool = False,
    allow: Iterable[str] = (),
    index_url: str | None = None,
) -> Verdict:
    """Check wheels that were split, thinned or merged. Problems are returned, not raised.

    Args:
        paths: Wheels, or folders of them. With `index_url`, releases, as in `NAME==VERSION`.
        against: The fat wheels or the builds that they came from, or folders of them. With these,
            every byte must match the original, or be explained by a change that kpack makes.
        registry: TOML files that add to the known GPUs.
        jobs: The number of threads.
        tmp_dir: Where scratch files go.
        progress: Called with the current step's name, its bytes done and its total bytes.
        strict: Treat each warning that the wheels may not run as a finding.
        allow: The kinds of warning that never become a finding.
        index_url: The package index on which to check what is published. Only lists of files and
            metadata are read.
    """
    known, resources = load_registry(registry), Resources(jobs, tmp_dir, progress)
    gate = Gate(strict, allow)
    if index_url is None:
        given, fat_paths = wheel_paths(paths), [] if against is None else wheel_paths(against)
        report = verify_wheels(given, fat_paths, known, resources)
    elif against is None:
        # Imported here, so that only this check loads the HTTP library.
        from kpack.validate.published import check_published

        releases = [paths] if isinstance(paths, str | PathLike) else paths
        report = check_published(map(str, releases), index_url, known, resources)
    else:
        raise KpackError("--against needs the wheels themselves, not --index-url", kind="usage")
    report.checked = list(dict.fromkeys(report.checked))  # hosts may share wheels
    return report.verdict(gate)
