"""A chart in the layouts of MIMIC-III and MIMIC-IV, with every column of the real tables."""

import polars as pl

from ehrflow_core import ICD9, ICD10
from ehrflow_core.codes import icd_titles, translate_icd
from ehrflow_plugins.simulator.chart import Chart, item_of, now_and_then
from ehrflow_plugins.simulator.vocabulary import Vocabulary

_FIRST_LAB = 50800
_IDS = (pl.col("patient").alias("subject_id"), pl.col("stay").alias("hadm_id"))
_BLANK = pl.lit(None, pl.String)
_HIDDEN_AGE = pl.col("age") > 89
_FLAG = pl.when("abnormal").then(pl.lit("abnormal"))
_NDC = pl.when(now_and_then(7)).then(pl.lit("0")).otherwise((pl.col("item") + 4_090_000).cast(pl.String).str.zfill(11))
_DOSE = {
    "dose_val_rx": pl.lit("10"),
    "dose_unit_rx": pl.lit("mg"),
    "form_val_disp": pl.lit("1"),
    "form_unit_disp": pl.lit("TAB"),
}
# MIMIC-IV's other tables, which converters expect to find, with the columns that they read.
_UNUSED_TABLES = {
    "hosp/drgcodes": "drg_type drg_code",
    "hosp/hcpcsevents": "chartdate hcpcs_cd seq_num",
    "hosp/microbiologyevents": "order_provider_id chartdate charttime spec_type_desc storedate storetime test_name"
    " org_name ab_name dilution_text interpretation comments",
    "hosp/omr": "chartdate result_name result_value",
    "hosp/services": "transfertime curr_service",
    "hosp/transfers": "careunit intime",
    "icu/chartevents": "caregiver_id charttime storetime itemid value valueuom",
    "icu/datetimeevents": "caregiver_id storetime itemid value",
    "icu/ingredientevents": "caregiver_id starttime endtime storetime itemid rate rateuom",
    "icu/inputevents": "caregiver_id starttime endtime storetime itemid rate rateuom ordercategorydescription",
    "icu/outputevents": "caregiver_id storetime itemid value valueuom",
    "icu/procedureevents": "caregiver_id starttime endtime storetime itemid value valueuom location locationcategory",
}


def _day(column: str) -> pl.Expr:
    return pl.col(column).dt.truncate("1d")


def _either(condition: str, yes: str, no: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(yes)).otherwise(pl.lit(no))


def _admissions(chart: Chart) -> pl.DataFrame:
    """The columns that the two versions share."""
    return chart.stays.join(chart.patients.select("patient", "race"), on="patient", maintain_order="left").select(
        *_IDS,
        admittime="start",
        dischtime="end",
        deathtime=pl.when("died").then("end"),
        admission_type=_either("emergency", "EMERGENCY", "ELECTIVE"),
        admission_location=_either("emergency", "EMERGENCY ROOM ADMIT", "PHYS REFERRAL/NORMAL DELI"),
        discharge_location=_either("died", "DEAD/EXPIRED", "HOME"),
        insurance=pl.lit("Medicare"),
        language=pl.lit("ENGL"),
        marital_status=_BLANK,
        race="race",
        edregtime=pl.when("emergency").then(pl.col("start") - pl.duration(hours=6)),
        edouttime=pl.when("emergency").then("start"),
        hospital_expire_flag=pl.col("died").cast(pl.Int8),
    )


def _inserted(table: pl.DataFrame, before: str, **columns: pl.Expr) -> pl.DataFrame:
    position = table.columns.index(before)
    return table.with_columns(**columns).select(*table.columns[:position], *columns, *table.columns[position:])


def _lab_items(vocabulary: Vocabulary) -> pl.DataFrame:
    return vocabulary.labs.table.select(
        itemid=_FIRST_LAB + pl.int_range(pl.len()), label="name", fluid=pl.lit("Blood"), category=pl.lit("Chemistry")
    )


