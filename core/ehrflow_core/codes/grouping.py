"""From recorded diagnosis codes to the diseases that a study predicts."""

from collections.abc import Sequence

import polars as pl

from ehrflow_core import ICD9, ICD10, Grouping
from ehrflow_core.codes import icd
from ehrflow_core.codes.icd import LONGEST_CODE, OTHER_VERSION, SHORTEST_CODE
from ehrflow_core.codes.meanings import edition_of, optional, read_as, system_and_code, twins
from ehrflow_core.codes.sexes import sex_of_codes

BY_AHRQ = ("ccs", "ccsr")
_AHRQ = "AHRQ"
_IS_ICD = pl.col("system").is_in([ICD9, ICD10])
_DISEASES = pl.Schema(
    {"row": pl.UInt32, "vocabulary": pl.String, "disease": pl.String, "name": pl.String, "predictable": pl.Boolean}
)


def group_codes(codes: pl.DataFrame, grouping: Grouping) -> pl.DataFrame:
    """The `disease`, its `name` and whether `--top` may pick it (`predictable`), for each row of `codes`.

    `codes` has kind, system, code and optionally name. `disease` and `name` are null for what is not a diagnosis and
    for ICD codes with no group. A code of another vocabulary is kept as recorded, unless it is linked to an ICD code.
    """
    codes = codes.with_columns(pl.col("kind", "system", "code").cast(pl.String))
    meant = read_as(codes)
    own = codes.with_columns(optional(codes, "name"), optional(codes, "disorder", pl.Boolean))[meant["row"]]
    rows = meant.with_columns(*own.select("name", "disorder", own_system="system", own_code="code"))
    parts = [_as_recorded(rows.filter(~_IS_ICD)).with_columns(predictable=pl.col("disorder").fill_null(True))]
    for system in (ICD9, ICD10):
        if len(part := rows.filter(system=system)):
            if grouping in BY_AHRQ:
                parts.append(_by_group(part, system, grouping, edition_of(codes)))
            else:
                parts.append(_by_code(part, system, grouping))
    diseases = _told_apart(pl.concat(part.select(_DISEASES.names()).cast(_DISEASES) for part in parts))
    aligned = pl.select(row=pl.int_range(len(codes), dtype=pl.UInt32))
    aligned = aligned.join(diseases, on="row", how="left", maintain_order="left")
    return aligned.select("disease", "name", pl.col("predictable").fill_null(False))


def recoded_diseases(codes: pl.DataFrame, grouping: Grouping) -> pl.DataFrame:
    """row (of `codes`) and each other disease that a patient with that code is known to have already.

    It is the same disease in the other ICD version, in the group where AHRQ's other table puts it, or in another
    vocabulary with the same standard concept.
    """
    others = twins(codes)
    if grouping in BY_AHRQ and edition_of(codes) == 1:
        others = others.clear()
    if grouping == "exact" and edition_of(codes) > 1:
        lengths = range(SHORTEST_CODE, LONGEST_CODE)
        cut = (others.filter(_IS_ICD).with_columns(pl.col("code").str.head(length)) for length in lengths)
        others = pl.concat([others, *cut]).unique()
    named = others.select(pl.lit("diagnosis").alias("kind"), "system", "code").unique()
    # Grouped along with the originals, so that identifiers that clash are told apart in the same way.
    both = pl.concat([codes, named.join(codes, on=named.columns, how="anti")], how="diagonal")
    groups = group_codes(codes, grouping)["disease"]
    more = group_codes(both, grouping)["disease"]
    # A twin that the data lacks may push one of the data's identifiers aside, so go by the data's own.
    renamed = pl.DataFrame({"more": more.head(len(codes)), "disease": groups}).drop_nulls().unique()
    absent = pl.when(~pl.col("more").is_in(groups.drop_nulls().implode())).then("more")
    known = both.select("kind", "system", "code", more=more).filter(kind="diagnosis").join(renamed, "more", how="left")
    found = others.join(known, on=["system", "code"]).select("row", pl.coalesce("disease", absent)).drop_nulls()
    return found.filter(found["disease"].ne_missing(groups.gather(found["row"]))).unique().sort("row", "disease")


