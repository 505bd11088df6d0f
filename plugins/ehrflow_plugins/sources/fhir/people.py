"""Patient, Encounter and Organization resources."""

import polars as pl

from ehrflow_plugins.sources.fhir.codings import CODING, CONCEPT, wording
from ehrflow_plugins.sources.fhir.facts import with_status
from ehrflow_plugins.sources.fhir.files import PLACE, Elements, Export
from ehrflow_plugins.sources.fhir.references import (
    IDENTIFIER,
    NAMED_REFERENCE,
    REFERENCE,
    RESOURCE,
    aliases,
    key,
    own_id,
    target,
    version,
)
from ehrflow_plugins.sources.fhir.times import PERIOD, read_times

_IDENTIFIED = {**RESOURCE, "identifier": pl.List(IDENTIFIER)}
_PART: Elements = {"url": pl.String, "valueCoding": CODING, "valueString": pl.String, "valueCode": pl.String}
_PATIENT = {
    **_IDENTIFIED,
    "gender": pl.String,
    "birthDate": pl.String,
    "deceasedDateTime": pl.String,
    "deceasedBoolean": pl.Boolean,
    "extension": pl.List(pl.Struct({**_PART, "extension": pl.List(pl.Struct(_PART))})),
    "maritalStatus": CONCEPT,
    "communication": pl.List(pl.Struct({"language": CONCEPT})),
    "address": pl.List(pl.Struct({"state": pl.String})),
    "managingOrganization": NAMED_REFERENCE,
    "link": pl.List(pl.Struct({"other": REFERENCE, "type": pl.String})),
}
_ENCOUNTER = {
    **_IDENTIFIED,
    "status": pl.String,
    "class": CODING,
    "subject": REFERENCE,
    "period": PERIOD,
    "partOf": REFERENCE,
    "diagnosis": pl.List(pl.Struct({"condition": REFERENCE})),
    "serviceProvider": NAMED_REFERENCE,
    "serviceType": CONCEPT,
    "priority": CONCEPT,
    "hospitalization": pl.Struct({"admitSource": CONCEPT, "dischargeDisposition": CONCEPT}),
}


def read_patients(resources: pl.DataFrame, export: Export) -> pl.DataFrame:
    rows = export.decode(resources, _PATIENT).rename({"birthDate": "birth", "deceasedDateTime": "death"})
    rows = read_times(read_times(rows, export, "birth", earliest=True), export, "death")
    link = pl.element().struct
    replaced = pl.col("link").list.eval(link["other"].filter(link["type"] == "replaced-by")).list.first()
    born_as = _extension("birthsex")["valueCode"]
    return rows.select(
        *PLACE,
        key("Patient"),
        version(),
        aliases("Patient"),
        "identifier",
        "death",
        patient_id=own_id(),
        replaced_by=target(replaced, "Patient"),
        birth=pl.col("birth").struct["clock"],
        # `gender` is administrative, and diseases of one sex go by the body.
        sex=pl.when(born_as.is_in(["F", "M"])).then(born_as).otherwise("gender"),
        race=_category("race"),
        dead=pl.col("deceasedBoolean").fill_null(False),
        **_site(pl.col("managingOrganization")),
        others=pl.struct(
            ethnicity=_category("ethnicity"),
            marital_status=wording(pl.col("maritalStatus")),
            language=wording(pl.col("communication").list.first().struct["language"]),
            state=pl.col("address").list.first().struct["state"],
        ),
    )


def read_encounters(resources: pl.DataFrame, export: Export) -> pl.DataFrame:
    rows = export.decode(resources, _ENCOUNTER).unnest("period")
    rows = read_times(read_times(rows, export, "start", earliest=True), export, "end")
    stay = pl.col("hospitalization").struct
    return rows.select(
        *PLACE,
        key("Encounter"),
        version(),
        aliases("Encounter"),
        "start",
        "end",
        encounter_id=own_id(),
        void=with_status("cancelled", "planned"),
        subject=target(pl.col("subject"), "Patient"),
        part_of=target(pl.col("partOf"), "Encounter"),
        conditions=pl.col("diagnosis").list.eval(pl.element().struct["condition"].struct["reference"]),
        hospitalised=pl.col("hospitalization").is_not_null(),
        **_site(pl.col("serviceProvider")),
        others=pl.struct(
            type=pl.col("class").struct["code"],
            service=wording(pl.col("serviceType")),
            priority=wording(pl.col("priority")),
            admitted_from=wording(stay["admitSource"]),
            discharged_to=wording(stay["dischargeDisposition"]),
        ),
    )


def read_organizations(resources: pl.DataFrame, export: Export) -> pl.DataFrame:
    return export.decode(resources, {**_IDENTIFIED, "name": pl.String}).select(aliases("Organization"), "name")


def _site(reference: pl.Expr) -> dict[str, pl.Expr]:
    words = pl.coalesce(reference.struct["display"], reference.struct["reference"])
    return {"organization": target(reference, "Organization"), "site": words}


def _extension(name: str) -> pl.expr.struct.ExprStructNameSpace:
    own = pl.element().filter(pl.element().struct["url"].str.ends_with(f"us-core-{name}"))
    return pl.col("extension").list.eval(own).list.first().struct


def _category(name: str) -> pl.Expr:
    """US Core's race or ethnicity: its standard categories, else its words."""
    part, parts = pl.element().struct, _extension(name)["extension"]
    standard = parts.list.eval(part["valueCoding"].struct["display"].filter(part["url"] == "ombCategory"))
    words = parts.list.eval(part["valueString"].filter(part["url"] == "text")).list.first()
    return pl.coalesce(standard.list.drop_nulls().list.sort().list.join(", ").replace("", None), words)
