from collections.abc import Iterable, Sequence
from pathlib import Path

from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.pipeline.session import Resources, as_paths, wheels_in
from kpack.results import Progress, StrPath, Verdict


@os_errors_explained()
def verify(
    paths: StrPath | Iterable[StrPath],
    *,
    against: StrPath | Iterable[StrPath] | None = None,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
) -> Verdict:
    """Check wheels, or folders of them. Faults are findings in the verdict, not errors."""
    originals = [] if against is None else wheels_in(as_paths(against))
    resources = Resources(jobs, tmp_dir, progress)
    return _verify(wheels_in(as_paths(paths)), originals, load_registry(registry), resources)


def refuse_faulty(
    staged: Sequence[Path], source: Path, registry: Registry, resources: Resources
) -> None:
    verdict = _verify(staged, [source], registry, resources)
    if not verdict.ok:
        headline = f"the outputs of {source.name} failed their check, so nothing was written"
        raise KpackError(headline, *map(str, verdict.findings))


def _verify(
    paths: Sequence[Path], against: Sequence[Path], registry: Registry, resources: Resources
) -> Verdict:
    # Imported here, so that `split` and `thin` pay for it only with --verify.
    from kpack.proof.verify import verify_wheels

    return verify_wheels(paths, against, registry, resources)
