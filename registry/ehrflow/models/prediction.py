"""A trained model put to work on patients: their risks, vectors, neighbours and explanations."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow.engine.explanation import explain_case, explain_overall
from ehrflow.engine.fitted import FittedPipeline, batches
from ehrflow.engine.loading import SYNTHETIC
from ehrflow.models.model import Model
from ehrflow.models.vocabulary import AdaptedRecords
from ehrflow_core import (
    Bools,
    Context,
    Floats,
    Histories,
    OptionError,
    dense,
)
from ehrflow_core.outputs import TableKind, write_table

_EXPLANATION_BUDGET = 20_000_000
_CELLS_A_BATCH = 4_000_000


@frozen(eq=False)
class Patients:
    """Cases cut for a model: patient, cutoff and patient_id. `at_risk` is for the model's `columns` that are asked."""

    model: Model
    adapted: AdaptedRecords
    cases: pl.DataFrame
    columns: list[int]
    at_risk: Bools
    context: Context
    given: bool  # whether the cutoffs are the user's own, so that a patient may have several

    @cached_property
    def histories(self) -> Histories:
        return self.adapted.timelines.cut(self.cases)

    @cached_property
    def pipeline(self) -> FittedPipeline:
        return evolve(self.model.pipeline, columns=np.array(self.columns, dtype=int))

    def _each[Result](
        self, function: Callable[[slice, Histories], Result], parts: Iterator[Histories]
    ) -> Iterator[Result]:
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

    def risks(self) -> Floats:
        return np.concatenate(list(self._each(lambda _, part: self.pipeline.risks(part), batches(self.histories))))

    def predictions(self, limit: int | None = None) -> Iterator[pl.DataFrame]:
        """Each case's risks, highest first. `rank` counts a patient's outcomes, at each horizon apart."""
        columns = self.model.columns[self.columns]
        horizons = columns["horizon"].n_unique()

        def ranked(rows: slice, part: Histories) -> pl.DataFrame:
            risks = np.where(self.at_risk[rows], self.pipeline.risks(part), -1)
            risks = risks.reshape(len(part), -1, horizons).swapaxes(1, 2)
            order = np.argsort(-risks, axis=2, kind="stable")[:, :, :limit]
            risks = np.take_along_axis(risks, order, axis=2)
            case, horizon, rank = places = np.nonzero(risks >= 0)
            cases, named = self.cases[rows][case], columns[order[places] * horizons + horizon]
            return named.select(
                cases["patient_id"],
                "disease",
                "name",
                risk=risks[places],
                as_of=cases["cutoff"],
                horizon="horizon",
                rank=pl.Series(rank + 1, dtype=pl.Int32),
            )

        return self._each(ranked, batches(self.histories))

    def embeddings(self) -> Iterator[pl.DataFrame]:
        keys = ["patient_id", "cutoff"] if self.given else ["patient_id"]
        names = _distinct([*keys, *self.model.pipeline.features(self.histories.take(slice(1))).names])[len(keys) :]

        def embedded(rows: slice, part: Histories) -> pl.DataFrame:
            vectors = pl.from_numpy(dense(self.model.pipeline.features(part).matrix), schema=names, orient="row")
            return self.cases[rows].select(keys).hstack(vectors)

        return self._each(embedded, self.histories.batches(cases=max(_CELLS_A_BATCH // max(len(names), 1), 256)))

    def write(self, batches: Iterator[pl.DataFrame], out: Path, kind: TableKind, overwrite: bool) -> int:
        synthetic = self.adapted.labelled.synthetic or self.model.training["synthetic"]
        return write_table(batches, out, kind, overwrite=overwrite, metadata={"data": SYNTHETIC} if synthetic else None)

    def _row(self, patient_id: str) -> int:
        """The patient's latest case."""
        row = (self.cases["patient_id"] == patient_id).arg_true().last()
        if row is None:
            raise OptionError(
                f"--patient {patient_id} is not among those who can be scored. Check the identifier and the cohort."
            )
        return int(str(row))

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

    def explanation(self, patient_id: str | None, limit: int) -> pl.DataFrame:
        """The events that move the last column's risk most: for one patient, or on average."""
        context, column = self.context, len(self.columns) - 1
        code, name, _ = self.model.columns.row(self.columns[column])
        if patient_id is None:
            patients = self.cases["patient"].to_numpy()
            with context.progress.task("Explaining"):
                effects = explain_overall(
                    self.pipeline, self.histories, self.at_risk, patients, context, budget=_EXPLANATION_BUDGET
                )
            if (effects := effects.filter(disease=column).drop("disease")).is_empty():
                context.progress.notice("No event is shared by five patients at risk. Try --patient.")
            return effects.head(limit).select(
                pl.lit(code).alias("disease"), pl.lit(name).alias("disease_name"), pl.all()
            )
        row = self._row(patient_id)
        if not self.at_risk[row, column]:
            raise OptionError(f"Patient {patient_id} is not at risk of {name} ({code}): they have had it, or cannot.")
        history = self.histories.take(slice(row, row + 1))
        effects = explain_case(self.pipeline, history, column, context)
        largest = effects.sort(pl.col("effect").abs(), descending=True, maintain_order=True).head(limit)
        return largest.sort("effect", descending=True, maintain_order=True).select(
            pl.lit(code).alias("disease"),
            pl.lit(name).alias("disease_name"),
            pl.lit(float(self.pipeline.risks(history)[0, column])).alias("risk"),
            pl.all(),
        )


def _distinct(names: list[str]) -> list[str]:
    seen: dict[str, int] = {}
    for number, name in enumerate(names):
        seen[f"{name} ({number})" if name in seen else name] = number
    return list(seen)
