import subprocess
import sys

import pytest

import ehrflow
from tests.builders import hospital, write_tables


@pytest.fixture(scope="session")
def tables():
    return hospital()


@pytest.fixture(scope="session")
def folder(tables, tmp_path_factory):
    return write_tables(tables, tmp_path_factory.mktemp("hospital"))


@pytest.fixture(scope="session")
def records(tables):
    return ehrflow.load(tables, progress=False)


@pytest.fixture(scope="session")
def cli():
    """Run the command in a new process, and check how it exits."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "ehrflow", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
