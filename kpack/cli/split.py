"""`kpack split`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any, get_args

import kpack
from kpack.cli.options import (
    GPUS_HELP,
    AddParser,
    add_output,
    add_strict,
    add_verify,
    command,
    size,
)
from kpack.cli.reports import call, closing_lines, keywords_from, warn_of, wheel_lines
from kpack.cli.terminal import report, table
from kpack.results import Grouping, Release, Result, WheelResult
from kpack.sizes import format_size

_KEYWORDS = (
    *("by", "gpus", "max_size", "max_host_size", "share", "default", "exclude"),
    *("prefix", "overlay_root", "device_requires", "variant_label"),
    *("compression_level", "effort", "force", "verify", "strict", "allow", "dry_run"),
)


def register(add_parser: AddParser) -> None:
    summary = "split fat wheels into host wheels and device wheels"
    parser = command(add_parser, "split", _run, summary)
    parser.add_argument("wheels", nargs="+", metavar="WHEEL", help="wheels, or folders of them")
    add_output(parser)
    add_verify(parser)
    add_strict(parser)
    _add_grouping(parser)
    _add_contents(parser)


def _add_grouping(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("which wheels to write").add_argument
    add(
        "--default",
        default="none",
        metavar="WHAT",
        help="what a plain install brings: none (the default), all, auto, or a list of GPUs",
    )
    add("--by", choices=get_args(Grouping), help="one device wheel for each (default: family)")
    add("--share", action="store_true", help="one set of device wheels for all Python versions")
    add("--gpus", action="append", metavar="LIST", help=f"keep only these: {GPUS_HELP}")
    add("--max-size", type=size, metavar="SIZE", help="use as few wheels as fit, such as 100MB")
    add(
        "--max-host-size",
        type=size,
        metavar="SIZE",
        help="the host wheel's own budget (default: --max-size)",
    )
    add(
        "--prefix",
        "--device-package-prefix",
        metavar="NAME",
        help="start of the device wheels' names (default: NAME-device)",
    )
    add("--variant-label", metavar="LABEL", help="also write the host as a variant wheel (PEP 825)")


def _add_contents(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what goes into them").add_argument
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave matching members in the host, untouched",
    )
    add("--overlay-root", metavar="DIR", help="the package folder that gets .kpack/")
    add(
        "--device-requires",
        "--device-requires-dist",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="required for each GPU, with @GFXARCH@ for its name",
    )
    add(
        "--compression-level",
        type=int,
        choices=range(23),
        metavar="N",
        help="zstd level for packs, to 22; 0 for none",
    )
    add(
        "--force",
        action="store_true",
        help="split even if the wheel's own HIP runtime cannot read packs",
    )


def _run(options: Namespace) -> int:
    if options.output is None and not options.dry_run:
        options.parser.error("give -o DIR, or --dry-run")
    keywords = keywords_from(options, *_KEYWORDS)
    return split_and_report(options, options.wheels, options.output, **keywords)


def split_and_report(options: Namespace, wheels: object, out: object, **keywords: Any) -> int:
    result = call(kpack.split, options, wheels, out, **keywords)
    warn_of(result, options)
    report(result, _lines(result, options.verbose), options)
    return 0


def _lines(result: Result, verbose: bool) -> Iterator[str]:
    for wheel in result.wheels:
        yield from wheel_lines(wheel, show_scratch=verbose or result.dry_run)
        yield from _download_lines(wheel)
    releases = [release for release in result.releases if len(release.projects) > 1]
    for release in releases:
        yield from _release_lines(release)
    if releases:
        yield "Register each name before you upload the host, or a stranger can take it."
    for runtime in {wheel.runtime for wheel in result.wheels if wheel.runtime}:
        yield f"The output needs the HIP runtime of {runtime} or later."
    yield from closing_lines(result)


def _download_lines(wheel: WheelResult) -> Iterator[str]:
    if not wheel.downloads:
        return
    gpus_by_size: dict[int, list[str]] = {}
    for gpu, count in wheel.downloads.items():
        gpus_by_size.setdefault(count, []).append(gpu)
    rows = []
    for count, gpus in gpus_by_size.items():
        rows.append((format_size(count), f"{count / wheel.size:.0%}", " ".join(gpus)))
    yield f"  One GPU's owner downloads, instead of {format_size(wheel.size)}:"
    yield from table(rows, ">><", indent="    ")


def _release_lines(release: Release) -> Iterator[str]:
    brings = {
        "none": "only the host, with no kernels. --default changes that",
        "all": "every device wheel",
        "auto": "the device wheels for the machine's own GPUs",
    }.get(release.default, f"the device wheels for {release.default}")
    yield f"{release.name} {release.version}"
    yield f"  A plain install brings {brings}."
    if release.shareable_bytes:
        yield f"  --share would save about {format_size(release.shareable_bytes)}."
    yield f"  Upload in this order: {' '.join(project.name for project in release.projects)}"
