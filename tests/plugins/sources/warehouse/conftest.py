import polars as pl
import pytest

from ehrflow_core import Context
from ehrflow_plugins.simulator import write_hospital


@pytest.fixture(scope="session")
def hospital(tmp_path_factory):
    """The tables of a small simulated hospital, as text."""
    folder = tmp_path_factory.mktemp("plain") / "hospital"
    write_hospital(folder, layout="warehouse", patients=150, context=Context(), file_format="csv")
    return {path.stem: pl.read_csv(path, infer_schema=False) for path in sorted(folder.glob("*.csv"))}