def _as_iii(tables: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Upper case, and ROW_ID first. The writer counts ROW_ID on from batch to batch."""
    return {name: table.rename(str.upper).with_row_index("ROW_ID", 1) for name, table in tables.items()}


def dictionaries_iii(vocabulary: Vocabulary) -> dict[str, pl.DataFrame]:
    titles = {"icd9_code": pl.col("code"), "short_title": pl.col("title").str.head(24), "long_title": pl.col("title")}
    return _as_iii(
        {
            "D_ICD_DIAGNOSES": vocabulary.diagnoses.table.filter(~now_and_then(60)).select(**titles),
            "D_ICD_PROCEDURES": vocabulary.procedures.table.select(**titles),
            "D_LABITEMS": _lab_items(vocabulary).with_columns(loinc_code=_BLANK),
        }
    )


def tables_iii(chart: Chart) -> dict[str, pl.DataFrame]:
    admissions = _inserted(_admissions(chart), "marital_status", religion=_BLANK).rename({"race": "ethnicity"})
    written = {
        "PATIENTS": chart.patients.select(
            _IDS[0],
            gender="sex",
            dob=pl.when(_HIDDEN_AGE).then(_day("first").dt.offset_by("-300y")).otherwise("birth"),
            dod=_day("death"),
            dod_hosp=_BLANK,
            dod_ssn=_day("death"),
            expire_flag=pl.col("death").is_not_null().cast(pl.Int8),
        ),
        "ADMISSIONS": _inserted(admissions, "hospital_expire_flag", diagnosis=pl.lit("SYNTHETIC")).with_columns(
            has_chartevents_data=0
        ),
        "DIAGNOSES_ICD": chart.diagnoses.select(*_IDS, seq_num="rank", icd9_code="code"),
        "PROCEDURES_ICD": chart.procedures.select(*_IDS, seq_num="rank", icd9_code="code"),
        "PRESCRIPTIONS": chart.drugs.select(
            *_IDS,
            icustay_id=_BLANK,
            startdate=_day("time"),
            enddate=_day("stop"),
            drug_type=pl.lit("MAIN"),
            drug="name",
            drug_name_poe="name",
            drug_name_generic=item_of(chart.vocabulary.drugs, "name"),
            formulary_drug_cd=_BLANK,
            gsn=_BLANK,
            ndc=pl.when(~now_and_then(5000)).then(_NDC),
            prod_strength=pl.lit("10mg Tab"),
            **_DOSE,
            route=pl.lit("PO"),
        ),
        "LABEVENTS": chart.labs.select(
            *_IDS,
            itemid=_FIRST_LAB + pl.col("item"),
            charttime="time",
            value=pl.coalesce("text", pl.col("value").cast(pl.String)),
            valuenum="value",
            valueuom=item_of(chart.vocabulary.labs, "unit"),
            flag=pl.when(now_and_then(500) & ~pl.col("abnormal")).then(pl.lit("delta")).otherwise(_FLAG),
        ),
    }
    if chart.notes is not None:
        written["NOTEEVENTS"] = chart.notes.select(
            *_IDS,
            chartdate=pl.col("time").dt.date(),
            charttime=pl.when(~pl.col("summary")).then("time"),
            storetime=pl.when(~pl.col("summary")).then("stored"),
            category=_either("summary", "Discharge summary", "Nursing"),
            description=pl.lit("Report"),
            cgid=_BLANK,
            iserror=pl.when("error").then(1),
            text="text",
        )
    return _as_iii(written)


def dictionaries_iv(vocabulary: Vocabulary) -> dict[str, pl.DataFrame]:
    def titled(codes: pl.Series, system: str, kind: str) -> pl.DataFrame:
        version = pl.lit(9 if system == ICD9 else 10)
        return pl.select(icd_code=codes, icd_version=version, long_title=icd_titles(codes, system, kind))

    older = vocabulary.diagnoses.table["code"]
    newer = translate_icd(older, ICD9).drop_nulls().unique(maintain_order=True)
    unused = {
        name: pl.DataFrame(schema=dict.fromkeys(["subject_id", "hadm_id", *columns.split()], pl.String))
        for name, columns in _UNUSED_TABLES.items()
    }
    return {
        "hosp/d_icd_diagnoses": pl.concat([titled(older, ICD9, "diagnosis"), titled(newer, ICD10, "diagnosis")]),
        "hosp/d_icd_procedures": titled(vocabulary.procedures.table["code"], ICD9, "procedure"),
        "hosp/d_labitems": _lab_items(vocabulary),
        **unused,
    }


def tables_iv(chart: Chart) -> dict[str, pl.DataFrame]:
    labs = chart.vocabulary.labs
    newer = pl.lit(translate_icd(chart.vocabulary.diagnoses.table["code"], ICD9)).gather(pl.col("item"))
    # A third of the patients are coded in ICD-10 after their first stay.
    recoded = (pl.col("patient") % 3 == 0) & (pl.col("start") > pl.col("start").min().over("patient"))
    recoded &= newer.is_not_null()
    written = {
        "hosp/patients": chart.patients.select(
            _IDS[0],
            gender="sex",
            anchor_age=pl.when(_HIDDEN_AGE).then(91).otherwise("age"),
            anchor_year=pl.col("first").dt.year(),
            anchor_year_group=pl.lit("2011 - 2013"),
            dod=pl.col("death").dt.date(),
        ),
        "hosp/admissions": _inserted(_admissions(chart), "admission_location", admit_provider_id=_BLANK),
        "hosp/diagnoses_icd": chart.diagnoses.select(
            *_IDS,
            seq_num="rank",
            icd_code=pl.when(recoded).then(newer).otherwise("code"),
            icd_version=pl.when(recoded).then(10).otherwise(9),
        ).drop_nulls(),
        "hosp/procedures_icd": chart.procedures.select(
            *_IDS, seq_num="rank", chartdate=pl.col("time").dt.date(), icd_code="code", icd_version=9
        ),
        "hosp/prescriptions": chart.drugs.select(
            *_IDS,
            **dict.fromkeys(("pharmacy_id", "poe_id", "poe_seq", "order_provider_id"), _BLANK),
            starttime="time",
            stoptime="stop",
            drug_type=pl.lit("MAIN"),
            drug="name",
            formulary_drug_cd=_BLANK,
            gsn=_BLANK,
            ndc=pl.when(~now_and_then(5000)).then(_NDC),
            prod_strength=pl.lit("10mg Tab"),
            form_rx=_BLANK,
            **_DOSE,
            doses_per_24_hrs=1,
            route=pl.lit("PO"),
        ),
        "hosp/labevents": chart.labs.select(
            *_IDS,
            specimen_id=_BLANK,
            itemid=_FIRST_LAB + pl.col("item"),
            order_provider_id=_BLANK,
            charttime="time",
            storetime=pl.when(~now_and_then(101)).then("stored"),
            value=pl.when(now_and_then(17)).then(pl.lit("___")).otherwise(pl.col("value").cast(pl.String)),
            valuenum="value",
            valueuom=item_of(labs, "unit"),
            ref_range_lower=item_of(labs, "low"),
            ref_range_upper=item_of(labs, "high"),
            flag=_FLAG,
            priority=pl.lit("ROUTINE"),
            comments="text",
        ).with_row_index("labevent_id", 1),
    }
    if chart.notes is not None:
        written["note/discharge"] = chart.notes.filter("summary").select(
            pl.format("{}-DS-{}", "patient", "stay").alias("note_id"),
            *_IDS,
            note_type=pl.lit("DS"),
            note_seq=1,
            charttime=_day("time"),
            storetime=pl.when(~now_and_then(50)).then("stored"),
            text="text",
        )
    return written
