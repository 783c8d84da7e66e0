PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
WITNESSES := .witnesses/.installed
# `make run CPU=1` installs torch without its 3 GB of CUDA.
CPU_TORCH := https://download.pytorch.org/whl/cpu
SOURCES := $(wildcard notebooks/src/*.py notebooks/src/*/*.py)

.PHONY: run test lint lab notebooks

run: $(INSTALLED)  ## Build and verify every step, and draw the ladders into results/
	@$(BIN)/ladder run

test: lint $(WITNESSES)  ## Lint, types, both tiers of tests, and every notebook
	$(BIN)/pytest --full ladder tests

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

lab: $(INSTALLED)  ## Open the notebooks
	LADDER_RESULTS="$${LADDER_RESULTS:-$(CURDIR)/results}" $(BIN)/jupyter lab --config notebooks/lab/config.py

notebooks: $(INSTALLED)  ## Execute notebooks/src into the committed notebooks
	$(BIN)/python -m tests.notebooks $(SOURCES)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(if $(CPU),$(BIN)/pip install --quiet --constraint constraints.txt torch --index-url $(CPU_TORCH))
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@

$(WITNESSES): tests/witnesses/requirements.txt | $(INSTALLED)
	rm -rf .witnesses
	$(BIN)/pip install --quiet --no-deps --no-compile --target .witnesses --requirement $<
	touch $@
