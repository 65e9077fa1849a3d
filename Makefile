PYTHON ?= python3
NEWEST ?= $(PYTHON)
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n 2 --dist worksteal

# The checks start hundreds of processes, and each would compile all the Python that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test slow all-tests lint validate bench docs wheel-check oldest newest

demo: $(VENV)/.installed  ## the paper's Figure 1, into results/
	$(BIN)/python scenarios/figure1.py

test: $(VENV)/.installed-dev
	$(PYTEST)

slow: $(VENV)/.installed-dev  ## the tests that take many seconds each
	$(PYTEST) -m slow

all-tests: $(VENV)/.installed-dev  ## both in one run, so that they share what they compile
	$(PYTEST) -m 'not validation'

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.installed-dev  ## the manual, into site/
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs site

validate: $(VENV)/.installed-dev  ## the long statistical checks
	$(PYTEST) -m validation

bench: $(VENV)/.installed-jax  ## run nothing else meanwhile
	$(BIN)/python -m benchmarks

wheel-check:  ## the README's example, from a wheel and from git
	$(PYTHON) .ci/check_install.py

oldest: $(VENV)/.installed-dev  ## the tests, on the lowest library versions that pyproject.toml allows
	$(BIN)/python .ci/check_install.py --oldest

newest: $(VENV)/.installed-dev  ## the tests, on the latest libraries: make newest NEWEST=python3.14
	$(NEWEST) .ci/check_install.py --newest

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
