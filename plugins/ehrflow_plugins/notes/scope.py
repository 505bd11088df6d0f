"""Which mentions a cue governs: NegEx's rules, for every mention of a batch at once."""

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Ints
from ehrflow_plugins.notes.cues.finder import Cues, Role
from ehrflow_plugins.notes.cues.sections import INTRODUCES_LIST, PAST_VERBS, PLURAL_VERBS
from ehrflow_plugins.notes.layout import Layout, latest, marks, soonest
from ehrflow_plugins.notes.phrases import Matches

_ALTERNATIVES = ("or", "nor")
_ENDS_PHRASE = (")", "and", "include", "includes", "his", "her", "are")
_LONGEST_PHRASE = 5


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
    last_mention = np.r_[mentions.starts, 0][np.searchsorted(mentions.stops, found.stops)]
    runs_into = layout.in_mention[found.stops - 1] & (last_mention > found.starts)
    denies = cues.are(Role.FALSE) & layout.words.among(["no", "not", "without"])[found.starts]
    denies &= runs_into & layout.inside_mention[found.stops]
    shortened = denies | runs_into & cues.are(Role.BEFORE, Role.PHRASE, Role.JUST_BEFORE)

    settled = Matches(found.phrases, found.starts, np.where(shortened, last_mention, found.stops))
    # "Lives with his wife, who has dementia" is about her after all.
    comma = layout.words.among([","])[found.stops]
    described = cues.are(Role.FALSE) & layout.words.among(["who"])[found.stops + comma]
    return Cues(settled, np.where(denies | described, Role.BEFORE.value, cues.roles)).where(~within | opens_list)


