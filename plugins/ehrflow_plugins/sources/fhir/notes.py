"""The text of DocumentReference resources, read only when a plugin asks for notes."""

import base64
import html
import re
from collections.abc import Iterator, Mapping

import polars as pl
from attrs import frozen

from ehrflow_core import Tally
from ehrflow_core.tables import Tallies
from ehrflow_plugins.sources.fhir.codings import CONCEPT, has_code, wording
from ehrflow_plugins.sources.fhir.facts import IN_ERROR, with_status
from ehrflow_plugins.sources.fhir.files import PLACE, Export
from ehrflow_plugins.sources.fhir.links import Links, without_void
from ehrflow_plugins.sources.fhir.references import REFERENCE, RESOURCE, hashed, key, relative, target, version
from ehrflow_plugins.sources.fhir.times import PERIOD, on_clock, reached, read_times

_DATA = {"contentType": pl.String, "data": pl.String}
_DOCUMENT = {
    **RESOURCE,
    "status": pl.String,
    "docStatus": pl.String,
    "type": CONCEPT,
    "subject": REFERENCE,
    "date": pl.String,
    "context": pl.Struct({"encounter": pl.List(REFERENCE), "period": PERIOD}),
}
_ATTACHMENT = {"contentType": pl.String, "url": pl.String, "creation": pl.String}
_DISCHARGE_SUMMARIES = ["18842-5", "11490-0", "34105-7", "28655-9", "34745-0"]  # LOINC
_READABLE = r"(?i)^\s*(text/(plain|markdown|html)|application/xhtml)"
_HIDDEN_MARKUP = re.compile(r"(?is)<(head|style|script)\b.*?(</\1\s*>|$)")
_LINE_MARKUP = re.compile(r"(?i)</?(br|p|div|li|tr|h\d)\b[^<>]*>")


@frozen(eq=False)
class Notes:
    """A function for `assemble`. One pass settles which documents count, and a second streams their text."""

    export: Export
    files: Mapping[str, set[int]]
    links: Links

    def __call__(self) -> Iterator[pl.DataFrame | Tally]:
        tallies = Tallies()
        wanted = self._documents(tallies)
        found = 0
        for text in self._texts(wanted):
            found += len(text)
            decoded = pl.Series([_decoded(*row) for row in text.select(*_DATA).iter_rows()], dtype=pl.String)
            text = text.with_columns(text=decoded)
            self.links.count(text.filter(decoded.is_null()), "notes", "left out", "its text is damaged", tallies)
            yield text.drop_nulls("text").select("patient_id", "encounter_id", "time", "known_at", "summary", "text")
        tallies.add("notes", "left out", "its text is not in the export", max(len(wanted) - found, 0))
        yield from tallies

    def _of_type(self, type_: str) -> Iterator[pl.DataFrame]:
        return (batch.filter(type=type_) for batch in self.export.batches(self.files.get(type_, ())))

    def _documents(self, tallies: Tallies) -> pl.DataFrame:
        rows = pl.concat(map(self._described, self._of_type("DocumentReference")))
        rows = self.links.current(self.links.with_patients(rows, "notes", tallies), "notes", tallies, "patient_id")
        repeated = pl.col("key").is_not_null() & ~pl.struct("key", "patient_id", "written").is_first_distinct()
        rows = without_void(tallies.leave_out(rows, repeated, "notes", "repeats another row"), "notes", tallies)
        rows = self.links.with_encounters(rows, "notes", tallies)
        offset = self.links.offset
        return rows.select(
            *PLACE,
            *("patient_id", "summary", "attachment", "binary"),
            encounter_id="stay_id",
            time=pl.coalesce(on_clock("written", offset), "stay_end"),
            known_at=pl.coalesce(reached("written", offset), "stay_end"),
        )

    def _described(self, resources: pl.DataFrame) -> pl.DataFrame:
        rows = self.export.decode(resources, {**_DOCUMENT, "content": _content(_ATTACHMENT)})
        # The attachments are one document in several formats: plain text is best.
        form = pl.element().struct["attachment"].struct["contentType"].fill_null("text/plain")
        merit = form.str.contains(_READABLE).cast(pl.Int8) + form.str.contains("(?i)text/plain").cast(pl.Int8)
        rows = rows.with_columns(merit=pl.col("content").list.eval(merit))
        best, context = pl.col("merit").list.arg_max(), pl.col("context").struct
        attachment = pl.col("content").list.get(best, null_on_oob=True).struct["attachment"].struct
        rows = rows.select(
            *PLACE,
            key("DocumentReference"),
            version(),
            void=pl.coalesce(
                with_status(),
                pl.when(pl.col("docStatus") == IN_ERROR).then(pl.lit(f"status is {IN_ERROR}")),
                pl.when(pl.col("merit").list.max().fill_null(0) == 0).then(pl.lit("neither plain text nor HTML")),
            ),
            subject=target(pl.col("subject"), "Patient"),
            encounter=target(context["encounter"].list.first(), "Encounter"),
            written=pl.coalesce("date", attachment["creation"], context["period"].struct["end"]),
            summary=has_code(pl.col("type"), *_DISCHARGE_SUMMARIES)
            | wording(pl.col("type")).str.contains("(?i)discharge").fill_null(False),
            attachment=best,
            binary=hashed(relative(attachment["url"]).str.replace("^urn:uuid:", "Binary/")),
        )
        return read_times(rows, self.export, "written")

    def _texts(self, wanted: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Rows of `wanted` with their data, which is in the attachment or in a Binary that it points to."""
        elsewhere = [wanted.clear()]
        for resources in self._of_type("DocumentReference"):
            rows = self.export.decode(resources, {"content": _content(_DATA)}).join(wanted, on=PLACE, nulls_equal=True)
            rows = rows.with_columns(pl.col("content").list.get("attachment").struct["attachment"].struct.unnest())
            elsewhere.append(rows.filter(pl.col("data").is_null()).select(wanted.columns))
            yield rows.drop_nulls("data")
        waiting = pl.concat(elsewhere)
        for resources in self._of_type("Binary"):
            data = self.export.decode(resources, {"id": pl.String, **_DATA}).select(key("Binary"), *_DATA)
            data = data.drop_nulls("data").unique("key").rename({"key": "binary"})
            yield waiting.join(data, on="binary")
            waiting = waiting.join(data, on="binary", how="anti")


def _content(attachment: Mapping[str, type[pl.String]]) -> pl.List:
    return pl.List(pl.Struct({"attachment": pl.Struct(attachment)}))


def _decoded(content_type: str | None, data: str) -> str | None:
    charset = re.search(r'(?i)charset\s*=\s*"?([\w-]+)', content_type or "")
    try:
        text = base64.b64decode("".join(data.split()), validate=True).decode(
            charset[1] if charset else "utf-8-sig", "replace"
        )
    except ValueError, LookupError:
        return None
    if "html" in (content_type or "").lower():
        text = html.unescape(re.sub("<[^<>]*>", " ", _LINE_MARKUP.sub("\n", _HIDDEN_MARKUP.sub("", text))))
    return text
