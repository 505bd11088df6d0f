PYTHON ?= python3
BIN := .venv/bin
PIP ?= $(BIN)/python -m pip install --quiet

.PHONY: demo test lint pytest bench reference

demo: .venv/installed
	$(BIN)/ehrflow run --source mimic --rep sda --pred rf --out results/demo --overwrite

test: lint pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/installed-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile -ra

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

reference: .venv/installed
	$(BIN)/python docs/write_reference.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[dev]"
	touch $@ .venv/installed
