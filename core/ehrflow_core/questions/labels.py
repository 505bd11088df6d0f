"""From occurrences to labels: who is at risk at a cutoff, and what happened next.

A case is at risk by what was known at its cutoff alone. If the outcome had begun by then but was not yet known, as a
diagnosis of an open encounter is, the case stays and its label is unknown.
"""

import datetime as dt
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow_core import (
    CENSORED,
    DEATH,
    EVENT,
    Bools,
    Context,
    FollowUp,
    Ints,
    Occurrences,
    Records,
    first_after,
    offsets_of,
    spans,
)
from ehrflow_core.questions.follow_up import Observation
from ehrflow_core.questions.occurrences import outcomes_of

_NEVER = np.iinfo(np.int64).max
_HOUR = 3_600_000_000
_CASES_A_BLOCK = 20_000


class Labelled(NamedTuple):
    """The fields of a `Study` that have a row for each case."""

    labels: Bools
    eligible: Bools
    present: Bools
    censored: Bools
    follow_up: FollowUp | None = None


class _Pairs(NamedTuple):
    """A block's cases, each with the outcomes that its patient ever has."""

    case: Ints
    outcome: Ints
    present: Bools
    barred: Bools  # had it, and it does not recur
    pending: Bools  # it had begun, and was not yet known
    next_onset: Ints


