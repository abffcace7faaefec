"""`split`: turn fat wheels into host wheels and device wheels."""

from collections.abc import Iterable
from typing import Unpack

from kpack.errors import os_errors_explained
from kpack.results import Result, StrPath
from kpack.splitting.arguments import SplitKeywords, parse_options
from kpack.splitting.inputs import FatWheels
from kpack.splitting.run import make_releases


@os_errors_explained()
def split(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    **keywords: Unpack[SplitKeywords],
) -> Result:
    """Split each fat wheel into a host wheel and device wheels. All outputs appear, or none.

    Args:
        wheels: Wheels, packed or unpacked, or folders of them. Give a whole release at once.
        out: The output folder. A dry run needs none.
        by: Write one device wheel for each `family`, `sub-family` or `target`. `auto` divides a
            family only where that pays. It is the default, unless there is a `previous` layout.
        gpus: Keep only these GPUs' code.
        max_size: Write as few device wheels as fit this size, in bytes or as in `100MB`.
        max_host_size: The size limit for the host wheel. By default, `max_size`.
        prefix: The start of the device wheels' names. By default, `NAME-device`.
        overlay_root: The package folder that gets the device files. By default, `NAME.kpack`.
        device_requires: Requirements to add for each GPU. `@GFXARCH@` stands for its target.
        databases: The kernel databases to move, even at fixed paths. By default, all whose
            library can be shown their new place.
        compression_level: The zstd level for packs, up to 22; 0 for none.
        variant_label: Also write each host as a variant wheel (PEP 825) with this label.
        unpacked: Write each wheel as a folder.
        effort: How hard to compress: `fast`, `default` or `small`.
        verify: Check the outputs against the inputs before they are kept.
        dry_run: Work out the result, but write nothing.
        registry: TOML files that add to the known GPUs.
        jobs: The number of threads.
        tmp_dir: Where scratch files go.
        progress: Called with the current step's name, its bytes done and its total bytes.
        default: Whose device wheels an install without extras gets: `all` (the default), `auto`,
            `none`, or a list of GPUs. An extra overrides it.
        share: Write one set of device wheels for all Python versions of a platform.
        exclude: Glob patterns of files to leave in the host wheel, unchanged.
        strict: Fail on a warning that the output may not run, or is not worth having.
        allow: The kinds of warning to accept that would otherwise stop the run.
        loader: What reads the packs: `kpack`, a library in the host that works with any runtime,
            or `rocm`, which is part of ROCm 7.13 and later.
        compress: Compress the packs even if the binaries may run on a ROCm older than 6.2.
        previous: A file with the last release's result, as `--json` printed it. The release is
            compared with it, and keeps its layout and choices, unless keywords give others.
        allow_drop: The GPUs, Pythons (`cp311`) or platforms (`macosx`) that the last release
            served, and that this one need not.
        index_url: The package index that will have the release, for the advice that users get.
        find_links: The same, for a flat page of links.
    """
    options = parse_options(keywords)
    return make_releases(FatWheels(wheels), out, options)
