PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PLAIN ?= build/plain
LOWEST ?= build/lowest
# A few minutes of tests that between them use every dependency, over real links too.
QUICK := tests/data tests/models tests/signaling tests/task tests/net/webrtc \
	tests/config tests/cli/test_data_check.py tests/cli/test_task_new.py tests/daemon/test_reporting.py \
	tests/inference/test_base_model.py tests/inference/test_export.py tests/inference/test_generate.py \
	tests/net/test_doctor.py tests/net/test_mesh.py tests/protocol/test_stories.py \
	tests/project/test_bounds.py tests/project/test_extras.py tests/project/test_skips.py \
	tests/training/test_dp_sgd.py tests/data/test_hub.py tests/training/test_optimizer.py \
	tests/training/test_worker.py \
	tests/daemon/test_rounds.py::test_bench_measures_the_true_mean_on_each_lane
# Tests of swarms wait for about half of their time, so two cores carry four of them. A file stays
# in one process, which then makes its fixtures and imports once.
PARALLEL ?= --numprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-quick test-plain test-lowest lint

install: .venv/.installed

demo: .venv/.installed
	@$(BIN)/peerd demo

test: .venv/.developing
	$(BIN)/pytest $(PARALLEL)

test-quick: .venv/.developing
	$(BIN)/pytest $(PARALLEL) $(QUICK)

# What a user gets: the built package with no extras, and the newest dependencies that it allows.
test-plain:
	test -x $(PLAIN)/bin/pip || $(PYTHON) -m venv $(PLAIN)
	rm -rf build/lib
	$(PLAIN)/bin/pip install --quiet --upgrade --upgrade-strategy eager --constraint constraints.txt .
	env -u PYTHONPATH $(PLAIN)/bin/python tests/support/use_plain.py

test-lowest:
	test -x $(LOWEST)/bin/pip || $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --constraint constraints-lowest.txt --editable '.[test]'
	$(LOWEST)/bin/pip install --quiet --constraint constraints-lowest.txt --no-deps timm
	env -u CI $(LOWEST)/bin/pytest $(PARALLEL) $(QUICK)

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
	@# flwr would downgrade cryptography and protobuf, so only its tests' scripts get it and its pins.
	$(PIP) --upgrade --target .venv/flower 'flwr<2'
	@touch $@
