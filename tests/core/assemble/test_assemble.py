from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from ehrflow_core import CODES, ENCOUNTERS, EVENTS, PATIENTS, TIME, Context, DataError, Tally
from ehrflow_core.assemble import assemble

PEOPLE = pl.DataFrame({"patient_id": ["b", "a"]})
EVENT_SCHEMA = {
    **dict.fromkeys(["patient_id", "encounter_id"], pl.String),
    "time": TIME,
    **dict.fromkeys(["kind", "system", "code"], pl.String),
    "value": pl.Float32,
}


def at(day, hour=0):
    return datetime(2020, 1, day, hour)


def night(day):
    return datetime(2020, 1, day, 23, 59, 59)


def stays(*rows):
    schema = {"patient_id": pl.String, "encounter_id": pl.String, "start": TIME, "end": TIME}
    return pl.DataFrame(list(rows), schema, orient="row")


def event(time, kind="lab", encounter=None, code="X1", patient="a", system=None, value=None):
    return patient, encounter, time, kind, system, code, value


def events(*rows):
    return pl.DataFrame(list(rows), EVENT_SCHEMA, orient="row")


def counted(records, table, words):
    return sum(row.rows for row in records.tally if row.table == table and words in row.reason)


@pytest.mark.parametrize(
    ("row", "encounter", "known_at"),
    [
        (event(at(3, 9)), None, at(3, 9)),
        (event(at(3)), None, night(3)),
        (event(at(3, 9), "medication", "timed"), "timed", at(3, 9)),
        (event(at(2, 15), "diagnosis", "timed"), "timed", at(6, 11)),
        (event(None, "procedure", "timed"), "timed", at(6, 11)),
        (event(at(8, 9), "diagnosis", "timed"), "timed", at(8, 9)),
        (event(at(2), "diagnosis"), "timed", at(6, 11)),
        (event(at(2, 9), "diagnosis"), None, at(2, 9)),
        (event(at(3, 9), "diagnosis"), "timed", at(6, 11)),
        (event(at(5, 9), "diagnosis", "nowhere"), "timed", at(6, 11)),
        (event(at(12, 18), "diagnosis"), "bare", night(12)),
        (event(at(13), "diagnosis"), None, night(13)),
        (event(at(3), "diagnosis", "timed", patient="b"), None, night(3)),
    ],
)
def test_when_a_fact_is_known(row, encounter, known_at):
    encounters = stays(
        ("a", "timed", at(2, 14), at(6, 11)), ("a", "nested", at(3, 1), at(4, 1)), ("a", "bare", at(10), at(12))
    )
    records = assemble(patients=PEOPLE, encounters=encounters, events=events(row))
    assert records.readable().select("encounter_id", "known_at").row(0) == (encounter, known_at)
    assert counted(records, "encounters", "overlaps") == 1


def test_midnight_can_be_exact_but_a_date_never_is():
    rows = events(event(at(3)))
    exact, bare = (
        assemble(patients=PEOPLE, encounters=stays(), events=batch, midnight_is_date=False).events["known_at"][0]
        for batch in (rows, rows.cast({"time": pl.Date}))
    )
    assert (exact, bare) == (at(3), night(3))


def test_nothing_is_known_before_it_happens():
    rows = events(event(at(3, 9)), event(at(4, 9))).with_columns(known_at=at(3, 12))
    assert assemble(patients=PEOPLE, events=rows).events["known_at"].to_list() == [at(3, 12), at(4, 9)]


def test_a_stay_without_a_usable_end_lasts_until_its_last_record():
    encounters = stays(("a", "open", at(1, 8), None), ("b", "backwards", at(9, 8), at(7, 8)))
    rows = events(event(at(1, 9), "diagnosis", "open"), event(at(4, 7), "lab", "open"))
    records = assemble(patients=PEOPLE, encounters=encounters, events=rows)
    assert records.encounters["end"].to_list() == [at(4, 7), night(9)]
    assert records.events["known_at"].to_list() == [at(4, 7)] * 2
    assert counted(records, "encounters", "no end") == counted(records, "encounters", "ends before") == 1


