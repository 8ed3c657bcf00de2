# Every target sets up what it needs. Written for GNU make 3.81, which macOS ships.

# The first Python on the path that is new enough. `make PYTHON=...` names another.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
WORKERS ?= 2

BIN := .venv/bin
PEERS := .envs/peers
INSTALL := -m pip install --quiet --disable-pip-version-check
# One BLAS thread for each worker, or they fight over the cores.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest
GEN := $(BIN)/python -m burngen gen
GENERATED := burngen/nn examples -o generated
SNAPSHOTS := tests/codegen/snapshots/*.py -o tests/codegen/snapshots/reviewed

.PHONY: help demo test lint generate package versions interop pretrained bench
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-11s %s\n", $$1, $$2}' Makefile

demo: .venv/has-demo ## Show generated code, train a small network, and reload it on NumPy
	$(BIN)/python examples/demo.py

test: .venv/has-dev ## Run the tests that need no download, Rust or PyTorch
	$(PYTEST) --numprocesses $(WORKERS) --dist loadfile $(ARGS)

lint: .venv/has-dev ## Check style, types, and that generated/ is current
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(GEN) $(GENERATED) --check

generate: .venv/has-dev ## Rewrite generated/, the snapshots and the API reference
	$(GEN) $(GENERATED)
	$(GEN) $(SNAPSHOTS)
	$(BIN)/python -m docs.make_api

package: .venv/has-dev ## Install the wheel, the sdist and a git URL, and use each with NumPy alone
	$(PYTEST) -m package tests/package -rP $(ARGS)

versions: .venv/has-dev ## Run the core tests on the newest Python and on the oldest dependencies
	$(BIN)/python .ci/versions.py $(ARGS)

interop: .venv/has-dev ## Exchange files with real Burn (needs cargo)
	$(PYTEST) -m interop tests/interop $(ARGS)

pretrained: .venv/has-dev .venv/has-examples ## Test the examples that download weights
	$(BIN)/python -m pytest -m pretrained $(ARGS)

bench: $(PEERS)/has-peers ## Measure against PyTorch, Equinox, Flax and autograd
	$(PEERS)/bin/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(or $(PYTHON),$(error burngen needs Python 3.11 or newer: make PYTHON=/path/to/python)) -m venv .venv

# has-NAME records that the extra NAME of pyproject.toml is installed.
.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python $(INSTALL) --editable '.[$*]'
	@touch $@

# conda-forge's PyTorch for the CPU is a fraction of the size of pip's default build.
$(PEERS)/bin/pip:
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/$(PEERS)" --channel conda-forge \
			python=3.12 pytorch-cpu pip; \
	else \
		$(PYTHON) -m venv $(PEERS); \
	fi

$(PEERS)/has-peers: pyproject.toml | $(PEERS)/bin/pip
	$(PEERS)/bin/python $(INSTALL) --editable '.[examples]' \
		autograd equinox flax matplotlib threadpoolctl torch transformers
	@touch $@
