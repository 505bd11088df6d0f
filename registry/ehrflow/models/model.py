"""A pipeline fitted on all of a data set, with what is needed to use it elsewhere."""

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
from ehrflow.engine.state import fitted_class
from ehrflow.studies.preparation import prepare
from ehrflow_core import HasCardNote, OptionError, Progress
from ehrflow_core.questions import find_disease


@attrs.frozen(eq=False, kw_only=True, repr=False)
class Model:
    """It holds no patient identifier and no note text."""

    pipeline: FittedPipeline
    study_file: dict[str, Any]  # every setting and option, but not where the data was
    plugins: dict[str, str]  # the distribution and version of each one used
    diseases: pl.DataFrame  # disease, name
    known_codes: tuple[str, ...]
    units: dict[str, str] | None  # of its measurements, by key; None if it learned all units and answers pooled
    training: dict[str, Any]  # how many patients, events and cases; whether synthetic
    card_notes: tuple[str, ...]

    def reading(self, settings: Settings, data: InMemory) -> Settings:
        """The settings, with descriptors normalised as in training, and the model's source unless they name one."""
        source = settings.source or (self.study_file.get("source") if data is None else None)
        return settings.but(source=source, keep_drug_spellings=self.study_file["keep-drug-spellings"])

    def column_of(self, text: str, flag: str = "--disease") -> int:
        found = find_disease(text, self.diseases, self.study_file["grouping"], flag)
        return self.diseases["disease"].to_list().index(found)

    def __repr__(self) -> str:
        settings, cases = self.study_file, self.training["cases"]
        return f"<Model {settings['rep']}/{settings['pred']}: {len(self.diseases)} diseases, {cases:,} training cases>"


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
        everyone = np.ones(len(result.patient_ids), dtype=bool)
        fitted = Fold(study_data, ~everyone, np.zeros(0, dtype=int), context).fit(pipeline)
        training = {name: result.data[name] for name in ("patients", "encounters", "events", "synthetic")}
        notes = [part.card_note for part in (*plugins, *fitted.parts) if isinstance(part, HasCardNote)]
        return Model(
            pipeline=fitted,
            study_file={name: value for name, value in result.study_file.items() if name != "data"},
            plugins=result.plugins,
            diseases=study_data.study.diseases,
            known_codes=tuple(known := study_data.shared_codes()),
            units={key: study_data.units[key] for key in known if key in study_data.units},
            training=training | {"cases": len(study_data.rows("trains", everyone))},
            card_notes=tuple(dict.fromkeys([*notes, *notices_of(context)])),
        )
