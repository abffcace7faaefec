"""`kpack combine`."""

from argparse import ArgumentParser, Namespace
from typing import Any

import kpack
from kpack.cli import split
from kpack.cli.options import AddParser
from kpack.cli.reports import call, keywords_from, warn_of
from kpack.cli.terminal import report

_SUMMARY = "make one release of builds for different GPUs"
_EXAMPLES = """examples:
  Combine the wheels of a build matrix, and check the release against them:
    kpack combine builds/*.whl -o dist --verify

  Where version.py only records the GPU, say whose copy to use:
    kpack combine builds/*.whl -o dist --take 'version.py=*gfx942*'
"""


def register(add_parser: AddParser) -> None:
    def with_own_flags(_: str, **settings: Any) -> ArgumentParser:
        settings |= {"help": _SUMMARY, "description": f"M{_SUMMARY[1:]}."}
        parser = add_parser("combine", **settings)
        add = parser.add_argument_group("where the builds differ").add_argument
        add("--name", help="the release's name (default: the builds', without the GPU)")
        add("--version", help="the release's version (default: the builds', without the GPU)")
        help_text = "take these files from that build; never those with device code"
        add("--take", action="append", default=[], metavar="GLOB=WHEEL", help=help_text)
        parsers.append(parser)
        return parser

    # It takes all of split's flags.
    parsers: list[ArgumentParser] = []
    split.register(with_own_flags)
    parsers[0].epilog = _EXAMPLES
    parsers[0].set_defaults(run=_run)


def _run(options: Namespace) -> int:
    if options.output is None and not options.dry_run:
        options.parser.error("give -o DIR, or --dry-run")
    keywords = keywords_from(options, "name", "version", "take", *split.KEYWORDS)
    result = call(kpack.combine, options, options.wheels, options.output, **keywords)
    warn_of(result, options)
    report(result, split.result_lines(result, options.verbose), options)
    return 0
