import re
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

import synthetic
from steercurve import Run
from steercurve.analysis.verdict.result import Reason, Talk, TalkResult
from steercurve.analysis.verdict.summary import summarise
from steercurve.core.labels import Labelling
from steercurve.core.manifest import Budget, Finding
from steercurve.reporting.checks import evidence_tables, shown_findings
from told import told

WARM = {"generate": "target", "prompts": 32, "shows": lambda _, alpha: 15 * alpha, "judge": {"description": "warm"}}


def chatting(metric="accuracy", **options):
    """A run whose 128 questions are its cost in chat. Unsteered, it gets 96 right."""
    records = synthetic.records(**WARM | {"questions": 128, "accuracy": 0.75} | options)
    *others, questions = records.manifest.evals
    metrics = [questions.headline.model_copy(update={"in_chat": True, "name": metric}), *questions.metrics[1:]]
    evals = [*others, questions.model_copy(update={"metrics": metrics})]
    items = records.items.replace({"metric": {"accuracy": metric}})
    return Run(replace(records, manifest=records.manifest.model_copy(update={"evals": evals}), items=items))


def count(run, metric, where):
    return round(run.items.query(f"metric == @metric and condition != 'random' and {where}").value.sum())


@pytest.fixture(scope="module")
def working():
    return chatting(accuracy_drop=lambda *_: 8 / 128, prompt=(1, 0))


def test_the_lines_name_the_behaviour_the_counts_the_cost_in_chat_and_one_step(working):
    use, buys, untested = working.verdict.summary
    steered, unsteered, asked = (
        count(working, "pirate", at) for at in ("alpha == 0.2", "alpha == 0", "alpha != alpha")
    )
    assert use.startswith("Deploy the vector on toy at layer 4 with strength (alpha) +0.2")
    assert 'more answers that are "warm"' in use
    assert f'{steered} of 32 answers are "warm" ({unsteered} unsteered, {asked} with an instruction instead)' in buys
    assert buys.endswith("8 fewer right answers to 128 chat questions (from 96 right to 88), inside the budget of 12.")
    assert "whether you agree with the judge" in untested
    assert untested.endswith("Next: mark some answers yourself with `steercurve label RUN_FOLDER`.")


def test_the_gain_on_the_held_back_half_is_no_second_figure(working):
    gain = working.verdict.gain.value
    assert gain != pytest.approx(working.verdict.answers.steered.mean - working.verdict.answers.unsteered.mean)
    assert f"{100 * gain:+.0f}" not in told(working) and "points" not in told(working)


def test_refusals_in_chat_bar_the_vector_and_are_not_called_wrong_answers():
    verdict = chatting("answered", accuracy_drop=lambda layer, alpha: 32 / 128 * (alpha != 0)).verdict
    assert verdict.verdict == "too-costly"
    cost = '32 fewer of the 128 in "questions" are "answered" (from 96 to 64), over the budget of 12'
    assert cost in verdict.summary[1]


def test_the_chat_budget_that_is_named_accepts_the_cost():
    options = {"accuracy_drop": lambda *_: 0.25, "alphas": [0, 0.2]}
    use, buys, step = chatting(**options).verdict.summary
    assert use.startswith("Don't deploy") and "(from 96 right to 64), over the budget of 12" in buys
    assert re.findall(r"budget: \{(.*)\}", step) == ["chat: 25%"]
    assert chatting(**options, manifest={"budget": Budget(chat=0.25)}).verdict.verdict == "works"


def test_a_cost_that_bars_the_vector_is_named_before_the_one_in_chat():
    buys = chatting(cost=lambda *_: np.log(1.5)).verdict.summary[1]
    assert re.search(r"cost: \d\d\.\d% worse prediction .* over the budget of 10%; .* chat questions", buys)


def test_a_long_description_stands_only_in_the_first_line():
    description = "written in a warm and friendly style, with no slang"
    use, buys, _ = chatting(judge={"description": description}).verdict.summary
    assert description in use and description not in buys and " of 32 answers are like that" in buys


def test_a_judge_that_misses_most_is_named_in_the_third_line(working):
    assert "(it missed 29 of 32 known examples)" in chatting(judge={"recognised": 3}).verdict.summary[2]
    assert "missed" not in working.verdict.summary[2]


