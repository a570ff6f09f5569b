PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: test demo lint docs setup vscode wheel test-wheel

# Python compiles only the modules that are used, which is much quicker than having pip compile all of torch.
unexport PYTHONDONTWRITEBYTECODE

# A test that hangs fails, with the stack of every thread. Long runs of the random tests call pytest themselves.
test: $(READY)
	$(BIN)/pytest -n 2 -o faulthandler_timeout=240 -o faulthandler_exit_on_timeout=true

demo: $(READY)
	$(BIN)/inplace-lint check --verify --exit-zero fixtures/demo

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(READY)
	$(BIN)/python tools/rule_pages.py

wheel: $(READY)
	rm -rf build/compiled dist/inplace_lint-*-cp*.whl
	$(BIN)/python tools/wheel/build.py dist
	$(BIN)/python -m zipfile --extract dist/inplace_lint-*-cp*.whl build/compiled
	COMPILED=build/compiled $(BIN)/pytest -n 2 tools/wheel

test-wheel: wheel
	PYTHONPATH=$(CURDIR)/build/compiled $(MAKE) test

vscode:
	cd editors/vscode && npm install && npm run package

setup: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --disable-pip-version-check --no-compile -e ".[dev]"
	touch $@
