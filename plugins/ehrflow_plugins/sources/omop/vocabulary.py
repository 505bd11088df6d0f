"""The vocabulary tables. They are large, so only the rows that bear on the concepts in use are kept."""

from collections.abc import Mapping

import polars as pl

from ehrflow_core.tables import Column, Integer, Tables, Text

ICD_VOCABULARIES = ["ICD9CM", "ICD10CM", "ICD10", "ICD10GM", "ICD10CN", "CIM10", "KCD7"]
_CONCEPT = {
    "id": Integer("concept_id"),
    "system": Text("vocabulary_id"),
    "code": Text("concept_code"),
    "name": Text("concept_name"),
    "domain": Text("domain_id", optional=True),
    "class": Text("concept_class_id", optional=True),
}
_RELATIONSHIP = {
    "id": Integer("concept_id_1"),
    "concept": Integer("concept_id_2"),
    "relationship": Text("relationship_id"),
    "invalid": Text("invalid_reason", optional=True),
}
_ANCESTOR = {
    "ancestor": Integer("ancestor_concept_id"),
    "concept": Integer("descendant_concept_id"),
    "steps": Integer("min_levels_of_separation"),
}
_DISEASE = 4274025
_MOST_STEPS = 2


def read_concepts(tables: Tables, used: pl.Series) -> pl.DataFrame:
    """Those in use, and all of ICD."""
    wanted = pl.col("id").is_in(used.unique().implode()) | pl.col("system").is_in(ICD_VOCABULARIES)
    concepts = _rows(tables, "concept", _CONCEPT, wanted)
    return concepts.drop_nulls(["system", "code"]).sort(pl.all()).unique("id", keep="first")


def relate(diagnoses: pl.DataFrame, concepts: pl.DataFrame, tables: Tables) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """From each diagnosis's system, code and standard `concept`, the two tables that `link_concepts` takes."""
    recorded = diagnoses.drop_nulls().unique()
    # An ICD code is grouped as it is, so the two largest tables are read only for the other conditions.
    others = recorded.filter(~pl.col("system").is_in(ICD_VOCABULARIES))["concept"].unique()
    if others.is_empty():
        return recorded, None
    near = (pl.col("steps") <= _MOST_STEPS) | (pl.col("ancestor") == _DISEASE)
    ancestors = _rows(tables, "concept_ancestor", _ANCESTOR, pl.col("concept").is_in(others.implode()) & near)
    recorded = recorded.join(_diseases(others, concepts, ancestors), on="concept", how="left")
    recorded = recorded.with_columns(disease=pl.when(~pl.col("system").is_in(ICD_VOCABULARIES)).then("disease"))

    icd = concepts.filter(pl.col("system").is_in(ICD_VOCABULARIES)).select("id", "system", "code")
    if icd.is_empty():
        return recorded, None
    valid = (
        pl.col("id").is_in(icd["id"].implode()) & (pl.col("relationship") == "Maps to") & pl.col("invalid").is_null()
    )
    mapped = _rows(tables, "concept_relationship", _RELATIONSHIP, valid).unique(["id", "concept"]).join(icd, on="id")
    mapped = mapped.select("system", "code", ancestor="concept", several=pl.len().over("id") > 1)
    own = pl.DataFrame({"ancestor": others, "concept": others}).with_columns(steps=pl.lit(0, pl.Int64))
    nearest = pl.concat([own, ancestors.filter(pl.col("steps").is_between(1, _MOST_STEPS))]).join(mapped, on="ancestor")
    nearest = nearest.filter(pl.col("steps") == pl.min("steps").over("concept")).drop("ancestor")
    # An ICD code may have been recorded with no concept, or with another of those that it maps to.
    billed = mapped.rename({"ancestor": "concept"}).filter(pl.col("concept").is_in(others.implode()))
    recorded = pl.concat(
        [recorded, billed.drop("several").join(diagnoses, on=["system", "code"], how="semi")], how="diagonal"
    )
    return recorded.unique(["system", "code", "concept"], keep="first"), nearest if len(nearest) else None


def _diseases(used: pl.Series, concepts: pl.DataFrame, ancestors: pl.DataFrame) -> pl.DataFrame:
    """`disease` is false only where the vocabulary could have said otherwise: older ones class all as findings."""
    concept = pl.col("concept")
    under_disease = ancestors.filter(ancestor=_DISEASE)["concept"]
    placed = concept.is_in(ancestors["concept"].implode()) & (not under_disease.is_empty())
    classed = (pl.col("class") == "Clinical Finding") & (concepts["class"] == "Disorder").any()
    disease = (
        pl.when((pl.col("class") == "Disorder") | concept.is_in(under_disease.implode()))
        .then(True)
        .when(placed | classed | ~pl.col("domain").str.contains("Condition"))
        .then(False)
    )
    return used.to_frame().join(concepts, left_on="concept", right_on="id", how="left").select(concept, disease=disease)


def _rows(tables: Tables, name: str, columns: Mapping[str, Column], wanted: pl.Expr) -> pl.DataFrame:
    found = [pl.DataFrame(schema={key: column.dtype for key, column in columns.items()})]
    if table := tables.find(name):
        found += [batch.filter(wanted) for batch in table.with_bare_quotes().batches(columns)]
    return pl.concat(found)
