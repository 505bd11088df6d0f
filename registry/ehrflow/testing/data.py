"""Records to test with: a fixed small hospital, and a hypothesis strategy for awkward ones."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from attrs import evolve
from hypothesis import strategies as st

from ehrflow_core import ICD9, ICD10, TIME, NoteBatch, Records
from ehrflow_core.assemble import assemble

_ORIGIN = datetime(2010, 1, 1, 12)
_CODES = (
    *(("diagnosis", ICD9, code) for code in ("4280", "42822", "25000", "4019", "5849", "486", "2449", "49390")),
    *(("diagnosis", ICD10, code) for code in ("I509", "E119", "N179", "J189")),
    *(("medication", "LOCAL", name) for name in ("aspirin", "insulin", "heparin", "warfarin", "furosemide")),
    *(("lab", "LOCAL", name) for name in ("sodium", "urea", "glucose", "troponin")),
    *(("procedure", ICD9, code) for code in ("3893", "9604")),
    ("observation", "LOCAL", "smoker"),
)
_TERMS = ("fever", "cough", "asthma", "headache", "anemia", "chest pain", "diabetes", "gout")
_SENTENCES = ("Seen for {}.", "Known {}.", "No {}.", "Mother had {}.")


class _Event(NamedTuple):
    patient: int
    stay: int | None
    day: int
    delay: int  # days until it is known
    code: tuple[str, str, str]
    value: float | None = None


@cache
def sample_records(patients: int = 300, seed: int = 0) -> Records:
    """A synthetic hospital with every kind of event, notes, and labels of its own. Its first patient has no record.

    Its patients have the columns site and size, and its encounters ward.
    """
    rng = np.random.default_rng(seed)
    people = [
        (int(rng.integers(18, 95)), ("female", "male")[p % 2], "abc"[p % 3]) if p % 17 else (None, None, None)
        for p in range(patients)
    ]
    stays: list[tuple[int, int, int]] = []
    events, notes = [], []
    for patient in range(1, patients):
        liking = rng.dirichlet(np.full(len(_CODES), 0.6))
        for day in sorted(rng.choice(range(0, 1500, 10), rng.integers(1, 8), replace=False).tolist()):
            # Rare codes sort among the common ones, so each subset of the records numbers its codes differently.
            rare = ("diagnosis", ICD9, f"{rng.choice([250, 401, 428, 530])}{rng.integers(100):02}")
            for code in (rare, *(_CODES[i] for i in rng.choice(len(_CODES), rng.integers(2, 9), p=liking))):
                is_lab = code[0] == "lab"
                stay = None if is_lab and rng.random() < 0.3 else len(stays)
                value = rng.normal() if is_lab else None
                events.append(_Event(patient, stay, day + int(rng.integers(3)), int(is_lab), code, value))
            notes.append((patient, day + 1, " ".join(rng.choice(_SENTENCES).format(t) for t in rng.choice(_TERMS, 3))))
            stays.append((patient, day, day + 3))
    return _assemble(people, stays, events, notes)


@st.composite
def records(draw: st.DrawFn, max_patients: int = 6) -> Records:
    """A strategy for small records with ties in time, overlapping stays, late results, gaps and unheard-of codes."""
    person = st.tuples(
        st.none() | st.integers(0, 110), st.sampled_from([None, "female", "male"]), st.sampled_from([None, "a", "z"])
    )
    people = draw(st.lists(person, min_size=1, max_size=max_patients))
    days = st.integers(0, 12) | st.integers(0, 900)
    codes = st.sampled_from([*_CODES, ("diagnosis", ICD10, "A000"), ("lab", "LOCAL", "=a:b, é")])
    values = st.none() | st.floats(-1e6, 1e6, width=32)
    texts = st.builds(str.format, st.sampled_from(_SENTENCES), st.sampled_from(_TERMS))
    stays: list[tuple[int, int, int]] = []
    events, notes = [], []
    for patient in range(len(people)):
        first = len(stays)
        for start, length in draw(st.lists(st.tuples(days, st.integers(0, 5)), max_size=4)):
            events.append(_Event(patient, len(stays), start, 0, draw(codes)))
            stays.append((patient, start, start + length))
        links = st.sampled_from([None, *range(first, len(stays))])
        events += draw(
            st.lists(st.builds(_Event, st.just(patient), links, days, st.integers(0, 2), codes, values), max_size=8)
        )
        notes += draw(st.lists(st.tuples(st.just(patient), days, texts), min_size=int(patient == 0), max_size=3))
    return _assemble(people, stays, events, notes)


def _assemble(
    people: Sequence[tuple[int | None, str | None, str | None]],
    stays: Sequence[tuple[int, int, int]],
    events: Sequence[_Event],
    notes: Sequence[tuple[int, int, str]],
) -> Records:
    def table(rows: Sequence[tuple[object, ...]], **types: type[pl.DataType] | pl.DataType) -> pl.DataFrame:
        named = [(f"patient-{patient:04}", *rest) for patient, *rest in rows]
        return pl.DataFrame(named, {"patient_id": pl.String, **types}, orient="row")

    def at(day: int) -> datetime:
        return _ORIGIN + timedelta(days=day)

    patients = [(p, None if age is None else at(-365 * age), *rest) for p, (age, *rest) in enumerate(people)]
    encounters = [(patient, stay, at(start), at(end)) for stay, (patient, start, end) in enumerate(stays)]
    facts = [(e.patient, e.stay, at(e.day), at(e.day + e.delay), *e.code, e.value, (e.value or 0) > 0) for e in events]
    texts = table([(patient, at(day), text) for patient, day, text in notes], time=TIME, text=pl.String)
    labels = [(patient, at(end), "returns", (patient + end) % 3 == 0) for patient, _, end in stays]
    coding = dict.fromkeys(["kind", "system", "code"], pl.String)
    found = assemble(
        patients=table(patients, birth=TIME, sex=pl.String, race=pl.String),
        encounters=table(encounters, encounter_id=pl.Int64, start=TIME, end=TIME),
        events=table(
            facts, encounter_id=pl.Int64, time=TIME, known_at=TIME, **coding, value=pl.Float64, abnormal=pl.Boolean
        ),
        notes=lambda: iter([texts]),
        labels=table(labels, cutoff=TIME, task=pl.String, label=pl.Boolean),
        synthetic=True,
    )
    patient, stay = (pl.int_range(len(rows), eager=True) for rows in (found.patients, found.encounters))
    return evolve(
        found,
        patient_columns=pl.DataFrame({"site": patient % 3, "size": patient}).cast(pl.String),
        encounter_columns=pl.DataFrame({"ward": stay % 4}).cast(pl.String),
    )


def midway_cases(found: Records) -> pl.DataFrame:
    """A case for every patient, cut at the very moment that one of their events became known."""
    middle = pl.col("known_at").get(pl.len() // 2)
    cutoffs = found.events.group_by("patient").agg(cutoff=middle)
    everyone = pl.select(patient=pl.int_range(len(found.patients), dtype=pl.Int32))
    cases = everyone.join(cutoffs, on="patient", how="left", maintain_order="left")
    return cases.with_columns(pl.col("cutoff").fill_null(_ORIGIN + timedelta(days=6)))


def without_future(found: Records, cases: pl.DataFrame) -> Records:
    """The records with nothing but what these cases, one a patient, may see. Codes left unused go too."""
    limit = pl.col("patient").replace_strict(cases["patient"], cases["cutoff"], default=None, return_dtype=TIME)
    begun = found.encounters.with_row_index("row").filter(pl.col("start") <= limit)
    events = found.events.filter(pl.col("known_at") <= limit)
    used = events["code"].unique().sort()

    def renumbered(column: str, kept: pl.Series) -> pl.Expr:
        places = pl.int_range(len(kept), dtype=pl.Int32, eager=True)
        return pl.col(column).replace_strict(kept.cast(pl.Int32), places, default=None, return_dtype=pl.Int32)

    end = pl.when(pl.col("end") <= limit).then("end").otherwise(pl.col("end") + timedelta(days=99))
    batches = [NoteBatch(batch.notes.filter(pl.col("known_at") <= limit)) for batch in (found.notes or tuple)()]
    # A reader may refuse data with no notes at all, so one stays, far past every cutoff.
    late = next((batch.notes.head(1) for batch in (found.notes or tuple)() if len(batch.notes)), None)
    if late is not None:
        batches.append(NoteBatch(late.with_columns(known_at=pl.lit(datetime(9000, 1, 1), TIME))))
    return evolve(
        found,
        encounters=begun.drop("row").with_columns(end=end),
        encounter_columns=found.encounter_columns[begun["row"]] if found.encounter_columns.width else pl.DataFrame(),
        events=events.with_columns(renumbered("encounter", begun["row"]), renumbered("code", used)).rechunk(),
        codes=found.codes[used],
        notes=lambda: iter(batches),
    )
