"""`split`, `thin` and `merge`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from typing import Any, get_args

import kpack
from kpack.cli.options import AddParser, add_resources, command, resources, size
from kpack.cli.terminal import progress_bar, report, table, warn
from kpack.results import Effort, Grouping, Result, WheelResult
from kpack.sizes import format_size

_GPUS_HELP = "targets or groups, such as gfx1100,gfx94X; or auto, for this machine's"


def register(add_parser: AddParser) -> None:
    split = command(
        add_parser, "split", _split, "split fat wheels into a host wheel and device wheels"
    )
    split.add_argument("wheels", nargs="+", metavar="WHEEL")
    _add_output(split, required=True)
    add = split.add_argument
    add("--by", choices=get_args(Grouping), help="one device wheel for each (default: family)")
    add("--gpus", action="append", metavar="LIST", help=f"keep only these: {_GPUS_HELP}")
    add(
        "--max-size",
        type=size,
        metavar="SIZE",
        help="use as few wheels as fit this size, such as 100MB",
    )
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
    add("--variant-label", metavar="LABEL", help="also write the host as a variant wheel (PEP 825)")
    add(
        "--force",
        action="store_true",
        help="split even if the wheel's own HIP runtime cannot read packs",
    )
    _add_verify(split)


def _add_output(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "-o", "--output", required=required, metavar="DIR", help="the output folder"
    )
    parser.add_argument(
        "--effort", choices=get_args(Effort), default="default", help="trade time for size"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="work out the result, but write nothing"
    )
    add_resources(parser)


def _add_verify(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--verify",
        action="store_true",
        help="check the outputs against the input before they are kept",
    )


def run_and_report(
    function: Callable[..., Result], options: Namespace, *paths: object, **keywords: Any
) -> int:
    with progress_bar(options) as progress:
        result = function(*paths, progress=progress, **resources(options), **keywords)
    for wheel in result.wheels:
        warn((f"{wheel.source.name}: {warning}" for warning in wheel.warnings), options)
    report(result, _summary(result, options.verbose), options)
    return 0


def _write(function: Callable[..., Result], options: Namespace, *names: str) -> int:
    keywords = {name: getattr(options, name) for name in ("effort", "dry_run", *names)}
    return run_and_report(function, options, options.wheels, options.output, **keywords)


def _split(options: Namespace) -> int:
    grouping = ("by", "gpus", "max_size", "max_host_size")
    naming = ("prefix", "overlay_root", "device_requires", "variant_label")
    return _write(kpack.split, options, *grouping, *naming, "compression_level", "force", "verify")


def _summary(result: Result, verbose: bool) -> Iterator[str]:
    for wheel in result.wheels:
        yield f"{wheel.source.name} ({format_size(wheel.size)})"
        rows = [
            (output.role, format_size(output.size), output.path.name) for output in wheel.outputs
        ]
        yield from table(rows, "<><")
        if wheel.outputs[0].role == "copy":
            yield "  Copied unchanged: no device code to take out."
        yield from _downloads(wheel)
        if verbose or result.dry_run:
            yield f"  Scratch space: {format_size(wheel.scratch_bytes)}"
    if result.verified:
        yield "Verified: each GPU gets the code objects that it got from the input."
    if result.dry_run:
        yield "Dry run: nothing was written."


def _downloads(wheel: WheelResult) -> Iterator[str]:
    if not wheel.downloads or wheel.outputs[0].role == "merged":
        return
    owners: dict[int, list[str]] = {}
    for gpu, count in wheel.downloads.items():
        owners.setdefault(count, []).append(gpu)
    yield f"  One GPU's owner downloads, instead of {format_size(wheel.size)}:"
    rows = [(format_size(n), f"{n / wheel.size:.0%}", " ".join(gpus)) for n, gpus in owners.items()]
    yield from table(rows, ">><", indent="    ")
