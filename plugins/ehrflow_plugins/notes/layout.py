"""Where sentences, lines and sections begin."""

from functools import cached_property
from string import ascii_lowercase

import numpy as np
from attrs import frozen

from ehrflow_core import Bools, Ints
from ehrflow_plugins.notes.cues import sections as cues
from ehrflow_plugins.notes.cues.finder import Cues, Role
from ehrflow_plugins.notes.cues.people import OTHERS, RELATIVES
from ehrflow_plugins.notes.phrases import Matches
from ehrflow_plugins.notes.words import BULLET, PARAGRAPH, Words

# A line of about this many characters was wrapped by a machine; any other was ended by its writer.
_WRAPPED = (55, 135)
_LONGEST_HEADER = 4


def latest(marked: Bools, at: Ints) -> Ints:
    """For each of these words, the last marked word up to and including it, or -1."""
    places = np.flatnonzero(marked)
    found: Ints = np.r_[-1, places][np.searchsorted(places, at, "right")]
    return found


def soonest(marked: Bools, at: Ints) -> Ints:
    """For each of these words, the first marked word from it on, or else the last word."""
    places = np.flatnonzero(marked)
    found: Ints = np.r_[places, len(marked) - 1][np.searchsorted(places, at)]
    return found


def marks(places: Ints, length: int) -> Bools:
    marked = np.zeros(length, dtype=bool)
    marked[places] = True
    return marked