def sex_of_diseases(diseases: Sequence[str] | pl.Series, grouping: Grouping) -> pl.Series:
    """For each identifier: "female", "male", or null where anybody can have it."""
    identifiers = pl.Series("disease", diseases, pl.String)
    if grouping in BY_AHRQ:
        return icd.look_up(identifiers, icd.group_table(grouping).rename({"group": "code"}), "sex").alias("sex")
    return sex_of_codes(codes_of_identifiers(identifiers))


def codes_of_identifiers(identifiers: pl.Series) -> pl.DataFrame:
    """The system and code of each disease under `category` or `exact`. The system is null unless it is ICD."""
    stated = pl.select(system_and_code(pl.lit(identifiers)))
    readings = icd.recognise_icd(identifiers)
    nine = readings[ICD9] & ~(readings[ICD10] & identifiers.str.starts_with("E"))
    ten = identifiers.str.contains(icd.ICD_SHAPES[ICD10])
    return stated.select(
        system=pl.when(_IS_ICD).then("system").when(nine).then(pl.lit(ICD9)).when(ten).then(pl.lit(ICD10)),
        code=pl.coalesce("code", "system"),
    )


def translate_codes(codes: pl.DataFrame, system: str) -> pl.DataFrame:
    """The same rows, with diagnoses of the other ICD version replaced by their closest `system` code, if any."""
    other, edition = OTHER_VERSION[system], edition_of(codes)
    meant = read_as(codes)
    meant = meant.filter(codes["system"].gather(meant["row"]) == other)
    if meant.is_empty():
        return codes
    closest = icd.nearest(meant["code"], other, "translation", edition)
    targets = icd.as_deep_as(codes["code"].gather(meant["row"]), other, closest, edition)
    rows, targets = meant["row"].filter(targets.is_not_null()), targets.drop_nulls()
    changed = [codes["system"].clone().scatter(rows, system), codes["code"].clone().scatter(rows, targets)]
    if "name" in codes.columns:
        changed.append(codes["name"].clone().scatter(rows, icd.icd_titles(targets, system).fill_null(targets)))
    if "stands_for" in codes.columns:
        changed.append(codes["stands_for"].clone().scatter(rows, None))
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
                names = names.scatter(part["row"], icd.icd_titles(part["code"], system, kind).fill_null(part["code"]))
    return codes.with_columns(names)


def _as_recorded(diagnoses: pl.DataFrame) -> pl.DataFrame:
    return diagnoses.with_columns(vocabulary="system", disease="code", name=pl.coalesce("name", "code"))


def _by_group(diagnoses: pl.DataFrame, system: str, grouping: str, edition: int) -> pl.DataFrame:
    groups = icd.nearest(diagnoses["code"], system, grouping, edition)
    grouped = diagnoses.select("row", vocabulary=pl.lit(_AHRQ), disease=groups)
    return grouped.join(icd.group_table(grouping), left_on="disease", right_on="group")


def _by_code(diagnoses: pl.DataFrame, system: str, grouping: Grouping) -> pl.DataFrame:
    diagnoses = diagnoses.with_columns(kind=pl.lit("diagnosis"), predictable=icd.is_disease(pl.col("code"), system))
    if grouping == "category":
        diagnoses = diagnoses.with_columns(icd.category_of(pl.col("code"), system)).with_columns(name="code")
    else:
        diagnoses = diagnoses.with_columns(system="own_system", code="own_code")
    return _as_recorded(name_codes(diagnoses))


def _told_apart(diseases: pl.DataFrame) -> pl.DataFrame:
    """Where vocabularies share an identifier, the likeliest keeps it and the others put their system in front."""
    vocabulary, disease = pl.col("vocabulary"), pl.col("disease")
    # An E code is more often an ICD-10 endocrine disease than an ICD-9 accident; a V code is the reverse.
    rank = (
        pl.when((vocabulary == ICD10) & disease.str.starts_with("E"))
        .then(pl.lit("0"))
        .otherwise(vocabulary.replace_strict({_AHRQ: "0", ICD9: "1", ICD10: "2", "SNOMED": "3"}, default="4"))
    )
    ranked = diseases.with_columns(rank=pl.concat_str(rank, vocabulary))
    keeps = pl.col("rank") == pl.col("rank").min().over("disease")
    return ranked.with_columns(pl.when(keeps).then(disease).otherwise(vocabulary + ":" + disease))
