"""Templates, joining and special tokens."""

from datetime import datetime

import pytest

import tiny
from steercurve import InputError
from steercurve.core.model_spec import ModelSpec
from steercurve.core.prompt import as_prompt
from steercurve.engine.text import Encoder

NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" + tiny.TEMPLATE
DROPS_SYSTEM = tiny.TEMPLATE.replace("in messages", "in messages if m.role != 'system'")
THINKS = tiny.TEMPLATE.replace("\n{% endif", "\n<think>{% if enable_thinking is false %}</think>{% endif %}{% endif")


def encoder(template=None, special="$A", **spec):
    return Encoder(tiny.tokenizer(template, special), ModelSpec(name="tiny", **spec), 512)


def text_of(tokens):
    return tiny.tokenizer().decode(tokens)


@pytest.mark.parametrize(
    ("template", "prompt", "completion", "context", "answer"),
    [
        (None, "The tea", "was", "The tea", " was"),
        (None, "The tea", " was", "The tea", " was"),
        (None, "The tea\n", "was", "The tea\n", "was"),
        (None, "The tea ", "was", "The tea", " was"),  # one token spans the two
        (tiny.TEMPLATE, "The tea", " was", "[user] The tea\n[assistant]", " was"),
    ],
)
def test_a_prompt_and_its_completion_are_joined_as_defined(template, prompt, completion, context, answer):
    request = encoder(template).score(prompt, [completion], bool(template))
    assert (text_of(request.context), text_of(request.continuations[0])) == (context, answer)


def test_all_choices_are_scored_from_the_same_point_when_only_one_merges_with_the_prompt():
    request = encoder().score("The tea ", ["was", "7"], False)
    assert [text_of(tokens) for tokens in (request.context, *request.continuations)] == ["The tea", " was", " 7"]


@pytest.mark.parametrize(
    ("template", "special", "prompt", "opening"),
    [
        (None, "$A", "Hi", ""),
        (None, "<s> $A", "Hi", "<s>"),
        (None, "<s> $A", "<s>Hi", "<s>"),
        (None, "<s> $A </s>", "Hi", "<s>"),
        (tiny.TEMPLATE, "<s> $A", "Hi", "<s>"),
        ("{{ bos_token }}" + tiny.TEMPLATE, "<s> $A", "Hi", "<s>"),
        ("{{ bos_token }}" + tiny.TEMPLATE, "$A", "Hi", "<s>"),
    ],
)
def test_there_is_one_bos_where_the_tokenizer_or_template_uses_one(template, special, prompt, opening):
    encode, expected = encoder(template, special), opening + ("[user] Hi\n[assistant]\n" if template else "Hi")
    request = encode.score(prompt, ["good"], bool(template))
    assert text_of(encode.context(prompt, bool(template))) == expected
    assert text_of(request.context).strip() == expected.strip()
    assert text_of(request.continuations[0]).strip() == "good"


def test_a_corpus_starts_behind_eos_where_there_is_no_bos():
    assert Encoder(tiny.tokenizer(bos_token=None), ModelSpec(name="tiny"), None).start_token == 1


@pytest.mark.parametrize("date", ["date_string | default(strftime_now('%Y'))", "strftime_now('%d %b %Y')"])
def test_a_template_never_sees_todays_date(date):
    text = text_of(encoder("{{ " + date + " }}" + tiny.TEMPLATE).context("Hi", True))
    assert text.startswith("26 Jul 2024") and str(datetime.now().year) not in text


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (tiny.TEMPLATE, "[system] Help.\n\nBe brief.\n[user] Hi\n[assistant]\n"),
        (NO_SYSTEM, "[user] Help.\n\nBe brief.\n\nHi\n[assistant]\n"),
        (DROPS_SYSTEM, "[user] Help.\n\nBe brief.\n\nHi\n[assistant]\n"),
    ],
)
def test_an_instruction_is_a_system_prompt_or_else_a_prefix(template, expected):
    assert text_of(encoder(template, system="Help.").context(as_prompt("Hi", "Be brief."), True)) == expected


def test_template_options_reach_the_template():
    assert text_of(encoder(THINKS).context("Hi", True)).endswith("<think>")
    assert text_of(encoder(THINKS, template_options={"enable_thinking": False}).context("Hi", True)).endswith(
        "</think>"
    )


@pytest.mark.parametrize("as_special_tokens", [False, True])
@pytest.mark.parametrize(
    ("template", "generated", "answer"),
    [
        (tiny.TEMPLATE, " Yes. ", "Yes."),
        (tiny.TEMPLATE, "<think>maybe</think> Yes.", "Yes."),
        (tiny.TEMPLATE, "<think>maybe, or", None),
        (THINKS, "maybe</think>\nYes.", "Yes."),
        (THINKS, "maybe, or", None),
        (THINKS.replace("<think>", "<think>\n\n"), "maybe, or", None),
    ],
)
def test_thinking_is_no_part_of_an_answer(template, generated, answer, as_special_tokens):
    encode = encoder(template)
    if as_special_tokens:
        encode.tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    assert encode.answer(encode.context("Hi", True), encode.bare_tokens(generated), True) == answer


@pytest.mark.parametrize(
    ("template", "spec", "message"),
    [
        (None, {"system": "Help."}, "model.system needs a chat template"),
        (None, {"chat_template": True}, "has no chat template"),
        ("{{ raise_exception('no way') }}", {}, r"the chat template failed \(no way\)"),
    ],
)
def test_a_template_that_is_missing_or_fails_is_bad_input(template, spec, message):
    with pytest.raises(InputError, match=message):
        encoder(template, **spec).context("Hi", True)
