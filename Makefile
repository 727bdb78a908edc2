PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench

install: .venv/with-cluster

demo: .venv/with-cluster
	$(BIN)/qstream demo

# Many tests wait for a server, so three workers are quicker than two even on two cores.
test: .venv/with-dev
	$(BIN)/pytest -n 3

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
