PYTHON ?= python3
BIN := .venv/bin
TEST := $(BIN)/python -m pytest -m 'not soak' --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-plain soak lint bench bench-quick chaos cluster

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt $(shell find src -name '*.c')
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tailrace needs Python 3.11 or later: run make with PYTHON=python3.12, for example")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/tailrace demo

test: install
	$(TEST)

# The same tests without the C modules, which the next target builds again.
test-plain: install
	find src -name '*.so' -delete && rm .venv/.installed
	$(TEST)

soak: install
	$(BIN)/python -m pytest -m soak --timeout 3600

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m bench

# The working tree beside the last release, or beside the commit RELEASE.
RELEASE ?= d68c33a
RUNS ?= 1
bench-quick: install
	$(BIN)/python -m bench filter window fk-join ingest --records 1000000 --runs $(RUNS) --no-search \
		--release $(RELEASE) --peers release

# FAULTS (200), SEED (random) and KINDS (all, by their names in the test) choose the run.
chaos: install
	$(BIN)/python -m pytest -m soak --capture no tests/cluster/test_faults.py -k many_faults

cluster: install
	scripts/cluster
