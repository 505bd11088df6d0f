"""A pipeline fitted on all of a data set, with what is needed to use it elsewhere."""

from typing import Any

import attrs
import numpy as np
import polars as pl

from ehrflow.config.pipelines import pipelines_of
from ehrflow.config.settings import Request
from ehrflow.engine.fitted import FittedPipeline
from ehrflow.engine.fitting import Fitter
from ehrflow.engine.loading import InMemory
from ehrflow.engine.parallel import notices_of, running
from ehrflow.engine.state import fitted_class
from ehrflow.models.coverage import shared_codes
from ehrflow.studies.preparation import prepare
from ehrflow_core import HasCardNote, OptionError, Progress


@attrs.frozen(eq=False, kw_only=True)
class Trained:
    """It holds no patient identifier and no note text."""

    pipeline: FittedPipeline
    study_file: dict[str, Any]  # every setting and option, but not where the data was
    plugins: dict[str, str]  # the distribution and version of each one used
    diseases: pl.DataFrame  # disease, name
    known_codes: tuple[str, ...]
    training: dict[str, Any]  # how many patients, events and cases; whether synthetic
    card_notes: tuple[str, ...]


def train(request: Request, data: InMemory, progress: Progress | None, *, to_save: bool) -> Trained:
    pipeline, *others = pipelines_of(request)
    if others:
        raise OptionError("fit takes one pipeline. Name it with --rep and --pred.")
    plugins = [step.plugin for step in pipeline.predictor.walk()]
    for plugin in plugins if to_save else ():
        fitted_class(plugin)  # One that cannot be saved is refused before the work.
    request = request.but(rep=pipeline.rep, pred=pipeline.pred, pipelines=(), search=())
    with running(request.settings, progress) as context:
        prepared = prepare(request, data, [pipeline], context)
        material, everyone = prepared.material, np.ones(len(prepared.patient_ids), dtype=bool)
        fitted = Fitter(material, ~everyone, np.zeros(0, dtype=int), context).fit(pipeline)
        training = {name: prepared.data[name] for name in ("patients", "encounters", "events", "synthetic")}
        notes = [part.card_note for part in (*plugins, *fitted.parts) if isinstance(part, HasCardNote)]
        return Trained(
            pipeline=fitted,
            study_file={name: value for name, value in prepared.study_file.items() if name != "data"},
            plugins=prepared.versions,
            diseases=material.study.diseases,
            known_codes=tuple(shared_codes(material.timelines.cut(material.learners))),
            training=training | {"cases": len(material.rows("trains", everyone))},
            card_notes=tuple(dict.fromkeys([*notes, *notices_of(context)])),
        )
