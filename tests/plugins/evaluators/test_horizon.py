"""Cases, labels and follow-up against a plain loop, and their independence of the future."""

import datetime as dt
import math

import numpy as np
import polars as pl
import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from ehrflow_core import CENSORED, DEATH, EVENT, Context, DataError, OptionError, Timelines
from ehrflow_core.assemble import assemble
from ehrflow_plugins.evaluators.horizon import Horizon
from ehrflow_plugins.evaluators.next_admission import NextAdmission
from tests.builders import ask

START, END = dt.datetime(2020, 1, 1, 0, 30), 60 * 24
OUTCOMES = ["hf=dx:I50", "high=lab:a>=2", "death", "admission"]


def at(hours):
    return None if hours is None else START + dt.timedelta(hours=hours)


@st.composite
def person(draw):
    """Hours, on a coarse grid so that ties are common. Stays are (start, end, code); labs (time, delay, value)."""
    hours = st.integers(0, 100).map(lambda step: 12 * step)
    death = draw(st.none() | hours.map(lambda hour: hour + 240))
    stays, reached = [], 0
    for gap, length, code in draw(
        st.lists(st.tuples(st.integers(1, 25), st.integers(1, 8), st.sampled_from(["I509", "J189"])), max_size=4)
    ):
        stays.append((start := reached + 12 * gap, reached := start + 12 * length, code))
    labs = draw(st.lists(st.tuples(hours, st.sampled_from([0, 24]), st.sampled_from([1, 2, 3])), max_size=3))
    last = END if death is None else death
    return {
        "stays": [stay for stay in stays if stay[1] <= last],
        "labs": [lab for lab in labs if lab[0] + lab[1] <= last],
        "death": death,
        "until": draw(st.just(END) | hours),
    }


# These keep every rule matched and the longest horizon observed, whatever is drawn.
ANCHORS = [
    {"stays": [(0, 60, "J189"), (900, 960, "I509")], "labs": [(0, 0, 1), (END, 0, 3)], "death": None, "until": END},
    {"stays": [(0, 60, "J189"), (100, 160, "J189")], "labs": [(0, 0, 1)], "death": 1400, "until": END},
]
people = st.lists(person(), min_size=1, max_size=5).map(lambda drawn: ANCHORS + drawn)


def records_of(people):
    ids = [str(number) for number in range(len(people))]
    stays = [(i, f"{i}-{s}", at(s), at(e), code) for i, p in zip(ids, people, strict=True) for s, e, code in p["stays"]]
    events = [(i, stay, "diagnosis", "ICD10CM", code, start, start, None) for i, stay, start, _, code in stays]
    events += [
        (i, None, "lab", "LOCAL", "a", at(t), at(t + d), v)
        for i, p in zip(ids, people, strict=True)
        for t, d, v in p["labs"]
    ]
    columns = ["patient_id", "encounter_id", "kind", "system", "code", "time", "known_at", "value"]
    return assemble(
        patients=pl.DataFrame({"patient_id": ids, "death": [at(p["death"]) for p in people]}),
        encounters=pl.DataFrame(
            [stay[:4] for stay in stays], ["patient_id", "encounter_id", "start", "end"], orient="row"
        ),
        events=pl.DataFrame(events, columns, orient="row", infer_schema_length=None),
        periods=pl.DataFrame({"patient_id": ids, "start": START, "end": [at(p["until"]) for p in people]}),
    )


def times_of(p):
    """For each outcome, when it happened and when that was known."""
    return {
        "hf": [(start, end) for start, end, code in p["stays"] if code == "I509"],
        "high": [(time, time + delay) for time, delay, value in p["labs"] if value >= 2],
        "death": [(p["death"], p["death"])] * (p["death"] is not None),
        "admission": [(start, start) for start, _, _ in p["stays"]],
    }


def naive_cutoffs(p, moment):
    cutoffs = {
        "discharge": [end for _, end, _ in p["stays"]],
        "admission+24h": [start + 24 for start, end, _ in p["stays"] if start + 24 < end],
        "first lab:a": sorted(time + delay for time, delay, _ in p["labs"])[:1],
        "2020-01-05": [5 * 24 - 0.5 - 1 / 3600],
    }[moment]
    return [cutoff for cutoff in cutoffs if cutoff < p["until"] and (p["death"] is None or cutoff < p["death"])]


def naive_follow_up(p, outcome, cutoff, longest):
    """Days and cause, or None if the case is not at risk."""
    times = times_of(p)[outcome]
    if outcome != "admission" and any(known <= cutoff for _, known in times):
        return None
    if any(onset <= cutoff < known for onset, known in times):
        return 0, CENSORED
    end = min(p["until"], cutoff + 24 * longest)
    if later := [onset for onset, _ in times if cutoff < onset <= end]:
        return math.ceil((min(later) - cutoff) / 24), EVENT
    if p["death"] is not None and p["death"] <= end:
        return math.ceil((p["death"] - cutoff) / 24), DEATH
    return math.floor((end - cutoff) / 24 + 1e-9), CENSORED


