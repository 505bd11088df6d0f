import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from ehrflow_core import Context, OptionError
from ehrflow_core.codes import group_codes
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.simulator.command import simulate
from ehrflow_plugins.sources.mimic import Mimic
from ehrflow_plugins.sources.warehouse import Warehouse


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize(
    ("layout", "file_format"),
    [("mimic", "csv"), ("mimic-iv", "csv.gz"), ("warehouse", "csv"), ("warehouse", "parquet")],
)
def test_the_real_loaders_read_it(tmp_path, layout, file_format):
    write_hospital(tmp_path, layout=layout, patients=500, context=Context(), file_format=file_format)
    records = (Warehouse() if layout == "warehouse" else Mimic()).load(str(tmp_path), Context())
    assert records.synthetic
    assert len(records.patients) == 500
    assert records.shared_calendar == (layout == "warehouse")
    assert {"diagnosis", "lab", "medication", "procedure"} <= set(records.codes["kind"])
    assert group_codes(records.codes, "ccs")["disease"].n_unique() > 100
    assert records.events["abnormal"].any()
    assert any("overlaps" in tally.reason for tally in records.tally)
    text = " ".join(note for batch in records.notes() for note in batch.notes["text"])
    assert all(cue in text for cue in ("Patient denies", "Mother had", '"I feel ready"'))


@pytest.mark.parametrize(("layout", "sample"), [("mimic", "mimic-iii-demo"), ("mimic-iv", "mimic-iv-demo")])
def test_columns_are_those_of_mimic(tmp_path, samples, layout, sample):
    write_hospital(tmp_path, layout=layout, patients=3, context=Context())
    compared = 0
    for path in tmp_path.rglob("*.csv"):
        for real in (samples / sample).rglob(f"{path.name}*"):
            if len(ours := pl.read_csv(path, infer_schema=False)):
                assert [name.lower() for name in ours.columns] == pl.read_csv(
                    real, infer_schema=False, n_rows=1
                ).columns
                compared += 1
    assert compared >= 8


def test_the_seed_decides_every_byte(tmp_path):
    for name, context in {"a": Context(), "b": Context(jobs=2), "c": Context(seed=1)}.items():
        write_hospital(tmp_path / name, layout="mimic", patients=40, context=context, file_format="csv.gz")
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_identifiers_stay_unique_across_batches(tmp_path):
    options = {"profile": "intensive-care", "file_format": "parquet", "notes": False}
    write_hospital(tmp_path, layout="mimic", patients=1500, context=Context(), **options)
    for table, column in (("PATIENTS", "SUBJECT_ID"), ("ADMISSIONS", "HADM_ID"), ("LABEVENTS", "ROW_ID")):
        assert pl.read_parquet(tmp_path / f"{table}.parquet", columns=[column])[column].is_unique().all()


def stays_with(folder, signal):
    """Each stay, whether it has heart failure, and what its predecessor and its emergency-room visit showed."""
    write_hospital(folder, layout="mimic", patients=1500, context=Context(), signal=signal, file_format="parquet")
    tables = {path.stem: pl.read_parquet(path) for path in folder.glob("*.parquet")}

    def has(rows):
        return pl.col("HADM_ID").is_in(rows["HADM_ID"].drop_nulls().implode())

    notes = tables["NOTEEVENTS"]
    named = notes.filter(pl.col("TEXT").str.contains("congestive heart failure"))
    denied = notes.filter(pl.col("TEXT").str.contains("(No evidence of|denies|negative for) congestive heart failure"))
    stays = tables["ADMISSIONS"].sort("SUBJECT_ID", "ADMITTIME")
    stays = stays.with_columns(failure=has(tables["DIAGNOSES_ICD"].filter(ICD9_CODE="4280")))
    earlier = {
        "cause": has(tables["DIAGNOSES_ICD"].filter(pl.col("ICD9_CODE").is_in(["41401", "42731", "4280"]))),
        "named": has(named) & ~has(denied),
        "denied": has(denied),
    }
    stays = stays.with_columns(**{name: flag.shift().over("SUBJECT_ID") for name, flag in earlier.items()})
    return stays.drop_nulls("cause"), tables["LABEVENTS"]


@pytest.mark.parametrize(
    ("signal", "telling"),
    [("normal", {"cause", "named"}), ("random", set()), ("notes", {"named"}), ("negated-notes", {"denied"})],
)
def test_only_the_chosen_signal_foretells_a_diagnosis(tmp_path, signal, telling):
    stays, _ = stays_with(tmp_path, signal)
    for clue in ("cause", "named", "denied"):
        auc = roc_auc_score(stays["failure"], stays[clue])
        assert auc > 0.7 if clue in telling else abs(auc - 0.5) < 0.05, clue


def test_emergency_room_labs_give_a_random_future_away(tmp_path):
    stays, labs = stays_with(tmp_path, "random")
    ahead = (pl.col("ADMITTIME") - pl.col("CHARTTIME")).dt.total_hours().is_between(0, 6)
    early = stays.join(labs.filter(pl.col("HADM_ID").is_null(), FLAG="abnormal"), on="SUBJECT_ID").filter(ahead)
    marker = early.filter("failure")["ITEMID"].mode()[0]
    seen = np.isin(stays["HADM_ID"], early.filter(ITEMID=marker)["HADM_ID"])
    assert roc_auc_score(stays["failure"], seen) > 0.99


def test_overwrite_replaces_only_a_simulation(tmp_path):
    out = tmp_path / "out"
    assert "synthetic" in simulate(out, patients=1, context=Context())
    with pytest.raises(OptionError, match="--overwrite"):
        simulate(out, patients=2, context=Context())
    simulate(out, layout="warehouse", patients=2, overwrite=True, context=Context())
    (out / "SYNTHETIC.txt").unlink()
    before = contents(out)
    with pytest.raises(OptionError):
        simulate(out, patients=3, overwrite=True, context=Context())
    assert contents(out) == before
