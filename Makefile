PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: test demo lint docs setup

# Many tests start the command anew, so its bytecode is written first.
test: $(READY)
	$(BIN)/python -m compileall -q inplace_lint
	$(BIN)/pytest -n 2

demo: $(READY)
	$(BIN)/inplace-lint check --verify --exit-zero fixtures/demo

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(READY)
	$(BIN)/python tools/rule_pages.py

setup: $(READY)

# pip would compile on one core. A few files of the dependencies are for other Pythons, and may fail.
$(READY): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --disable-pip-version-check --no-compile -e ".[dev]"
	-$(BIN)/python -m compileall -qq -j 0 -x '/(tests?|mypy|mypyc|jedi|debugpy|pip)/' $(VENV)/lib
	touch $@
