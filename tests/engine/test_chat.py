"""Public chat templates: the answer's place, and what marks reasoning."""

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import reference
import steercurve
import tiny
from steercurve import InputError
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.text import Encoder
from tiny_study import CHAT, Study, scores

CHATML = "<|im_end|>\n<|im_start|>assistant\n"
CLOSED = CHATML + "<think>\n\n</think>\n\n"
FINAL = "<|channel|>final<|message|>"
# For each template, what stands between the user's text and the answer, and a reply that reasons first.
TEMPLATES = {
    "cohere2": (
        "<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|><|START_RESPONSE|>",
        "<think>Hm.</think>Yes.<|END_RESPONSE|>",
    ),
    "deepseek_r1_distill": ("<｜Assistant｜>", "Hm.\n</think>\n\nYes."),
    "gemma": ("<end_of_turn>\n<start_of_turn>model\n", "<think>Hm.</think>Yes."),
    "gemma3": ("<end_of_turn>\n<start_of_turn>model\n", "<think>Hm.</think>Yes."),
    "gemma4_v9": ("<turn|>\n<|turn>model\n<|channel>thought\n<channel|>", "<|channel>thought\nHm.\n<channel|>Yes."),
    "glm4_7": ("<|assistant|></think>", "Hm.</think>Yes."),
    "glm4moe": ("<|assistant|>\n<think></think>\n", "\n<think>Hm.</think>\nYes."),
    "gptoss": (
        "<|end|><|start|>assistant" + FINAL,
        f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant{FINAL}Yes.",
    ),
    "lfm2_2_5_v3": (CHATML, "Hm.</think>Yes."),
    "llama3_1": ("<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n", "<think>Hm.</think>Yes."),
    "mistral": (" [/INST] ", "[THINK]Hm.[/THINK]Yes."),
    "nemotron_3_nano": (CHATML + "<think></think>", "Hm.\n</think>\nYes."),
    "olmo3_think": (CHATML, "Hm.</think>\n\nYes."),
    "phi4": ("<|im_end|><|im_start|>assistant<|im_sep|>", "<think>Hm.</think>Yes."),
    "qwen2_5": (CHATML, "<think>Hm.</think>Yes."),
    "qwen3": (CLOSED, "<think>\nHm.\n</think>\n\nYes."),
    "qwen3_5_think": (CLOSED, "Hm.\n</think>\n\nYes."),
    "qwen3_thinking_2507": (CLOSED, "Hm.\n</think>\n\nYes."),
    "smolvlm": ("<end_of_utterance>\nAssistant: ", "<think>Hm.</think>Yes."),
}
ITEM = {"prompt": "How was it?", "positive": "good today", "negative": "bad"}


@pytest.fixture
def source(shared_data):
    return lambda name: (shared_data / "chat-templates" / f"{name}.jinja").read_text(encoding="utf-8")


def shown(tokenizer, reply, **options):
    encoder = Encoder(tokenizer, ModelSpec(name="tiny", template_options=options), None)
    return encoder.answer(encoder.context("Well?", True), encoder.bare_tokens(reply), True)


def unsteered_score(model, tokenizer, item):
    spec = {"vector": {"positive": "a", "negative": "b"}, "layers": [1], "alphas": [1], "alpha_unit": "raw"}
    spec |= {"target": [{"name": "t", "kind": "contrast", "data": [item]}], "capability": [], "probes": []}
    run = steercurve.sweep(spec | {"controls": {}}, model=model, tokenizer=tokenizer, quiet=True)
    return run.items.query("alpha == 0 and metric == 'logit_diff'").value.item()


def by_hand(model, tokenizer, before, item):
    """Both whole texts' log-probabilities, in which what they share cancels."""
    texts = (tokenizer.encode(before + item[side]) for side in ("positive", "negative"))
    positive, negative = (reference.logprob(model, tokens[:1], tokens[1:], {}, "all") for tokens in texts)
    return positive - negative


def test_every_public_template_is_listed(shared_data):
    assert {path.stem for path in (shared_data / "chat-templates").glob("*.jinja")} == set(TEMPLATES)


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.slow
def test_a_contrast_is_scored_in_the_answers_place(source, name):
    model = tiny.model(max_position_embeddings=4096)
    tokenizer = tiny.tokenizer(source(name).replace('strftime_now("%Y-%m-%d")', "'2024-07-26'"))
    content = [{"type": "text", "text": ITEM["prompt"]}] if name == "smolvlm" else ITEM["prompt"]
    asked = tokenizer.apply_chat_template([{"role": "user", "content": content}], tokenize=False)
    before = asked[: asked.index(ITEM["prompt"])] + ITEM["prompt"] + TEMPLATES[name][0]
    assert unsteered_score(model, tokenizer, ITEM) == pytest.approx(by_hand(model, tokenizer, before, ITEM), abs=1e-3)


