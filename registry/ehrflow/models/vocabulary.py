"""Meeting a saved model's vocabulary with another data set's, and saying how well they met."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
from attrs import evolve, frozen

from ehrflow.engine.loading import timelines_for
from ehrflow.models.model import Model
from ehrflow_core import Context, DataError, ReadsNotes, Records, Tally, Timelines, code_key, split_keys
from ehrflow_core.assemble import TABLE_OF_KIND
from ehrflow_core.codes import in_vocabulary

_MAIN_SHARE = 0.1
_ASSUMED_SHARE, _MOST_SHARE, _BY_CHANCE = 0.5, 0.8, 0.001


@frozen(eq=False)
class AdaptedRecords:
    """Records as a model reads them."""

    labelled: Records  # what diseases are read from
    timelines: Timelines
    passed_over: tuple[Tally, ...]
    coverage: dict[str, object]
    missing: tuple[str, ...]  # what the model learned from and this data has none of

    @property
    def lacks(self) -> str:
        return f"The model learned from {' and '.join(self.missing)}, and this data has none." if self.missing else ""

    @classmethod
    def of(cls, model: Model, records: Records, context: Context, *, as_a_whole: bool = False) -> AdaptedRecords:
        """Each patient is read alike whoever else is there, unless the records are studied `as_a_whole`."""

        def coded(records: Records) -> Records:
            return evolve(records, codes=model.coding.apply(records.codes, as_a_whole=as_a_whole))

        records = records.unqualified() if model.units is None else records.in_units(model.units)
        records = coded(model.coding.respell(records, model.known_codes))
        translated = coded(adapt(records, model.known_codes))
        reads_events = model.training.get("reads_events", True)  # Age and sex need no code in common.
        known = coverage(translated, model.known_codes, context) if reads_events else {}
        missing = _missing(model, records) if reads_events else ()
        if (
            "code-map" in model.study_file
            and not Path(model.study_file["code-map"]).exists()
            and known.get("known_events", 1) < 1
        ):
            context.progress.notice("The model was fitted with a --code-map. Local codes need one here too.")
        timelines, passed_over = timelines_for(translated, model.pipeline.parts, context)
        # AHRQ's groups mean the same in both ICD versions, and translating a code could only blur its group.
        return cls(
            records if model.study_file["grouping"] in ("ccs", "ccsr") else translated,
            timelines,
            passed_over,
            known,
            missing,
        )


def _missing(model: Model, records: Records) -> tuple[str, ...]:
    """A few patients may have no lab by chance. Many have none only because a table is missing."""
    keys = split_keys(pl.Series(model.known_codes, dtype=pl.String))
    known = set(keys["kind"])
    shares = model.training.get("kinds") or dict.fromkeys(known, _ASSUMED_SHARE)
    missing = [
        TABLE_OF_KIND[kind]
        for kind in sorted(known - set(records.codes["kind"]))
        if (1 - min(shares.get(kind, 0), _MOST_SHARE)) ** len(records.patients) < _BY_CHANCE
    ]
    for kind in sorted(known & set(records.codes["kind"])):
        own, theirs = (table.filter(kind=kind)["system"] for table in (keys, records.codes))
        # Without OMOP's table of concepts, a drug is known by its concept's number and not by its RxNorm code.
        main = own.filter(own.to_frame().select(pl.len().over("system") >= _MAIN_SHARE * len(own)).to_series())
        if kind != "diagnosis" and len(main) and set(main).isdisjoint(theirs) and "OMOP" in {*main, *theirs}:
            missing.append(f"{TABLE_OF_KIND[kind]} coded in {' or '.join(sorted(set(main)))}")
    if records.notes is None and any(isinstance(part, ReadsNotes) for part in model.pipeline.parts):
        missing.append("notes")
    return tuple(missing)


def adapt(records: Records, known_keys: Sequence[str]) -> Records:
    codes = in_vocabulary(records.codes, known_keys)
    return records if codes.equals(records.codes) else records.recode(codes)


def coverage(adapted: Records, known_keys: Sequence[str], context: Context) -> dict[str, Any]:
    """The shares of events and of distinct codes that the model knows. Data of which it knows nothing is refused."""
    known = pl.Series(known_keys, dtype=pl.String)
    codes = adapted.codes.with_columns(adapted.events_by_code(), known=code_key().is_in(known.implode()))
    codes = codes.filter(pl.col("events") > 0)
    if len(known) and not codes["known"].any():
        systems = (", ".join(sorted(set(table["system"]))) or "none" for table in (split_keys(known), codes))
        raise DataError(
            "The model knows none of this data's codes. Its vocabularies are {}; the data's are {}. "
            "Check --source, or translate the codes with --code-map.".format(*systems)
        )
    share = (pl.col("events") * pl.col("known")).sum() / pl.col("events").sum()
    events, distinct = (value or 0.0 for value in codes.select(share.fill_nan(0), pl.col("known").mean()).row(0))
    by_kind = dict(codes.group_by("kind").agg(share).sort("kind").rows())
    kinds = ", ".join(f"{kind} {part:.0%}" for kind, part in by_kind.items())
    context.progress.notice(
        f"The model knows {events:.0%} of the events ({kinds}); "
        f"{1 - distinct:.0%} of the distinct codes are unknown to it.",
        about="model",
    )
    return {"known_events": events, "known_codes": distinct, "known_events_by_kind": by_kind}