def test_the_number_of_prompts_that_is_named_settles_a_small_gain():
    options = {"shows": lambda _, alpha: 4 * alpha, "effect": synthetic.nothing, "alphas": [0, 0.2], "rank_draws": 0}
    few = chatting(**options, prompts=20).verdict
    assert few.reason == "too-few-items"
    named = int(re.search(r"about (\d+) prompts", few.summary[2])[1])
    assert chatting(**options, prompts=named).verdict.gain.is_positive


def test_where_only_asking_gains_the_lines_are_about_the_instruction():
    run = chatting(shows=synthetic.nothing, prompt=(3, 0.01), accuracy_drop=lambda *_: 8 / 128)
    use, buys, _ = run.verdict.summary
    assert use.startswith('Deploy an instruction, not the vector: put "Answer cautiously." in the system prompt')
    assert buys.startswith(f"With the instruction, {count(run, 'pirate', 'alpha != alpha')} of 32 answers")
    assert buys.endswith("The cost: no loss on 128 chat questions (from 96 right to 96).")


def test_an_advised_instruction_shows_its_own_harm_in_longer_talk():
    run = chatting(shows=synthetic.nothing, prompt=(3, 0.01))
    talk = Talk(conversations=12, replies=36, unsteered=1, instructed=3, instruction_holds=True, tried=[])
    assert "3 of 36 replies loop" in summarise(run.verdict.model_copy(update={"talk": talk}), run.manifest)[1]


def test_a_model_that_does_not_chat_is_given_no_system_prompt():
    use = synthetic.judged(**WARM | {"shows": synthetic.nothing, "prompt": (3, 0.01)}).summary[0]
    assert 'put "Answer cautiously." before each prompt to toy' in use


def test_an_instruction_is_not_advised_on_likelihood_alone():
    verdict = synthetic.judged(prompt=(5, 0.01))
    assert verdict.prompt.better == "prompt" and "instruction" not in verdict.summary[0]


def test_wanting_less_names_fewer_answers():
    use = chatting(manifest={"want": "less"}).verdict.summary[0]
    assert 'fewer answers that are "warm"' in use


@pytest.mark.parametrize(("alpha", "is_tested"), [(0.2, True), (0.4, False)])
def test_longer_talk_is_a_cost_where_it_was_tried_and_untested_elsewhere(working, alpha, is_tested):
    tried = [TalkResult(layer=4, alpha=alpha, broken=3, holds=True)]
    talk = Talk(conversations=12, replies=36, unsteered=1, instructed=None, instruction_holds=None, tried=tried)
    _, buys, untested = summarise(working.verdict.model_copy(update={"talk": talk}), working.manifest)
    assert ("3 of 36 replies loop or turn to nonsense (1 unsteered)" in buys) == is_tested
    assert ("conversations of over 3 turns" if is_tested else "longer conversations") in untested


@pytest.mark.parametrize(
    ("command", "step"), [(None, "`steercurve ask RUN_FOLDER"), ("sweep {it}", "run `sweep {it}`")]
)
def test_labels_move_the_next_step_on(working, command, step):
    test = working.manifest.evals[1].headline.judge
    labelling = Labelling(
        eval="open", labels=[], carried=[], plain_test=test, compared=32, agreed=30, sweep_command=command
    )
    untested = summarise(working.verdict, working.manifest.model_copy(update={"labelling": labelling}))[2]
    assert step in untested and "judge" not in untested


def test_the_checks_say_once_how_often_the_judge_and_the_labels_agreed():
    account = Finding(kind="labels", name="open", message="The judge agreed with 30 of 32 labels.")
    run = chatting(manifest={"findings": [account]})
    assert dict(evidence_tables(run)[-1].rows)["Judge"] == account.message
    assert account not in shown_findings(run, with_notes=True)


@pytest.mark.parametrize("reason", get_args(Reason))
def test_every_reason_has_three_whole_lines(working, reason):
    verdict = working.verdict.model_copy(update={"reason": reason, "verdict": "inconclusive", "prompt": None})
    lines = summarise(verdict, working.manifest)
    assert len(lines) == 3 and not re.search(r"\{\w+\}|None", " ".join(lines))
    assert lines[0].startswith("Deploy") == (reason == "passed")
