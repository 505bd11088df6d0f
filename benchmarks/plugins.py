"""Each representer and predictor through `ehrflow fit`, at the three sizes of `scaling`."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

from benchmarks.hospitals import ehrflow, simulated
from benchmarks.scaling import grown
from benchmarks.timing import Cost, Row

_PIPELINES = (
    *(f"{rep}/lr" for rep in ("sda", "pca", "ica", "kmeans", "gmm", "topics")),
    *(f"event2vec/{pred}" for pred in ("pdps", "pdes", "cf")),
    *(f"counts/{pred}" for pred in ("rf", "svm", "tree", "gbm")),
    "timeline/multitask",
)


def _row(pipeline: str, scale: float) -> Row:
    rep, pred = pipeline.split("/")

    def timed(patients: int) -> Cost:
        with TemporaryDirectory() as scratch:
            data = ["--source", "warehouse", "--data", simulated("warehouse", patients)]
            return ehrflow("fit", *data, "--rep", rep, "--pred", pred, "--out", f"{scratch}/model")

    return grown(f"`{pipeline}`", timed, scale)


def measure(scale: float = 1.0) -> Iterator[Row]:
    return (_row(pipeline, scale) for pipeline in _PIPELINES)
