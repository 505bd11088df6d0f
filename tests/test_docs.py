"""The manual's commands run, its links lead somewhere, and its reference is current."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


@pytest.fixture
def execute(samples, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"SAMPLES": str(samples.resolve()), "PATH": path}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr

    return run


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name != "CONTRIBUTING.md" and blocks(p, "sh")], ids=lambda page: page.name
)
def test_shell_commands_run(execute, page):
    execute("bash", "-euo", "pipefail", "-c", blocks(page, "sh"))


def test_python_examples_run(execute):
    execute(sys.executable, "-c", blocks(ROOT / "docs" / "python.md", "python"))
    execute(sys.executable, "examples/walkthrough.py")


def test_the_plugin_of_contributing_installs_runs_and_keeps_the_contract(execute, tmp_path):
    page = ROOT / "CONTRIBUTING.md"
    (tmp_path / "ehrflow_activity.py").write_text(blocks(page, "python"))
    (tmp_path / "pyproject.toml").write_text(blocks(page, "toml"))
    execute(sys.executable, "-m", "hatchling", "build", "--target", "wheel")
    (wheel,) = (tmp_path / "dist").iterdir()
    commands = [line for line in blocks(page, "console").splitlines() if line.startswith("ehrflow ")]
    commands.append("python -c 'import ehrflow_activity; ehrflow_activity.test_contract()'")
    assert len(commands) == 3
    execute("env", f"PYTHONPATH={wheel}", "bash", "-ec", "\n".join(commands))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_current():
    writer = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))
    assert writer["PAGE"].read_text(encoding="utf-8") == writer["reference"](), "Run `make reference`."
