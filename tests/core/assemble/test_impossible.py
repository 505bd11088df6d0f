"""Times that cannot be true, and damage too wide to count."""

from datetime import date, datetime

import polars as pl
import pytest

from ehrflow_core import DataError, Tally
from ehrflow_core.assemble import assemble
from tests.core.assemble.test_assemble import PEOPLE, at, counted, event, events, night, stays

LIVED = pl.DataFrame({"patient_id": ["a"], "birth": [date(1950, 7, 1)], "death": [date(2020, 1, 20)]})
STAY = stays(("a", "1", at(2, 8), at(6, 11)))


@pytest.mark.parametrize("patients", [PEOPLE, LIVED])
@pytest.mark.parametrize("day", ["0001-01-01", "1899-12-30", "1900-01-01", "1970-01-01", "2099-12-31", "9999-12-31"])
def test_a_placeholder_is_no_date(patients, day):
    time = datetime.fromisoformat(day)
    rows = events(event(time, "medication", "1"), event(time, "diagnosis", "1"), event(at(3, 9)))
    notes = rows.with_columns(text="kind")
    records = assemble(patients=patients, encounters=STAY, events=rows, notes=lambda: [notes])
    assert records.readable().select("kind", "time").rows() == [("lab", at(3, 9)), ("diagnosis", at(6, 11))]
    assert counted(records, "medications", "placeholder") == counted(records, "diagnoses", "placeholder") == 1
    assert [batch.notes["text"].to_list() for batch in records.notes()] == [["lab"]]
    assert len(assemble(patients=patients, events=rows.drop("encounter_id")).encounters) == 1


def test_a_date_outside_a_life_makes_no_history_and_no_visit():
    times = [datetime(1949, 5, 5), datetime(1950, 3, 1), at(25), datetime(2021, 1, 1)]
    records = assemble(patients=LIVED, encounters=STAY, events=events(*map(event, times)))
    assert records.events["time"].to_list() == times[1:3]
    visits = stays(("a", "1", at(1), at(2)), ("a", "2", times[0], at(2)), ("a", "3", datetime(1900, 1, 1), None))
    assert assemble(patients=LIVED, encounters=visits).encounters["encounter_id"].to_list() == ["1"]


def test_a_filler_is_real_among_encounters_of_its_time():
    visits = stays(*(("a", str(year), datetime(year, 5, 5), None) for year in (1969, 1971)))
    assert len(assemble(patients=LIVED, encounters=visits, events=events(event(datetime(1970, 1, 1)))).events) == 1


@pytest.mark.parametrize("birth", [date(2045, 1, 1), date(9999, 12, 31), date(1900, 1, 1)])
def test_a_wrong_birth_costs_only_the_age(birth):
    records = assemble(patients=LIVED.with_columns(birth=birth), encounters=STAY, events=events(event(at(3))))
    assert (records.patients["birth"][0], len(records.events), counted(records, "patients", "birth")) == (None, 1, 1)


def test_what_a_stay_says_of_the_distant_past_is_known_when_it_ends():
    rows = events(event(datetime(2005, 3, 3), "medication", "1"), event(at(1), "lab", "1"))
    records = assemble(patients=LIVED, encounters=STAY, events=rows, notes=lambda: [rows.with_columns(text="kind")])
    assert records.events["known_at"].to_list() == [night(1), at(6, 11)]
    assert next(records.notes()).notes["known_at"].to_list() == [at(6, 11), night(1)]


def test_a_row_that_is_not_known_yet_is_left_out():
    rows = events(event(at(3), "diagnosis", "1")).with_columns(known_at=datetime(9999, 12, 31))
    assert counted(assemble(patients=LIVED, encounters=STAY, events=rows), "diagnoses", "not known yet") == 1


def test_diagnoses_coded_after_discharge_are_counted_or_joined():
    given = {"patients": LIVED, "encounters": STAY, "events": events(event(at(9), "diagnosis"))}
    assert counted(assemble(**given), "diagnoses", "outside every encounter") == 1
    joined = assemble(**given, coding_days=3)
    assert (joined.readable().select("encounter_id", "known_at").rows(), joined.tally) == ([("1", night(9))], ())


def test_a_large_share_of_strangers_is_refused():
    rows = events(*(event(at(1), patient=patient) for patient in ["a"] * 70 + ["0a"] * 30))
    with pytest.raises(DataError, match=r"30 of the 100 rows of labs.*identifiers alike"):
        assemble(patients=PEOPLE, events=rows)
    assert len(assemble(patients=PEOPLE, events=rows, subset=True).events) == 70
    with pytest.raises(DataError, match=r"100 rows of labs.*no date"):
        assemble(patients=PEOPLE, events=events(*[event(None)] * 100))


def test_encounters_that_nothing_defines_are_refused():
    one_day, two_days = (events(event(at(1), "diagnosis", "7"), event(at(day), "lab", "7")) for day in (1, 2))
    assert len(assemble(patients=PEOPLE, events=one_day).encounters) == 1
    with pytest.raises(DataError, match="name encounters that no table defines"):
        assemble(patients=PEOPLE, events=two_days)
    with pytest.raises(DataError, match="map or rename it: adt"):
        assemble(patients=PEOPLE, events=one_day, tally=[Tally("tables", "unread", "not read: adt", 1)])


@pytest.mark.parametrize("code", ["6.3323E+10", "6E+10", "Jul-45", "2345-07-01 00:00:00", "7/1/2345"])
def test_codes_that_a_spreadsheet_rewrote_are_refused(code):
    with pytest.raises(DataError, match="as happens in a spreadsheet"):
        assemble(patients=PEOPLE, events=events(event(at(1), "medication", code=code)))
