"""A fitted model as the Python API gives it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import polars as pl
from attrs import asdict

from ehrflow.keywords import (
    Data,
    PathLike,
    RecalibrationKeywords,
    ScoringKeywords,
    StudyKeywords,
    claim_out,
    read_keywords,
)
from ehrflow.models import model, storage
from ehrflow.models.card import model_card
from ehrflow.models.care_list import Request
from ehrflow.models.cohort import patients_for
from ehrflow.models.prediction import Patients
from ehrflow.models.recalibration import recalibrate_model
from ehrflow.models.similar_events import similar_events
from ehrflow.models.tables import RISKS, VECTORS
from ehrflow.models.validation import validate_model
from ehrflow.result import StudyResult, conduct
from ehrflow_core import OptionError
from ehrflow_core.outputs import check_table


class Model(model.Model):
    """A pipeline fitted on all of a data set. Each method takes `data` and keywords as `ehrflow.load` does.

    `source` defaults to the model's own. `as_of` is the last day of the records to use, and `cases` gives each
    patient cutoffs of their own.

    >>> import ehrflow, ehrflow.testing
    >>> records = ehrflow.testing.sample_records()
    >>> fitted = ehrflow.fit(records, rep="counts", pred="lr", top=3, progress=False)
    >>> fitted.predict(records, limit=1, progress=False).columns[:4]
    ['patient_id', 'disease', 'name', 'risk']
    """

    @classmethod
    def load(cls, path: PathLike) -> Model:
        """Open the folder that `fit` or `save` wrote."""
        return cls(**asdict(storage.load_model(Path(path)), recurse=False))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        storage.save_model(self, Path(path), overwrite=overwrite)

    @property
    def card(self) -> str:
        """The model card, in Markdown."""
        return model_card(self)

    def predict(
        self,
        data: Data = None,
        *,
        limit: int | None = None,
        highest: int | str | None = None,
        reasons: int = 0,
        **keywords: Unpack[ScoringKeywords],
    ) -> pl.DataFrame:
        """Each patient's risks, highest first, or only the first `limit` of them.

        With `highest`, such as "2%" or 100, it lists the patients at highest risk of each outcome instead, with up to
        `reasons` for each.
        """
        request = Request.of(limit, highest, reasons)
        with self._patients(data, keywords) as patients:
            return pl.concat(request.rows(patients))

    def embed(self, data: Data = None, **keywords: Unpack[ScoringKeywords]) -> pl.DataFrame:
        """patient_id and one column for each feature."""
        with self._patients(data, keywords, risks=False) as patients:
            return pl.concat(patients.embeddings())

    def write_predictions(
        self,
        data: Data,
        out: PathLike,
        *,
        limit: int | None = None,
        highest: int | str | None = None,
        reasons: int = 0,
        overwrite: bool = False,
        **keywords: Unpack[ScoringKeywords],
    ) -> int:
        """`predict` straight to CSV or Parquet, a batch at a time. Returns the number of rows."""
        request = Request.of(limit, highest, reasons)
        with claim_out(data, {**keywords, "out": out, "as_of": None}):
            check_table(Path(out), RISKS, overwrite=overwrite)
            with self._patients(data, keywords) as patients:
                return patients.write(request.rows(patients), Path(out), RISKS, overwrite)

    def write_embeddings(
        self, data: Data, out: PathLike, *, overwrite: bool = False, **keywords: Unpack[ScoringKeywords]
    ) -> int:
        """`embed` straight to CSV or Parquet, a batch at a time. Returns the number of rows."""
        with claim_out(data, {**keywords, "out": out, "as_of": None}):
            check_table(Path(out), VECTORS, overwrite=overwrite)
            with self._patients(data, keywords, risks=False) as patients:
                return patients.write(patients.embeddings(), Path(out), VECTORS, overwrite)

    def explain(
        self,
        data: Data = None,
        *,
        disease: str | int,
        patient: str | int | None = None,
        limit: int = 20,
        **keywords: Unpack[ScoringKeywords],
    ) -> pl.DataFrame:
        """The events that drive a `disease`, overall or for one `patient`. `effect` is the risk lost without each."""
        with self._patients(
            data, {**keywords, "targets": [self.outcome_called(str(disease))]}, living=patient is None
        ) as patients:
            return patients.explanation(None if patient is None else str(patient), _limit(limit))

    def similar_events(self, event: str, *, limit: int = 10) -> pl.DataFrame:
        """The events whose vectors are nearest to this code or name, by cosine."""
        return similar_events(self, str(event), _limit(limit))

    def similar_patients(
        self, data: Data = None, *, patient: str | int, limit: int = 10, **keywords: Unpack[ScoringKeywords]
    ) -> pl.DataFrame:
        """The patients of `data` whose features are nearest to this one's, by cosine."""
        with self._patients(data, keywords, risks=False) as patients:
            return patients.similar_patients(str(patient), _limit(limit))

    def validate(self, data: Data = None, *, explain: bool = True, **keywords: Unpack[StudyKeywords]) -> StudyResult:
        """Score the model on other data, without refitting."""
        return conduct(partial(validate_model, self), data, {**keywords, "explain": explain})

    def recalibrate(self, data: Data = None, **keywords: Unpack[RecalibrationKeywords]) -> Model:
        """A copy whose risks are fitted to this data, saved if `out` is given. Its `recalibration` tells how well."""
        (settings, tables, progress), out = read_keywords(data, keywords), keywords.get("out")
        with claim_out(data, keywords):
            folder, overwrite = None if out is None else Path(out), keywords.get("overwrite", False)
            return Model(
                **asdict(recalibrate_model(self, settings, tables, folder, overwrite, progress).model, recurse=False)
            )

    def _patients(
        self, data: Data, keywords: Mapping[str, Any], *, risks: bool = True, living: bool = True
    ) -> AbstractContextManager[Patients]:
        settings, tables, progress = read_keywords(data, {**keywords, "as_of": None})
        return patients_for(self, settings, tables, keywords.get("as_of"), progress, risks=risks, living=living)

    def _repr_markdown_(self) -> str:
        return self.card


def _limit(limit: int) -> int:
    if limit < 1:
        raise OptionError(f"--limit must be at least 1, not {limit}.")
    return limit
