"""Rules that need no code: `death` and `admission`."""

import polars as pl
from attrs import frozen

from ehrflow_core import Context, Occurrences, OptionError, Question, Records, hookimpl
from ehrflow_core.questions import admissions, deaths


@frozen
class Death:
    """`death`, from any cause."""

    def find(self, argument: str, records: Records, question: Question, context: Context) -> Occurrences:
        _require_bare("death", argument)
        return Occurrences(pl.DataFrame({"onset": deaths(records)}).with_row_index("patient").drop_nulls())


@frozen
class Admission:
    """`admission`: the start of an inpatient stay, or of any encounter where the data has no types. It recurs."""

    def find(self, argument: str, records: Records, question: Question, context: Context) -> Occurrences:
        _require_bare("admission", argument)
        return Occurrences(admissions(records).select("patient", onset="start", recurs=True))


def _require_bare(word: str, argument: str) -> None:
    if argument:
        raise OptionError(f"The rule {word} takes nothing after it. Write {word} alone, or name it: NAME={word}.")


@hookimpl
def ehrflow_outcomes() -> dict[str, type]:
    return {"death": Death, "admission": Admission}
