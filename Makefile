PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SPHINX := .venv/.sphinx
WITNESSES := .witnesses/.installed
# `make run CPU=1` installs torch without its 3 GB of CUDA.
CPU_TORCH := https://download.pytorch.org/whl/cpu
SOURCES := $(wildcard notebooks/src/*.py notebooks/src/*/*.py)

.PHONY: run test lint lab notebooks site

run: $(INSTALLED)  ## Build and verify every step, and draw the ladders into results/
	@$(BIN)/ladder run

test: lint site $(WITNESSES)  ## Lint, types, the site, both tiers of tests, and every notebook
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

site: $(SPHINX)  ## Build the committed notebooks and the docs into site/
	rm -rf build/site site
	$(BIN)/sphinx-build --quiet --fail-on-warning -c docs/site -d build/site/doctrees . build/site/html
	mv build/site/html site
	@echo "Read it with: $(PYTHON) -m http.server --bind 127.0.0.1 --directory site"

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(if $(CPU),$(BIN)/pip install --quiet --constraint constraints.txt torch --index-url $(CPU_TORCH))
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@

$(SPHINX): docs/site/requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement $<
	touch $@

$(WITNESSES): tests/witnesses/requirements.txt | $(INSTALLED)
	rm -rf .witnesses
	$(BIN)/pip install --quiet --no-deps --no-compile --target .witnesses --requirement $<
	touch $@
