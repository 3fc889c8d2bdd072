"""`find` and `ask`, from the command line to the exported file."""

import shlex
from pathlib import Path

import pytest
import yaml

import brief_answers
import obedient
import small_library
import steercurve
import synthetic
import tiny
from command_line import assert_refused
from steercurve import Run
from steercurve.api import find as find_api
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.text import Encoder
from steercurve.reporting.deploy_lines import deploy_lines
from tiny_study import CHAT, Study

SENTENCE = 'Say "no": it costs $5, # matey {é}\u00a0🏴\u200d☠️'
NO_THINKING = {"name": "toy", "template_options": {"enable_thinking": False}}


@pytest.fixture
def found(monkeypatch):
    """The sweep files that `find` would have run."""
    files = []
    monkeypatch.setattr(find_api, "sweep", lambda spec, out, leaves, **_: files.append(leaves["sweep.yaml"]))
    return files


@pytest.mark.slow
@pytest.mark.figures
def test_find_leaves_a_study_that_runs_again_and_a_vector_that_exports(tmp_path, command, monkeypatch):
    judge = obedient.install(monkeypatch)
    brief_answers.install(monkeypatch)
    small_library.install(monkeypatch, tmp_path)
    tiny.save(tmp_path / "model", template=tiny.TEMPLATE)
    status, shown, _ = command("find", SENTENCE, "--model", "model", "--out", "my run", "--verbose")
    assert status == 0 and "Verdict" in shown and "before and after" in shown
    run = Run.load("my run")
    assert run.manifest.vector.is_trained and "chat-facts" in set(run.results["eval"])
    assert (run.manifest.instruction, run.manifest.positions) == (SENTENCE, "all")
    asking = next(line for line in shown.splitlines() if line.startswith("  steercurve ask"))
    assert "unsteered" in command(*shlex.split(asking)[1:], "--max-new-tokens", 2)[1]
    assert command("convert", "my run", "--to", "lm-eval", "--out", "v.pt", "--alpha", 0.123)[0] == 0

    judge.contexts.clear()
    again = steercurve.sweep("my run/sweep.yaml", quiet=True)
    assert not judge.contexts and again.manifest.computed == 0 and again.items.equals(run.items)
    assert_refused(command("find", "Be sad.", "--model", "model", "--out", "my run"), "other inputs")
    written = yaml.safe_load(Path("my run/sweep.yaml").read_bytes())
    assert written["vector"]["instruction"] == SENTENCE
    written["vector"]["instruction"] = "Be sad."
    Path("my run/sweep.yaml").write_text(yaml.safe_dump(written))
    assert_refused(command("sweep", "my run/sweep.yaml", "--out", "other"), "answered under another instruction")


def test_an_empty_sentence_and_a_base_model_are_refused_with_nothing_written(tmp_path, command):
    tiny.save(tmp_path / "base")
    assert_refused(command("find", " ", "--model", "base", "--out", "run"), "the sentence is empty")
    assert_refused(command("find", "Be sad.", "--model", "base", "--out", "run"), "has no chat template")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("template", "options", "said"),
    [
        ("qwen3", {"enable_thinking": False}, "is turned off"),
        ("glm4moe", {"enable_thinking": False}, "is turned off"),
        ("deepseek_r1_distill", {}, "gets 256 more tokens"),
        ("gptoss", {}, "gets 256 more tokens"),
        ("llama3_1", {}, ""),
    ],
)
@pytest.mark.slow
def test_thinking_is_turned_off_or_given_room(shared_data, found, capsys, template, options, said):
    tokenizer = tiny.tokenizer((shared_data / f"chat-templates/{template}.jinja").read_text(encoding="utf-8"))
    steercurve.find("Be sad.", tiny.model(), tokenizer=tokenizer)
    model = ModelSpec.model_validate(yaml.safe_load(found[0])["model"])
    err = capsys.readouterr().err
    assert model.template_options == options and said in err and bool(err) == bool(said)
    assert Encoder(tokenizer, model, 512).with_room(40) == 40 + 256 * ("tokens" in said)


@pytest.mark.parametrize(
    "changes", [{}, {"positions": "response"}, {"method": "ablate", "alphas": [1.0], "alpha_unit": None}]
)
@pytest.mark.slow
def test_ask_gives_the_sweep_s_own_answers_from_any_working_folder(tmp_path, changes):
    study = Study(tmp_path, template=tiny.TEMPLATE)
    model = {"name": "./model", "system": "Be brief."}
    run = study.sweep({"out": tmp_path / "runs/first"}, **{"model": model, "target": [CHAT], "alphas": [9.0]} | changes)
    swept, alpha = run.samples[run.samples.prompt == "Go"], run.manifest.alphas[-1]
    (tmp_path / "runs/model").mkdir()  # another run, named after the model
    replies = steercurve.ask(tmp_path / "runs/first", "Go", [alpha, 0.37], max_new_tokens=5)
    assert [reply.text for reply in replies[:2]] == swept.answer.tolist() and replies[0].text != replies[1].text
    assert [(reply.alpha, reply.measured) for reply in replies] == [(0, True), (alpha, True), (0.37, False)]
    tiny.save(tmp_path / "model", seed=1, template=tiny.TEMPLATE)
    assert not steercurve.ask(run, "Go", [alpha], max_new_tokens=1)[1].measured


def test_ask_takes_several_alphas_and_refuses_what_the_run_lacks(tmp_path, command):
    Study(tmp_path).sweep({"out": tmp_path / "run"})
    status, shown, _ = command("ask", "run", "[bold]Go", "--alpha", 2, -0.5, "--max-new-tokens", 2)
    assert status == 0 and "α = 2 " in shown and "α = -0.5" in shown and shown.count("measured") == 1
    assert_refused(command("ask", "run", "Go", "--layer", 3), "no vector for layer 3; choose from 1")
    assert_refused(command("ask", "run", " "), "the prompt is empty")


@pytest.mark.slow
def test_the_lines_to_deploy_name_a_setting_that_isn_t_recommended():
    def lines(**options):
        return deploy_lines(Run(synthetic.records(**options), Path("a run")))

    assert lines()[1] == "steercurve convert 'a run' --to gguf --out vector.gguf"
    assert lines()[2] == "steercurve convert 'a run' --to checkpoint --out steered"
    assert "steer(model, 'a run'):" in lines()[3]
    assert "steer(model, 'a run', layer=4, alpha=0.1):" in lines(cost=lambda _, alpha: 50 * alpha**2)[3]
    assert len(lines(effect=synthetic.nothing)) == 1 and len(lines(manifest={"positions": "response"})) == 2
    assert '{"enable_thinking": false}' in lines(manifest={"spec": {"model": NO_THINKING}})[4]
