"""`kpack combine`."""

from argparse import Namespace

import kpack
from kpack.cli.options import AddParser, call_with_flags, command, require_output
from kpack.cli.split import add_split_flags
from kpack.cli.split_report import report_split

_EXAMPLES = """examples:
  Combine the wheels of a build matrix, and check the release against them:
    kpack combine builds/*.whl -o dist --verify

  Where version.py only records the GPU, say whose copy to use:
    kpack combine builds/*.whl -o dist --take 'version.py=*gfx942*'
"""


def register(add_parser: AddParser) -> None:
    parser = command(add_parser, "combine", _run, "make one release of builds for different GPUs")
    add = parser.add_argument_group("where the builds differ").add_argument
    add("--name", help="the release's name (default: the builds', without the GPU)")
    add("--version", help="the release's version (default: the builds', without the GPU)")
    help_text = "take these files from that build; never those with device code"
    add("--take", action="append", default=[], metavar="GLOB=WHEEL", help=help_text)
    add_split_flags(parser, _EXAMPLES)


def _run(options: Namespace) -> int:
    require_output(options)
    return report_split(call_with_flags(kpack.combine, options), options)
