"""Cue patterns, compiled."""

import re
from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Ints
from ehrflow_plugins.notes.cues import Role
from ehrflow_plugins.notes.phrases import Matches, PhraseFinder
from ehrflow_plugins.notes.words import Words


@frozen(eq=False)
class Cues:
    matches: Matches
    roles: Ints

    def are(self, *roles: Role) -> Bools:
        return np.isin(self.roles, [role.value for role in roles])

    def of(self, *roles: Role) -> Matches:
        return self.matches.where(self.are(*roles))


class CueFinder:
    def __init__(self, patterns: Mapping[Role, str]) -> None:
        """A phrase listed under two roles takes the later."""
        roles = {phrase: role.value for role, lines in patterns.items() for phrase in _expand(lines)}
        self._finder = PhraseFinder(list(roles))
        self._roles = np.array(list(roles.values()))

    def find(self, words: Words) -> Cues:
        matches = self._finder.find(words)
        return Cues(matches, self._roles[matches.phrases])


def _expand(lines: str) -> Iterator[str]:
    for line in lines.strip().splitlines():
        parts = re.findall(r"\{(.*?)\}|\[(.*?)\]|(\S+)", line)
        choices = [(choice or word or f"|{optional}").split("|") for choice, optional, word in parts]
        yield from (" ".join(filter(None, chosen)) for chosen in product(*choices))
