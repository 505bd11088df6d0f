"""Words with a second meaning, told apart by their neighbours: "2 mi" is no infarction."""

import re

import numpy as np

from ehrflow_core import Bools
from ehrflow_plugins.notes.phrases import Matches
from ehrflow_plugins.notes.words import BULLET, PARAGRAPH, QUERY, TICKED, UNTICKED, Words

# A word, the words before it and the words after it that show another meaning. # is a number and #.# a decimal.
_OTHER_MEANINGS = """
    aaa     | apply x | x x# bid tid qid daily battery batteries meeting
    acs     | per | guidelines guideline recommendations nsqip
    af      | | vss soft flat open index volume
    als     | via by | crew called arrived unit ambulance transport team provider providers medic medics protocol
    ca      | | # #.# level levels
    cad     | # using | software system analysis cam
    cva     | | tenderness tender angle pain ttp
    dm      | | syrup cough liquid elixir
    hcc     | | coding code codes score
    mdd     | | # #.#
    mi      | # #.# one two half per | away walk run per hike
    ms      | # #.# | contin
    mvp     | | #.#
    pe      | | class tubes teacher
    pnd     | | #
    ra      | on | sat sats
    sle     | | lids cornea ou od os
    sob     | to | story
    sobs    | she he and |
    std     | | # #.# of dev deviation error dose dosing protocol precautions range drinks drink
    tb      | | #.# syringe
    tia     | thanks aunt |
    v       | | intact status
    cancer  | american national | center centre institute society
    confused | be |
    consolidation | | therapy chemotherapy
    depression | respiratory segment marrow |
    falls   | niagara sioux idaho cedar great | asleep within under into below outside between church
    shock   | culture | wave waves absorber advised delivered
    stroke  | heat swimming | volume
    tamponade | balloon |
"""
# These mean something else so often that they count only after a word that may come before a disease.
_AMBIGUOUS = ("af", "als", "ca", "dm", "mi", "mr", "ms", "pe", "ra", "std", "tb")
# These also describe other things, as in "std form", so the word after them must fit too.
_ATTRIBUTES = ("als", "ca", "mr", "ms", "std")
_STATES = ("ca", "mi", "ms")
_MARKS = f". , ; : ! ? ( ) + {PARAGRAPH} {BULLET} {QUERY} {TICKED} {UNTICKED}"
_INTRODUCE = """
    has had have of no denies known prior previous old recent new o p hx pmh pmhx fh fhx dx diagnosed out possible
    probable likely suspected acute chronic active latent pulmonary paroxysmal persistent permanent rapid inferior
    anterior lateral posterior septal anteroseptal inferolateral anterolateral inferoposterior wall wave elevation
    silent massive remote fatal controlled uncontrolled dependent onset longstanding brittle bulbar familial severe
    advanced progressive resistant miliary disseminated untreated recurrent perioperative
"""
_PRECEDE = """
    a an the his her their my any and or nor with w without for from to in vs versus by include includes including is
    was not also but about regarding treat treating treated manage managing developed suffered sustained shows showed
    confirmed first second last another early late mild moderate stable worsening lone induced related type i ii neg
    negative positive significant history mother father mom dad brother sister son daughter wife husband aunt uncle
    parents grandmother grandfather prevent
"""
_FOLLOW = """
    and or nor with w without in on at for from to of by as since after before during s c is was are were has had but
    that which who x x# # #.# age aged type last years vs versus diagnosed treated managed controlled well poorly
    uncontrolled stable ruled resolved suspected likely unlikely cannot not no yes y n neg negative positive denies
    history hx screening screen test testing risk exposure contact workup management care education medications meds
    clinic follow f diet complicated rvr ablation burden progression symptoms treatment prophylaxis check panel today
"""
_REACH = range(-4, 3)


def _neighbours(side: int) -> dict[str, set[str]]:
    rows = [line.split("|") for line in _OTHER_MEANINGS.strip().splitlines()]
    return {row[0].strip(): set(row[side].split()) for row in rows}


_NOT_AFTER, _NOT_BEFORE = _neighbours(1), _neighbours(2)
_OPENERS, _CLOSERS = {*_MARKS.split(), *_PRECEDE.split()}, {*_MARKS.split(), *_FOLLOW.split()}
_INTRODUCERS = set(_INTRODUCE.split())
_DESCRIBES = re.compile(r".+(ed|ing|al|ic|[ae]nt|ive|ous|ly)")
_YEAR = re.compile(r"(19|20)\d\d")


def meant(words: Words, mentions: Matches) -> Bools:
    """Whether each mention has its clinical meaning."""
    ends = mentions.stops - 1
    alone = (mentions.starts == ends) | words.among(["v"])[ends]  # the V of "N/V"
    doubtful = alone & words.among([*_NOT_AFTER, *_AMBIGUOUS])[ends]
    places = (ends[doubtful, None] + np.array(_REACH)).clip(-1, len(words) - 1)
    places[words.notes[places] != words.notes[ends[doubtful], None]] = -1  # Beyond its note, there is only a paragraph.
    flags = (mentions.covers(len(words))[places].tolist(), (words.opens_line | words.after_gap)[places].tolist())
    wanted: Bools = ~doubtful
    wanted[doubtful] = [
        _is_clinical(*(dict(zip(_REACH, values, strict=True)) for values in around))
        for around in zip(words.at(places).tolist(), *flags, strict=True)
    ]
    return wanted


def _is_clinical(word: dict[int, str], in_mention: dict[int, bool], apart: dict[int, bool]) -> bool:
    """Each argument is by offset from the word. `apart` is whether a line or a gap begins there."""
    own = word[0]
    # An age before it is no quantity: "age 50 MI".
    before = "." if apart[0] or (word[-2] in ("age", "at", "type", "x") and word[-1].isdigit()) else _shape(word[-1])
    after = _shape(word[1])
    # "TB: 0.8" and "AF, VSS" look past the mark.
    value = _shape(word[2]) if after in (":", ",", ".") and not word[2].isdigit() else after
    if before in _NOT_AFTER.get(own, ()) or (value in _NOT_BEFORE.get(own, ()) and not apart[1]):
        return False
    if own not in _AMBIGUOUS:
        return True
    town = before == "," and not in_mention[-2] and word[-2].isalpha() and {word[-3], word[-4]} & {"in", "from", "to"}
    if own in _STATES and (town or re.fullmatch(r"\d{5}", word[1])):
        return False
    opens = before in _OPENERS or bool(_DESCRIBES.fullmatch(before))
    closes = own not in _ATTRIBUTES or after in _CLOSERS or in_mention[1] or apart[1]
    return before in _INTRODUCERS or in_mention[-1] or (opens and closes)


def _shape(word: str) -> str:
    """A number as #, a decimal as #.#, and a year as a word of time."""
    return "in" if _YEAR.fullmatch(word) else re.sub(r"\d+", "#", word)
