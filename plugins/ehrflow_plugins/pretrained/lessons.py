"""What pretraining forecasts, and from when: cutoffs drawn afresh for some patients, with what came next."""

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow_core import (
    OCCURRENCES,
    TIME,
    Context,
    DataError,
    Histories,
    Ints,
    Labels,
    Occurrences,
    code_key,
    spans,
)
from ehrflow_core.codes import CCS, broader_concepts, category
from ehrflow_core.questions import Labeller, admissions, deaths, matching_rows
from ehrflow_plugins.pretrained.corpus import Corpus

_MOST_TARGETS = {"diagnosis": 250, CCS: 150, "medication": 100}
_FEWEST_PATIENTS, _ENOUGH_PATIENTS = 20, 100_000
_AFTER_STAYS, _AT_ANY_TIME = 1.5, 1.0  # cutoffs for the mean patient
_LONGEST_DAYS, _FIRST_INTERVAL = 1826, 1 / 8
_MICROSECONDS_A_DAY = 86_400e6


@frozen(eq=False)
class Lessons:
    corpus: Corpus
    targets: tuple[str, ...]  # the keys of diagnosis categories, CCS groups and drugs; "admission"; "death"
    links: pl.DataFrame  # each `code` of the records, and an `outcome` that it counts as
    uncoded: pl.DataFrame  # the patient, outcome, onset, known_at and recurs of admissions and deaths
    stay_share: float
    daily_rate: float
    horizons: tuple[float, ...] = ()

    @classmethod
    def of(cls, corpus: Corpus, context: Context) -> Lessons:
        records, observation, rng = corpus.records, corpus.observation, context.rng("lessons")
        sample = np.sort(rng.permutation(corpus.learners)[:_ENOUGH_PATIENTS])
        links = _common_concepts(corpus.timelines.cut(corpus.whole(sample)))
        targets, uncoded = links["key"].unique(maintain_order=True).to_list(), []
        everyone = pl.DataFrame({"onset": deaths(records)}).with_row_index("patient").drop_nulls()
        for name, rows in (("admission", admissions(records).select("patient", onset="start")), ("death", everyone)):
            rows = _known(rows.select(pl.col("patient").cast(pl.Int32), "onset", known_at="onset"), corpus)
            rows = rows.with_columns(outcome=pl.lit(len(targets), pl.Int32), recurs=name != "death")
            common = _of(rows, sample)["patient"].n_unique() >= _FEWEST_PATIENTS
            targets += [name] * common
            uncoded.append(rows if common else rows.clear())
        stays = len(_of(corpus.timelines.stays, sample).filter(pl.col("end") <= (corpus.limits.until or pl.col("end"))))
        # Shifted dates have no end of the data, so no time is known to have passed without a record.
        days = float(_followed(corpus, sample)["days"].sum()) if observation.end else 0
        lessons = cls(
            corpus,
            tuple(targets),
            links.select("code", "outcome"),
            pl.concat(uncoded),
            stay_share=_AFTER_STAYS * len(sample) / max(stays, 1),
            daily_rate=_AT_ANY_TIME * len(sample) / days if days else 0,
        )
        cases = lessons.cutoffs(sample, rng)
        if links.is_empty() or cases.is_empty():
            raise DataError(
                f"There is nothing to forecast: no diagnosis or drug has {_FEWEST_PATIENTS} patients who are followed "
                "after a visit. Use more data, or --rep sda."
            )
        ahead = (observation.span_of(cases)["end"] - cases["cutoff"]).dt.total_days().to_numpy()
        longest = float(np.clip(np.quantile(ahead, 0.75, method="lower"), 2, _LONGEST_DAYS))
        return evolve(lessons, horizons=(float(np.ceil(longest * _FIRST_INTERVAL)), longest))

    def codes(self) -> list[tuple[str, ...]]:
        """The keys of the codes that make each target."""
        keys = self.corpus.timelines.events.codes["key"].gather(self.links["code"])
        grouped = dict(self.links.with_columns(keys).group_by("outcome").agg("key").rows())
        return [tuple(grouped.get(number, ())) for number in range(len(self.targets))]

    def cutoffs(self, patients: Ints, rng: np.random.Generator) -> pl.DataFrame:
        """Thinned at fixed rates. A fixed number for each patient would tell how many visits are still to come."""
        observation, stays = self.corpus.observation, _of(self.corpus.timelines.stays, patients)
        after_stays = stays.filter(rng.random(len(stays)) < self.stay_share).select("patient", cutoff="end")
        followed = _followed(self.corpus, patients)
        drawn = followed[np.arange(len(followed)).repeat(rng.poisson(followed["days"].to_numpy() * self.daily_rate))]
        waits = (drawn["days"] * rng.random(len(drawn)) * _MICROSECONDS_A_DAY).cast(pl.Int64).cast(pl.Duration("us"))
        cases = pl.concat([after_stays, drawn.select("patient", cutoff=(pl.col("entry") + waits).cast(TIME))])
        return cases.filter(observation.alive(cases) & observation.followed(cases)).sort("patient", "cutoff")

    def draw(self, patients: Ints, rng: np.random.Generator) -> tuple[Histories, Labels]:
        """Labelled cutoffs of these patients, who are in order, and then their whole timelines."""
        corpus, forecast = self.corpus, self.cutoffs(patients, rng)
        cases = pl.concat([forecast, corpus.whole(patients)])
        labeller = Labeller.of(self._occurrences(patients), corpus.records)
        labels, eligible, present, _, follow_up = labeller.follow(cases, corpus.observation, self.horizons, Context())
        whole = np.arange(len(cases)) >= len(forecast)
        labels[whole] = eligible[whole] = False
        if follow_up:
            follow_up.days[whole] = np.nan
        return corpus.timelines.cut(cases), Labels(
            values=labels,
            eligible=eligible,
            present=present,
            patients=cases["patient"].to_numpy(),
            extra=whole,
            diseases=tuple(target for target in self.targets for _ in self.horizons),
            grouping="category",
            follow_up=follow_up,
        )

    def _occurrences(self, patients: Ints) -> Occurrences:
        records = self.corpus.records
        own = evolve(records, events=_known(_of(records.events, patients), self.corpus))
        linked = pl.repeat(False, len(records.codes), eager=True).scatter(self.links["code"], True)
        coded = matching_rows(own, linked).drop("outcome").join(self.links, on="code").with_columns(recurs=False)
        uncoded = self.uncoded.filter(pl.col("patient").is_in(pl.Series(patients, dtype=pl.Int32).implode()))
        rows = pl.concat([OCCURRENCES.to_frame(), coded, uncoded], how="diagonal").with_columns(recoded=False)
        return Occurrences(rows, pl.DataFrame({"disease": self.targets, "sex": None}))


