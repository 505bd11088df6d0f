"""Reading the files as CMS and AHRQ publish them."""

import gzip
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import polars as pl

from ehrflow_core import ICD9

_HERE = Path(__file__).parent


class Link(NamedTuple):
    """A row of a General Equivalence Mapping. Where one code needs several, each is a `part` of a `scenario`."""

    target: str
    approximate: bool
    scenario: int
    part: int


class Published:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _lines(self, name: str) -> list[str]:
        content = (self._folder / name).read_bytes()
        return (gzip.decompress(content) if name.endswith(".gz") else content).decode("latin-1").splitlines()

    def _csv(self, name: str) -> pl.DataFrame:
        return pl.read_csv(self._folder / name, infer_schema=False)

    def _titles(self, name: str) -> dict[str, str]:
        return dict(line.strip().split(maxsplit=1) for line in self._lines(name))

    def icd9_titles(self) -> tuple[dict[str, str], set[str]]:
        """Titles at every depth, and the billable codes."""
        billable = self._titles("CMS32_DESC_LONG_DX.txt")
        return dict(pl.read_csv(_HERE / "icd9-headings.csv", infer_schema=False).rows()) | billable, set(billable)

    def icd10_titles(self) -> tuple[dict[str, str], set[str]]:
        lines = self._lines("icd10cm_order_2026.txt.gz")
        retired = self._csv("ccs_dx_icd10cm_2019_1.csv.gz").select(pl.nth(0).str.strip_chars("' "), pl.nth(2))
        titles = dict(retired.rows()) | self._titles("icd10cm-codes-2024.txt.gz")
        titles |= {line[6:13].strip(): line[77:].strip() for line in lines}
        return titles, {line[6:13].strip() for line in lines if line[14] == "1"}

    def who_codes(self) -> pl.DataFrame:
        return pl.read_csv(_HERE / "who-icd10.csv", infer_schema=False)

    def procedures(self) -> dict[str, pl.DataFrame]:
        """The titles of each version whose file is in the folder."""
        names = {"icd9cm-procedures": "CMS32_DESC_LONG_SG.txt", "icd10cm-procedures": "icd10pcs-codes-2024.txt"}
        return {
            table: pl.DataFrame(list(self._titles(name).items()), ["code", "title"], orient="row")
            for table, name in names.items()
            if (self._folder / name).exists()
        }

    def _appendix(self) -> list[tuple[str, str, str]]:
        """AHRQ's appendix has a numbered heading for each group, then its codes on indented lines."""
        text = "\n".join(self._lines("CCS-SingleDiagnosisGrouper.txt"))
        return re.findall(r"(?m)^(\d+) +(.*\S) *\n((?: +\S.*\n?)+)", text)

    def icd9_ccs(self) -> dict[str, str]:
        return {code: group for group, _, codes in reversed(self._appendix()) for code in codes.split()}

    def ccs_names(self) -> dict[str, str]:
        return {
            group: name.replace("`", "'").replace("transmitteddisease", "transmitted disease")
            for group, name, _ in self._appendix()
        }

    def icd10_ccs(self) -> dict[str, str]:
        return dict(self._csv("ccs_dx_icd10cm_2019_1.csv.gz").select(pl.nth(0, 1).str.strip_chars("' ")).rows())

    def ccsr_names(self) -> dict[str, str]:
        rows = self._csv("CCSR_DX_categories.csv.gz").select("CCSR_category_code", "CCSR_category_desc").rows()
        return {group: name.replace("`", "'") for group, name in rows if re.fullmatch(r"[A-Z]{3}\d{3}", group)}

    def ccsr_categories(self) -> dict[str, list[str]]:
        table = self._csv("CCSR_DX_mapping.csv.gz").drop_nulls("CCSR_category_code")
        return dict(table.group_by("code", maintain_order=True).agg("CCSR_category_code").rows())

    def ccsr_defaults(self) -> dict[str, str]:
        """For inpatients, or else for outpatients: AHRQ gives none to a code that cannot be the reason for a stay."""
        table = self._csv("CCSR_DX_defaults.csv.gz")
        marks = ("outpatient_default_ccsr_y_n_x", "inpatient_default_ccsr_y_n_x")
        return dict(pl.concat(table.filter(pl.col(mark) == "Y") for mark in marks).select("ICD10", "CCSRCat").rows())

    def icd9_use(self) -> dict[str, int]:
        return {code: int(claims) for code, claims in self._csv("icd9-usage.csv.gz").rows()}

    def links(self, system: str) -> dict[str, list[Link]]:
        table = self._csv("icd9toicd10cmgem.csv" if system == ICD9 else "icd10cmtoicd9gem.csv.gz")
        links = defaultdict(list)
        for code, target, _, approximate, _, _, scenario, part in table.filter(no_map="0").rows():
            links[code].append(Link(target, approximate == "1", int(scenario), int(part)))
        return links
