PYTHON ?= python3
VENV ?= .venv
TORCH_VENV ?= .venv-torch
# To test another release or build: make test-torch TORCH=torch==2.11.0
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin

.PHONY: demo test test-torch test-browser lint golden

demo: $(VENV)/.has-html
	$(BIN)/tracelens-graph demo -o out/demo

# Many tests start a Python process, which is faster with cached bytecode and without a thread per core in NumPy.
test: $(VENV)/.has-test
	PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses=logical --maxprocesses=8 --dist=worksteal

test-torch: $(TORCH_VENV)/.has-torch
	$(TORCH_VENV)/bin/pytest -m torch

test-browser: $(VENV)/.has-test $(VENV)/.has-browser $(VENV)/node_modules/axe-core
	$(BIN)/pytest -m browser

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

golden: $(VENV)/.has-test
	$(BIN)/python scripts/update_golden.py --check

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	$(BIN)/python -m compileall -q tracelens_graph perf_models  # as pip does for a wheel
	touch $@

$(VENV)/node_modules/axe-core: | $(BIN)/python
	npm install --silent --no-save --prefix $(VENV) axe-core@4.14.1

$(TORCH_VENV)/.has-torch: pyproject.toml
	$(PYTHON) -m venv $(TORCH_VENV)
	$(TORCH_VENV)/bin/python -m pip install --quiet --disable-pip-version-check $(TORCH)
	$(TORCH_VENV)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[test]"
	touch $@
