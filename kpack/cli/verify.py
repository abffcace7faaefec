"""`kpack verify`."""

from argparse import Namespace

import kpack
from kpack.cli.options import (
    AddParser,
    add_resources,
    command,
    resources,
)
from kpack.cli.reports import (
    report_verdict,
)
from kpack.cli.terminal import progress_bar
from kpack.sizes import counted


def register(add_parser: AddParser) -> None:
    verify = command(add_parser, "verify", _verify, "check split, thinned or merged wheels")
    verify.add_argument("paths", nargs="+", metavar="DIR", help="a folder of wheels, or the wheels")
    verify.add_argument(
        "--against", action="append", metavar="FAT", help="the fat wheel, or a folder of them"
    )
    add_resources(verify)


def _verify(options: Namespace) -> int:
    with progress_bar(options) as progress:
        verdict = kpack.verify(
            options.paths, against=options.against, progress=progress, **resources(options)
        )
    scope = (
        "the same code as from the fat wheel"
        if options.against
        else "not compared with a fat wheel"
    )
    wheels = counted(len(verdict.checked), "wheel")
    return report_verdict(
        verdict, f"{wheels}, {counted(verdict.lookups, 'kernel lookup')}, {scope}", options
    )
