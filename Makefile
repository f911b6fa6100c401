# Each target installs what it needs into .venv. With a CUDA 12 driver: make demo CUDA=cu12
PYTHON ?= python$(file < .python-version)
CUDA ?= cu13
BIN := .venv/bin

.PHONY: demo test lint docs benchmark wheel-check
.PRECIOUS: .venv/installed-$(CUDA)-%

demo: .venv/installed-$(CUDA)
	$(BIN)/python -m numba_tc

test: .venv/installed-$(CUDA)-test
	$(BIN)/python -m pytest -n auto --maxprocesses 16 $(ARGS)

lint: .venv/installed-$(CUDA)-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-$(CUDA)-docs
	$(BIN)/mkdocs build --strict

benchmark: .venv/installed-$(CUDA)-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

# A stranger's first steps: the wheel alone, with no extras, far from this checkout.
wheel-check:
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	$(PYTHON) -m venv "$$folder" && \
	"$$folder/bin/pip" wheel --quiet --no-deps --wheel-dir "$$folder" . && \
	cd "$$folder" && bin/pip install --quiet numba_tc-*.whl && bin/python -m numba_tc && \
	NUMBA_ENABLE_CUDASIM=1 bin/python -c \
		"import numpy as np, numba_tc as tc; assert (tc.gemm(np.ones((9, 7), 'f2'), np.ones((7, 5), 'f2')) == 7).all()"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-$(CUDA): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(CUDA)]'
	touch $@

.venv/installed-$(CUDA)-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(CUDA),$*]'
	touch $@
