"""What representers give to predictors, and what predictors learn from."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve, frozen

from ehrflow_core.arrays import Bools, Floats, Ints, Matrix, offsets_of, spans


@frozen(eq=False)
class EventVectors:
    """A unit vector for each token. A token that stands for a code has that code's key."""

    keys: tuple[str, ...]
    names: tuple[str, ...]
    vectors: Floats  # (tokens, size)
    frequencies: Ints  # occurrences among the training patients


@frozen(eq=False)
class EventSequences:
    """Each case's tokens, oldest first, with how far back each lies. Events tied in time lie equally far back."""

    offsets: Ints  # (cases + 1,)
    tokens: Ints  # rows of the `EventVectors`
    position: Floats  # the share of the case's events that came later, from 0 to 1
    days: Floats  # before the cutoff

    def take(self, cases: Ints) -> EventSequences:
        _, rows = spans(self.offsets[cases], self.offsets[cases + 1])
        offsets = offsets_of(np.diff(self.offsets)[cases])
        return EventSequences(offsets, self.tokens[rows], self.position[rows], self.days[rows])


@frozen(eq=False)
class Forecasts:
    """What a pretrained model expects of each case, for a predictor to start from."""

    columns: Ints  # those of the features that came from this model
    targets: tuple[str, ...]  # the keys of codes or of broader concepts, or the names of outcomes such as "death"
    log_odds: Floats  # (cases, targets, horizons): of a first occurrence by each horizon, the longest last


@frozen(eq=False)
class Features:
    """One row a case."""

    matrix: Matrix  # float32; dense, or CSR with int32 indices
    names: tuple[str, ...]  # readable, one a column
    origins: tuple[str, ...] | None = None  # per column, the key of the code or code prefix that it counts, or ""
    vectors: EventVectors | None = None  # with `sequences`, what the matrix was projected from
    sequences: EventSequences | None = None
    forecasts: Forecasts | None = None

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def take(self, cases: Ints) -> Features:
        sequences = None if self.sequences is None else self.sequences.take(cases)
        forecasts = self.forecasts and evolve(self.forecasts, log_odds=self.forecasts.log_odds[cases])
        return evolve(self, matrix=self.matrix[cases], sequences=sequences, forecasts=forecasts)

    @staticmethod
    def join(parts: Sequence[Features]) -> Features:
        """The columns side by side, sparse if any part is, with the first event vectors and forecasts among them."""
        from scipy import sparse

        matrices = [part.matrix for part in parts]
        if any(map(sparse.issparse, matrices)):
            matrix = sparse.hstack([sparse.csr_array(block) for block in matrices], format="csr")
        else:
            matrix = np.hstack(matrices)
        starts = offsets_of(np.array([len(part.names) for part in parts]))
        forecasts = (
            evolve(part.forecasts, columns=part.forecasts.columns + start)
            for part, start in zip(parts, starts, strict=False)
            if part.forecasts
        )
        return evolve(
            next((part for part in parts if part.vectors is not None), parts[0]),
            matrix=matrix,
            names=tuple(name for part in parts for name in part.names),
            origins=tuple(origin for part in parts for origin in part.origins or [""] * len(part.names)),
            forecasts=next(forecasts, None),
        )


CENSORED, EVENT, DEATH = 0, 1, 2


@frozen(eq=False)
class FollowUp:
    """How long each case was followed for each outcome, up to the longest horizon, and what ended that."""

    horizons: tuple[float, ...]  # days, rising
    days: Floats  # (cases, outcomes); whole days, or whole hours if a horizon is; NaN where not at risk
    cause: Ints  # (cases, outcomes): CENSORED, EVENT, or a competing DEATH

    def take(self, cases: Ints) -> FollowUp:
        return FollowUp(self.horizons, self.days[cases], self.cause[cases])

    def weights(self) -> Floats:
        """(cases, outcomes x horizons): the inverse of Kaplan and Meier's chance of not yet being censored, or 0.

        Events come before the censorings of their day, so the weighted share of events is Aalen and Johansen's.
        """
        steps = 1 if all(horizon == round(horizon) for horizon in self.horizons) else 24
        limits = [round(horizon * steps) for horizon in self.horizons]
        weights = np.zeros((self.days.shape[1], len(limits), len(self.days)), dtype=np.float32)
        for days, cause, column in zip(self.days.T, self.cause.T, weights, strict=True):
            at_risk = np.flatnonzero(~np.isnan(days))
            times, ended = np.rint(days[at_risk] * steps).astype(np.int32), cause[at_risk] != CENSORED
            leaving, censored = (np.bincount(part, minlength=limits[-1] + 1) for part in (times, times[~ended]))
            exposed = len(times) - np.cumsum(leaving[: len(censored)]) + censored
            inverse = 1 / np.r_[1, np.cumprod(1 - censored / np.maximum(exposed, 1))].clip(1e-9)
            for limit, found in zip(limits, column, strict=True):
                found[at_risk] = inverse[np.minimum(times, limit)] * (ended | (times >= limit))
        return np.ascontiguousarray(weights.reshape(self.days.shape[1] * len(limits), len(self.days)).T)


@frozen(eq=False, kw_only=True)
class Labels:
    """The training cases' outcomes. A pair that is not eligible must not be learned from.

    A column is one outcome at one horizon, and the horizon varies fastest. `diseases` names each column.
    """

    values: Bools  # (cases, columns); False wherever not eligible
    eligible: Bools  # (cases, columns)
    present: Bools  # (cases, columns): has had it, as known at the cutoff
    patients: Ints  # equal for the cases of one patient, and otherwise meaningless
    extra: Bools  # rows beyond the study's own cases, given only to a predictor that needs `Form.EXTRA_ROWS`
    diseases: tuple[str, ...]
    grouping: str  # how codes became diseases; see `group_codes`
    codes: tuple[tuple[str, ...], ...] = ()  # for each column, the keys of the codes that make its outcome
    weights: Floats | None = None  # (cases, columns): for censoring, if there is a horizon; 0 wherever not eligible
    follow_up: FollowUp | None = None
    foreseen: Bools | None = None  # rows whose futures a pretrained representer learned from; they are `extra` too

    def __len__(self) -> int:
        return len(self.patients)

    def take(self, cases: Ints) -> Labels:
        rows = {name: getattr(self, name)[cases] for name in ("values", "eligible", "present", "patients", "extra")}
        rows |= {name: part[cases] for name in ("weights", "foreseen") if (part := getattr(self, name)) is not None}
        return evolve(self, **rows, follow_up=self.follow_up and self.follow_up.take(cases))

    def inner_folds(self, count: int, rng: np.random.Generator) -> Ints:
        """Each row's fold among `count`, with a patient's rows together and the study's own cases spread evenly."""
        patients, rows = np.unique(self.patients, return_inverse=True)
        order = np.lexsort((rng.random(len(patients)), ~np.isin(patients, self.patients[~self.extra])))
        folds: Ints = (np.argsort(order) % count)[rows]
        return folds


@frozen(eq=False)
class Curve:
    """A line for the report, such as held-out loss by epoch."""

    title: str
    x_label: str
    y_label: str
    x: tuple[float, ...]
    y: tuple[float, ...]
