# Every target sets up what it needs. Written for GNU make 3.81, which macOS ships.

# The first Python on the path that is new enough. `make PYTHON=...` names another.
# 3.15 comes late in the list, because the demo needs onnxruntime, which has no build for it.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python3.15 \
	python; do $$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
WORKERS ?= 2

BIN := .venv/bin
PEERS := .envs/peers
TORCH := .envs/torch
LLAMA := .envs/llama
INSTALL := -m pip install --quiet --disable-pip-version-check
# Many tests start a process, which would compile burngen again.
unexport PYTHONDONTWRITEBYTECODE
# One BLAS thread for each worker, or they fight over the cores.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest
# Compiling takes most of the time of a JAX test. The other targets test with the optimizer on.
QUICK_XLA := JAX_DISABLE_MOST_OPTIMIZATIONS=1
GEN := $(BIN)/python -m burngen gen
SNAPSHOTS := tests/codegen/snapshots/*.py -o tests/codegen/snapshots/reviewed
HANDING_BACK := tests/pretrained/test_handing_back.py
WITH_TORCH = $(shell grep -rlE --include 'test_*.py' 'importorskip."torch' tests --exclude-dir pretrained)

.PHONY: help demo test slow lint generate package versions interop pytorch pretrained bench
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-11s %s\n", $$1, $$2}' Makefile

demo: .venv/has-demo ## Show generated code, train on JAX, and ship on NumPy, ONNX and Rust
	$(BIN)/python examples/demo.py

test: .venv/has-dev ## Run the tests that need no download, Rust or PyTorch
	$(QUICK_XLA) $(PYTEST) --sample --numprocesses $(WORKERS) --dist loadfile $(ARGS)

slow: .venv/has-dev ## Run the exhaustive tests, such as Ctrl-C at every line of a step
	$(QUICK_XLA) $(PYTEST) --sample --numprocesses $(WORKERS) -m slow $(ARGS)

lint: .venv/has-dev ## Check style, types, module classes, and that generated/ is current
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m burngen check burngen examples benchmarks
	$(PYTEST) --quiet tests/codegen/test_checked_in.py

generate: .venv/has-dev ## Rewrite generated/, the snapshots and the API reference
	$(BIN)/python -m tests.codegen.checked_in
	$(GEN) $(SNAPSHOTS)
	$(BIN)/python -m tests.export.reviewed_rust
	$(BIN)/python -m docs.make_api

package: .venv/has-dev ## Install the wheel, the sdist and a git URL, and use each with NumPy alone
	$(PYTEST) -m package tests/package -rP $(ARGS)

versions: .venv/has-dev ## Run the core tests on the newest Python and on the oldest dependencies
	$(BIN)/python .ci/versions.py $(ARGS)

interop: .venv/has-dev ## Exchange files with real Burn, and run exported crates (needs cargo)
	$(PYTEST) -m interop tests/interop $(ARGS)

pytorch: $(TORCH)/has-torch ## Test `burngen port`, and all else that needs PyTorch (needs cargo)
	OMP_NUM_THREADS=1 BURNGEN_REQUIRE_TORCH=1 $(QUICK_XLA) $(TORCH)/bin/python -m pytest \
		--numprocesses $(WORKERS) --dist loadfile $(or $(ARGS),tests/port $(WITH_TORCH))

pretrained: .venv/has-dev .venv/has-examples $(TORCH)/has-torch ## Test with downloaded weights (needs cargo)
	$(BIN)/python -m pytest -m pretrained --ignore $(HANDING_BACK) $(ARGS)
	$(if $(ARGS),,$(TORCH)/bin/python -m pytest -m pretrained $(HANDING_BACK))

bench: $(PEERS)/has-peers $(LLAMA)/bin/llama-bench ## Measure against PyTorch, Equinox, Flax and others
	$(PEERS)/bin/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(or $(PYTHON),$(error burngen needs Python 3.11 or newer: make PYTHON=/path/to/python)) -m venv .venv

# has-NAME records that the extra NAME of pyproject.toml is installed.
.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python $(INSTALL) --editable '.[$*]'
	@touch $@

# conda-forge's PyTorch for the CPU is a fraction of the size of pip's default build.
$(PEERS)/bin/pip $(TORCH)/bin/pip:
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/$(@:/bin/pip=)" --channel conda-forge \
			python=3.12 pytorch-cpu pip; \
	else \
		$(PYTHON) -m venv $(@:/bin/pip=); \
	fi

$(TORCH)/has-torch: pyproject.toml Makefile | $(TORCH)/bin/pip
	$(TORCH)/bin/python $(INSTALL) --editable '.[dev]' peft torch transformers
	@touch $@

# Without micromamba, or without a build for this machine, the benchmarks leave llama.cpp out.
$(LLAMA)/bin/llama-bench:
	-if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/$(LLAMA)" --channel conda-forge \
			'llama.cpp=*=cpu*'; \
	fi

# Flax 0.12.12 imports a private name that JAX 0.12.2 has dropped.
$(PEERS)/has-peers: pyproject.toml | $(PEERS)/bin/pip
	$(PEERS)/bin/python $(INSTALL) --editable '.[examples,onnx]' 'jax<0.12.2' \
		autograd equinox flax gguf onnxscript peft safetensors threadpoolctl torch \
		transformers
	@# conda's PyTorch brings a NumPy built on MKL. The benchmarks measure the one that pip gives.
	$(PEERS)/bin/python $(INSTALL) --force-reinstall --no-deps numpy
	@touch $@
