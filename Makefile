PYTHON ?= python$(shell cat .python-version)
# Which build of torch to install: see deploy/install-torch. To change it later, remove .venv first.
export TORCH ?= cpu
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/topslot demo

# Three workers keep two cores busy, since some tests mostly wait for a server.
test: .venv/installed
	$(BIN)/pytest -q -n 3 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	@echo "== Installing torch ($(TORCH))"
	deploy/install-torch $(BIN)/pip
	@echo "== Installing topslot and its other dependencies"
	$(BIN)/pip install -c constraints.txt -e ".[train,dev]"
	$(BIN)/python -m compileall -q service training
	touch $@
