PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
DEFAULT_TESTS := not slow and not cuda and not stand_in and not browser

.PHONY: demo test lint test-slow test-stacks test-newest test-stand-in test-cuda test-browser examples \
	stand-in wheels validate-gpu rehearse-gpu bench-published bench-dry-run bench-verdicts bench-fix bench-warp \
	bench-fusions bench-accuracy bench-speed bench-watch bench-chunked bench-encoder bench-explain

demo: $(READY)
	$(BIN)/jaxmem probe frozen-conv --host-memory 3GiB

# A sandboxed job cannot keep the bytecode that it compiles.
test: $(READY)
	$(BIN)/python -m compileall -q jaxmem scenarios
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder -m "$(DEFAULT_TESTS)"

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
# The variable lets pyenv find it.
PYTHON_3_12 := env PYENV_VERSION=3.12 python3.12
NEWEST_PYTHON ?= $(if $(shell $(PYTHON_3_12) -V 2>/dev/null),$(PYTHON_3_12),$(PYTHON))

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

# For CI: the hooks, a few whole dry runs, and the fusions that only a new XLA makes.
test-newest: .venvs/newest/.ready
	.venvs/newest/bin/pytest -q -m "$(DEFAULT_TESTS)" tests/test_hooks.py tests/test_real_programs.py \
		tests/test_fusions.py

test-cuda: .venvs/cuda/.ready
	.venvs/cuda/bin/pytest -q -m "cuda or stand_in"

# XLA's CUDA plugin and ptxas. The stand-in answers for NVIDIA's large libraries.
build/plugin/.ready: $(READY)
	jax=$$($(BIN)/python -c 'import importlib.metadata as m; print(m.version("jax"))'); \
	$(BIN)/pip install -q --upgrade --no-deps --target $(@D) -c constraints.txt \
		jax-cuda12-plugin==$$jax jax-cuda12-pjrt==$$jax nvidia-cuda-nvcc-cu12
	touch $@

test-stand-in: build/plugin/.ready
	PYTHONPATH=$(CURDIR)/build/plugin $(BIN)/pytest -q -m "stand_in and not cuda and not slow"

# To try a command on it: .venvs/cuda/bin/python tests/stand_in/build.py build/stand-in COMMAND...
stand-in: .venvs/cuda/.ready
	.venvs/cuda/bin/python tests/stand_in/build.py build/stand-in

# For a GPU machine with no network: run this elsewhere, and copy build/wheels with the checkout.
WHEELS_FOR ?= 3.12
wheels:
	$(PYTHON) -m pip download -q --no-deps --only-binary=:all: --python-version $(WHEELS_FOR) \
		$(foreach glibc,2_34 2_28 2_27 2_17,--platform manylinux_$(glibc)_x86_64) \
		--platform manylinux2014_x86_64 -d build/wheels -r benchmarks/offline.txt

STEPS ?= context autotuning shortage tiles brax warp
RESULTS ?= reports/benchmarks
validate-gpu:
	[ ! -d build/wheels ] || [ -d build/site ] || \
		$(PYTHON) -m pip install -q --no-index --no-deps --target build/site build/wheels/*.whl
	status=0; for step in $(STEPS); do \
		PYTHONPATH=$(CURDIR)/build/site $(ON) $(PYTHON) -m benchmarks.gpu_validation $$step \
			--out $(RESULTS) || status=1; \
	done; exit $$status

rehearse-gpu:
	$(PYTHON) tests/stand_in/build.py build/stand-in
	$(MAKE) validate-gpu ON="$(PYTHON) tests/stand_in/build.py build/stand-in \
		env STAND_IN_FILL=1 XLA_FLAGS=--xla_gpu_enable_command_buffer="

.venvs/published/.ready: pyproject.toml
	$(NEWEST_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -e . "jax[cuda12]==0.11.0"
	touch $@

bench-published: .venvs/published/.ready
	.venvs/published/bin/python -m benchmarks.published

bench-dry-run: $(READY) .venvs/cuda/.ready .venvs/oldest/.ready .venvs/newest/.ready
	$(BIN)/python -m benchmarks.dry_run

bench-fusions: .venvs/newest/.ready
	.venvs/newest/bin/python -m benchmarks.fusions

bench-verdicts bench-fix bench-warp bench-speed: build/plugin/.ready
	$(BIN)/python -m benchmarks.$(@:bench-%=%)

examples: .venvs/cuda/.ready
	.venvs/cuda/bin/python -m benchmarks.examples

bench-accuracy bench-watch bench-chunked bench-encoder bench-explain: $(READY)
	$(BIN)/python -m benchmarks.$(@:bench-%=%)
