"""Finding the events in a table: one kind, several side by side, or several told apart by a column."""

import re
from collections import defaultdict
from collections.abc import Iterator

import polars as pl
from attrs import evolve, frozen

from ehrflow_core import ICD9
from ehrflow_plugins.sources.warehouse import vocabulary as words
from ehrflow_plugins.sources.warehouse.drafting.draft import Draft, Value
from ehrflow_plugins.sources.warehouse.drafting.people import Key, subject_of
from ehrflow_plugins.sources.warehouse.drafting.samples import NUMBER, Sample
from ehrflow_plugins.sources.warehouse.vocabulary import first_said, says

_LEAST_PATIENTS, _MOST_TYPES = 5, 50
_WELL_FILLED = 0.9
_BILLED, _MEASURED = ("diagnoses", "procedures"), ("labs", "observations")
_ABOUT_A_CODE = f"{words.SYSTEM}|{words.TYPE}|{words.NOT_A_CODE}|{words.UNIT}|{words.FLAG}"


@frozen
class EventFinder:
    patient: Key
    encounter: Key | None

    def find(self, sample: Sample, stays: Draft | None) -> Iterator[Draft]:
        """`stays` is the table's section for encounters, if it has one."""
        subject = subject_of(sample)
        if stays is not None and subject not in words.EVENT_TABLES:
            yield from self._on_a_claim(sample, stays)
        elif types := self._types(sample):
            yield from types
        elif subject in words.EVENT_TABLES:
            yield from self._section(subject, sample)
        elif subject is None and (kind := _kind_by_columns(sample)):
            for draft in self._section(kind, sample):
                draft.doubts["table"] = f"only its columns suggest that it holds {kind}"
                yield draft

    def _linked(self, kind: str, sample: Sample) -> Draft:
        draft = Draft(kind, sample)
        self.patient.link(draft, "patient_id")
        if self.encounter is not None:
            self.encounter.link(draft, "encounter_id")
        else:
            doubt = "no table of encounters was found. Add one; or, if no visit lasts over a day, write false"
            draft.pick("encounter_id", sample.saying(words.ENCOUNTER_ID, sample.undated), doubt)
        return draft

    def _section(self, kind: str, sample: Sample, where: Value | None = None) -> Iterator[Draft]:
        draft = self._linked(kind, sample)
        draft.give("where", where)
        if not _date(draft):
            return
        if kind == "notes":
            texts = sorted(draft.free(sample.undated), key=lambda name: -int(sample.cells(name).str.len_chars().sum()))
            found = bool(
                draft.pick("text", [name for name in texts if sample.is_prose(name) or says(name, words.TEXT)][:1])
            )
        else:
            found = _code(draft) or (kind in _MEASURED and _measurements(draft))
        if found:
            yield draft

    def _on_a_claim(self, sample: Sample, stays: Draft) -> Iterator[Draft]:
        for kind in _BILLED:
            by_system = defaultdict[str | None, list[str]](list)
            named = sample.saying(
                words.EVENT_TABLES[kind], sample.rows.columns, but=f"{_ABOUT_A_CODE}|{words.NAME}|{words.ADMISSION}"
            )
            for pattern, columns in _families([name for name in named if name not in sample.dates]).items():
                filled, system = [name for name in columns if name in sample.filled], first_said(pattern, words.SYSTEMS)
                if kind == "diagnoses" and not sample.is_icd(columns):
                    continue
                if kind == "procedures" and system == ICD9:
                    fitting = [name for name in filled if sample.mostly(name, r"^\d\d\.?\d\d?$")]
                    by_system[system] += fitting if fitting != filled else [pattern] * bool(filled)
                elif filled:
                    by_system[system].append(pattern)
            for system, patterns in by_system.items():
                draft = Draft(kind, sample, {key: stays.entries[key] for key in ("patient_id", "encounter_id")})
                draft.give("date", stays.entries.get("end", stays.entries["start"]))
                draft.pick("known_at", sample.saying(words.KNOWN, sample.dates, but=words.BOOKKEEPING))
                draft.give("code", patterns)
                _system(draft, system)
                if patterns:
                    yield draft

    def _types(self, sample: Sample) -> list[Draft]:
        """The sections of a long table."""
        for name in sample.saying(words.TYPE, sample.undated, but=words.SYSTEM):
            seen = sample.cells(name).unique()
            if len(seen) > _MOST_TYPES or not any(first_said(value, words.EVENT_TABLES) for value in seen):
                continue
            whole, kinds = sample.by(name), defaultdict(list)
            patient = str(self._linked("notes", sample).entries["patient_id"])
            # Only a value that several patients share is a category, and safe to print.
            shared = whole.rows.drop_nulls(name).group_by(name).agg(patients=pl.col(patient).n_unique())
            for value in shared.filter(pl.col("patients") >= _LEAST_PATIENTS)[name].sort():
                kinds[first_said(value, words.EVENT_TABLES)].append(value)
            # In a table of notes, "lab report" and "procedure note" are kinds of note.
            if len(kinds.keys() - {None}) < 2 or subject_of(sample) == "notes":
                continue
            drafts = [
                draft
                for kind, values in kinds.items()
                if kind is not None
                for draft in self._section(
                    kind,
                    evolve(whole, rows=whole.rows.filter(pl.col(name).is_in(values))),
                    {name: values[0] if len(values) == 1 else values},
                )
            ]
            taken = {value for draft in drafts for value in kinds[draft.name]}
            if drafts and (left := [value for values in kinds.values() for value in values if value not in taken]):
                drafts[0].doubts["where"] = f"no section takes the rows whose {name} is {', '.join(left[:_MOST_TYPES])}"
            return drafts
        return []


