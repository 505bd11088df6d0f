"""From diagnoses to labels: which diseases a case gets, and which it is not scored for."""

from datetime import datetime

import numpy as np
import polars as pl
from attrs import evolve, frozen

from ehrflow_core import ICD9, ICD10, Bools, Context, Outcome, Records
from ehrflow_core.codes import group_codes, translate_codes
from ehrflow_core.questions.targets import choose_diseases


@frozen(eq=False)
class Diagnoses:
    """Every diagnosis of a study's diseases.

    `rows` has patient, disease (a row of `diseases`), encounter, known_at and onset: the start of its encounter, or
    its own time if it has none. A row that is `recoded` names the disease in the other ICD version; it shows that a
    patient already has the disease, and is never a label.
    """

    diseases: pl.DataFrame
    rows: pl.DataFrame
    include_repeats: bool

    @classmethod
    def of(
        cls,
        records: Records,
        outcome: Outcome,
        context: Context,
        until: datetime | None = None,
        passed_over: pl.Expr | None = None,
    ) -> "Diagnoses":
        """`--top` counts what was known by `until`, and also skips the codes for which `passed_over` holds."""
        groups = group_codes(records.codes, outcome.grouping)
        if passed_over is not None:
            groups = groups.with_columns(pl.col("predictable") & ~records.codes.select(passed_over).to_series())
        diseases = choose_diseases(records, groups, outcome, context, until)
        numbers = pl.int_range(len(diseases), dtype=pl.Int32, eager=True)

        def rows_of(names: pl.Series, *, recoded: bool) -> pl.DataFrame:
            disease = names.replace_strict(diseases["disease"], numbers, default=None, return_dtype=pl.Int32)
            found = records.events.filter(disease.is_not_null().gather(records.events["code"]))
            onset = pl.coalesce(records.encounters["start"].gather(found["encounter"]), "time")
            return found.select(
                "patient", "encounter", "known_at", onset=onset, disease=disease.gather(found["code"]), recoded=recoded
            )

        rows = [rows_of(groups["disease"], recoded=False)]
        rows += [rows_of(names, recoded=True) for names in _recodings(records.codes, outcome, context)]
        return cls(diseases, pl.concat(rows), outcome.include_repeats)

    def known_by(self, time: datetime) -> "Diagnoses":
        return evolve(self, rows=self.rows.filter(pl.col("known_at") <= time))

    @property
    def recorded(self) -> pl.DataFrame:
        """The rows that can be labels."""
        return self.rows.filter(~pl.col("recoded"))

    def mark(self, pairs: pl.DataFrame, cases: int) -> Bools:
        """A cases x diseases matrix, true at each (case, disease) of `pairs`."""
        matrix = np.zeros((cases, len(self.diseases)), dtype=bool)
        matrix[pairs["case"].to_numpy(), pairs["disease"].to_numpy()] = True
        return matrix

    def present(self, cases: pl.DataFrame) -> Bools:
        """Whether each disease was on record at each case's cutoff, anywhere in the patient's past."""
        return self._before_cutoff(cases, pl.col("known_at"))

    def eligible(self, cases: pl.DataFrame) -> Bools:
        """Whether each disease would be new. One diagnosed in an encounter that began by the cutoff is not."""
        if self.include_repeats:
            return np.ones((len(cases), len(self.diseases)), dtype=bool)
        return ~self._before_cutoff(cases, pl.min_horizontal("onset", "known_at"))

    def _before_cutoff(self, cases: pl.DataFrame, time: pl.Expr) -> Bools:
        first = self.rows.lazy().group_by("patient", "disease").agg(first=time.min())
        pairs = cases.lazy().select("patient", "cutoff").with_row_index("case").join(first, on="patient")
        found = pairs.filter(pl.col("first") <= pl.col("cutoff")).select("case", "disease")
        return self.mark(found.collect(), len(cases))


def _recodings(codes: pl.DataFrame, outcome: Outcome, context: Context) -> list[pl.Series]:
    """Each code's disease in the other ICD version, where the data has both and the grouping does not join them."""
    versions = set(codes.filter(pl.col("kind") == "diagnosis")["system"]) & {ICD9, ICD10}
    if outcome.grouping == "ccs" or len(versions) < 2:
        return []
    context.progress.notice(
        f"The data mixes ICD-9 and ICD-10, and --grouping {outcome.grouping} predicts each version's codes apart. "
        "--grouping ccs joins them."
    )
    recodings = []
    for system in (ICD9, ICD10):
        translated = translate_codes(codes, system)
        changed = translated["system"] != codes["system"]
        # Grouped along with the originals, so that clashing identifiers are told apart in the same way.
        names = group_codes(pl.concat([translated, codes]), outcome.grouping)["disease"].head(len(codes))
        recodings.append(pl.select(pl.when(changed).then(names)).to_series())
    return recodings
