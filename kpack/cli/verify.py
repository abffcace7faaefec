"""`kpack verify`."""

import os
from argparse import Namespace

import kpack
from kpack.cli.options import AddParser, add_resources, add_strict, call_with_flags, command
from kpack.cli.reports import report_verdict
from kpack.sizes import counted


def register(add_parser: AddParser) -> None:
    parser = command(add_parser, "verify", _run, "check split, thinned or merged wheels")
    help_text = "a folder of wheels, or the wheels; with --index-url, NAME==VERSION"
    parser.add_argument("paths", nargs="*", metavar="DIR", help=help_text)
    parser.add_argument("--index-url", metavar="URL", help="check what this index has published")
    parser.add_argument(
        "--against",
        action="append",
        default=[],
        nargs="+",
        metavar="FAT",
        help="the fat wheels, or folders of them",
    )
    add_strict(parser)
    add_resources(parser)


def _inputs(options: Namespace) -> tuple[list[str], list[str]]:
    """Return the wheels to check, and the fat wheels."""
    if options.paths:
        return options.paths, [path for words in options.against for path in words]
    # In `--against FAT DIR`, the flag has swallowed the wheels to check.
    paths = [path for words in options.against for path in words[1:]]
    if not paths:
        options.parser.error("the following arguments are required: DIR")
    return paths, [words[0] for words in options.against]


def _run(options: Namespace) -> int:
    paths, against = _inputs(options)
    if options.index_url is None and "==" in paths[0] and not os.path.lexists(paths[0]):
        options.parser.error("to check a published release, add --index-url URL")
    options.paths, options.against = paths, against or None
    verdict = call_with_flags(kpack.verify, options)
    summary = (
        f"{counted(len(verdict.checked), 'wheel')}, {counted(verdict.lookups, 'kernel lookup')}"
    )
    if options.index_url is not None:
        summary = f"{counted(len(verdict.checked), 'wheel')} on the index"
    elif against:
        summary += ", and every file and metadata line against the fat wheel"
    else:
        summary += ", and the recorded hashes"
    caveats = [notice.message for notice in verdict.notices if notice.serious]
    return report_verdict(verdict, summary, options, caveats)
