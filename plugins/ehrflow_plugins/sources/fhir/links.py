"""Patients and encounters, and following the references to them."""

from pathlib import PurePath

import polars as pl

from ehrflow_core import DataError, OptionError
from ehrflow_core.assemble import is_large_share
from ehrflow_core.tables import Action, Tallies
from ehrflow_plugins.sources.fhir.contents import Contents
from ehrflow_plugins.sources.fhir.files import DELETED, PLACE
from ehrflow_plugins.sources.fhir.references import directory, hashed, relative
from ehrflow_plugins.sources.fhir.times import on_clock, reached, usual_offset
from ehrflow_plugins.sources.stays import with_inpatient, with_others

_DEEPEST = 5  # chains of merged patients, or of encounters within encounters


class Links:
    """`patients` and `encounters` for `assemble`. All times are put on the clock with `offset`."""

    def __init__(
        self, contents: Contents, facts: pl.DataFrame, identifier: str | None, tallies: Tallies, *, subset: bool
    ) -> None:
        self.export, self._subset = contents.export, subset
        self.deleted = contents.take(DELETED)["key"].drop_nulls().implode()
        patients, encounters = contents.take("Patient"), contents.take("Encounter")
        if patients.is_empty():
            raise DataError(f"{self.export.label} has no Patient resource. Export Patient too, or check --data.")
        # Where each patient has a file, its name is theirs, and a tally goes into the report.
        self._private_names = 1 < patients["file"].n_unique() >= patients["key"].n_unique() / 2
        self.offset = usual_offset(encounters["start"], facts["happened"], facts["recorded"])
        self._sites = directory(contents.take("Organization"), "name")
        self._read_patients(patients, identifier, tallies)
        self._read_encounters(encounters, tallies)

    def with_patients(self, rows: pl.DataFrame, table: str, tallies: Tallies) -> pl.DataFrame:
        """Add `patient_id` by `subject`, leaving out the rows that have none."""
        rows = rows.join(self._patients, left_on="subject", right_on="alias", how="left", maintain_order="left")
        lost = pl.col("patient_id").is_null()
        self._refuse_many(rows.filter(lost), len(rows), table, "Patient")
        self.count(rows.filter(lost), table, "left out", "refers to no Patient in the export", tallies)
        return rows.remove(lost)

    def with_encounters(self, rows: pl.DataFrame, table: str, tallies: Tallies) -> pl.DataFrame:
        """Add encounter_id, and of the outermost encounter that it is part of, stay_id and stay_end."""
        rows = self._find_encounters(rows, "encounter")
        lost = rows.filter(pl.col("encounter").is_not_null(), pl.col("encounter_id").is_null())
        if table == "diagnoses":  # Without its encounter's end, a stay's diagnosis could be known during the stay.
            self._refuse_many(lost, len(rows), table, "Encounter", any_is_many=not self._any_encounters)
        self.count(lost, table, "adjusted", "refers to no usable Encounter of its patient: link dropped", tallies)
        return rows

    def _refuse_many(
        self, lost: pl.DataFrame, total: int, table: str, type_: str, *, any_is_many: bool = False
    ) -> None:
        if len(lost) and not self._subset and (any_is_many or is_large_share(len(lost), total)):
            raise DataError(
                f"{self.export.where(lost.sort(PLACE).row(0, named=True))} refers to no {type_} in the export, as do "
                f"{len(lost):,} of the {total:,} {table}. Export every {type_}, and put all the files under --data; "
                "or give --fhir.subset, if some are missing on purpose."
            )

    def count(self, rows: pl.DataFrame, table: str, action: Action, reason: str, tallies: Tallies) -> None:
        """Tally these rows, and say where the first one is."""
        if len(rows):
            place = rows.select(PLACE).sort(PLACE).row(0, named=True)
            name = f"file {place['file'] + 1}" if self._private_names else self.export.files[place["file"]].name
            tallies.add(table, action, f"{reason} (first: {self.export.where(place, name)})", len(rows))

    def shown(self, name: str) -> str:
        """Another file's name, as a tally may show it."""
        return f"*{PurePath(name).suffix}" if self._private_names and PurePath(name).suffix else name

    def current(self, rows: pl.DataFrame, table: str, tallies: Tallies, *within: str) -> pl.DataFrame:
        """Without the resources that were deleted, or that the export also has in a later version."""
        rows = tallies.leave_out(rows, pl.col("key").is_in(self.deleted), table, "deleted on the server")
        older = pl.col("key").is_not_null() & (pl.col("version") < pl.col("version").max().over("key", *within))
        return tallies.leave_out(rows, older, table, "a later version replaces it")

    def _read_patients(self, rows: pl.DataFrame, identifier: str | None, tallies: Tallies) -> None:
        names = directory(rows, "patient_id")
        rows = self.current(rows, "patients", tallies)
        heirs = rows.join(names, left_on="replaced_by", right_on="alias", suffix="_new")
        heirs = heirs.filter(pl.col("patient_id") != pl.col("patient_id_new")).unique("patient_id")
        for _ in range(_DEEPEST if len(heirs) else 0):
            names = names.with_columns(pl.col("patient_id").replace(heirs["patient_id"], heirs["patient_id_new"]))
        merged = pl.col("patient_id").is_in(heirs["patient_id"].implode())
        tallies.count(rows, merged, "patients", "adjusted", "merged into the Patient that replaces it")
        rows = rows.remove(merged)
        rows = rows.with_columns(own="patient_id", patient_id=self._identified(rows, identifier))
        known = rows.select("own", "patient_id").unique()
        self._patients = names.rename({"patient_id": "own"}).join(known, on="own").drop("own")
        self.patients = self._with_sites(rows).select(
            "patient_id", "birth", "sex", "race", "^others$", reached("death", self.offset), "dead"
        )

    def _identified(self, rows: pl.DataFrame, system: str | None) -> pl.Series:
        if system is None:
            return rows["patient_id"]
        part = pl.element().struct
        values = rows["identifier"].list.eval(part["value"].filter(part["system"] == system)).list.min()
        if values.has_nulls():
            systems = rows["identifier"].explode().struct["system"].drop_nulls().value_counts(sort=True)["system"]
            raise OptionError(
                f"--fhir.identifier: {values.null_count():,} of {len(rows):,} patients have none of the system "
                f"{system!r}. Leave the option out, or choose from: {', '.join(systems.head(10)) or 'none'}."
            )
        return values

    def _read_encounters(self, rows: pl.DataFrame, tallies: Tallies) -> None:
        self._any_encounters = not rows.is_empty()
        rows = self.current(self.with_patients(rows, "encounters", tallies), "encounters", tallies, "patient_id")
        rows = without_void(rows, "encounters", tallies)
        rows = rows.with_columns(on_clock("start", self.offset), reached("end", self.offset))
        own = directory(rows, "encounter_id", within=("patient_id",))
        ends = rows.group_by("patient_id", "encounter_id").agg(stay_id=pl.first("encounter_id"), stay_end=pl.max("end"))
        self._encounters = own.join(ends, on=["patient_id", "encounter_id"])
        self._nest(rows)
        listed = rows.select("patient_id", "conditions", encounter=pl.col("aliases").list.first()).explode("conditions")
        condition = relative(pl.col("conditions")).str.replace("^urn:uuid:", "Condition/")
        self.diagnosed = listed.drop_nulls().select("patient_id", "encounter", key=hashed(condition))

        rows = with_inpatient(
            rows.with_columns(pl.col("others").struct["type"]), tallies, hospitalised=pl.col("hospitalised")
        )
        self.encounters = self._with_sites(rows).select(
            "patient_id", "encounter_id", "start", "end", "inpatient", "^others$"
        )

    def _nest(self, rows: pl.DataFrame) -> None:
        """A ward's or an emergency room's codes are billed when the stay that it is part of ends."""
        keys = ["patient_id", "stay_id"]
        parts = rows.drop_nulls("part_of").select("patient_id", "part_of", "end", inner="encounter_id")
        parts = self._find_encounters(parts, "part_of").filter((pl.col("stay_end") >= pl.col("end")).fill_null(True))
        outer = parts.drop_nulls("stay_id").select("patient_id", stay_id="inner", outer="stay_id", outer_end="stay_end")
        for _ in range(_DEEPEST if len(outer) else 0):
            self._encounters = (
                self._encounters.join(outer.sort(pl.all()).unique(keys, keep="first"), on=keys, how="left")
                .with_columns(stay_id=pl.coalesce("outer", "stay_id"), stay_end=pl.coalesce("outer_end", "stay_end"))
                .drop("outer", "outer_end")
            )

    def _find_encounters(self, rows: pl.DataFrame, by: str) -> pl.DataFrame:
        # By patient too: each bundle may number its own encounters.
        return rows.join(
            self._encounters.rename({"alias": by}), on=["patient_id", by], how="left", maintain_order="left"
        )

    def _with_sites(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.join(self._sites, left_on="organization", right_on="alias", how="left", maintain_order="left")
        others = rows.select(pl.col("others").struct.unnest(), site=pl.coalesce("name", "site"))
        return with_others(rows.drop("others"), others)


def without_void(rows: pl.DataFrame, table: str, tallies: Tallies) -> pl.DataFrame:
    for reason, count in rows["void"].drop_nulls().value_counts().iter_rows():
        tallies.add(table, "left out", reason, count)
    return rows.filter(pl.col("void").is_null())
