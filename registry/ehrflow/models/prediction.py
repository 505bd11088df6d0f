"""A trained model put to work on patients: their risks, vectors, neighbours and explanations."""

import datetime as dt
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow.config.options import read_value
from ehrflow.config.settings import Settings
from ehrflow.engine.explanation import explain_case, explain_overall
from ehrflow.engine.fitted import batches
from ehrflow.engine.loading import SYNTHETIC, InMemory, opened, timelines_for
from ehrflow.engine.parallel import running
from ehrflow.models.model import Model
from ehrflow.models.vocabulary import adapt, coverage
from ehrflow_core import (
    TIME,
    Bools,
    Context,
    DataError,
    Floats,
    Histories,
    OptionError,
    Outcome,
    Progress,
    Records,
    Tally,
    Timelines,
    dense,
    end_of_day,
)
from ehrflow_core.outputs import write_table
from ehrflow_core.questions import Diagnoses

Result = TypeVar("Result")
_EXPLANATION_BUDGET = 20_000_000
_CELLS_A_BATCH = 4_000_000


@frozen(eq=False)
class AdaptedRecords:
    """Records as a model reads them."""

    labelled: Records  # what diseases are read from
    timelines: Timelines
    passed_over: tuple[Tally, ...]
    coverage: dict[str, object]

    @classmethod
    def of(cls, model: Model, records: Records, context: Context) -> "AdaptedRecords":
        records = records.unqualified() if model.units is None else records.in_units(model.units)
        translated = adapt(records, model.known_codes)
        known = coverage(translated, model.known_codes, context)
        if "code-map" in model.study_file and known["known_events"] < 1:
            context.progress.notice("The model was fitted with a --code-map. Local codes need one here too.")
        timelines, passed_over = timelines_for(translated, model.pipeline.parts, context)
        # CCS groups mean the same in both ICD versions, and translating a code could only blur its group.
        return cls(records if model.study_file["grouping"] == "ccs" else translated, timelines, passed_over, known)


def outcome_of(model: Model) -> Outcome:
    return Outcome(
        grouping=model.study_file["grouping"],
        targets=tuple(model.diseases["disease"]),
        include_repeats=model.study_file["include-repeats"],
        external=True,
    )


