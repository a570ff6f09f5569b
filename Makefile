PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: test demo lint docs setup

# Python compiles only the modules that are used, which is much quicker than having pip compile all of torch.
unexport PYTHONDONTWRITEBYTECODE

test: $(READY)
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

$(READY): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --disable-pip-version-check --no-compile -e ".[dev]"
	touch $@
