PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo compile bounds test lint bench

install: .venv/with-cluster

demo: .venv/with-cluster
	$(BIN)/qstream demo

# Otherwise each worker and each daemon would compile the same kernels at once.
compile: .venv/with-dev
	$(BIN)/qstream compile

bounds: .venv/with-dev
	$(BIN)/pytest -q -m bounds tests/tasks

# Many tests wait for a server, so four workers are quicker than two even on two cores.
test: compile bounds
	$(BIN)/pytest -n 4 --dist worksteal -m "not bounds"

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/with-bench
	test -e /usr/include/liquid/liquid.h -a -e /usr/bin/chromium || \
		$$(test $$(id -u) = 0 || echo sudo) apt-get install -y gcc libliquid-dev chromium
	$(BIN)/python -m benchmarks.report

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[$*]'
	touch $@
