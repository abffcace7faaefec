"""The README's chart, as SVG: download size, then time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

_WIDTH, _LEFT, _LONGEST_BAR = 720, 150, 500
_HEADING, _BAR, _GAP = 56, 15, 12
_GREY, _BLUE, _RED = "#a9b1ba", "#4c6f9c", "#c8352b"


class Result(NamedTuple):
    """One wheel's figures: downloads in megabytes, and times in seconds."""

    fat: float
    amd: float
    kpack: float
    baseline_seconds: float
    kpack_seconds: float


def draw(results: Mapping[str, Result], gpu: str) -> str:
    """The chart for `results`, by wheel, whose downloads are those for `gpu`."""
    sizes = {name: [r.fat, r.amd, r.kpack] for name, r in results.items()}
    times = {name: [r.baseline_seconds, r.kpack_seconds] for name, r in results.items()}
    size_legend = {"fat wheel": _GREY, "AMD's splitter (reported)": _BLUE, "kpack split": _RED}
    time_legend = {"unzip and wheel pack": _GREY, "kpack split": _RED}
    upper, middle = _panel(f"Download for {gpu}, in MB", size_legend, sizes, 0)
    lower, height = _panel("Seconds on two cores", time_legend, times, middle)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="13" fill="#24292f">',
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
    ]
    return "\n".join([*parts, *upper, *lower, "</svg>", ""])


def _panel(
    title: str, legend: Mapping[str, str], rows: Mapping[str, Sequence[float]], top: int
) -> tuple[list[str], int]:
    """A group of bars for each of `rows`, and the height at which they end."""
    parts = [f'<text x="12" y="{top + 22}" font-weight="bold">{title}</text>']
    x = _LEFT
    for label, colour in legend.items():
        parts.append(f'<rect x="{x}" y="{top + 32}" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 18}" y="{top + 43}">{label}</text>')
        x += 44 + 7 * len(label)
    scale = _LONGEST_BAR / max(map(max, rows.values()))
    y = top + _HEADING
    for name, values in rows.items():
        centre = y + _BAR * len(values) // 2 + 4
        parts.append(f'<text x="{_LEFT - 10}" y="{centre}" text-anchor="end">{name}</text>')
        for value, colour in zip(values, legend.values(), strict=True):
            width = round(value * scale)
            place = f'x="{_LEFT}" y="{y}" width="{width}" height="{_BAR - 2}"'
            parts.append(f'<rect {place} fill="{colour}"/>')
            parts.append(f'<text x="{_LEFT + width + 6}" y="{y + 11}">{value:.1f}</text>')
            y += _BAR
        y += _GAP
    return parts, y
