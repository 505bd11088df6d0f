"""Rules that list diagnoses: `dx`, `ccs` and `ccsr`."""

from typing import ClassVar

import polars as pl
from attrs import frozen

from ehrflow_core import Context, DataError, Grouping, Occurrences, Question, Records, hookimpl
from ehrflow_core.codes import Selection, select_diagnoses, select_groups
from ehrflow_core.questions import listed, matching_rows


@frozen
class Dx:
    """`dx:I50,428,I20-I25` or `dx:@list.csv`: these diagnoses, and all codes under them."""

    def find(self, argument: str, records: Records, question: Question, context: Context) -> Occurrences:
        selection = select_diagnoses(records.codes, listed(argument, "dx:I50,428"))
        if selection.lacking:
            remedy = "Fit the model with a list in both versions" if question.external else "Add its codes to the list"
            raise DataError(
                f"The rule dx:{argument[:60]} has no code in {selection.lacking}, which this data uses, so it would "
                f"miss those patients. {remedy}, as in dx:I50,428, or name a group, as in ccs:108."
            )
        return _occurrences(selection, records)


@frozen
class Ccs:
    """`ccs:108`: groups of AHRQ's Clinical Classifications Software, by number or name."""

    grouping: ClassVar[Grouping] = "ccs"

    def find(self, argument: str, records: Records, question: Question, context: Context) -> Occurrences:
        parts = listed(argument, "ccs:108 or ccsr:CIR019")
        return _occurrences(select_groups(records.codes, parts, self.grouping), records)


@frozen
class Ccsr(Ccs):
    """`ccsr:CIR019`: groups of AHRQ's refined classification, by identifier or name."""

    grouping: ClassVar[Grouping] = "ccsr"


def _occurrences(selection: Selection, records: Records) -> Occurrences:
    rows = matching_rows(records, selection.matches | selection.recoded)
    rows = rows.with_columns(recoded=selection.recoded.gather(rows["code"]))
    return Occurrences(rows, pl.DataFrame({"sex": [selection.sex]}), selection.unmatched)


@hookimpl
def ehrflow_outcomes() -> dict[str, type]:
    return {"dx": Dx, "ccs": Ccs, "ccsr": Ccsr}
