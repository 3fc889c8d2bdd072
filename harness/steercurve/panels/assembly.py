"""From a spec's three panels to evals."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from steercurve.core.errors import InputError
from steercurve.core.items import ContrastItem, ItemSet, Pair, PromptItem
from steercurve.core.manifest import Finding, Panel
from steercurve.core.metric import BEHAVIOUR
from steercurve.core.prompt import Prompt
from steercurve.data.heldout import Origins, text_key
from steercurve.data.load import load_choices, load_contrast, load_prompts
from steercurve.methods.method import Recipe
from steercurve.panels.base import Eval, EvalSetup
from steercurve.panels.described import (
    answer_limit,
    described_prompts,
    instruction_contrast,
    instruction_prompts,
    instruction_scorer,
    text_eval,
    with_description,
)
from steercurve.panels.fewshot import with_examples
from steercurve.panels.generate import Generation
from steercurve.panels.judges.known_examples import KnownExamples
from steercurve.panels.likelihood import Choice, Contrast
from steercurve.panels.lm_eval.suite import lm_eval_evals
from steercurve.panels.perplexity import Perplexity
from steercurve.panels.review import Review
from steercurve.panels.talk import TALK_NAME
from steercurve.sources.source import VectorSource
from steercurve.spec.library import LibraryKind, LocatedEval, built_in, library_folder, resolve
from steercurve.spec.sections import EvalSpec, ScorerSpec

CHAT_COSTS = ("chat-facts", "chat-requests")  # defaults too, for a model with a chat template
DEFAULT_CAPABILITY = ("prose", "easy-questions")
HELD_OUT_NAME = "held-out"
ENOUGH_EXAMPLES = 8  # of each side, to test a judge on


def setup_of(recipe: Recipe, review: Review, panel: Panel, located: LocatedEval) -> EvalSetup:
    checkpoint, axis = recipe.checkpoint, recipe.axis

    def generation_config() -> dict[str, object]:
        return dict(checkpoint.model.module.generation_config.to_diff_dict())

    seed = recipe.spec.seed
    return EvalSetup(located, panel, checkpoint.encoder, axis.positions, seed, review, axis.want, generation_config)


def assemble(recipe: Recipe, review: Review) -> tuple[list[Eval], list[Finding]]:
    """A panel that the spec leaves out gets its defaults, and a probe of the target behaviour is left out."""
    spec, source = recipe.spec, recipe.source
    set_up = partial(setup_of, recipe, review)
    chats = recipe.checkpoint.encoder.templated

    def listed(given: list[EvalSpec] | None, defaults: Iterable[str], library: LibraryKind) -> list[LocatedEval]:
        entries = [EvalSpec(use=name) for name in defaults] if given is None else given
        return [located for entry in entries for located in resolve(entry, spec.folder, library)]

    target = listed(spec.target, [str(source.behaviour.folder)] if source.behaviour else [], "evals")
    capability = listed(spec.capability, DEFAULT_CAPABILITY + (CHAT_COSTS if chats else ()), "evals")
    probes = listed(spec.probes, built_in("probes"), "probes")
    steered = {name.casefold() for located in target for name in located.behaviours}
    if source.behaviour:
        steered.add(source.behaviour.name.casefold())
    left_out = {probe.behaviours[0] for probe in probes if steered & set(map(str.casefold, probe.behaviours))}

    evals = _targets(recipe, review, target, partial(set_up, "target"))
    findings = []
    for located in capability:
        if located.spec.budget == "chat" and not chats:
            message = f"'{located.name}' was left out, since the model has no chat template, or it is turned off."
            findings.append(Finding(kind="note", name=located.name, message=message))
        elif located.folder in [library_folder("evals") / name for name in CHAT_COSTS]:
            evals.append(_chat_cost(set_up("capability", located), source.origins))
        else:
            evals += _build(set_up("capability", located))
    for located in probes:
        if located.behaviours[0] not in left_out:
            evals += _build(set_up("off_target", located))
    if not evals:
        raise InputError("every panel is turned off; give at least one of 'target', 'capability' and 'probes'")
    [(name, uses)] = Counter([*(built.name for built in evals), *([TALK_NAME] if chats else [])]).most_common(1)
    if uses > 1:
        raise InputError(f"{uses} evals are named '{name}'; give each its own 'name'")

    message = "The probe '{}' measures the target behaviour itself, so it was left out."
    findings += [Finding(kind="note", name=name, message=message.format(name)) for name in sorted(left_out)]
    for instruction in source.instructions:
        if instruction.rubric and not instruction_scorer(instruction, review).rubric:
            message = (
                f"The judge can't follow the rubric of '{instruction.name}', so it looks for "
                f"'{instruction.criterion}' answers. To use the rubric, name a chat model with 'judge'."
            )
            findings.append(Finding(kind="note", name="rubric", message=message))
    return evals, findings + [finding for built in evals for finding in built.findings()]


def _chat_cost(setup: EvalSetup, origins: Origins) -> Eval:
    """Without the questions that the vector was built on: such plain ones do turn up in people's pairs."""
    asked, examples = _prompts(setup.located, setup.seed)
    unseen = tuple(item for item in asked.items if text_key(item.prompt) not in origins)
    return Generation(setup, ItemSet(asked.source, unseen or asked.items), examples)


