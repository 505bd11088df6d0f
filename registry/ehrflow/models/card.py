"""The model card: what a saved model is for, what it learned from, and where it should not be trusted."""

import re

import tomli_w

from ehrflow.engine.loading import SYNTHETIC
from ehrflow.models.model import Model
from ehrflow_core import LEAST_PATIENTS


def _text(value: object) -> str:
    """Users' codes and names stay text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(str(value).split()))


def _count(number: int) -> str:
    return f"{number:,}" if number >= LEAST_PATIENTS or not number else f"fewer than {LEAST_PATIENTS}"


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
