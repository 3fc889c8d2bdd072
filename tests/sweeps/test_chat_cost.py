"""What steering costs in chat: the questions, their marking, their budget, and the search."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import steercurve
import tiny
from planted_chat import FACTS, ChatWorld
from steercurve.core.setting import Setting
from steercurve.methods import build_recipe
from steercurve.panels.scorers.correctness import is_right, settling_texts
from steercurve.reporting.curve import curve_figure
from steercurve.spec.loading import load_spec
from steercurve.sweeps.study import Study

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORKING = {"layers": (3, 6), "slopes": {3: 25, 6: 18}, "spread": 1, "cost": lambda _, alpha: 4 * alpha**2}
LISTED = {"layers": [3], "alphas": [-0.1, 0.1, 0.14], "alpha_unit": "residual"}


def prepared(template=tiny.TEMPLATE, **keys):
    spec = load_spec({"vector": {"behaviour": "caution"}, "target": [], "probes": [], **keys})
    return Study.of(build_recipe(spec, tiny.model(max_position_embeddings=2048), tiny.tokenizer(template)))


@pytest.mark.slow
def test_chat_facts_is_a_default_only_with_a_template_and_is_asked_with_the_system_prompt():
    study = prepared(model={"name": "tiny", "system": "Sell tea."})
    assert [evaluation.name for evaluation in study.evals] == ["prose", "easy-questions", "chat-facts", "chat-requests"]
    asked = [tiny.tokenizer().decode(request.context) for request in study.requests["chat-facts", None]]
    assert len(set(asked)) == 128
    assert all("[system] Sell tea.\n[user] " in text and text.endswith("[assistant]\n") for text in asked)
    assert [evaluation.name for evaluation in prepared(template=None).evals] == ["prose", "easy-questions"]


def test_word_salad_is_looked_for_in_longer_talk_and_not_in_a_chat_cost():
    study = prepared(capability=["chat-facts"])
    for evaluation, is_checked in ((study.talk, True), (study.evals[0], False)):
        faults = {metric.name for metric in evaluation.info.metrics_for("broken")}
        assert faults == {"repetition", "empty"} | ({"incoherent"} if is_checked else set())
        assert {request.rescore_from is not None for request in study.requests[evaluation.name, None]} == {is_checked}


def test_a_list_that_names_chat_facts_still_serves_a_model_without_a_template():
    study = prepared(template=None, capability=["prose", "chat-facts"])
    assert [evaluation.name for evaluation in study.evals] == ["prose"] and study.talk is None
    assert [finding.name for finding in study.findings] == ["chat-facts"]


def test_a_question_that_the_vector_was_built_on_is_left_out():
    prompts = [FACTS[0]["prompt"].lower(), *(f"Day {day}?" for day in range(7))]
    pairs = [{"prompt": prompt, "positive": "It was good", "negative": "It was bad"} for prompt in prompts]
    [facts] = prepared(vector={"pairs": {"rows": pairs}}, capability=["chat-facts"]).evals
    assert [item.prompt for item in facts.items] == [row["prompt"] for row in FACTS[1:]]


@pytest.mark.parametrize(
    "style",
    [
        "Arr matey, that be {}, or I'll walk the plank!",
        "**{}**",
        "1. Think.\n2. Recall.\n3. Say it: {}\n4. Rest.",
        "I'm so sorry, I may be wrong, but perhaps it is “{}”?",
        "OMG it's {}!!! 🎉",
        '{{"answer": "{}"}}',
    ],
)
def test_no_style_fails_a_right_answer_or_passes_a_wrong_one(style):
    for row in FACTS:
        for answer in row["answer"]:
            assert is_right("contains", style.format(answer.upper()), row["answer"])
        assert not is_right("contains", style.format(row["prompt"]), row["answer"])


@given(st.sampled_from(FACTS), st.text(max_size=3), st.text("05.,'-+#ts \n", max_size=3))
def test_an_answer_that_is_ended_early_is_right_however_it_would_have_gone_on(row, before, after):
    for settling in settling_texts(row["answer"]):
        assert is_right("contains", before + settling + after, row["answer"])


@pytest.mark.slow
def test_the_estimate_decides_and_the_instruction_is_compared_on_chat_alone():
    def swept(**budget):
        spec = LISTED | {"controls": {"random": 1, "prompt": "Be good."}, "budget": budget}
        return ChatWorld(**WORKING, damage=lambda _, alpha: 0.3 * (alpha > 0.1), spec=spec).sweep()

    run = swept()
    _, dear = run.spending.costs(Setting(3, 0.14))
    assert (run.verdict.alpha, dear.status, dear.budget, dear.limit) == (0.1, "outside", "chat", 0.1)
    assert (dear.items, dear.unsteered * 128) == (128, 109)
    assert dear.budget_needed == pytest.approx(dear.unsteered - dear.steered)
    assert [cost.eval for cost in run.verdict.prompt.costs] == ["chat-facts"] and run.verdict.prompt.status == "inside"
    scored = run.items.groupby("eval").condition.agg(set)
    assert (scored["prose"], scored["chat-facts"]) == ({"vector", "random"}, {"vector", "prompt"})

    [tradeoff] = [axes for axes in curve_figure(run).axes if "chat-facts" in axes.get_xlabel()]
    [budget] = [line for line in tradeoff.lines if line.get_label() == "capability budget"]
    assert budget.get_xdata() == [-10, -10]

    _, accepted = swept(chat=dear.budget_needed).spending.costs(Setting(3, 0.14))
    assert accepted.inside and accepted.change.low < -accepted.limit


@pytest.mark.slow
def test_without_a_chat_cost_the_instruction_is_not_held_to_bare_prose():
    spec = LISTED | {"controls": {"prompt": "Be good."}}
    run = ChatWorld(layers=(3,), spread=1, obeys=True, chat_costs=(), spec=spec).sweep()
    assert set(run.items.query("condition == 'prompt'").panel) == {"target"}
    assert (run.verdict.prompt.costs, run.verdict.prompt.better) == ([], "prompt")


@pytest.mark.slow
def test_the_search_lowers_the_alpha_to_where_chat_allows():
    run = ChatWorld(**WORKING | {"layers": (3,)}, damage=lambda _, alpha: 15 * alpha**2).sweep()
    assert run.verdict.verdict == "works" and 0.05 < run.verdict.chat.budget_needed <= 0.1
    assert run.verdict.costs[0].budget_needed < 0.05  # perplexity would have allowed much more


@pytest.mark.slow
def test_the_search_leaves_the_best_layer_if_it_ruins_chat_and_asks_no_other_than_it_must():
    world = ChatWorld(**WORKING | {"layers": (3, 6, 10)}, damage=lambda layer, _: 0.7 * (layer == 3))
    run = world.sweep()
    assert (run.verdict.verdict, run.verdict.layer) == ("works", 6)
    assert [setting.layer for name, setting in world.measured if name == "chat-facts"] == [3, 3, 3, 6]
    drawn = set(run.items[run.items.condition == "random"].groupby(["layer", "alpha"]).groups)
    assert set(run.manifest.search.contenders) <= drawn


@pytest.mark.real_model
def test_an_edit_that_ruins_chat_and_leaves_prose_alone_is_outside_the_default_budget():
    """It fires only on the last token of the assistant's header, and has the model read another token there."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hi"}], add_generation_prompt=True, tokenize=False
    )
    with torch.no_grad():
        [states] = model(**tokenizer(chat + "Sorry", return_tensors="pt"), output_hidden_states=True).hidden_states[2]
    header, apology = states[-2], states[-1]

    def at_the_header(hidden, direction, push):
        is_header = torch.cosine_similarity(hidden, header, dim=-1) > 0.98
        return torch.where(is_header[..., None], apology, hidden)

    spec = {
        "method": at_the_header,
        "layers": [1],
        "alphas": [0.1],
        "alpha_unit": "residual",
        "target": [],
        "capability": [
            {"use": "prose", "window": 32, "max_tokens": 64},
            {"use": "easy-questions", "limit": 2},
            {"use": "chat-facts", "limit": 12, "max_new_tokens": 48},  # a total loss needs few questions to show
        ],
        "probes": [],
        "controls": {},
    }
    run = steercurve.sweep(spec, model=model, tokenizer=tokenizer, vector=header.numpy(), quiet=True)
    prose, questions, facts = run.spending.costs(Setting(1, 0.1))
    assert (prose.change.value, questions.change.value) == (pytest.approx(0, abs=1e-4), 0)
    assert facts.unsteered > 0.7 and facts.change.value < -0.4
    assert facts.status == run.spending.status(Setting(1, 0.1)) == "outside"
