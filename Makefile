# Each target sets up what it needs in a virtual environment of its own folder.
PYTHON ?= python3
VENV ?= .venv
STORIES ?= 1000
BIN := $(VENV)/bin
# Many tests wait for other processes, so there is one more worker than a small machine has cores.
PYTEST := $(BIN)/python -m pytest -q -n 3 --dist loadfile
DEPLOYED := $(addprefix tests/,compat fleet inspector migrate operating protocols temporal)
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo serve test test-deployed lint prove verify verify-deep stories two-users mutants mutation-score windows conformance compare rehearsal soak bench

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

serve: .venv-serve/ready
	.venv-serve/bin/surestep serve --config examples/served/langgraph.json $(ARGS)

test: $(VENV)/ready
	$(PYTEST) $(addprefix --ignore=,$(DEPLOYED)) $(ARGS)

# .ci/ecosystem runs the tests that this leaves out, on the newest packages.
test-deployed: $(VENV)/ready
	$(PYTEST) $(DEPLOYED) --deselect=tests/compat/test_ecosystem.py $(ARGS)

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

prove: $(VENV)/ready
	$(BIN)/python -m spec.proof $(ARGS)

verify: $(VENV)/ready
	$(BIN)/python -m spec.verify

verify-deep: $(VENV)/ready
	$(BIN)/python -m spec.verify --deep

stories: $(VENV)/ready
	SURESTEP_EXAMPLES=$(STORIES) $(BIN)/python -m pytest -q -n 2 tests/stories $(ARGS)

two-users: $(VENV)/ready
	$(BIN)/python -m tests.support.two_users.check $(ARGS)

windows: $(VENV)/ready
	.ci/windows

mutants: $(VENV)/ready
	$(BIN)/python -m spec.mutants

mutation-score: $(VENV)/ready
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group mutation
	$(BIN)/python -m spec.mutation $(ARGS)

conformance: $(VENV)/ready
	$(BIN)/python tests/conformance/run.py $(ARGS)

compare: $(VENV)/ready
	$(BIN)/python -m tests.comparison $(ARGS)

rehearsal: $(VENV)/ready
	.ci/rehearsal $(ARGS)

# With a longer linger, the old server's short runs would all end before they had to move.
soak: $(VENV)/ready
	$(BIN)/python -m tests.operating.rollout 10 24 --linger 1
	$(BIN)/python -m tests.operating.fuzz
	$(BIN)/python -m tests.fleet.chaos

bench: $(VENV)/ready
	$(BIN)/python -m benchmarks $(ARGS)

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	touch $@

.venv-serve/ready: pyproject.toml
	$(PYTHON) -m venv .venv-serve
	.venv-serve/bin/pip install --quiet --editable '.[server]'
	touch $@

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[all]' --group dev
	touch $@
