PYTHON ?= python3
BIN := .venv/bin

# Python compiles the few modules that get imported, and keeps them; pip would compile them all.
INSTALL := $(BIN)/pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: demo quick test lint pytest

demo: .venv/.installed
	$(BIN)/unswayed demo

# The tests that are not marked slow: about three minutes on two cores.
quick: .venv/.installed-dev
	$(PYTEST) -m "not slow"

test: .venv/.installed-dev
	@$(MAKE) --no-print-directory --jobs=2 lint pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

pytest: .venv/.installed-dev
	$(PYTEST)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) ".[dev]"
	touch $@ .venv/.installed
