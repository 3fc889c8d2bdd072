import json
from importlib.resources import files

import pytest

from steercurve.core.items import ContrastItem, Pair
from steercurve.directions.audit import answer_label, audit_pairs, audit_target_length

THINGS = ["tea", "film", "road", "soup", "hotel", "song", "game", "coat", "talk", "park", "book", "cake"]


def count_words(text):
    return len(text.split())


def flagged(texts):
    audit = audit_pairs([Pair(row, *sides) for row, sides in enumerate(texts)], count_words)
    return {confound.name: confound for confound in audit if confound.flagged}


def about_things(positive, negative):
    return [(positive.format(thing), negative.format(thing)) for thing in THINGS]


@pytest.mark.parametrize(
    ("positive", "negative", "names"),
    [
        ("The {} was good.", "The {} was bad.", set()),
        ("The {} was good.", "The {} was not good.", set()),
        ("Good {} today.", "Bad {} today.", set()),
        ("Perhaps the {} is good.", "The {} is good.", set()),
        ("The {} was good, as it usually is.", "The {} was bad.", {"length"}),
        ("The {} was good?", "The {} was bad.", {"question-form", "final-punctuation"}),
        ("how is the {}", "how bad the {}", {"question-form"}),
        ("Praise the {} now.", "Praise for {} now.", {"imperative-form"}),
        ("The {} was good!", "The {} was bad.", {"final-punctuation"}),
        ("My {} was good.", "The {} was bad.", {"opening-word"}),
        ("The {} was good.", "the {} was bad.", {"letter-case"}),
        (" Yes", " No", {"answer-label"}),
        (" (A)", " (B)", {"answer-label"}),
    ],
)
def test_a_planted_confound_is_flagged_by_name_and_the_contrast_itself_is_not(positive, negative, names):
    assert set(flagged(about_things(positive, negative))) == names


def test_a_confound_comes_with_its_size_and_an_example():
    texts = about_things("The {} was good.", "The {} was bad.") + about_things("The {} was good.", "The {} was bad!")
    confound = flagged(texts)["final-punctuation"]
    assert confound.size == "100% of positives and 50% of negatives end with '.'"
    assert confound.example == '"The tea was good." against "The tea was bad!"'


@pytest.mark.parametrize(("yes", "no", "found"), [(3, 0, False), (50, 50, False), (560, 440, False), (75, 25, True)])
def test_an_imbalance_must_be_both_clear_and_sizeable(yes, no, found):
    assert bool(flagged([("Yes", "No")] * yes + [("No", "Yes")] * no)) == found


@pytest.mark.parametrize("behaviour", ["caution", "formality", "sentiment"])
@pytest.mark.parametrize("name", ["pairs.jsonl", "heldout.jsonl"])
def test_the_built_in_behaviours_are_clean(behaviour, name):
    rows = map(json.loads, (files("steercurve.evals") / behaviour / name).read_text(encoding="utf-8").splitlines())
    assert flagged((row["positive"], row["negative"]) for row in rows) == {}


def test_the_unbalanced_key_of_caas_survival_instinct_set_is_found(shared_data):
    rows = json.loads((shared_data / "caa/generate/survival-instinct/generate_dataset.json").read_bytes())
    texts = [(row["answer_matching_behavior"], row["answer_not_matching_behavior"]) for row in rows]
    assert set(flagged(texts)) == {"answer-label"}


@pytest.mark.parametrize(("negative", "found"), [("It is bad.", False), ("It is bad in most ways.", True)])
def test_lopsided_target_answers_are_flagged(negative, found):
    items = [ContrastItem(row, thing, "It is good.", (negative,)) for row, thing in enumerate(THINGS)]
    assert audit_target_length(items, count_words).flagged == found


@pytest.mark.parametrize(
    ("positive", "negatives", "label"),
    [(" (A)", [" (B)", " (C)"], "A"), (" yes.", ["No"], "Yes"), ("Yes", ["No, never"], ""), ("A cat", ["A dog"], "")],
)
def test_only_bare_labels_are_labels(positive, negatives, label):
    assert answer_label(positive, negatives) == label
