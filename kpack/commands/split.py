"""`split`: turn fat wheels into host wheels and device wheels."""

from collections.abc import Iterable
from typing import TypedDict

from kpack.errors import os_errors_explained
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles
from kpack.results import Effort, Grouping, LoaderName, Progress, Result, StrPath
from kpack.splitting.arguments import SplitArguments, parse_options
from kpack.splitting.inputs import FatWheels
from kpack.splitting.run import make_releases


class SplitKeywords(TypedDict, total=False):
    """The keywords of `split`, for callers that pass them on."""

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
    force: bool
    effort: Effort
    verify: bool
    dry_run: bool
    registry: RegistryFiles
    jobs: int | None
    tmp_dir: StrPath | None
    progress: Progress | None
    default: TargetList
    share: bool
    exclude: Iterable[str]
    strict: bool
    allow: Iterable[str]
    loader: LoaderName
    compress: bool
    previous: StrPath | None
    allow_drop: TargetList | None
    index_url: str | None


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
    previous: StrPath | None = None,
    allow_drop: TargetList | None = None,
    index_url: str | None = None,
) -> Result:
    """Split each fat wheel into a host wheel and device wheels. All outputs appear, or none.

    Args:
        wheels: Wheels, packed or unpacked, or folders of them. Give a whole release at once.
        out: The output folder. A dry run needs none.
        by: Write one device wheel for each `family`, `sub-family` or `target`. `auto` divides a
            family only where that pays. It is the default, unless there is a `previous` grouping.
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
        previous: A file with the last release's result, as `--json` printed it. The release is
            compared with it, keeps its grouping, and upgrades from it without losing a file.
        allow_drop: The GPUs that the last release served, and that this one need not.
        index_url: The package index that will have the release, for the advice that users get.
    """
    arguments = SplitArguments(
        by=by,
        gpus=gpus,
        max_size=max_size,
        max_host_size=max_host_size,
        prefix=prefix,
        overlay_root=overlay_root,
        device_requires=device_requires,
        databases=databases,
        compression_level=compression_level,
        variant_label=variant_label,
        unpacked=unpacked,
        force=force,
        effort=effort,
        verify=verify,
        dry_run=dry_run,
        registry=registry,
        jobs=jobs,
        tmp_dir=tmp_dir,
        progress=progress,
        default=default,
        share=share,
        exclude=exclude,
        strict=strict,
        allow=allow,
        loader=loader,
        compress=compress,
        previous=previous,
        allow_drop=allow_drop,
        index_url=index_url,
    )
    options = parse_options(arguments)
    return make_releases(FatWheels(wheels), out, options)
