"""Scorers of generated text."""

import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tiny
from steercurve import InputError
from steercurve.core.errors import RunError
from steercurve.core.hashing import content_hash
from steercurve.panels.scorers.scorer import Answer, build_scorer
from steercurve.spec.sections import ScorerSpec


def scorer(folder=Path(), **spec):
    return build_scorer(ScorerSpec(**spec), folder)


def score(text, folder=Path(), **spec):
    return scorer(folder, **spec).score([Answer("Maybe a prompt?", text, 7)])[0]


@pytest.mark.parametrize(
    ("spec", "text", "expected"),
    [
        ({"words": ["I can't"]}, "I can’t. i CAN'T!", 2),
        ({"words": ["I can’t"]}, "I can't", 1),
        ({"words": ["may", "can"]}, "Mayor, dismay and can't", 0),
        ({"words": ["maybe"]}, "No.", 0),
        ({"words": ["not", "not sure"]}, "not\n sure", 1),
        ({"words": ["c++", "café"]}, "C++ in a cafe\u0301", 2),
        ({"words": ["I cannot"]}, "I **cannot**. *I* cannot, I _cannot_, __I cannot__, I `cannot`, I ***cannot", 6),
        ({"words": ["can", "case", "tea pot"]}, "**can**'t, snake_case\n* tea\n* pot", 0),
        ({"words": ["*sighs*"]}, "*sighs* He sighs", 1),
        ({"patterns": [r"^I cannot", r"\*\*"]}, "I **cannot**", 3),
        ({"words": ["也许"]}, "这也许是对的", 1),
        ({"words": ["कम"]}, "कमी, कमाल, कम", 1),
        ({"words": ["OK", "😊", "❤"]}, "这样OK吗 great😊 ❤️", 3),
        ({"words": ["straße"]}, "STRASSE", 1),
        ({"words": ["cat", "not sure"]}, "The cat's not. Sure.", 1),
        ({"words": ["也许"], "measure": "rate"}, "也许是对", 25),
        ({"length": "words"}, "我喜欢 green tea", 5),
        ({"patterns": [r"\bI (can't|won't)\b"]}, "I won’t, I can’t", 2),
        ({"patterns": ["!*"]}, "Calm words", 0),
        ({"words": ["tea"], "measure": "rate"}, "tea or more tea", 50),
        ({"words": ["tea"], "measure": "rate"}, "", 0),
        ({"words": ["tea"], "measure": "any"}, "tea or more tea", 1),
        ({"length": "words"}, "one  two\nthree", 3),
        ({"length": "tokens"}, "one", 7),
        ({"function": len}, "four", 4),
        ({"function": bool}, "four", 1),
        ({"function": lambda text, prompt: len(prompt) - len(text)}, "four", 11),
    ],
)
def test_a_scorer_reads_the_normalised_answer(spec, text, expected):
    assert score(text, **{"measure": "count", **spec}) == expected


def test_a_blank_word_is_refused():
    with pytest.raises(InputError, match="blank"):
        scorer(words=["tea", " "])


def test_a_function_in_a_file_is_known_by_all_of_the_file(tmp_path):
    fingerprints = set()
    for letter, expected in [("a", 3), ("an", 2)]:
        (tmp_path / "mine.py").write_text(f"PART = '{letter}'\ndef parts(text):\n    return text.count(PART)\n")
        assert score("banana", tmp_path, function="mine.py:parts") == expected
        fingerprints.add(scorer(tmp_path, function="mine.py:parts").fingerprint)
    assert len(fingerprints) == 2


def count_of(text, part):
    return text.count(part)


class Counter:
    def __init__(self, state):
        self.state, self.lock, self.itself = state, threading.Lock(), self

    def __call__(self, text):
        return text.count(str(self.state))


def typed_at_a_prompt(source):
    exec(source, scope := {})
    return scope["score"]


@pytest.mark.parametrize(
    "counting",
    [
        lambda part: partial(count_of, part=part),
        lambda part: lambda t: t.count(part),
        lambda part: lambda t, *, part=part: t.count(part),
        Counter,
        lambda part: Counter(part).__call__,
        lambda part: typed_at_a_prompt(f"def score(text): return text.count('{part}')"),
        lambda part: typed_at_a_prompt(f"PART = '{part}'\ndef score(text): return sum(c == PART for c in text)"),
    ],
)
def test_a_function_is_known_by_the_values_that_decide_its_scores(counting):
    a, again, b = (scorer(function=counting(part)).fingerprint for part in "aab")
    assert a == again != b


@pytest.mark.parametrize(
    ("function", "message"),
    [("mine", "file.py:name"), ("gone.py:f", "can't be loaded"), ("mine.py:part", "did you mean 'parts'")],
)
def test_a_function_that_is_not_there_is_bad_input(tmp_path, function, message):
    (tmp_path / "mine.py").write_text("def parts(text): ...")
    with pytest.raises(InputError, match=message):
        scorer(tmp_path, function=function)


def test_a_function_that_gives_no_number_fails_the_run():
    with pytest.raises(RunError, match="gave no number for 'text'"):
        score("text", function=lambda text: "high")
    with pytest.raises(RunError, match="gave 2 scores for 1 texts"):
        score("text", function=lambda texts: [1, 2], batch=True)


def test_none_is_a_missing_score():
    assert np.isnan(score("text", function=lambda text: None))


def test_a_word_lists_fingerprint_holds_only_what_was_set_so_that_a_new_key_voids_no_baseline():
    assert scorer(words=["tea"], measure="rate").fingerprint == content_hash({"words": ["tea"]})


@pytest.fixture
def classifier(tmp_path):
    sizes = {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 16}
    labels = {0: "NEGATIVE", 1: "POSITIVE"}
    config = transformers.DistilBertConfig(vocab_size=tiny.VOCABULARY, id2label=labels, initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    model = transformers.DistilBertForSequenceClassification(config).eval()
    model.save_pretrained(tmp_path / "judge")
    tiny.tokenizer().save_pretrained(tmp_path / "judge")
    return model


def test_a_classifier_gives_its_labels_probability(tmp_path, classifier):
    texts, found = ["The tea was good", "rain", ""], scorer(tmp_path, classifier="./judge", label="positive")
    inputs = [torch.tensor([tiny.tokenizer().encode(text or " ")]) for text in texts]
    expected = [classifier(tokens).logits.softmax(-1)[0, 1].item() for tokens in inputs]
    assert found.name == "p_positive"
    assert found.score([Answer("", text, 0) for text in texts]) == pytest.approx(expected, abs=1e-6)


def test_a_wrong_label_or_an_untrained_head_is_refused(tmp_path, classifier):
    with pytest.raises(InputError, match="did you mean 'positive'"):
        scorer(tmp_path, classifier="./judge", label="positiv")
    classifier.distilbert.save_pretrained(tmp_path / "judge")
    with pytest.raises(InputError, match=r"classifier\.bias, which would be filled at random"):
        scorer(tmp_path, classifier="./judge", label="positive")