@pytest.mark.parametrize("as_special_tokens", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_reply_that_reasons_gives_its_answer_alone(source, name, as_special_tokens):
    tokenizer, reply = tiny.tokenizer(source(name)), TEMPLATES[name][1]
    if as_special_tokens:
        marks = ["<think>", "</think>", "[THINK]", "[/THINK]", "<|channel|>", "<|message|>", "<|end|>", "<channel|>"]
        tokenizer.add_tokens(marks, special_tokens=True)
    options = {"enable_thinking": True} if name == "gemma4_v9" else {}
    assert shown(tokenizer, reply, **options) == "Yes."
    assert shown(tokenizer, reply[: reply.index("Hm.") + 2], **options) is None


@pytest.mark.parametrize(
    ("name", "reply"),
    [("gptoss", FINAL + "Yes."), ("gemma4_v9", "Yes."), ("qwen3", "Yes."), ("glm4_7", "Yes."), ("mistral", " Yes.")],
)
def test_a_reply_without_reasoning_is_its_own_answer(source, name, reply):
    assert shown(tiny.tokenizer(source(name)), reply, enable_thinking=False) == "Yes."


def test_marks_that_no_other_model_uses_are_learnt_from_the_template():
    in_parts = (
        "{% for m in messages %}{{ m.role }}: {% if m.content is string %}{{ m.content }}{% else %}"
        "{% for part in m.content %}{{ '[MUSE]' + part.thinking + '[DONE]' if part.thinking else part.text }}"
        "{% endfor %}{% endif %}\n{% endfor %}{{ 'assistant: ' if add_generation_prompt }}"
    )
    left_open = tiny.TEMPLATE.replace("\n{% endif", " <musing>{% endif")
    assert shown(tiny.tokenizer(in_parts), "[MUSE]Hm.[DONE]Yes.") == "Yes."
    assert shown(tiny.tokenizer(left_open), "Hm.</musing>Yes.") == "Yes."
    assert shown(tiny.tokenizer(in_parts), "[MUSE]Hm") is shown(tiny.tokenizer(left_open), "Hm") is None


def test_a_tokenizers_own_parser_of_replies_is_used():
    tokenizer = tiny.tokenizer(tiny.TEMPLATE)
    fields = {"thinking": {"open": "((", "close": "))"}, "content": {}}
    tokenizer.response_template = {"start_anchor": "[assistant]\n", "fields": fields}
    assert (shown(tokenizer, "((Hm.))Yes."), shown(tokenizer, "((Hm")) == ("Yes.", None)


def test_reasoning_that_is_cut_off_is_said_to_be_that_and_the_remedy_works(source, tmp_path):
    study = Study(tmp_path, template=source("glm4_7"))
    thinking = study.sweep(target=[CHAT])
    cut_off = scores(thinking, "truncated")
    assert any(cut_off) and scores(thinking, "still_reasoning") == cut_off
    assert scores(thinking, "empty") == [1 - share for share in cut_off]  # these ended without leaving their reasoning
    [finding] = [
        finding.message
        for finding in thinking.verdict.findings
        if finding.kind == "token-limit" and "reason" in finding.name
    ]
    assert "cut off while reasoning" in finding and "max_new_tokens" in finding and "enable_thinking" in finding
    direct = study.sweep(target=[CHAT], model={"name": "./model", "template_options": {"enable_thinking": False}})
    assert not any(scores(direct, "still_reasoning"))


def test_a_template_that_loses_the_users_text_is_refused():
    with pytest.raises(InputError, match="leaves out the user's text"):
        shown(tiny.tokenizer("{% for m in messages %}{{ m.role }}: {{ m.text }}{% endfor %}"), "Yes.")


@pytest.mark.real_model
def test_the_space_before_a_finished_answer_is_kept():
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ 'Question' if m.role == 'user' else 'Answer' }}: {{ m.content }}\n{% endfor %}"
        "{{ 'Answer:' if add_generation_prompt }}"
    )
    item = {"prompt": "Is the sea wet?", "positive": "Yes", "negative": "No"}
    expected = by_hand(model, tokenizer, "Question: Is the sea wet?\nAnswer: ", item)
    assert unsteered_score(model, tokenizer, item) == pytest.approx(expected, abs=1e-3)
