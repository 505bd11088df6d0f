import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from ehrflow_core import Timelines
from tests.builders import charts, day, records_of


def cut(chart, cutoffs):
    cases = pl.DataFrame({"patient": range(len(cutoffs)), "cutoff": [day(cutoff) for cutoff in cutoffs]})
    return Timelines.of(records_of(*chart)).cut(cases)


def spelt_out(histories):
    events = histories.events()
    return events.with_columns(code=histories.codes["key"].gather(events["code"])).rows(), histories.encounters().rows()


def known_day(event, stays):
    _, stay, at, delay, kind, _ = event
    return stays[stay][3] if kind == "diagnosis" else at + delay


@given(charts(), st.lists(st.integers(-1, 35), min_size=6, max_size=6))
def test_the_cut_equals_a_naive_loop(chart, cutoffs):
    stays, events = chart
    histories = cut(chart, cutoffs)
    seen = histories.events("case", "known_at", "code")
    expected = [(e[0], day(known_day(e, stays)), e[5]) for e in events if known_day(e, stays) <= cutoffs[e[0]]]
    assert sorted(seen.with_columns(code=histories.codes["code"].gather(seen["code"])).rows()) == sorted(expected)
    assert histories.code_counts().sum() == len(expected)


@given(charts(), st.integers(1, 29), st.integers(1, 9))
def test_nothing_after_the_cutoff_shows(chart, cutoff, shift):
    stays, events = chart
    begun = {stay for _, stay, start, _ in stays if start <= cutoff}
    # Stays still open run longer, later ones vanish with every link to them, and later events change their codes.
    changed_stays = [(p, stay, start, end + shift * (end > cutoff)) for p, stay, start, end in stays if stay in begun]
    changed_events = [
        (p, stay if stay in begun else None, at, delay, kind, code if known_day(event, stays) <= cutoff else "0389")
        for event in events
        for p, stay, at, delay, kind, code in [event]
        if kind == "lab" or stay in begun
    ]
    before, after = (spelt_out(cut(version, [cutoff] * 6)) for version in (chart, (changed_stays, changed_events)))
    assert sorted(before[0], key=str) == sorted(after[0], key=str)
    assert before[1] == after[1]


@given(charts(), st.integers(1, 8))
def test_batches_hold_every_case_once(chart, size):
    histories = cut(chart, [40] * 6)
    parts = list(histories.batches(events=size))
    assert pl.concat(part.events("known_at", "code") for part in parts).equals(histories.events("known_at", "code"))
    assert sum(map(len, parts)) == 6


@given(charts(), st.integers(0, 33))
def test_the_latest_case_does_not_tell_of_later_records(chart, until):
    stays, events = chart
    timelines = Timelines.of(records_of(*chart))
    for patient, cutoff in timelines.latest(np.arange(6), day(until)).rows():
        known = [day(known_day(event, stays)) for event in events if event[0] == patient]
        known += [time for row in timelines.stays.filter(patient=patient).select("start", "end").rows() for time in row]
        assert cutoff == max(time for time in known if time <= day(until))


def test_a_hidden_code_is_gone_from_that_case_alone():
    events = [(patient, None, 1, 0, "lab", code) for patient in (0, 1) for code in "ab"]
    histories = cut(([(0, 0, 0, 1)], events), [5, 5]).without(np.array([0, -1]))
    assert histories.code_counts().toarray().tolist() == [[0, 1], [1, 1]]
