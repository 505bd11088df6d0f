"""Every built-in passes the kit, and each deliberately broken plugin fails the check that is meant to catch it."""

from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from attrs import evolve, frozen
from hypothesis import given

import ehrflow
from ehrflow.config.discovery import catalogue
from ehrflow.config.options import configure, options_of
from ehrflow.testing import ContractError, check_plugin, checks_for, records, sample_records
from ehrflow_core import DataError, Features, Floats, Form, Histories, ModelError, dense
from ehrflow_plugins.evaluators.last_admission import LastAdmission

# For any plugin that has an option of this name.
SMALL = {
    "columns": "site,size,ward",
    "units": 8,
    "epochs": 2,
    "size": 8,
    "trees": 10,
    "members": 2,
    "max-steps": 60,
    "resamples": 100,
}
SAMPLE_OF = {
    "meds": "mimic-iv-demo-meds",
    "omop": "mimic-iv-demo-omop",
    "mimic": "mimic-iii-demo",
    "fhir": "fhir-bulk-10",
}
ARGUMENTS = {
    "dx": "I50,428",
    "ccs": "108",
    "ccsr": "CIR019",
    "drug": "*in",
    "proc": "38",
    "obs": "smoker",
    "lab": "sodium>0",
}
BUILT_IN = [plugin for plugin in catalogue().plugins.values() if plugin.distribution == "ehrflow"]


def test_every_entry_point_loads():
    assert not catalogue().failures
    assert {plugin.role for plugin in BUILT_IN} == {"source", "representer", "predictor", "evaluator", "outcome"}


@pytest.mark.parametrize("plugin", BUILT_IN, ids=lambda plugin: plugin.name)
def test_built_in(plugin, request):
    options = {name: value for name, value in SMALL.items() if name in options_of(plugin.target)}
    data = request.getfixturevalue("samples") / SAMPLE_OF[plugin.name] if plugin.name in SAMPLE_OF else None
    if plugin.name == "death":
        died = pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.datetime(2100, 1, 1))
        data = evolve(sample_records(), patients=sample_records().patients.with_columns(death=died))
    if plugin.name == "pretrained":
        options["model"] = request.getfixturevalue("tmp_path") / "model"
        request.getfixturevalue("monkeypatch").setattr(f"{plugin.target.__module__}._training._MOST_PASSES", 1)
        ehrflow.pretrain(request.getfixturevalue("records"), out=options["model"], progress=False)
    check_plugin(configure(plugin.target, options, "--"), data=data, argument=ARGUMENTS.get(plugin.name, ""))


@given(records())
def test_the_strategy_draws_sorted_records_with_notes(drawn):
    assert drawn.events.equals(drawn.events.sort("patient", "known_at", maintain_order=True))
    assert sum(len(batch.notes) for batch in drawn.notes())


@frozen(kw_only=True)
class Busyness:
    """The number of events, over the training mean; or that with one fault."""

    gives: ClassVar[Form] = Form.MATRIX | Form.NON_NEGATIVE
    fault: str = ""

    def fit(self, inputs: Histories, context) -> FittedBusyness:
        if self.fault == "seeds numpy":
            np.random.seed(context.seed)  # noqa: NPY002
        if self.fault == "needs many":
            inputs.sizes()[20]
        scale = {
            "unseeded": np.random.default_rng().random(),
            "uses jobs": context.jobs,
            "counts the dictionary": len(inputs.codes),
        }.get(self.fault, inputs.sizes().mean())
        return FittedBusyness(self.fault, (lambda: scale) if self.fault == "keeps a function" else scale + 1)


@frozen
class FittedBusyness:
    fault: str
    scale: float

    def transform(self, inputs):
        column = inputs.sizes() / (self.scale() + 1 if callable(self.scale) else self.scale)
        if self.fault == "peeks":
            owners = inputs._events.track.rows["patient"].to_numpy()
            column = (
                np.searchsorted(owners, np.r_[owners, -1][inputs._events.origins], "right") - inputs._events.origins
            )
            column = np.where(inputs.sizes() > 0, column, 0)
        elif self.fault == "row numbers":
            column = inputs.code_counts() @ np.arange(len(inputs.codes))
        elif self.fault == "scales by batch":
            column = column / column.max(initial=1e-9)
        elif self.fault == "needs a row":
            column = column + 0 * column.max()
        elif self.fault == "negative":
            column = -column
        return Features(column[:, None].astype(np.float32), ("events",))


