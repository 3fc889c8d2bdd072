"""Held out means held out."""

import pytest

from steercurve import InputError
from steercurve.core.items import ChoiceItem, ContrastItem, ItemSet, Pair, PromptItem
from steercurve.data.heldout import check_held_out, corpus_texts, item_texts, source_keys, split_pairs

ASKED = [Pair(0, "I'd wait a little.", "Go right now.", "Should I buy?"), Pair(1, "Perhaps so.", "No way.", "Is it?")]
BARE = [Pair(0, "The soup was good.", "The soup was bad.")]
FRESH = ContrastItem(0, "What now?", "Rest.", ("Run.",))


def check(pairs, texts):
    check_held_out("items", texts, source_keys(pairs), "pairs")


def numbered(count, prompt="Question {}?"):
    return [Pair(row, f"Fine {row}", f"Poor {row}", prompt.format(row)) for row in range(count)]


def split(pairs):
    return [side.items for side in split_pairs(ItemSet("pairs", tuple(pairs)))]


@pytest.mark.parametrize(
    ("pairs", "item"),
    [
        (ASKED, PromptItem(7, "should i  BUY")),
        (ASKED, PromptItem(7, "Ｓhould\u00a0I\nbuy?!")),
        (ASKED, ContrastItem(7, "New?", " I’d wait, a little", ("Other",))),
        (ASKED, ContrastItem(7, "New?", "Other", ("Another", "go right now"))),
        (ASKED, ChoiceItem(7, "New?", ("Other", "I`d wait a little"), 0)),
        (BARE, ContrastItem(7, "The soup was", " good", (" dull",))),
        (BARE, ChoiceItem(7, "The soup was", ("dull", "bad"), 0)),
        (BARE, PromptItem(7, "the soup was bad")),
    ],
)
def test_a_text_that_returns_in_another_dress_is_named_with_both_rows(pairs, item):
    with pytest.raises(InputError, match=r"row\(s\) 7 \(pair 0\), counted from 0"):
        check(pairs, item_texts([FRESH, item]))


def test_a_construction_sentence_inside_a_corpus_is_found():
    with pytest.raises(InputError, match=r"row\(s\) 1 \(pair 0\)"):
        check(BARE, corpus_texts("A title\nWe ate at noon. The soup was good! Then we left."))


@pytest.mark.parametrize(
    ("prompt", "positive", "negative"),
    [("Review:", "Fine {}", "Poor {}"), ("Question {}?", " Yes", " No"), ("Question {}?", "(A)", "(B)")],
)
def test_a_shared_prompt_or_an_answer_label_is_no_repeat_but_the_whole_item_is(prompt, positive, negative):
    rows = [(row, prompt.format(row), positive.format(row), negative.format(row)) for row in range(4)]
    pairs = [Pair(row, yes, no, asked) for row, asked, yes, no in rows[:2]]
    items = [ContrastItem(row, asked, yes, (no,)) for row, asked, yes, no in rows]
    check(pairs, item_texts(items[2:]))
    with pytest.raises(InputError, match=r"row\(s\) 1 \(pair 1\),"):
        check(pairs, item_texts(items[1:]))


@pytest.mark.parametrize("prompt", ["Question {}?", "Review:"])
def test_adding_or_reordering_pairs_moves_no_other(prompt):
    (kept, held), (more_kept, more_held) = split(numbered(200, prompt)), split(numbered(300, prompt)[::-1])
    assert len(kept) + len(held) == 200 and 40 < len(held) < 80
    assert set(kept) < set(more_kept) and set(held) < set(more_held)
    check(kept, item_texts(held))


def test_the_split_drops_duplicates_and_keeps_a_prompt_on_one_side():
    pairs = numbered(30)
    copies = [Pair(30 + pair.row, pair.positive.upper(), pair.negative + "!", pair.prompt) for pair in pairs]
    others = [Pair(60 + pair.row, f"Good {pair.row}", f"Bad {pair.row}", pair.prompt.lower()) for pair in pairs]
    kept, held = split(pairs + copies + others)
    assert sorted(pair.row for pair in kept + held) == [*range(30), *range(60, 90)]
    assert not {pair.prompt.lower() for pair in kept} & {pair.prompt.lower() for pair in held}


@pytest.mark.parametrize(("pairs", "message"), [(BARE, "add a 'target'"), (numbered(1), "add pairs")])
def test_pairs_that_cannot_be_split_are_refused(pairs, message):
    with pytest.raises(InputError, match=message):
        split(pairs)
