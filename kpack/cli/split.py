"""`kpack split`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace, RawDescriptionHelpFormatter
from typing import get_args

import kpack
from kpack.cli.options import (
    GPUS_HELP,
    AddParser,
    add_output,
    add_strict,
    add_verify,
    call_with_flags,
    command,
    path,
    require_output,
    size,
)
from kpack.cli.split_report import report_split
from kpack.results import Grouping, LoaderName

_EXAMPLES = """examples:
  Split a release, and check it. `pip install NAME` then brings every GPU's
  kernels, and `pip install "NAME[device-gfx1100]"` only that GPU's:
    kpack split wheelhouse -o dist --verify

  See how it would be divided to fit PyPI's size limit, and write nothing:
    kpack split wheelhouse --max-size 100MB --dry-run
"""


def register(add_parser: AddParser) -> None:
    summary = "split fat wheels into host wheels and device wheels"
    add_split_flags(command(add_parser, "split", _run, summary), _EXAMPLES)


def add_split_flags(parser: ArgumentParser, examples: str) -> None:
    parser.usage = "%(prog)s WHEEL... -o DIR [options]"
    parser.epilog, parser.formatter_class = examples, RawDescriptionHelpFormatter
    parser.add_argument("wheels", nargs="+", metavar="WHEEL", help="wheels, or folders of them")
    add_output(parser.add_argument_group("where and how to write"))
    _add_checks(parser)
    _add_previous(parser)
    _add_installs(parser)
    _add_grouping(parser)
    _add_contents(parser)


def _add_checks(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("what to check")
    add_verify(group)
    add_strict(group)


def _add_installs(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what users install").add_argument
    add(
        "--default",
        metavar="WHAT",
        help="what a plain install brings: all (the default), auto, none, or a list of GPUs",
    )
    add(
        "--device-requires",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="required for each GPU, with @GFXARCH@ for its name",
    )
    add("--prefix", metavar="NAME", help="start of the device wheels' names (default: NAME-device)")
    add("--index-url", metavar="URL", help="your package index, for the advice that users get")
    add("--find-links", metavar="URL", help="the same, for a flat page of links")
    add("--variant-label", metavar="LABEL", help="also write the host as a variant wheel (PEP 825)")


def _add_grouping(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("how to divide the GPUs among device wheels").add_argument
    help_text = "one device wheel for each (default: auto, which divides a family where that pays)"
    add("--by", choices=get_args(Grouping), help=help_text)
    help_text = "one set of device wheels for all Python versions"
    add("--share", action=BooleanOptionalAction, help=help_text)
    add("--gpus", action="append", metavar="LIST", help=f"keep only these: {GPUS_HELP}")
    add("--max-size", type=size, metavar="SIZE", help="use as few wheels as fit, such as 100MB")
    add(
        "--max-host-size",
        type=size,
        metavar="SIZE",
        help="the host wheel's own budget (default: --max-size)",
    )


def _add_contents(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what goes into the wheels").add_argument
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave matching members in the host, untouched",
    )
    add(
        "--loader",
        choices=get_args(LoaderName),
        help="what reads the packs: kpack (the default; any ROCm), or rocm (ROCm 7.13 and later)",
    )
    add(
        "--compress",
        action="store_true",
        help="compress the packs even without evidence that the runtime is ROCm 6.2 or later",
    )
    help_text = "move only this kernel database, even if it must keep its path; may be repeated"
    add("--databases", action="append", metavar="NAME", help=help_text)
    help_text = "the package folder that gets the device files (default: NAME.kpack, beside it)"
    add("--overlay-root", metavar="DIR", help=help_text)
    add(
        "--compression-level",
        type=int,
        choices=range(23),
        metavar="N",
        help="zstd level for packs, to 22; 0 for none",
    )


def _add_previous(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the last release").add_argument
    help_text = "its --json output: compare with it, and keep its layout and choices"
    add("--previous", type=path, metavar="FILE", help=help_text)
    help_text = "the GPUs, Pythons or platforms that it served and that this release need not"
    add("--allow-drop", action="append", metavar="LIST", help=help_text)


def _run(options: Namespace) -> int:
    require_output(options)
    return report_split(call_with_flags(kpack.split, options), options)
