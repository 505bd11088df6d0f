"""Forms and templates: a label with its answer, a box that is ticked or not, a plus or minus."""

import numpy as np

from ehrflow_core import Bools, Ints
from ehrflow_plugins.notes.cues.finder import Cues, Role
from ehrflow_plugins.notes.layout import Layout, latest, marks, soonest
from ehrflow_plugins.notes.words import PARAGRAPH, QUERY, TICKED, UNTICKED

ANSWERS = {
    Role.YES: f"{{yes|y|true|present|positive|pos|+|reports|endorses|admits|{TICKED}}}",
    Role.NO: f"""
        {{no|n|false|none|never|nil|nope|negative|neg|absent|not present|not seen|not detected|{UNTICKED}}}
        [patient|pt|he|she] {{denies|denied}} [any]
        {{none|not}} {{reported|known|noted|identified}}
        {{no history|no hx|not at all|not really|never used|never smoked}}
    """,
    Role.UNANSWERED: """
        {unanswered|unknown|unsure|uncertain|unclear|maybe|not sure|n a|na|tbd|pending|declined|deferred}
        {not|unable to} {assessed|assess|asked|answered|recorded|documented|applicable|on file}
        {yes no|y n|yes or no}
    """,
}
_SEPARATORS = (":", "?", "(", QUERY)
# What may follow a concept in a label that still asks whether the patient has it. "Pain relieved: no" does not.
_STILL_ASKS = """
    , or and in at on with during within since over when while for before ever now today recently currently lately
    history hx status present symptoms use diagnosis diagnosed dx y yes
""".split()  # noqa: SIM905
_TASKS = ("treat", "monitor", "follow", "check", "recheck", "trend", "discuss", "address", "reassess", "continue")
_LONGEST_LABEL = 6


