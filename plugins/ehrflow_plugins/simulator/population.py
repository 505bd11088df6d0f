"""Patients, their stays, and the hidden conditions behind everything that is recorded."""

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import TIME, Bools, Floats, Ints, offsets_of
from ehrflow_plugins.simulator.profiles import Profile, Signal
from ehrflow_plugins.simulator.vocabulary import Vocabulary

YEAR = 365.25
# Times are days since 1970 until they are written.
OPENS, CLOSES = (float(np.datetime64(day).astype(int)) for day in ("2011-01-01", "2015-09-01"))
_RACES = ("WHITE", "BLACK/AFRICAN AMERICAN", "HISPANIC OR LATINO", "ASIAN", "OTHER", "UNKNOWN/NOT SPECIFIED")
_RACE_SHARES = (0.62, 0.14, 0.1, 0.05, 0.03, 0.06)


@frozen(eq=False, kw_only=True)
class Population:
    patients: pl.DataFrame  # patient, sex, race, birth, death, first (admission), age (then); enrolled, followed
    stays: pl.DataFrame  # patient, stay, start, end, died, emergency; in time order within a patient
    start: Floats
    end: Floats
    active: Bools  # (stays, conditions): under way, whether or not anyone knows
    diagnosed: Bools  # (stays, conditions)


def as_times(days: Floats) -> pl.Series:
    """To the minute, as hospitals chart."""
    return (pl.Series(days * 1440).fill_nan(None).cast(pl.Int64) * 60_000_000).cast(TIME)


def draw_population(
    numbers: range,
    first_stay: int,
    vocabulary: Vocabulary,
    profile: Profile,
    rng: np.random.Generator,
    *,
    signal: Signal,
    shared_calendar: bool,
) -> Population:
    count = len(numbers)
    # Shifted records have no common end, so the future is random only if a patient is as likely to return at any stay.
    memoryless = signal == "random" and not shared_calendar
    stays = rng.geometric(1 / profile.stays, count) if memoryless else _count_stays(count, profile, signal, rng)
    owner = np.repeat(np.arange(count), stays)
    offsets = offsets_of(stays)
    first, last = offsets[:-1], offsets[1:] - 1

    opens, window = np.full(count, OPENS), np.full(count, CLOSES - OPENS)
    if not shared_calendar:
        opens, window = rng.uniform(130, 230, count) * YEAR, stays * 0.4 * YEAR
    position = np.sort(owner + rng.random(len(owner))) - owner
    start = opens[owner] + position * window[owner]
    if memoryless:
        elapsed = rng.exponential(0.4 * YEAR, len(owner)).cumsum()
        start = opens[owner] + elapsed - elapsed[first][owner]
    end = start + 0.5 + rng.gamma(1.5, 2.5, len(owner))
    age = np.clip(rng.normal(62, 17, count), 18, 101)
    sex = np.where(rng.random(count) < 0.48, "F", "M")

    death = np.full(count, np.nan)
    if signal == "normal":
        years = ((start - start[first][owner]) / YEAR).astype(np.float32)
        active, diagnosed = _run_course(vocabulary, age, sex, owner, years, rng)
        dies = rng.random(count) < 0.01 * active[last].sum(axis=1)
        death[dies] = (end[last] + rng.exponential(200, count) * (rng.random(count) < 0.6))[dies]
        if shared_calendar:
            death[death > CLOSES] = np.nan
        # An organ donor's last stay is registered after their death.
        donor = dies & (stays > 1) & (rng.random(count) < 0.02)
        death[donor] = start[last][donor] - 1
    else:
        chance = np.clip(vocabulary.conditions["percent"].to_numpy() / 100, 0.03, 0.08)
        diagnosed = rng.random((len(owner), len(chance)), dtype=np.float32) < chance
        active = np.zeros_like(diagnosed)

    mistyped = rng.random(len(owner)) < 0.002
    patients = patient_table(numbers, sex, np.floor(start[first] - age * YEAR), death, start[first], age, rng)
    emergency = (rng.random(len(owner)) < 0.7) | (signal == "random")
    written_end = np.where(mistyped, start - 0.2, end)
    return Population(
        patients=patients,
        stays=stay_table(patients["patient"][owner], first_stay, start, written_end, death[owner] == end, emergency),
        start=start,
        end=end,
        active=active,
        diagnosed=diagnosed,
    )


