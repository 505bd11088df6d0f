"""Text and tables for a terminal. Codes and names are always text, never markup."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

_PIPED_WIDTH = 140
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def plain_console(**options: Any) -> Console:
    console = Console(markup=False, emoji=False, highlight=False, **options)
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)
    return console


def text(value: object, style: str = "") -> Text:
    """Control characters would let a code or a name steer the terminal."""
    return Text(_CONTROL.sub(" ", str(value)), style=style)


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]], *, words: int = 1) -> Table:
    """The first `words` columns are text and may wrap; the others are figures. Without a title, it has no rules."""
    drawn = Table(
        title=text(title, "bold") if title else None,
        title_justify="left",
        box=box.SIMPLE_HEAD if title else None,
        padding=(0, 1 if title else 2),
        pad_edge=False,
        min_width=min(len(title), 76),
        collapse_padding=True,
    )
    for number, heading in enumerate(headings):
        drawn.add_column(
            text(heading), justify="left" if number < words else "right", overflow="fold", no_wrap=number >= words
        )
    for row in rows:
        drawn.add_row(*(text(figure(cell)) for cell in row))
    return drawn


def frame_table(title: str, frame: pl.DataFrame) -> Table:
    words = sum(dtype == pl.String for dtype in frame.dtypes)
    return table(title, [name.replace("_", " ").capitalize() for name in frame.columns], frame.rows(), words=words)


def figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def estimate(value: float | None, interval: tuple[float, float] | None, sign: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:{sign}.3f}" + (f" ({interval[0]:{sign}.3f} to {interval[1]:{sign}.3f})" if interval else "")


def data_tables(data: dict[str, Any]) -> Iterator[RenderableType]:
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in data["events_by_kind"].items())
    notes = f", {data['notes']:,} notes" if "notes" in data else ""
    label = "Synthetic data" if data["synthetic"] else "Data"
    counts = ", ".join(f"{data[name]:,} {name}" for name in ("patients", "encounters", "events"))
    yield text(f"{label}: {counts} ({kinds}){notes}", "bold")
    yield text("")
    if rules := data["rules_applied"]:
        rows = [(rule["table"], rule["action"], rule["reason"], rule["rows"]) for rule in rules]
        yield table("Rows left out or adjusted", ["Table", "Action", "Reason", "Rows"], rows, words=3)
