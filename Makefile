PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers/bin
LLAMA_SERVER ?= .venv-llama/bin/llama-server
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-quick lint bench bench-gpu peers peers-llama

demo: .venv/installed
	$(BIN)/steercurve demo --out runs/demo

test: .venv/installed
	$(PYTEST)

test-quick: .venv/installed
	$(PYTEST) -m "not slow and not real_model"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed .venv-peers/installed
	@test -d "$(STEERCURVE_TEST_DATA)" || { echo "Set STEERCURVE_TEST_DATA: see docs/development.md"; exit 2; }
	$(BIN)/python tests/bench/run.py $(PEERS)/python "$(STEERCURVE_TEST_DATA)"
	$(BIN)/python tests/bench/shortcuts.py "$(STEERCURVE_TEST_DATA)"
	$(BIN)/python tests/bench/scaling.py "$(STEERCURVE_TEST_DATA)"

bench-gpu: .venv/installed
	$(BIN)/python tests/bench/gpu.py "$(STEERCURVE_TEST_DATA)"

peers: .venv/installed .venv-peers/installed peers-llama
	$(BIN)/python tests/peers/check.py $(PEERS)/python

peers-llama: .venv/installed $(LLAMA_SERVER)
	$(BIN)/python tests/peers/check_judge.py $(LLAMA_SERVER)
	$(BIN)/python tests/peers/check_find.py $(LLAMA_SERVER)

.venv-llama/bin/llama-server:
	micromamba create --yes --quiet --prefix ./.venv-llama --override-channels --channel conda-forge 'llama.cpp=*=cpu*'

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

.venv-peers/installed: tests/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	$(PEERS)/pip install --quiet --requirement $<
	touch $@
