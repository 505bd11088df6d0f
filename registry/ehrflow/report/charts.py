"""Line charts as inline SVG. The page supplies their titles, legends and fonts, so that these wrap like any text."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any
from xml.etree import ElementTree

import leather
import numpy as np
from attrs import frozen
from markupsafe import Markup

from ehrflow.report.curves import Points
from ehrflow_core import Floats

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 400, 72, 16, 10, 60
_SURPLUS_DIGITS = re.compile(r"(?<=\.\d)\d+")
# Okabe and Ito's colours, which the colour-blind can tell apart; the dashes are for print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("none", "9 3", "3 3", "10 3 2 3", "6 6", "14 4")


@frozen
class Pen:
    colour: str
    dashes: str = "none"
    width: float = 2.2

    @classmethod
    def numbered(cls, number: int) -> "Pen":
        return cls(COLOURS[number % len(COLOURS)], _DASHES[number % len(_DASHES)])


FLOOR_PEN = Pen("#6b7480", "5 3", 1.6)
GUIDE_PEN = Pen("#1c2530", "1.5 3", 1.2)


@frozen(eq=False)
class Line:
    points: Points
    pen: Pen
    dotted: bool = False  # mark each point


@frozen
class Axis:
    label: str
    percent: bool = False
    zero: bool = False  # reach zero, whatever the lines do


def draw(views: Mapping[str, Sequence[Line]], x: Axis, y: Axis, *, height: int = 350) -> Markup:
    """One pair of axes. The first view shows; the page's script can show another in its place."""
    lines = [line for view in views.values() for line in view]
    size = _WIDTH - _LEFT - _RIGHT, height - _TOP - _BOTTOM
    scales = _scale(x, [line.points.x for line in lines]), _scale(y, [line.points.y for line in lines])
    label = f"{y.label} against {x.label}"
    svg = ElementTree.Element(
        "svg", {"viewBox": f"{-_LEFT} {-_TOP} {_WIDTH} {height}", "aria-label": label}, role="img"
    )
    for axis, scale, side in zip((x, y), scales, ("bottom", "left"), strict=True):
        svg.append(leather.Axis(tick_formatter=_tick_format(axis, scale), name=axis.label).to_svg(*size, scale, side))
    svg[-1][0].attrib.update(x=str(-size[1] / 2), y=str(16 - _LEFT), transform="rotate(-90)")  # clear of any tick
    for number, (name, view) in enumerate(views.items()):
        group = ElementTree.SubElement(svg, "g", {"data-view": name} | ({"hidden": ""} if number else {}))
        for line in view:
            if rows := list(zip(line.points.x.tolist(), line.points.y.tolist(), strict=True)):
                shapes = [leather.Line(line.pen.colour, line.pen.width, line.pen.dashes)]
                shapes += [leather.Dots(line.pen.colour, 3)] if line.dotted or len(rows) == 1 else []
                group.extend(shape.to_svg(*size, *scales, leather.Series(rows), None) for shape in shapes)
    for element in svg.iter():
        for name in element.attrib.keys() & {"d", "x", "y", "cx", "cy", "x1", "x2", "y1", "y2"}:
            element.set(name, _SURPLUS_DIGITS.sub("", element.attrib[name]))
    return Markup(ElementTree.tostring(svg, encoding="unicode"))


def _scale(axis: Axis, lines: Sequence[Floats]) -> Any:
    values = np.concatenate([*lines, np.zeros(int(axis.zero))])
    low, high = (Decimal(f"{value:.7g}") for value in (values.min(), values.max()))
    margin = 0 if low < high else abs(low) / 10 or 1
    return leather.Linear(low - margin, high + margin)


def _tick_format(axis: Axis, scale: Any) -> Any:
    factor, unit = (100, "%") if axis.percent else (1, "")
    decimals = max(-min((tick * factor).normalize().as_tuple().exponent for tick in scale.ticks()), 0)
    return lambda value, *_: f"{value * factor:,.{decimals}f}{unit}".replace("-", "\N{MINUS SIGN}")