@frozen(eq=False)
class Labeller:
    """Occurrences sorted into series, one for each patient and outcome, in which any cutoff is a binary search."""

    occurrences: Occurrences
    sexes: pl.Series  # of each patient
    firsts: Ints  # each patient's first series
    series: dict[str, Any]
    rows: dict[str, Any]

    @classmethod
    def of(cls, occurrences: Occurrences, records: Records) -> Labeller:
        def ticks(time: pl.Expr) -> pl.Expr:
            return time.to_physical().fill_null(_NEVER)

        rows = occurrences.rows.with_columns(pl.min_horizontal("onset", "known_at")).sort("patient", "outcome", "onset")
        rows = rows.with_columns(series=pl.struct("patient", "outcome").rle_id())
        series = rows.group_by("series", maintain_order=True).agg(
            pl.first("patient", "outcome"),
            pl.len(),
            known=ticks(pl.min("known_at")),
            barred=ticks(pl.when(~pl.col("recurs")).then("known_at").min()),
        )
        # A running maximum within each series, of ranks that are shifted to rise from one series to the next.
        known, place = np.unique(rows["known_at"].to_physical().to_numpy(), return_inverse=True)
        shift = rows["series"].to_numpy().astype(np.int64) * len(known)
        labels = pl.when(~pl.col("recoded")).then(pl.int_range(pl.len())).backward_fill().fill_null(pl.len())
        columns = {
            "onset": np.r_[rows["onset"].to_physical().to_numpy(), _NEVER],
            "latest_known": known[np.maximum.accumulate(place + shift) - shift],
            "next_label": np.r_[rows.select(labels).to_series().to_numpy(), len(rows)],
        }
        found = {column.name: column.to_numpy() for column in series} | {"start": offsets_of(series["len"].to_numpy())}
        firsts = np.searchsorted(found["patient"], np.arange(len(records.patients) + 1))
        return cls(occurrences, records.patients["sex"], firsts, found, columns)

    def status(self, cases: pl.DataFrame, context: Context) -> tuple[Bools, Bools, Bools]:
        """For each case and outcome: whether it has had it, whether it is at risk, and whether it is pending."""
        present, pending = np.zeros((2, len(cases), self._width), dtype=bool)
        at_risk = self._able(cases)

        def fill(block: slice, pairs: _Pairs) -> None:
            places = pairs.case, pairs.outcome
            present[block][places], pending[block][places] = pairs.present, pairs.pending
            at_risk[block][places] &= ~pairs.barred

        self._each_block(cases, fill, context)
        return present, at_risk, pending

    def during(
        self, cases: pl.DataFrame, happened: pl.DataFrame, context: Context, *, pending_counts: bool = False
    ) -> Labelled:
        """Labels with no horizon: true for each `case` and `outcome` of `happened`."""
        present, at_risk, pending = self.status(cases, context)
        labels = np.zeros_like(present)
        labels[happened["case"].to_numpy(), happened["outcome"].to_numpy()] = True
        censored = at_risk & pending & ~(labels & pending_counts)
        return Labelled(labels & at_risk & ~censored, at_risk & ~censored, present, censored)

    def follow(
        self, cases: pl.DataFrame, observation: Observation, horizons: tuple[float, ...], context: Context
    ) -> Labelled:
        """Labels at each horizon. Death competes with every outcome, and the end of follow-up censors."""
        steps = 1 if all(horizon == round(horizon) for horizon in horizons) else 24
        step, longest = 24 * _HOUR // steps, round(horizons[-1] * steps)
        cutoffs, ends, deaths = (
            times.to_physical().fill_null(_NEVER).to_numpy()
            for times in (
                cases["cutoff"],
                observation.span_of(cases)["end"],
                observation.deaths.gather(cases["patient"]),
            )
        )
        limits = np.minimum(ends, cutoffs + longest * step)
        died = deaths <= limits
        limits = np.minimum(limits, deaths)
        # What happens is rounded up and follow-up down, so both compare with a horizon as the exact times would.
        lengths = np.where(died, -((cutoffs - limits) // step), (limits - cutoffs) // step) / steps
        shape = len(cases), self._width
        able, days, cause = self._able(cases), np.empty(shape, np.float32), np.empty(shape, np.int8)
        labels, eligible, present, censored = (np.zeros((*shape, len(horizons)), dtype=bool) for _ in range(4))
        limits_in_days = np.array(horizons, dtype=np.float32)

        def fill(block: slice, pairs: _Pairs) -> None:
            # Most outcomes never happen to a patient, and share the case's own follow-up. The pairs are then set apart.
            length, dead = lengths[block].astype(np.float32), died[block]
            known = np.tile(dead[:, None] | (length[:, None] >= limits_in_days), shape[1]).reshape(
                eligible[block].shape
            )
            days[block], cause[block] = length[:, None], np.where(dead, DEATH, CENSORED).astype(np.int8)[:, None]
            eligible[block], censored[block] = known, ~known

            hit = pairs.next_onset <= limits[block][pairs.case]
            own = hit | pairs.pending | pairs.present
            case, hit = pairs.case[own], hit[own]
            unknown, barred = pairs.pending[own], pairs.barred[own]
            wait = -((cutoffs[block][case] - pairs.next_onset[own]) // step) / steps
            span = np.select([barred, unknown, hit], [np.nan, 0, wait], length[case]).astype(np.float32)
            why = np.select([barred | unknown, hit, dead[case]], [CENSORED, EVENT, DEATH], CENSORED)
            places = (block.start + case.astype(np.int64)) * shape[1] + pairs.outcome[own]
            days.ravel()[places], cause.ravel()[places] = span, why
            for number, horizon in enumerate(limits_in_days):
                cells = places * len(horizons) + number
                labels.ravel()[cells] = (why == EVENT) & (span <= horizon)
                eligible.ravel()[cells] = (why != CENSORED) | (span >= horizon)
                censored.ravel()[cells] = (why == CENSORED) & (span < horizon)
                present.ravel()[cells] = pairs.present[own]
            for outcome in np.flatnonzero(~able[block].all(axis=0)):
                rows = block.start + np.flatnonzero(~able[block, outcome])
                days[rows, outcome], cause[rows, outcome] = np.nan, CENSORED
                labels[rows, outcome] = eligible[rows, outcome] = censored[rows, outcome] = False

        self._each_block(cases, fill, context)
        flat = (
            matrix.reshape(len(cases), shape[1] * len(horizons)) for matrix in (labels, eligible, present, censored)
        )
        return Labelled(next(flat), next(flat), next(flat), next(flat), FollowUp(horizons, days, cause))

    @property
    def _width(self) -> int:
        return len(outcomes_of(self.occurrences))

    def _able(self, cases: pl.DataFrame) -> Bools:
        """An outcome of one sex is for everyone who is not recorded as the other."""
        able, sexes = np.ones((len(cases), self._width), dtype=bool), self.sexes.gather(cases["patient"])
        for number, sex in enumerate(outcomes_of(self.occurrences)["sex"]):
            if sex is not None:
                able[:, number] = (sexes == sex).fill_null(True).to_numpy()
        return able

    def _each_block(self, cases: pl.DataFrame, fill: Callable[[slice, _Pairs], None], context: Context) -> None:
        patients, cutoffs = cases["patient"].to_numpy(), cases["cutoff"].to_physical().to_numpy()
        series, rows = self.series, self.rows

        def work(start: int) -> None:
            block = slice(start, start + _CASES_A_BLOCK)
            case, own = spans(self.firsts[patients[block]], self.firsts[patients[block] + 1])
            cutoff, first, stop = cutoffs[block][case], series["start"][own], series["start"][own + 1]
            later = first_after(rows["onset"], first, stop, cutoff)
            following = rows["next_label"][later]
            fill(
                block,
                _Pairs(
                    case,
                    series["outcome"][own],
                    present=series["known"][own] <= cutoff,
                    barred=series["barred"][own] <= cutoff,
                    pending=(later > first) & (rows["latest_known"][later - 1] > cutoff),
                    next_onset=np.where(following < stop, rows["onset"][following], _NEVER),
                ),
            )

        context.threads(work, range(0, len(cases), _CASES_A_BLOCK))


def known_by(occurrences: Occurrences, time: dt.datetime) -> Occurrences:
    return evolve(occurrences, rows=occurrences.rows.filter(pl.col("known_at") <= time))


def in_window(cases: pl.DataFrame, occurrences: Occurrences, records: Records) -> pl.DataFrame:
    """The `case` and `outcome` of what happened, or whose encounter went on, between each case's `start` and `end`."""
    rows = occurrences.rows.remove("recoded")
    lasted = pl.max_horizontal("onset", records.encounters["end"].gather(rows["encounter"]))
    rows = rows.select("patient", "outcome", "onset", "known_at", lasted=lasted).sort("patient", "onset")
    # With the running latest end, the rows that can reach into a window are one range of a patient's rows.
    reach = rows.select(pl.col("lasted").cum_max().over("patient").to_physical()).to_series().to_numpy()
    first, stop = (
        np.searchsorted(rows["patient"].to_numpy(), cases["patient"].to_numpy(), side) for side in ("left", "right")
    )
    begun = first_after(rows["onset"].to_physical().to_numpy(), first, stop, cases["end"].to_physical().to_numpy())
    case, row = spans(first_after(reach, first, begun, cases["start"].to_physical().to_numpy() - 1), begun)
    pairs = rows[row].with_columns(*cases.select("start", "cutoff")[case], case=case)
    return pairs.filter(pl.col("lasted") >= pl.col("start"), pl.col("known_at") > pl.col("cutoff"))


def stacked(parts: list[Labelled]) -> Labelled:
    """The parts' cases one after another."""
    if len(parts) == 1:
        return parts[0]
    labels, eligible, present, censored = map(np.concatenate, zip(*(part[:4] for part in parts), strict=True))
    followed = [part.follow_up for part in parts if part.follow_up]
    days, cause = (np.concatenate([getattr(part, name) for part in followed] or [[]]) for name in ("days", "cause"))
    return Labelled(
        labels, eligible, present, censored, FollowUp(followed[0].horizons, days, cause) if followed else None
    )
