# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest

demo: .venv/installed
	$(BIN)/boildown distill digits --ipc 2 -o demo/digits.safetensors --overwrite

test: .venv/dev-installed
	$(MAKE) --jobs 2 lint pytest

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/dev-installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Compiling all of torch's files, of which few are used, would double the time. Python compiles those on first use.
INSTALL = $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet --no-compile --editable

.venv/installed: pyproject.toml
	$(INSTALL) .
	touch $@

.venv/dev-installed: pyproject.toml
	$(INSTALL) ".[dev]"
	touch .venv/installed $@
