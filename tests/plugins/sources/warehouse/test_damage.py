"""A clean extract, damaged as real ones are, gives the clean records, a refusal, or a tally that names the damage.

Whatever loads, no fact is known earlier than in the clean extract. So nothing of a stay reaches the history before it.
"""

from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import ehrflow
from ehrflow_core import Context, DataError
from ehrflow_plugins.simulator import write_hospital
from ehrflow_plugins.sources.warehouse import Warehouse
from tests.plugins.sources.warehouse.shapes import save

EVENTS = ("diagnoses", "medications", "labs")
LONG_AGO_IF_LINKED = pl.when(pl.col("encounter_id").is_not_null()).then(pl.lit("1999-05-05")).otherwise("date")


def renamed_table(tables, chosen, table, name):
    return {name if own == table else own: rows for own, rows in tables.items()}


def renamed_column(tables, chosen, table, column):
    return tables | {table: tables[table].rename({column: f"{column}_x"})}


def rewritten(tables, chosen, table, column, cells):
    rows = tables[table]
    return tables | {table: rows.with_columns(pl.when(chosen(len(rows))).then(cells).otherwise(column).alias(column))}


def zoned(tables, chosen):
    """Everything in UTC, but some of the labs written on a clock five hours behind."""
    times = pl.col("^(date|start|end)$")
    behind = (pl.col("date").str.head(19).str.to_datetime() - pl.duration(hours=5)).dt.strftime("%F %T-05:00")
    behind = pl.when(behind.str.contains("00:00:00-")).then("date").otherwise(behind)
    in_utc = {name: rows.with_columns(times + "Z") for name, rows in tables.items()}
    return rewritten(in_utc, chosen, "labs", "date", behind)


# Each damage, with the words that a tally must use for it. None where only the clean records or a refusal will do.
DAMAGES = [
    *((partial(renamed_table, table="encounters", name=name), None) for name in ("encounter", "admissions", "adt")),
    *((partial(renamed_table, table=table, name="export_7"), "export_7") for table in EVENTS),
    *(
        (partial(renamed_column, table=table, column=column), f"{column}_x")
        for table, column in [("patients", "birth_date"), ("patients", "sex"), ("labs", "value"), ("labs", "date")]
    ),
    (partial(renamed_column, table="diagnoses", column="encounter_id"), "encounter_id_x"),
    *(
        (partial(rewritten, table=table, column="date", cells=pl.lit(day)), "placeholder")
        for table in EVENTS
        for day in ("1900-01-01", "1970-01-01", "9999-12-31")
    ),
    (partial(rewritten, table="medications", column="date", cells=LONG_AGO_IF_LINKED), "date"),
    (partial(rewritten, table="patients", column="birth_date", cells=pl.lit("1900-01-01")), "placeholder"),
    *(
        (partial(rewritten, table=table, column=column, cells="0" + pl.col(column)), words)
        for table in EVENTS
        for column, words in [("patient_id", "not in the patients table"), ("encounter_id", "encounter is unknown")]
    ),
    (partial(rewritten, table="labs", column="value", cells=pl.col("value").str.replace(r"\.(\d\d?)$", ",$1")), None),
    (partial(rewritten, table="labs", column="flag", cells=pl.col("flag").fill_null("Not abnormal")), None),
    (partial(rewritten, table="medications", column="code", cells=pl.lit("6.3323E+10")), None),
    (zoned, None),
]


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    """Its future is random, and its diagnoses are dated at admission, so that a stay could give itself away."""
    folder = tmp_path_factory.mktemp("random") / "hospital"
    write_hospital(folder, layout="warehouse", patients=250, context=Context(), signal="random", file_format="csv")
    tables = {
        name: pl.read_csv(folder / f"{name}.csv", infer_schema=False) for name in ("patients", "encounters", *EVENTS)
    }
    tables["encounters"] = tables["encounters"].with_columns(end=pl.max_horizontal("start", "end"))
    # Each diagnosis has a drug of its own, given in the same stay.
    telling = "for_" + pl.col("code").str.head(3)
    tables["medications"] = tables["diagnoses"].select("patient_id", "encounter_id", "date", code=telling)
    records = Warehouse().load(tables, Context())
    return tables, records, auc(records)


def auc(records):
    study = {"rep": "counts", "pred": "lr", "grouping": "category", "top": 5, "explain": False, "progress": False}
    return ehrflow.run(records, next_admission={"folds": 3, "resamples": 20}, **study).best.results.macro.auc


def known(records):
    """When each patient's first, second, ... event of each code became known."""
    facts = records.readable().select("patient_id", "kind", "code", "known_at")
    return facts.with_columns(turn=pl.int_range(pl.len()).over("patient_id", "kind", "code"))


@settings(max_examples=18, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.sampled_from(DAMAGES), st.sampled_from([0.01, 0.1, 0.5]), st.integers(0, 9))
@example((partial(rewritten, table="medications", column="date", cells=pl.lit("1900-01-01")), "placeholder"), 0.75, 0)
def test_damage_is_undone_refused_or_named(extract, tmp_path_factory, damage, share, seed):
    (tables, clean, clean_auc), (spoil, words) = extract, damage

    def chosen(rows):
        return pl.Series(np.random.default_rng(seed).permutation(rows) < max(2, share * rows))

    try:
        records = Warehouse().load(save(tmp_path_factory.mktemp("damaged"), spoil(tables, chosen)), Context())
    except DataError:
        return
    same = records.readable().equals(clean.readable()) and records.patients.equals(clean.patients)
    assert same or any(words and words in row.reason for row in set(records.tally) - set(clean.tally))
    pairs = known(records).join(known(clean), on=["patient_id", "kind", "code", "turn"], suffix="_clean")
    assert pairs.filter(pl.col("known_at") < pl.col("known_at_clean")).is_empty()
    with suppress(DataError):  # Without its diagnoses, the study is refused.
        assert same or auc(records) < max(clean_auc, 0.5) + 0.1


def test_the_extract_gives_its_future_away_once_drugs_are_known_early(extract):
    tables, _, clean_auc = extract
    stay_before = (
        tables["encounters"].sort("start").select("encounter_id", date=pl.col("start").shift().over("patient_id"))
    )
    leaking = tables["medications"].drop("date").join(stay_before.drop_nulls(), on="encounter_id").drop("encounter_id")
    assert auc(Warehouse().load(tables | {"medications": leaking}, Context())) > max(clean_auc, 0.5) + 0.2
