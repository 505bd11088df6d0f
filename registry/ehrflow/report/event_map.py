"""Placing the event map's marks, and as many of their names as fit."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from ehrflow.engine.fold_run import MappedEvent
from ehrflow.report.pipelines import Entry

WIDTH, HEIGHT, _MARGIN = 900, 560, 16
_MOST_LABELS, _LONGEST_LABEL = 36, 28
_LETTER_WIDTH, _LINE_HEIGHT = 6.8, 22


@frozen
class Mark:
    kind: str
    name: str
    x: int
    y: int
    label: str  # empty where there is no room
    leftwards: bool


def maps_of(entries: Sequence[Entry]) -> list[tuple[list[Entry], list[Mark]]]:
    """Each distinct map, with the pipelines that share it."""
    distinct = dict.fromkeys(entry.run.insight.event_map for entry in entries if entry.run.insight.event_map)
    return [([e for e in entries if e.run.insight.event_map == events], _marks(events)) for events in distinct]


def _marks(events: Sequence[MappedEvent]) -> list[Mark]:
    """The commonest events come first, and so get their names first."""
    places = np.array([(event.x, event.y) for event in events])
    places = (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    places = _MARGIN + places * (np.array([WIDTH, HEIGHT]) - 2 * _MARGIN)
    marks: list[Mark] = []
    taken: list[tuple[float, float, float]] = []
    for event, (x, y) in zip(events, places.round().astype(int).tolist(), strict=True):
        label = event.name if len(event.name) <= _LONGEST_LABEL else event.name[: _LONGEST_LABEL - 1].rstrip() + "…"
        length = _LETTER_WIDTH * len(label) + 16
        leftwards = x + length > WIDTH
        left, right = (x - length, x) if leftwards else (x, x + length)
        free = all(right < start or end < left or abs(y - line) > _LINE_HEIGHT for start, end, line in taken)
        if labelled := free and len(taken) < _MOST_LABELS:
            taken.append((left, right, y))
        marks.append(Mark(event.kind, event.name, x, y, label if labelled else "", leftwards))
    return marks
