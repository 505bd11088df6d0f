"""The conditions of the simulated world, and the codes that its hospital uses.

Each vocabulary lists its common entries first: the ones that conditions name. The long tail follows.
"""

from importlib.resources import files

import numpy as np
import polars as pl
from attrs import frozen

from ehrflow_core import ICD9, Ints
from ehrflow_core.codes import billable_titles
from ehrflow_plugins.simulator.profiles import Profile

NONE = -1
_EVERYDAY_DRUGS = ("Sodium Chloride", "Acetaminophen", "Potassium Chloride", "Heparin", "Docusate", "Senna", "Insulin")


@frozen(eq=False)
class Codes:
    table: pl.DataFrame
    common: int
    of_condition: Ints  # each condition's row of `table`, or NONE


@frozen(eq=False, kw_only=True)
class Vocabulary:
    conditions: pl.DataFrame  # conditions.csv, where a cause comes before its effects
    causes: tuple[list[int], ...]
    diagnoses: Codes  # code, title
    procedures: Codes  # code, title
    drugs: Codes  # name
    labs: Codes  # name, unit, low, high, rises

    @classmethod
    def of(cls, profile: Profile) -> Vocabulary:
        conditions = _read("conditions.csv", code=pl.String, causes=pl.String, procedure=pl.String, percent=pl.Float64)
        codes = conditions["code"].to_list()
        drugs = pl.concat([pl.Series("name", _EVERYDAY_DRUGS), conditions["drug"].drop_nulls()])
        drugs = drugs.unique(maintain_order=True)
        rare_drugs = _numbered("RX", profile.drugs.codes - len(drugs))
        labs = _read("labs.csv")
        assays = _numbered("ASSAY", profile.labs.codes - len(labs)).with_columns(
            unit=pl.lit("U/L"), low=10.0, high=50.0, rises=True
        )
        return cls(
            conditions=conditions,
            causes=tuple(
                [codes.index(code) for code in causes.split()] for causes in conditions["causes"].fill_null("")
            ),
            diagnoses=_icd_codes(conditions["code"], "diagnosis", profile.diagnoses.codes),
            procedures=_icd_codes(conditions["procedure"], "procedure", profile.procedures.codes),
            drugs=_codes(drugs.to_frame(), rare_drugs, conditions["drug"]),
            labs=_codes(labs, assays, conditions["lab"]),
        )


def _read(name: str, **types: type[pl.DataType]) -> pl.DataFrame:
    return pl.read_csv(files(__package__).joinpath(name).read_bytes(), schema_overrides=types)


def _numbered(prefix: str, count: int) -> pl.DataFrame:
    return pl.select(name=prefix + pl.int_range(count).cast(pl.String).str.zfill(5))


def _codes(common: pl.DataFrame, rare: pl.DataFrame, named: pl.Series) -> Codes:
    rows = named.replace_strict(common.to_series(), pl.int_range(len(common), eager=True), default=NONE)
    return Codes(pl.concat([common, rare]).rechunk(), len(common), rows.to_numpy())


def _icd_codes(named: pl.Series, kind: str, size: int) -> Codes:
    known = billable_titles(ICD9, kind)
    common = named.drop_nulls().unique(maintain_order=True).to_frame("code")
    rare = known.join(common, on="code", how="anti", maintain_order="left")
    # The same codes whatever the seed, so that a model fitted on one simulated hospital suits another.
    chosen = np.random.default_rng(0).permutation(len(rare))[: size - len(common)]
    return _codes(common.join(known, on="code", how="left", maintain_order="left"), rare[chosen], named)
