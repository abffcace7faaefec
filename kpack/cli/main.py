"""The `kpack` command: its parser, and the settings of its process."""

import argparse
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from kpack import __version__
from kpack.cli import amd, combine, doctor, gpus, inspect, merge, split, thin, verify
from kpack.cli.terminal import complain, print_json, silence
from kpack.errors import KpackError

_WRONG_USAGE, _INTERRUPTED = 2, 130
_TYPICAL_BUFFER = 17 << 20
_FLAG = re.compile(r"--[^=]*|-.")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _UsageError(Exception):
    def __init__(self, parser: argparse.ArgumentParser, message: str) -> None:
        self.parser, self.message = parser, message


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _UsageError(self, message)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="kpack",
        description="Split ROCm wheels into a small host wheel and kernel packs for each GPU.",
        epilog="Exit status: 0 done, 1 input refused or check failed, 2 wrong usage.",
    )
    parser.add_argument("--version", action="version", version=f"kpack {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in (split, combine, thin, merge, verify, inspect, doctor, gpus, amd):
        module.register(commands.add_parser)
    return parser


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    options, unknown = parser.parse_known_args(words)
    if unknown:
        # What follows an unknown flag may be a password, so only that flag is named.
        flags = [match[0] for word in unknown if (match := _FLAG.match(word))]
        parser.error(f"unrecognized arguments: {' '.join(flags[:1] or unknown)}")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = sys.argv[1:] if arguments is None else arguments
    try:
        options = _parse(words)
        return int(options.run(options))
    except _UsageError as wrong:
        wrong.parser.print_usage(sys.stderr)
        error = KpackError(wrong.message, kind="usage")
    except KpackError as refusal:
        error = refusal
    except MemoryError:
        advice = "each thread needs its own; try a lower -j"
        error = KpackError("out of memory", advice, kind="system")
    except KeyboardInterrupt as interrupt:
        # A command that leaves work half done says, in a note, how to finish it.
        advice_lines = getattr(interrupt, "__notes__", ())
        error = KpackError("interrupted", *advice_lines, kind="interrupted")
    complain("error", *error.lines)
    if "--json" in words:
        print_json({"error": {"kind": error.kind, "message": "\n".join(error.lines)}})
    return {"usage": _WRONG_USAGE, "interrupted": _INTERRUPTED}.get(error.kind, 1)


def tune_process() -> None:
    """Tune process-wide settings, which kpack must not touch when it is used as a library."""
    # A worker that returns from zlib or zstd would otherwise wait up to 5 ms for the GIL.
    sys.setswitchinterval(0.0005)
    # Freeing one large block makes glibc reuse such buffers, instead of mapping new pages.
    bytes(_TYPICAL_BUFFER)
    # A run makes many objects and few cycles.
    gc.set_threshold(100_000)


def _stop(*_: object) -> NoReturn:
    # A second Ctrl-C would interrupt the clean-up, and leave half-written files behind.
    _ignore_stop_signals()
    raise KeyboardInterrupt


def _ignore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _prepare_streams() -> None:
    # Python gives None for a stream that was closed from the start.
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def run() -> NoReturn:
    """Set up the process, run `main`, and exit with its status."""
    tune_process()
    _prepare_streams()
    try:
        for number in _STOP_SIGNALS:
            signal.signal(number, _stop)
        try:
            status = main()
        finally:
            sys.stdout.flush()  # also after --help, which exits
        _ignore_stop_signals()
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except OSError as error:
        silence(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            complain("error", f"cannot write the report: {error.strerror}")
        status = 1
    # Skip the last garbage collection, unless lief is loaded: it would then report leaked objects.
    if "lief" not in sys.modules:
        gc.freeze()
    sys.exit(status)