def _kind_by_columns(sample: Sample) -> str | None:
    said = (first_said(name, words.EVENT_TABLES) for name in sample.undated)
    if kind := next(filter(None, said), None):
        return kind
    if sample.diagnoses or any(sample.is_icd([name]) for name in sample.saying(words.CODE, sample.undated)):
        return "diagnoses"
    if any(map(sample.is_prose, sample.undated)):
        return "notes"
    return "observations" if sample.saying(words.VALUE, sample.undated) else None


def _families(names: list[str]) -> dict[str, list[str]]:
    """DX1 to DX25 as DX#; any other column under its own name."""
    families = defaultdict(list)
    for name in names:
        families[re.sub(r"\d+(?=\D*$)", "#", name)].append(name)
    return {pattern if len(found) > 1 else found[0]: found for pattern, found in families.items()}


def _date(draft: Draft) -> bool:
    sample = draft.sample
    others = f"{words.BIRTH}|{words.DEATH}|{words.BOOKKEEPING}"
    dates = [name for name in sample.dates if name in sample.filled and not says(name, others)]
    known = sample.saying(words.KNOWN, dates)
    happened = [name for name in dates if name not in known]
    happened = [name for name in happened if not says(name, words.END)] or happened
    # A fact is in the record no earlier than it happened, which may be long after it began or was ordered.
    happened = [name for name in happened if not says(name, words.EARLY)] or happened
    if not (date := draft.pick("date", happened or known)):
        draft.give("date", False, "no date was found, so each is dated at the end of its encounter")
        return draft.name in _BILLED and "encounter_id" in draft.entries
    if not draft.pick("known_at", known) and draft.name == "labs" and says(date, words.DRAWN):
        draft.doubts["known_at"] = (
            "results count as known 6 hours after this. Name their time as known_at if you have it"
        )
    elif "known_at" not in draft.entries and says(date, "onset"):
        draft.doubts["known_at"] = "an onset is often recorded much later. Name the date of recording as known_at"
    return True


def _code(draft: Draft) -> bool:
    sample, kind = draft.sample, draft.name
    free = [name for name in draft.free(sample.undated) if not says(name, _ABOUT_A_CODE)]
    own = sample.saying(words.EVENT_TABLES[kind] + r"|\bicd", free, but=words.VALUE if kind in _MEASURED else "^$")
    names = [name for name in sample.saying(words.NAME, free) if name in own] or sample.saying(words.NAME, free)
    coded = sample.saying(f"{words.CODE}|{'|'.join(words.SYSTEMS.values())}", free, but=words.NAME)
    # A row's own number is no code.
    bare = [name for name in own if name not in names and not (says(name, words.ANY_ID) and sample.is_unique(name))]
    codes = [name for name in coded if name in own] + coded
    if kind == "medications":  # Names are reduced to their ingredients, and so pool better than product codes.
        codes = (
            [name for name in names if name in own]
            + [name for name in bare if not sample.is_number(name)]
            + (codes or names)
        )
    if kind == "diagnoses":
        codes = [name for name in codes + bare if sample.is_icd([name])] or draft.free(sample.diagnoses) or codes
    if not (codes := codes or bare or names):
        return False
    codes.sort(key=lambda name: sample.share(name) < _WELL_FILLED)
    family = next((item for item in _families(sample.rows.columns).items() if codes[0] in item[1]), None)
    if kind in _BILLED and family and len(family[1]) > 1 and not says(family[0], r"\bicd no\b"):
        draft.give("code", family[0])
    else:
        draft.pick("code", codes)
        if kind != "medications":
            draft.pick("name", names[:1])
    _system(draft, first_said(codes[0], words.SYSTEMS))
    if kind in _MEASURED:
        draft.pick("unit", sample.saying(words.UNIT, sample.undated))
        draft.pick("flag", sample.saying(words.FLAG, sample.undated))
        values = sample.saying(words.VALUE, draft.free(sample.undated), but=f"{words.RANGE}|{words.ANY_ID}")
        # A number counts before its text, which is still wanted for results in words.
        values.sort(key=lambda name: -sample.share(name, NUMBER) / sample.share(name))
        draft.give("value", values[:2], f"or is it {values[2]}?" if values[2:] else "")
    return True


def _system(draft: Draft, said: str | None) -> None:
    if not draft.pick("system", draft.sample.saying(words.SYSTEM, draft.sample.undated)) and said:
        draft.give("system", {"always": said})


def _measurements(draft: Draft) -> bool:
    sample = draft.sample
    numbers = [name for name in draft.free(sample.undated) if sample.is_number(name) and not says(name, words.ANY_ID)]
    if numbers:
        draft.give("measurements", numbers, "every column of numbers. Remove those that measure nothing")
    return bool(numbers)
