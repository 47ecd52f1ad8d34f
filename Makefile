PYTHON ?= python3
BIN := .venv/bin

.PHONY: all venv test lint

all: venv
	$(BIN)/snakemake --cores all

venv: .venv/installed

.venv/installed: requirements.txt requirements-no-deps.txt pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "convlab needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements-no-deps.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

test: venv
	$(BIN)/python -m pytest

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile rules examples/paper/Snakefile
	git ls-files -z '*.c' '*.cpp' '*.h' | xargs -0 $(BIN)/clang-format --dry-run --Werror