def patient_table(
    numbers: range, sex: np.ndarray, birth: Floats, death: Floats, first: Floats, age: Floats, rng: np.random.Generator
) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "patient": 10_000_000 + np.array(numbers),
            "sex": sex,
            "race": pl.Series(_RACES).gather(rng.choice(len(_RACES), len(numbers), p=_RACE_SHARES)),
            "birth": as_times(birth),
            "death": as_times(death),
            "first": as_times(first),
            "age": age.astype(np.int64),
        }
    )


def stay_table(
    patient: pl.Series, first_stay: int, start: Floats, end: Floats, died: Bools, emergency: Bools | bool
) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "patient": patient,
            # An odd multiplier scrambles the numbers without repeating one: they say nothing of order.
            "stay": 20_000_000 + (first_stay + np.arange(len(patient))) * 663_608_941 % 2**30,
            "start": as_times(start),
            "end": as_times(end),
            "died": died,
            "emergency": emergency,
        }
    )


def _count_stays(count: int, profile: Profile, signal: Signal, rng: np.random.Generator) -> Ints:
    if signal == "normal":
        return 1 + (rng.random(count) < profile.returning) * rng.geometric(1 / (profile.stays - 1), count)
    # One Poisson process for all: then how often a patient came says nothing of how often they will.
    stays = np.zeros(count, dtype=np.int64)
    while (absent := stays == 0).any():
        stays[absent] = rng.poisson(profile.stays, absent.sum())
    return stays


def _run_course(
    vocabulary: Vocabulary, age: Floats, sex: np.ndarray, owner: Ints, years: Floats, rng: np.random.Generator
) -> tuple[Bools, Bools]:
    """A chronic condition begins, alone or after a cause, and is found later. An acute one strikes the prone."""
    count = len(age)
    # Diseases of one ICD chapter, roughly an organ system, tend to come together.
    chapters = vocabulary.conditions["code"].str.head(1)
    frailty = {chapter: np.exp((age - 62) / 35) * rng.gamma(0.6, 1 / 0.6, count) for chapter in sorted(set(chapters))}
    onset = np.full((len(vocabulary.causes), count), np.inf, dtype=np.float32)
    active = np.zeros((len(onset), len(owner)), dtype=bool)
    diagnosed = np.zeros_like(active)
    traits = vocabulary.conditions.select("course", "percent", "sex").iter_rows()
    for row, ((course, percent, only), causes) in enumerate(zip(traits, vocabulary.causes, strict=True)):
        # Those who come to hospital are sicker than most, above all with the rarer conditions.
        chance = (percent / 100) ** 0.8 * frailty[chapters[row]] * (only is None or sex == only)
        if course == "acute":
            caused = active[causes].any(axis=0) & (rng.random(count) < 0.5)[owner]
            prone = (rng.random(count) < 2 * chance)[owner] | caused
            draw = rng.random(len(owner), dtype=np.float32)
            diagnosed[row] = draw < 0.05 * chance[owner] + 0.2 * prone
            active[row] = diagnosed[row] | (prone & (draw < 0.7))
            continue
        onset[row] = np.where(rng.random(count) < chance, rng.uniform(-3, 1.5, count), np.inf)
        for cause in causes:
            follows = np.where(rng.random(count) < 0.3, rng.exponential(1.5, count), np.inf)
            onset[row] = np.minimum(onset[row], onset[cause] + follows)
        active[row] = onset[row][owner] <= years
        found = (onset[row] + rng.exponential(2, count))[owner] <= years
        diagnosed[row] = found & (rng.random(len(owner), dtype=np.float32) < 0.75)
    return np.ascontiguousarray(active.T), np.ascontiguousarray(diagnosed.T)