def test_stays_after_death_go_with_their_events_and_notes():
    patients = pl.DataFrame({"patient_id": ["a"], "death": [date(2020, 1, 5)], "birth": [date(1720, 1, 1)]})
    encounters = stays(("a", "last", at(5, 20), at(5, 22)), ("a", "donor", at(6, 1), at(6, 9)))
    rows = events(event(None, "diagnosis", "last"), event(None, "diagnosis", "donor"))
    notes = rows.with_columns(time=at(5, 21), text="encounter_id", summary=True)
    records = assemble(patients=patients, encounters=encounters, events=rows, notes=lambda: [notes])
    assert records.encounters["encounter_id"].to_list() == records.readable()["encounter_id"].to_list() == ["last"]
    assert counted(records, "encounters", "death") == counted(records, "diagnoses", "death") == 1
    assert counted(records, "patients", "older than 120") == 1
    [batch] = records.notes()
    assert batch.notes.rows() == [(0, at(5, 21), at(5, 22), "last")]
    assert counted(batch, "notes", "death") == 1


def test_filler_dates_are_no_dates():
    patients = pl.DataFrame({"patient_id": ["a", "b"], "death": [date(9999, 12, 31), date(1900, 1, 1)]})
    encounters = stays(("b", "1", at(1), datetime(9999, 12, 31)))
    records = assemble(patients=patients.with_columns(birth=date(1950, 1, 1)), encounters=encounters)
    assert records.patients["death"].to_list() == [None, None]
    assert records.encounters["end"].to_list() == [night(1)]


def test_without_encounters_each_day_is_one():
    rows = events(event(at(2, 9), "diagnosis"), event(at(2, 17)), event(at(4)), event(at(2), patient="b"))
    records = assemble(patients=PEOPLE, events=rows)
    assert records.encounters.select("patient", "start", "end").rows() == [
        (0, at(2), night(2)),
        (0, at(4), night(4)),
        (1, at(2), night(2)),
    ]
    assert records.events["encounter"].to_list() == [0, 0, 1, 2]
    assert records.events["known_at"].to_list() == [at(2, 17), night(2), night(4), night(2)]


def test_every_row_left_out_is_counted_once():
    rows = events(event(at(1)), event(None, patient="stranger"), event(None, code=" "), event(None, code="unused"))
    records = assemble(patients=PEOPLE, events=rows, tally=[Tally("labs", "left out", "by the source", 2)])
    assert records.codes["code"].to_list() == ["X1"]
    assert {row.reason: row.rows for row in records.tally} == {
        "by the source": 2,
        "no code": 1,
        "no date": 1,
        "patient is not in the patients table": 1,
    }


def test_repeated_rows_merge_unless_they_disagree():
    patients = pl.DataFrame({"patient_id": ["a", "a", "b", "c"], "sex": ["F", " female", "MALE", "?"]})
    stay = ("a", "1", at(1), at(2))
    records = assemble(patients=patients, encounters=stays(stay, stay, ("b", *stay[1:])))
    assert records.patients["sex"].to_list() == ["female", "male", None]
    assert records.encounters["patient"].to_list() == [0, 1]
    assert counted(records, "patients", "repeats") == counted(records, "encounters", "repeats") == 1
    with pytest.raises(DataError, match=r"more than once.*sex: see its entries 1 and 2"):
        assemble(patients=patients.with_columns(sex=pl.Series(["F", "M", "M", "M"])))
    with pytest.raises(DataError, match=r"more than once.*end"):
        assemble(patients=patients, encounters=stays(stay, ("a", "1", at(1), at(3))))


@pytest.mark.parametrize(
    ("kind", "system", "code", "expected"),
    [
        ("diagnosis", "icd-9-cm", " 250.00 ", ("ICD9CM", "25000")),
        ("diagnosis", "9", "38.9", ("ICD9CM", "0389")),
        ("diagnosis", "ICD9", "e888.1", ("ICD9CM", "E8881")),
        ("diagnosis", "ICD 10", "e88.81", ("ICD10CM", "E8881")),
        ("procedure", "ICD9Proc", "38.9", ("ICD9CM", "389")),
        ("procedure", "10", "0dtj4zz", ("ICD10PCS", "0DTJ4ZZ")),
        ("lab", "lab:v2", "Na.1", ("lab_v2", "Na.1")),
        ("medication", None, "0012", ("LOCAL", "0012")),
    ],
)
def test_codes_get_one_spelling(kind, system, code, expected):
    records = assemble(patients=PEOPLE, events=events(event(at(1), kind, code=code, system=system)))
    assert records.codes.select("system", "code").rows() == [expected]


