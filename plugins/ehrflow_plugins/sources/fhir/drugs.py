"""Medication resources, to which an order or a statement may refer instead of giving a code."""

import json

import polars as pl

from ehrflow_plugins.sources.fhir.codings import CONCEPT, choose
from ehrflow_plugins.sources.fhir.facts import contained_key
from ehrflow_plugins.sources.fhir.files import PLACE, Export
from ehrflow_plugins.sources.fhir.references import IDENTIFIER, REFERENCE, aliases, target

_INGREDIENT = pl.Struct({"itemCodeableConcept": CONCEPT, "itemReference": REFERENCE})
_MEDICATION = {"id": pl.String, "identifier": pl.List(IDENTIFIER), "code": CONCEPT, "ingredient": pl.List(_INGREDIENT)}
_CODE = ["system", "code", "name"]


def read_medications(resources: pl.DataFrame, export: Export) -> pl.DataFrame:
    """Each alias (`drug`) of each Medication, with its code; or, if it has none, each ingredient's code or `part`."""
    return _described(export.decode(resources, _MEDICATION).with_columns(aliases("Medication")))


def read_contained(resources: pl.DataFrame, export: Export) -> pl.DataFrame:
    """The same, for those that these resources hold inside them."""
    holders = resources.filter(pl.col("json").str.contains('"contained"', literal=True))
    inner = pl.Series([_contained(text) for text in holders["json"]], dtype=pl.List(pl.String))
    medications = holders.with_columns(json=inner, type=pl.lit("Medication")).explode("json").drop_nulls("json")
    rows = export.decode(medications, _MEDICATION)
    return _described(rows.with_columns(aliases=pl.concat_list(contained_key("#" + pl.col("id")))))


def drug_codes(medications: pl.DataFrame) -> pl.DataFrame:
    """`drug`, system, code and name. A mixture has a row for each ingredient.

    Each bundle may number its own Medications. A name that means several drugs holds `only_in` its own file.
    """
    meaning = pl.struct("system", "code", "part").hash().sum().over("drug", *PLACE)
    rows = medications.with_columns(meaning=meaning)
    rows = rows.filter(pl.col("meaning").n_unique().over("drug", "file") == 1)
    rows = rows.with_columns(only_in=pl.when(pl.col("meaning").n_unique().over("drug") > 1).then("file"))
    coded = rows.drop_nulls("code").select("drug", "only_in", *_CODE).unique()
    mixed = rows.select("drug", "only_in", "part", "file").join(coded, left_on="part", right_on="drug")
    mixed = mixed.filter(pl.col("only_in_right").fill_null(pl.col("file")) == pl.col("file")).select(coded.columns)
    return pl.concat([coded, mixed]).group_by("drug", "only_in", "system", "code").agg(pl.col("name").min())


def _contained(text: str) -> list[str]:
    held = json.loads(text).get("contained")
    resources = [one for one in held if isinstance(one, dict)] if isinstance(held, list) else []
    return [json.dumps(one) for one in resources if one.get("resourceType") == "Medication"]


def _described(medications: pl.DataFrame) -> pl.DataFrame:
    # MIMIC codes a drug by its package, and names it only among its identifiers.
    identifier = pl.element().struct
    named = identifier["value"].filter(identifier["system"].str.ends_with("medication-name"))
    medications = medications.with_row_index("row").with_columns(title=pl.col("identifier").list.eval(named).list.min())
    coded = medications.drop("code").join(choose(medications["code"]), on="row")
    ingredients = medications.join(coded, on="row", how="anti").select(*PLACE, "aliases", "ingredient")
    ingredients = ingredients.explode("ingredient").unnest("ingredient").with_row_index("row")
    ingredients = ingredients.join(choose(ingredients["itemCodeableConcept"]), on="row", how="left")
    item = pl.col("itemReference")
    part = pl.coalesce(contained_key(item.struct["reference"]), target(item, "Medication"))
    rows = [
        coded.select(*PLACE, "aliases", "system", "code", name=pl.coalesce("name", "title")),
        ingredients.select(*PLACE, "aliases", *_CODE, part=part),
    ]
    return pl.concat(rows, how="diagonal").explode("aliases").rename({"aliases": "drug"}).drop_nulls("drug")
