PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs analyses bench bench-dask bench-gpu

demo: $(VENV)/.has-core
	@$(BIN)/probreg demo

# An idle BLAS thread would otherwise spin on the other worker's core.
test: $(VENV)/.has-test
	OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/python -m pytest -n 2 --dist worksteal $(TESTS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/.has-docs
	$(BIN)/zensical build --strict

analyses: $(VENV)/.has-analyses
	for script in analyses/*.py; do $(BIN)/python $$script || exit 1; done

bench: $(VENV)/.has-bench
	$(BIN)/python -m analyses.bench

bench-dask: $(VENV)/.has-dask
	$(BIN)/python -m analyses.bench.cluster

bench-gpu: $(VENV)/.has-bench $(VENV)/.has-gpu
	$(BIN)/python -m analyses.bench.gpu

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

# One stamp for each extra, so that a target installs only what it needs, and only once.
$(VENV)/.has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--editable ".$(if $(filter core,$*),,[$*])"
	@touch $@
