"""`combine`: turn per-GPU builds into the release that `split` would make from a fat wheel."""

import inspect
from collections.abc import Iterable
from typing import Any

from kpack.commands.combine.preparing import prepare_builds
from kpack.commands.combine.requirements import with_build_requirements
from kpack.commands.split import split
from kpack.errors import os_errors_explained
from kpack.results import Result, StrPath
from kpack.splitting.run import SplitRun, several


@os_errors_explained()
def combine(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    name: str | None = None,
    version: str | None = None,
    take: Iterable[str] = (),
    **split_options: Any,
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
    bound = inspect.signature(split).bind(wheels, out, **split_options)
    bound.apply_defaults()
    run = SplitRun(bound.arguments, are_builds=True)
    with run.options.resources.session() as session:
        prepared = prepare_builds(run.paths, name, version, several(take), run.options, session)
        return run.finish(prepared, with_build_requirements(run.options, prepared), session)