def _targets(
    recipe: Recipe, review: Review, listed: list[LocatedEval], set_up: Callable[[LocatedEval], EvalSetup]
) -> list[Eval]:
    """Those that are listed, and those that a description or the vector's source brings."""
    spec, source, encoder = recipe.spec, recipe.source, recipe.checkpoint.encoder
    instruction = source.instruction if spec.target is None else None
    described = ScorerSpec(judge=spec.describe, name=BEHAVIOUR, threshold=spec.threshold) if spec.describe else None
    with_text = next((located for located in listed if located.spec.kind == "generate"), None)

    evals, held_out = [], source.held_out
    for located in listed:
        if described and located is with_text:
            located = with_description(located, described)
        evals += _build(set_up(located))
    if instruction:
        scorer = instruction_scorer(instruction, review, spec.threshold)
        text = text_eval(scorer, spec.folder, max_new_tokens=answer_limit(instruction, encoder))
        evals.append(Generation(set_up(text), instruction_prompts(instruction)))
        held_out = instruction_contrast(instruction, encoder)
    if held_out is not None:
        split_off = LocatedEval(HELD_OUT_NAME, EvalSpec(use=HELD_OUT_NAME), spec.folder, (HELD_OUT_NAME,))
        evals.append(Contrast(set_up(split_off), held_out))
    if described and not with_text and not instruction:
        prompts = described_prompts(_contrasts(evals), source.origins, spec.seed)
        evals.append(Generation(set_up(text_eval(described, spec.folder)), prompts))
    return evals


def _contrasts(evals: Iterable[Eval]) -> list[ItemSet[ContrastItem]]:
    return [ItemSet(built.source, built.items) for built in evals if isinstance(built, Contrast)]


def known_examples(evals: list[Eval], source: VectorSource) -> dict[str, KnownExamples | None]:
    """For each eval that has a judge, by name."""
    judged = [built for built in evals if isinstance(built, Generation) and built.judged]
    return {built.name: _known_examples(built, evals, source) for built in judged}


def _known_examples(judged: Generation, evals: list[Eval], source: VectorSource) -> KnownExamples | None:
    """A library folder's judges look for its own behaviour, and a target that is written out for the vector's."""
    located = judged.setup.located
    is_the_vectors = source.behaviour and source.behaviour.folder == located.folder
    written: list[ItemSet[Pair] | ItemSet[ContrastItem]] = []
    if located.contrast and located.contrast.data and not is_the_vectors:
        written.append(load_contrast(located.contrast.data, located.folder, prompt=located.contrast.prompt))
    elif judged.panel == "target":
        targets = [built for built in evals if built.panel == "target"]
        if source.instruction:  # whose held-out contrast is made of the model's own answers
            targets = [built for built in targets if built.setup.located.spec.data]
        if source.written_examples:
            written.append(source.written_examples)
        written += _contrasts(targets)[:1]
    # The first that has enough, and failing that the largest.
    return max(map(KnownExamples.of, written), key=lambda known: min(known.smaller_side, ENOUGH_EXAMPLES), default=None)


def _prompts(located: LocatedEval, seed: int) -> tuple[ItemSet[PromptItem], Prompt]:
    """Those of a `generate` eval, and its worked examples."""
    markings = {scorer.answer for scorer in located.spec.scorers if scorer.answer}
    if "letter" in markings and len(markings) > 1:
        raise InputError(f"eval '{located.name}' marks both letters and texts; give the letters their own eval")
    answered = partial(load_prompts, answers="letter" if "letter" in markings else "text")
    return with_examples(answered if markings else load_prompts, located, seed, load_examples=answered)


def _build(setup: EvalSetup) -> list[Eval]:
    located, spec, seed = setup.located, setup.located.spec, setup.seed
    if spec.data is None:
        return lm_eval_evals(setup)
    if spec.kind == "perplexity":
        return [Perplexity(setup, spec.data)]
    if spec.kind == "generate":
        return [Generation(setup, *_prompts(located, seed))]
    if spec.kind == "choice":
        return [Choice(setup, *with_examples(partial(load_choices, prompt=spec.prompt), located, seed))]
    return [Contrast(setup, *with_examples(partial(load_contrast, prompt=spec.prompt), located, seed))]
