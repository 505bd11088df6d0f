"""A 10-fold `pdps` study at the paper's scale, beside gensim's skip-gram with the authors' settings, fold by fold.

The peer takes over three core-minutes a fold at full scale, so `folds` lets both sides run only the first few.
"""

from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from attrs import evolve
from gensim.models import Word2Vec

from benchmarks.timing import Row, time_call
from ehrflow.config.pipelines import parse
from ehrflow.config.questions import question_of
from ehrflow.config.settings import Settings
from ehrflow.engine.fold_run import run_fold
from ehrflow.engine.parallel import side_by_side
from ehrflow.engine.study_data import StudyData
from ehrflow_core import Context, EventVectors, Floats, Records, Timelines, one_core, usable_cores
from ehrflow_core.metrics import mean_auc
from ehrflow_plugins.evaluators.last_admission import LastAdmission
from ehrflow_plugins.predictors.similarity.pdps import Pdps
from ehrflow_plugins.representers.event2vec import FittedEvent2Vec
from ehrflow_plugins.representers.event2vec.tokens import Tokenizer
from ehrflow_plugins.representers.event2vec.vectors import unit_rows
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.simulator.profiles import PROFILES
from ehrflow_plugins.sources.mimic import Mimic

PATIENTS = 5_770  # A few make no case, which leaves about 5,600 sequences.
FOLDS = 10


def measure(scale: float = 1.0, folds: int = FOLDS) -> list[Row]:
    """Both sides start from loaded records and end with scores for the first `folds` test folds."""
    context = Context(jobs=usable_cores())
    records = _hospital(round(PATIENTS * scale))
    study = LastAdmission(folds=FOLDS).design(records, question_of(Settings.of({"grouping": "exact"})), context)
    study_data = StudyData.of(records, Timelines.of(records), study, extras=False)
    pipelines = [parse("event2vec/pdps(clip=true length-weight=0)", Settings.of({}))]
    with one_core():
        runs, ours = time_call(lambda: side_by_side(context, "", run_fold, range(folds), study_data, pipelines, False))
        peer_scores, peer = time_call(lambda: [_skip_gram(study_data, fold, context) for fold in range(folds)])

    def auc(scores: list[Floats]) -> float:
        """The mean over folds: the peer's scores are not calibrated, so pooling them would count against it."""
        tested = (study_data.rows("scored", study.patient_folds == fold) for fold in range(folds))
        pairs = zip(scores, tested, strict=True)
        return float(np.mean([mean_auc(found, study.labels[rows], study.eligible[rows]) for found, rows in pairs]))

    work = (
        f"`pdps`, {folds} of {FOLDS} folds: {len(study.scored):,} sequences, {len(records.events):,} tokens, "
        f"{len(study.diseases)} diseases"
    )
    quality = f"AUC {auc([run.risks for (run,) in runs]):.3f} against {auc(peer_scores):.3f}"
    return [Row(work, ours, "gensim's skip-gram at 350/23", peer, quality)]


def _hospital(patients: int) -> Records:
    """Everyone comes back, and has as many events as the paper's sequences: about 350."""
    usual = PROFILES["intensive-care"]
    drugs, labs = evolve(usual.drugs, per_stay=30), evolve(usual.labs, per_stay=84)
    profile, context = evolve(usual, returning=1, drugs=drugs, labs=labs), Context(seed=41)
    with TemporaryDirectory() as folder:
        write_hospital(Path(folder), layout="mimic", patients=patients, context=context, profile=profile, notes=False)
        return Mimic().load(folder, context)


def _skip_gram(study_data: StudyData, fold: int, context: Context) -> Floats:
    """gensim's defaults on every core, then the paper's `pdps` too, with its decay chosen on the training patients."""
    training = ~study_data.held_out(fold)
    timelines = study_data.timelines.cut(study_data.whole.filter(training[study_data.whole["patient"].to_numpy()]))
    tokenizer = Tokenizer(abnormal_only=False, demographics=False, repeats=True)
    keys = tokenizer.candidates(timelines)["key"]
    sequences = tokenizer.sequences(timelines, keys)
    sentences = [sequences.tokens[start:stop].tolist() for start, stop in pairwise(sequences.offsets)]
    learned = Word2Vec(sentences, sg=1, vector_size=350, window=23, workers=context.jobs).wv
    kept = tuple(keys.gather(learned.index_to_key))
    vectors = EventVectors(kept, kept, unit_rows(learned.vectors), learned.expandos["count"])
    transform, rows = FittedEvent2Vec(tokenizer, vectors).transform, study_data.rows("trains", training)
    fitted = Pdps(clip=True, length_weight=0).fit(
        transform(study_data.histories(rows)), study_data.study.labels_of(rows), context
    )
    return fitted.predict(
        transform(study_data.histories(study_data.rows("scored", study_data.study.patient_folds == fold)))
    )


if __name__ == "__main__":
    print(*measure(), sep="\n")
