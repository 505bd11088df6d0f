"""Every table of a study, for --verbose."""

from collections.abc import Iterator, Sequence

import polars as pl
from rich.console import RenderableType
from rich.table import Table

from ehrflow.cli.summary import outcome_table, threshold_table
from ehrflow.cli.terminal import data_tables, estimate, figure, table
from ehrflow.report.reading import Reading
from ehrflow.report.tables import ranked
from ehrflow.report.wording import counted
from ehrflow.studies.results import Run, StudyResult

_MOST_WITH_THRESHOLDS = 12


def details(reading: Reading) -> Iterator[RenderableType]:
    result, best = reading.result, reading.leader.run
    yield from data_tables(result.data)
    if matches := result.study.matches:
        rows = [(m.rule, *code) for m in matches for code in (("any", "", m.patients), *m.codes[:20])]
        yield table("What each rule matched", ["Rule", "Code", "Name", "Patients"], rows, words=3)
    steps = [(step.step, step.left_out, step.remaining) for step in result.study.attrition]
    yield table("From patients to cases", ["Step", "The others", "Remaining"], steps, words=2)
    yield outcome_table(reading, ranked(reading), f"{best.name} by {reading.noun}")
    if len(reading.entries) > 1:
        yield _side_by_side(reading)
    every = len(reading.outcomes) <= _MOST_WITH_THRESHOLDS
    acting = [(outcome, each) for outcome in reading.outcomes for each in outcome.decisions if every or not each.share]
    if acting:
        yield threshold_table(acting, "Acting on the highest risks")
    if best.results.subgroups:
        yield _subgroups(best)
    if best.results.by_patient:
        yield _by_patient(result.runs)
    if result.tuning:
        yield _trials(result.tuning.trials)
    yield from _means(result)


def _side_by_side(reading: Reading) -> Table:
    first, second = reading.entries[:2]
    pairs = ((o, second.run.results.by_disease[o.column]) for o in ranked(reading))
    rows = [(o.title, o.figures.auc, other.auc, o.figures.ap, other.ap) for o, other in pairs]
    return table(f"A is {first.name}, B is {second.name}", ["Outcome", "AUC A", "AUC B", "AP A", "AP B"], rows)


def _subgroups(run: Run) -> Table:
    rows = [
        (
            g.attribute,
            g.group,
            g.cases,
            "too small to judge" if g.too_small else estimate(g.auc, g.auc_interval),
            None if g.too_small else g.expected_over_observed,
        )
        for g in run.results.subgroups
    ]
    return table(
        f"{run.name} by subgroup", ["By", "Group", "Cases", "Mean AUC (95% interval)", "Exp./obs."], rows, words=2
    )


def _by_patient(runs: Sequence[Run]) -> Table:
    columns = list(zip(*(run.results.by_patient for run in runs), strict=True))
    rows = [
        (f"{row[0].days} days", row[0].metric, row[0].upper_bound, *(cell.value for cell in row)) for row in columns
    ]
    return table("By patient", ["Within", "Metric", "Upper bound", *(run.name for run in runs)], rows, words=2)


def _trials(trials: pl.DataFrame) -> Table:
    last = trials.filter(pl.col("fold") == pl.col("fold").last()).drop("fold", "chosen")
    rows = [
        (*(f"{v:.4g}" if isinstance(v, float) else v for v in row[:-1]), row[-1])
        for row in last.sort("inner_auc", descending=True, nulls_last=True).head(15).rows()
    ]
    return table("The best trials", [*last.columns[:-1], "Inner AUC"], rows, words=0)


def _means(result: StudyResult) -> Iterator[Table]:
    def name(run: Run) -> str:
        return "age and sex (floor)" if run.floor else run.name

    runs, cohort = result.runs, result.cohort
    macros = [run.results.macro for run in runs]
    rows: list[Sequence[object]] = [
        (
            name(run),
            None if m.brier is None else f"{m.brier:.4f}",
            m.calibration_slope,
            m.expected_over_observed,
            m.accuracy,
            m.f_score,
            f"{sum(run.seconds):.1f}",
        )
        for run, m in zip(runs, macros, strict=True)
    ]
    yield table(
        "Calibration, decisions and time",
        ["Pipeline", "Brier", "Slope", "Exp./obs.", "Accuracy", "F-score", "Seconds"],
        rows,
    )
    headings = ["Pipeline", "Mean AUC (95% interval)", "Avg. precision"]
    rows = [(name(run), estimate(m.auc, m.auc_interval), m.ap) for run, m in zip(runs, macros, strict=True)]
    if len(runs) > 1:
        headings = ["Pipeline", "Mean AUC (95%)", "AP", "Difference from best (95%)", "p"]
        rows = [(*row, *_difference(run, result.best)) for row, run in zip(rows, runs, strict=True)]
    judged = sum(disease.auc is not None for disease in runs[0].results.by_disease)
    yield table(f"Means over {counted(judged, 'outcome')}, in {cohort['cases']:,} cases", headings, rows)


def _difference(run: Run, best: Run) -> tuple[str, str]:
    if run is best or run.difference is None:
        return "best", ""
    p = run.difference.p_value
    return estimate(
        run.difference.auc, run.difference.auc_interval, "+"
    ), "<.001" if p is not None and p < 0.001 else figure(p)
