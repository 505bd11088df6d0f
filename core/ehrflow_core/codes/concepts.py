"""Diagnoses of other vocabularies, such as SNOMED, linked to ICD through their standard concepts."""

import polars as pl
from attrs import evolve

from ehrflow_core import ICD9, ICD10, Records
from ehrflow_core.assemble import standard_codes
from ehrflow_core.codes import icd
from ehrflow_core.codes.meanings import NAMED

_IS_ICD = pl.col("system").is_in([ICD9, ICD10])


def link_concepts(records: Records, recorded: pl.DataFrame, vocabulary: pl.DataFrame | None = None) -> Records:
    """The records, knowing which diagnoses are one disease, and the ICD code by which each concept is grouped.

    recorded: system, code, concept, [disease]: each diagnosis code with each standard concept that it maps to.
        `disease` is false for a concept that is only a finding.
    vocabulary: concept, system, code, [steps, several]: the ICD codes that map to a concept, or to its ancestor
        `steps` above it. `several` marks a code that maps to other concepts too.
    """
    links = _standard(recorded, disease=pl.lit(None, pl.Boolean))
    links = links.join(records.codes, on=["kind", "system", "code"], how="semi").unique()
    facts = links.group_by("kind", "system", "code").agg(disorder=pl.col("disease").max())
    facts = facts.join(_same_as(links), on=["system", "code"], how="left")
    if vocabulary is not None and len(vocabulary):
        closest = _closest_codes(_standard(vocabulary, steps=pl.lit(0), several=pl.lit(False)))
        stands_for = links.filter(~_IS_ICD).join(closest, on="concept").group_by("system", "code")
        facts = facts.join(stands_for.agg(pl.col("stands_for").min()), on=["system", "code"], how="left")
    codes = records.codes.join(facts, on=["kind", "system", "code"], how="left", maintain_order="left")
    return evolve(records, codes=codes)


def _standard(table: pl.DataFrame, **defaults: pl.Expr) -> pl.DataFrame:
    missing = {name: default for name, default in defaults.items() if name not in table.columns}
    table = table.with_columns(pl.col("concept").cast(pl.String), kind=pl.lit("diagnosis"), **missing)
    return standard_codes(table.select("kind", "system", "code", "concept", *defaults)).drop_nulls(["code", "concept"])


def _same_as(links: pl.DataFrame) -> pl.DataFrame:
    """For each code, those of other vocabularies that a patient with it has.

    Kidney disease does not imply "diabetes with kidney disease", so of the ICD codes that share a concept, only those
    with the fewest other concepts follow from it.
    """
    links = links.select("system", "code", "concept").unique()
    breadth = pl.len().over("system", "code")
    narrow = links.with_columns(breadth=breadth, is_icd=_IS_ICD, other=NAMED)
    narrow = narrow.filter(pl.col("breadth") == pl.col("breadth").min().over("concept", "system"))
    # Between ICD codes, the equivalence maps say it better.
    pairs = pl.concat(
        links.filter(is_icd == _IS_ICD).join(others.select("concept", "other"), on="concept")
        for is_icd, others in ((True, narrow.filter(~pl.col("is_icd"))), (False, narrow))
    )
    return (
        pairs.filter(pl.col("other") != NAMED).group_by("system", "code").agg(same_as=pl.col("other").unique().sort())
    )


def _closest_codes(vocabulary: pl.DataFrame) -> pl.DataFrame:
    """concept and `stands_for`: of its nearest ICD codes, the most used in the most used group."""
    parts = []
    for system in (ICD9, ICD10):
        part = vocabulary.filter(system=system)
        parts.append(part.with_columns(**{name: icd.nearest(part["code"], system, name) for name in ("ccs", "use")}))
    distance = 2 * pl.col("steps").fill_null(0) + pl.col("several").fill_null(False).cast(pl.Int32)
    nearest = pl.concat(parts).drop_nulls("ccs").filter(distance == distance.min().over("concept"))
    ranked = nearest.sort(
        (pl.col("use") + 1).sum().over("concept", "ccs"),
        "ccs",
        pl.col("system") == ICD10,
        "use",
        "code",
        descending=True,
    )
    return ranked.unique("concept", keep="first").select("concept", stands_for=NAMED)
