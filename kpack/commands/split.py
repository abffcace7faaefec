"""`split`: turn fat wheels into host wheels and device wheels."""

from collections.abc import Iterable

from kpack.errors import os_errors_explained
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles
from kpack.results import Effort, Grouping, LoaderName, Progress, Result, StrPath
from kpack.splitting.inputs import refuse_early, refuse_rival_builds
from kpack.splitting.preparing import prepare_wheels
from kpack.splitting.run import SplitRun


@os_errors_explained()
def split(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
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
    default: TargetList = "all",
    share: bool = False,
    exclude: Iterable[str] = (),
    strict: bool = False,
    allow: Iterable[str] = (),
    loader: LoaderName = "kpack",
    compress: bool = False,
) -> Result:
    """Split each fat wheel into a host wheel and device wheels. All outputs appear, or none.

    Args:
        wheels: Wheels, packed or unpacked, or folders of them. Give a whole release at once.
        out: The output folder. A dry run needs none.
        by: Write one device wheel for each family (the default), sub-family or target.
        gpus: Keep only these GPUs' code.
        max_size: Write as few device wheels as fit this size, in bytes or as in `100MB`.
        max_host_size: The size limit for the host wheel. By default, `max_size`.
        prefix: The start of the device wheels' names. By default, `NAME-device`.
        overlay_root: The package folder that gets the packs.
        device_requires: Requirements to add for each GPU. `@GFXARCH@` stands for its target.
        databases: The kernel databases to move. By default, all that kpack knows.
        compression_level: The zstd level for packs, up to 22; 0 for none.
        variant_label: Also write each host as a variant wheel (PEP 825) with this label.
        unpacked: Write each wheel as a folder.
        force: Write AMD's format even for a HIP runtime that cannot read it.
        effort: How hard to compress: `fast`, `default` or `small`.
        verify: Check the outputs against the inputs before they are kept.
        dry_run: Work out the result, but write nothing.
        registry: TOML files that add to the known GPUs.
        jobs: The number of threads.
        tmp_dir: Where scratch files go.
        progress: Called with the current step's name, its bytes done and its total bytes.
        default: Whose device wheels an install without extras gets: `all`, `auto`, `none`, or a
            list of GPUs. An install with a GPU's extra gets only that GPU's.
        share: Write one set of device wheels for all Python versions of a platform.
        exclude: Glob patterns of files to leave in the host wheel, unchanged.
        strict: Fail on a warning that the output may not run, or is not worth having.
        allow: The kinds of warning to accept that would otherwise stop the run.
        loader: What reads the packs: `kpack`, a library in the host that works with any runtime,
            or `rocm`, which is part of ROCm 7.13 and later.
        compress: Compress the packs even if the binaries may run on a ROCm older than 6.2.
    """
    run = SplitRun(locals())
    refuse_early(run.paths, run.options)
    with run.options.resources.session() as session:
        prepared = prepare_wheels(run.paths, run.options, run.delivery, session)
        refuse_rival_builds(prepared, run.options.registry)
        return run.finish(prepared, run.options, session)
