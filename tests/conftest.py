import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def unavailable(reason):
    """Skip for want of something outside the repository; in CI that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def samples():
    folder = Path(os.environ.get("EHRFLOW_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        unavailable(f"The sample data is not at {folder}; set EHRFLOW_SAMPLES.")
    return folder
