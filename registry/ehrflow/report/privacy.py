"""Hiding counts of 1 to 4, the figures that would give them away, and where the data is kept."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import numpy as np
from attrs import frozen

from ehrflow.report.wording import percent
from ehrflow_core import LEAST_PATIENTS, Decision, DiseaseResult, Floats, Ints

LEAST = LEAST_PATIENTS
FEW = f"<{LEAST}"
HIDDEN = "hidden"

_WHOLE = r"(?<![\w.,:=/<-])(\d{1,3}(?:,\d{3})+|\d+)(?![\w%/-]|[.,:]\d)"
_NOT_OF_RECORDS = r"(?!(?: of \d+)? (?:folds?|times|days?|(?:such )?diseases?)\b)"
_COUNT = re.compile(rf"(?P<setting>--[\w.-]+ (?:is|was lowered from) \d+)|{_WHOLE}{_NOT_OF_RECORDS}")
_PART_OF_WHOLE = re.compile(rf"{_WHOLE}{_NOT_OF_RECORDS} of (?=([\d,]*\d))")
_LOCATION = re.compile(
    r"""(?<![\w)])(?:[a-z][\w+]*://|[a-z]:\\|[~.]*/|\\\\)[^\s,()'"]*[^\s,()'".:]"""  # a URL or a rooted path
    r"""|[^\s,()'"=]+[/\\](?=[^\s/\\]+\.[a-z]{2,7}\b)""",  # the folders before a file's name
    re.IGNORECASE,
)


def is_small(*counts: float) -> bool:
    return any(0 < abs(count) < LEAST for count in counts)


def splits_off_few(share: float, total: int) -> bool:
    part = round(share * total, 6)
    return is_small(part, total - part)


def count(number: int) -> str:
    return FEW if is_small(number) else f"{number:,}"


@frozen
class Nested:
    """Counts of groups that lie within one another, whose differences are counts too.

    One that is within 4 of a count already stated is never stated itself: that other count stands in for it.
    """

    stated: tuple[int, ...]

    @classmethod
    def of(cls, counts: Iterable[int]) -> Nested:
        """The earlier counts are the ones to keep exact."""
        stated = [0]
        for number in counts:
            if all(abs(number - other) >= LEAST for other in stated):
                stated.append(number)
        return cls(tuple(stated))

    def stand_in(self, number: int) -> int:
        return next((other for other in self.stated if is_small(number - other)), number)

    def show(self, number: int) -> str:
        stand_in = self.stand_in(number)
        return f"{number:,}" if stand_in == number else f"about {stand_in:,}" if stand_in else FEW

    def difference(self, larger: int, smaller: int) -> str:
        stand_ins = self.stand_in(larger), self.stand_in(smaller)
        if stand_ins == (larger, smaller):
            return count(larger - smaller)
        return FEW if stand_ins[0] == stand_ins[1] else f"about {stand_ins[0] - stand_ins[1]:,}"


def partition(counts: Sequence[int]) -> list[tuple[str, str]]:
    """The count and the share of each group, where the total is known.

    Small groups could be had by subtraction, so the largest is then given as the range that the total implies.
    """
    total, small = sum(counts), [number for number in counts if is_small(number)]
    cells = [(FEW, "") if is_small(number) else (f"{number:,}", percent(number / max(total, 1))) for number in counts]
    if not small:
        return cells
    *others, largest = sorted(counts)
    together, floor = largest + sum(small), max([LEAST, *others])
    low, high = max(together - (LEAST - 1) * len(small), floor), together - len(small)
    if high - low < LEAST - 2:
        return [(HIDDEN, "")] * len(counts)
    shares = dict.fromkeys(percent(end / total) for end in (low, high))
    cells[list(counts).index(largest)] = f"{low:,} to {high:,}", " to ".join(shares)
    return cells


def safe_steps(*running: Floats | Ints) -> Ints:
    """The places at which a curve may have a point, given running counts from nobody to everybody.

    Between one point and the next, and from there to either end, each count moves by 0 or by at least 5.
    """
    rows = np.column_stack(running)
    kept, last = [], np.zeros(len(running))
    for place, row in enumerate(rows):
        if not is_small(*(row - last), *(rows[-1] - row)):
            kept.append(place)
            last = row
    return np.array(kept, dtype=np.int64)


def negatives_of(outcome: DiseaseResult) -> int:
    """The cases that are known to have stayed free of it."""
    return outcome.calibration.everyone.negatives if outcome.calibration else outcome.cases - outcome.positives


def safe_decisions(decisions: Sequence[Decision], outcome: DiseaseResult) -> list[Decision]:
    """Those whose alarms differ by none or at least 5 from the others', from nobody's and from everybody's.

    The user's own thresholds are kept first, then the tenth that the opening answer quotes.
    """
    stated, kept = [(0, 0), (outcome.positives, negatives_of(outcome))], []
    for decision in sorted(decisions, key=lambda decision: (decision.share is not None, decision.share != 0.1)):
        true, false = decision.true_alarms, decision.false_alarms
        if not any(is_small(true - hits, false - misses) for hits, misses in stated):
            stated.append((true, false))
            kept.append(decision)
    return kept


def without_locations(text: str, data: str | None = None) -> str:
    """`data` is where the records are; only by knowing it can folders with spaces in their names be told from words."""
    parts = PurePath(data or "").parts
    for start in range(len(parts)):
        text = re.sub(rf"(?<!\w){re.escape(str(PurePath(*parts[start:])))}[/\\]", "", text)
    return _LOCATION.sub("…", text)


def without_small_counts(text: str) -> str:
    """For sentences written elsewhere. A number is taken for a count unless it is plainly something else."""

    def number(digits: str) -> int:
        return int(digits.replace(",", ""))

    def part(found: re.Match[str]) -> str:
        nearly_all = is_small(number(found[2]) - number(found[1])) and not is_small(number(found[1]))
        return ("nearly all of " if found.start() else "Nearly all of ") if nearly_all else found[0]

    def whole(found: re.Match[str]) -> str:
        return FEW if not found["setting"] and is_small(number(found[2])) else found[0]

    return _COUNT.sub(whole, _PART_OF_WHOLE.sub(part, text))
