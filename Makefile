PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers/bin
LLAMA_SERVER ?= .venv-llama/bin/llama-server
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
LOWEST := .venv-lowest
LOWEST_PINS := $(shell sed -nE '/^dependencies/,/^dev/s/[^"]*"([A-Za-z0-9_-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml)
NEEDS_TORCH := accelerate==% peft==% lm-eval==%
# Between them, these use every dependency.
LOWEST_TESTS := \
	tests/api/test_convert.py \
	tests/data/test_named_sets.py \
	tests/data/test_readers.py::test_a_file_as_people_save_it_reads_like_a_clean_one \
	tests/engine/test_checkpoint.py::test_an_adapter_scores_the_same_named_passed_in_and_merged \
	tests/methods/test_sweeps.py::test_a_method_takes_every_shortcut_agrees_with_the_plain_path_and_is_cached[cap] \
	tests/panels/test_lm_eval.py::test_a_data_file_that_is_edited_with_its_time_kept_is_read_again \
	tests/reporting/test_figures.py::test_names_stay_real_text \
	tests/reporting/test_figures.py::test_no_labels_collide \
	tests/reporting/test_page.py::test_the_page_shows_every_figure_that_it_is_given_once \
	tests/sweeps/test_cluster.py::test_two_workers_give_one_process_s_results_even_when_one_is_killed[started] \
	tests/sweeps/test_server_judged.py::test_each_text_is_sent_once_and_an_unchanged_rerun_makes_no_request \
	tests/test_cli.py::test_help_and_list_answer_without_torch \
	tests/test_cli.py::test_init_writes_a_sweep_that_runs_by_the_command_that_it_prints

.PHONY: demo test test-quick test-long test-lowest lint bench bench-full bench-gpu peers peers-llama

demo: .venv/installed
	$(BIN)/steercurve demo --out runs/demo

test: .venv/installed
	$(PYTEST) -m "not long"

test-quick: .venv/installed
	$(PYTEST) -m "not slow and not real_model and not long"

test-long: .venv/installed
	$(PYTEST) -m long

# The first line fails unless every package is at its bound. Plug-ins that .venv announces may be missing from old versions.
test-lowest: export PYTHONPATH := $(abspath $(LOWEST)):$(PYTHONPATH)
test-lowest: $(LOWEST)/installed
	$(BIN)/pip install --quiet --dry-run --no-index --no-deps $(LOWEST_PINS)
	OMP_NUM_THREADS=1 $(BIN)/pytest --disable-plugin-autoload $(LOWEST_TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench bench-full: .venv/installed .venv-peers/installed

bench:
	@test -d "$(STEERCURVE_TEST_DATA)" || { echo "Set STEERCURVE_TEST_DATA: see docs/development.md"; exit 2; }
	$(BIN)/python tests/bench/run.py $(PEERS)/python "$(STEERCURVE_TEST_DATA)"
	$(BIN)/python tests/bench/ask.py

bench-full:
	@test -d "$(STEERCURVE_TEST_DATA)" || { echo "Set STEERCURVE_TEST_DATA: see docs/development.md"; exit 2; }
	$(BIN)/python tests/bench/run.py $(PEERS)/python "$(STEERCURVE_TEST_DATA)" --full
	$(BIN)/python tests/bench/ask.py
	$(BIN)/python tests/bench/shortcuts.py "$(STEERCURVE_TEST_DATA)"
	$(BIN)/python tests/bench/scaling.py "$(STEERCURVE_TEST_DATA)"

bench-gpu: .venv/installed
	$(BIN)/python tests/bench/gpu.py "$(STEERCURVE_TEST_DATA)"

peers: .venv/installed .venv-peers/installed peers-llama
	$(BIN)/python tests/peers/check.py $(PEERS)/python

peers-llama: .venv/installed $(LLAMA_SERVER)
	$(BIN)/python tests/peers/check_judge.py $(LLAMA_SERVER)
	$(BIN)/python tests/peers/check_find.py $(LLAMA_SERVER)
	$(BIN)/python tests/peers/check_checkpoint.py $(LLAMA_SERVER)

.venv-llama/bin/llama-server:
	micromamba create --yes --quiet --prefix ./.venv-llama --override-channels --channel conda-forge 'llama.cpp=*=cpu*'

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# torch is large, so it stays that of .venv.
$(LOWEST)/installed: .venv/installed pyproject.toml
	rm -rf $(LOWEST)
	$(BIN)/pip install --quiet --no-warn-conflicts --target $(LOWEST) $(filter-out torch==% $(NEEDS_TORCH),$(LOWEST_PINS))
	$(BIN)/pip install --quiet --no-deps --target $(LOWEST) $(filter $(NEEDS_TORCH),$(LOWEST_PINS))
	touch $@

.venv-peers/installed: tests/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	$(PEERS)/pip install --quiet --requirement $<
	touch $@
