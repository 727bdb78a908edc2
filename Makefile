PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo compile test test-computing test-waiting lint bench

install: .venv/with-cluster

demo: .venv/with-cluster
	$(BIN)/qstream demo

# Otherwise each worker and each daemon would compile the same kernels at once.
compile: .venv/with-dev
	$(BIN)/qstream compile

# The tests run in two lanes. Those that only compute fill the time in which the others wait.
COMPUTING := tests/filters tests/theory tests/tasks

test: .venv/with-dev
	$(MAKE) -j2 test-computing test-waiting

test-computing:
	$(BIN)/pytest -q -m bounds tests/tasks
	nice -n 5 $(BIN)/pytest -q -m "not bounds" $(COMPUTING)

test-waiting: compile
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder $(addprefix --ignore=,$(COMPUTING))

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
