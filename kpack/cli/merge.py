"""`kpack merge`."""

from argparse import Namespace

import kpack
from kpack.cli.options import AddParser, add_allow, add_output, command
from kpack.cli.reports import call, closing_lines, keywords_from, warn_of, wheel_lines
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
    if options.output is None and not options.dry_run:
        options.parser.error("give -o DIR, or --dry-run")
    keywords = keywords_from(options, "compress", "effort", "dry_run", "allow")
    result = call(kpack.merge, options, options.wheels, options.output, **keywords)
    warn_of(result, options)
    lines: list[str] = []
    for wheel in result.wheels:
        lines += wheel_lines(wheel, show_scratch=options.verbose or result.dry_run)
    report(result, [*lines, *closing_lines(result)], options)
    return 0
