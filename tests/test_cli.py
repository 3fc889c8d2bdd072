"""The command line, as a user meets it."""

import errno
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from huggingface_hub.errors import GatedRepoError
from rich.console import Console

import brief_answers
import small_library
import steercurve
import synthetic
import tiny
from command_line import assert_refused
from steercurve.core.errors import RunError
from steercurve.reporting.terminal import print_run
from steercurve.sweeps.store import cache_path
from tiny_study import CHAT, CONTRAST, FROM_PAIRS, PAIRS, TARGET, TEXT, Study


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def target(data):
    return {"target": [TARGET | {"data": data}]}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"layer": [1]}, "unknown key 'layer'; did you mean 'layers'?"),
        ({"probes": ["verbosty"]}, "did you mean 'verbosity'?"),
        ({"probes": [{"use": "verbosity", "window": 8}]}, "'window' can't be changed for 'verbosity'"),
        (target("gone.jsonl"), "gone.jsonl"),
        (target("prompts.jsonl"), "positive"),
        (target("empty.jsonl"), "empty.jsonl"),
        (target("long.jsonl"), "long.jsonl row 3 (counted from 0) needs 602 tokens, and the model reads 512"),
        (target("leak.jsonl") | FROM_PAIRS, "row(s) 3 (pair 2)"),
        ({"vector": {"pairs": "long.jsonl"}, "target": []}, "long.jsonl row 3"),
        ({"probes": [CHAT | {"max_new_tokens": 512}]}, "lower 'max_new_tokens'"),
        ({"capability": [TEXT | {"data": "long.txt", "window": 600, "max_tokens": 600}]}, "lower 'window'"),
        ({"probes": [CHAT | {"scorers": ["length", "length"]}]}, "give each scorer its own 'name'"),
        ({"probes": [CHAT, CHAT]}, "2 evals are named 'chat'"),
        ({"layers": [4]}, "layers: 4 is out of range; this model's 4 blocks are 0 to 3"),
        ({"layers": None}, "vector.npy names no layer"),
        ({"vector": {"file": "gone.npy"}}, "gone.npy"),
        ({"vector": {"file": "narrow.npy"}}, "narrow.npy has width 7, and the model 32"),
        ({"vector": {"file": "zero.npy"}}, "zero"),
        ({"vector": {"behaviour": "prose"}}, "'prose' has no pairs"),
        ({"target": None}, "add a 'target'"),
        ({"target": []}, "every panel is turned off"),
        ({"controls": {"prompt": True}}, "write the instruction out"),
        ({"controls": {"shuffled": 2}}, "controls.shuffled"),
        ({"controls": {"random": 1, "random_alphas": [5]}}, "5.0 is not among the sweep's alphas"),
        ({"controls": {"random": 10**6}}, "the limit is 1,000,000"),
        ({"model": "./gone"}, "no folder './gone'"),
        ({"model": None}, "names no model"),
        ({"model": {"name": "./model", "device": "gpu"}}, "model.device: 'gpu' is not available"),
        ({}, "model './model' can't be loaded"),
    ],
)
def test_bad_input_gets_one_line_before_the_weights_are_read(study, command, changes, words):
    (study.folder / "model/model.safetensors").write_bytes(b"not weights")
    (study.folder / "long.txt").write_text("x" * 600)
    study.write("empty.jsonl", [])
    study.write("long.jsonl", [*CONTRAST, {"prompt": "x" * 602, "positive": " good", "negative": " bad"}])
    study.write("leak.jsonl", [*CONTRAST, CONTRAST[0] | {"positive": PAIRS[2]["negative"].upper()}])
    np.save("narrow.npy", np.ones(7))
    np.save("zero.npy", np.zeros(tiny.WIDTH))
    assert_refused(command("sweep", study.file(**changes), "--out", "run"), words)
    assert not (study.folder / "run").exists()


@pytest.mark.parametrize(("gated", "words"), [(True, "is gated; accept its terms"), (False, "check the Hub id")])
def test_a_gated_model_is_told_from_a_missing_one(study, command, monkeypatch, gated, words):
    def refuse(*_, **__):
        raise OSError("No access.\nSee the Hub.") from (GatedRepoError("403", response=Mock()) if gated else None)

    monkeypatch.setattr("steercurve.engine.checkpoint.hf_hub_download", refuse)
    assert_refused(command("sweep", study.file(model="owner/name"), "--out", "run"), words)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        *((error, 4) for error in (KeyError(), RunError("no"), OSError("full"), EOFError())),
        (BrokenPipeError(errno.EPIPE, "Broken pipe"), 4),
        (KeyboardInterrupt(), 130),
    ],
    ids=repr,
)
def test_a_failure_never_exits_as_a_regression_does(study, command, monkeypatch, error, status):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(steercurve, "sweep", fail)
    for stream in ("stdout", "stderr"):  # typer wraps them after a broken pipe
        monkeypatch.setattr(sys, stream, getattr(sys, stream))
    assert command("sweep", study.file(), "--out", "run")[0] == status


@pytest.mark.parametrize(("arguments", "words"), [(["--help"], "sweep"), (["list"], "over-refusal")])
@pytest.mark.slow
def test_help_and_list_answer_without_torch(arguments, words):
    script = "import sys; sys.modules['torch'] = None; from steercurve.commands.main import main; main()"
    assert words in subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)


