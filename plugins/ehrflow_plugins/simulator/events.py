"""What the hospital records of a population. Each table has patient, stay and `item`, a row of its vocabulary."""

import numpy as np
import polars as pl
from attrs import evolve

from ehrflow_core import Bools, Floats, Ints, offsets_of
from ehrflow_plugins.simulator.population import Population, as_times
from ehrflow_plugins.simulator.profiles import Signal, Volume
from ehrflow_plugins.simulator.vocabulary import NONE, Codes

_HOUR = 1 / 24


def draw_billed(
    people: Population, codes: Codes, volume: Volume, share: float, rng: np.random.Generator
) -> pl.DataFrame:
    """Diagnoses or procedures, for `share` of the diagnosed conditions: rank, start and end of the stay, time."""
    stay, item = _by_stay(_named(people.diagnosed, codes, share, rng), _background(people, codes, volume, rng))
    rows = _table(people, stay, item, "start", "end").with_columns(time=as_times(_during(people, stay, rng)))
    return rows.unique(["stay", "item"], keep="first", maintain_order=True).with_columns(
        rank=pl.int_range(1, pl.len() + 1).over("stay"),
    )


def draw_drugs(people: Population, codes: Codes, volume: Volume, rng: np.random.Generator) -> pl.DataFrame:
    """Orders: time, stop, and which `spelling` of the name was typed."""
    stay, item = _by_stay(
        _named(people.active & people.diagnosed, codes, 0.8, rng),
        _named(people.active & ~people.diagnosed, codes, 0.3, rng),
        _background(people, codes, volume, rng),
    )
    time = _during(people, stay, rng)
    # A few orders, cancelled, stop before they start.
    stop = time + rng.exponential(2, len(stay)) - (rng.random(len(stay)) < 0.03)
    return _table(people, stay, item).with_columns(
        time=as_times(time),
        stop=as_times(stop),
        spelling=np.where(item < codes.common, rng.integers(8, size=len(stay)), 0),
    )


def draw_labs(
    people: Population, codes: Codes, volume: Volume, signal: Signal, rng: np.random.Generator
) -> pl.DataFrame:
    """Results: time, stored, value, abnormal. Those from the emergency room precede their stay, and do not name it."""
    # Each condition has an assay of its own.
    assays = evolve(codes, of_condition=codes.common + np.arange(len(codes.of_condition)))
    telling = _named(people.diagnosed & (signal == "random"), assays, 1, rng)
    routine = (
        _named(people.active, assays, 0.5, rng),
        _named(people.active, codes, 0.7, rng),
        _background(people, codes, volume, rng),
    )
    stay, item, giveaway = _by_stay(
        (*telling, np.ones(len(telling[0]), dtype=bool)),
        *((*rows, np.zeros(len(rows[0]), dtype=bool)) for rows in routine),
    )
    count = len(stay)
    deranged = np.zeros((len(people.stays), codes.common + len(codes.of_condition) + 1), dtype=bool)
    for tests in (codes, assays):
        deranged[_named(people.active, tests, 1, rng)] = True
    chance = np.where(deranged[stay, np.minimum(item, deranged.shape[1] - 1)], 0.7, 0.05)
    abnormal = giveaway | (rng.random(count, dtype=np.float32) < chance)

    low, high, rises = (codes.table[name].to_numpy()[item] for name in ("low", "high", "rises"))
    spread = rng.random(count, dtype=np.float32)
    beyond = np.where(rises, high * (1.05 + 0.4 * spread), low * (0.95 - 0.2 * spread))
    value = np.where(abnormal, beyond, low + (high - low) * spread).round(2)

    early = giveaway | (people.stays["emergency"].to_numpy()[stay] & (rng.random(count, dtype=np.float32) < 0.1))
    time = np.where(early, people.start[stay] - (2 + 4 * spread) * _HOUR, _during(people, stay, rng))
    return (
        _table(people, stay, item)
        .with_columns(pl.when(pl.Series(~early)).then("stay"), time=as_times(time), value=value, abnormal=abnormal)
        .with_columns(stored=as_times(time + (0.3 + 1.5 * rng.random(count, dtype=np.float32)) * _HOUR))
    )


def _named(conditions: Bools, codes: Codes, share: float, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The stay and item of some of the codes that these conditions name."""
    stay, condition = np.nonzero(conditions)
    item = codes.of_condition[condition]
    kept = (item != NONE) & (rng.random(len(item)) < share)
    return stay[kept], item[kept]


def _background(people: Population, codes: Codes, volume: Volume, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Routine items, and rare ones. Each condition favours its own part of the long tail."""
    stays, conditions = people.active.shape
    stay = np.repeat(np.arange(stays), rng.poisson(volume.per_stay * rng.gamma(4, 1 / 4, stays)))
    item = _zipf(codes.common, len(stay), rng)
    rare = np.flatnonzero(rng.random(len(stay), dtype=np.float32) < volume.rare)

    counts = people.active.sum(axis=1)
    theme = rng.integers(conditions, size=len(rare))
    sick = counts[stay[rare]] > 0
    owner = stay[rare[sick]]
    theme[sick] = np.nonzero(people.active)[1][offsets_of(counts)[owner] + rng.integers(counts[owner])]
    tail = len(codes.table) - codes.common
    item[rare] = codes.common + (theme * tail // conditions + _zipf(tail, len(rare), rng)) % tail
    return stay, item


def _zipf(size: int, count: int, rng: np.random.Generator) -> Ints:
    """Ranks below `size`, with a chance close to 1 / (rank + 4)."""
    ranks = 4 * np.expm1(rng.random(count, dtype=np.float32) * np.float32(np.log1p(size / 4)))
    capped: Ints = np.minimum(ranks.astype(np.int64), size - 1)
    return capped


def _by_stay(*parts: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return [column[order] for column in columns]


def _during(people: Population, stay: Ints, rng: np.random.Generator) -> Floats:
    return people.start[stay] + (people.end - people.start)[stay] * rng.random(len(stay), dtype=np.float32)


def _table(people: Population, stay: Ints, item: Ints, *more: str) -> pl.DataFrame:
    return people.stays.select("patient", "stay", *more)[stay].with_columns(item=item)
