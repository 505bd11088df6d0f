"""Cue patterns, compiled.

A line is one pattern, written as `split_words` leaves text: `{a|b}` is a choice, `[a|b]` an optional one and `#` any
number. Where cues overlap, the one that starts first wins, then the longest.
"""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from itertools import product

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Ints
from ehrflow_plugins.notes.phrases import Matches, PhraseFinder
from ehrflow_plugins.notes.words import Words


class Role(Enum):
    BEFORE = auto()  # governs what follows, through a list
    PHRASE = auto()  # governs the next few words, and their alternatives
    JUST_BEFORE = auto()  # governs the next concept only
    AFTER = auto()  # governs the concept that it follows; the whole list, if its verb is plural
    JUST_AFTER = auto()  # governs the concept that it touches
    EITHER_SIDE = auto()  # JUST_BEFORE where a concept comes next, and otherwise AFTER
    HEADING = auto()  # JUST_AFTER and BEFORE
    BOTH_SIDES = auto()  # JUST_AFTER and PHRASE
    CLOSING = auto()  # AFTER, if it closes its clause; otherwise BEFORE
    VERDICT = auto()  # AFTER, if it closes its clause; otherwise PHRASE
    FALSE = auto()  # looks like a cue and is none; it also acts as an ASIDE
    LINK = auto()  # carries a scope on, as a comma does
    END = auto()  # closes any scope
    NEW_CLAUSE = auto()  # END, unless an "or" further on shows that the list continues
    COMPLETE = auto()  # seldom heads a list of diseases, so a comma after it is a NEW_CLAUSE
    PATIENT = auto()  # closes any scope, and holds even within a family history section
    ASIDE = auto()  # suspends a scope until the list goes on
    CONDITION = auto()  # what follows has not happened yet, so no AFTER cue holds
    AFFIRMS = auto()  # the concept before it is the subject of a new clause
    LASTS = auto()  # an ASIDE that also AFFIRMS, if its concept follows the list's first comma
    FAMILY_SECTION = auto()
    NEGATED_SECTION = auto()
    OTHER_SECTION = auto()
    YES = auto()
    NO = auto()
    UNANSWERED = auto()


@frozen(eq=False)
class Cues:
    matches: Matches
    roles: Ints

    def are(self, *roles: Role) -> Bools:
        wanted = np.zeros(len(Role) + 1, dtype=bool)
        wanted[[role.value for role in roles]] = True
        return wanted.take(self.roles)

    def of(self, *roles: Role) -> Matches:
        return self.matches.where(self.are(*roles))

    def where(self, wanted: Bools) -> Cues:
        return Cues(self.matches.where(wanted), self.roles[wanted])


class CueFinder:
    def __init__(self, patterns: Mapping[Role, str]) -> None:
        """A phrase listed under two roles takes the later."""
        roles = {phrase: role.value for role, lines in patterns.items() for phrase in _expand(lines)}
        self._finder = PhraseFinder(list(roles))
        self._roles = np.array(list(roles.values()))

    def find(self, words: Words, gaps: Bools) -> Cues:
        matches = self._finder.find(words, any_number=True, gaps=gaps)
        return Cues(matches, self._roles[matches.phrases])


def _expand(lines: str) -> Iterator[str]:
    for line in filter(str.strip, lines.splitlines()):
        parts = re.findall(r"\{(.*?)\}|\[(.*?)\]|(\S+)", line)
        choices = [(choice or word or f"|{optional}").split("|") for choice, optional, word in parts]
        yield from (" ".join(filter(None, chosen)) for chosen in product(*choices))
