"""What an Observation found: a number and its unit, or an answer, for itself and for each component."""

import polars as pl

from ehrflow_plugins.sources.fhir.codings import CODED, CONCEPT, choose, has_code
from ehrflow_plugins.sources.fhir.files import Elements
from ehrflow_plugins.sources.results import answer_in, number_in

# A number is read as text, since some servers quote it.
_NUMBER = pl.Struct({"value": pl.String})
_QUANTITY = pl.Struct({"value": pl.String, "unit": pl.String, "code": pl.String})
_RESULT: Elements = {
    "code": CONCEPT,
    "valueQuantity": _QUANTITY,
    "valueCodeableConcept": CONCEPT,
    "valueString": pl.String,
    "valueBoolean": pl.Boolean,
    "valueInteger": pl.String,
    "valueRatio": pl.Struct({"numerator": _NUMBER, "denominator": _NUMBER}),
    "interpretation": pl.List(CODED),
    "referenceRange": pl.List(pl.Struct({"low": _NUMBER, "high": _NUMBER})),
}
ELEMENTS = {**_RESULT, "category": pl.List(CODED), "component": pl.List(pl.Struct(_RESULT))}
_ABNORMAL = ["A", "AA", "H", "HH", "HU", "L", "LL", "LU", "H>", "L<", "<", ">", "POS", "DET", "RR"]

_IS_LAB = pl.col("category").list.eval(has_code(pl.element(), "laboratory", "lab")).list.any()
KIND = (
    pl.when(_IS_LAB.fill_null(pl.col("valueQuantity").is_not_null()))
    .then(pl.lit("lab"))
    .otherwise(pl.lit("observation"))
)


def one_row_each(observations: pl.DataFrame) -> pl.DataFrame:
    """A row for each result, with `coded`, value, unit, answer, answer_name and abnormal."""
    rows = observations.drop("component")
    if (has_parts := observations["component"].list.len().fill_null(0) > 0).any():
        parts = observations.filter(has_parts).drop(_RESULT).explode("component").unnest("component")
        valued = pl.any_horizontal(pl.col("^value.*$").is_not_null())
        rows = pl.concat([rows.filter(~has_parts | valued), parts.with_columns(coded="code").select(rows.columns)])

    quantity, ratio = pl.col("valueQuantity").struct, pl.col("valueRatio").struct
    value = pl.coalesce(
        number_in(quantity["value"]),
        number_in(pl.col("valueInteger")),
        number_in(ratio["numerator"].struct["value"]) / number_in(ratio["denominator"].struct["value"]),
        number_in(pl.col("valueString")),
    )
    # Of several ranges, each is for another age, sex or purpose.
    normal = pl.when(pl.col("referenceRange").list.len() == 1).then(pl.col("referenceRange").list.first()).struct
    outside = (value < number_in(normal["low"].struct["value"])) | (value > number_in(normal["high"].struct["value"]))
    flagged = pl.col("interpretation").list.eval(has_code(pl.element(), *_ABNORMAL)).list.any()
    answers = choose(rows["valueCodeableConcept"]).select("row", answer="code", answer_name="name")
    rows = rows.with_row_index("row").join(answers, on="row", how="left", maintain_order="left").drop("row")
    return rows.with_columns(
        value=value,
        unit=pl.coalesce(quantity["code"], quantity["unit"]),
        answer=pl.coalesce("answer", pl.col("valueBoolean").cast(pl.String), answer_in(pl.col("valueString"))),
        abnormal=pl.coalesce(flagged, outside),
    )
