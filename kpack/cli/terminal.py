"""Print all terminal output, with control characters escaped."""

import dataclasses
import json
import math
import os
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from kpack.errors import printable
from kpack.results import Progress
from kpack.sizes import format_size

SECONDS_BETWEEN_LOG_LINES = 10


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def complain(level: str, *lines: str) -> None:
    try:
        print(f"{level}: " + "\n  ".join(map(printable, lines)), file=sys.stderr)
    except OSError:
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    """Redirect a failed stream (closed pipe, full disk) to devnull, or Python retries on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def warn(warnings: Iterable[str], options: Namespace) -> None:
    if not options.quiet:
        for warning in warnings:
            complain("warning", warning)


def report(result: object, lines: Iterable[str], options: Namespace) -> None:
    """Print `result` as JSON with `--json`. Otherwise print `lines`, unless `--quiet` is given."""
    if options.json:
        print_json(result)
    elif not options.quiet:
        say(*lines)


def print_json(value: object) -> None:
    print(json.dumps(value, default=_plain, indent=2))


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    assert isinstance(value, os.PathLike)
    return os.fspath(value)


def table(rows: Sequence[Sequence[str]], align: str, indent: str = "  ") -> list[str]:
    """Format `rows` as aligned lines. `align` has a `<` or a `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        columns = zip(row, align, widths, strict=True)
        padded = [f"{cell:{side}{width}}" for cell, side, width in columns]
        lines.append(indent + "  ".join(padded).rstrip())
    return lines


def short_table(
    rows: Sequence[Sequence[str]], align: str, verbose: bool, most: int = 20, indent: str = "  "
) -> list[str]:
    """Make a table of the first `most` rows or, with `verbose`, of all."""
    if verbose or len(rows) <= most:
        return table(rows, align, indent)
    more = f"{indent}and {len(rows) - most:,} more; -v shows them all"
    return [*table(rows[:most], align, indent), more]


def bar(value: int, largest: int, width: int = 30) -> str:
    block = "█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
    return block * math.ceil(value * width / max(largest, 1))


@contextmanager
def progress_bar(options: Namespace) -> Iterator[Progress | None]:
    """Yield a callback that draws a bar on a terminal, or else logs occasional lines for CI."""
    if options.quiet:
        yield None
    elif sys.stderr.isatty():
        with _bar() as show:
            yield show
    else:
        yield _log_lines()


@contextmanager
def _bar() -> Iterator[Progress]:
    from tqdm import tqdm

    # Unless it is given a size, tqdm draws nothing on a terminal that reports no size.
    width, height = shutil.get_terminal_size()
    # tqdm's monitor is a thread that may fail to start, and that only helps with slow updates.
    tqdm.monitor_interval = 0
    with tqdm(unit="B", unit_scale=True, leave=False, ncols=width - 1, nrows=height) as meter:

        def show(step: str, done: int, total: int) -> None:
            label = printable(step)
            if done < meter.n or total != meter.total or label != meter.desc:
                meter.set_description_str(label, refresh=False)
                meter.reset(total)
            meter.update(done - meter.n)

        yield show


def _log_lines() -> Progress:
    last_line = time.monotonic()

    def show(step: str, done: int, total: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            complain("progress", f"{step}, {format_size(done)} of {format_size(total)}")

    return show
