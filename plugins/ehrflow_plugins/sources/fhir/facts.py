"""The resources that state events, flattened into rows that still hold their references."""

from collections.abc import Callable

import polars as pl
from attrs import Factory, frozen

from ehrflow_core import TIME
from ehrflow_plugins.sources.fhir import results
from ehrflow_plugins.sources.fhir.codings import CODED, CONCEPT, choose, has_code
from ehrflow_plugins.sources.fhir.files import PLACE, Elements, Export
from ehrflow_plugins.sources.fhir.references import NAMED_REFERENCE, REFERENCE, RESOURCE, hashed, key, target, version
from ehrflow_plugins.sources.fhir.times import PERIOD, read_times

_MOMENT = pl.Struct({"clock": TIME, "offset": pl.Int16})
_TEXT = pl.Categorical(pl.Categories.random())
FACTS: Elements = {
    **dict.fromkeys(PLACE, pl.UInt32),
    "type": _TEXT,
    "key": pl.UInt64,
    "version": pl.Int64,
    "first": pl.Boolean,  # of the rows that one resource gives
    "void": _TEXT,  # why it states no fact
    "subject": pl.UInt64,
    "encounter": pl.UInt64,
    "drug": pl.UInt64,  # the Medication that has its code
    "happened": _MOMENT,
    "recorded": _MOMENT,
    **dict.fromkeys(["kind", "system", "code", "name", "concept", "unit", "answer", "answer_name"], _TEXT),
    "value": pl.Float32,
    "abnormal": pl.Boolean,
}
IN_ERROR = "entered-in-error"
_EXTENSIONS = pl.List(pl.Struct({"url": pl.String, "valueDateTime": pl.String}))
_COMMON = {**RESOURCE, "status": pl.String, "modifierExtension": pl.List(pl.Struct({"url": pl.String}))}
_MEDICATION = {"medicationCodeableConcept": CONCEPT, "medicationReference": NAMED_REFERENCE}
_EFFECTIVE = {"effectiveDateTime": pl.String, "effectivePeriod": PERIOD}


def _start(name: str) -> pl.Expr:
    return pl.coalesce(f"{name}DateTime", pl.col(f"{name}Period").struct["start"])


def with_status(*statuses: str) -> pl.Expr:
    """A reason to leave a resource out, or null."""
    status = pl.col("status").str.to_lowercase()
    return pl.when(status.is_in([IN_ERROR, *statuses])).then("status is " + status)


def _if(condition: pl.Expr, reason: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(reason))


@frozen(kw_only=True, eq=False)
class _Layout:
    kind: pl.Expr
    elements: Elements
    concept: str
    happened: pl.Expr
    recorded: pl.Expr = Factory(lambda: pl.lit(None, pl.String))
    void: pl.Expr
    subject: str = "subject"
    encounter: str = "encounter"
    expand: Callable[[pl.DataFrame], pl.DataFrame] | None = None


