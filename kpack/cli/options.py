"""Arguments that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Callable
from typing import TypeVar, get_args

from kpack.cli.terminal import progress_bar
from kpack.errors import KpackError
from kpack.results import Effort
from kpack.sizes import parse_size

R = TypeVar("R")
AddParser = Callable[..., ArgumentParser]
# A parser, or one of its groups.
Flags = _ActionsContainer
GPUS_HELP = "targets, groups or products, such as gfx1100,MI300X; or auto, for this machine's"
# What the parser holds besides the keywords of the command's function.
_NOT_KEYWORDS = ("run", "parser", "json", "quiet", "verbose")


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


def call_with_flags(function: Callable[..., R], options: Namespace) -> R:
    """Call a command's `function` with each flag as the keyword of its name."""
    keywords = {name: value for name, value in vars(options).items() if name not in _NOT_KEYWORDS}
    with progress_bar(options) as progress:
        return function(**keywords, progress=progress)


def add_jobs(parser: Flags, default: int | None = None) -> None:
    help_text = (
        f"threads to use (default: {default or 'one for each core of the CPU quota, up to 16'})"
    )
    parser.add_argument("-j", "--jobs", type=positive, default=default, metavar="N", help=help_text)


def add_resources(parser: Flags, default_jobs: int | None = None) -> None:
    add_jobs(parser, default_jobs)
    parser.add_argument("--tmp-dir", metavar="DIR", help="where scratch files go")


def add_output(parser: Flags) -> None:
    """Add the flags of a command that writes wheels."""
    add = parser.add_argument
    add("-o", "--output", dest="out", type=path, metavar="DIR", help="the output folder")
    add("--effort", choices=get_args(Effort), default="default", help="trade time for size")
    add("--dry-run", action="store_true", help="work out the result, but write nothing")
    add_resources(parser)


def require_output(options: Namespace) -> None:
    if options.out is None and not options.dry_run:
        options.parser.error("give -o DIR, or --dry-run")


def add_verify(parser: Flags) -> None:
    help_text = "check the outputs against the input before they are kept"
    parser.add_argument("--verify", action="store_true", help=help_text)


def add_strict(parser: Flags) -> None:
    help_text = "fail on a warning that the output may not run, or is not worth having"
    parser.add_argument("--strict", action="store_true", help=help_text)
    add_allow(parser)


def add_allow(parser: Flags) -> None:
    help_text = "accept a warning of this kind, though it would be refused; may be repeated"
    parser.add_argument("--allow", action="append", default=[], metavar="KIND", help=help_text)


def positive(text: str) -> int:
    if not text.isdecimal() or len(text) > 9 or not int(text):
        raise ArgumentTypeError(f"'{text}' is not a number from 1 up")
    return int(text)


def path(text: str) -> str:
    """Reject an empty path, as from an unset shell variable: it would mean the current folder."""
    if not text:
        raise ArgumentTypeError("the path is empty; write . for the current folder")
    return text


def size(text: str) -> int:
    try:
        return parse_size(text)
    except KpackError as error:
        raise ArgumentTypeError(error.lines[0]) from None
