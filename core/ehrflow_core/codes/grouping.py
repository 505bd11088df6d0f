"""From recorded diagnosis codes to the diseases that a study predicts."""

import polars as pl

from ehrflow_core import ICD9, ICD10, Grouping
from ehrflow_core.codes import icd

_IS_DIAGNOSIS = pl.col("kind") == "diagnosis"
_CCS = "CCS"
_DISEASES = pl.Schema(
    {"row": pl.UInt32, "vocabulary": pl.String, "disease": pl.String, "name": pl.String, "predictable": pl.Boolean}
)


def group_codes(codes: pl.DataFrame, grouping: Grouping) -> pl.DataFrame:
    """The `disease`, its `name` and whether `--top` may pick it (`predictable`), for each row of `codes`.

    `codes` has kind, system, code and optionally name. `disease` and `name` are null for what is not a diagnosis and
    for ICD codes with no group. Vocabularies other than ICD are kept as recorded.
    """
    named = codes if "name" in codes.columns else codes.with_columns(name="code")
    rows = named.select(pl.col("kind", "system", "code", "name").cast(pl.String)).with_row_index("row")
    diagnoses = rows.filter(_IS_DIAGNOSIS)
    parts = [_as_recorded(diagnoses.filter(~pl.col("system").is_in([ICD9, ICD10])))]
    for system in (ICD9, ICD10):
        if len(part := diagnoses.filter(system=system)):
            parts.append(_by_ccs(part, system) if grouping == "ccs" else _by_code(part, system, grouping))
    diseases = _told_apart(pl.concat(part.select(_DISEASES.names()).cast(_DISEASES) for part in parts))
    aligned = rows.select("row").join(diseases, on="row", how="left", maintain_order="left")
    return aligned.select("disease", "name", pl.col("predictable").fill_null(False))


def translate_codes(codes: pl.DataFrame, system: str) -> pl.DataFrame:
    """The same rows, with diagnoses of the other ICD version replaced by their closest `system` code, if any."""
    other = icd.OTHER_VERSION[system]
    rows = codes.select(pl.arg_where(_IS_DIAGNOSIS & (pl.col("system") == other))).to_series()
    if rows.is_empty():
        return codes
    targets = icd.equivalents(codes["code"].gather(rows), other)
    rows, targets = rows.filter(targets.is_not_null()), targets.drop_nulls()
    changed = [codes["system"].clone().scatter(rows, system), codes["code"].clone().scatter(rows, targets)]
    if "name" in codes.columns:
        changed.append(codes["name"].clone().scatter(rows, icd.titles(targets, system).fill_null(targets)))
    return codes.with_columns(changed)


def name_codes(codes: pl.DataFrame) -> pl.DataFrame:
    """The same rows, with ICD titles for the diagnoses and procedures whose `name` is only their code."""
    names = codes["name"].clone()
    unnamed = codes.with_columns(row=pl.int_range(pl.len())).filter(
        pl.col("name").is_null() | (pl.col("name") == pl.col("code"))
    )
    for kind in ("diagnosis", "procedure"):
        for system in (ICD9, ICD10):
            # Procedures go by several names: ICD9Proc, ICD9CM, ICD10PCS.
            in_system = pl.col("system").str.starts_with(system if kind == "diagnosis" else system.removesuffix("CM"))
            if len(part := unnamed.filter(in_system, kind=kind)):
                names = names.scatter(part["row"], icd.titles(part["code"], system, kind).fill_null(part["code"]))
    return codes.with_columns(names)


def _as_recorded(diagnoses: pl.DataFrame) -> pl.DataFrame:
    return diagnoses.with_columns(
        vocabulary="system", disease="code", name=pl.coalesce("name", "code"), predictable=pl.lit(True)
    )


def _by_ccs(diagnoses: pl.DataFrame, system: str) -> pl.DataFrame:
    grouped = diagnoses.select("row", vocabulary=pl.lit(_CCS), disease=icd.groups(diagnoses["code"], system))
    return grouped.join(icd.group_table(), left_on="disease", right_on="group")


def _by_code(diagnoses: pl.DataFrame, system: str, grouping: Grouping) -> pl.DataFrame:
    if grouping == "category":
        diagnoses = diagnoses.with_columns(icd.category_of(pl.col("code"), system)).with_columns(name="code")
    return _as_recorded(name_codes(diagnoses)).with_columns(predictable=icd.is_disease(pl.col("code"), system))


def _told_apart(diseases: pl.DataFrame) -> pl.DataFrame:
    """Where vocabularies share an identifier, the likeliest keeps it and the others put their system in front."""
    vocabulary, disease = pl.col("vocabulary"), pl.col("disease")
    # An E code is more often an ICD-10 endocrine disease than an ICD-9 accident; a V code is the reverse.
    rank = (
        pl.when((vocabulary == ICD10) & disease.str.starts_with("E"))
        .then(pl.lit("0"))
        .otherwise(vocabulary.replace_strict({_CCS: "0", ICD9: "1", ICD10: "2", "SNOMED": "3"}, default="4"))
    )
    ranked = diseases.with_columns(rank=pl.concat_str(rank, vocabulary))
    keeps = pl.col("rank") == pl.col("rank").min().over("disease")
    return ranked.with_columns(pl.when(keeps).then(disease).otherwise(vocabulary + ":" + disease))
