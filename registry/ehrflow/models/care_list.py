"""A care team's list: the patients at highest risk of each outcome, and why the model puts them there."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow.config.options import read_share
from ehrflow.engine.explanation import explain_cases
from ehrflow.models.prediction import Patients
from ehrflow_core import Floats, Histories, Ints, OptionError
from ehrflow_core.questions import lots

MOST_REASONS = 20
_LEAST_SHARE_OF_RISK = 0.01  # An event that explains less of a patient's risk is no reason.
_EVENTS_A_BATCH = 50_000  # Each distinct one costs a row of risks.


@frozen
class Request:
    """Which risks `predict` gives: all, each patient's `limit` highest, or the `highest` patients of each outcome."""

    limit: int | None
    highest: int | float | None  # a number of patients, or a share of those at risk
    reasons: int

    @classmethod
    def of(cls, limit: int | None, highest: int | str | None, reasons: int) -> Request:
        if limit is not None and limit < 1:
            raise OptionError(f"--limit must be at least 1, not {limit}.")
        if not 0 <= reasons <= MOST_REASONS:
            raise OptionError(f"--reasons must be from 0 to {MOST_REASONS}, not {reasons}.")
        if highest is None and reasons:
            raise OptionError("--reasons explains a care list. Add --highest, such as --highest 2%.")
        if highest is not None and limit is not None:
            raise OptionError("--highest chooses patients, and --limit chooses each patient's outcomes. Give one.")
        return cls(limit, None if highest is None else _read_highest(str(highest).strip()), reasons)

    def rows(self, patients: Patients) -> Iterator[pl.DataFrame]:
        if self.highest is None:
            return patients.predictions(self.limit)
        return iter([_care_list(patients, self.highest, self.reasons)])


def _read_highest(text: str) -> int | float:
    if text.endswith("%"):
        return 1.0 if text == "100%" else read_share(text, "--highest")
    if not (text.isdecimal() and int(text)):
        raise OptionError(f"--highest {text} must be a number of patients, such as 100, or a share, such as 2%.")
    return int(text)


def _care_list(patients: Patients, highest: int | float, reasons: int) -> pl.DataFrame:
    risks, named = patients.risks(), patients.model.columns[patients.columns]
    drawn = lots(patients.cases["patient_id"], patients.context.seed).astype(np.uint64)
    chosen = [_highest(patients, risks[:, column], drawn, column, highest) for column in range(len(named))]
    pairs = pl.concat(
        pl.DataFrame({"case": cases, "column": np.full(len(cases), column), "risk": risks[cases, column]})
        for column, cases in enumerate(chosen)
    )
    cases = patients.cases[pairs["case"]]
    listed = named[pairs["column"]].select(
        cases["patient_id"],
        "disease",
        "name",
        pairs["risk"],
        as_of=cases["cutoff"],
        horizon="horizon",
        rank=np.concatenate([np.arange(1, len(each) + 1, dtype=np.int32) for each in chosen]),
    )
    return listed.hstack(_reasons(patients, pairs.with_row_index("pair"), reasons)) if reasons else listed


def _highest(patients: Patients, risks: Floats, drawn: Ints, column: int, highest: int | float) -> Ints:
    """Each patient once, by their highest case. Ties go by lot, lest the first identifiers be favoured."""
    rows = np.flatnonzero(patients.at_risk[:, column])
    rows = rows[np.lexsort((drawn[rows], -risks[rows]))]
    rows = rows[np.sort(np.unique(patients.cases["patient"].to_numpy()[rows], return_index=True)[1])]
    count = highest if isinstance(highest, int) else ceil(round(highest * len(rows), 6))
    if 0 < count < len(rows) and (tied := int(np.sum(risks[rows[count:]] == risks[rows[count - 1]]))) > count / 10:
        name = patients.model.columns["name"][patients.columns[column]]
        patients.context.progress.notice(
            f"{name}: {tied:,} patient(s) left off the list have the same risk as the last on it, who was drawn by lot."
        )
    return rows[:count]


def _reasons(patients: Patients, pairs: pl.DataFrame, count: int) -> pl.DataFrame:
    """reason_1, effect_1 and so on, for each listed pair of case and column."""
    distinct, start, found = np.unique(pairs["case"].to_numpy()), 0, []
    with patients.context.progress.task("Finding reasons", len(distinct)) as advance:
        for part in patients.histories.take(distinct).batches(events=_EVENTS_A_BATCH):
            causes, effects = _causes(patients, part)
            causes = causes.with_columns(case=distinct[start + causes["case"].to_numpy()]).with_row_index("cause")
            met = pairs.join(causes, on="case")
            met = met.with_columns(effect=effects[met["cause"].to_numpy(), met["column"].to_numpy()])
            met = met.filter(pl.col("effect") >= _LEAST_SHARE_OF_RISK * pl.col("risk"))
            met = met.sort("effect", "reason", descending=[True, False])
            found.append(met.group_by("pair").agg(pl.col("reason", "effect").head(count)))
            start += len(part)
            advance(len(part))
    return pairs.join(pl.concat(found), on="pair", how="left", maintain_order="left").select(
        pl.col(name).list.get(place, null_on_oob=True).alias(f"{name}_{place + 1}")
        for place in range(count)
        for name in ("reason", "effect")
    )


def _causes(patients: Patients, part: Histories) -> tuple[pl.DataFrame, Floats]:
    """Each case's events, and its age against the median: often the largest reason, though no event records it."""
    pipeline, name, code = patients.pipeline, pl.col("name"), pl.col("code")
    events, effects = explain_cases(pipeline, part, patients.context)
    values = part.events("case", "code", "value").drop_nulls().unique(["case", "code"], keep="last")
    values = part.codes[values["code"]].select("kind", "system", "code", values["case"].cast(pl.Int64), values["value"])
    events = events.with_columns(pl.col("case").cast(pl.Int64))
    latest = ", latest " + pl.col("value").cast(pl.Float64).round_sig_figs(4).cast(pl.String).str.strip_suffix(".0")
    own_code = pl.when(name.str.to_lowercase() != code.str.to_lowercase()).then(" " + code)
    events = events.join(values, on=["case", "kind", "system", "code"], how="left", maintain_order="left").select(
        "case", reason=pl.format("{} ({}{}{})", name, "kind", own_code.fill_null(""), latest.fill_null(""))
    )
    if (median := patients.histories.cases["age"].median()) is None:
        return events, effects
    age = pl.col("age")
    usual = evolve(part, cases=part.cases.with_columns((age * 0 + median).cast(part.cases["age"].dtype)))
    years = pl.when(age >= 90).then(pl.lit("90 or over")).otherwise(age.cast(pl.Int32).cast(pl.String))
    ages = part.cases.select(case=pl.int_range(pl.len()), reason=pl.format("Age {}", years))
    return pl.concat([events, ages]), np.concatenate([effects, pipeline.risks(part) - pipeline.risks(usual)])
