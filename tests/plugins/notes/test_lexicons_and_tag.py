import gzip

import polars as pl
import pytest

from ehrflow_core import Context, DataError, OptionError
from ehrflow_plugins.notes.command import tag
from ehrflow_plugins.notes.lexicon_files import read_lexicon

OBO = """format-version: 1.2

[Term]
id: X:1
name: acute lymphoblastic leukemia ! a comment
synonym: "ALL" EXACT []
synonym: "lymphoblastic \\"blood\\" cancer" EXACT []
synonym: "cancer" BROAD []

[Term]
id: X:2
name: dropsy
is_obsolete: true

[Typedef]
id: part_of
name: part of
"""
MRCONSO = """C1|ENG|S|L1|PF|S1|Y|A1||||MSH|SY|D1|High "blood" pressure|0|N||
C1|ENG|P|L2|PF|S2|Y|A2||||MSH|MH|D1|Hypertension|0|N||
C1|FRE|P|L3|PF|S3|Y|A3||||MSHFRE|MH|D1|Tension|3|N||
C2|ENG|P|L4|PF|S4|Y|A4||||MSH|MH|D2|Dropsy|0|O||
C0|ENG|P|L5|PF|S5|Y|A5||||MSH|MH|D3|Denies|0|N||
C0|ENG|S|L2|PF|S2|N|A6||||MSH|SY|D3|hypertension|0|N||
"""


@pytest.fixture
def run(tmp_path):
    def tagged(texts, name=None, content="", out="tags.csv"):
        pl.DataFrame({"id": range(len(texts)), "Text": pl.Series(texts, dtype=pl.String)}).write_csv(tmp_path / "n.csv")
        if name:
            (tmp_path / name).write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())
        tag(tmp_path / "n.csv", tmp_path / out, name and tmp_path / name, context=Context())
        return (pl.read_csv if out.endswith(".csv") else pl.read_parquet)(tmp_path / out)

    return tagged


def test_rows_are_counted_from_zero_with_empty_notes_included(run):
    tags = run(["Has CHF.", None, "", "No fever.\nMother had asthma."])
    assert tags.columns == ["row", "concept", "status"]
    assert tags.rows() == [(0, "heart failure", "present"), (3, "fever", "negated"), (3, "asthma", "family")]


@pytest.mark.parametrize("out", ["tags.csv", "tags.parquet"])
def test_no_notes_give_a_header(run, out):
    assert run([], out=out).shape == (0, 3)


@pytest.mark.parametrize("name", ["terms.csv", "terms.csv.gz"])
def test_a_table_may_give_a_term_two_concepts(run, name):
    assert run(["a Cold"], name, "concept,term\nchill,cold\nvirus,COLD\n")["concept"].to_list() == ["chill", "virus"]


@pytest.mark.parametrize("name", ["x.obo", "x.obo.gz"])
def test_obo_gives_current_names_and_exact_synonyms(run, name):
    text = "All acute lymphoblastic leukemia, lymphoblastic blood cancer, cancer, dropsy, part of"
    assert run([text], name, OBO).rows() == [(0, "X:1", "present", "acute lymphoblastic leukemia")] * 2


@pytest.mark.parametrize("name", ["MRCONSO.RRF", "MRCONSO.RRF.gz"])
def test_mrconso_gives_english_strings_that_are_not_suppressed(run, name):
    assert run(["High blood pressure, tension, dropsy. Denies hypertension."], name, MRCONSO).rows() == [
        (0, "C1", "present", "Hypertension"),
        (0, "C0", "present", "Denies"),
        (0, "C1", "negated", "Hypertension"),
    ]


def test_the_disease_ontology_is_read(samples):
    lexicon = read_lexicon(samples / "disease-ontology" / "doid.obo.gz")
    assert lexicon.concepts[lexicon.meanings[lexicon.terms.index("hemangiosarcoma")]] == "DOID:0001816"
    assert len(lexicon.concepts) > 11_000


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("terms.csv", "concept,term\n", "no usable term"),
        ("terms.csv", "concept,term\nfever,\n", "'fever' has no term"),
        ("terms.csv", "concept,word\na,b\n", "no column 'term'"),
        ("terms.obo", "concept,term\na,b\n", "no usable term"),
        ("terms.obo", "", "no usable term"),
        ("MRCONSO.RRF", "a|b\n", "not a UMLS MRCONSO"),
    ],
)
def test_a_bad_lexicon_is_named(run, name, content, message):
    with pytest.raises(DataError, match=message):
        run(["fever"], name, content)


def test_neither_an_earlier_result_nor_the_input_is_replaced(run, tmp_path):
    run(["fever"])
    with pytest.raises(OptionError, match="--overwrite"):
        run(["cough"])
    with pytest.raises(OptionError, match="not a table that this command wrote"):
        tag(tmp_path / "n.csv", tmp_path / "n.csv", overwrite=True, context=Context())


def test_a_note_of_ten_megabytes_is_tagged(run):
    filler = "unremarkable " * 76 + "fever "
    assert len(run([filler * 10_100])) == 10_100
