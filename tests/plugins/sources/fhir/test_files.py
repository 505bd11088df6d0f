import gzip
import json
import zipfile

import pytest
from polars.testing import assert_frame_equal

from ehrflow_core import Context, DataError
from ehrflow_plugins.sources.fhir import Fhir, files
from tests.plugins.sources.fhir.resources import (
    condition,
    encounter,
    lines,
    load,
    observation,
    order,
    patient,
    reasons,
    to,
)

RESOURCES = [condition(id="c", note=[{"text": 'é "\\ \u2028'}]), observation(id="o"), encounter(), patient()]


def bundle(resources, **options):
    return json.dumps({"resourceType": "Bundle", "entry": [{"resource": one} for one in resources]}, **options)


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


FORMS = {
    "a.ndjson.gz": gzip.compress(lines(RESOURCES).encode()),
    "windows.NDJSON": ("\ufeff\r\n" + lines(RESOURCES).replace("\n", "\r\n\r\n")).encode(),
    "unescaped.jsonl": "\n".join(json.dumps(one, ensure_ascii=False, sort_keys=True) for one in RESOURCES).encode(),
    "lines.json": lines(RESOURCES).encode(),
    "pretty.json": bundle(RESOURCES, indent=2).encode(),
    "powershell.json": bundle(RESOURCES, indent=2).encode("utf-16"),
    "nested.json": bundle([json.loads(bundle(RESOURCES[:2])), *RESOURCES[2:]]).encode(),
    "array.json": json.dumps(RESOURCES).encode(),
    "pages.ndjson": f"{bundle(RESOURCES[:3], sort_keys=True)}\n{bundle(RESOURCES[2:])}".encode(),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return load(tmp_path_factory.mktemp("plain"), *RESOURCES, usual=False)


@pytest.mark.parametrize("name", [*FORMS, "export.zip"])
def test_every_form_gives_the_same_records(tmp_path, plain, monkeypatch, name):
    if name in FORMS:
        (tmp_path / name).write_bytes(FORMS[name])
    else:
        zipped(tmp_path / name, {"x/a.ndjson.gz": FORMS["a.ndjson.gz"], "__MACOSX/._a.json": b"\0"})
    if name.startswith(("windows", "pretty")):
        monkeypatch.setattr(files, "_BATCH_BYTES", 100)
    records = Fhir().load(str(tmp_path / name if "json" in name else tmp_path), Context())
    assert len(records.events) == 2
    for table in ("patients", "encounters", "events", "codes"):
        assert_frame_equal(getattr(records, table), getattr(plain, table))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"resourceType": "Condition", "id": "Ann Lee', "is not valid JSON"),
        ('{"resourceType": "Condition", "id": Ann Lee}', "is not valid JSON"),
        ('{"id": Ann Lee, "contained": [{"resourceType": "A"}], "resourceType": "Condition"}', "is not valid JSON"),
        (json.dumps(condition(id=float("nan"))), "holds NaN"),
        ("Ann Lee", "is not valid JSON"),
        ("[" * 100_000, "is not valid JSON"),
        (f"{json.dumps(condition())},{json.dumps(condition())}", "is not valid JSON"),
        (json.dumps(condition(verificationStatus="Ann Lee")), "Condition.verificationStatus is not as FHIR R4"),
        (json.dumps(condition(recordedDate="2020-02-30")), "a date that FHIR does not allow"),
        (json.dumps(condition(recordedDate="01/02/2020")), "a date that FHIR does not allow"),
        ('{"resourceType": "Bundle", "entry": ["Ann Lee"]}', "not a bundle"),
        ('{"resourceType": "Condition", "id": "Ann L\xe9e"}', "not UTF-8"),
    ],
    ids=range(12),
)
def test_a_bad_line_is_named_and_never_quoted(tmp_path, line, message):
    (tmp_path / "Condition.ndjson").write_bytes(
        f"{lines([condition()] * 5)}\n{line}\n{lines(RESOURCES)}".encode("latin-1")
    )
    with pytest.raises(DataError, match=rf"Condition\.ndjson, line 7\b.*{message}") as caught:
        Fhir().load(str(tmp_path), Context())
    assert "Ann" not in str(caught.value)


def test_faults_in_bundles_and_archives_are_named(tmp_path, monkeypatch):
    def refused(name, content, message):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(DataError, match=message):
            Fhir().load(str(tmp_path / name), Context())

    refused("b.json", FORMS["pretty.json"].replace(b'"entry":', b'"entry"'), r"b\.json, line 3 is not valid JSON")
    refused("b.json", bundle([patient(), condition(code=5, subject=[])]).encode(), r"b\.json, entry 2: Condition\.")
    refused("a.ndjson.gz", FORMS["a.ndjson.gz"][:-20], "cut off")
    refused("a.zip", b"PK", "cannot be read as a zip")
    refused("a.ndjson", lines([condition()]).encode(), "no Patient resource")
    monkeypatch.setattr(files, "_BATCH_BYTES", 100)
    monkeypatch.setattr(files, "_LARGEST_DOCUMENT", 500)
    refused("b.json", FORMS["pretty.json"], "the limit")
    with pytest.raises(DataError, match="contacts no server"):
        Fhir().load("https://127.0.0.1/fhir", Context())


def test_what_is_not_read_is_named(tmp_path):
    (tmp_path / "log.ndjson").write_text('{"eventId": "kickoff"}\n')
    (tmp_path / "Condition.xml").write_text("<Condition/>")
    said = " ".join(reasons(load(tmp_path, condition(), {"resourceType": "CarePlan"})))
    assert "CarePlan" in said
    assert "Condition.xml" in said
    assert "no FHIR resource (first: log.ndjson, line 1)" in said


def test_each_bundle_may_number_its_own_resources(tmp_path):
    for who, month in (("a", "01"), ("b", "06")):
        own = {"subject": to(f"Patient/{who}")}
        resources = [patient(who), encounter("1", f"2020-{month}-01", f"2020-{month}-02", **own)]
        resources += [
            condition(id="1", encounter=to("Encounter/1"), **own),
            order(medicationReference=to("Medication/1"), **own),
        ]
        resources += [{"resourceType": "Medication", "id": "1", "code": {"text": f"drug {who}"}}]
        (tmp_path / f"{who}.json").write_text(bundle(resources))
    events = Fhir().load(str(tmp_path), Context()).readable()
    assert events.filter(kind="medication").select("patient_id", "code").rows() == [("a", "drug a"), ("b", "drug b")]
    assert events.filter(kind="diagnosis")["known_at"].dt.month().to_list() == [1, 6]


def test_a_file_named_after_its_patient_stays_out_of_the_tally(tmp_path):
    (tmp_path / "Ann_Lee.json").write_text(bundle([*RESOURCES, condition(subject=to("Patient/none"))]))
    (tmp_path / "Bo_Li.json").write_text(bundle([patient("q")]))
    assert reasons(Fhir().load(str(tmp_path), Context())) == {
        "refers to no Patient in the export (first: file 1, entry 5)": 1
    }
