"""The rates as an SVG: a panel of bars for each figure and workload."""

from xml.sax.saxutils import escape

from tests.benchmarks.cells import FIGURES
from tests.benchmarks.tables import number
from tests.benchmarks.tools import OURS, TOOLS
from tests.benchmarks.workloads import WORKLOADS

_RATES = [figure for figure in FIGURES if figure != "size"]
_MARGIN, _LABELS, _PANEL, _LONGEST_BAR, _LINE, _BAR = 16, 164, 170, 112, 18, 12
# The chart brings its own background, so it reads the same on a light page and on a dark one.
_PAPER, _EDGE, _INK, _OUR_BARS, _PEER_BARS = "#ffffff", "#d0d7de", "#1f2328", "#0969da", "#afb8c1"


def chart(cells):
    cells = {(cell.tool, cell.workload): cell for cell in cells if set(TOOLS[cell.tool].workloads) == set(WORKLOADS)}
    tools, workloads = (list(dict.fromkeys(key[part] for key in cells)) for part in (0, 1))
    shapes = [_text(_MARGIN, _MARGIN + _BAR, "Thousands of rows a second. Each panel has its own scale.")]
    top = _MARGIN + 2 * _LINE
    for figure in _RATES:
        shapes.append(_text(_MARGIN, top + _BAR, FIGURES[figure], bold=True))
        shapes += [
            _text(_MARGIN, top + _BAR + line * _LINE, TOOLS[tool].label) for line, tool in enumerate(tools, start=1)
        ]
        for column, workload in enumerate(workloads):
            left = _MARGIN + _LABELS + column * _PANEL
            shapes.append(_text(left, top + _BAR, workload, bold=True))
            shapes += _bars([cells[tool, workload] for tool in tools], figure, left, top + _LINE)
        top += (len(tools) + 2) * _LINE
    width = 2 * _MARGIN + _LABELS + max(len(workloads), 2) * _PANEL
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" viewBox="0 0 {width} {top}" '
            f'role="img" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{_INK}">',
            "<title>Rows a second of snapshot and its peers</title>",
            f'<rect x="0.5" y="0.5" width="{width - 1}" height="{top - 1}" rx="6" fill="{_PAPER}" stroke="{_EDGE}"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bars(cells, figure, left, top):
    fastest = max(cell.figures.get(figure, 0) for cell in cells)
    for line, cell in enumerate(cells):
        y = top + line * _LINE + 2
        if (rate := cell.figures.get(figure)) is None:
            yield _text(left, y + _BAR - 2, "failed" if figure in cell.failures else "not offered")
            continue
        length = max(_LONGEST_BAR * rate / fastest, 1)
        colour = _OUR_BARS if TOOLS[cell.tool] in OURS else _PEER_BARS
        yield f'<rect x="{left}" y="{y}" width="{length:.1f}" height="{_BAR}" fill="{colour}"/>'
        yield _text(left + length + 4, y + _BAR - 2, number(rate / 1e3))


def _text(x, y, text, bold=False):
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.0f}" y="{y}"{weight}>{escape(text)}</text>'
