"""Everything recorded of one batch of patients, before it is laid out as files."""

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_plugins.simulator.events import draw_billed, draw_drugs, draw_labs
from ehrflow_plugins.simulator.notes import draw_notes
from ehrflow_plugins.simulator.population import Population
from ehrflow_plugins.simulator.profiles import Profile, Signal
from ehrflow_plugins.simulator.vocabulary import Codes, Vocabulary

_SPELLINGS = ("{}", "{}", "{}", "{}", "{} 10 mg Tablet", "{} IV", "{} (Oral Solution)", "{} ")


def item_of(codes: Codes, column: str) -> pl.Expr:
    """A column of the vocabulary, for each row's `item`."""
    return pl.lit(codes.table[column]).gather(pl.col("item"))


def now_and_then(every: int) -> pl.Expr:
    """True for one row in so many: the rows that get a flaw."""
    return pl.int_range(pl.len()) % every == every // 2


@frozen(eq=False, kw_only=True)
class Chart:
    vocabulary: Vocabulary
    signal: Signal
    patients: pl.DataFrame
    stays: pl.DataFrame
    diagnoses: pl.DataFrame  # and `code`, now and then null
    procedures: pl.DataFrame  # and `code`
    drugs: pl.DataFrame  # and `name`, as typed
    labs: pl.DataFrame  # and `text`, where the result is not a number
    notes: pl.DataFrame | None

    @classmethod
    def of(
        cls,
        people: Population,
        vocabulary: Vocabulary,
        profile: Profile,
        rng: np.random.Generator,
        *,
        signal: Signal,
        notes: bool,
    ) -> Chart:
        names = vocabulary.drugs.table["name"]
        spellings = pl.concat(names.to_frame().select(pl.format(form, "name")) for form in _SPELLINGS).to_series()
        return cls(
            vocabulary=vocabulary,
            signal=signal,
            patients=people.patients,
            stays=people.stays,
            diagnoses=draw_billed(people, vocabulary.diagnoses, profile.diagnoses, 1, rng).with_columns(
                code=pl.when(~now_and_then(3000) | (signal == "known-risks")).then(
                    item_of(vocabulary.diagnoses, "code")
                )
            ),
            procedures=draw_billed(people, vocabulary.procedures, profile.procedures, 0.15, rng).with_columns(
                code=item_of(vocabulary.procedures, "code")
            ),
            drugs=draw_drugs(people, vocabulary.drugs, profile.drugs, rng).with_columns(
                name=pl.lit(spellings.rechunk()).gather(pl.col("spelling") * len(names) + pl.col("item"))
            ),
            labs=draw_labs(people, vocabulary.labs, profile.labs, signal, rng).with_columns(
                pl.when(~now_and_then(200)).then("value"),
                text=pl.when(now_and_then(200)).then(pl.lit("HEMOLYZED, REDRAW")),
            ),
            # Last, so that leaving the notes out changes nothing else.
            notes=draw_notes(people, vocabulary, signal, rng) if notes else None,
        )
