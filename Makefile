PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
DEFAULT_TESTS := not slow and not cuda and not browser

.PHONY: demo test lint test-slow test-stacks test-cuda test-browser examples validate-gpu \
	bench-accuracy bench-speed bench-watch bench-chunked bench-encoder

demo: $(READY)
	$(BIN)/jaxmem probe frozen-conv --host-memory 3GiB

test: $(READY)
	$(BIN)/pytest -q -m "$(DEFAULT_TESTS)"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# constraints.txt is resolved for Python 3.11; on 3.10, where jax 0.9 does not exist, take the oldest stack.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[dev]" -c \
		$$($(BIN)/python -c 'import sys; print("constraints.txt" if sys.version_info >= (3, 11) else "tests/stacks/oldest.txt")')
	touch $@

test-slow: $(READY)
	$(BIN)/pip install -q -c constraints.txt playground rejax gymnax
	$(BIN)/pytest -q -m slow

test-browser: $(READY)
	$(BIN)/pip install -q playwright
	$(BIN)/pytest -q -m browser

OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.12

.venvs/oldest/.ready: pyproject.toml tests/stacks/oldest.txt
	$(OLDEST_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -c tests/stacks/oldest.txt -e . pytest hypothesis
	touch $@

.venvs/newest/.ready: pyproject.toml
	$(NEWEST_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --upgrade -e . jax brax mujoco-mjx flax pytest hypothesis
	touch $@

.venvs/cuda/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -c constraints.txt -e ".[cuda]" pytest hypothesis
	touch $@

test-stacks: .venvs/oldest/.ready $(READY) .venvs/newest/.ready
	for stack in $(^D); do $$stack/bin/pytest -q -m "jax and $(DEFAULT_TESTS)" || exit 1; done

test-cuda: .venvs/cuda/.ready
	.venvs/cuda/bin/pytest -q -m cuda

validate-gpu: .venvs/cuda/.ready
	.venvs/cuda/bin/python -m benchmarks.gpu_validation

examples: .venvs/cuda/.ready
	.venvs/cuda/bin/python -m benchmarks.examples

bench-accuracy bench-speed bench-watch bench-chunked bench-encoder: $(READY)
	$(BIN)/python -m benchmarks.$(@:bench-%=%)
