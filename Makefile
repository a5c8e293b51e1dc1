PYTHON ?= python3
BIN := .venv/bin
DEMO := .cache/demo

# The tests start hundreds of processes, each of which would compile Tocsin anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo compile jars programs test test-all soak chaos fuzz lint kafka bench bench-wide rolling

demo: .venv/.installed
	rm -rf $(DEMO)
	$(BIN)/python examples/fleet/simulate.py | \
		TOCSIN_DUMPS_URL=$(DEMO) TOCSIN_APP=fleet $(BIN)/tocsin run examples/fleet/plan.rql --input readings=-
	$(BIN)/tocsin dump show $(DEMO)/fleet/pump-07/*.avro

compile: .venv/.installed-dev
	$(BIN)/tocsin compile

# These two fetch what is not on the PATH into the user's cache folder, with no root.
jars: .venv/.installed-dev
	$(BIN)/python -m tests.support.kafka_jars

programs: .venv/.installed-dev
	$(BIN)/python -m tests.support.programs

# It needs only Python and make.
test: compile jars
	$(BIN)/pytest -n 6 --dist worksteal -m 'not (slow or external or long)' $(ARGS)

# It adds the slow tests, and those that run other programs. It needs Chromium, git and apt-get too.
test-all: compile jars programs
	$(BIN)/pytest -n 6 --dist worksteal -m 'not long' $(ARGS)

soak: compile
	SOAK_RECORDS=1000000 $(BIN)/pytest tests/runner/test_shuffle_against_duckdb.py $(ARGS)
	$(BIN)/pytest -n 3 -m long --ignore tests/runner/test_shuffle_against_duckdb.py $(ARGS)
	TOCSIN_TEST_EXAMPLES=300 $(BIN)/pytest -n 2 tests/engine -k test_random_ $(ARGS)

chaos: compile
	$(BIN)/python -m tests.chaos $(if $(FAULTS),--faults $(FAULTS)) $(if $(SEED),--seed $(SEED)) \
		$(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(WITHOUT),--without $(WITHOUT))

fuzz: .venv/.installed-dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[fuzz]'
	for target in $(or $(TARGET),plans payloads); do \
		$(BIN)/python -m tests.fuzz $$target --seconds $(or $(SECONDS),600) --seed $(or $(SEED),1) || exit; \
	done

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka: .venv/.installed-dev
	$(BIN)/python -m tests.support.broker

bench: compile
	$(BIN)/python -m benchmarks.run $(if $(ONLY),--only '$(ONLY)') $(if $(RUNS),--runs $(RUNS)) $(ARGS)

bench-wide: compile
	$(BIN)/python -m benchmarks.wide $(if $(ONLY),--only '$(ONLY)') $(ARGS)

rolling: compile
	$(BIN)/python -m benchmarks.rolling

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/.installed
