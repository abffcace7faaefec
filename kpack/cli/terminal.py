"""Everything that reaches the terminal passes through here, and stays text."""

import dataclasses
import json
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from kpack.errors import printable
from kpack.results import Progress


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def complain(level: str, *lines: str) -> None:
    print(f"{level}: " + "\n  ".join(map(printable, lines)), file=sys.stderr)


def warn(warnings: Iterable[str], options: Namespace) -> None:
    if not options.quiet:
        for warning in warnings:
            complain("warning", warning)


def report(result: object, lines: Iterable[str], options: Namespace) -> None:
    """`result` as JSON or, unless that is asked for or the user wants quiet, `lines`."""
    if options.json:
        print(json.dumps(result, default=_plain, indent=2))
    elif not options.quiet:
        say(*lines)


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    assert isinstance(value, os.PathLike)
    return os.fspath(value)


def table(rows: Sequence[Sequence[str]], align: str, indent: str = "  ") -> list[str]:
    """`align` has a `<` or a `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        indent
        + "  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, align, widths, strict=True)).rstrip()
        for row in cells
    ]


def bar(value: int, largest: int, width: int = 30) -> str:
    block = "█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
    return block * -(-value * width // max(largest, 1))


@contextmanager
def progress_bar(options: Namespace) -> Iterator[Progress | None]:
    if options.quiet or not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    # Left to itself, tqdm draws nothing on a terminal that reports no size.
    width, height = shutil.get_terminal_size()
    with tqdm(unit="B", unit_scale=True, leave=False, ncols=width - 1, nrows=height) as meter:

        def show(step: str, done: int, total: int) -> None:
            if done < meter.n or total != meter.total or step != meter.desc:
                meter.set_description_str(step, refresh=False)
                meter.reset(total)
            meter.update(done - meter.n)

        yield show