class Form:
    """What the fields of a batch say about each of its mentions."""

    def __init__(self, layout: Layout, replies: Cues) -> None:
        self._layout = layout
        replies = replies.where(~layout.in_mention[replies.matches.starts])
        answers = replies.where(self._are_answers(replies))
        self.after_answers = marks(answers.matches.stops, len(layout.words))
        readings = [self._answers_below(replies), self._answers_to_labels(answers), self._signs_in_front(answers)]
        self._said = np.select([reading > 0 for reading in readings], readings, 0)

    def says(self, role: Role) -> Bools:
        said: Bools = self._said == role.value
        return said

    def _are_answers(self, replies: Cues) -> Bools:
        """Which of these words answer what comes before them, as the "no" of "cough: no fever" does not."""
        layout, words, found = self._layout, self._layout.words, replies.matches
        separators = words.among(_SEPARATORS)
        separated = separators[found.starts - 1]
        touches = layout.in_mention[found.starts - 1] & ~words.opens_line[found.starts]
        closed = (layout.closes | words.opens_line | words.after_gap | words.among(["(", "but"]))[found.stops]

        # "Cough: no sputum: yes" has another label and its answer next.
        colon = soonest(layout.colons | layout.stops, found.stops)
        asks = layout.colons | words.among(["?"])
        replied = marks(found.starts, len(words))
        next_label = asks[colon] & (colon > found.stops) & (colon - found.stops <= _LONGEST_LABEL)
        next_label &= latest(words.among([","]) | words.opens_line, colon) < found.stops
        one_term = layout.in_mention[found.stops] & (layout.counted[colon - 1] == layout.counted[found.stops])
        next_label &= np.roll(replied, -1)[colon] | one_term
        # "Cough no rash yes" has nothing but labels and answers, from a label on and up to an answer.
        in_reply = found.covers(len(words))
        outside = ~(in_reply | layout.in_mention)
        end = soonest(outside | words.opens_line, found.stops)
        start = np.maximum(latest(outside, found.starts) + 1, latest(words.opens_line, found.starts))
        bare = words.among(["yes", "no", "y", "n", "neg", "negative", "pos", "positive", "+", TICKED, UNTICKED])
        alternates = layout.in_mention[start] & bare[end - 1] & layout.closes[end] & bare[found.starts]

        in_cell = words.after_gap[found.starts] & closed & ~words.among([TICKED, UNTICKED])[found.starts]
        plain_yes = words.among(["yes"])[found.starts]
        answers: Bools = separated & (closed | next_label | plain_yes) | touches & alternates | in_cell
        # Neither the "no" of "No: fever" nor the choices in "Fever (Y/N): N" answer anything.
        return answers & ~layout.colons[found.stops + words.among([")"])[found.stops]]

    def _answers_below(self, replies: Cues) -> Ints:
        """For each mention that heads a column, the role of the answer in the row below; 0 if there is none."""
        words, starts, found = self._layout.words, self._layout.mentions.starts, replies.matches
        cells = np.flatnonzero(words.opens_line | words.after_gap)
        line, below = latest(words.opens_line, starts), soonest(words.opens_line, starts + 1)
        end = soonest(words.opens_line | words.among([PARAGRAPH]), np.minimum(below + 1, len(words) - 1))
        first, own, first_below, last = (np.searchsorted(cells, at, "right") for at in (line, starts, below, end - 1))
        width = first_below - first
        aligned = (width > 1) & (last - first_below + 1 == width) & ~words.among([PARAGRAPH])[below - 1]
        only_answers = latest(~found.covers(len(words)), end - 1) < below
        roles = np.zeros(len(words), dtype=np.int8)
        roles[found.starts] = replies.roles
        return np.where(aligned & only_answers, roles[cells[np.minimum(own + width, len(cells)) - 1]], 0)

    def _answers_to_labels(self, answers: Cues) -> Ints:
        """For each mention, the role of the answer to the label or question that it is in; 0 if there is none."""
        layout, words, found = self._layout, self._layout.words, answers.matches
        starts, stops = layout.mentions.starts, layout.mentions.stops
        following = np.searchsorted(found.starts, stops)
        answer = np.r_[found.starts, len(words) - 1][following]
        separators = words.among(_SEPARATORS)
        # "Fever (Y/N): N" lists the choices before it answers.
        label_end = latest(~separators & ~words.among(["y", "n", "yes", "no", ")"]), answer - 1) + 1
        walls = layout.stops | layout.breaks | layout.fields | layout.colons
        in_label = (following < len(found)) & (latest(walls, label_end - 1) < stops)

        asks = (stops == label_end) | (words.among(_STILL_ASKS) | separators | layout.in_mention)[stops]
        question = soonest(layout.stops | layout.breaks, stops)
        asked = words.among(["?"])[question] & ~layout.breaks[question]
        # A comma may part a statement from the label, as in "Has asthma, fever: no".
        comma = latest(words.among([","]), label_end - 1)
        opening = latest(walls, starts)
        only_terms = (layout.fillers[label_end - 1] == layout.fillers[opening]) & layout.in_mention[opening]
        listed = (comma < stops) | asked | only_terms | (latest(words.among(["or"]), label_end - 1) > comma)
        roles = np.r_[answers.roles, 0][following]

        queried = asked | words.among([QUERY])[stops] & layout.closes[np.minimum(stops + 1, len(words) - 1)]
        # "Since when has she had asthma?" and "How bad is the pain?" take it for granted.
        granted = latest(words.among(["how", "when", "what", "where", "your"]), starts) >= np.maximum(opening, 0)
        # "Fever:   Cough: yes" was left blank.
        blank = layout.colons[stops] & (np.r_[starts[1:], 0] == stops + 1) & np.r_[in_label[1:], False]
        blank &= layout.fields[np.minimum(stops + 1, len(words) - 1)]
        unanswered = queried & asks & ~granted | blank
        return np.select([in_label & asks & listed, unanswered], [roles, Role.UNANSWERED.value], 0)

    def _signs_in_front(self, answers: Cues) -> Ints:
        """For each mention, the role of a box or a minus sign before it; 0 if there is none."""
        layout, words, starts = self._layout, self._layout.words, self._layout.mentions.starts
        column = words.opens_line & words.among(["y", "n"]) & np.roll(words.after_gap, -1)
        boxes = (words.among([TICKED, UNTICKED]) | column) & ~answers.matches.covers(len(words))
        box = latest(boxes, starts)
        lead = latest(~layout.in_mention & ~words.among(["history", "hx", "h", "o", "of", "or"]), starts - 1)
        # One word may describe the concept, but an empty box before a task, "[ ] CT for stroke", denies nothing.
        near = (box == lead) | (box == lead - 1) & ~words.among(_TASKS)[lead]
        boxed = (box >= 0) & near & (latest(layout.breaks | layout.fields, starts) <= box + 1)

        # A dash is a bullet, unless a comma comes before it or its line also has a plus.
        plus = words.among(["+"]) & np.roll(layout.in_mention, -1)
        line = latest(words.opens_line, starts)
        signed = latest(plus, soonest(words.opens_line, starts + 1) - 1) >= line
        minus = words.dashed[starts] & (signed | words.among([","])[starts - 1])
        ticked = words.among([TICKED, "y"])[box]
        return np.select([boxed & ticked & (box == lead), boxed & ~ticked | minus], [Role.YES.value, Role.NO.value], 0)
