"""A study's `--out` folder."""

import json
from pathlib import Path

import tomli_w
from attrs import converters, define, evolve, field

from ehrflow.engine.loading import SYNTHETIC
from ehrflow.engine.parallel import notices_of
from ehrflow.report.page import report_of
from ehrflow.studies.checkpoints import CHECKPOINTS, SIGN
from ehrflow.studies.results import StudyResult
from ehrflow_core import Context, OptionError
from ehrflow_core.outputs import FolderKind, check_folder, new_folder, write_table

FILES = FolderKind(
    needs=("study.toml", "results.json"),
    others=("predictions.parquet", "report.html", "trials.csv", "search.toml"),
    listed_in="contents.txt",
    unfinished=(f"{CHECKPOINTS}/*", SIGN),
)


@define
class OutFolder:
    """The `Output` of the command line and of the Python API."""

    folder: Path | None = field(converter=converters.optional(Path))
    overwrite: bool = False
    resume: bool = False
    explain: bool = True

    def check(self) -> None:
        if self.folder is None:
            if self.resume:
                raise OptionError("--resume continues the study in an --out folder. Name that folder.")
            return
        stopped = (self.folder / CHECKPOINTS).exists()
        if stopped and not (self.resume or self.overwrite):
            raise OptionError(f"{self.folder} holds a stopped study. Add --resume to continue it, or --overwrite.")
        if self.resume and not (self.overwrite or stopped) and (self.folder / "results.json").exists():
            raise OptionError(f"The study in {self.folder} has finished. Add --overwrite to run it again.")
        check_folder(self.folder, overwrite=self.overwrite or stopped, owned=FILES)

    def write(self, result: StudyResult, context: Context) -> StudyResult:
        result = evolve(result, notices=notices_of(context))
        if self.folder is not None:
            with context.progress.task("Writing the results"):
                save_study(result, self.folder, overwrite=self.overwrite or (self.folder / CHECKPOINTS).exists())
        return result


def save_study(result: StudyResult, path: Path, *, overwrite: bool) -> None:
    synthetic, study_files = result.data["synthetic"], {"study.toml": result.study_file}
    with new_folder(path, overwrite=overwrite, owned=FILES) as folder:
        if result.tuning:
            study_files = {"study.toml": result.tuning.best_study_file, "search.toml": result.study_file}
            write_table([result.tuning.trials], folder / "trials.csv", overwrite=False)
        for name, content in study_files.items():
            (folder / name).write_text(f"# {SYNTHETIC}\n" * synthetic + tomli_w.dumps(content), encoding="utf-8")
        (folder / "results.json").write_text(json.dumps(result.as_json(), indent=1, allow_nan=False), encoding="utf-8")
        marks = {"data": SYNTHETIC} if synthetic else None
        write_table(result.prediction_batches(), folder / "predictions.parquet", overwrite=False, metadata=marks)
        report = report_of(result)
        (folder / "report.html").write_text(report.page, encoding="utf-8")
        for name, text in report.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            # Only by the mark at its start does a spreadsheet know that a CSV file is UTF-8.
            (folder / name).write_text(text, encoding="utf-8-sig" if name.endswith(".csv") else "utf-8")
