from dataclasses import replace

import pandas as pd
import pytest

import reference
import steercurve
import tiny
from method_cases import spec, sweep
from steercurve.analysis.persistence import persistence_table


def spanned(folder, span=3):
    settings = spec(folder, alphas=[0.5], alpha_unit="residual", controls={"prompt": "Be warm."})
    settings["target"][1] |= {"span": span, "max_new_tokens": 10, "scorers": [{"function": len}]}
    return settings


@pytest.mark.figures
@pytest.mark.slow
def test_whole_spans_are_scored_and_an_early_end_spoils_no_setting(tmp_path):
    model, tokenizer = tiny.model("neox"), tiny.tokenizer()
    prompts = [tokenizer.encode("The rain" + " was" * n) for n in range(3)]
    end = model.generation_config.eos_token_id = reference.greedy(model, prompts[0], 10, {}, "all")[4]
    answers = [reference.greedy(model, prompt, 10, {}, "all", ends=(1, end)) for prompt in prompts]
    assert len(answers[0]) == 4 and max(map(len, answers)) == 10
    sweep(spanned(tmp_path), model, out=tmp_path / "run")
    run = steercurve.Run.load(tmp_path / "run")
    for answer, spans in zip(answers, run.samples.query("alpha == 0").spans, strict=True):
        parts = [answer[3 * n : 3 * n + 3] for n in range(len(answer) // 3)]
        assert spans["len"] == [len(tokenizer.decode(part, skip_special_tokens=True).strip()) for part in parts]
    assert "invalid" not in set(run.results.status)
    assert set(pd.read_csv(tmp_path / "run/persistence.csv").condition) == {"vector", "prompt"}
    drawn = (tmp_path / "run/persistence.svg").read_text()
    assert all(label in drawn for label in ("unsteered", "vector at α = 0.5", "prompt baseline", "last longest"))
    assert "Persistence" in (tmp_path / "run/report.html").read_text()


@pytest.mark.figures
def test_a_fall_that_comes_only_from_answers_ending_is_told_apart(tmp_path):
    records = sweep(spanned(tmp_path), tiny.model()).records
    samples = records.samples.query("alpha == 0").assign(spans=[{"len": [9.0]}, {"len": [3.0, 3.0]}, {"len": []}])
    table = persistence_table(replace(records, samples=samples))
    assert table[["end", "n", "answers", "value", "lasting"]].to_numpy().tolist() == [[3, 2, 3, 6, 3], [6, 1, 3, 3, 3]]
    nothing = steercurve.Run(replace(records, samples=records.samples.assign(spans=None)))
    assert nothing.figures["persistence"].axes[0].get_title("left") == "No answer fills a span"


def test_there_must_be_room_for_two_spans(tmp_path):
    with pytest.raises(steercurve.InputError, match="two spans"):
        sweep(spanned(tmp_path, span=6), tiny.model())
