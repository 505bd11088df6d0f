"""A cohort with enrolment, drop-out and death, whose risks follow from what is recorded and so are known exactly.

It is an illness-death model. Every hazard grows with age at one rate, so on a clock that runs faster with age they are
all constant, and the risks have a closed form.
"""

import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import exprel

from ehrflow_core import TIME, Bools, Floats, OptionError
from ehrflow_plugins.simulator.population import CLOSES, OPENS, YEAR, Population, as_times, patient_table, stay_table
from ehrflow_plugins.simulator.vocabulary import Vocabulary

_HEART_FAILURE, _EMBOLISM = "4280", "41519"
# Hypertension, diabetes and smoking: each one's prevalence. A patient has them from the start or never.
_TRAITS = {"4019": 0.4, "25000": 0.2, "3051": 0.25}
# The columns are heart failure, a fatal embolism, and any other death.
_HAZARDS_AT_60 = np.array([0.015, 0.01, 0.015])  # a year
_HAZARD_RATIOS = np.array([[2.0, 1.0, 1.2], [2.0, 1.5, 1.5], [1.3, 3.0, 1.5], [1.3, 1.0, 1.3]])  # the traits, male sex
_AFTER_HEART_FAILURE = np.array([0.0, 2.5, 2.0])
_AGEING = 0.04  # the growth of every log-hazard in a year of age
_DROP_OUT, _VISITS = 0.15, 0.8  # a year, whatever the patient's health
_VISIT_DAYS = 0.1


def draw_cohort(numbers: range, first_stay: int, vocabulary: Vocabulary, rng: np.random.Generator) -> Population:
    """Patients are seen on enrolment, at random, and when they fall ill. Nothing is recorded after they leave."""
    count = len(numbers)
    enrolled = np.floor(np.where(rng.random(count) < 0.6, OPENS, rng.uniform(OPENS, CLOSES - 30, count)))
    leaves = np.minimum(np.ceil(enrolled + 1 + rng.exponential(YEAR / _DROP_OUT, count)), CLOSES)
    birth = np.floor(enrolled - rng.normal(62, 12, count).clip(30, 90) * YEAR)
    male, traits = rng.random(count) < 0.5, rng.random((count, len(_TRAITS))) < list(_TRAITS.values())
    hazards = _hazards(np.column_stack([traits, male]))

    entry = enrolled + 0.3
    first = _next_events(hazards, entry, birth, rng)
    failure = np.where(first.argmin(axis=1) == 0, first[:, 0], np.inf)
    failure = np.where(rng.random(count) < 0.04, entry, failure)
    later = _next_events(hazards * _AFTER_HEART_FAILURE, failure + _VISIT_DAYS, birth, rng)
    fatal = np.where(np.isfinite(failure)[:, None], later, first)[:, 1:]
    of_embolism, of_others = fatal[:, 0], fatal[:, 1]
    embolism = np.where(of_embolism < of_others, of_embolism, np.inf)
    death = fatal.min(axis=1) + _VISIT_DAYS
    death[death >= leaves] = np.inf

    ends = np.minimum(leaves, death)
    visitors = np.repeat(np.arange(count), rng.poisson(_VISITS * (ends - entry) / YEAR))
    owner = np.concatenate([np.tile(np.arange(count), 3), visitors])
    start = np.concatenate([entry, np.where(failure > entry, failure, np.inf), embolism])
    start = np.concatenate([start, rng.uniform(entry[visitors], ends[visitors])])
    seen = np.flatnonzero(start + _VISIT_DAYS <= ends[owner])
    seen = seen[np.lexsort((start[seen], owner[seen]))]
    owner, start = owner[seen], start[seen]

    codes = vocabulary.conditions["code"].to_list()
    diagnosed = np.zeros((len(owner), len(codes)), np.bool_)
    diagnosed[:, list(map(codes.index, _TRAITS))] = traits[owner]
    diagnosed[:, codes.index(_HEART_FAILURE)] = start >= failure[owner]
    diagnosed[:, codes.index(_EMBOLISM)] = start == embolism[owner]
    death[np.isinf(death)] = np.nan
    patients = patient_table(numbers, np.where(male, "M", "F"), birth, death, entry, (entry - birth) / YEAR, rng)
    end = start + _VISIT_DAYS
    return Population(
        patients=patients.with_columns(enrolled=as_times(enrolled), followed=as_times(np.fmin(leaves - 1, death))),
        stays=stay_table(patients["patient"][owner], first_stay, start, end, death[owner] == end, False),
        start=start,
        end=end,
        active=diagnosed,
        diagnosed=diagnosed,
    )


