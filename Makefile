PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: demo test lint docs bench accuracy

demo: $(VENV)/ready
	dvc repro
	ctrflow score build/simulated/day-007.csv -o scores/demo.csv --keep user --keep ad
	@echo; echo "Test metrics, on simulated data:"; cat reports/metrics.json
	@echo "Report: reports/index.html"; echo "Bundle: models/candidate"; echo "Scores: scores/demo.csv"

test: $(VENV)/ready
	pytest -q -n 2 --dist loadfile

lint: $(VENV)/ready
	ruff check .
	ruff format --check .
	mypy
	lint-imports --no-cache

docs: $(VENV)/ready
	python -c "from ctrflow.config.rendering import settings_page; print(settings_page(), end='')" > docs/settings.md

bench: $(VENV)/ready .venv-peers/ready
	python -m benchmarks.speed $(ARGS)

accuracy: $(VENV)/ready .venv-peers/ready
	python -m benchmarks.accuracy $(DATA) $(ARGS)

$(VENV)/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv-peers/ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	touch $@
