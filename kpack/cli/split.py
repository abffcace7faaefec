"""`kpack split`."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from typing import TYPE_CHECKING, get_args

import kpack
from kpack.cli.options import (
    GPUS_HELP,
    AddParser,
    add_output,
    add_strict,
    add_verify,
    command,
    path,
    require_output,
    size,
)
from kpack.cli.split_report import report_split
from kpack.cli.terminal import progress_bar
from kpack.results import Grouping, LoaderName, Progress

if TYPE_CHECKING:
    from kpack.commands.split import SplitKeywords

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
    help_text = "write AMD's format even for a HIP runtime that cannot read it"
    group.add_argument("--force", action="store_true", help=help_text)


def _add_installs(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what users install").add_argument
    add(
        "--default",
        default="all",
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
    add("--variant-label", metavar="LABEL", help="also write the host as a variant wheel (PEP 825)")


def _add_grouping(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("how to divide the GPUs among device wheels").add_argument
    help_text = "one device wheel for each (default: auto, which divides a family where that pays)"
    add("--by", choices=get_args(Grouping), help=help_text)
    add("--share", action="store_true", help="one set of device wheels for all Python versions")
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
        default="kpack",
        help="what reads the packs: kpack (the default; any ROCm), or rocm (ROCm 7.13 and later)",
    )
    add(
        "--compress",
        action="store_true",
        help="compress the packs even without evidence that the runtime is ROCm 6.2 or later",
    )
    add("--overlay-root", metavar="DIR", help="the package folder that gets the packs")
    add(
        "--compression-level",
        type=int,
        choices=range(23),
        metavar="N",
        help="zstd level for packs, to 22; 0 for none",
    )


def _add_previous(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the last release").add_argument
    help_text = "its --json output: compare with it, keep its grouping, and upgrade from it safely"
    add("--previous", type=path, metavar="FILE", help=help_text)
    help_text = "the GPUs that it served and that this release need not"
    add("--allow-drop", action="append", metavar="LIST", help=help_text)


def split_keywords(options: Namespace, progress: Progress | None) -> "SplitKeywords":
    """Turn the flags of `add_split_flags` into the keywords of `kpack.split`."""
    return {
        "by": options.by,
        "gpus": options.gpus,
        "max_size": options.max_size,
        "max_host_size": options.max_host_size,
        "prefix": options.prefix,
        "overlay_root": options.overlay_root,
        "device_requires": options.device_requires,
        "compression_level": options.compression_level,
        "variant_label": options.variant_label,
        "force": options.force,
        "effort": options.effort,
        "verify": options.verify,
        "dry_run": options.dry_run,
        "registry": options.registry,
        "jobs": options.jobs,
        "tmp_dir": options.tmp_dir,
        "default": options.default,
        "share": options.share,
        "exclude": options.exclude,
        "strict": options.strict,
        "allow": options.allow,
        "loader": options.loader,
        "compress": options.compress,
        "previous": options.previous,
        "allow_drop": options.allow_drop,
        "index_url": options.index_url,
        "progress": progress,
    }


def _run(options: Namespace) -> int:
    require_output(options)
    with progress_bar(options) as progress:
        result = kpack.split(options.wheels, options.out, **split_keywords(options, progress))
    return report_split(result, options)
