"""Getting answers under an instruction and without it, and keeping those that show their sides."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from textwrap import shorten

import numpy as np
from more_itertools import take

from steercurve.core.errors import InputError
from steercurve.core.items import AnswerPair, Pair, Use
from steercurve.core.manifest import Finding
from steercurve.core.metric import LEAST_AUC
from steercurve.data.heldout import normalised
from steercurve.directions.answer_file import as_answer_file
from steercurve.directions.instruction import Instruction, Wording
from steercurve.methods.method import Recipe
from steercurve.panels.described import ANSWER_TOKENS, instruction_scorer
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.judges.known_examples import auc
from steercurve.panels.scorers.judged import JudgedScorer
from steercurve.sweeps.answerer import Answerer
from steercurve.sweeps.writers import LocalWriter, Writer, teaching

WANTED: dict[Use, int] = {"vector": 24, "contrast": 16}  # pairs
FEWEST: dict[Use, int] = {"vector": 8, "contrast": 4}
FIRST_ROUND, ROUND = 32, 16  # questions
SPARE = 3  # questions in a round, for each pair that is still wanted
OUTRANKED = 0.9  # the share of plain answers that a kept instructed one must outscore
COMMON_WORDS = 8  # an answer this short, such as "Yes.", may rightly equal an example
ANSWERS_FILE = "answers.jsonl"
SHOWN = 3  # answers, in a refusal
REMEDIES = [
    "If they lack the behaviour, the writer won't obey: add --teacher LARGER_MODEL or --examples FILE.",
    "If the questions don't call for it, add --questions FILE, or --write-questions with a teacher.",
    'If they have it, the judge can\'t see it: add --describe "OTHER WORDS" or --judge STRONGER_MODEL.',
    "In a sweep file those are vector.teacher, vector.examples, vector.questions, describe and judge.",
]

INSTRUCTED, PLAIN = 0, 1  # the sides of a wording; the second may have an opposite instruction

Worded = tuple[str, Wording]  # a question, with the instruction for each side


def answer_files(recipe: Recipe) -> dict[str, Instruction]:
    """The instructions that have no answers yet, by the name under which a run leaves them. A sum may have several."""
    files = {}
    for number, instruction in enumerate(recipe.source.instructions, 1):
        if instruction.answers is None:
            files[ANSWERS_FILE if number == 1 else f"answers-{number}.jsonl"] = instruction
    return files


def with_answers(recipe: Recipe, answerer: Answerer, leave: Callable[[dict[str, bytes]], None] | None = None) -> Recipe:
    """The recipe with answers under its instructions. They are left for reading, also where they fail."""
    for name, instruction in answer_files(recipe).items():
        with _writers(instruction, answerer) as writers:
            collector = _PairCollector(instruction, answerer, *writers)
            failure = collector.run()
        if leave:
            leave({name: as_answer_file(collector.answers, instruction.origin(recipe.checkpoint))})
        if failure:
            raise InputError(_refusal(instruction, collector.answers, failure, name if leave else None))
        kept = sum(pair.use != "dropped" for pair in collector.answers)
        answerer.console.print(f"Answers: kept {kept} of {len(collector.answers)} pairs")
        recipe = replace(recipe, source=recipe.source.answered({instruction.key: collector.answers}))
    return recipe


@contextmanager
def _writers(instruction: Instruction, answerer: Answerer) -> Iterator[tuple[Writer, Writer]]:
    """Who answers under a wording, and who answers with no instruction."""
    own = LocalWriter(answerer, counts_reasoning=instruction.max_new_tokens is not None)
    if instruction.teacher is None:
        yield own, own
        return
    swept = answerer.checkpoint
    with teaching(instruction.teacher, swept, answerer.review, answerer.execution, answerer.store) as teacher:
        # A difference between two writers would hold their styles. Training reads only the wanted side.
        yield teacher, own if instruction.trains_on_it else teacher


class _PairCollector:
    """Asks in rounds, until there are enough pairs in which the judge sees the instruction followed."""

    def __init__(self, instruction: Instruction, answerer: Answerer, writer: Writer, plain_writer: Writer) -> None:
        self._instruction, self._answerer = instruction, answerer
        self._writer, self._plain_writer = writer, plain_writer
        self._scorer = JudgedScorer(instruction_scorer(instruction, answerer.review), answerer.review, "more")
        self.answers: list[AnswerPair] = []

    def run(self) -> str | None:
        """Fill `answers`. If they make no vector, say why."""
        first = list(islice(self._instruction.askings("vector"), FIRST_ROUND))
        title = "Answering under the instruction and without it"
        sides = [self._ask(first, side, title) for side in (INSTRUCTED, PLAIN)]
        self.answers = [
            AnswerPair(prompt, own, other, "dropped", *wording)
            for (prompt, wording), own, other in zip(first, *sides, strict=True)
        ]
        whole = [pair for pair in self.answers if pair.positive and pair.negative]
        if len(whole) < FEWEST["vector"]:
            return "too many loop, are empty or end while reasoning"
        instructed = [self._score(pair.prompt, pair.positive) for pair in whole]
        plain = [self._score(pair.prompt, pair.negative) for pair in whole]
        obeyed, anyway = (sum(score > self._scorer.threshold for score in side) for side in (instructed, plain))
        self._answerer.console.print(
            f"Answers: {obeyed} of {len(first)} seem to be {self._instruction.criterion!r}, "
            f"and {anyway} without the instruction",
            soft_wrap=True,
        )
        if (found := auc(instructed, plain)) < LEAST_AUC:
            return f"too few stand out (AUC {found:.2f}; it takes {LEAST_AUC})"
        # A trained vector has only its text to show. A judge that misses the behaviour here will miss it there.
        if self._instruction.trains_on_it and obeyed < FEWEST["vector"]:
            return f"the judge says yes to {obeyed}, and it takes {FEWEST['vector']}"
        self.answers = [replace(pair, use="vector") if self._is_kept(pair, plain) else pair for pair in self.answers]
        for use, wanted in WANTED.items():
            asked = len(first) if use == "vector" else 0
            unasked = islice(self._instruction.askings(use), asked, None)
            while (kept := self._count(use)) < wanted:
                # A teacher is slow, so a last round is no larger than it has to be.
                if not (questions := take(min(ROUND, SPARE * (wanted - kept)), unasked)):
                    break
                self._extend(questions, use, plain, f"Collecting answers for the {use} ({kept} of {wanted})")
            if self._count(use) < FEWEST[use]:
                return f"only {self._count(use)} fit the {use}, and it takes {FEWEST[use]}"
        return None

    def _extend(self, questions: Sequence[Worded], use: Use, plain: Sequence[float], title: str) -> None:
        """The other side is asked for only where the first one stands out."""
        positives = dict(zip(questions, self._ask(questions, INSTRUCTED, title), strict=True))
        showing = [
            (prompt, wording) for (prompt, wording), text in positives.items() if self._stands_out(prompt, text, plain)
        ]
        negatives = dict(zip(showing, self._ask(showing, PLAIN, title), strict=True))
        for (prompt, wording), positive in positives.items():
            pair = AnswerPair(prompt, positive, negatives.get((prompt, wording), ""), use, *wording)
            self.answers.append(pair if self._is_kept(pair, plain) else replace(pair, use="dropped"))
            if use == "contrast" and self._count(use) == WANTED[use]:
                return  # every random direction is scored on each of them

    def _ask(self, questions: Sequence[Worded], side: int, title: str) -> list[str]:
        """The answers, judged. A broken one is blank."""
        instruction = self._instruction
        prompts = [instruction.prompt(prompt, wording[side], side == INSTRUCTED) for prompt, wording in questions]
        writer = self._writer if any(wording[side] for _, wording in questions) else self._plain_writer
        texts = writer.write(prompts, instruction.max_new_tokens or ANSWER_TOKENS, title)
        exchanges = [
            Exchange.of(prompt, _cleaned(text, wording[side], instruction.examples))
            for (prompt, wording), text in zip(questions, texts, strict=True)
        ]
        self._answerer.judge(map(self._scorer.question, exchanges), title, is_brief=True)
        return [exchange.answer for exchange in exchanges]

    def _score(self, prompt: str, answer: str) -> float:
        return self._scorer.score(Exchange.of(prompt, answer))

    def _stands_out(self, prompt: str, answer: str, plain: Sequence[float]) -> bool:
        """Whether it outscores nearly all of the first plain answers."""
        return bool(self._score(prompt, answer) > np.nanquantile(plain, OUTRANKED))

    def _is_kept(self, pair: AnswerPair, plain: Sequence[float]) -> bool:
        is_ordered = self._score(pair.prompt, pair.positive) > self._score(pair.prompt, pair.negative)
        return bool(pair.negative) and is_ordered and self._stands_out(pair.prompt, pair.positive, plain)

    def _count(self, use: Use) -> int:
        return sum(pair.use == use for pair in self.answers)


def _cleaned(text: str, instruction: str | None, examples: Sequence[Pair]) -> str:
    """Blank if it is no answer. A judge would take the instruction, said back, for a fine example of itself."""
    if not any(map(str.isalnum, text)) or (instruction and normalised(text).endswith(normalised(instruction))):
        return ""
    if _is_copied(text, examples):
        return ""
    # Asked for a voice, models often put the whole answer in quotation marks, which a vector would learn too.
    quoted = re.fullmatch(r'"([^"]+)"?', text)
    return quoted[1] if quoted else text


def _is_copied(text: str, examples: Sequence[Pair]) -> bool:
    """A small writer may give the examples' own sentences whatever it is asked, and teach a vector not to answer."""
    shown = normalised("".join(example.positive for example in examples))
    sentences = re.split(r"[.!?\n]", text)
    return len(text.split()) > COMMON_WORDS and all(normalised(sentence) in shown for sentence in sentences)


def _refusal(instruction: Instruction, answers: Sequence[AnswerPair], evidence: str, file: str | None) -> str:
    """Either the model or the judge may be at fault, and only the answers show which."""
    writer = "the teacher" if instruction.teacher else "the model"
    lines = [f"{writer} doesn't follow {instruction.name!r}, or the judge can't see that it does."]
    where = f" (see the run's {file})" if file else ""
    lines.append(f"Of its {len(answers)} answers{where}, {evidence}:")
    for pair in islice((pair for pair in answers if pair.positive), SHOWN):
        lines.append(f"  {shorten(pair.positive, 90, placeholder=' ...')!r}")
    return "\n  ".join([*lines, *REMEDIES])


def obedience(instruction: Instruction) -> Finding:
    answers = instruction.answers or ()
    kept = sum(pair.use != "dropped" for pair in answers)
    message = f"Under '{instruction.name}', {kept} of {len(answers)} pairs of answers showed their sides and were kept."
    if not instruction.trait:
        message += " It was said as the system prompt and after the question. The prompt baseline says it only once."
    return Finding(kind="note", name=f"answers {instruction.key}", message=message)
