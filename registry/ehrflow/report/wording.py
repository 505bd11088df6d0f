"""How findings, figures, spans of time and lists are written."""

from collections.abc import Sequence

from attrs import frozen

from ehrflow_core import Interval

DASH = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"
MOST_NAMED = 4  # outcomes or groups, in one finding


@frozen
class Finding:
    headline: str
    detail: str = ""
    lesson: str = ""  # how to read it, where there is room
    warning: bool = False


def figure(value: float | None, digits: int = 3, sign: str = "") -> str:
    return DASH if value is None else f"{value:{sign}z.{digits}f}".replace("-", MINUS)


def span(interval: Interval, digits: int = 3, sign: str = "") -> str:
    return " to ".join(figure(end, digits, sign) for end in interval)


def percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.00095 else f"{share:.1%}" if share < 0.0995 else f"{share:.0%}"


def fine_percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.00995 else f"{share:.1%}"


def counted(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
