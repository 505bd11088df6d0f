"""Small data sets for tests, in the warehouse layout."""

import datetime as dt

import numpy as np
import polars as pl
from hypothesis import strategies as st

from ehrflow.config.questions import question_of
from ehrflow.config.settings import Settings
from ehrflow_core.assemble import assemble

ORIGIN = dt.datetime(2010, 1, 1, 12)
DISEASES = ["4280", "25000", "4019", "5849", "486"]
CAUSE, EFFECT = "amiodarone", "244"


def ask(**settings):
    """The question that these keywords put."""
    return question_of(Settings.of(settings))


def day(number):
    return ORIGIN + dt.timedelta(days=int(number))


def hospital(patients=300, seed=0):
    """Frames by table name. Taking the drug `CAUSE` brings on the disease `EFFECT`; all else is noise."""
    rng = np.random.default_rng(seed)
    rows = {name: [] for name in ("patients", "encounters", "diagnoses", "medications", "labs", "notes")}
    for number in range(patients):
        patient = {"patient_id": f"P{number:05d}X"}
        sex, race = rng.choice(["F", "M"]), rng.choice(["white", "black", "asian"])
        rows["patients"].append(patient | {"birth_date": day(-rng.integers(7000, 30000)), "sex": sex, "race": race})
        exposed, start = False, rng.integers(0, 500)
        for visit in range(rng.integers(1, 6)):
            stay = patient | {"encounter_id": f"E{number}-{visit}"}
            rows["encounters"].append(stay | {"start": day(start), "end": day(start + 3)})
            event = stay | {"date": day(start + 1)}
            codes = [rng.choice(DISEASES)] + ["2449"] * int(rng.random() < (0.85 if exposed else 0.04))
            rows["diagnoses"] += [event | {"code": code, "system": "ICD9CM"} for code in codes]
            drugs = [rng.choice(["aspirin", "insulin", "heparin", "statin"])] + [CAUSE] * int(rng.random() < 0.25)
            exposed |= CAUSE in drugs
            rows["medications"] += [event | {"code": drug} for drug in drugs]
            value = round(rng.normal(), 2)
            lab = {"code": rng.choice(["sodium", "urea"]), "value": value, "flag": "abnormal" if value > 0.5 else None}
            rows["labs"].append(event | lab)
            complaint, denied = rng.choice(["fever", "cough", "asthma", "headache", "anemia"], 2, replace=False)
            rows["notes"].append(event | {"text": f"Seen by Dr Quillfeather for {complaint}. No {denied}."})
            start += rng.integers(20, 400)
    return {name: pl.DataFrame(table, infer_schema_length=None) for name, table in rows.items()}


def write_tables(tables, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv", datetime_format="%Y-%m-%d %H:%M:%S")
    return folder


@st.composite
def charts(draw, patients=6):
    """Stays as (patient, stay, start, end) and events as (patient, stay or None, day, delay, kind, code), in days.

    Times fall on few days, so that ties, overlaps and events at a cutoff are common.
    """
    stays, events = [], []
    for patient in range(patients):
        # The first two patients always come back, so that there is a study.
        spans = [(0, 1), (30, 1)] * (patient < 2) + draw(
            st.lists(st.tuples(st.integers(2, 24), st.integers(0, 4)), max_size=3)
        )
        for start, length in spans:
            stays.append((patient, len(stays), start, start + length))
            events.append((patient, len(stays) - 1, start, 0, "diagnosis", draw(st.sampled_from(DISEASES))))
        own = [stay for owner, stay, _, _ in stays if owner == patient]
        labs = st.tuples(st.sampled_from([None, *own]), st.integers(0, 32), st.integers(0, 2), st.sampled_from("abc"))
        events += [
            (patient, stay, at, delay, "lab", code) for stay, at, delay, code in draw(st.lists(labs, max_size=6))
        ]
    return stays, events


def records_of(stays, events, patients=6):
    stays = [(str(patient), str(stay), day(start), day(end)) for patient, stay, start, end in stays]
    events = [
        (
            str(patient),
            None if stay is None else str(stay),
            day(at),
            day(at + delay),
            kind,
            "ICD9CM" if kind == "diagnosis" else "LOCAL",
            code,
        )
        for patient, stay, at, delay, kind, code in events
    ]
    ids = {"patient_id": pl.String, "encounter_id": pl.String}
    times = dict.fromkeys(["time", "known_at"], pl.Datetime("us"))
    return assemble(
        patients=pl.DataFrame({"patient_id": [str(patient) for patient in range(patients)]}),
        encounters=pl.DataFrame(stays, schema=[*ids, "start", "end"], orient="row"),
        events=pl.DataFrame(
            events, schema=ids | times | dict.fromkeys(["kind", "system", "code"], pl.String), orient="row"
        ),
    )
