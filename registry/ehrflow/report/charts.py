"""Charts as SVG that stands alone: each carries its own title, legend and cautions."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from textwrap import wrap
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import frozen

from ehrflow.report.curves import Points
from ehrflow.report.wording import MINUS
from ehrflow_core import Floats, Interval

if TYPE_CHECKING:
    from matplotlib.axis import Axis as Ruler

# Okabe and Ito's colours, which the colour-blind can tell apart; the dashes are for print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ((), (4, 1.5), (1.5, 1.5), (5, 1.5, 1, 1.5), (3, 3), (7, 2))
_INK, _SOFT, _CAUTION = "#1c2530", "#56606c", "#9a4a00"
_WIDTH, _LEFT, _RIGHT, _AXES_HEIGHT, _BELOW_AXES, _LINE = 360, 52, 14, 225, 38, 14  # in points
_LETTERS_A_LINE = 62
_STYLE = {
    "svg.fonttype": "none",  # Text stays text, for editors and screen readers.
    "text.parse_math": False,
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _SOFT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titley": 1,  # Any fixed place spares a search for one.
    "grid.color": "#e3e7ec",
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.labelcolor": _SOFT,
    "ytick.labelcolor": _SOFT,
    "legend.frameon": False,
    "legend.fontsize": 9.5,
    "legend.handlelength": 2.6,
}
_CONTROL = re.compile(r"[\x00-\x1f]")
# A page holds hundreds of charts, whose indents and repeated ids serve nobody.
_SURPLUS = re.compile(r'\n *|(?<=<g) id="[^"]*"')


@frozen
class Pen:
    colour: str
    dashes: tuple[float, ...] = ()
    width: float = 1.8

    @classmethod
    def numbered(cls, number: int) -> Pen:
        return cls(COLOURS[number % len(COLOURS)], _DASHES[number % len(_DASHES)])


FLOOR_PEN = Pen("#6b7480", (4, 2), 1.3)
GUIDE_PEN = Pen(_INK, (1, 2.5), 1)


@frozen(eq=False)
class Line:
    label: str  # for the legend; empty to stay out of it
    points: Points
    pen: Pen
    dotted: bool = False  # mark each point


@frozen
class Axis:
    label: str
    percent: bool = False
    reach: tuple[float, ...] = ()  # values to include, wherever the lines lie
    tight: bool = False  # end at the highest value, not at the next round one


@frozen
class Estimate:
    label: str
    value: float
    interval: Interval | None
    colour: str


@frozen
class Heading:
    name: str  # of its file
    title: str
    subject: str
    caption: str


@frozen
class Chart:
    heading: Heading
    svg: str


class Easel:
    """Draws every chart of a report on one figure, since making axes takes longer than drawing them."""

    def __init__(self, caution: str) -> None:
        from matplotlib.backends.backend_svg import FigureCanvasSVG
        from matplotlib.figure import Figure

        self.caution, self._figure = caution, Figure(dpi=72)
        self._axes = FigureCanvasSVG(self._figure).figure.add_axes((0, 0, 1, 1))

    def lines(self, heading: Heading, lines: Sequence[Line], x: Axis, y: Axis) -> Chart:
        """The first line is drawn on top, and is first in the legend."""
        named: dict[str, Any] = {}
        for depth, line in enumerate(lines):
            points, pen = line.points, line.pen
            style: dict[str, Any] = {"color": pen.colour, "zorder": 100 - depth, "clip_on": False}
            marker = "o" if line.dotted or len(points.x) == 1 else ""
            (drawn,) = self._axes.plot(
                points.x, points.y, marker=marker, ms=3.5, lw=pen.width, dashes=pen.dashes, **style
            )
            if points.intervals is not None:
                self._axes.plot(np.repeat(points.x, 3), _apart(points.intervals), lw=1, **style)
            named |= {_plain(line.label): drawn} if line.label else {}
        ends = [line.points.intervals.ravel() for line in lines if line.points.intervals is not None]
        self._axes.set_xlim(_rule(self._axes.xaxis, x, [line.points.x for line in lines]))
        self._axes.set_ylim(_rule(self._axes.yaxis, y, [line.points.y for line in lines] + ends))
        return self._finish(heading, named, _LEFT, _AXES_HEIGHT)

    def forest(self, heading: Heading, estimates: Sequence[Estimate], x: Axis, guide: float, guide_label: str) -> Chart:
        """Estimates with their intervals, one under another, beside a line at `guide`."""
        values = [np.array([each.value, *(each.interval or ())]) for each in estimates]
        for place, (each, ends) in enumerate(zip(estimates, values, strict=True)):
            self._axes.plot(
                ends, np.full(len(ends), place), "o-", markevery=[0], ms=5, color=each.colour, clip_on=False
            )
        bottom = len(estimates) - 0.5
        (line,) = self._axes.plot([guide, guide], [-0.5, bottom], color=_INK, lw=1, dashes=GUIDE_PEN.dashes)
        self._axes.set_xlim(_rule(self._axes.xaxis, x, [*values, np.array([guide])]))
        labels = [wrap(_plain(each.label), 26, max_lines=2, placeholder="…") for each in estimates]
        self._axes.set_yticks(range(len(estimates)), ["\n".join(label) for label in labels])
        self._axes.set(ylim=(bottom, -0.5), ylabel="")
        return self._finish(heading, {guide_label: line}, 140, len(estimates) * (10 + 9 * max(map(len, labels))))

    def _finish(self, heading: Heading, named: dict[str, Any], left: int, tall: int) -> Chart:
        import matplotlib

        figure, axes = self._figure, self._axes
        texts = [(heading.title, _INK, "bold"), (heading.subject, _SOFT, "normal"), (self.caution, _CAUTION, "bold")]
        above = [(line, *look) for text, *look in texts for line in wrap(_plain(text), _LETTERS_A_LINE)]
        columns = 2 if max(map(len, named), default=0) <= 28 else 1
        below = _BELOW_AXES + _LINE * -(-len(named) // columns) + 4
        height = below + tall + 14 + _LINE * len(above)
        figure.set_size_inches(_WIDTH / 72, height / 72)
        axes.set_position((left / _WIDTH, below / height, 1 - (left + _RIGHT) / _WIDTH, tall / height))
        axes.xaxis.set_label_coords(0.5, -19 / tall)
        axes.yaxis.set_label_coords(-37 / (_WIDTH - left - _RIGHT), 0.5)
        for number, (line, colour, weight) in enumerate(above, 1):
            figure.text(4 / _WIDTH, 1 - _LINE * number / height, line, color=colour, weight=weight, size=10.5)
        if named:
            corner = (8 / _WIDTH, (below - _BELOW_AXES + 8) / height)
            figure.legend(
                named.values(), named, loc="upper left", bbox_to_anchor=corner, ncols=columns, labelspacing=0.4
            )
        matplotlib.rcParams["svg.hashsalt"] = heading.name  # The same study gives the same file.
        figure.savefig(
            file := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
        for artist in (*axes.lines, *figure.texts, *figure.legends):
            artist.remove()
        return Chart(heading, _SURPLUS.sub("", "<svg" + file.getvalue().partition("<svg")[2]))


@contextmanager
def easel(caution: str) -> Iterator[Easel]:
    """The user's own settings for matplotlib neither change the charts nor are changed."""
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's fonts draw the text, not matplotlib's.
        yield Easel(caution)


def _rule(ruler: Ruler, axis: Axis, lines: Sequence[Floats]) -> tuple[float, float]:
    """Label an axis, and give its ends."""
    from matplotlib.ticker import MaxNLocator

    values = np.concatenate([*lines, axis.reach])
    low, high = float(values.min()), float(values.max())
    margin = 0 if low < high else abs(low) / 10 or 1
    ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(low - margin, high + margin))
    # A slight dip below zero is not worth a whole step of the axis.
    ends = low if low < 0 and 0 in axis.reach else ticks[0], high * 1.002 if axis.tight else ticks[-1]
    ticks = ticks[(ticks >= ends[0]) & (ticks <= ends[1])].round(15)
    labels = [f"{tick * 100:z.4g}%" if axis.percent else f"{tick:z,.6g}" for tick in ticks]
    ruler.set_ticks(ticks, [label.replace("-", MINUS) for label in labels])
    ruler.set_label_text(_plain(axis.label))
    return ends


def _apart(intervals: Floats) -> Floats:
    """One line's heights, broken after each interval."""
    return np.column_stack([intervals, np.full(len(intervals), np.nan)]).ravel()


def _plain(text: str) -> str:
    return _CONTROL.sub(" ", text)
