PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint

install: .venv/.installed

demo: .venv/.installed
	@$(BIN)/peerd demo

test: .venv/.developing
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	@# pip compiles no editable package, and Python may be told not to keep its bytecode.
	$(BIN)/python -m compileall -q peerd signaling
	@touch $@

.venv/.developing: .venv/.installed
	$(PIP) --editable '.[dev]'
	@# timm's own requirements would replace the pinned torch.
	$(PIP) --no-deps timm
	@touch $@
