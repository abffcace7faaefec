from collections.abc import Iterable
from functools import partial
from pathlib import Path

from kpack.commands.verify import refuse_faulty
from kpack.errors import os_errors_explained
from kpack.gpus.databases import DatabaseRules
from kpack.gpus.detection import chosen_keys
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.pipeline.repack import Repack
from kpack.pipeline.session import Resources, as_paths
from kpack.plans.split import plan_split
from kpack.plans.split_options import SplitOptions
from kpack.plans.split_write import write_split
from kpack.results import Effort, Grouping, Progress, Result, StrPath
from kpack.sizes import parse_size


@os_errors_explained()
def split(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    by: Grouping | None = None,
    gpus: TargetList | None = None,
    max_size: int | str | None = None,
    max_host_size: int | str | None = None,
    prefix: str | None = None,
    overlay_root: str | None = None,
    device_requires: Iterable[str] = (),
    databases: Iterable[str] | None = None,
    compression_level: int | None = None,
    variant_label: str | None = None,
    unpacked: bool = False,
    force: bool = False,
    effort: Effort = "default",
    verify: bool = False,
    dry_run: bool = False,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
) -> Result:
    """Split each fat wheel into a host wheel and device wheels, in the folder `out`."""
    known = load_registry(registry)
    budget = None if max_size is None else parse_size(max_size)
    options = SplitOptions(
        by=by or (None if budget else "family"),
        gpus=() if gpus is None else chosen_keys(gpus, known),
        max_size=budget,
        max_host_size=budget if max_host_size is None else parse_size(max_host_size),
        prefix=prefix,
        overlay_root=overlay_root,
        device_requires=_several(device_requires),
        compression_level=compression_level,
        variant_label=variant_label,
        force=force,
    )
    rules = DatabaseRules(None if databases is None else _several(databases))
    pipeline = Repack(
        plan=partial(plan_split, options=options),
        write=write_split,
        registry=known,
        rules=rules,
        resources=Resources(jobs, tmp_dir, progress),
        effort=effort,
        dry_run=dry_run,
        check=refuse_faulty if verify else None,
        unpacked=unpacked,
    )
    return pipeline.run(as_paths(wheels), Path(out))


def _several(texts: Iterable[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)
