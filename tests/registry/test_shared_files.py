"""No file that users share holds a text that fewer than five patients have."""

import numpy as np
import polars as pl
import pytest

import ehrflow
from ehrflow.config.discovery import catalogue
from tests.builders import hospital, write_tables

# Four patients, with many rows each, have every one of these texts.
SECRET = "qzxwv"
FEW = 4
SMALL = {"last-admission.folds": 2, "sda.epochs": 1, "rf.trees": 3, "multitask.members": 1, "topics.count": 3}
PAIRS = {"timeline": "multitask", "event2vec": "pdps"}


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    tables = hospital(120)
    stays = tables["encounters"]
    few = stays["patient_id"].value_counts().sort("count", "patient_id", descending=True)["patient_id"][:FEW]
    is_few = pl.col("patient_id").is_in(few.implode())

    def secretly(column, usual):
        return pl.when(is_few).then(pl.lit(f"{SECRET} {column}")).otherwise(usual).alias(column)

    def rows(on=stays, **texts):
        planted = on.filter(is_few).select("patient_id", "encounter_id", date="start", **texts)
        return pl.concat([planted.with_columns(pl.col("date").dt.offset_by(f"{hour}h")) for hour in range(6)])

    def text(name):
        return pl.lit(f"{SECRET}{name}")

    lasts = stays.unique("patient_id", keep="last")
    planted = {
        "diagnoses": [
            rows(code=text("old"), system=pl.lit("LOCAL"), name=text("title")),
            rows(lasts, code=text("new"), system=text("system")),
            rows(lasts, code=pl.lit("0309"), system=pl.lit("ICD9CM")),
        ],
        "medications": [rows(code=text("drug"))],
        "labs": [
            rows(code=text("lab"), value=pl.lit(1.5), unit=text("unit"), flag=pl.lit("abnormal")),
            rows(code=pl.lit("sodium"), value=pl.lit(1.5), unit=text("other")),
            rows(code=pl.lit("urea"), value=pl.lit(1.5), unit=text("only")),
        ],
        "notes": [rows(text=pl.lit(f"Mr {SECRET} has gout."))],
    }
    tables |= {name: pl.concat([tables[name], *more], how="diagonal") for name, more in planted.items()}
    tables["observations"] = rows(code=pl.lit("housing"), value=text("answer"))
    tables["procedures"] = rows(code=text("operation"))
    tables["patients"] = tables["patients"].with_columns(
        secretly("race", "race"),
        secretly("sex", "sex"),
        secretly("site", pl.when(pl.col("sex") == "F").then(pl.lit("north")).otherwise(pl.lit("south"))),
    )
    tables["encounters"] = stays.with_columns(secretly("type", pl.lit("inpatient")))
    renamed = {name: table.with_columns(pl.col("^.*_id$") + SECRET) for name, table in tables.items()}
    return ehrflow.load(write_tables(renamed, tmp_path_factory.mktemp("extract")), source="warehouse", progress=False)


def leaks(folder):
    """Where the planted texts are, or leprosy, the name of the one real code planted."""
    found = {}
    for file in folder.rglob("*.*"):
        if file.suffix == ".npz":
            content = b"".join(array.tobytes().replace(b"\0", b"") for array in np.load(file).values())
        else:
            content = b"" if file.name == "predictions.parquet" else file.read_bytes()
        for word in (SECRET.encode(), b"leprosy", b"present:gout"):
            # Every topics model holds the whole lexicon.
            if (at := content.lower().find(word)) >= 0 and not (word == b"leprosy" and b'"lexicon"' in content):
                found[str(file.relative_to(folder)), word] = content[max(at - 60, 0) : at + 40]
    return found


def pipelines():
    """Every built-in representer and predictor at least once, but those that need something more."""
    names = {role: [plugin.name for plugin in catalogue().of_role(role)] for role in ("representer", "predictor")}
    plain = [name for name in names["representer"] if name not in (*PAIRS, "pretrained", "covariates")]
    plain.append("covariates(columns=race)")
    others = [name for name in names["predictor"] if name not in (*PAIRS.values(), "lr", "pdes", "cf", "sklearn")]
    return [("+".join(plain), "lr"), *PAIRS.items(), *(("event2vec", name) for name in ("pdes", "cf", *others))]


@pytest.mark.parametrize(("rep", "pred"), pipelines())
def test_a_model_holds_no_rare_text(extract, tmp_path, rep, pred):
    ehrflow.fit(extract, rep=rep, pred=pred, grouping="exact", options=SMALL, out=tmp_path / "out", progress=False)
    assert leaks(tmp_path) == {}


@pytest.mark.parametrize("grouping", ["exact", "category"])
def test_a_study_holds_no_rare_text(extract, tmp_path, grouping):
    chosen = ["timeline/lr", "event2vec/pdps", "counts+topics/lr"] if grouping == "exact" else ["counts/lr"]
    ehrflow.compare(extract, chosen, grouping=grouping, options=SMALL, out=tmp_path / "out", progress=False)
    assert leaks(tmp_path) == {}


def test_rules_and_sites_name_nothing_rare(extract, tmp_path):
    question = {"outcome": ["thyroid=dx:244,030", "new=drug:q*,amiodarone"], "horizons": "1y", "cohort": "drug:*"}
    asked = question | {"rep": "counts", "pred": "lr", "progress": False}
    ehrflow.run(extract, test_by="site", out=tmp_path / "study", **asked)
    ehrflow.fit(extract, out=tmp_path / "model", **asked).validate(extract, out=tmp_path / "validation", progress=False)
    assert leaks(tmp_path) == {}


def test_subgroups_a_pretrained_model_and_a_strangers_classifier_name_nothing_rare(extract, tmp_path):
    asked = {"rep": "counts", "pred": "sklearn", "sklearn": {"estimator": "LinearSVC"}, "top": 2, "progress": False}
    ehrflow.run(extract, subgroups=["site", "race"], out=tmp_path / "study", **asked)
    ehrflow.fit(extract, out=tmp_path / "model", **asked)
    ehrflow.pretrain(extract, out=tmp_path / "pretrained", progress=False)
    assert leaks(tmp_path) == {}


def test_a_file_of_cases_among_the_tables_is_not_listed_as_unread(tmp_path):
    tables = hospital(60)
    cases = tables["encounters"].select("patient_id", cutoff="end", back=pl.int_range(pl.len()) % 2)
    folder = write_tables(tables | {"cases": cases, "wards": cases}, tmp_path)
    asked = {"source": "warehouse", "rep": "demographics", "pred": "lr", "explain": False, "progress": False}
    rules = ehrflow.run(folder, cases=next(folder.glob("cases.*")), **asked).data["rules_applied"]
    (unread,) = (rule["reason"] for rule in rules if rule["table"] == "tables")
    assert ("wards" in unread, "cases" in unread) == (True, False)
