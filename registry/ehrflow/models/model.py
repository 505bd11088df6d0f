"""A pipeline fitted on all of a data set, with what is needed to use it elsewhere."""

from collections import Counter
from typing import Any

import attrs
import numpy as np
import polars as pl

from ehrflow.config.pipelines import pipelines_of
from ehrflow.config.settings import Settings
from ehrflow.engine.fitted import FittedPipeline
from ehrflow.engine.fold import Fold
from ehrflow.engine.loading import InMemory
from ehrflow.engine.parallel import notices_of, running
from ehrflow.engine.study_data import StudyData
from ehrflow.studies.preparation import prepare
from ehrflow.studies.reuse import Reuse, units_of
from ehrflow_core import (
    KINDS,
    LEAST_PATIENTS,
    DataError,
    HasCardNote,
    OptionError,
    Progress,
    Study,
    split_keys,
    unit_label,
)
from ehrflow_core.codes import Coding, find_disease
from ehrflow_core.outputs import fitted_class
from ehrflow_core.questions import GIVEN, outcomes_of

_OF_ONE_STUDY = ("data", "cases", "test-from", "test-by", "threshold")
_LEAST_TO_FIT = 10
_RECORDS_EMPTIED = 100


@attrs.frozen(eq=False, kw_only=True, repr=False)
class Model:
    """It holds no patient identifier and no note text."""

    pipeline: FittedPipeline
    study_file: dict[str, Any]  # every setting and option, but not where the data was
    plugins: dict[str, str]  # the distribution and version of each one used
    outcomes: pl.DataFrame  # disease, name, and the sex that it is limited to
    horizons: tuple[float, ...]  # in days; none if the design has none
    sentence: str  # its question in plain words
    moment: str  # `Study.moment`
    given_labels: bool  # Its outcomes are the user's labels, which no rule can find in other data.
    known_codes: tuple[str, ...]
    coding: Coding
    units: dict[str, str] | None  # of its measurements, by key; None if it learned all units and answers pooled
    training: dict[
        str, Any
    ]  # how many patients, events and cases; whether synthetic; the share of patients with each kind of event
    card_notes: tuple[str, ...]

    @property
    def diseases(self) -> pl.DataFrame:
        """The disease and name of each outcome."""
        return self.outcomes.select("disease", "name")

    @property
    def columns(self) -> pl.DataFrame:
        """The disease, name and horizon of each risk that it gives."""
        horizons = pl.DataFrame({"horizon": self.horizons or [None]}, {"horizon": pl.Float64})
        return self.diseases.join(horizons, how="cross", maintain_order="left_right")

    @property
    def recalibration(self) -> pl.DataFrame | None:
        """If it was recalibrated: each risk's expected over observed `before` and `after`, on patients held aside."""
        if "recalibration" not in self.training:
            return None
        schema = dict.fromkeys(("before", "after", "auc"), pl.Float64) | {"risks": pl.String}
        return self.columns.hstack(pl.DataFrame(self.training["recalibration"]["outcomes"], schema))

    def outcome_called(self, text: str, flag: str = "--disease") -> str:
        diseases = self.outcomes["disease"]
        same = diseases.filter(diseases.str.to_lowercase() == text.strip().lower())
        if len(same) == 1:  # The model's own identifiers are what its outputs show, so they need no prefix.
            return str(same[0])
        codes = split_keys(pl.Series(self.known_codes, dtype=pl.String)).with_columns(name="code")
        return find_disease(text, self.diseases, self.coding.apply(codes), self.study_file["grouping"], flag)

    def __repr__(self) -> str:
        settings, cases = self.study_file, self.training["cases"]
        return (
            f"<Model {settings['rep']}/{settings['pred']}: {len(self.diseases)} outcome(s), {cases:,} training cases>"
        )


