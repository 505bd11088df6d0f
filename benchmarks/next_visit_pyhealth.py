"""PyHealth's side of `next_visit`, run in its own environment: a multi-label network with early stopping."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from pyhealth.datasets import MIMIC3Dataset, get_dataloader
from pyhealth.models import MLP
from pyhealth.tasks import BaseTask
from pyhealth.trainer import Trainer

CODES = {"diagnoses_icd": "icd9_code", "procedures_icd": "icd9_code", "prescriptions": "drug", "labevents": "itemid"}
# Of seven settings of its MLP and its logistic regression, tried on the first fold.
SETTINGS = {"quickest": {"patience": 3}, "most accurate": {"patience": 10, "weight_decay": 1e-3}}


class NextVisit(BaseTask):
    task_name = "next_visit"
    input_schema = dict.fromkeys(CODES, "multi_hot")
    output_schema = {"diseases": "multilabel"}  # noqa: RUF012

    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def pre_filter(self, df):
        return df.filter(pl.col("patient_id").is_in(list(self.cases)))

    def __call__(self, patient):
        cutoff, diseases = self.cases[patient.patient_id]
        sample = {"patient_id": patient.patient_id, "diseases": diseases}
        for table, column in CODES.items():
            events = patient.get_events(table, end=cutoff, return_df=True)
            if table == "labevents":
                events = events.filter(pl.col("labevents/flag") == "abnormal")
            sample[table] = events[f"{table}/{column}"].drop_nulls().unique().to_list()
        return [sample]


def main(data, pairs_path, out, cache, cores):
    pairs = pl.read_parquet(pairs_path)
    cases = pairs.group_by("patient_id").agg(pl.first("cutoff", "fold"), pl.col("disease").filter(pl.col("label") == 1))
    dataset = MIMIC3Dataset(root=data, tables=list(CODES), cache_dir=cache, num_workers=int(cores))
    dataset.tables.remove("icustays")  # It is loaded by default, and neither side uses it.
    samples = dataset.set_task(NextVisit({patient: (cutoff, got) for patient, cutoff, _, got in cases.rows()}))
    diseases = list(samples.output_processors["diseases"].label_vocab)

    def loader(patients, shuffle=False):
        rows = [row for patient in patients for row in samples.patient_to_index[patient]]
        return get_dataloader(samples.subset(rows), batch_size=64, shuffle=shuffle)

    def scores(fold, settings):
        training = cases.filter(pl.col("fold") != fold)["patient_id"].sort().shuffle(0).to_list()
        trainer = Trainer(model=MLP(dataset=samples), metrics=["hamming_loss"], enable_logging=False)
        aside = len(training) // 10
        stopping = {"epochs": 50, "monitor": "loss", "monitor_criterion": "min"}
        trainer.train(loader(training[aside:], shuffle=True), loader(training[:aside]), **stopping, **settings)
        _, risks, _, patients = trainer.inference(
            loader(cases.filter(fold=fold)["patient_id"]), return_patient_ids=True
        )
        owners = np.repeat(patients, len(diseases))
        return pl.DataFrame({"patient_id": owners, "disease": diseases * len(patients), "score": risks.ravel()})

    seconds = {}
    for name, settings in SETTINGS.items():
        wall, cpu = time.perf_counter(), time.process_time()
        found = pl.concat(scores(fold, settings) for fold in cases["fold"].unique())
        pairs.drop("score").join(found, on=["patient_id", "disease"]).write_parquet(Path(out, f"{name}.parquet"))
        seconds[name] = time.perf_counter() - wall, time.process_time() - cpu
    Path(out, "seconds.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
