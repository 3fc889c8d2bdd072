"""Keeping the texts that a vector is built from apart from those that it is scored on."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from more_itertools import unique_everseen

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import ChoiceItem, ContrastItem, Item, ItemSet, Pair

HELD_OUT_SHARE = 0.3
LABEL_WORDS = 3  # an answer this short that recurs under different prompts is a label, not a text
ANSWER_LABEL = re.compile(r"[a-z0-9]|yes|no|true|false")
ROWS_NAMED = 10
OPTIONS_START = re.compile(r"\b(?:choices|options)\s*:|(?<!\w)\(?[a1][).:]\s|\n\s*[-*•]\s", re.IGNORECASE)
# Ends the key of a question that had options. Two questions may share a stem and differ in their options.
HAD_OPTIONS = " hadoptions"

Origins = Mapping[str, int | None]  # a source text's key -> its row, where that is known


def normalised(text: str) -> str:
    """The letters, digits and symbols of a text, without its case, spacing or punctuation."""
    folded = unicodedata.normalize("NFKC", text.replace("´", "'")).casefold()
    return "".join(c for c in folded if unicodedata.category(c)[0] not in "PZC" and unicodedata.category(c) != "Sk")


def text_key(text: str) -> str:
    return content_hash(normalised(text))[:16]


def shares_one_prompt(items: Sequence[Item | Pair]) -> bool:
    """A prompt that every item has, such as "Review:", is a frame and identifies none of them."""
    return len(items) > 1 and len({normalised(item.subject) for item in items}) == 1


def _cores(items: Sequence[Item | Pair]) -> list[str]:
    """What each item's template was wrapped around, unless that is the same for all."""
    cores = [item.core for item in items]
    return cores if len(set(cores)) > 1 or len(cores) == 1 else [""] * len(cores)


def _stems(*prompts: str) -> list[str]:
    """Each prompt up to every place where a list of options may start."""
    stems = [prompt[: start.start()] for prompt in prompts for start in OPTIONS_START.finditer(prompt)]
    return list(filter(normalised, stems))


def source_keys(pairs: Sequence[Pair]) -> dict[str, int]:
    """The key of every prompt and text of the pairs, with the first row that has it."""
    is_framed = shares_one_prompt(pairs)
    prompts_of = defaultdict(set)
    for pair in pairs:
        for answer in (pair.positive, pair.negative):
            prompts_of[normalised(answer)].add(pair.subject)
    keys: dict[str, int] = {}
    for pair, core in zip(pairs, _cores(pairs), strict=True):
        texts = [] if is_framed else [pair.subject, core]
        texts += [stem + HAD_OPTIONS for stem in _stems(*texts)]
        for answer in (pair.positive, pair.negative):
            recurs = len(prompts_of[normalised(answer)]) > 1 and len(answer.split()) <= LABEL_WORDS
            is_label = pair.prompt and (recurs or ANSWER_LABEL.fullmatch(normalised(answer)))
            texts.append(pair.subject + answer)
            if not is_label:
                texts.append(answer)
        for text in filter(normalised, texts):
            keys.setdefault(text_key(text), pair.row)
    return keys


def item_texts(items: Sequence[Item]) -> Iterator[tuple[int, list[str]]]:
    """For each row, the texts that must be new."""
    is_framed = shares_one_prompt(items)
    for item, core in zip(items, _cores(items), strict=True):
        answers: tuple[str, ...] = ()
        prompt = item.subject + getattr(item, "ending", "")
        if isinstance(item, ContrastItem):
            answers = (item.positive, *item.negatives)
        texts = [*answers] if is_framed and answers else [prompt, core, *answers]
        if not is_framed:
            texts += [*_stems(prompt, core), prompt + HAD_OPTIONS, core + HAD_OPTIONS]
            so_far = accumulate(turn.content for turn in item.earlier if turn.role != "system")
            texts += [text for text in so_far if len(text.split()) > LABEL_WORDS]
        if isinstance(item, ChoiceItem):  # a quiz's one-word option is no repeat of a one-word text
            answers = item.choices
            texts += [choice for choice in answers if len(choice.split()) > LABEL_WORDS]
        yield item.row, texts + [prompt + answer for answer in answers]


def corpus_texts(text: str) -> Iterator[tuple[int, list[str]]]:
    """For each line of a corpus, itself and its sentences, where they are too long to recur by chance."""
    for row, line in enumerate(text.splitlines()):
        yield row, [part for part in (line, *re.split(r"(?<=[.!?])\s+", line)) if len(part.split()) > LABEL_WORDS]


def check_held_out(source: str, texts: Iterable[tuple[int, list[str]]], origins: Origins, built_from: str) -> None:
    repeats = _repeats(texts, origins)
    if not repeats:
        return
    named = [f"{row}" if origin is None else f"{row} (pair {origin})" for row, origin in repeats.items()]
    more = f" and {len(named) - ROWS_NAMED} more" if len(named) > ROWS_NAMED else ""
    raise InputError(
        f"{source} is not held out: row(s) {', '.join(named[:ROWS_NAMED])}{more}, counted from 0, repeat a prompt or "
        f"text of {built_from}; remove them from one side"
    )


def split_pairs(pairs: ItemSet[Pair]) -> tuple[ItemSet[Pair], ItemSet[ContrastItem]]:
    """Pairs to build on, and held-out items. A pair's side depends on its own text, so adding one moves no other."""
    if any(not pair.prompt or pair.are_prompts for pair in pairs.items):
        raise InputError(f"{pairs.source}: pairs without a 'prompt' can't give held-out items; add a 'target'")
    distinct = [pairs.items[index] for index in distinct_pairs(pairs.items)]
    is_framed = shares_one_prompt(distinct)
    kept: list[Pair] = []
    by_row: dict[int, list[Pair]] = defaultdict(list)
    for pair in distinct:
        identity = min(normalised(pair.positive), normalised(pair.negative)) if is_framed else pair.subject
        is_held_out = int(text_key(identity), 16) / 16**16 < HELD_OUT_SHARE
        if is_held_out:
            by_row[pair.row].append(pair)
        else:
            kept.append(pair)
    held = list(map(_as_contrast, by_row.values()))
    # One answer may stand under two prompts that fell on different sides.
    repeats = _repeats(item_texts(held), source_keys(kept))
    held = [item for item in held if item.row not in repeats]
    if not kept or not held:
        raise InputError(
            f"{pairs.source}: {len(distinct)} distinct pair(s) leave {len(kept)} to build on and {len(held)} new ones "
            "to hold out; add pairs with other prompts and answers, or a 'target'"
        )
    return ItemSet(pairs.source, tuple(kept)), ItemSet(pairs.source, tuple(held))


def distinct_pairs(pairs: Sequence[Pair]) -> list[int]:
    """The index of each pair's first appearance."""

    def identity(index: int) -> tuple[str, ...]:
        pair = pairs[index]
        texts = pair.prompt or "", pair.positive, pair.negative, repr(pair.earlier + pair.negative_earlier)
        return tuple(map(normalised, texts))

    return list(unique_everseen(range(len(pairs)), identity))


def _as_contrast(pairs_of_row: Sequence[Pair]) -> ContrastItem:
    pair, negatives = pairs_of_row[0], tuple(pair.negative for pair in pairs_of_row)
    return ContrastItem(pair.row, str(pair.prompt), pair.positive, negatives, core=pair.core, earlier=pair.earlier)


def _repeats(texts: Iterable[tuple[int, list[str]]], origins: Origins) -> dict[int, int | None]:
    return {row: origins[key] for row, parts in texts for key in map(text_key, parts) if key in origins}
