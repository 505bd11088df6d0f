"""`fit`, and the commands that use a saved model."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ehrflow.cli.flags import Overwrite
from ehrflow.cli.screen import progress, show, show_line
from ehrflow.cli.studies import Out, Verbose, out_folder, show_study
from ehrflow.cli.terminal import frame_table, table, text
from ehrflow.config.settings import Settings
from ehrflow.models.tables import DRIVERS, NEIGHBOURS, RISKS, VECTORS
from ehrflow_core import OptionError
from ehrflow_core.outputs import TableKind, check_table, write_table

if TYPE_CHECKING:
    import polars as pl

    from ehrflow.models.model import Model
    from ehrflow.models.prediction import Patients

Folder = Annotated[
    Path, typer.Argument(metavar="MODEL", help="The folder that `ehrflow fit` wrote.", show_default=False)
]
OutFile = Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file.", show_default=False)]
AlsoFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the table as .csv or .parquet.")]
AsOf = Annotated[str | None, typer.Option(metavar="DATE", help="Use the records up to this day. Unset: all of them.")]
Patient = Annotated[str | None, typer.Option(metavar="ID", help="A patient's identifier.")]
Limit = Annotated[int, typer.Option(metavar="N", min=1, help="How many to list.")]


def _open(folder: Path, out: Path | None = None, kind: TableKind | None = None, overwrite: bool = False) -> Model:
    from ehrflow.models.storage import load_model

    if str(folder).startswith("--"):
        raise OptionError(f"Name the model's folder first, before {folder}.")
    if out is not None:
        check_table(out, kind, overwrite=overwrite)
    return load_model(folder)


def _patients(
    model: Model, settings: Settings, as_of: str | None, *, risks: bool = True, living: bool = True
) -> AbstractContextManager[Patients]:
    from ehrflow.models.cohort import patients_for

    return patients_for(model, settings, None, as_of, progress(), risks=risks, living=living)


def _also_write(frame: pl.DataFrame, out: Path | None, kind: TableKind, overwrite: bool) -> None:
    if out is not None:
        show_line(f"Wrote {write_table([frame], out, kind, overwrite=overwrite):,} rows to {out}.")


def fit(
    settings: Settings,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to save the model in.", show_default=False)],
    overwrite: Overwrite = False,
) -> None:
    """Fit one pipeline on all the patients, and save it with a model card."""
    from ehrflow.models.storage import fit_and_save

    model = fit_and_save(settings, None, out, overwrite, progress())
    cases = f"{model.training['cases']:,} {'synthetic ' * model.training['synthetic']}cases"
    name = f"{model.study_file['rep']}/{model.study_file['pred']}"
    show_line(f"Fitted {name} for {len(model.diseases)} outcome(s) on {cases}. Wrote {out}; see {out / 'card.md'}.")


def predict(
    settings: Settings,
    model: Folder,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A .csv or .parquet file.")] = None,
    as_of: AsOf = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Keep each patient's N highest risks.")] = None,
    highest: Annotated[
        str | None, typer.Option(metavar="2%|N", help="A care list: only the patients at highest risk of each outcome.")
    ] = None,
    reasons: Annotated[int, typer.Option(metavar="N", help="Give up to N reasons for each patient on the list.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Give the risks of the living patients whom the model's question covers, or list those at highest risk."""
    from ehrflow.cli.decisions import care_list
    from ehrflow.models.care_list import Request

    request = Request.of(limit, highest, reasons)
    if out is None and highest is None:
        raise OptionError("Name a file with --out, or list the patients at highest risk with --highest 2%.")
    with _patients(_open(model, out, RISKS, overwrite), settings, as_of) as patients:
        if out is None:
            return show(care_list(next(request.rows(patients)), patients.model.sentence))
        rows = patients.write(request.rows(patients), out, RISKS, overwrite)
    return show_line(f"Wrote {rows:,} risks to {out}." if highest is None else f"Wrote a list of {rows:,} to {out}.")


def embed(settings: Settings, model: Folder, out: OutFile, as_of: AsOf = None, overwrite: Overwrite = False) -> None:
    """Write each patient's vector."""
    with _patients(_open(model, out, VECTORS, overwrite), settings, as_of, risks=False) as patients:
        rows = patients.write(patients.embeddings(), out, VECTORS, overwrite)
    show_line(f"Wrote {rows:,} patients to {out}.")


def validate(
    settings: Settings, model: Folder, out: Out = None, overwrite: Overwrite = False, verbose: Verbose = False
) -> None:
    """Score a saved model on other data, without refitting."""
    from ehrflow.models.validation import validate_model

    show_study(validate_model(_open(model), settings, None, out_folder(out, overwrite), progress()), out, verbose)


def recalibrate(
    settings: Settings,
    model: Folder,
    out: Annotated[Path, typer.Option(metavar="MODEL2", help="The folder for the new model.", show_default=False)],
    overwrite: Overwrite = False,
) -> None:
    """Fit a saved model's risks to another hospital, and test them there on patients held aside."""
    from ehrflow.cli.decisions import before_and_after
    from ehrflow.models.recalibration import recalibrate_model

    show(before_and_after(recalibrate_model(_open(model), settings, None, out, overwrite, progress())))
    show_line(f"Wrote {out}; see {out / 'card.md'}.")


def explain(
    settings: Settings,
    model: Folder,
    disease: Annotated[
        str, typer.Option(metavar="D", help="One of the model's outcomes, by code or name.", show_default=False)
    ],
    patient: Patient = None,
    as_of: AsOf = None,
    limit: Limit = 20,
    out: AlsoFile = None,
    overwrite: Overwrite = False,
) -> None:
    """List the events that drive a disease's risk, overall or for one patient."""
    opened = _open(model, out, DRIVERS, overwrite)
    with _patients(
        opened, settings.but(targets=(opened.outcome_called(disease),)), as_of, living=patient is None
    ) as patients:
        found = patients.explanation(patient, limit)
    if found.is_empty():
        return show_line("There is no event to show.")
    title, count = f"What drives {found['disease_name'][0]} ({found['disease'][0]})", "patients"
    if patient is not None:
        title, count = f"{title} for patient {patient}, whose risk is {found['risk'][0]:.2%}", "events"
    rows = [
        (*row, f"{100 * effect:+.2f}") for *row, effect in found.select("name", "kind", "code", count, "effect").rows()
    ]
    note = "Effect: the percentage points of risk lost without the event. It describes the model, not a cause."
    show([table(title, ["Event", "Kind", "Code", count.capitalize(), "Effect"], rows, words=3), text(note)])
    return _also_write(found, out, DRIVERS, overwrite)


def similar(
    settings: Settings,
    model: Folder,
    event: Annotated[str | None, typer.Option(metavar="CODE", help="An event's code or name.")] = None,
    patient: Patient = None,
    as_of: AsOf = None,
    limit: Limit = 10,
    out: AlsoFile = None,
    overwrite: Overwrite = False,
) -> None:
    """List the nearest events, or the nearest patients."""
    from ehrflow.models.similar_events import similar_events

    opened = _open(model, out, NEIGHBOURS, overwrite)
    if event is not None and patient is None:
        found = similar_events(opened, event, limit)
    elif patient is not None and event is None:
        with _patients(opened, settings, as_of, risks=False) as patients:
            found = patients.similar_patients(patient, limit)
    else:
        raise OptionError("Give either --event CODE, or --patient ID with the data that they are in.")
    show([frame_table(f"Nearest to {event or f'patient {patient}'}", found)])
    _also_write(found, out, NEIGHBOURS, overwrite)