def test_names_follow_the_spelling_and_gaps_in_the_dictionary_are_counted():
    rows = events(*(event(at(1), "diagnosis", code=code, system="9") for code in ("428.0", "4280", "4019", "4019")))
    names = pl.DataFrame({"kind": ["diagnosis"], "system": ["ICD-9"], "code": ["428.0"], "name": ["Heart failure"]})
    records = assemble(patients=PEOPLE, events=rows, names=names)
    assert records.codes["name"].to_list() == ["4019", "Heart failure"]
    assert counted(records, "diagnoses", "dictionary") == 2


def test_nothing_at_all_gives_empty_tables():
    records = assemble(patients=PEOPLE.clear(), events=events(event(at(1))))
    tables = (records.patients, records.encounters, records.events, records.codes)
    assert [table.schema for table in tables] == [PATIENTS, ENCOUNTERS, EVENTS, CODES]
    assert not any(map(len, tables))


def test_an_integer_matches_only_its_own_spelling():
    patients = pl.DataFrame({"patient_id": ["007", "-9007199254740993", "8"]})
    rows = events(*[event(at(1))] * 3).with_columns(patient_id=pl.Series([7, -9007199254740993, 8]))
    assert assemble(patients=patients, events=rows).readable()["patient_id"].to_list() == ["-9007199254740993", "8"]


times = st.sampled_from([None, at(1), at(1, 9), at(1, 9) + timedelta(microseconds=1), at(3), datetime(1901, 5, 5, 5)])
any_event = st.builds(
    event,
    times,
    st.sampled_from(["lab", "diagnosis"]),
    st.sampled_from([None, "1", "2", "9"]),
    st.sampled_from([None, "4280", "428.0", "V10"]),
    st.sampled_from(["a", "b", "c", None]),
    st.sampled_from([None, "ICD9CM"]),
    st.sampled_from([None, -1.5, 2.0, float("nan")]),
)


@given(st.lists(any_event, max_size=19), st.lists(times, min_size=4, max_size=4), st.booleans(), st.randoms())
def test_row_order_and_batching_never_matter(rows, bounds, with_stays, random):
    def build(rows, step, order):
        encounters = stays(*[("a", "1", *bounds[:2]), ("a", "2", *bounds[2:])][::order]) if with_stays else None
        batches = [events(*rows[start : start + step]) for start in range(0, len(rows), step)]
        batches = batches if with_stays else [batch.drop("encounter_id") for batch in batches]
        return assemble(patients=PEOPLE[::order], encounters=encounters, events=batches, subset=True)

    first, second = build(rows, 40, 1), build(random.sample(rows, len(rows)), 7, -1)
    for table in ("patients", "encounters", "events", "codes"):
        assert_frame_equal(getattr(first, table), getattr(second, table))
    assert first.tally == second.tally
    left_out = sum(row.rows for row in first.tally if row.action == "left out" and row.table != "encounters")
    assert len(first.events) + left_out == len(rows)


@pytest.mark.parametrize("code_type", [pl.Int64, pl.Categorical])
def test_many_blocks_equal_a_plain_sort(code_type):
    rng, count = np.random.default_rng(0), 250_000
    moments = rng.integers(-(10**15), 10**16, 40)
    rows = pl.DataFrame(
        {
            "patient_id": rng.integers(0, 300, count),
            "time": pl.Series(rng.choice(moments, count)).cast(TIME),
            "kind": pl.Series(["lab", "medication"]).gather(rng.integers(0, 2, count)),
            "code": pl.Series(rng.choice([5, 70, 10**12], count)).cast(pl.String).cast(code_type),
            "value": rng.integers(0, 3, count).astype(np.float32),
        }
    )
    records = assemble(patients=rows.select("patient_id"), events=rows, context=Context(jobs=2))
    expected = rows.cast({"patient_id": pl.String, "code": pl.String}).sort(pl.all())
    assert_frame_equal(records.readable().select(rows.columns), expected)
    own_day = records.encounters[records.events["encounter"]]
    assert (own_day["patient"] == records.events["patient"]).all()
    assert (own_day["start"] == records.events["time"].dt.truncate("1d")).all()
    assert records.events.n_chunks("all") == [1] * len(EVENTS)
