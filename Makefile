PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# The releases that the examples are run against.
RELEASES := redis==4.5.1 redis==4.5.5 redis httpcore==1.0.2 httpcore==1.0.3
export PATH := $(PATH):$(abspath $(VENV))/servers/bin

.PHONY: demo test

demo: $(VENV)/installed
	$(BIN)/worldline demo

test: $(VENV)/installed-dev
	tools/find-servers $(abspath $(VENV))/servers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@# The tests start hundreds of processes, which PYTHONDONTWRITEBYTECODE would have each compile.
	$(BIN)/python -m compileall -q worldline
	$(BIN)/pytest -q -n auto --dist worksteal

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed Makefile
	$(BIN)/pip install -q -e ".[dev]"
	for release in $(RELEASES); do \
	  $(BIN)/pip install -q --upgrade --no-deps --target "$(VENV)/releases/$$release/site-packages" \
	    "$$release" async-timeout sniffio || exit 1; \
	done
	touch $@
