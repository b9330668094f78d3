# Each target installs what it needs into .venv. Python 3.11 or later and a C compiler are enough.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
BENCH ?= all

.PHONY: demo test test-install lint format bench clean

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

test-install:
	PYTHON=$(PYTHON) bash .ci/test-install

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

format: $(VENV)/installed-dev
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

# The peers are several gigabytes. For example: make bench BENCH="resnet18 softmax"
bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.peers $(BENCH)

clean:
	rm -rf $(VENV) build dist *.egg-info .*_cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
