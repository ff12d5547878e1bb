PYTHON ?= python$(shell cat .python-version)
# Installed first, so that pip does not choose a build for you. For a small one without CUDA, see pytorch.org.
TORCH ?= torch==2.16.0
# For `make run`, as in SETTINGS="algo.name=ppo seed=1".
SETTINGS ?=
RUN := runs/my-way-home-$(shell date +%Y%m%d-%H%M%S)
BIN := .venv/bin

.PHONY: run test test-full test-cluster lint stubs docs site bench bench-demos bench-gpu results

run: .venv/.installed stubs
	$(BIN)/mentee train my-way-home $(SETTINGS) --run-dir $(RUN)
	$(BIN)/mentee eval $(RUN)

test: .venv/.with-dev stubs
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m "not slow"

test-full: .venv/.with-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m slow

test-cluster: .venv/.with-dev .venv/.with-cluster-tests
	$(BIN)/python -m pytest tests/e2e/cluster

lint: .venv/.with-dev stubs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

stubs: | .venv/.with-torch
	$(BIN)/python scripts/write_stubs.py

docs: .venv/.installed
	$(BIN)/python -m mentee.config.reference > docs/settings.md

site: .venv/.with-dev stubs
	$(BIN)/mkdocs build --strict

bench: .venv/.with-bench
	$(BIN)/python -m benchmarks.compare

bench-demos: .venv-demos/.installed
	.venv-demos/bin/python -m benchmarks.demos

bench-gpu: .venv/.with-dev
	$(BIN)/python -m benchmarks.gpu

results: .venv/.with-bench
	$(BIN)/python -m benchmarks.results

# pip compiles what it installs, but not an editable project, and PYTHONDONTWRITEBYTECODE keeps Python from doing so.
BYTECODE = $(BIN)/python -m compileall -q mentee cluster learner actors replay core

.venv/.with-torch:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	touch $@

.venv/.installed: pyproject.toml | .venv/.with-torch
	$(BIN)/pip install --quiet --editable .
	$(BYTECODE)
	touch $@

.venv/.with-dev .venv/.with-bench .venv/.with-cluster-tests: .venv/.with-%: pyproject.toml | .venv/.with-torch
	$(BIN)/pip install --quiet --editable '.[$*]'
	$(BYTECODE)
	touch $@ .venv/.installed

.venv-demos/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-demos
	.venv-demos/bin/pip install --quiet $(TORCH)
	.venv-demos/bin/pip install --quiet --editable '.[bench-demos]'
	touch $@