def fit_model(settings: Settings, data: InMemory, progress: Progress | None, *, to_save: bool) -> Model:
    pipeline, *others = pipelines_of(settings)
    if others:
        raise OptionError("fit takes one pipeline. Name it with --rep and --pred.")
    plugins = [step.plugin for step in pipeline.predictor.walk()]
    for plugin in plugins if to_save else ():
        fitted_class(plugin)  # One that cannot be saved is refused before the work.
    settings = settings.but(rep=pipeline.rep, pred=pipeline.pred, pipelines=(), search=())
    with running(settings, progress) as context:
        study_data, result = prepare("fit", settings, data, [pipeline], context)
        _require_enough(study_data)
        study = result.study
        everyone = np.ones(len(result.patient_ids), dtype=bool)
        fitted = Fold(study_data, ~everyone, np.zeros(0, dtype=int), context).fit(pipeline)
        training = {name: result.data[name] for name in ("patients", "encounters", "events", "synthetic")}
        training["reads_events"] = _reads_events(fitted, study_data)
        notes = [part.card_note for part in (*plugins, *fitted.parts) if isinstance(part, HasCardNote)]
        if any(getattr(plugin, "min_patients", LEAST_PATIENTS) < LEAST_PATIENTS for plugin in plugins):
            notes.append(f"min-patients is below {LEAST_PATIENTS}, so the model may name codes that point to a person.")
        pretrained_units = units_of(Reuse.among(pipeline.predictor.walk()))
        return Model(
            pipeline=fitted,
            study_file={name: value for name, value in result.study_file.items() if name not in _OF_ONE_STUDY},
            plugins=result.plugins,
            outcomes=_outcomes(study),
            horizons=study.follow_up.horizons if study.follow_up else (),
            sentence=study.sentence,
            moment=study.moment,
            given_labels=study.moment == GIVEN and not settings.horizons,
            known_codes=tuple(known := study_data.shared_codes()),
            coding=Coding.of(
                study_data.timelines.cut(study_data.whole).codes,
                known.to_list(),
                [tally["reason"] for tally in result.data["rules_applied"]],
            ),
            units={key: unit_label(study_data.units[key]) for key in known if key in study_data.units}
            | pretrained_units,
            training=training | {"cases": len(study_data.rows("trains", everyone)), "kinds": _kinds(study_data)},
            card_notes=tuple(dict.fromkeys([*notes, *notices_of(context)])),
        )


def _require_enough(study_data: StudyData) -> None:
    """With nobody to learn from, a risk would be a made-up number."""
    study = study_data.study
    training = study.cases["trains"].to_numpy()
    if (patients := study.cases.filter(training)["patient"].n_unique()) < _LEAST_TO_FIT:
        raise DataError(
            f"Only {patients} patient(s) make a case, and a model needs at least {_LEAST_TO_FIT}. Use more data."
        )
    at_risk = study.eligible.sum(axis=0, where=training[:, None])
    if len(lacking := study.diseases.filter(at_risk < LEAST_PATIENTS).unique(maintain_order=True)):
        named = "; ".join(f"{name} ({disease})" for disease, name in lacking.head(5).rows())
        raise DataError(
            f"Fewer than {LEAST_PATIENTS} cases are at risk of {named}, so that risk cannot be learned. "
            "Choose other --targets, or add --include-repeats."
        )


def _outcomes(study: Study) -> pl.DataFrame:
    outcomes = study.diseases.unique("disease", maintain_order=True)
    sexes = outcomes_of(study.occurrences)["sex"] if study.occurrences else None
    return outcomes.with_columns(sex=pl.lit(sexes, pl.String))


def _reads_events(pipeline: FittedPipeline, study_data: StudyData) -> bool:
    """False for a model such as age and sex, whose features stay the same when the longest records are emptied."""
    timelines, cases = study_data.timelines, study_data.study.cases
    longest = cases[np.argsort(timelines.cut(cases).sizes())[-_RECORDS_EMPTIED:]]
    whole, empty = (pipeline.features(timelines.cut(part)) for part in (longest, longest.with_columns(since="cutoff")))
    return bool(abs(whole.matrix - empty.matrix).sum() != 0)


def _kinds(study_data: StudyData) -> dict[str, float]:
    timelines, patients = study_data.timelines.cut(study_data.whole), Counter[str]()
    for batch in timelines.batches():
        events = batch.events("case", "code")
        kinds = timelines.codes["kind"].cast(pl.Enum(KINDS)).gather(events["code"])
        patients.update(dict(events.select("case", kind=kinds).unique()["kind"].value_counts().rows()))
    return {kind: round(count / len(timelines), 2) for kind, count in sorted(patients.items())}
