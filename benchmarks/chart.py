"""The README's chart, as SVG."""

_LEFT, _BAR, _ROW = 150, 420, 46
_GREY, _RED = "#a9b1ba", "#c8352b"


def draw(rows: list[tuple[str, float, float]]) -> str:
    """Each row is a wheel's name, the baseline's seconds and `split`'s."""
    scale, height = _BAR / max(baseline for _, baseline, _ in rows), 44 + _ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}"'
        ' font-family="sans-serif" font-size="13" fill="#24292f">',
        f'<rect width="700" height="{height}" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">Seconds on two cores</text>',
    ]
    for x, colour, label in ((300, _GREY, "unzip and wheel pack"), (480, _RED, "kpack split")):
        parts.append(f'<rect x="{x}" y="11" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 18}" y="22">{label}</text>')
    for number, (name, baseline, split) in enumerate(rows):
        top = 40 + _ROW * number
        parts.append(f'<text x="{_LEFT - 10}" y="{top + 21}" text-anchor="end">{name}</text>')
        for y, seconds, colour in ((top, baseline, _GREY), (top + 18, split, _RED)):
            width = round(seconds * scale)
            parts.append(f'<rect x="{_LEFT}" y="{y}" width="{width}" height="16" fill="{colour}"/>')
            parts.append(f'<text x="{_LEFT + width + 6}" y="{y + 13}">{seconds:.1f}</text>')
    return "\n".join([*parts, "</svg>", ""])
