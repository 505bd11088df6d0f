import datetime as dt
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings

from ehrflow_core import Context, Timelines
from ehrflow_core.assemble import assemble
from ehrflow_plugins.representers.timeline import Timeline
from tests.builders import charts, day, records_of

EVERY_COLUMN = Timeline(min_patients=1)


def records(events, stays=None, patients=1):
    """Events as (patient, day, kind, system, code, value), and stays as (patient, start, end)."""
    rows = [(str(patient), day(at), *rest) for patient, at, *rest in events]
    schema = {"patient_id": pl.String, "time": pl.Datetime("us")} | dict.fromkeys(["kind", "system", "code"], pl.String)
    frame = pl.DataFrame(rows, schema | {"value": pl.Float32}, orient="row")
    if stays is not None:
        rows = [(str(patient), str(number), day(start), day(end)) for number, (patient, start, end) in enumerate(stays)]
        stays = pl.DataFrame(rows, ["patient_id", "encounter_id", "start", "end"], orient="row")
    people = pl.DataFrame({"patient_id": [str(patient) for patient in range(patients)]})
    return assemble(patients=people, encounters=stays, events=frame.with_columns(abnormal=pl.col("value") > 90))


def at(source, cutoff):
    cases = pl.DataFrame({"patient": range(len(source.patients)), "cutoff": day(cutoff)})
    return Timelines.of(source).cut(cases)


def row_of(features, case=0):
    values = features.matrix[[case]].toarray()[0]
    return {features.names[column]: values[column] for column in np.flatnonzero(values)}


def represent(histories, plugin=EVERY_COLUMN):
    return plugin.fit(histories, Context()).transform(histories)


def diagnosis(patient, when, code, system="ICD9CM"):
    return patient, when, "diagnosis", system, code, None


def test_a_code_counts_at_every_depth_and_repeats_saturate():
    source = records([diagnosis(0, 0, "42823"), diagnosis(0, 1, "4280")])
    features = represent(at(source, 5), Timeline(min_patients=1, time_scales=False))
    found = dict(zip(features.origins, features.matrix.toarray()[0], strict=True))
    del found[""]
    once, twice = ["ICD9CM:42823", "ICD9CM:4282", "ICD9CM:4280"], ["ICD9CM:428", "ICD9CM:42", "ICD9CM:4", "CCS:108"]
    assert found == {f"diagnosis:{key}": 1 for key in once} | {f"diagnosis:{key}": 1.5 for key in twice}
    assert "diagnosis: Heart failure (ICD9CM 428)" in features.names
    assert len(set(features.names)) == len(features.names)


def test_codes_unseen_in_training_count_through_their_parents_and_across_icd_versions():
    fitted = EVERY_COLUMN.fit(at(records([diagnosis(0, 0, "4280")]), 5), Context())
    other = records([diagnosis(0, 0, "42823"), diagnosis(1, 0, "I509", "ICD10CM")], patients=2)
    features = fitted.transform(at(other, 5))
    origins = [{features.origins[column] for column in features.matrix[[case]].indices} - {""} for case in (0, 1)]
    assert "diagnosis:ICD9CM:428" in origins[0]
    assert origins[1] == {"diagnosis:CCS:108"}


def test_time_scales_and_use_of_care():
    events = [(0, 0, "medication", "X", "old", None), (0, 670, "medication", "X", "new", None)]
    row = row_of(represent(at(records(events, [(0, 0, 2), (0, 670, 675)]), 730)))
    assert {name: value for name, value in row.items() if name.startswith("medication")} == pytest.approx(
        {
            "medication: old (X)": 1,
            "medication: new (X)": 1,
            "medication: new (X), in the last encounter": 0.5,
            "medication: new (X), in recent months": 0.35 / 2,
            "medication: old (X), in recent years": 0.35 / 2,
            "medication: new (X), in recent years": 0.35 * 2 ** (-60 / 730),
        }
    )
    assert row["encounters: about 2"] == row["encounters in the past year: about 1"] == 1
    assert row["days in the last encounter: about 5"] == 1
    assert row["days between the last two encounters: about 730"] > 0.9
    assert not any(name.startswith("age:") for name in row)


