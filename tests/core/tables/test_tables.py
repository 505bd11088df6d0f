import csv
import gzip
import io
import zipfile
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehrflow_core import Context, DataError
from ehrflow_core.tables import (
    Identifier,
    Integer,
    Measurement,
    Note,
    Number,
    Text,
    Time,
    delimited,
    open_file,
    open_tables,
    read_file,
    redact,
)

BOTH = {"id": Identifier("id"), "text": Note("text")}


def parse(column, cells, **options):
    frame = pl.DataFrame({"x": cells}).with_row_index("id")
    tables = open_tables({"t": frame}, Context(), source="s", **{"dates": "auto", **options})
    return tables.require("t").read({"id": Integer("id"), "x": column("x")})["x"].to_list()


@pytest.fixture
def write(tmp_path):
    def write(content, name="t.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31 14:05",
        "2024-01-31T14:05:00.000Z",
        "2024-01-31 14:05:00+01:00",
        "2024/1/31 14:05",
        "31/01/2024 14:05",
        "31.01.2024, 14:05:00",
        "1/31/2024 2:05 PM",
        "31 Jan 2024 14:05",
        "January 31, 2024 2:05:00 pm",
        "31JAN2024:14:05:00",
        "20240131 14:05",
    ],
)
def test_spellings_of_a_time(text, write):
    path = write(f'id,x\n1,"{text}"\n2,NULL\n3,2020-02-03\n')
    assert open_file(path).read({"id": Integer("id"), "x": Time("x")})["x"].to_list() == [
        datetime(2024, 1, 31, 14, 5),
        None,
        datetime(2020, 2, 3),
    ]


def test_one_telling_date_settles_the_table_wherever_it_is(write, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 64)
    path = write("x\n" + "01/02/2024\n" * 20 + "25/02/2024\n")
    assert open_file(path).read({"x": Time("x")})["x"][0] == datetime(2024, 2, 1)
    assert parse(Time, ["01/02/2024"], dates="month-first") == [datetime(2024, 1, 2)]
    assert parse(Time, ["01/01/2024", "1/1/1950 12:30 AM"]) == [datetime(2024, 1, 1), datetime(1950, 1, 1, 0, 30)]


def test_times_in_different_zones_come_in_their_true_order():
    paris = pl.Series([datetime(2020, 1, 1, 20)]).dt.replace_time_zone("Europe/Paris")
    given = {
        "stays": ["2020-01-01T18:00Z", "2020-01-02T18:00Z", "2020-01-01 19:30+01:00"],
        "labs": ["2020-01-01 16:00-05:00", "2020-01-01 00:00-05:00", "2020-01-01 16:00"],
        "drugs": paris,
    }
    tables = open_tables({name: pl.DataFrame({"x": cells}) for name, cells in given.items()}, Context(), source="s")
    clocks = [tables.require(name).read({"x": Time("x")})["x"].dt.strftime("%d %R").to_list() for name in given]
    assert clocks == [["01 18:00", "02 18:00", "01 18:30"], ["01 21:00", "01 00:00", "01 16:00"], ["01 19:00"]]


