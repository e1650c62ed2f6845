"""A report as one HTML file, with no script and nothing to fetch.

It is built as a tree of elements, so a name can only ever become text.
"""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from peerd.cli.report.blocks import Block, Grid, Listing, Plot, Plots, Sections
from peerd.errors import printable

STYLE = Path(__file__).with_name("page.css")
POLICY = "default-src 'none'; style-src 'unsafe-inline'"
MAX_TEXT_CHARACTERS = 4000

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 320, 58, 12, 10, 42  # of a plot, and its margins
CURVE_HEIGHT = 220
MAX_DOTS = 40
# Okabe and Ito's colours, which stay apart for the colour-blind. Further series are dashed.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def as_page(title: str, introduction: Sequence[str], sections: Sections) -> str:
    page = Element("html", lang="en")
    head, body = add(page, "head"), add(page, "body")
    add(head, "meta", charset="utf-8")
    add(head, "meta", http_equiv="Content-Security-Policy", content=POLICY)
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", title)
    add(head, "style").text = STYLE.read_text()
    add(body, "h1", title)
    for text in introduction:
        add(body, "p", text, class_="introduction")
    numbers: Counter[str] = Counter()
    for heading, blocks in sections.items():
        section = add(body, "section")
        add(section, "h2", heading)
        for block in blocks:
            _block(section, block, numbers)
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"


def add(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    named = {key.strip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = SubElement(parent, tag, named)
    element.text = printable(text, MAX_TEXT_CHARACTERS)
    return element


def _block(section: Element, block: Block, numbers: Counter[str]) -> None:
    if isinstance(block, str):
        add(section, "p", block)
        return
    figure = add(section, "figure")
    kind = {Grid: "Table", Plots: "Figure", Listing: "Listing"}[type(block)]
    numbers[kind] += 1
    add(add(figure, "figcaption"), "b", f"{kind} {numbers[kind]}. ").tail = printable(
        block.caption, MAX_TEXT_CHARACTERS
    )
    if isinstance(block, Grid):
        _table(figure, block)
    elif isinstance(block, Listing):
        lines = block.text.expandtabs().splitlines()
        add(figure, "pre").text = "\n".join(printable(line, len(line)) for line in lines)
    else:
        row = add(figure, "div", class_=f"plots of-{len(block.plots)}")
        for plot in block.plots:
            _plot(row, plot)
        if block.plots[0].series[0].name:
            legend = add(figure, "p", class_="legend")
            for at, series in enumerate(block.plots[0].series):
                entry = add(legend, "span")
                sample = add(entry, "svg", viewBox="0 0 24 8")
                add(sample, "path", d="M0 4H24", **_stroke(at))
                add(entry, "bdi", series.name)


def _table(figure: Element, grid: Grid) -> None:
    style = "text wide" if grid.is_text else "wide" * (len(grid.header) > 3)
    table = add(add(figure, "div", class_="scroll"), "table", class_=style)
    if grid.header:
        heads = add(add(table, "thead"), "tr")
        for title in grid.header:
            add(heads, "th", title, scope="col")
    body = add(table, "tbody")
    for first, *cells in grid.rows:
        kind = "under" if cells and first.startswith("\t") else "" if cells else "heading"
        row = add(body, "tr", class_=kind)
        span = 1 if cells else len(grid.header)
        add(row, "th", first.removeprefix("\t"), scope="row", colspan=span)
        for cell in cells:
            add(row, "td", cell)
    for note in grid.notes:
        add(figure, "p", note, class_="note")


def _plot(parent: Element, plot: Plot) -> None:
    height = WIDTH - LEFT - RIGHT + TOP + BOTTOM if plot.is_square else CURVE_HEIGHT
    label = f"{plot.y_title} against {plot.x_title}"
    svg = add(parent, "svg", viewBox=f"0 0 {WIDTH} {height}", role="img", aria_label=label)
    xs, ys = zip(*(point for series in plot.series for point in series.points), strict=True)
    x_ticks = _ticks(0, 1) if plot.is_square else _ticks(min(xs), max(xs), least_step=1)
    y_ticks = _ticks(0, 1) if plot.is_square else _ticks(min(ys), max(ys))
    floor, end = height - BOTTOM, WIDTH - RIGHT

    def across(x: float) -> float:
        return round(LEFT + (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]) * (end - LEFT), 1)

    def up(y: float) -> float:
        return round(floor - (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]) * (floor - TOP), 1)

    for tick in y_ticks:
        add(svg, "path", d=f"M{LEFT} {up(tick)}H{end}", class_="grid")
        add(svg, "text", f"{tick:zg}", x=LEFT - 6, y=up(tick) + 4, text_anchor="end")
    for tick in x_ticks:
        add(svg, "path", d=f"M{across(tick)} {floor}v4", class_="axis")
        add(svg, "text", f"{tick:g}", x=across(tick), y=floor + 17, text_anchor="middle")
    add(svg, "path", d=f"M{LEFT} {TOP}V{floor}H{end}", class_="axis")
    add(svg, "text", plot.x_title, x=(LEFT + end) / 2, y=height - 6, text_anchor="middle")
    turned = f"translate(12 {(TOP + floor) / 2}) rotate(-90)"
    add(svg, "text", plot.y_title, transform=turned, text_anchor="middle")
    if plot.is_square:
        add(svg, "path", d=f"M{LEFT} {floor}L{end} {TOP}", class_="guide")
    if plot.marked is not None:
        add(svg, "path", d=f"M{across(plot.marked)} {TOP}V{floor}", class_="guide")
    for at, series in enumerate(plot.series):
        places = [(across(x), up(y)) for x, y in series.points]
        add(svg, "polyline", points=" ".join(f"{x},{y}" for x, y in places), **_stroke(at))
        for x, y in places if len(places) <= MAX_DOTS else ():
            add(svg, "circle", cx=x, cy=y, r=2.2, fill=COLOURS[at % len(COLOURS)])


def _stroke(series: int) -> dict[str, str]:
    dashes = "5 3" if series >= len(COLOURS) else "none"
    return {
        "class_": "series",
        "stroke": COLOURS[series % len(COLOURS)],
        "stroke_dasharray": dashes,
    }


def _ticks(low: float, high: float, least_step: float = 0.0) -> list[float]:
    """Round numbers at even steps, from at most `low` to at least `high`."""
    rough = max((high - low) / 6, 1e-4 * abs(high), least_step) or 1.0
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step + 1e-9)
    return [n * step for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
