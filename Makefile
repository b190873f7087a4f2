# Every target installs what it needs. To use an interpreter that already has the packages, and install nothing,
# name it: make test-gpu PYTHON=python3

VENV_PYTHON := .venv/bin/python
PYTHON := $(VENV_PYTHON)
PIP_INSTALL := $(VENV_PYTHON) -m pip install --quiet --disable-pip-version-check --editable

# $(call needs,NAME) is the file that marks NAME's packages as installed, or nothing if the interpreter is not ours.
needs = $(if $(filter $(VENV_PYTHON),$(PYTHON)),.venv/has-$(1))
# The extra that fits this machine's NVIDIA driver; empty without one.
CUDA_EXTRA = $(shell $(VENV_PYTHON) -c 'from cudascale.memory.devices import cuda_extra; print(cuda_extra() or "")')

# torch and JAX are gigabytes, so the targets that need them have an environment of their own.
TORCH_VENV := build/torch-venv
TORCH_PYTHON = $(if $(filter $(VENV_PYTHON),$(PYTHON)),$(TORCH_VENV)/bin/python,$(PYTHON))
NEEDS_TORCH = $(if $(filter $(VENV_PYTHON),$(PYTHON)),$(TORCH_VENV)/has-test-torch)

.PHONY: demo test test-torch test-gpu sanitize bench lint

demo: $(call needs,cuda)
	@$(PYTHON) -m examples.demo build/demo

test: $(call needs,test)
	$(PYTHON) -m pytest -q -n auto --dist worksteal $(ARGS)

test-torch: $(NEEDS_TORCH)
	CUDASCALE_REQUIRE_FRAMEWORKS=1 $(TORCH_PYTHON) -m pytest -q -m 'framework and not gpu' $(ARGS)

test-gpu: $(NEEDS_TORCH)
	CUDASCALE_REQUIRE_GPU=1 $(TORCH_PYTHON) -m pytest -q -n logical --dist worksteal -m gpu $(ARGS)

sanitize: $(call needs,test)
	for tool in memcheck racecheck; do \
	    CUDASCALE_REQUIRE_GPU=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
	        $(PYTHON) -m pytest -q -m gpu tests/backends/cuda/test_kernels.py $(ARGS) || exit; \
	done

bench: $(call needs,bench)
	$(PYTHON) -m benchmarks.arrays
	$(PYTHON) -m benchmarks.files
	$(PYTHON) -m benchmarks.many_files
	$(PYTHON) -m benchmarks.reading
	$(PYTHON) -m benchmarks.accuracy
	$(PYTHON) -m benchmarks.scale_cuda_pixels

lint: $(call needs,lint)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(PYTHON) -m basedpyright
	$(PYTHON) -c "from importlinter.cli import lint_imports_command; lint_imports_command()"

.venv/bin/pip:
	@for python in python3 python3.12 python3.13 python3.14 \
	        "$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/*/bin/python3 "$$(uv python find '>=3.12' 2>/dev/null)"; do \
	    if "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then \
	        exec "$$python" -m venv .venv; \
	    fi; \
	done; \
	echo "cudascale needs Python 3.12 or newer. Install it with 'uv python install 3.12', 'pyenv install 3.12'" \
	    "or 'apt install python3.12-venv', then run make again." >&2; \
	exit 1

.venv/has-base: pyproject.toml | .venv/bin/pip
	@echo "Installing cudascale in .venv"
	@$(PIP_INSTALL) .
	@touch $@

.venv/has-cuda: .venv/has-base
	$(if $(CUDA_EXTRA),$(PIP_INSTALL) '.[$(CUDA_EXTRA)]' && touch $@)

.venv/has-test: .venv/has-base
	$(PIP_INSTALL) '.[test,$(or $(CUDA_EXTRA),nvrtc)]'
	@touch $@

$(TORCH_VENV)/has-test-torch: .venv/has-base
	$(VENV_PYTHON) -m venv $(TORCH_VENV)
	@# torch pins a CUDA toolkit. Were a newer toolkit chosen first, pip would download ever older torches to fit it.
	$(TORCH_PYTHON) -m pip install --quiet --disable-pip-version-check torch
	$(TORCH_PYTHON) -m pip install --quiet --disable-pip-version-check \
	    --editable '.[test-torch,$(or $(CUDA_EXTRA),nvrtc)]' $(if $(CUDA_EXTRA),'jax[$(CUDA_EXTRA)]')
	@touch $@

.venv/has-bench: .venv/has-base | .venv/has-cuda
.venv/has-lint: .venv/has-base
.venv/has-bench .venv/has-lint:
	$(PIP_INSTALL) '.[$(@:.venv/has-%=%)]'
	@touch $@
