"""What `predict --highest` and `recalibrate` show."""

from collections.abc import Iterator

import polars as pl
from attrs import evolve
from rich.console import RenderableType

from ehrflow.cli.summary import sources, verdict
from ehrflow.cli.terminal import estimate, table, text
from ehrflow.models.recalibration import Recalibrated
from ehrflow.report.face_value import trust_in_all
from ehrflow.report.reading import Reading
from ehrflow.report.tables import verdict_of
from ehrflow.report.wording import capital, fine_percent, percent
from ehrflow_core.questions import within

_MOST_LISTED, _MOST_OUTCOMES = 20, 8


def care_list(listed: pl.DataFrame, sentence: str) -> Iterator[RenderableType]:
    """The top of each outcome's list."""
    lists = listed.partition_by("disease", "horizon", maintain_order=True)
    each, reasons = max(_MOST_LISTED // max(len(lists), 1), 3), [c for c in listed.columns if c.startswith("reason_")]
    yield text(sentence, "bold")
    yield text("")
    for part in lists[:_MOST_OUTCOMES]:
        name, horizon = part.select("name", "horizon").row(0)
        rows = [
            (
                f"{row['rank']}.",
                row["patient_id"],
                fine_percent(row["risk"]),
                "; ".join(filter(None, map(row.get, reasons))),
            )
            for row in part.head(each).iter_rows(named=True)
        ]
        title = f"{capital(name)}{' ' + within([horizon]) if horizon else ''}: {len(rows)} of {len(part):,} listed"
        headings = ["", "Patient", "Risk", *["Reasons"] * bool(reasons)]
        yield table(title, headings, [row[: len(headings)] for row in rows], words=4)
    if reasons:
        yield text("A reason is what raises the model's risk most. It need not be a cause.")
    if len(lists) > _MOST_OUTCOMES or any(len(part) > each for part in lists):
        yield text(f"Add --out FILE for all {len(listed):,} rows.")


def before_and_after(done: Recalibrated) -> Iterator[RenderableType]:
    before, after = Reading(evolve(done.before, command="recalibrate")), Reading(done.after)
    yield text(done.model.sentence, "bold")
    yield from (text(caveat, "yellow") for caveat in after.caveats)
    yield text("")
    yield text("Before: ") + verdict(trust_in_all(before))
    yield text("After, on patients held aside: ") + verdict(trust_in_all(after))
    yield text("")
    commonest = sorted(after.outcomes, key=lambda outcome: -outcome.figures.positives)[:_MOST_OUTCOMES]
    rows = []
    for outcome in sorted(commonest, key=lambda outcome: outcome.column):
        old, new = before.outcomes[outcome.column].figures, outcome.figures
        risks = (None if risk is None else percent(risk) for risk in (new.observed, old.mean_risk, new.mean_risk))
        ratio = estimate(new.expected_over_observed, new.expected_over_observed_interval)
        rows.append((outcome.title, *risks, ratio, verdict_of(outcome).text.replace("high risks", "top")))
    first = "Outcome" if len(rows) == len(after.outcomes) else f"The commonest of {len(after.outcomes)}"
    yield table("", [first, "Observed", "Before", "After", "Expected / observed", "Risks are"], rows)
    yield text("")
    yield from (text(line, "dim") for line in sources(after))
