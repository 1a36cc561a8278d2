PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
VERSIONS := grep -o '^[a-z0-9][^\]*' requirements.lock
export PIP_DISABLE_PIP_VERSION_CHECK := 1
# The commit of the last release, which the tests of upgrades start from.
RELEASE := 6fab6b2
RELEASED := $(VENV)/release-$(RELEASE)

.PHONY: install demo test test-with-release test-all test-installed lint lock generated site

install: $(VENV)/installed

$(VENV)/installed: requirements.lock pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --require-hashes --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -q src
	touch $@

# Only what Muster needs to run, at the lock's versions.
$(VENV)/runnable: requirements.lock pyproject.toml
	@echo "Installing Muster in $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(VERSIONS) > $(VENV)/versions
	@$(BIN)/pip install --quiet --no-compile --constraint $(VENV)/versions --editable .
	@touch $@

demo: $(VENV)/runnable
	@PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh

test: install
	$(PYTEST)

# Needs the git history. The release borrows our packages, so pip fetches only what they lack.
$(RELEASED)/installed: $(VENV)/installed
	rm -rf "$(RELEASED)"
	$(BIN)/python -m venv --without-pip "$(RELEASED)"
	echo "$(abspath $(VENV))"/lib/python3*/site-packages \
		> "$$(echo "$(RELEASED)"/lib/python3*/site-packages)/borrowed.pth"
	git archive --prefix source/ --output "$(RELEASED)/source.tar" $(RELEASE)
	tar -x -f "$(RELEASED)/source.tar" -C "$(RELEASED)"
	$(BIN)/pip --python "$(RELEASED)/bin/python" install --quiet --no-build-isolation \
		"$(RELEASED)/source[postgres]"
	touch $@

test-with-release: $(RELEASED)/installed
	MUSTER_TEST_RELEASE="$(RELEASED)" $(PYTEST)

# Also the slow tests, and the simulator on more seeds than those try.
test-all: $(RELEASED)/installed
	MUSTER_TEST_RELEASE="$(RELEASED)" $(PYTEST) --slow
	$(BIN)/python -m tests.simulation.simulator 200 100

# Installs Muster for PYTHON as a user would, at the lock's versions, and takes a quick tour.
test-installed:
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	$(PYTHON) -m venv "$$scratch" && \
	$(VERSIONS) > "$$scratch/versions" && \
	"$$scratch/bin/pip" install --quiet --constraint "$$scratch/versions" \
		. hypothesis pytest pytest-timeout && \
	"$$scratch/bin/pytest" tests/end_to_end/test_this_python.py tests/agent/test_scratch.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generated: install
	$(BIN)/python -m tools.schemas docs
	$(BIN)/python -m tools.reference docs

# The manual, in site/. A broken link fails it.
site: install
	$(BIN)/zensical build --clean --strict

# Needs uv. The lock names no index, so it installs from whichever one pip is set to use.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --all-extras --group dev \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml
