# make demo       installs tilec into .venv, then plans and runs a built-in model
# make test       also installs the test tools, then lints, type-checks and tests
# make quick      the tests that take two minutes together
# make simulated  the tests that need GVSoC: Siracusa's on PATH or in GVSOC, GAP9's in GVSOC_GAP9
# make lowest     plans, runs and emits a built-in model on the oldest libraries that pyproject.toml allows
PYTHON ?= python3
BIN := .venv/bin
GVSOC ?= gvsoc
LOWEST := .venv-lowest

# Hundreds of tests compile the same runtime, each in its own folder. With Debian's ccache, that happens once.
export PATH := /usr/lib/ccache:$(PATH)
export CCACHE_NOHASHDIR := 1

.PHONY: demo test quick simulated lint lowest

demo: .venv/installed
	$(BIN)/tilec plan demo:resnet8 --l1 64k
	$(BIN)/tilec run demo:resnet8 --l1 64k --check

test: lint
	$(BIN)/pytest -n auto --dist worksteal

quick: .venv/installed-dev
	$(BIN)/pytest -n auto --dist worksteal -m quick

simulated: .venv/installed-dev
	@command -v $(GVSOC) > /dev/null || command -v "$(GVSOC_GAP9)" > /dev/null || \
	  { echo "neither $(GVSOC) nor GVSOC_GAP9 was found; see docs/firmware.md" >&2; exit 1; }
	GVSOC=$(GVSOC) $(BIN)/pytest -n auto --dist worksteal -m simulated

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Its own cache, so that the old Numba compiles each time.
lowest: export TILEC_CACHE_DIR := $(LOWEST)/out/cache
lowest: $(LOWEST)/installed
	rm -rf $(LOWEST)/out
	$(LOWEST)/bin/python -c 'import distributed, onnxruntime, PIL.Image'
	$(LOWEST)/bin/tilec plan --help > /dev/null
	$(LOWEST)/bin/tilec plan demo:kws-int8 --l1 16k -o $(LOWEST)/out/plan.json --report $(LOWEST)/out/plan.html
	$(LOWEST)/bin/tilec run $(LOWEST)/out/plan.json --check
	$(LOWEST)/bin/tilec emit $(LOWEST)/out/plan.json -o $(LOWEST)/out/firmware

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[check,cluster,images]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
