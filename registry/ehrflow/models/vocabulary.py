"""Meeting a saved model's vocabulary with another data set's, and saying how well they met."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from ehrflow.engine.loading import events_by_code
from ehrflow_core import ICD9, ICD10, Context, DataError, Records, code_key, split_keys
from ehrflow_core.codes import translate_codes

_SHORTEST_ICD_CODE, _LONGEST_ICD_CODE = 3, 7


def adapt(records: Records, known_keys: Sequence[str]) -> Records:
    """The records in the model's ICD version, with each unknown diagnosis cut to the longest prefix that it knows.

    Each code is treated by itself, so a patient's risks do not depend on who else is in the data.
    """
    known, codes = pl.Series(known_keys, dtype=pl.String), records.codes
    versions = set(split_keys(known).filter(kind="diagnosis")["system"]) & {ICD9, ICD10}
    if len(versions) == 1:
        codes = translate_codes(codes, versions.pop())
    is_icd = (pl.col("kind") == "diagnosis") & pl.col("system").is_in([ICD9, ICD10])
    prefixes = [pl.col("code").str.head(length) for length in range(_LONGEST_ICD_CODE, _SHORTEST_ICD_CODE - 1, -1)]
    matches = [
        pl.when(is_icd & pl.concat_str("kind", "system", prefix, separator=":").is_in(known.implode())).then(prefix)
        for prefix in prefixes
    ]
    codes = codes.with_columns(code=pl.coalesce(*matches, "code"))
    return records if codes.equals(records.codes) else records.recode(codes)


def coverage(adapted: Records, known_keys: Sequence[str], context: Context) -> dict[str, Any]:
    """The shares of events and of distinct codes that the model knows. Data of which it knows nothing is refused."""
    known = pl.Series(known_keys, dtype=pl.String)
    codes = adapted.codes.with_columns(events_by_code(adapted), known=code_key().is_in(known.implode()))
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
