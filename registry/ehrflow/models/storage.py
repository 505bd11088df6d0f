"""A model's folder: model.json, arrays.npz and a model card."""

import hashlib
import json
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ehrflow.config.discovery import catalogue
from ehrflow.config.pipelines import Step
from ehrflow.config.settings import Settings
from ehrflow.engine.fitted import FittedPipeline
from ehrflow.engine.loading import InMemory
from ehrflow.models.card import model_card
from ehrflow.models.migration import migrated
from ehrflow.models.model import Model, fit_model
from ehrflow_core import ModelError, Progress
from ehrflow_core.codes import Coding
from ehrflow_core.metrics import Calibration
from ehrflow_core.outputs import Arrays, FolderKind, check_folder, fitted_class, new_folder, pack, unpack

FORMAT = 2
FILES = FolderKind(needs=("model.json", "arrays.npz"), others=("card.md",))


def save_model(model: Model, path: Path, *, overwrite: bool) -> None:
    arrays: Arrays = {}
    steps = list(dict.fromkeys(model.pipeline.predictor.walk()))
    content = {
        "format": FORMAT,
        "ehrflow": version("ehrflow"),
        "settings": model.study_file,
        "plugins": model.plugins,
        "training": model.training,
        "card_notes": model.card_notes,
        "question": {name: getattr(model, name) for name in ("sentence", "moment", "horizons", "given_labels")},
        "diseases": model.outcomes.to_dict(as_series=False),
        "known_codes": model.known_codes,
        "coding": pack(model.coding)[0],
        "units": model.units,
        # Each step after those that feed it; the last is the predictor.
        "steps": [
            {"plugin": step.name, "inputs": list(map(steps.index, step.inputs)), "state": pack(step.plugin, arrays)[0]}
            for step in steps
        ],
        "calibration": pack(model.pipeline.calibration, arrays)[0],
    }
    with new_folder(path, overwrite=overwrite, owned=FILES) as folder:
        np.savez(folder / "arrays.npz", **arrays)
        content["sha256"] = _digest(content, folder)
        (folder / "model.json").write_text(json.dumps(content, indent=1), encoding="utf-8")
        (folder / "card.md").write_text(model_card(model), encoding="utf-8")
        load_model(folder)  # Better to learn now that a plugin's state does not come back.


def _digest(content: dict[str, Any], folder: Path) -> str:
    with (folder / "arrays.npz").open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps(content, sort_keys=True).encode())
    return digest.hexdigest()


def load_model(path: Path) -> Model:
    if not (path / "model.json").is_file():
        raise ModelError(f"{path} is not a model: it has no model.json. Name the folder that `ehrflow fit` wrote.")
    try:
        content = json.loads((path / "model.json").read_bytes())
        if content["format"] > FORMAT:
            raise ModelError(
                f"{path} has model format {content['format']}, and this ehrflow reads up to {FORMAT}. Upgrade ehrflow."
            )
        plugins = [_installed(step["plugin"], content["plugins"], path) for step in content["steps"]]
        if content.pop("sha256") != _digest(content, path):
            raise ValueError("its checksum does not match")
        content = migrated(content)
        horizons = tuple(map(float, content["question"]["horizons"]))
        with np.load(path / "arrays.npz", allow_pickle=False) as archive:
            arrays = dict(archive)
        steps: list[Step] = []
        for step, plugin in zip(content["steps"], plugins, strict=True):
            fitted = unpack(step["state"], arrays, fitted_class(plugin))
            steps.append(Step(step["plugin"], fitted, tuple(steps[number] for number in step["inputs"])))
        return Model(
            pipeline=FittedPipeline(steps[-1], unpack(content["calibration"], arrays, Calibration), len(horizons) or 1),
            study_file=content["settings"],
            plugins=content["plugins"],
            outcomes=pl.DataFrame(content["diseases"], dict.fromkeys(["disease", "name", "sex"], pl.String)),
            horizons=horizons,
            sentence=content["question"]["sentence"],
            moment=content["question"]["moment"],
            given_labels=content["question"]["given_labels"],
            known_codes=tuple(content["known_codes"]),
            coding=unpack(content["coding"], {}, Coding),
            units=content.get("units"),
            training=content["training"],
            card_notes=tuple(content["card_notes"]),
        )
    except RecursionError:
        raise ModelError(f"The model in {path} is damaged: it is nested too deeply. Copy it again.") from None
    except (ValueError, LookupError, TypeError, EOFError, FileNotFoundError, zipfile.BadZipFile) as error:
        raise ModelError(f"The model in {path} is damaged ({error}). Copy it again, or fit it again.") from None


def _installed(name: str, versions: dict[str, str], path: Path) -> Any:
    plugins = catalogue()
    if name not in plugins.plugins:
        raise ModelError(
            plugins.failures.get(name, "")
            + f"The model in {path} needs the plugin {name}, from {versions.get(name)}. Install that package."
        )
    return plugins.plugins[name].target


def fit_and_save(
    settings: Settings, data: InMemory, out: Path | None, overwrite: bool, progress: Progress | None
) -> Model:
    if out is not None:
        check_folder(out, overwrite=overwrite, owned=FILES)
    model = fit_model(settings, data, progress, to_save=out is not None)
    if out is not None:
        save_model(model, out, overwrite=overwrite)
    return model
