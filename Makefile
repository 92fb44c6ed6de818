PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The stages call `ctrflow` by name.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint docs bench accuracy

demo: $(VENV)/ready
	$(BIN)/dvc repro
	$(BIN)/ctrflow score build/simulated/day-007.csv -o scores/demo.csv --keep user --keep ad
	@echo; echo "Test metrics, on simulated data:"; cat reports/metrics.json
	@echo "Report: reports/index.html"; echo "Bundle: models/candidate"; echo "Scores: scores/demo.csv"

test: $(VENV)/ready
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/ready
	$(BIN)/python -c "from ctrflow.config.rendering import settings_page; print(settings_page(), end='')" > docs/settings.md

bench: $(VENV)/ready .venv-peers/ready
	$(BIN)/python -m benchmarks.speed $(ARGS)

accuracy: $(VENV)/ready .venv-peers/ready
	$(BIN)/python -m benchmarks.accuracy $(DATA) $(ARGS)

$(VENV)/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv-peers/ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	touch $@
