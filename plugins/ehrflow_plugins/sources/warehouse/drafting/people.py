"""Finding the patients, their encounters and their periods of observation, and what links other tables to them."""

from collections import Counter
from collections.abc import Iterator

from attrs import frozen

from ehrflow_core.tables import Tallies, column_name
from ehrflow_plugins.sources.warehouse import vocabulary as words
from ehrflow_plugins.sources.warehouse.drafting.draft import Draft
from ehrflow_plugins.sources.warehouse.drafting.samples import Sample
from ehrflow_plugins.sources.warehouse.vocabulary import first_said, says
from ehrflow_plugins.sources.warehouse.words import inpatient

_NEARLY_ALL = 0.9
_ALL_TABLES = {**words.EVENT_TABLES, **words.OTHER_TABLES}


def subject_of(sample: Sample) -> str | None:
    """What a table's name says that it holds. PATIENT_VISITS holds visits, and VISIT_DX diagnoses."""
    return "periods" if says(sample.name, "observation period") else first_said(sample.name, _ALL_TABLES)


@frozen
class Key:
    """The identifiers of patients or encounters, to be found again in other tables."""

    name: str
    pattern: str
    values: frozenset[str]

    def link(self, draft: Draft, key: str) -> bool:
        sample = draft.sample
        named = [name for name in sample.rows.columns if column_name(name) == column_name(self.name) != "id"]
        named = draft.free(named + sample.saying(self.pattern, sample.undated))
        found = [name for name in draft.free(named + sample.undated) if self._holds(sample, name, named)]
        if found:
            draft.give(key, found[0], "" if found[0] in named else f"only its values say that it is {self.name}")
        elif named:
            draft.give(
                key, named[0], f"many of its values are not among those of {self.name}" * (named[0] in sample.filled)
            )
        return key in draft.entries

    def _holds(self, sample: Sample, name: str, named: list[str]) -> bool:
        distinct = set(sample.cells(name))
        # Counts, scores and row numbers are also among identifiers that run from 1.
        telling = name in named or (
            not sample.mostly(name, r"^\d{1,4}$") or (says(name, words.ANY_ID) and not sample.is_unique(name))
        )
        return (
            telling
            and len(distinct) > (name not in named)
            and len(distinct & self.values) >= _NEARLY_ALL * len(distinct)
        )


def find_patients(samples: list[Sample]) -> tuple[Draft, Key] | None:
    def merit(sample: Sample) -> tuple[bool, ...]:
        described = bool(sample.saying(words.BIRTH) or sample.saying(words.SEX) or sample.sexes)
        named = subject_of(sample) == "patients"
        return described and named, described and subject_of(sample) is None, named, described

    elsewhere = Counter(column_name(name) for sample in samples for name in sample.rows.columns)
    for sample in sorted(samples, key=merit, reverse=True):
        keys = sample.saying(words.PATIENT_ID, sample.undated)
        if not keys and any(merit(sample)):
            unique = [
                name for name in sample.saying("", sample.undated, but=words.ROW_NUMBER) if sample.is_unique(name)
            ]
            keys = sample.saying(words.ANY_ID, unique) or unique
        if keys:
            draft, key = Draft("patients", sample), max(keys, key=lambda name: elsewhere[column_name(name)])
            draft.give("patient_id", key, "" if says(key, words.PATIENT_ID) else "is this what other tables refer to?")
            if not any(merit(sample)):
                draft.doubts["table"] = "no table seems to list the patients, so they are taken from this one"
            _describe(draft)
            return draft, Key(key, words.PATIENT_ID, frozenset(sample.distinct(key)))
    return None


def _describe(draft: Draft) -> None:
    sample = draft.sample
    years = [name for name in sample.saying(words.BIRTH, sample.undated) if sample.mostly(name, r"^(1[89]|2[01])\d\d$")]
    if not draft.pick("birth_date", sample.saying(words.BIRTH, sample.dates)) and not draft.pick("birth_year", years):
        draft.doubts["birth_date"] = "no date of birth was found, so models get no ages"
        if subject_of(sample) in ("patients", None):
            full = [name for name in sample.dates if sample.share(name) > _NEARLY_ALL and not says(name, words.DATE)]
            draft.pick("birth_date", full, "only a guess: it is a date that every patient has")
    draft.pick("death_date", sample.saying(words.DEATH, sample.dates))
    draft.pick("race", sample.saying(words.RACE, sample.undated) or sample.saying(words.ETHNICITY, sample.undated))
    covered = sample.saying(words.COVER, sample.dates)
    draft.pick("observed_until", sample.saying(words.END, covered))
    draft.pick("observed_from", sample.saying(words.START, covered))
    named = sample.saying(words.SEX, sample.undated)
    if draft.pick("sex", [name for name in named if name in sample.sexes] or sample.sexes) or not named:
        return
    if sample.mostly(named[0], "^[12]$"):
        draft.give(
            "sex", {"column": named[0], "values": {"1": "male", "2": "female"}}, "the usual coding; is it yours?"
        )
    else:
        draft.give(
            "sex", named[0], 'it is coded: write { column = "...", values = { CODE = "male", CODE = "female" } }'
        )