def test_prose_with_the_commas_of_a_row_is_no_stray_quote(write):
    text = "Seen today\nNo fever, no cough"
    assert open_file(write(f'id,text\n1,"{text}"\n')).read(BOTH)["text"].to_list() == [text]


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        (Number, ["12,5", "1.234", "1 234,5", "1,234"], [12.5, 1234, 1234.5, 1.234]),
        (Number, ["12.5", "1,234", "1,234.5", "1.234", "1e3"], [12.5, 1234, 1234.5, 1.234, 1000]),
        (Number, ["4.2"] * 21 + ["1.025", "4,5"], [4.2] * 21 + [1.025, 4.5]),
        (
            Time,
            ["841449600.0", "-86400", "841449661"],
            [datetime(1996, 8, 31), datetime(1969, 12, 31), datetime(1996, 8, 31, 0, 1, 1)],
        ),
        (Measurement, [">8", "<= 0.5", "7%", "positive", "1.025"], [8, 0.5, 7, None, 1.025]),
        (Identifier, ["007", " 12.0", "1e5a", "3E7"], ["007", "12", "1e5a", "3E7"]),
        (Identifier, [36000000.0, 5.0], ["36000000", "5"]),
        (Integer, ["-9007199254740993", " 4 "], [-9007199254740993, 4]),
        (Text, [" NA ", "0389", "e\u0301"], ["NA", "0389", "é"]),
    ],
)
def test_cells(column, cells, expected):
    assert parse(column, cells) == expected


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        (Time, ["2024-01-01", "01/02/2024"], r"row 2.*99/99/9999.*--s.dates day-first"),
        (Time, ["25/01/2024", "01/25/2024", "01/02/2024"], "row 3.*--s.dates"),
        (Time, ["2024-01-01", "2024-02-30"], "row 2.*not a date"),
        (Time, ["2024-01-01 25:00"], "not a date"),
        (Time, ["31-01-24"], "two-digit year"),
        (Time, ["11-01-24"], "two-digit year"),
        (Time, ["45322"], "day number"),
        (Time, [f"01/{month}/2024" for month in range(1, 14)], "--s.dates"),
        (Time, ["2024-02-01", "2024-03-01", "2024-11-01", "25/01/2024"], "row 4.*swapped their day and month"),
        (Time, ["2024013114"], "not a date"),
        (Measurement, ["4.200", "1.025", "4,5"], "--s.decimal point"),
        (Measurement, ["1,234"], "--s.decimal comma"),
        (Number, ["1", "many"], "row 2.*not a number"),
        (Identifier, ["1", "3.6e+07"], r"row 2.*9.9x\+99.*as text"),
        (Identifier, ["3,60E+07"], "scientific"),
        (Identifier, [2.0**60], "lost digits"),
        (Integer, ["1.5"], "whole number"),
        (Text, ["x" * 10_001], "limit of 10,000"),
        (Note, ["secret " * 3_600_000], "^(?!.*secret).*limit of 25,000,000"),
        (Text, [[1, 2]], "Store it as text"),
    ],
)
def test_cells_that_are_refused(column, cells, message):
    with pytest.raises(DataError, match=message):
        parse(column, cells)


@given(st.lists(st.text('a",\n\r é\\', min_size=1, max_size=12), max_size=20), st.integers(5, 60))
def test_quoted_text_survives_any_block_boundary(tmp_path_factory, texts, block):
    rows = [(str(number), text) for number, text in enumerate(texts)]
    content = io.StringIO()
    csv.writer(content).writerows([("id", "text"), *rows])
    path = tmp_path_factory.mktemp("blocks") / "t.csv"
    path.write_bytes(content.getvalue().encode() + b'bare,5" needle')
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_BYTES", block)
        assert open_file(path, Context(jobs=2)).read(BOTH).rows() == [*rows, ("bare", '5" needle')]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,a\n\n2,b,c\n", "row 4: the header has 2 cells, but this row has 3"),
        ("Title\nid,text,unread\n1,a,x\n2,b\n", "row 4.*this row has 2"),
        ('id,text,unread\n1,a,"x\n2,b,y\n', "row 2: a quote is never closed"),
        ("id,text\n1,a\n  \n\n3.6e+07,b\n", "row 5, column id"),
        ('id,text,unread\n1,a,x\n2,b,"big\n3,c,y\n4,d,5 ft 3"\n', "row 3: a stray quote"),
        ('unread,id,text\n"big,1,a\n5 ft 3",2,b\n', "row 2: a stray quote"),
        ("Smith,Jane\nJones,Tom\n", "(?<!Smith)no column 'id', nor any other[^S]*$"),
        ("id,words\n1,a\n", "no column 'text'. Its header has: id, words"),
        ("id,text,Text\n", "2 columns named 'text'"),
        ("", "is empty"),
        (gzip.compress(b"id,text\n" + b"1,a\n" * 999)[:-12], "cut off"),
        (gzip.compress(b"id,text\n1,a\n")[:-4], "cut off"),
        (b"id,text\n1," + b"a" * 42_000_000, "row 2.*limit of 32 MB"),
    ],
    ids=range(13),
)
def test_bad_files_are_named_with_their_row(write, content, message):
    with pytest.raises(DataError, match=f"t.csv.*{message}"):
        open_file(write(content), Context(jobs=2)).read(BOTH)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_an_encoding_may_show_late_in_the_file(encoding, write, monkeypatch):
    content = ("id,text\n" + "1,a\n" * 30 + "2,Sjögren €").encode(encoding)
    for block in range(130, 138):
        monkeypatch.setattr(delimited, "_BLOCK_BYTES", block)
        assert open_file(write(content)).read(BOTH).rows()[-2:] == [("1", "a"), ("2", "Sjögren €")]


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.zip"])
def test_damaged_binary_files(write, name):
    path = write(b"PK not what it claims", name)
    with pytest.raises(DataError, match="cut off or damaged"):
        open_tables(path if name == "t.zip" else path.parent, Context(), source="s").require("t").read(BOTH)


