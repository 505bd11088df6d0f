"""Which mentions a cue governs: NegEx's rules, for every mention of a batch at once."""

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Ints
from ehrflow_plugins.notes.cue_finder import Cues
from ehrflow_plugins.notes.cues import PAST_VERBS, PLURAL_VERBS, Role
from ehrflow_plugins.notes.layout import Layout, latest, marks
from ehrflow_plugins.notes.phrases import Matches


@frozen
class Reach:
    """How many words may lie between a cue, or the last comma or conjunction of its list, and a mention."""

    forward: int
    backward: int
    backward_lists: bool  # whether an AFTER cue governs a list even without a plural verb


def _beside_mentions(cues: Cues, layout: Layout) -> Cues:
    """Settle which of a cue and a mention owns the words that they share."""
    found, mentions = cues.matches, layout.mentions
    # The words of "migraine without aura" are no cue, but a term such as "no fever" still opens a list.
    within = layout.in_mention[found.starts] & layout.in_mention[found.stops - 1]
    opens_list = cues.are(Role.BEFORE) & (~layout.inside_mention | layout.words.among(["no"]))[found.starts]

    # Where "change in vision" is a term, "no change" is no false cue; and "not smoke" negates its own last word.
    last_mention = np.append(mentions.starts, 0)[np.searchsorted(mentions.stops, found.stops)]
    runs_into = layout.in_mention[found.stops - 1] & (last_mention > found.starts)
    denies = cues.are(Role.FALSE) & layout.words.among(["no", "not", "without"])[found.starts]
    denies &= runs_into & layout.inside_mention[found.stops]
    shortened = denies | runs_into & cues.are(Role.BEFORE, Role.JUST_BEFORE)

    settled = Matches(found.phrases, found.starts, np.where(shortened, last_mention, found.stops))
    kept = ~within | opens_list
    return Cues(settled.where(kept), np.where(denies, Role.BEFORE.value, cues.roles)[kept])


class Scopes:
    """The cues of one kind in a batch. Each question is answered for all of the layout's mentions."""

    def __init__(self, layout: Layout, cues: Cues, reach: Reach) -> None:
        self._cues = _beside_mentions(cues, layout)
        self._layout, self._reach, self._length = layout, reach, len(layout.words)
        self._starts, self._stops = layout.mentions.starts, layout.mentions.stops

        after = self._cues.matches.stops
        closes = (layout.stops | layout.breaks | layout.words.among([",", ")", "and"]))[after]
        answers = self._cues.are(Role.ANSWER)
        leads = self._cues.are(Role.EITHER_SIDE) & layout.in_mention[after] & ~layout.breaks[after]
        self._before = self._cues.matches.where(self._cues.are(Role.BEFORE) | answers & ~closes)
        self._just_before = self._cues.matches.where(self._cues.are(Role.JUST_BEFORE) | leads)
        trails = self._cues.are(Role.AFTER) | self._cues.are(Role.EITHER_SIDE) & ~leads | answers & closes
        self._after = self._cues.matches.where(trails)

        # A wall stands just before its word. A line that ends in a cue goes on.
        breaks = layout.breaks & ~marks(self._before.stops, self._length)
        self._walls = layout.stops | layout.colons | breaks | self._first_words(Role.END, Role.PATIENT)

    def governed(self) -> Bools:
        return self._in_list() | self._directly_after() | self._before_cue()

    def follows(self, role: Role) -> Bools:
        """Whether such a cue, and no later BEFORE cue, comes before the mention in its sentence."""
        sentence = latest(self._layout.stops | self._layout.breaks)[self._starts]
        ended = latest(self._first_words(role))[self._starts]
        return (ended >= np.maximum(sentence, 0)) & (ended > self._last_word(self._before))

    def _first_words(self, *roles: Role) -> Bools:
        return marks(self._cues.of(*roles).starts, self._length)

    def _last_word(self, cues: Matches) -> Ints:
        """The last word of the nearest of these cues before each mention, or -1."""
        ends: Ints = np.append(-1, cues.stops - 1)[np.searchsorted(cues.stops, self._starts, "right")]
        return ends

    def _in_list(self) -> Bools:
        layout, starts = self._layout, self._starts
        cue = self._last_word(self._before)
        anchors = np.concatenate([self._before.stops, self._cues.of(Role.LINK).stops]) - 1
        items = latest(layout.list_marks | marks(anchors, self._length))
        # A mention counts as one word, however long its term.
        counted = np.cumsum(~layout.inside_mention, dtype=np.int32)
        too_far = counted - counted[items] > self._reach.forward + 1
        unbroken = latest(self._walls | too_far)[starts] <= cue

        # A cue in brackets ends with them, while a list goes on past them.
        brackets = np.append(np.flatnonzero(layout.words.among("()") & ~layout.in_mention), self._length - 1)
        bracket = brackets[np.searchsorted(brackets, cue)]
        unbroken &= (bracket > starts) | ~layout.words.among(")")[bracket]

        aside = latest(self._first_words(Role.ASIDE, Role.FALSE))[starts - 1] > items[starts]
        subject = self._first_words(Role.AFFIRMS)[self._stops] & layout.words.among([",", "and"])[starts - 1]
        governed: Bools = (cue >= 0) & unbroken & ~aside & ~subject
        return governed

    def _directly_after(self) -> Bools:
        cue = self._last_word(self._just_before)
        gap = self._starts - cue - 1
        alternative = (gap <= 3) & self._layout.words.among(["or", "nor"])[self._starts - 1]
        governed: Bools = (cue >= 0) & ((gap == 0) | alternative) & (latest(self._walls)[self._starts] <= cue)
        return governed

    def _before_cue(self) -> Bools:
        layout, after = self._layout, self._after
        following = np.searchsorted(after.starts, self._stops)
        cue = np.append(after.starts, self._length - 1)[following]
        # The cue's own first word may be a colon or a question mark.
        walls = self._walls & ~(marks(after.starts, self._length) & ~layout.breaks)
        walls |= marks(self._before.starts, self._length) | marks(after.stops, self._length)
        unbroken = (following < len(after)) & (latest(walls)[cue] < self._stops)

        others = np.cumsum(~layout.in_mention & ~layout.list_marks, dtype=np.int32)
        near = others[cue - 1] - others[self._stops - 1] <= self._reach.backward
        joined = layout.list_marks & ~layout.words.among(["or", "nor"]) | layout.in_mention
        nearest = latest(joined)[cue - 1] < self._stops
        plural = latest(layout.words.among(PLURAL_VERBS))[cue] >= np.maximum(cue - 3, self._stops)
        no_comma = latest(layout.words.among([","]))[cue] < self._stops
        plural |= layout.words.among(PAST_VERBS)[cue] & no_comma & (others[cue - 1] == others[self._stops - 1])
        listed = (plural | self._reach.backward_lists) & ~layout.list_marks[cue - 1]

        conditional = latest(self._first_words(Role.CONDITION))[self._starts] > np.maximum(
            latest(layout.stops | layout.list_marks)[self._starts], self._starts - 6
        )
        governed: Bools = unbroken & near & (nearest | listed) & ~conditional
        return governed