class Scopes:
    """The cues of one kind in a batch. Each question is answered for all of the layout's mentions."""

    def __init__(self, layout: Layout, cues: Cues, reach: Reach, answered: Bools) -> None:
        """`answered` marks the words that follow an answer on a form, which no scope reaches."""
        self._cues = cues = _beside_mentions(cues, layout)
        self._layout, self._reach, self._length = layout, reach, len(layout.words)
        self._starts, self._stops = layout.mentions.starts, layout.mentions.stops

        found = cues.matches
        closes = layout.closes[found.stops]
        leads = cues.are(Role.EITHER_SIDE) & layout.in_mention[found.stops] & ~closes
        self._before = found.where(cues.are(Role.BEFORE, Role.HEADING) | cues.are(Role.CLOSING) & ~closes)
        self._phrases = found.where(cues.are(Role.PHRASE, Role.BOTH_SIDES) | cues.are(Role.VERDICT) & ~closes)
        self._just_before = found.where(cues.are(Role.JUST_BEFORE) | leads)
        trails = cues.are(Role.EITHER_SIDE) & ~leads | cues.are(Role.CLOSING, Role.VERDICT) & closes
        self._after = found.where(cues.are(Role.AFTER) | trails)

        # A wall stands just before its word. A line or cell that ends in a cue goes on.
        opened = marks(self._before.stops, self._length)
        self._cells = layout.fields & ~opened
        colons = layout.colons & ~np.roll(layout.words.among(INTRODUCES_LIST), 1)
        self._walls = layout.stops | colons | layout.breaks & ~opened | answered
        self._walls |= self._first_words(Role.END, Role.PATIENT)

    def governed(self) -> Bools:
        return self._in_list() | self._in_phrase() | self._touching() | self._before_cue()

    def introduced(self) -> Bools:
        """Whether the mention is on one of the lines below a cue and its colon."""
        colons = self._layout.lead_ins
        cue = self._last_word(self._before, colons + 1)
        sentence = latest(self._layout.stops | self._layout.breaks | self._first_words(Role.END), colons - 1)
        introduced: Bools = (colons >= 0) & (cue >= np.maximum(sentence, 0))
        return introduced

    def follows(self, role: Role) -> Bools:
        """Whether such a cue, and no later BEFORE cue, comes before the mention in its sentence."""
        sentence = latest(self._layout.stops | self._layout.breaks, self._starts)
        ended = latest(self._first_words(role), self._starts)
        return (ended >= np.maximum(sentence, 0)) & (ended > self._last_word(self._before, self._starts))

    def _first_words(self, *roles: Role) -> Bools:
        return marks(self._cues.of(*roles).starts, self._length)

    def _last_word(self, cues: Matches, at: Ints) -> Ints:
        """The last word of the nearest of these cues before each of these words, or -1."""
        ends: Ints = np.r_[-1, cues.stops - 1][np.searchsorted(cues.stops, at, "right")]
        return ends

    def _new_clauses(self) -> Bools:
        """The commas and conjunctions that begin a statement, not the next item of a list."""
        layout, words = self._layout, self._layout.words
        commas = words.among([","])
        signs = self._first_words(Role.NEW_CLAUSE) | commas & marks(self._cues.of(Role.COMPLETE).stops, self._length)

        # "No fever, dry cough for two days": the concept has a predicate of its own.
        joint = latest(commas | words.among(["and"]), self._starts)
        cue = self._last_word(self._before, self._starts)
        near = (joint > cue) & (joint >= self._starts - 3)
        lasts = self._first_words(Role.LASTS)[self._stops] & commas[joint] & (latest(commas, joint - 1) < cue)
        signs[joint[near & (self._first_words(Role.AFFIRMS)[self._stops] | lasts)]] = True

        # "Asthma without wheezing, diabetes": the cue only qualifies one item of a list of problems.
        qualifies = np.roll(layout.in_mention, 1) & words.among(["without", "w"])
        signs[soonest(commas | self._walls, self._before.starts[qualifies[self._before.starts]])] = True

        places = np.flatnonzero(signs)
        end = soonest(self._walls | marks(self._before.starts, self._length), places + 1)
        return marks(places[latest(words.among(_ALTERNATIVES), end - 1) < places], self._length)

    def _in_list(self) -> Bools:
        layout, starts = self._layout, self._starts
        cue = self._last_word(self._before, starts)
        anchors = np.concatenate([self._before.stops, self._cues.of(Role.LINK).stops]) - 1
        items = layout.list_marks | marks(anchors, self._length)
        # The first word that is too far from the start of its item.
        firsts = np.flatnonzero(items)
        limits = np.searchsorted(layout.counted, layout.counted[firsts] + self._reach.forward + 2)
        too_far = marks(limits[limits < np.r_[firsts[1:], self._length]], self._length)
        unbroken = latest(self._walls | too_far | self._new_clauses(), starts) <= cue
        # After "Denies:", bars and tabs part the items of one list.
        unbroken &= (latest(self._cells, starts) <= cue) | layout.colons[cue]

        # A cue in brackets ends with them, while a list goes on past them.
        bracket = soonest(layout.words.among("()") & ~layout.in_mention, cue)
        unbroken &= (bracket > starts) | ~layout.words.among(")")[bracket]

        aside = latest(self._first_words(Role.ASIDE, Role.LASTS, Role.FALSE), starts - 1) > latest(items, starts)
        governed: Bools = (cue >= 0) & unbroken & ~aside
        return governed

    def _in_phrase(self) -> Bools:
        layout, starts = self._layout, self._starts
        cue = self._last_word(self._phrases, starts)
        ends = self._walls | self._cells | self._first_words(Role.ASIDE, Role.FALSE) | layout.words.among(_ENDS_PHRASE)
        # Commas may only part alternatives: "possible angina, reflux or anxiety".
        alternative = latest(layout.words.among(_ALTERNATIVES), soonest(ends, starts + 1) - 1)
        comma = latest(layout.words.among([","]), starts)
        near = layout.fillers[starts] - layout.fillers[cue] <= _LONGEST_PHRASE
        governed: Bools = (cue >= 0) & near & (latest(ends, starts) <= cue) & ((comma <= cue) | (alternative >= comma))
        return governed

    def _touching(self) -> Bools:
        layout = self._layout
        cue = self._last_word(self._just_before, self._starts)
        gap = self._starts - cue - 1
        alternative = (gap <= 3) & layout.words.among(_ALTERNATIVES)[self._starts - 1]
        unbroken = latest(self._walls | self._cells, self._starts) <= cue
        # In "DVT/PE prophylaxis" and "fall and seizure precautions", the cue touches a run of mentions.
        after = soonest(~layout.in_mention & ~layout.words.among(["and", "pe", "gi"]) | layout.breaks, self._stops)
        adjoins = (after - self._stops <= 1 + layout.words.among(["and"])[self._stops]) & ~layout.closes[after]
        followed = self._first_words(Role.JUST_AFTER, Role.HEADING, Role.BOTH_SIDES)[after] & adjoins
        governed: Bools = (cue >= 0) & ((gap == 0) | alternative) & unbroken | followed
        return governed

    def _before_cue(self) -> Bools:
        layout, after, stops = self._layout, self._after, self._stops
        words, fillers = layout.words, layout.fillers
        following = np.searchsorted(after.starts, stops)
        cue = np.r_[after.starts, self._length - 1][following]
        # The cue's own first word may be a colon or a question mark.
        walls = (self._walls | self._cells) & ~(marks(after.starts, self._length) & ~layout.breaks)
        walls |= marks(self._before.starts, self._length) | marks(after.stops, self._length)
        unbroken = (following < len(after)) & (latest(walls, cue) < stops)

        between = fillers[cue - 1] - fillers[stops - 1]
        nearest = latest(layout.list_marks & ~words.among(_ALTERNATIVES) | layout.in_mention, cue - 1) < stops
        plural = latest(words.among(PLURAL_VERBS), cue) >= np.maximum(cue - 3, stops)
        plural |= words.among(PAST_VERBS)[cue] & (latest(words.among([","]), cue) < stops) & (between == 0)
        listed = (plural | self._reach.backward_lists) & ~layout.list_marks[cue - 1]

        conditional = latest(self._first_words(Role.CONDITION), self._starts) > np.maximum(
            latest(layout.stops | layout.list_marks, self._starts), self._starts - 6
        )
        governed: Bools = unbroken & (between <= self._reach.backward) & (nearest | listed) & ~conditional
        return governed
