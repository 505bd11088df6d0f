"""Results as tables that a clinician can read. Codes and names are always text, never markup."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from ehrflow.studies.results import Run, StudyResult

_PIPED_WIDTH = 140
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def plain_console(**options: Any) -> Console:
    console = Console(markup=False, emoji=False, highlight=False, **options)
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)
    return console


def text(value: object, style: str = "") -> Text:
    """Control characters would let a code or a name steer the terminal."""
    return Text(_CONTROL.sub(" ", str(value)), style=style)


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]], *, words: int = 1) -> Table:
    """The first `words` columns are text and may wrap; the others are figures."""
    drawn = Table(
        title=text(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        min_width=min(len(title), 76),
        collapse_padding=True,
    )
    for number, heading in enumerate(headings):
        drawn.add_column(
            text(heading), justify="left" if number < words else "right", overflow="fold", no_wrap=number >= words
        )
    for row in rows:
        drawn.add_row(*(text(figure(cell)) for cell in row))
    return drawn


def frame_table(title: str, frame: pl.DataFrame) -> Table:
    words = sum(dtype == pl.String for dtype in frame.dtypes)
    return table(title, [name.replace("_", " ").capitalize() for name in frame.columns], frame.rows(), words=words)


def figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def estimate(value: float | None, interval: tuple[float, float] | None, sign: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:{sign}.3f}" + (f" ({interval[0]:{sign}.3f} to {interval[1]:{sign}.3f})" if interval else "")


def data_tables(data: dict[str, Any]) -> Iterator[RenderableType]:
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in data["events_by_kind"].items())
    notes = f", {data['notes']:,} notes" if "notes" in data else ""
    label = "Synthetic data" if data["synthetic"] else "Data"
    counts = ", ".join(f"{data[name]:,} {name}" for name in ("patients", "encounters", "events"))
    yield text(f"{label}: {counts} ({kinds}){notes}", "bold")
    yield text("")
    if rules := data["rules_applied"]:
        rows = [(rule["table"], rule["action"], rule["reason"], rule["rows"]) for rule in rules]
        yield table("Rows left out or adjusted", ["Table", "Action", "Reason", "Rows"], rows, words=3)


def study_tables(result: "StudyResult") -> Iterator[RenderableType]:
    """The details first and the answer last, where a terminal leaves the eye."""
    best, cohort = result.best, result.cohort
    yield from data_tables(result.data)
    yield text(result.study.sentence, "bold")
    yield table(
        "From patients to cases", ["Step", "Remaining"], [(s["step"], s["remaining"]) for s in cohort["attrition"]]
    )
    ranked = sorted(result.runs, key=lambda run: (run.floor, -(run.results.macro.auc or 0)))
    yield _one_by_disease(best) if len(ranked) == 1 else _two_by_disease(*ranked[:2])
    if best.results.subgroups:
        yield _subgroups(best)
    if best.results.by_patient:
        yield _by_patient(result.runs)
    if result.tuning:
        yield _trials(result.tuning.trials)
    yield from _means(result)
    if result.tuning:
        yield text("Best options: " + " ".join(f"--{name} {value}" for name, value in result.tuning.best.items()))
        yield text("The scores above are nested: each fold chose its own options, without its test patients.")
    if result.coverage:
        yield text(f"The model knows {result.coverage['known_events']:.0%} of the events in this data.")
    for caveat in result.caveats:
        yield text(caveat, "yellow")


def _one_by_disease(run: "Run") -> Table:
    diseases = sorted(run.results.by_disease, key=lambda disease: -(disease.auc or -1))
    rows = [
        (
            d.disease,
            d.name + (f", {d.horizon:g} days" if d.horizon else ""),
            d.positives,
            estimate(d.auc, d.auc_interval),
            d.ap,
        )
        for d in diseases
    ]
    drawn = table(
        f"{run.name} by disease",
        ["Code", "Disease", "Positives", "AUC (95% interval)", "Avg. precision"],
        rows,
        words=2,
    )
    if undefined := sum(disease.auc is None for disease in diseases):
        drawn.caption = text(f"{undefined} disease(s) have no AUC, for want of a positive or a negative case.")
    return drawn


def _two_by_disease(first: "Run", second: "Run") -> Table:
    pairs = sorted(
        zip(first.results.by_disease, second.results.by_disease, strict=True), key=lambda pair: -(pair[0].auc or -1)
    )
    rows = [(a.disease, a.name, a.positives, a.auc, b.auc, a.ap, b.ap) for a, b in pairs]
    headings = ["Code", "Disease", "Positives", "AUC A", "AUC B", "AP A", "AP B"]
    return table(f"By disease: A is {first.name}, B is {second.name}", headings, rows, words=2)


def _subgroups(run: "Run") -> Table:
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


def _by_patient(runs: Sequence["Run"]) -> Table:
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


def _means(result: "StudyResult") -> Iterator[Table]:
    def name(run: "Run") -> str:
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
    yield table(f"Means over {judged} diseases, in {cohort['cases']:,} cases", headings, rows)


def _difference(run: "Run", best: "Run") -> tuple[str, str]:
    if run is best or run.difference is None:
        return "best", ""
    p = run.difference.p_value
    return estimate(
        run.difference.auc, run.difference.auc_interval, "+"
    ), "<.001" if p is not None and p < 0.001 else figure(p)


def as_text(result: "StudyResult") -> str:
    """The means alone, for Python's `repr`."""
    console = plain_console(file=(buffer := io.StringIO()), force_jupyter=False)
    console.print(*_means(result), *map(text, result.caveats), sep="\n")
    return buffer.getvalue()
