"""A lane layout as a table of text and as an SVG picture."""

from __future__ import annotations

from html import escape

from numba_tc._isa.layouts import LaneLayout

_LEGEND = "T5:2-3 means that thread 5 holds these as its elements 2 and 3"
_CELL_HEIGHT, _CHARACTER_WIDTH, _MARGIN, _HEADER = 18, 7, 30, 56


def _cells(layout: LaneLayout, count: int) -> dict[tuple[int, int], tuple[int, int, str]]:
    """The thread, the first element and the label of the run that starts at each row and column."""
    return {
        layout(thread, first): (thread, first, f"T{thread}:{_span(first, layout.run)}")
        for thread in range(32 * layout.warps)
        for first in range(0, count, layout.run)
    }


def _span(first: int, length: int) -> str:
    return f"{first}-{first + length - 1}" if length > 1 else str(first)


def _axes(layout: LaneLayout, count: int) -> tuple[dict[int, str], dict[int, str]]:
    """The heading of each row and of each column of cells, by its first element."""
    lengths = (layout.run, 1) if layout.transposed else (1, layout.run)
    rows, columns = (
        {start: _span(start, length) for start in sorted(set(starts))}
        for starts, length in zip(zip(*_cells(layout, count)), lengths)
    )
    return rows, columns


def text(layout: LaneLayout, count: int) -> str:
    cells, (rows, columns) = _cells(layout, count), _axes(layout, count)
    lines = [["", *columns.values()]]
    lines += [[heading, *(cells[row, column][2] for column in columns)] for row, heading in rows.items()]
    widths = [max(map(len, column)) for column in zip(*lines)]
    table = ("  ".join(cell.rjust(width) for cell, width in zip(line, widths)) for line in lines)
    return "\n".join([*table, _LEGEND])


def svg(layout: LaneLayout, count: int, title: str) -> str:
    """Each run has the hue of its place in the thread's registers, and thread 0 stands out."""
    cells, (rows, columns) = _cells(layout, count), _axes(layout, count)
    cell_width = _CHARACTER_WIDTH * (1 + max(len(label) for _, _, label in cells.values()))
    left = _MARGIN + _CHARACTER_WIDTH * max(map(len, rows.values()))
    x = {column: left + cell_width * place for place, column in enumerate(columns)}
    y = {row: _HEADER + _CELL_HEIGHT * place for place, row in enumerate(rows)}
    width = max(left + cell_width * len(columns), _CHARACTER_WIDTH * max(len(title), len(_LEGEND))) + _MARGIN
    height = _HEADER + _CELL_HEIGHT * len(rows) + _MARGIN

    def label(words: str, across: float, top: int, anchor: str = "middle") -> str:
        return f'<text x="{across:g}" y="{top + 13}" text-anchor="{anchor}">{escape(words)}</text>'

    shapes = [f'<rect width="{width}" height="{height}" fill="white"/>', label(title, 8, 8, "start")]
    shapes += [label(words, x[at] + cell_width / 2, _HEADER - _CELL_HEIGHT) for at, words in columns.items()]
    shapes += [label(words, left - 6, y[at], "end") for at, words in rows.items()]
    for (row, column), (thread, first, words) in cells.items():
        colour = f"hsl({(210 + 97 * (first // layout.run)) % 360}, 70%, {88 if thread else 68}%)"
        size = f'width="{cell_width}" height="{_CELL_HEIGHT}"'
        shapes.append(f'<rect x="{x[column]}" y="{y[row]}" {size} fill="{colour}" stroke="white"/>')
        shapes.append(label(words, x[column] + cell_width / 2, y[row]))
    shapes.append(label(_LEGEND, 8, height - _MARGIN + 6, "start"))
    frame = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    font = 'font-family="monospace" font-size="11"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {font}>{"".join(shapes)}</svg>'
