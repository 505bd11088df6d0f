"""A fitted model, as the Python API and the command line use it."""

import datetime as dt
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from attrs import frozen

from ehrflow.arguments import Data, PathLike, progress_of, request_of
from ehrflow.config.options import read_value
from ehrflow.config.settings import Request
from ehrflow.engine.loading import SYNTHETIC, InMemory, opened
from ehrflow.engine.parallel import running
from ehrflow.models.card import model_card
from ehrflow.models.model import Trained
from ehrflow.models.prediction import Scoring, disease_number
from ehrflow.models.similar_events import similar_events
from ehrflow.models.storage import load_model, save_model
from ehrflow.models.validation import validate_model
from ehrflow.studies.results import StudyResult
from ehrflow.studies.runner import Output
from ehrflow_core import OptionError, Progress
from ehrflow_core.outputs import check_table, write_table


@frozen(eq=False, repr=False)
class Model:
    """Each method takes `data` and settings as `ehrflow.load` does. `source` defaults to the model's own.

    `as_of` is the last day of the history; without it, each patient's own last record is.
    """

    trained: Trained

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        return cls(load_model(Path(path)))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        save_model(self.trained, Path(path), overwrite=overwrite)

    @property
    def diseases(self) -> pl.DataFrame:
        return self.trained.diseases

    @property
    def card(self) -> str:
        """The model card, in Markdown."""
        return model_card(self.trained)

    def predict(self, data: Data = None, *, limit: int | None = None, **settings: Any) -> pl.DataFrame:
        """patient_id, disease, name and risk: each patient's new diseases, likeliest first, or the first `limit`."""
        with self._scoring(data, **settings) as scoring:
            return pl.concat(scoring.predictions(limit and _limit(limit)))

    def embed(self, data: Data = None, **settings: Any) -> pl.DataFrame:
        """patient_id and one column for each feature."""
        with self._scoring(data, **settings) as scoring:
            return pl.concat(scoring.embeddings())

    def write_predictions(
        self, data: Data, out: PathLike, *, limit: int | None = None, overwrite: bool = False, **settings: Any
    ) -> int:
        """`predict` straight to CSV or Parquet, a batch at a time. Returns the number of rows."""
        check_table(Path(out), overwrite=overwrite)
        with self._scoring(data, **settings) as scoring:
            return self._write(scoring, scoring.predictions(limit and _limit(limit)), out, overwrite)

    def write_embeddings(self, data: Data, out: PathLike, *, overwrite: bool = False, **settings: Any) -> int:
        """`embed` straight to CSV or Parquet, a batch at a time. Returns the number of rows."""
        check_table(Path(out), overwrite=overwrite)
        with self._scoring(data, **settings) as scoring:
            return self._write(scoring, scoring.embeddings(), out, overwrite)

    def explain(
        self,
        data: Data = None,
        *,
        disease: str | int,
        patient: str | int | None = None,
        limit: int = 20,
        **settings: Any,
    ) -> pl.DataFrame:
        """The events that drive a disease. `effect` is how far the risk falls when the event is taken out."""
        disease_number(self.trained, str(disease))  # An unknown disease is refused before the data is read.
        with self._scoring(data, **settings) as scoring:
            return scoring.explanation(str(disease), None if patient is None else str(patient), _limit(limit))

    def similar_events(self, event: str, *, limit: int = 10) -> pl.DataFrame:
        """The events whose vectors are nearest to this code or name, by cosine."""
        return similar_events(self.trained, str(event), _limit(limit))

    def similar_patients(
        self, data: Data = None, *, patient: str | int, limit: int = 10, **settings: Any
    ) -> pl.DataFrame:
        """The patients of `data` whose features are nearest to this one's, by cosine."""
        with self._scoring(data, **settings) as scoring:
            return scoring.similar_patients(str(patient), _limit(limit))

    def validate(
        self,
        data: Data = None,
        *,
        out: PathLike | None = None,
        overwrite: bool = False,
        explain: bool = True,
        progress: bool | Progress = True,
        **settings: Any,
    ) -> StudyResult:
        """Score the model on other data, without refitting."""
        return validate_model(
            self.trained,
            *self._request(data, settings),
            Output.at(out, overwrite, explain=explain),
            progress_of(progress),
        )

    def _request(self, data: Data, settings: dict[str, Any]) -> tuple[Request, InMemory]:
        """Descriptors are normalised as they were in training."""
        (request, tables), own = request_of(data, settings), self.trained.study_file
        if tables is None and request.settings.source is None:
            request = request.but(source=own.get("source"))
        return request.but(keep_drug_spellings=own["keep-drug-spellings"]), tables

    @contextmanager
    def _scoring(
        self, data: Data, *, as_of: str | dt.date | None = None, progress: bool | Progress = True, **settings: Any
    ) -> Iterator[Scoring]:
        request, tables = self._request(data, settings)
        day = read_value(as_of, dt.date | None, "--as-of")
        with running(request.settings, progress_of(progress)) as context:
            with opened(request, tables, context) as records:
                scoring = Scoring.of(self.trained, records, day, context)
            if self._is_synthetic(scoring):
                context.progress.notice(SYNTHETIC if records.synthetic else "The model was fitted on synthetic data.")
            yield scoring

    def _is_synthetic(self, scoring: Scoring) -> bool:
        return bool(scoring.met.labelled.synthetic or self.trained.training["synthetic"])

    def _write(self, scoring: Scoring, batches: Iterator[pl.DataFrame], out: PathLike, overwrite: bool) -> int:
        marks = {"data": SYNTHETIC} if self._is_synthetic(scoring) else None
        return write_table(batches, Path(out), overwrite=overwrite, metadata=marks)

    def __repr__(self) -> str:
        settings, cases = self.trained.study_file, self.trained.training["cases"]
        return f"<Model {settings['rep']}/{settings['pred']}: {len(self.diseases)} diseases, {cases:,} training cases>"

    def _repr_markdown_(self) -> str:
        return self.card


def _limit(limit: int) -> int:
    if limit < 1:
        raise OptionError(f"--limit must be at least 1, not {limit}.")
    return limit