def _common_concepts(histories: Histories) -> pl.DataFrame:
    """Each `code` with the `key` and `outcome` of every target that it counts as, in order of outcome."""
    from scipy import sparse

    codes = histories.codes.with_row_index("row").filter(pl.col("kind").is_in(list(_MOST_TARGETS)))
    narrow = codes.with_columns(code=category()).drop_nulls("code").select("row", code_key(), family="kind")
    groups = broader_concepts(histories.codes).filter(system=CCS).select("row", code_key(), family="system")
    links = pl.concat([narrow, groups]).with_columns(concept=pl.col("key").rank("dense") - 1)
    shape = len(histories.codes), links["key"].n_unique()
    sums = sparse.csr_array((np.ones(len(links)), (links["row"].to_numpy(), links["concept"].to_numpy())), shape=shape)
    patients = np.zeros(shape[1], np.int64)
    for batch in histories.batches():
        patients += np.bincount((batch.code_counts() @ sums).indices, minlength=shape[1])
    concepts = links.select("concept", "family").unique().sort("concept").with_columns(patients=patients)
    place = pl.col("patients").rank("ordinal", descending=True).over("family")
    common = concepts.filter(
        pl.col("patients") >= _FEWEST_PATIENTS,
        place <= pl.col("family").replace_strict(_MOST_TARGETS, return_dtype=pl.Int32),
    )
    links = links.join(common.select("concept", outcome=pl.int_range(pl.len(), dtype=pl.Int32)), on="concept")
    return links.select("key", "outcome", code=pl.col("row").cast(pl.Int32)).sort("outcome", "code")


def _of(rows: pl.DataFrame, patients: Ints) -> pl.DataFrame:
    """These patients' part of a table that is sorted by patient."""
    owners = rows["patient"].to_numpy()
    first, stop = (np.searchsorted(owners, patients.astype(owners.dtype), side) for side in ("left", "right"))
    return rows[spans(first, stop)[1]]


def _known(rows: pl.DataFrame, corpus: Corpus) -> pl.DataFrame:
    return rows if corpus.limits.until is None else rows.filter(pl.col("known_at") <= corpus.limits.until)


def _followed(corpus: Corpus, patients: Ints) -> pl.DataFrame:
    """The patient, `entry` and length in `days` of each span of observation."""
    days = (pl.col("end") - pl.col("entry")).dt.total_days().cast(pl.Float64).alias("days")
    return _of(corpus.observation.spans, patients).select("patient", "entry", days).filter(pl.col("days") > 0)