@frozen(kw_only=True)
class Ridge:
    """Least squares for each disease; or that with one fault."""

    fault: str = ""

    def fit(self, features, labels, context) -> FittedRidge:
        inputs, weights = np.c_[dense(features.matrix), np.ones(len(features))], []
        for values, eligible in zip(labels.values.T, labels.eligible.T, strict=True):
            rows = eligible | (self.fault == "ignores the mask")
            gram = inputs[rows].T @ inputs[rows] + np.eye(inputs.shape[1])
            weights.append(np.linalg.solve(gram, inputs[rows].T @ values[rows]))
            if self.fault == "needs a positive" and not values.any():
                weights[-1] *= np.nan
        return FittedRidge(self.fault, np.array(weights).T)


@frozen(eq=False)
class FittedRidge:
    fault: str
    weights: Floats

    def predict(self, features):
        scores = dense(features.matrix) @ self.weights[:-1] + self.weights[-1]
        return scores.argsort(axis=0).argsort(axis=0) if self.fault == "ranks" else scores


@frozen(kw_only=True)
class Design:
    """The built-in design; or that with one fault."""

    fault: str = ""

    def design(self, records, outcome, context):
        if self.fault == "needs an event":
            records.events.row(0)
        study = LastAdmission().design(records, outcome, context)
        if self.fault == "cuts late":
            return evolve(study, cases=study.cases.with_columns(pl.col("cutoff").dt.offset_by("10y")))
        if self.fault == "unseeded":
            return evolve(study, patient_folds=np.random.default_rng().permutation(study.patient_folds))
        return study

    def score(self, study, scores, context):
        if self.fault == "ignores the mask":
            study = evolve(study, eligible=np.ones_like(study.eligible))
        return LastAdmission(resamples=100).score(study, scores, context)


@frozen(kw_only=True)
class Source:
    """The sample hospital; or that with one fault."""

    fault: str = ""

    def load(self, location, context):
        if location != "sample" and self.fault != "reads nothing happily":
            raise DataError(f"{location} is not the sample.")
        found = sample_records()
        if self.fault == "bills early":
            early = found.events.with_columns(known_at="time").sort("patient", "known_at", maintain_order=True)
            return evolve(found, events=early)
        if self.fault == "unsorted":
            return evolve(found, events=found.events.reverse())
        if self.fault == "notes run out":
            once = found.notes()
            return evolve(found, notes=lambda: (batch for batch in once))
        return found


@pytest.mark.parametrize("kind", [Busyness, Ridge, Design, Source])
def test_without_its_fault_each_passes(kind):
    check_plugin(kind(), data="sample" if kind is Source else None)


@pytest.mark.parametrize(
    ("kind", "fault", "check"),
    [
        (Busyness, "unseeded", "determinism"),
        (Busyness, "uses jobs", "determinism"),
        (Busyness, "seeds numpy", "determinism"),
        (Busyness, "counts the dictionary", "cutoff_in_fit"),
        (Busyness, "peeks", "cutoff_in_transform"),
        (Busyness, "row numbers", "cutoff_in_transform"),
        (Busyness, "scales by batch", "row_independence"),
        (Busyness, "needs a row", "empty_input"),
        (Busyness, "needs many", "tiny_input"),
        (Busyness, "negative", "output"),
        (Busyness, "keeps a function", "saving"),
        (Ridge, "ignores the mask", "ineligible_pairs"),
        (Ridge, "needs a positive", "output"),
        (Ridge, "ranks", "row_independence"),
        (Design, "cuts late", "cutoff"),
        (Design, "unseeded", "determinism"),
        (Design, "ignores the mask", "ineligible_pairs"),
        (Design, "needs an event", "tiny_input"),
        (Source, "bills early", "cutoff"),
        (Source, "unsorted", "output"),
        (Source, "notes run out", "determinism"),
        (Source, "reads nothing happily", "empty_input"),
    ],
)
def test_a_fault_fails_its_check(kind, fault, check):
    checks = {str(found): found for found in checks_for(kind(fault=fault), data="sample" if kind is Source else None)}
    crash = {"needs a row": ValueError, "needs many": IndexError, "needs an event": pl.exceptions.OutOfBoundsError}
    with pytest.raises((crash | {"keeps a function": ModelError}).get(fault, AssertionError)):
        checks[check].run()


def test_one_error_names_every_failed_check():
    with pytest.raises(ContractError, match="Ridge fails 1 of its checks") as caught:
        check_plugin(Ridge(fault="ignores the mask"))
    assert list(caught.value.failures) == ["ineligible_pairs"]
