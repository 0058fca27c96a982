PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PORT ?= 8000
# Each file runs in one process, and files start in the order that tests/conftest.py gives them.
# Three processes keep two cores busy, since many tests wait.
PYTEST := $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

# The tests start hundreds of processes, and each would compile the whole project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-fast lint bench mutate

run: $(VENV)/.installed
	$(BIN)/kiledger serve --demo --data .demo --port $(PORT)

test: $(VENV)/.installed-dev
	$(PYTEST) -m 'not extended' $(ARGS)

test-all: $(VENV)/.installed-dev
	$(PYTEST) $(ARGS)

# Needs no PostgreSQL, browser or network.
test-fast: $(VENV)/.installed-dev
	$(PYTEST) --ignore tests/end_to_end -m 'not postgresql and not slow' $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

# Breaks the safety code one line at a time, and prints how often the tests notice. CI does not run it.
mutate: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[mutate]'
	nice $(BIN)/python -P tests/mutate.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev,bench]'
	@touch $@ $(VENV)/.installed
