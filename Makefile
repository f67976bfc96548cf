PYTHON ?= python3
BIN := .venv/bin
# Tests mostly wait, so there are more workers than cores.
PYTEST := $(BIN)/pytest --dist loadgroup
WORKERS ?= 3
CLUSTER_WORKERS ?= 7
# The test bed's services that `make test-clusters` or `make test-versions` starts; by default, all of its own.
CLUSTERS ?=

# Without bytecode, every process that a test starts compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint docs test-clusters test-versions test-long bench

run: .venv/.installed
	@$(BIN)/qdeck

test: .venv/.installed-dev
	$(PYTEST) -n $(WORKERS) -m "not clusters and not long" $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	SHELLCHECK=$(BIN)/shellcheck scripts/check_shell.sh
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/python -m scripts.reference

# Starts services with the options $(1) and runs the tests that the marks $(2) select, in a bed of its own, which goes
# away however the run ends.
define in-a-bed
@export QDECK_TESTBED="$$(mktemp -d "$${TMPDIR:-/tmp}/qdeck-bed-XXXX")"; \
trap '$(BIN)/python -m tests.clusters down' EXIT; trap 'exit 130' INT TERM HUP; \
$(BIN)/python -m tests.clusters up $(1) $(CLUSTERS) && \
QDECK_REQUIRE_CLUSTERS=$(if $(CLUSTERS),0,1) $(PYTEST) -n $(CLUSTER_WORKERS) -m "$(2)" $(ARGS)
endef

test-clusters: .venv/.installed-dev
	$(call in-a-bed,,clusters and not versions and not long)

test-versions: .venv/.installed-dev
	$(call in-a-bed,--versions,versions)

test-long: .venv/.installed-dev
	$(call in-a-bed,,long and not versions)

bench: .venv/.installed-dev .venv/peers/.installed
	$(BIN)/python -m benchmarks $(ARGS)

.venv/peers/.installed: benchmarks/peers.txt | $(BIN)/pip
	$(PYTHON) -m venv .venv/peers
	.venv/peers/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("qdeck needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[test,lint]'
	@touch $@ .venv/.installed
