"""References, and the names by which a resource can be referred to. Both are kept as hashes, which are small."""

import polars as pl

IDENTIFIER = pl.Struct({"system": pl.String, "value": pl.String})
REFERENCE = pl.Struct({"reference": pl.String, "identifier": IDENTIFIER})
NAMED_REFERENCE = pl.Struct({"reference": pl.String, "identifier": IDENTIFIER, "display": pl.String})
# What every resource has.
RESOURCE = {"id": pl.String, "meta": pl.Struct({"lastUpdated": pl.String, "versionId": pl.String})}
_ESCAPES = {"%7C": "|", "%7c": "|", "%3A": ":", "%3a": ":", "%2F": "/", "%2f": "/"}


def hashed(text: pl.Expr) -> pl.Expr:
    return pl.when(text.is_not_null()).then(text.hash())


def relative(url: pl.Expr) -> pl.Expr:
    """`Patient/1` for `https://server/fhir/Patient/1/_history/2`, and `Patient?system|value` for a search."""
    search = url.str.replace_many(_ESCAPES).str.replace(r"^(?:[^?]*/)?(\w+)\?identifier=\|?", "${1}?")
    located = url.str.replace(r"/_history/[^/]*$", "").str.replace(r"^.*/([^/]+/[^/]+)$", "${1}")
    return pl.when(url.str.contains("?", literal=True)).then(search).otherwise(located)


def target(reference: pl.Expr, type_: str) -> pl.Expr:
    """What a reference names: its `reference`, else its `identifier`."""
    return hashed(pl.coalesce(relative(reference.struct["reference"]), _search(reference.struct["identifier"], type_)))


def own_id() -> pl.Expr:
    """A resource that is about to be created has only its bundle's name for it."""
    return pl.coalesce("id", pl.col("url").str.extract(r"([^/:]+)$"))


def key(type_: str) -> pl.Expr:
    """What the versions of one resource share."""
    return hashed(f"{type_}/" + own_id()).alias("key")


def version() -> pl.Expr:
    """Larger for a later version."""
    meta = pl.col("meta").struct
    updated = meta["lastUpdated"].str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="ms", strict=False)
    return pl.coalesce(updated.to_physical(), meta["versionId"].cast(pl.Int64, strict=False), 0).alias("version")


def aliases(type_: str) -> pl.Expr:
    """Every `target` that names the resource, from its id, url and `identifier`."""
    literal = [f"{type_}/" + own_id(), "urn:uuid:" + own_id(), own_id(), relative(pl.col("url"))]
    identifiers = pl.col("identifier").fill_null([])
    searches = (_search(pl.element(), type_), f"{type_}?" + pl.element().struct["value"])
    names = pl.concat_list(pl.concat_list(literal), *(identifiers.list.eval(search) for search in searches))
    return names.list.eval(hashed(pl.element())).alias("aliases")


def directory(resources: pl.DataFrame, *columns: str, within: tuple[str, ...] = ()) -> pl.DataFrame:
    """`alias` and these columns, less the aliases that several resources share `within` a group."""
    names = resources.select(*within, *columns, alias="aliases").explode("alias").drop_nulls("alias").unique()
    return names.unique([*within, "alias"], keep="none")


def _search(identifier: pl.Expr, type_: str) -> pl.Expr:
    return f"{type_}?" + (identifier.struct["system"] + "|").fill_null("") + identifier.struct["value"]