def series(patient, values, every):
    return [(patient, step * every, "lab", "X", "urea", float(value)) for step, value in enumerate(values)]


def scores_of(values, every=1):
    """The signed statistics of a series, against 200 training patients whose six results are about 50 +- 10."""
    rng = np.random.default_rng(0)
    events = [event for patient in range(200) for event in series(patient, rng.normal(50, 10, 6), every)]
    fitted = EVERY_COLUMN.fit(at(records(events, patients=200), 8 * every), Context())
    row = row_of(fitted.transform(at(records(series(0, values, every)), 8 * every)))
    labels = {name.partition("(X), ")[2]: value for name, value in row.items() if name.endswith(("usual", "lately"))}
    return {
        re.sub(" (above|below) the usual", "", name): -value if "below" in name else value
        for name, value in labels.items()
    }


def test_measurements_are_normal_scores_among_the_training_patients():
    rising, falling = scores_of([40, 45, 50, 55, 60]), scores_of([60, 55, 50, 45, 40])
    assert (rising["last value"], falling["last value"]) == pytest.approx((0.5, -0.5), abs=0.1)
    assert (rising["first value"], falling["first value"]) == pytest.approx((-0.25, 0.25), abs=0.05)
    assert rising["trend"] > 0 > falling["trend"]
    assert rising["recent mean"] > 0 > falling["recent mean"]
    for name in ("lowest", "highest", "spread", "mean", "measured lately"):
        assert rising[name] == pytest.approx(falling[name], abs=1e-5)
    assert rising["lowest"] > 0 > rising["highest"]
    assert rising["measured lately"] == pytest.approx(1 / (1 + np.log1p(4)))
    assert not {"spread", "trend"} & scores_of([70]).keys()


def test_an_entry_error_counts_as_no_more_than_an_extreme_result():
    assert scores_of([50, 5e9, 50, 45]) == scores_of([50, 89, 50, 45])


def test_time_scales_follow_how_often_a_code_is_measured():
    values = [40, 62, 51, 58]
    assert scores_of(values, every=1) == pytest.approx(scores_of(values, every=365), abs=1e-4)


def test_shifting_the_calendar_changes_nothing():
    def shifted(days):
        events = [diagnosis(0, days, "4280"), diagnosis(0, days + 90, "486")]
        return row_of(represent(at(records(events, [(0, days, days + 1), (0, days + 90, days + 92)]), days + 100)))

    assert shifted(0) == shifted(dt.timedelta(weeks=1000).days)


def test_other_patients_codes_leave_the_fit_alone():
    own = [diagnosis(0, 0, "4280")]
    fits = [
        EVERY_COLUMN.fit(at(records(events, patients=2), 5).take(slice(1)), Context())
        for events in (own, [*own, diagnosis(1, 0, "428"), diagnosis(1, 0, "0389")])
    ]
    assert (fits[0].keys, fits[0].names) == (fits[1].keys, fits[1].names)


def test_the_commonest_columns_are_kept():
    events = [(patient, 0, "medication", "X", code, None) for patient, code in [(0, "a"), (0, "b"), (1, "b")]]
    features = represent(at(records(events, patients=2), 5), Timeline(min_patients=1, max_columns=1))
    assert [origin for origin in features.origins if origin] == ["medication:X:b"]


@settings(max_examples=8)
@given(charts())
def test_a_row_depends_on_its_own_history_alone(chart):
    histories = at(records_of(*chart), 20)
    fitted = EVERY_COLUMN.fit(histories, Context())
    whole = fitted.transform(histories).matrix
    assert whole.dtype == np.float32
    assert whole.indices.dtype == np.int32
    assert (whole.data > 0).all()
    for case in (0, 3, 5):
        assert (fitted.transform(histories.take(slice(case, case + 1))).matrix != whole[[case]]).nnz == 0


def test_empty_histories_and_no_cases():
    histories = at(records([diagnosis(0, 9, "4280")]), 5)
    fitted = Timeline().fit(histories, Context())
    assert np.isfinite(fitted.transform(histories).matrix.data).all()
    assert len(fitted.transform(histories.take(slice(0)))) == 0
    assert len(Timeline().fit(histories.take(slice(0)), Context()).transform(histories)) == 1
