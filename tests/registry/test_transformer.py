import copy
import gc
import pickle
from io import BytesIO

import joblib
import numpy as np
import polars as pl
import pytest
from attrs import evolve
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import ehrflow


@pytest.fixture(scope="module")
def cases(records):
    frame = records.patients.select("patient_id", cutoff=pl.date(2020, 1, 1))
    return frame, (records.patients["sex"] == records.patients["sex"][0]).to_numpy()


def pipeline_of(records, rep="counts"):
    return make_pipeline(ehrflow.PatientTransformer(records, rep), DecisionTreeClassifier(random_state=0))


def test_a_pickle_holds_no_records_and_works_once_it_is_given_some(records, cases):
    search = GridSearchCV(pipeline_of(evolve(records), "counts+topics"), {}, cv=2).fit(*cases)
    expected = search.best_estimator_[0].transform(cases[0]).toarray()
    joblib.dump(search, file := BytesIO())
    for content in (file.getvalue(), pickle.dumps(search)):
        assert b"P00007X" not in content
        assert b"polars." not in content
    assert joblib.load(BytesIO(file.getvalue())).score(*cases) == 1
    assert copy.deepcopy(search).score(*cases) == 1

    del search
    gc.collect()  # As in another process.
    loaded = joblib.load(BytesIO(file.getvalue())).best_estimator_
    with pytest.raises(ehrflow.DataError, match="set_params"):
        loaded.predict(cases[0])
    loaded.set_params(patienttransformer__records=records)
    assert np.array_equal(loaded[0].transform(cases[0]).toarray(), expected)


def test_other_records_are_read_in_place_of_those_it_was_fitted_on(records, tables, cases):
    transformer = ehrflow.PatientTransformer(records).fit(cases[0])
    expected = transformer.transform(cases[0][-1:]).toarray()
    last = {name: table.filter(patient_id=cases[0]["patient_id"][-1]) for name, table in tables.items()}
    transformer.set_params(records=ehrflow.load(last, progress=False))
    assert np.array_equal(transformer.transform(cases[0][-1:]).toarray(), expected)


def test_worker_processes_are_sent_the_records(records, cases):
    done = cross_validate(pipeline_of(records), *cases, cv=2, n_jobs=2, return_estimator=True, error_score="raise")
    assert done["test_score"].tolist() == [1, 1]
    assert done["estimator"][0][0].records is records


def test_one_patients_many_rows_put_no_code_in_the_vocabulary(records, cases):
    one = pl.concat([cases[0][:1]] * 9)
    assert not any("aspirin" in name for name in ehrflow.PatientTransformer(records).fit(one).get_feature_names_out())
