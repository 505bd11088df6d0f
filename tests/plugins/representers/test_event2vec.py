from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehrflow_core import CODES, ENCOUNTERS, EVENTS, PATIENTS, Context, OptionError, Records, Timelines, offsets_of
from ehrflow_plugins.representers.event2vec import Event2Vec
from ehrflow_plugins.representers.event2vec.corpus import TOKENS_A_CALL, Corpus

START = datetime(2010, 1, 1)


def histories_of(patients, unused=()):
    """A patient is a list of (day, code). Each 10 days are a stay; "L" begins a lab's code, and "!" flags it."""
    seen = {code.rstrip("!") for events in patients for _, code in events} | set(unused)
    codes = sorted(("lab" if code[0] == "L" else "diagnosis", "local", code, code) for code in seen)
    numbers = {row[2]: number for number, row in enumerate(codes)}
    stays = sorted({(patient, day // 10) for patient, events in enumerate(patients) for day, _ in events})
    stay_numbers = {stay: number for number, stay in enumerate(stays)}
    events = sorted(
        (
            patient,
            stay_numbers[patient, day // 10],
            *[START + timedelta(day)] * 2,
            numbers[code.rstrip("!")],
            0,
            "!" in code,
        )
        for patient, rows in enumerate(patients)
        for day, code in rows
    )
    tables = (
        ([(f"{n:05}", datetime(1945, 1, 1), "female", None, None, None) for n in range(len(patients))], PATIENTS),
        ([(p, str(s), START + timedelta(10 * s), START + timedelta(10 * s + 9), None) for p, s in stays], ENCOUNTERS),
        (events, EVENTS),
        (codes, CODES),
    )
    frames = (pl.DataFrame(rows, schema, orient="row") for rows, schema in tables)
    timelines = Timelines.of(Records(**dict(zip(("patients", "encounters", "events", "codes"), frames, strict=True))))
    cutoff = START + timedelta(max((day for events in patients for day, _ in events), default=0) + 9)
    return timelines.cut(
        pl.DataFrame({"patient": np.arange(len(patients), dtype=np.int32)}).with_columns(cutoff=cutoff)
    )


def fit(patients, seed=0, unused=(), **options):
    options = {"size": 16, "epochs": 3, "demographics": False} | options
    return Event2Vec(**options).fit(histories_of(patients, unused), Context(seed=seed))


def codes_of(fitted):
    return [key.replace(":local:", " ").removeprefix("diagnosis ") for key in fitted.event_vectors.keys]


def cosine(fitted, first, second):
    a, b = (fitted.event_vectors.vectors[codes_of(fitted).index(code)] for code in (first, second))
    return a @ b


def two_illnesses(count=200):
    rng = np.random.default_rng(0)
    return [[(day, f"{'AB'[n % 2]}{rng.integers(8)}") for day in range(0, 200, 10)] for n in range(count)]


@pytest.mark.parametrize("mode", ["cbow", "skip-gram"])
def test_events_that_occur_together_get_near_vectors(mode):
    fitted = fit(two_illnesses(), mode=mode)
    assert cosine(fitted, "A0", "A1") > cosine(fitted, "A0", "B1") + 0.3
    np.testing.assert_allclose(np.linalg.norm(fitted.event_vectors.vectors, axis=1), 1, rtol=1e-5)


def test_the_end_of_a_very_long_history_is_learned_from():
    ending = [(1 + n // 20, code) for n, (_, code) in enumerate(e for events in two_illnesses() for e in events)]
    fitted = fit([[(0, "X")] * (TOKENS_A_CALL + 500) + ending], repeats=True, min_patients=1, window=5)
    assert cosine(fitted, "A0", "A1") > cosine(fitted, "A0", "B1") + 0.3


def test_one_seed_gives_one_result_in_threads_and_whatever_codes_others_have():
    with ThreadPoolExecutor(2) as pool:
        settings = [(0, ()), (0, ("A00", "0", "L1")), (1, ())]
        first, second, other = pool.map(lambda chosen: fit(two_illnesses(), *chosen).event_vectors, settings)
    assert first.keys == second.keys
    np.testing.assert_array_equal(first.vectors, second.vectors)
    assert not np.allclose(first.vectors, other.vectors)


@pytest.fixture(scope="module")
def every_kind():
    return [[(0, "A"), (0, "B"), (0, "L1"), (0, "L1!")]] * 5


@pytest.mark.parametrize("repeats", [False, True])
@given(st.lists(st.lists(st.tuples(st.integers(0, 25), st.sampled_from(["A", "B", "new", "L1", "L1!"]))), max_size=4))
def test_sequences_equal_a_naive_reading(every_kind, repeats, patients):
    fitted = fit(every_kind, repeats=repeats)
    features = fitted.transform(histories_of(patients))
    cutoff = max((day for events in patients for day, _ in events), default=0) + 9
    tokens = {code: codes_of(fitted).index(name) for code, name in NAMES.items()}
    assert features.matrix.dtype == np.float32
    for case, events in enumerate(patients):
        events = [(day, tokens[code]) for day, code in sorted(events) if code in tokens]
        if not repeats:
            events = list({(day // 10, token): (day, token) for day, token in events}.values())
        expected = [
            (cutoff - day, token, round(sum(other > day for other, _ in events) / len(events), 3))
            for day, token in events
        ]
        found = features.sequences.take(np.array([case]))
        assert (np.diff(found.days) <= 0).all()
        np.testing.assert_allclose(
            sorted(zip(found.days, found.tokens, found.position, strict=True)), sorted(expected), atol=1e-3
        )
        mean = fitted.event_vectors.vectors[[token for _, token in events]].sum(axis=0) / max(len(events), 1)
        np.testing.assert_allclose(features.matrix[case], mean, atol=1e-5)


NAMES = {"A": "A", "B": "B", "L1": "lab L1", "L1!": "abnormal lab L1"}


def test_abnormal_only_drops_the_other_results(every_kind):
    fitted = fit(every_kind, abnormal_only=True)
    assert codes_of(fitted) == ["A", "B", "lab L1"]
    assert fitted.transform(histories_of([[(0, "L1"), (20, "L1!")]])).sequences.days.tolist() == [9]


def test_demographic_tokens_stand_with_the_latest_event(every_kind):
    fitted = fit(every_kind, demographics=True)
    sequences = fitted.transform(histories_of([[], [(0, "A"), (20, "B")], []])).sequences
    person = ["age: 60-69", "sex: female"]
    assert [fitted.event_vectors.names[token] for token in sequences.tokens] == [*person, "A", "B", *person, *person]
    assert sequences.position.tolist() == [0, 0, 0.75, 0, 0, 0, 0, 0]
    assert sequences.offsets.tolist() == [0, 2, 6, 8]


def test_floors_count_patients_not_events():
    patients = [[(0, "A")]] * 93 + [[(0, "B")]] * 7 + [[(day, "C") for day in range(0, 500, 10)]]
    assert codes_of(fit(patients)) == ["A", "B"]
    assert codes_of(fit(patients, min_patients=1)) == ["A", "B", "C"]
    assert codes_of(fit(patients[:100], min_share=0.07)) == ["A", "B"]
    assert codes_of(fit(patients, min_share=0.07)) == ["A"]
    assert codes_of(fit(patients, min_patients=1, min_stays=2)) == ["C"]
    for name, value in ("min_share", 0.99), ("min_patients", 94), ("min_stays", 51):
        with pytest.raises(OptionError, match=name.replace("_", "-")):
            fit(patients, **{name: value})


def test_balancing_trains_rare_diagnoses_more():
    patients = two_illnesses() + [[(0, "R1"), (0, "R2"), (0, "R3")]] * 5
    plain, balanced = (cosine(fit(patients, epochs=1, balance=share), "R1", "R2") for share in (0, 0.3))
    assert balanced > plain


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("demographics", [False, True])
@pytest.mark.parametrize("patients", [[], [[]], [[(0, "A")]], [[(0, "A"), (1, "B")], []]])
def test_next_to_no_data_still_fits(patients, demographics):
    fitted = fit(patients, epochs=None, demographics=demographics, balance=0.08)
    for others in [], [[], [(0, "A"), (0, "Z")]]:
        matrix = fitted.transform(histories_of(others)).matrix
        assert matrix.shape == (len(others), 16)
        assert np.isfinite(matrix).all()


def read(days, seed=0, **limits):
    """The sentences of patients whose events lie these days back. Each token is its event's number."""
    flat = np.array([day for patient in days for day in sorted(patient, reverse=True)], np.float32)
    corpus = Corpus(offsets_of(np.array(list(map(len, days)), int)), np.arange(len(flat)), flat)
    limits = {"window_days": None, "gap_days": None} | limits
    calls = list(corpus.sentences(np.arange(len(flat), dtype=np.uint64), np.random.default_rng(seed), **limits))
    assert all(sum(map(len, call)) <= TOKENS_A_CALL for call in calls)
    return flat, [sentence for call in calls for sentence in call]


@given(st.lists(st.lists(st.integers(0, 1500)), max_size=5), st.integers(0, 99))
def test_the_dynamic_window_never_joins_distant_events_or_two_patients(days, seed):
    flat, sentences = read(days, seed, window_days=365)
    owners = np.repeat(np.arange(len(days)), list(map(len, days)))
    assert sorted(token for sentence in sentences for token in sentence) == list(range(len(flat)))
    for sentence in sentences:
        assert len(set(owners[sentence])) == 1
        assert np.ptp(flat[sentence]) <= 365
        assert (np.diff(flat[sentence]) <= 0).all()


def test_near_events_meet_more_often_in_the_dynamic_window():
    near, far = (Counter(len(read([[0, day]], seed, window_days=365)[1]) for seed in range(100)) for day in (30, 330))
    assert near[1] > 80
    assert 0 < far[1] < 20


def test_a_long_gap_starts_a_new_sequence():
    assert read([[0, 365, 731, 800]], gap_days=365)[1] == [[0, 1], [2, 3]]


def test_ties_are_shuffled_by_a_rule_that_ignores_other_patients():
    alone, with_others, next_epoch = (
        read(days, seed)[1][0] for days, seed in [([[5] * 20], 0), ([[5] * 20, [5, 1]], 0), ([[5] * 20], 1)]
    )
    assert alone == with_others
    assert alone != next_epoch
    assert alone != sorted(alone)
