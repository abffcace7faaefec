"""Arguments that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any

from kpack.errors import KpackError
from kpack.sizes import parse_size

AddParser = Callable[..., ArgumentParser]


def command(
    add_parser: AddParser, name: str, run: Callable[[Namespace], int], summary: str
) -> ArgumentParser:
    # Abbreviations would become part of the public surface, and break with each new flag.
    parser = add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
    )
    parser.set_defaults(run=run, parser=parser)
    general = parser.add_argument_group("general options")
    general.add_argument(
        "--registry",
        action="append",
        metavar="FILE",
        help="a TOML file that adds to the target registry",
    )
    general.add_argument("--json", action="store_true", help="print the result as JSON")
    general.add_argument("-q", "--quiet", action="store_true", help="print only errors")
    general.add_argument("-v", "--verbose", action="store_true", help="print more detail")
    return parser


def add_jobs(parser: ArgumentParser, default: int | None = None) -> None:
    help_text = f"threads to use (default: {default or 'one for each core'})"
    parser.add_argument(
        "-j", "--jobs", type=_positive, default=default, metavar="N", help=help_text
    )


def add_resources(parser: ArgumentParser, default_jobs: int | None = None) -> None:
    add_jobs(parser, default_jobs)
    parser.add_argument("--tmp-dir", metavar="DIR", help="where scratch files go")


def resources(options: Namespace) -> dict[str, Any]:
    return {"registry": options.registry, "jobs": options.jobs, "tmp_dir": options.tmp_dir}


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"'{text}' is not a number from 1 up")
    return int(text)


def size(text: str) -> int:
    try:
        return parse_size(text)
    except KpackError as error:
        raise ArgumentTypeError(error.lines[0]) from None