def true_risks(folder: str | Path, cutoff: dt.date | str | pl.DataFrame, horizon_days: float) -> pl.DataFrame:
    """The risks behind a hospital that was simulated with the signal `known-risks`.

    `cutoff` is a date, meaning the end of that day, or a frame of `patient_id` and `cutoff`. The result has
    `patient_id`, `cutoff`, `outcome` and `risk`, for those who are alive, enrolled and at risk then. The outcomes are
    `heart-failure` (428.0), `embolism` (415.19, always fatal) and `death`. A risk is a cumulative incidence: death
    competes, and drop-out does not lower it.
    """
    cases = _cases(Path(folder), cutoff)
    has = [pl.col(code).is_not_null() for code in _TRAITS]
    failed = cases.select((pl.col(_HEART_FAILURE) <= pl.col("cutoff")).fill_null(False)).to_numpy()
    hazards = _hazards(cases.select(*has, pl.col("sex") == "M").to_numpy())
    after = hazards * _AFTER_HEART_FAILURE
    now = np.where(failed, after, hazards)
    age = (cases["cutoff"] - cases["birth_date"]).dt.total_days(fractional=True).to_numpy() / YEAR
    span = _clock(age + horizon_days / YEAR) - _clock(age)

    # The time that a patient can expect to spend in the present state, and then with a new heart failure.
    leaving, dying = now.sum(axis=1), after.sum(axis=1)
    staying = span * exprel(-leaving * span)
    ill_at_end = now[:, 0] * span * np.exp(-leaving * span) * exprel((leaving - dying) * span)
    ill = (now[:, 0] * staying - ill_at_end) / dying
    failure, embolism, other = (now * staying[:, None] + after * ill[:, None]).T
    risks = {"heart-failure": np.where(failed[:, 0], np.nan, failure), "embolism": embolism, "death": embolism + other}
    return (
        cases.select("patient_id", "cutoff", **{name: pl.Series(risk) for name, risk in risks.items()})
        .unpivot(index=["patient_id", "cutoff"], variable_name="outcome", value_name="risk")
        .drop_nans()
        .sort("patient_id", "cutoff", "outcome")
    )


def _hazards(traits: Bools) -> Floats:
    hazards: Floats = _HAZARDS_AT_60 * np.exp(traits @ np.log(_HAZARD_RATIOS))
    return hazards


def _clock(age: Floats) -> Floats:
    """A year of this clock holds as much hazard as a year at 60."""
    clock: Floats = np.exp(_AGEING * (age - 60)) / _AGEING
    return clock


def _next_events(hazards: Floats, day: Floats, birth: Floats, rng: np.random.Generator) -> Floats:
    """The day on which each kind of event would come, if no other came first."""
    with np.errstate(divide="ignore"):
        clock = _clock((day - birth) / YEAR)[:, None] + rng.exponential(size=hazards.shape) / hazards
    days: Floats = birth[:, None] + (60 + np.log(clock * _AGEING) / _AGEING) * YEAR
    return days


def _cases(folder: Path, cutoff: dt.date | str | pl.DataFrame) -> pl.DataFrame:
    """The living, enrolled patients at their cutoffs, with the time at which each code was first recorded."""
    patients = _read(folder, "patients")
    if "observed_from" not in patients.columns:
        raise OptionError(f"{folder} has no known risks. Simulate it with --layout warehouse --signal known-risks.")
    if not isinstance(cutoff, pl.DataFrame):
        day = dt.date.fromisoformat(cutoff) if isinstance(cutoff, str) else cutoff
        cutoff = patients.select("patient_id", cutoff=dt.datetime.combine(day, dt.time.max))
    day_of_cutoff, code = pl.col("cutoff").dt.date(), pl.col("code").str.replace(".", "", literal=True)
    firsts = {name: pl.col("date").filter(code == name).min() for name in (*_TRAITS, _HEART_FAILURE)}
    return (
        cutoff.select(pl.col("patient_id").cast(pl.String), pl.col("cutoff").cast(TIME))
        .unique()
        .join(patients, on="patient_id")
        .filter(day_of_cutoff.is_between("observed_from", "observed_until"))
        .filter((pl.col("death_date") > day_of_cutoff).fill_null(True))
        .join(_read(folder, "diagnoses").group_by("patient_id").agg(**firsts), "patient_id", "left")
    )


def _read(folder: Path, name: str) -> pl.DataFrame:
    if not (path := next(folder.glob(f"{name}.*"), None)):
        raise OptionError(
            f"{folder} has no table of {name}. Name a folder that `ehrflow simulate` wrote as a warehouse."
        )
    table = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path, infer_schema=False)
    return table.cast(pl.String).with_columns(
        pl.col("^(.*_date|observed_.*)$").str.to_datetime("%F", time_unit="us"),
        pl.col("^date$").str.to_datetime("%F %T%.f", time_unit="us"),
    )
