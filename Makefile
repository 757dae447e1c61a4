# `make demo` and `make test` set up everything they need in .venv.

VENV := .venv
BIN := $(VENV)/bin
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 12))'
PYTHON ?= $(shell for p in python3 python3.12 python3.13 python3.14; do \
	$$p $(NEW_ENOUGH) 2>/dev/null && echo $$p && break; done)

.PHONY: demo test test-gpu lint benchmark offline

demo: $(VENV)/installed
	$(BIN)/spktrain experiment=qm9_demo run.id=demo
	$(BIN)/python examples/qm9_energies.py runs/demo

test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-gpu: $(VENV)/installed
	$(BIN)/pytest tests/gpu

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/installed
	$(BIN)/python -m benchmarks peers
	$(BIN)/python -m benchmarks loader

offline: $(VENV)/installed
	$(BIN)/python -m benchmarks offline

$(VENV)/installed: pyproject.toml constraints.txt
	@$(or $(PYTHON),false) $(NEW_ENOUGH) 2>/dev/null || { \
		echo "This needs Python 3.12 or newer, but found: $$($(or $(PYTHON),python3) --version 2>&1)"; \
		echo "Install one (python.org, conda, pyenv or your package manager), then run make again."; \
		echo "If it is not on your PATH: make $(MAKECMDGOALS) PYTHON=/path/to/python3.12"; \
		exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