_ASSERTED = pl.element().filter(pl.element().struct["url"].str.ends_with("condition-assertedDate"))
LAYOUTS = {
    "Condition": _Layout(
        kind=pl.lit("diagnosis"),
        elements={
            "code": CONCEPT,
            "verificationStatus": CODED,
            "onsetDateTime": pl.String,
            "onsetPeriod": PERIOD,
            "recordedDate": pl.String,
            "extension": _EXTENSIONS,
        },
        concept="code",
        happened=_start("onset"),
        recorded=pl.coalesce(
            "recordedDate", pl.col("extension").list.eval(_ASSERTED).list.first().struct["valueDateTime"]
        ),
        void=pl.coalesce(
            _if(has_code(pl.col("verificationStatus"), status), f"status is {status}")
            for status in (IN_ERROR, "refuted", "differential")
        ),
    ),
    "Procedure": _Layout(
        kind=pl.lit("procedure"),
        elements={"code": CONCEPT, "performedDateTime": pl.String, "performedPeriod": PERIOD},
        concept="code",
        happened=_start("performed"),
        recorded=pl.col("performedPeriod").struct["end"],
        void=with_status("not-done", "preparation"),
    ),
    "Observation": _Layout(
        kind=results.KIND,
        elements={**results.ELEMENTS, **_EFFECTIVE, "effectiveInstant": pl.String, "issued": pl.String},
        concept="code",
        happened=pl.coalesce(_start("effective"), "effectiveInstant"),
        recorded=pl.coalesce("issued", pl.col("effectivePeriod").struct["end"]),
        void=with_status("cancelled", "registered"),
        expand=results.one_row_each,
    ),
    "MedicationRequest": _Layout(
        kind=pl.lit("medication"),
        elements={
            **_MEDICATION,
            "intent": pl.String,
            "doNotPerform": pl.Boolean,
            "authoredOn": pl.String,
            "dispenseRequest": pl.Struct({"validityPeriod": PERIOD}),
        },
        concept="medicationCodeableConcept",
        happened=pl.coalesce("authoredOn", pl.col("dispenseRequest").struct["validityPeriod"].struct["start"]),
        void=pl.coalesce(
            with_status("cancelled", "draft"),
            _if(pl.col("doNotPerform"), "an order not to give the drug"),
            _if(pl.col("intent").is_in(["proposal", "option"]), "only proposed"),
        ),
    ),
    "MedicationStatement": _Layout(
        kind=pl.lit("medication"),
        elements={**_MEDICATION, **_EFFECTIVE, "dateAsserted": pl.String},
        concept="medicationCodeableConcept",
        happened=_start("effective"),
        recorded=pl.col("dateAsserted"),
        void=with_status("not-taken", "intended"),
        encounter="context",
    ),
    "MedicationAdministration": _Layout(
        kind=pl.lit("medication"),
        elements={**_MEDICATION, **_EFFECTIVE},
        concept="medicationCodeableConcept",
        happened=_start("effective"),
        void=with_status("not-done"),
        encounter="context",
    ),
    "MedicationDispense": _Layout(
        kind=pl.lit("medication"),
        elements={**_MEDICATION, "whenHandedOver": pl.String, "whenPrepared": pl.String},
        concept="medicationCodeableConcept",
        happened=pl.coalesce("whenHandedOver", "whenPrepared"),
        void=with_status("cancelled", "declined", "preparation"),
        encounter="context",
    ),
    "Immunization": _Layout(
        kind=pl.lit("medication"),
        elements={"vaccineCode": CONCEPT, "occurrenceDateTime": pl.String, "recorded": pl.String},
        concept="vaccineCode",
        happened=pl.col("occurrenceDateTime"),
        recorded=pl.col("recorded"),
        void=with_status("not-done"),
        subject="patient",
    ),
}


def read_facts(type_: str, resources: pl.DataFrame, export: Export) -> pl.DataFrame:
    """FACTS: at least one row for each resource."""
    layout = LAYOUTS[type_]
    links = {layout.subject: REFERENCE, layout.encounter: REFERENCE}
    rows = export.decode(resources, {**_COMMON, **links, **layout.elements})
    # The specification forbids using a resource whose modifier one does not understand: it may say "not".
    modified = _if(pl.col("modifierExtension").list.len() > 0, "a modifierExtension may change its meaning")
    rows = rows.with_columns(
        key(type_),
        version(),
        type=pl.lit(type_),
        kind=layout.kind,
        void=pl.coalesce(layout.void, modified),
        subject=target(pl.col(layout.subject), "Patient"),
        encounter=target(pl.col(layout.encounter), "Encounter"),
        happened=layout.happened,
        recorded=layout.recorded,
        coded=layout.concept,
    )
    if "medicationReference" in rows.columns:
        # The reference's own words stand in if its Medication is missing.
        reference = pl.col("medicationReference")
        shown = pl.struct(coding=pl.lit(None, CONCEPT.fields[0].dtype), text=reference.struct["display"])
        rows = rows.with_columns(drug=target(reference, "Medication"), coded=pl.coalesce("coded", shown))
        rows = rows.with_columns(drug=pl.coalesce(contained_key(reference.struct["reference"]), "drug"))
    rows = read_times(rows, export, "happened", "recorded").with_row_index("resource")
    if layout.expand:
        rows = layout.expand(rows)
    if type_ == "Condition":
        rows = rows.with_columns(concept=_snomed(pl.col("coded")))
    codes = choose(rows["coded"], several=type_ == "Condition")
    rows = rows.select("resource", *(name for name in FACTS if name in rows.columns and name not in codes.columns))
    rows = rows.with_row_index("row").join(codes, on="row", how="left", maintain_order="left")
    rows = rows.with_columns(first=pl.col("resource").is_first_distinct())
    return rows.select((pl.col(n) if n in rows.columns else pl.lit(None)).cast(t).alias(n) for n, t in FACTS.items())


def contained_key(reference: pl.Expr) -> pl.Expr:
    """`#name` means something only within its resource, which its place identifies."""
    within = pl.concat_str(*(pl.col(step).fill_null(0) for step in PLACE), reference, separator="/")
    return pl.when(reference.str.starts_with("#")).then(hashed(within))


def _snomed(concept: pl.Expr) -> pl.Expr:
    coding = pl.element().struct
    codes = coding["code"].filter(coding["system"].str.contains(r"(?i)snomed|113883\.6\.96$"))
    return concept.struct["coding"].list.eval(codes).list.min()
