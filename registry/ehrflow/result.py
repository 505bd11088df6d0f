"""A study's result as the Python API gives it: with its report, and able to save itself."""

import html
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from attrs import asdict

from ehrflow.cli.summary import as_text
from ehrflow.keywords import Data, claim_out, read_keywords
from ehrflow.report import render
from ehrflow.report.folder import OutFolder, save_study
from ehrflow.studies import results


class StudyResult(results.StudyResult):
    """What `run`, `compare`, `tune` and `validate` give. In a notebook it shows its report."""

    def report(self) -> str:
        """The report, as one page of HTML."""
        return render(self)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the folder that `--out` would."""
        save_study(self, Path(path), overwrite=overwrite)

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        page = html.escape(self.report())
        frame = 'sandbox="allow-scripts allow-downloads" style="width:100%;height:720px;border:0"'
        return f'<iframe srcdoc="{page}" {frame}></iframe>'


def conduct(study: Callable[..., results.StudyResult], data: Data, keywords: Mapping[str, Any]) -> StudyResult:
    settings, tables, progress = read_keywords(data, keywords)
    how = {name: keywords[name] for name in ("overwrite", "resume", "explain") if name in keywords}
    with claim_out(data, keywords):
        result = study(settings, tables, OutFolder(keywords.get("out"), **how), progress)
    return StudyResult(**asdict(result, recurse=False))