def find_encounters(drafts: list[Draft]) -> list[Draft]:
    """Among drafts that have a patient, those of tables that list encounters; of rivals for one list, the best."""
    found: list[Draft] = []
    candidates = [draft for draft in drafts if _as_encounters(draft)]
    candidates = candidates or [draft for draft in drafts if _as_unnamed_encounters(draft, drafts)]
    named = [draft for draft in candidates if subject_of(draft.sample) == "encounters"]
    for draft in sorted(
        named or candidates, key=lambda draft: (not draft.sample.is_unique(_key(draft)), len(draft.doubts))
    ):
        if found and not says(_key(draft), words.ENCOUNTER_ID):
            continue
        own = set(draft.sample.cells(_key(draft)))
        # Transfers and stays in a unit lie inside the encounters, and carry their identifier.
        if all(own.isdisjoint(earlier.sample.cells(_key(earlier))) for earlier in found):
            found.append(draft)
    return found


def _key(draft: Draft) -> str:
    return str(draft.entries["encounter_id"])


def encounter_key(found: list[Draft]) -> Key | None:
    values = frozenset(value for draft in found for value in draft.sample.distinct(_key(draft)))
    return Key(_key(found[0]), words.ENCOUNTER_ID, values) if found else None


def _as_encounters(draft: Draft) -> bool:
    sample, named = draft.sample, subject_of(draft.sample) == "encounters"
    dates = [name for name in sample.dates if name in sample.filled and not says(name, f"{words.BIRTH}|{words.DEATH}")]
    if not named and not (sample.saying(words.ADMISSION, dates) and sample.saying(words.DISCHARGE, dates)):
        return False
    keys = sample.saying(words.ENCOUNTER_ID, sample.undated)
    unnamed = [name for name in sample.saying(words.ANY_ID, sample.undated) if named and sample.is_unique(name)]
    unnamed.sort(key=lambda name: says(name, words.ROW_NUMBER))
    if not draft.pick("encounter_id", keys or unnamed, "" if keys else "is this what the events refer to?"):
        return False
    if not draft.pick("end", sample.saying(words.END, dates)):
        draft.doubts["end"] = "no end was found, so each encounter lasts until its last record"
    if not draft.pick("start", sample.saying(words.START, dates) or dates):
        return False
    types = draft.free(sample.saying(words.TYPE, sample.undated))
    known = [name for name in types if inpatient(sample.cells(name), Tallies()).any()]
    if not draft.pick("type", known) and says(sample.name, r"\b(inpatient|ip|admission|outpatient|op)s?\b"):
        draft.give("type", {"always": "outpatient" if says(sample.name, r"\b(outpatients?|op)\b") else "inpatient"})
    elif types and not known:
        draft.doubts["type"] = (
            f'to tell inpatients apart: type = {{ column = "{types[0]}", values = {{ CODE = "inpatient" }} }}'
        )
        draft.give("type", False)
    return True


def _as_unnamed_encounters(draft: Draft, drafts: list[Draft]) -> bool:
    """Two dates in every row, and an identifier that another table repeats."""
    sample = draft.sample
    dates = [name for name in sample.dates if sample.share(name) > _NEARLY_ALL]
    elsewhere = {name for other in drafts if other is not draft for name in other.sample.undated}
    keys = [name for name in sample.saying("", sample.undated, but=words.ROW_NUMBER) if name in elsewhere]
    if len(dates) != 2 or subject_of(sample) or not draft.pick("encounter_id", list(filter(sample.is_unique, keys))):
        return False
    draft.doubts["table"] = "only its contents suggest that it lists encounters"
    draft.give("start", dates[0], "only a guess: the first of its two dates")
    draft.give("end", dates[1])
    return True


def find_spans(sample: Sample, patient: Key) -> Iterator[Draft]:
    """A table of deaths, or of periods of enrolment."""
    subject = subject_of(sample)
    draft = Draft("periods" if subject == "periods" else "patients", sample)
    if subject not in ("periods", "deaths") or not patient.link(draft, "patient_id"):
        return
    if subject == "periods":
        draft.pick("end", sample.saying(words.END, sample.dates))
    key, pattern = ("start", words.START) if subject == "periods" else ("death_date", words.DEATH)
    if draft.pick(key, sample.saying(pattern, sample.dates) or sample.dates):
        yield draft