@frozen(eq=False)
class Patients:
    """Each patient's history as of a date, or of their own last record."""

    model: Model
    adapted: AdaptedRecords
    cases: pl.DataFrame  # patient, cutoff, patient_id
    context: Context

    @classmethod
    def of(cls, model: Model, records: Records, as_of: dt.date | None, context: Context) -> "Patients":
        adapted, everyone = AdaptedRecords.of(model, records, context), np.arange(len(records.patients))
        cutoff = end_of_day(as_of) if as_of else None
        if cutoff and not records.shared_calendar:
            context.progress.notice("Each patient's dates are shifted, so --as-of is a different real day for each.")
        cases = adapted.timelines.latest(everyone, cutoff)
        left_out = {"have no record" + (f" by {as_of}" if as_of else ""): len(everyone) - len(cases)}
        if cutoff:
            dead = (records.patients["death"].gather(cases["patient"]) <= cutoff).fill_null(False)
            cases = cases.filter(~dead).with_columns(cutoff=pl.lit(cutoff, TIME))
            left_out[f"had died by {as_of}"] = int(dead.sum())
        reasons = [f"{count:,} patient(s) {reason}" for reason, count in left_out.items() if count]
        if cases.is_empty():
            raise DataError(f"Nobody can be scored: {' and '.join(reasons)}. Check --data and --as-of.")
        for reason in reasons:
            context.progress.notice(f"{reason}, and are left out.")
        return cls(model, adapted, cases.with_columns(records.patients["patient_id"].gather(cases["patient"])), context)

    @cached_property
    def histories(self) -> Histories:
        return self.adapted.timelines.cut(self.cases)

    @cached_property
    def eligible(self) -> Bools:
        return Diagnoses.of(self.adapted.labelled, outcome_of(self.model), Context()).eligible(self.cases)

    def _each(self, function: Callable[[slice, Histories], Result], parts: Iterator[Histories]) -> Iterator[Result]:
        """The function of each batch and its rows, with only as many batches in memory as there are cores."""

        def numbered() -> Iterator[tuple[slice, Histories]]:
            start = 0
            for part in parts:
                yield slice(start, start := start + len(part)), part

        remaining = numbered()
        with self.context.progress.task("Scoring patients", len(self.cases)) as advance:
            while wave := list(islice(remaining, 2 * self.context.jobs)):
                yield from self.context.threads(lambda batch: function(*batch), wave)
                advance(sum(len(part) for _, part in wave))

    def predictions(self, limit: int | None = None) -> Iterator[pl.DataFrame]:
        """Each patient's new diseases, likeliest first."""
        eligible, diseases = self.eligible, self.model.diseases

        def ranked(rows: slice, part: Histories) -> pl.DataFrame:
            risks = np.where(eligible[rows], self.model.pipeline.risks(part), -1)
            order = np.argsort(-risks, axis=1, kind="stable")[:, :limit]
            risks = np.take_along_axis(risks, order, axis=1)
            scored = risks >= 0
            patient_ids = self.cases["patient_id"][rows].gather(np.nonzero(scored)[0])
            return pl.DataFrame([patient_ids, *diseases[order[scored]], pl.Series("risk", risks[scored])])

        return self._each(ranked, batches(self.histories))

    def embeddings(self) -> Iterator[pl.DataFrame]:
        names = _distinct(["patient_id", *self.model.pipeline.features(self.histories.take(slice(1))).names])[1:]

        def embedded(rows: slice, part: Histories) -> pl.DataFrame:
            vectors = pl.from_numpy(dense(self.model.pipeline.features(part).matrix), schema=names, orient="row")
            return vectors.insert_column(0, self.cases["patient_id"][rows])

        return self._each(embedded, self.histories.batches(cases=max(_CELLS_A_BATCH // max(len(names), 1), 256)))

    def write(self, batches: Iterator[pl.DataFrame], out: Path, overwrite: bool) -> int:
        synthetic = self.adapted.labelled.synthetic or self.model.training["synthetic"]
        return write_table(batches, out, overwrite=overwrite, metadata={"data": SYNTHETIC} if synthetic else None)

    def _row(self, patient_id: str) -> int:
        row = self.cases["patient_id"].index_of(patient_id)
        if row is None:
            raise OptionError(
                f"--patient {patient_id} is not among the patients who can be scored. Check the identifier."
            )
        return int(row)

    def similar_patients(self, patient_id: str, limit: int) -> pl.DataFrame:
        row = self._row(patient_id)
        vector = dense(self.model.pipeline.features(self.histories.take(slice(row, row + 1))).matrix)[0]

        def cosines(_: slice, part: Histories) -> Floats:
            matrix = self.model.pipeline.features(part).matrix
            lengths = np.sqrt((matrix * matrix).sum(axis=1)) * np.linalg.norm(vector)
            found: Floats = matrix @ vector / np.maximum(lengths, 1e-12)
            return found

        found = self.cases.select(
            "patient_id", similarity=np.concatenate(list(self._each(cosines, batches(self.histories))))
        )
        return (
            found.filter(pl.col("patient_id") != patient_id)
            .sort("similarity", descending=True, maintain_order=True)
            .head(limit)
        )

    def explanation(self, column: int, patient_id: str | None, limit: int) -> pl.DataFrame:
        """The events that move this disease's risk most: for one patient, or on average."""
        model, context = self.model, self.context
        code, name = model.diseases.row(column)
        if patient_id is None:
            patients = self.cases["patient"].to_numpy()
            with context.progress.task("Explaining"):
                effects = explain_overall(
                    model.pipeline, self.histories, self.eligible, patients, context, budget=_EXPLANATION_BUDGET
                )
            if (effects := effects.filter(disease=column).drop("disease")).is_empty():
                context.progress.notice("No event is shared by five patients without this disease. Try --patient.")
            return effects.head(limit).select(
                pl.lit(code).alias("disease"), pl.lit(name).alias("disease_name"), pl.all()
            )
        row = self._row(patient_id)
        if not self.eligible[row, column]:
            raise OptionError(f"Patient {patient_id} already has {name} ({code}), so it is not predicted for them.")
        history = self.histories.take(slice(row, row + 1))
        effects = explain_case(model.pipeline, history, column, context)
        largest = effects.sort(pl.col("effect").abs(), descending=True, maintain_order=True).head(limit)
        return largest.sort("effect", descending=True, maintain_order=True).select(
            pl.lit(code).alias("disease"),
            pl.lit(name).alias("disease_name"),
            pl.lit(float(model.pipeline.risks(history)[0, column])).alias("risk"),
            pl.all(),
        )


def _distinct(names: list[str]) -> list[str]:
    seen: dict[str, int] = {}
    for number, name in enumerate(names):
        seen[f"{name} ({number})" if name in seen else name] = number
    return list(seen)


@contextmanager
def patients_for(
    model: Model, settings: Settings, data: InMemory, as_of: object, progress: Progress | None
) -> Iterator[Patients]:
    settings, day = model.reading(settings, data), read_value(as_of, dt.date | None, "--as-of")
    with running(settings, progress) as context:
        with opened(settings, data, context) as records:
            patients = Patients.of(model, records, day, context)
        if records.synthetic or model.training["synthetic"]:
            context.progress.notice(SYNTHETIC if records.synthetic else "The model was fitted on synthetic data.")
        yield patients
