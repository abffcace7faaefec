"""`combine`: turn per-GPU builds into the release that `split` would make from a fat wheel."""

from collections.abc import Iterable
from typing import Unpack

from kpack.commands.combine.builds import Builds
from kpack.errors import os_errors_explained
from kpack.results import Result, StrPath
from kpack.splitting.arguments import SplitKeywords, parse_options, several
from kpack.splitting.run import make_releases


@os_errors_explained()
def combine(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    name: str | None = None,
    version: str | None = None,
    take: Iterable[str] = (),
    **split_options: Unpack[SplitKeywords],
) -> Result:
    """Make one release from builds for different GPUs. Their host code must be the same program.

    Args:
        wheels: The builds, packed or unpacked, or folders of them. Give a whole release at once.
        out: The output folder. A dry run needs none.
        name: The release's name. By default, the builds' name without the GPU.
        version: The release's version. By default, the builds' version without the GPU.
        take: `GLOB=WHEEL` rules. Where files that match GLOB differ between builds, use WHEEL's.
        split_options: Any keyword of `split`.
    """
    options = parse_options(split_options)
    return make_releases(Builds(wheels, name, version, several(take)), out, options)
