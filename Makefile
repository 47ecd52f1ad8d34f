PYTHON ?= python3
BIN := .venv/bin
# A file's tests share fixtures that take long to make, so each file stays in one process.
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile

.PHONY: all venv compiled test test-slow lint

all: compiled
	$(BIN)/snakemake --cores all

venv: .venv/installed

.venv/installed: requirements.txt requirements-no-deps.txt pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "convlab needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements-no-deps.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# Every job starts Python, and where that writes no bytecode each would compile these packages again.
compiled: venv
	$(BIN)/python -m compileall -q convlab convlab_base convlab_lab

test: compiled
	$(PYTEST) -m "not slow"

test-slow: compiled
	$(PYTEST) -m slow

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile rules examples/paper/Snakefile
	git ls-files -z '*.c' '*.cpp' '*.h' | xargs -0 $(BIN)/clang-format --dry-run --Werror