@settings(max_examples=60)
@given(people, st.sampled_from(["discharge", "admission+24h", "first lab:a", "2020-01-05"]))
def test_cases_labels_and_follow_up_equal_a_naive_loop(people, moment):
    study = Horizon().design(records_of(people), ask(outcome=OUTCOMES, at=moment, horizon="14d,5d"), Context())
    cases = [(number, cutoff) for number, p in enumerate(people) for cutoff in naive_cutoffs(p, moment)]
    assert study.cases.select("patient", "cutoff").rows() == [(number, at(cutoff)) for number, cutoff in cases]
    assert study.horizons == [5, 14] * 4
    for row, (number, cutoff) in enumerate(cases):
        for column, (outcome, horizon) in enumerate(zip(study.diseases["disease"], study.horizons, strict=True)):
            expected = naive_follow_up(people[number], outcome, cutoff, 14)
            found = study.labels[row, column], study.eligible[row, column], study.censored[row, column]
            if expected is None:
                assert found == (False, False, False)
                continue
            days, cause = expected
            assert (study.follow_up.days[row, column // 2], study.follow_up.cause[row, column // 2]) == expected
            known = cause != CENSORED or days >= horizon
            assert found == (cause == EVENT and days <= horizon, known, not known)


@given(people)
def test_next_admission_equals_a_naive_loop(people):
    study = NextAdmission().design(records_of(people), ask(outcome="hf=dx:I50"), Context())
    expected = [
        (number, at(p["stays"][n - 1][1]), new, new and p["stays"][n][2] == "I509")
        for number, p in enumerate(people)
        for n in range(1, len(p["stays"]))
        for new in [all(code != "I509" for _, _, code in p["stays"][:n])]
    ]
    assert (
        list(zip(*study.cases.select("patient", "cutoff"), study.eligible[:, 0], study.labels[:, 0], strict=True))
        == expected
    )


def with_future(p, other, time):
    """The past of one person, and after `time` the life of another."""
    if (p["death"] or END) <= time or p["until"] <= time:
        return p
    shift = max([time, *(end for start, end, _ in p["stays"] if start <= time)])
    stays = [(s, e, code if e <= time else "I509") for s, e, code in p["stays"] if s <= time]
    return {
        "stays": stays + [(s + shift, e + shift, code) for s, e, code in other["stays"] if e + shift <= END],
        "labs": [lab for lab in p["labs"] if lab[0] + lab[1] <= time]
        + [lab for lab in other["labs"] if lab[0] + lab[1] > time],
        "death": None if other["death"] is None else END,
        "until": max(other["until"], time + 1),
    }


@given(
    people, person(), st.integers(5, 60), st.sampled_from(["discharge", "admission+24h", "first lab:a", "2020-01-03"])
)
def test_nothing_after_a_cutoff_changes_a_case_or_its_history(people, other, step, moment):
    time, found = 12 * step, []
    question = ask(outcome=OUTCOMES, at=moment, horizon="7d", cohort=["not dx:I50 within 3d", "history>=0d"])
    for version in (people, ANCHORS + [with_future(p, other, time) for p in people[2:]]):
        records = records_of(version)
        study = Horizon().design(records, question, Context())
        rows = np.flatnonzero(study.cases["cutoff"] <= at(time))
        histories = Timelines.of(records).cut(study.cases[rows])
        events = histories.events().with_columns(pl.lit(histories.codes["key"]).gather(pl.col("code")).alias("code"))
        found.append(
            (study.cases[rows].rows(), study.at_risk(rows).tolist(), events.rows(), histories.encounters().rows())
        )
    assert found[0] == found[1]


@given(people)
def test_a_stay_is_followed_to_its_end(people):
    study = Horizon().design(
        records_of(people), ask(outcome=["death", "hf=dx:I50"], at="admission+24h", horizon="stay"), Context()
    )
    for row, (number, cutoff) in enumerate(study.cases.select("patient", "cutoff").rows()):
        p = people[number]
        ((start, end, code),) = [stay for stay in p["stays"] if at(stay[0] + 24) == cutoff]
        new = all(earlier != "I509" for other, _, earlier in p["stays"] if other < start)
        assert study.labels[row].tolist() == [p["death"] == end, new and code == "I509"]
        assert study.eligible[row].tolist() == [True, new]


def test_a_death_dated_on_the_day_of_discharge_is_in_that_stay():
    stays = pl.DataFrame({"patient_id": list("abc"), "encounter_id": list("123"), "start": at(0), "end": at(58)})
    death = pl.Series([at(58).date(), at(58 + 24).date(), None])
    labs = pl.DataFrame({"patient_id": "c", "kind": "lab", "code": "a", "time": [at(END)]})
    records = assemble(
        patients=pl.DataFrame({"patient_id": list("abc"), "death": death}), encounters=stays, events=labs
    )
    within = Horizon().design(records, ask(outcome="death", at="admission+48h", horizon="stay"), Context())
    after = Horizon().design(records, ask(outcome="death", horizon="30d"), Context())
    assert within.labels[:, 0].tolist() == [True, False, False]
    assert (after.cases["patient"].to_list(), after.labels[:, 0].tolist()) == ([1, 2], [True, False])


def test_without_periods_a_quiet_patient_is_followed_to_the_end_of_the_data():
    dates = [dt.date(2015, 3, 1), dt.date(2016, 5, 1), dt.date(2017, 6, 1), dt.date(2017, 5, 1)]
    events = pl.DataFrame(
        {"patient_id": list("abbc"), "kind": "medication", "code": ["x", "x", "y", "x"], "time": dates}
    )
    records = assemble(patients=pl.DataFrame({"patient_id": list("abcd")}), events=events)
    study = Horizon().design(records, ask(outcome="drug:y", at="yearly", horizon="1y"), Context())
    found = zip(
        study.cases["patient"], study.cases["cutoff"].dt.year(), study.eligible[:, 0], study.labels[:, 0], strict=True
    )
    assert list(found) == [(0, 2015, True, False), (0, 2016, False, False), (1, 2016, True, True)]


def test_thinning_keeps_a_cutoff_whatever_others_there_are():
    people = [
        {"stays": [(24 * n, 24 * n + 6, "J189") for n in range(count)], "labs": [], "death": None, "until": END}
        for count in (40, 40)
    ]
    fewer = [p | {"stays": p["stays"][:20]} for p in people]
    question = ask(outcome="admission", horizon="1d")
    long, short = (
        Horizon(share=0.5).design(records_of(ANCHORS + some), question, Context()).cases for some in (people, fewer)
    )
    assert 25 < len(long) < 60
    assert long.filter(pl.col("cutoff") < at(24 * 20)).equals(short.filter(pl.col("cutoff") < at(24 * 20)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": "1y"}, "cannot show a horizon of 1 year"),
        ({"horizon": "5d", "cohort": "lab:a>9"}, r"--cohort lab:a>9 matches nothing"),
        ({"horizon": "5d", "cohort": "history>=3y"}, "no patients with history>=3y"),
        ({"horizon": "5d", "cohort": "site=north"}, "have a column site"),
        ({"horizon": "5d", "outcome": "x=dx:J18"}, "No case is at risk of x"),
        ({"horizon": "5d", "at": "2031-01-01"}, "no patients under follow-up"),
        ({"horizon": "5d", "test_from": "2020-01-01"}, "nothing can train"),
        ({"horizon": "stay"}, "within a stay"),
        ({"at": "yearly"}, "needs a --horizon"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(settings, message):
    with pytest.raises((DataError, OptionError), match=message):
        Horizon().design(records_of(ANCHORS), ask(**{"outcome": "death"} | settings), Context())


def test_readmission_needs_a_horizon():
    with pytest.raises(OptionError, match="Add a --horizon"):
        NextAdmission().design(records_of(ANCHORS), ask(outcome="back=admission"), Context())


@pytest.mark.parametrize(("test_from", "years"), [(None, [2011, 2012]), (dt.date(2012, 6, 1), [])])
def test_follow_up_beyond_the_horizon_teaches_and_is_never_tested(test_from, years):
    ids = [str(number) for number in range(40)]
    patients = pl.DataFrame({"patient_id": ids, "death": [dt.datetime(2010 + int(id) % 6, 7, 1) for id in ids]})
    events = patients.select("patient_id", kind=pl.lit("lab"), code=pl.lit("a"), time=dt.datetime(2009, 6, 1))
    periods = patients.select("patient_id", end=dt.datetime(2016, 1, 1))
    records = assemble(patients=patients, events=events, periods=periods)
    dates = "2010-01-01" + ",2013-01-01" * bool(test_from)
    question = evolve(ask(outcome="death", at=dates, horizon="365d", test_from=test_from), extras=True)
    cases = Horizon(folds=2).design(records, question, Context()).cases
    assert not cases.filter("extra")["scored"].any()
    assert cases.filter("extra")["cutoff"].dt.year().unique().sort().to_list() == years