def test_gaps_can_be_kept_for_numbering_rows(write):
    [batch] = read_file(write("id,text\n1,a\n2,\n\n3,b\n"), {"text": Note("text")}, keep_gaps=True)
    assert batch["text"].to_list() == ["a", None, "b"]


def test_bare_quotes_in_tab_separated_files(write):
    table = open_file(write('id\ttext\n1\t"Mixed" type\n2\t"open\n')).with_bare_quotes()
    assert table.read(BOTH)["text"].to_list() == ['"Mixed" type', '"open']


def test_tables_are_found_at_any_depth_in_folders_and_zips(write, tmp_path):
    write("id,text\n1,a\n", "data/hosp/ONE.CSV")
    write(gzip.compress(b"id,text\n1,a\n"), "data/hosp/ONE.CSV.gz")
    write("junk", "data/__MACOSX/one.csv")
    for number in (1, 2):
        pl.DataFrame({"ID": [number], "text": ["p"]}).write_parquet(write("", f"data/two.parquet/{number}.parquet"))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for path in (tmp_path / "data").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    for location in ("data", "data.zip"):
        tables = open_tables(tmp_path / location, Context(), source="s")
        assert tables.require("one").read(BOTH).rows() == [("1", "a")]
        assert tables.require("two").read(BOTH).rows() == [("1", "p"), ("2", "p")]
        assert tables.find("three") is None
    write("id,text\n", "data/other/one.tsv")
    with pytest.raises(DataError, match="could be this table"):
        open_tables(tmp_path / "data", Context(), source="s").find("one")


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("postgresql://me:hunter2@db:5432/ehr", "postgresql://me@db:5432/ehr"),
        ("postgresql://me:hun@ter/2?x@db/ehr", "postgresql://me@db/ehr"),
        ("postgresql://db:5432/ehr?password=hunter@2&user=me@x", "postgresql://db:5432/ehr?user=me@x"),
        ("host=db password='hunter 2'", "host=db"),
        ("/data/a:b@c/", "/data/a:b@c/"),
    ],
)
def test_redact(location, shown):
    assert redact(location) == shown


@pytest.mark.parametrize("jobs", [1, 3])
def test_blocks_parsed_side_by_side_keep_their_order_and_row_numbers(jobs, write, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 64)
    columns, rows = {"id": Integer("id"), "x": Number("x")}, "".join(f"{n},{n}\n" for n in range(200))
    table = open_file(write(f'id,x\n{rows}200,"1,000.5"\n{rows}'), Context(jobs=jobs))
    assert table.read(columns)["x"].to_list() == [*range(200), 1000.5, *range(200)]
    with pytest.raises(DataError, match="row 202: the header has 2 cells"):
        open_file(write(f"id,x\n{rows}1,2,3\n{rows}"), Context(jobs=jobs)).read(columns)
