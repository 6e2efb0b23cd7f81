PYTHON ?= python3
# Which build of torch to install: see deploy/install-torch. To change it later, remove .venv first.
export TORCH ?= cpu
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/topslot demo

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "== Installing torch ($(TORCH))"
	deploy/install-torch $(BIN)/pip
	@echo "== Installing topslot and its other dependencies"
	$(BIN)/pip install -c constraints.txt -e ".[train,dev]"
	touch $@
