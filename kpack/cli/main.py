"""The `kpack` command."""

import argparse
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from kpack import __version__
from kpack.cli import amd, doctor, gpus, inspect, merge, repack, thin, verify
from kpack.cli.terminal import complain
from kpack.errors import KpackError, printable

_INTERRUPTED = 130
_TYPICAL_BUFFER = 17 << 20


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="kpack",
        description="Split ROCm wheels into a small host wheel and kernel packs for each GPU.",
        epilog="Exit status: 0 done, 1 input refused or check failed, 2 wrong usage.",
    )
    parser.add_argument("--version", action="version", version=f"kpack {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in (repack, thin, merge, verify, inspect, doctor, gpus, amd):
        module.register(commands.add_parser)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except KpackError as error:
        complain("error", *error.lines)
        return 1
    except MemoryError:
        complain("error", "out of memory", "each thread needs its own; try a lower -j")
        return 1
    except KeyboardInterrupt:
        complain("error", "interrupted")
        return _INTERRUPTED


def tune_process() -> None:
    """Settings that a library must leave alone."""
    # A worker that returns from zlib or zstd would otherwise wait up to 5 ms for the GIL.
    sys.setswitchinterval(0.0005)
    # Freeing one large block teaches glibc to keep such buffers, not fault them in each time.
    bytes(_TYPICAL_BUFFER)
    # A run makes many objects and few cycles.
    gc.set_threshold(100_000)


def run() -> NoReturn:
    """`main`, as a whole process."""
    tune_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = main()
        sys.stdout.flush()
    except OSError as error:
        # Standard output is a closed pipe or a full disk. Python would try it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            complain("error", f"cannot write the report: {error.strerror}")
        status = 1
    # This spares the collector's last pass. lief would report its objects as leaked.
    if "lief" not in sys.modules:
        gc.freeze()
    sys.exit(status)
