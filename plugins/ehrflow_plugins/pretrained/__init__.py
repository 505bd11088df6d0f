"""Learning once from a whole hospital, and reusing that in any study."""

import datetime as dt
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from attrs import frozen

from ehrflow_core import Context, Form, Histories, OptionError, Records, hookimpl, option
from ehrflow_core.questions import Pretraining
from ehrflow_plugins.pretrained import folder
from ehrflow_plugins.pretrained.corpus import Corpus
from ehrflow_plugins.pretrained.model import FittedPretrained
from ehrflow_plugins.representers.counts import Counts
from ehrflow_plugins.representers.event2vec import Event2Vec
from ehrflow_plugins.representers.sda import Sda
from ehrflow_plugins.representers.timeline import Timeline

_ENCODERS = [(), (Counts, Sda), (Event2Vec,)]


@frozen(kw_only=True)
class Pretrained:
    """What `ehrflow pretrain` learned: a network's hidden layers and forecasts, or the vectors of sda or event2vec."""

    needs: ClassVar[Form] = Form.HISTORIES
    gives: ClassVar[Form] = Form.MATRIX

    model: Path | None = option(None, "The folder that `ehrflow pretrain` wrote.")
    other_patients: bool = option(False, "State that nobody in this data was in the pretraining data.", per_run=True)

    @cached_property
    def _fitted(self) -> FittedPretrained:
        if self.model is None:
            raise OptionError("pretrained needs --pretrained.model MODEL. Make one with `ehrflow pretrain`.")
        return folder.read(self.model)

    @property
    def pretraining(self) -> Pretraining:
        return self._fitted.pretraining

    def fit(self, inputs: Histories, context: Context) -> FittedPretrained:
        return self._fitted

    def check_pretraining(self, encoder: Sequence[Any], out: Path, *, overwrite: bool, resume: bool) -> None:
        if tuple(map(type, encoder)) not in _ENCODERS:
            raise OptionError("pretrain takes --rep sda or --rep event2vec. Without --rep, it learns to forecast.")
        folder.check(out, overwrite=overwrite, resume=resume)

    def pretrain(
        self,
        records: Records,
        encoder: Sequence[Any],
        out: Path,
        context: Context,
        *,
        until: dt.date | None,
        reserve: float,
        resume: bool,
    ) -> Pretraining:
        corpus = Corpus.of(records, until, reserve, context, forecasts=not encoder)
        histories, parts = corpus.histories(), dict[str, Any]()
        with context.progress.task("Pretraining"):
            match encoder:
                case [Counts() as counts, Sda() as sda]:
                    parts["counts"] = counts.fit(histories, context)
                    parts["sda"] = sda.fit(parts["counts"].transform(histories), context)
                    keys = parts["counts"].keys
                case [Event2Vec() as event2vec]:
                    parts["event2vec"] = event2vec.fit(histories, context)
                    keys = parts["event2vec"].event_vectors.keys
                case _:
                    from ehrflow_plugins.pretrained._training import train

                    timeline = Timeline().fit(histories, context)
                    parts["forecaster"] = train(corpus, timeline, folder.Checkpoint(out, resume), context)
                    keys = timeline.keys.get("ever", ())
        fitted = FittedPretrained(corpus.pretraining(keys, parts), **parts)
        folder.write(fitted, out)
        return fitted.pretraining


@hookimpl
def ehrflow_representers() -> dict[str, type]:
    return {"pretrained": Pretrained}