@pytest.mark.slow
@pytest.mark.figures
def test_init_writes_a_sweep_that_runs_by_the_command_that_it_prints(tmp_path, command, monkeypatch):
    brief_answers.install(monkeypatch)
    small_library.install(monkeypatch, tmp_path)
    status, _, advice = command("init", "my study")
    assert status == 0
    assert_refused(command("init", "my study"), "exists, so nothing was written")
    path, model = tmp_path / "my study/sweep.yaml", tiny.save(tmp_path / "model", template=tiny.TEMPLATE)
    sweep = path.read_text().replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(model)).replace("[15]", "[3]")
    path.write_text(sweep)
    status, table, messages = command(*shlex.split(advice.partition("Next: steercurve")[2]))
    assert status == 0 and "enthusiasm" in table, messages
    assert command("convert", "my study/runs/first", "--to", "gguf", "--out", "v.gguf", "--alpha", 0.1)[0] == 0
    assert set(steercurve.Run.load("my study/runs/first").items.panel) == {"target", "capability", "off_target"}


@pytest.mark.slow
def test_a_sweep_ends_with_its_three_lines_and_only_verbose_prints_every_setting(study, command):
    outputs = [command("sweep", study.file(), "--out", "run", *flag)[1] for flag in ([], ["--verbose"])]
    assert ["Changes at layer" in output for output in outputs] == [False, True]
    for output in outputs:
        assert re.findall(r"^\S+", output, re.MULTILINE)[-4:] == ["Verdict:", "1.", "2.", "3."]


@pytest.mark.slow
def test_the_demo_leaves_the_sweep_file_that_its_next_step_speaks_of(study, command, monkeypatch):
    monkeypatch.setattr("steercurve.api.sweep.DEMO_SPEC", file := study.file())
    assert command("demo")[0] == 0
    assert Path("runs/demo/sweep.yaml").read_bytes() == file.read_bytes()


def test_extract_saves_the_vector_and_overwrites_nothing_unasked(study, command):
    arguments = "extract", study.file(layers="all", **FROM_PAIRS), "--out"
    status, table, _ = command(*arguments, "v.safetensors")
    assert status == 0 and "gate" in table.lower()
    assert steercurve.load_vector("v.safetensors").layers == [0, 1, 2, 3]
    assert_refused(command(*arguments, "v.safetensors"), "pass --overwrite")
    assert_refused(command(*arguments, "v.pt"), "saved as .safetensors")


@pytest.mark.parametrize("folder", ["my  run", "my\u3000run", "it's\ta run", "-run"])
def test_the_printed_command_names_the_folder_as_it_is(folder):
    console = Console(file=io.StringIO())
    print_run(steercurve.Run(synthetic.records(), Path(folder)), console)
    [line] = [line for line in console.file.getvalue().splitlines() if "steercurve ask" in line]
    typed = subprocess.check_output(["bash", "-c", f'steercurve() {{ printf %s "$2"; }}; {line}'], encoding="utf-8")
    assert Path(typed) == Path(folder) and not typed.startswith("-")


@pytest.mark.parametrize("arguments", [["--sytsem", "X"], ["--alpha", 1, -1, "--sytsem", "X"], ["-s", "X"]], ids=str)
def test_ask_names_an_option_that_it_does_not_have(command, arguments):
    status, _, message = command("ask", "run", "Go", *arguments)
    assert status == 2 and "No such option" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{}, {"method": "prompt-pair", "vector": {"positive": "It may rain", "negative": "cold"}}], ids=str
)
def test_ask_with_a_system_prompt_answers_as_steer_does(tmp_path, command, changes):
    study, changes = Study(tmp_path, template=tiny.TEMPLATE), {"target": [CHAT], "alphas": [9.0], **changes}
    run = study.sweep({"out": tmp_path / "run"}, model={"name": "./model", "system": "Be brief."}, **changes)
    swept = run.samples.answer[run.samples.prompt == "Go"].tolist()

    def ask(system):
        return steercurve.ask(run, "Go", [9.0], system=system, max_new_tokens=5)

    assert [(reply.text, reply.measured) for reply in ask("Be brief.")] == [(text, True) for text in swept]
    for system in ("The weather was good.", ""):
        tokenizer, model = tiny.tokenizer(tiny.TEMPLATE), tiny.model()
        turns = [{"role": "system", "content": system}] if system else []
        turns.append({"role": "user", "content": "Go"})
        inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
        with steercurve.steer(model, run, alpha=9):
            tokens = model.generate(**inputs, max_new_tokens=5)[0, inputs["input_ids"].shape[1] :]
        steered = ask(system)[1]
        assert (steered.text, steered.measured) == (tokenizer.decode(tokens).strip(), False)
    status, shown, _ = command("ask", "run", "Go", "--system", "X", "--alpha", 9, "--max-new-tokens", 2)
    assert status == 0 and "not measured" in shown


def test_the_cache_can_be_shown_and_cleared(study, command):
    study.sweep()
    assert command("cache")[1] == f"{cache_path()}: 0.0 MB, with a limit of 2 GB\n"
    assert command("cache", "--clear")[1] == f"{cache_path()}: empty, with a limit of 2 GB\n"
    assert study.sweep().manifest.reused == 0
