"""The model card: what a saved model is for, what it learned from, and where it should not be trusted."""

import re

import polars as pl
import tomli_w

from ehrflow.engine.loading import SYNTHETIC
from ehrflow.models.model import Model
from ehrflow_core import LEAST_PATIENTS
from ehrflow_core.questions import within


def _text(value: object) -> str:
    """Users' codes and names stay text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(str(value).split()))


def _count(number: int) -> str:
    return f"{number:,}" if number >= LEAST_PATIENTS or not number else f"fewer than {LEAST_PATIENTS}"


def _recalibration(model: Model) -> list[str]:
    if (record := model.recalibration) is None:
        return []
    data, figures = model.training["recalibration"], pl.col("before", "after", "auc")
    rows = record.with_columns(figures.cast(pl.Decimal(scale=2)).cast(pl.String).fill_null("-")).iter_rows(named=True)
    return [
        "## Recalibration",
        "",
        f"This model was recalibrated on other {'synthetic ' * data['synthetic']}data, of {_count(data['patients'])} "
        "patients. Its risks are meant for patients like those, and no longer for the ones that it learned from. "
        "It ranks patients as before.",
        "",
        "Expected over observed is ideally 1. After recalibration, each patient was tested while held aside from it.",
        "",
        "| Outcome | Expected / observed before | After | AUC | Risks are now |",
        "|---|---|---|---|---|",
        *(
            f"| {_text(row['name'])}{' ' + within([row['horizon']]) if row['horizon'] else ''} | "
            f"{row['before']} | {row['after']} | {row['auc']} | {row['risks']} |"
            for row in rows
        ),
        "",
    ]


def model_card(model: Model) -> str:
    settings, training = model.study_file, model.training
    lines = [
        f"# Model card: {_text(settings['rep'])}/{_text(settings['pred'])}",
        "",
        *([f"**{SYNTHETIC}**", ""] if training["synthetic"] else []),
        "This is research software, not a medical device. Do not use it to decide anyone's care.",
        "",
        "## What it predicts",
        "",
        _text(model.sentence),
        "",
        "An outcome is a record. Within a horizon, death competes with it: a risk is a cumulative incidence.",
        "",
        "## What it learned from",
        "",
        f"{_count(training['patients'])} patients, {_count(training['encounters'])} encounters and "
        f"{_count(training['events'])} events, which made {_count(training['cases'])} training cases.",
        "Risks were calibrated on training patients whom the model had not seen.",
        "",
        *_recalibration(model),
        "## Accuracy",
        "",
        "Fitting measures none. `ehrflow run` with the settings below cross-validates this pipeline, by subgroup too.",
        "Run `ehrflow validate` before you trust it at another hospital or in another period.",
        "",
        "## What the folder holds",
        "",
        "Weights and vocabularies, as JSON and arrays. It holds no patient identifier and no note text.",
        "It is still derived from patient data: share it only as your data agreement allows.",
        *(["", "## Notes", "", *(f"- {_text(note)}" for note in model.card_notes)] if model.card_notes else []),
        "",
        "## Outcomes",
        "",
        "| Outcome | Name |",
        "|---|---|",
        *(f"| {_text(disease)} | {_text(name)} |" for disease, name in model.diseases.iter_rows()),
        "",
        "## Plugins",
        "",
        *(f"- {_text(name)}: {_text(origin)}" for name, origin in model.plugins.items()),
        "",
        "## Settings",
        "",
        *(f"    {line}".rstrip() for line in tomli_w.dumps(settings).splitlines()),
    ]
    return "\n".join(lines) + "\n"
