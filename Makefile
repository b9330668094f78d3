# Each target installs what it needs into .venv. Python 3.11 or later and a C compiler are enough.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
BENCH ?= all
NEWEST_PYTHON ?= python3.14
# The tests that lean most on a version of Python, NumPy, onnx, cffi or the solver.
SAMPLE ?= $(addprefix tests/frontend/numpy/test_,capture.py errors.py keywords.py stand_ins.py) \
	$(addprefix tests/frontend/numpy/control/test_,cases.py failures.py syntax.py) \
	tests/frontend/onnx/test_importer.py tests/frontend/onnx/test_files.py \
	tests/programs/test_version_1.py \
	tests/runtime/test_executable.py tests/test_api.py tests/test_under_load.py -k "not leak"

.PHONY: demo test test-install test-versions test-lowest test-newest lint format bench clean

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

test-install:
	PYTHON=$(PYTHON) bash .ci/test-install

test-versions: test-lowest test-newest

# The oldest releases that pyproject.toml admits, and the newest of all on the newest Python.
test-lowest: UV_OPTIONS := --resolution lowest-direct
test-lowest: INTERPRETER = $(PYTHON)
test-newest: INTERPRETER = $(NEWEST_PYTHON)
test-lowest test-newest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(INTERPRETER) $(VENV)/$@
	$(BIN)/uv pip install --quiet --python $(VENV)/$@ $(UV_OPTIONS) --editable .
	$(BIN)/uv pip install --quiet --python $(VENV)/$@ onnxruntime pytest
	$(VENV)/$@/bin/pytest $(SAMPLE)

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

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
