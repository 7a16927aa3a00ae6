PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint bench docs

demo: .venv/installed-plot
	$(BIN)/fenchelsvm demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/installed-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" bash .ci/lint

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.race

docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet docs build/docs

# A failed venv leaves python behind, but no pip.
$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
