"""The content of an older model.json, brought to the current format."""

from typing import Any

from ehrflow_core.questions import CALENDAR, LAST_RECORD


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    return _from_format_1(content) if content["format"] == 1 else content


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had three designs, and kept its question only as their settings. It scored at a last record."""
    settings, diseases = content["settings"], content["diseases"]
    design, days = settings["eval"], settings.get("split-point", {}).get("horizon-days")
    moment, window = {
        "last-admission": (LAST_RECORD, "at their last admission"),
        "split-point": (CALENDAR, f"within {days} days"),
        "given-labels": (LAST_RECORD, "as the labels define it"),
    }.get(design, (LAST_RECORD, f"as {design} defines it"))
    count = len(diseases["disease"])
    what = "outcomes" if design == "given-labels" else "diagnoses" if settings["include-repeats"] else "new diagnoses"
    question = {
        "sentence": f"For all patients: what is the risk of each of {count} {what} {window}?",
        "moment": moment,
        "given_labels": design == "given-labels",
        "horizons": [days] if moment == CALENDAR else [],
    }
    return content | {"question": question, "coding": {"edition": 1}, "diseases": diseases | {"sex": [None] * count}}