@frozen(eq=False)
class Layout:
    """The punctuation of a batch. The last word of a batch is a `PARAGRAPH`, so looking one word on is safe."""

    words: Words
    mentions: Matches

    @cached_property
    def in_mention(self) -> Bools:
        return self.mentions.covers(len(self.words))

    @cached_property
    def inside_mention(self) -> Bools:
        """In a mention, and not its first word."""
        return self.in_mention & ~marks(self.mentions.starts, len(self.words))

    @cached_property
    def list_marks(self) -> Bools:
        return self.words.among(cues.LIST_MARKS) & ~self.in_mention

    @cached_property
    def colons(self) -> Bools:
        return self.words.among([":"]) & ~self.in_mention

    @cached_property
    def stops(self) -> Bools:
        """The marks that close a sentence."""
        words = self.words
        letter = words.among(ascii_lowercase)
        dot = words.among(["."])
        # In "e.g." and "b.i.d.", a dot follows a lone letter and is two words from another such dot.
        dotted = dot & np.roll(letter, 1)
        abbreviation = dotted & (np.roll(dotted, 2) | np.roll(dotted, -2))
        abbreviation |= np.roll(words.among(cues.ABBREVIATIONS), 1)
        return (dot & ~abbreviation | words.among([";", "!", "?", PARAGRAPH, BULLET])) & ~self.in_mention

    @cached_property
    def breaks(self) -> Bools:
        """The first words of the lines that do not continue the one before."""
        words = self.words
        firsts = np.flatnonzero(words.opens_line)
        widths = np.add.reduceat(words.text.str.len_bytes().to_numpy() + 1, firsts)
        full = (widths >= _WRAPPED[0]) & (widths <= _WRAPPED[1])
        # What a wrap pushes to the next line has no capital, and goes on to a list or to the end of a sentence.
        prose = full | np.logical_or.reduceat(self.list_marks | words.among([".", ";"]), firsts)
        wrapped = np.roll(full, 1) & prose & ~words.capitalised[firsts]
        # Nor does a list go on once its "or" and a whole last item have been written.
        joint = latest(self.list_marks, firsts - 1)
        wrapped &= ~(words.among(["or"])[joint] & (firsts - joint > 3))
        # A line that begins with a label, such as "Lungs:", is new however long the last one was.
        labelled = marks(latest(words.opens_line, self._label_ends), len(words))[firsts]
        return marks(firsts[~(wrapped | self._runs_on[firsts]) | labelled], len(words)) & ~self.inside_mention

    @cached_property
    def fields(self) -> Bools:
        """The first words of the cells of a table or form."""
        return self.words.opens_cell & ~self._runs_on & ~self.inside_mention

    @cached_property
    def closes(self) -> Bools:
        """The words before which a clause is over."""
        return self.stops | self.breaks | self.fields | self.words.among([",", ")", "and"])

    @cached_property
    def counted(self) -> Ints:
        """Each word's place when a mention counts as one word, however long its term."""
        return np.cumsum(~self.inside_mention, dtype=np.int32)

    @cached_property
    def fillers(self) -> Ints:
        """How many words up to each are neither in a mention nor between the items of a list."""
        return np.cumsum(~self.in_mention & ~self.list_marks, dtype=np.int32)

    @cached_property
    def lead_ins(self) -> Ints:
        """For each mention, the colon that introduces the lines of which its own is one, or -1."""
        words, starts = self.words, self.mentions.starts
        blank = words.among([PARAGRAPH])
        bullets = words.among([BULLET])
        same_note = np.diff(words.notes, append=-1) == 0
        # A blank line may stand between the colon and a first bullet.
        spacer = blank & same_note & np.roll(self.colons, 1) & np.roll(bullets, -1)
        colon = latest(self.colons & np.roll(words.opens_line | spacer, -1), starts)
        labels = marks(latest(words.opens_line, self._label_ends), len(words))
        first = soonest(words.opens_line, colon + 1)
        ends = latest(blank & ~spacer | labels & ~bullets, starts) > colon
        ends |= np.where(bullets[first], latest(self.breaks & ~bullets, starts), latest(self.stops, starts)) > colon
        return np.where(ends, -1, colon)

    @cached_property
    def _runs_on(self) -> Bools:
        return np.roll(self.words.among(cues.LEAVES_LINE_OPEN), 1) | self.words.among(cues.RESUMES_LINE)

    @cached_property
    def _label_ends(self) -> Ints:
        """The colons that close a few words at the start of a line."""
        colons = np.flatnonzero(self.colons)
        firsts = latest(self.words.opens_line, colons)
        uninterrupted = latest(self.stops | self.colons | self.words.among([","]), colons - 1) < firsts
        ends: Ints = colons[(colons - firsts <= _LONGEST_HEADER) & uninterrupted]
        return ends

    def sections(self, headers: Cues) -> Ints:
        """For each mention, the `Role` value of the section that it is in.

        A section runs to the next header or blank line; a negated one only through its bullets or first sentence.
        """
        words, found = self.words, headers.matches
        paragraphs = words.among([PARAGRAPH])
        starts_clause = words.opens_line | np.roll(self.stops, 1)
        alone = starts_clause[found.starts] & (words.opens_line | paragraphs)[found.stops]
        alone &= words.opens_line[found.starts]
        real = (self.colons[found.stops] | alone) & ~self.inside_mention[found.starts]
        real &= starts_clause[found.starts] | headers.are(Role.OTHER_SECTION) | ~self._is_qualified(found)
        found = found.where(real)

        roles = np.zeros(len(words), dtype=np.int8)
        closes_note = np.diff(words.notes, append=-1) != 0
        after_header = marks(found.stops + self.colons[found.stops], len(words))
        roles[paragraphs & (closes_note | ~after_header)] = Role.OTHER_SECTION.value
        roles[self._unknown_headers()] = Role.OTHER_SECTION.value
        roles[found.stops - 1] = headers.roles[real]
        opened = latest(roles > 0, self.mentions.starts)
        sections: Ints = np.where(opened >= 0, roles[opened], Role.OTHER_SECTION.value)

        bulleted = words.among([BULLET])[latest(words.opens_line, self.mentions.starts)]
        sentence_over = latest(self.stops & ~after_header, self.mentions.starts) > opened
        same_line = latest(words.opens_line, self.mentions.starts) <= opened
        lapsed = (sections == Role.NEGATED_SECTION.value) & (same_line | sentence_over & ~bulleted)
        return np.where(lapsed, Role.OTHER_SECTION.value, sections)

    def _is_qualified(self, headers: Matches) -> Bools:
        """Whether a header in mid-sentence is the end of a longer phrase, such as "discussed with family:"."""
        qualified: Bools = self.words.among(["with", "the", "his", "her", "to", "per", "by"])[headers.starts - 1]
        return qualified

    def _unknown_headers(self) -> Ints:
        """Where labels begin, other than those of a family tree: "Mother: asthma", "Asthma: mother"."""
        ends = self._label_ends
        firsts = latest(self.words.opens_line, ends)
        kin = self.words.among([*f"{RELATIVES}|{OTHERS}".split("|"), *cues.KIN_LABELS])
        headers: Ints = firsts[latest(kin | self.in_mention, ends) < firsts]
        return headers
