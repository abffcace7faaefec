"""`kpack merge`."""

from argparse import Namespace

import kpack
from kpack.cli.options import (
    AddParser,
    add_allow,
    add_output,
    call_with_flags,
    command,
    require_output,
)
from kpack.cli.reports import closing_lines, warn_of, wheel_lines
from kpack.cli.terminal import report


def register(add_parser: AddParser) -> None:
    summary = "turn a host wheel and its device wheels into a fat wheel"
    parser = command(add_parser, "merge", _run, summary)
    parser.add_argument("wheels", nargs="+", metavar="WHEEL", help="wheels, or folders of them")
    parser.add_argument(
        "--compress", action="store_true", help="write compressed bundles, for ROCm 6.2 and later"
    )
    add_output(parser)
    add_allow(parser)


def _run(options: Namespace) -> int:
    require_output(options)
    result = call_with_flags(kpack.merge, options)
    warn_of(result, options)
    lines: list[str] = []
    for wheel in result.wheels:
        lines += wheel_lines(wheel, show_scratch=options.verbose or result.dry_run)
    report(result, [*lines, *closing_lines(result)], options)
    return 0
